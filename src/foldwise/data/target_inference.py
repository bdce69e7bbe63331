"""`y` becomes a `Target`: its task, its classes in their order, and the positive one."""

import re
from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from foldwise.data.features import are_whole, factorize
from foldwise.data.placeholders import find_doubtful_mark, find_unknown_mark
from foldwise.data.raw import RawData, tidy_labels
from foldwise.data.tables import tidy
from foldwise.data.target import Target
from foldwise.data.task import CLASSIFICATION, MULTILABEL, REGRESSION, TASKS, Predicts, UnclearTask
from foldwise.data.whole_numbers import FEW_VALUES, GRADES, is_quantity, lies_apart
from foldwise.errors import InputError, require_choice

MOST_INCOMPLETE = 0.1
"""The share of rows that may be left out for lacking only some of their targets."""
ROUNDING = 0.011
"""How far from 1 the probabilities of a soft label may sum."""

_YES = re.compile(r"\+?1|\+|t|true|y|yes|pos|positive|present|case|malignant|abnormal|spam|fraud")
_NO = re.compile(r"0|-|false|no|none|neg|negative|absent|control|benign|normal|healthy")
_NEGATION = re.compile(r"(not|non|no|without)[\W_]*")


def find_placeholders(targets: dict[Any, Any], keep: Collection[Any]) -> dict[Any, float]:
    """By target, the number that marks it as unknown. Those named in `keep` have none."""
    return {
        name: mark
        for name, column in targets.items()
        if name not in keep and column.dtype.kind in "if" and len(column)
        if (mark := find_unknown_mark(column)) is not None
    }


def read_target(
    raw: RawData,
    placeholders: dict[Any, float],
    keep: Collection[Any],
    task: str | None,
    predicts: Predicts,
    positive: Any,
    left_out: np.ndarray | None = None,
) -> tuple[np.ndarray, Target]:
    """The rows that have a target, and their target. `task` decides, then the model, then the values."""
    if task is not None:
        require_choice("task", task, TASKS)
    columns = {name: column if name in keep else tidy_labels(column) for name, column in raw.targets.items()}
    for name, mark in placeholders.items():
        columns[name] = np.where(columns[name] == mark, np.array(None), columns[name])
    try:
        rows = _rows_with_targets(columns)
        rows = rows if left_out is None else np.setdiff1d(rows, left_out, assume_unique=True)
        columns = {name: column[rows] for name, column in columns.items()}
        if len(columns) > 1:
            target = _from_columns(columns, task, predicts)
        else:
            ((name, column),) = columns.items()
            target = _from_column(name, column, task, predicts, raw.features, rows, name in keep)
        # Many targets are a signal or an image, in which any value may be an extreme.
        if not target.task.is_discrete and target.n_outputs <= FEW_VALUES:
            for name, values in zip(columns, target.series, strict=True):
                if name not in keep:
                    _refuse_doubtful_mark(name, values, raw.features, rows)
    except InputError as error:
        if not raw.target_is_guessed:
            raise
        raise type(error)(
            f"{error} The last column was taken for the target; name another as y (--target)."
        ) from None
    is_ordered = any(getattr(column, "ordered", False) for column in columns.values())
    code = _positive_code(target, positive, is_ordered or target.soft is not None)
    return rows, replace(target, positive=code, is_column=raw.target_is_column, is_ordered=is_ordered)


def _rows_with_targets(columns: dict[Any, Any]) -> np.ndarray:
    missing = np.array([pd.isna(column) for column in columns.values()])
    rows = np.flatnonzero(~missing.any(axis=0))
    incomplete = np.count_nonzero(~missing.all(axis=0)) - len(rows)
    if incomplete > MOST_INCOMPLETE * (incomplete + len(rows)):
        raise InputError(
            f"{incomplete:,} of {missing.shape[1]:,} rows have some of their targets but not all, so a score "
            "on the complete rows would not stand for the data. Cross-validate each target on its own, or "
            "fill in or drop those rows."
        )
    if len(rows) < 2:
        raise InputError(
            f"Only {len(rows)} of the {missing.shape[1]:,} rows has a target. At least two are needed."
        )
    return rows


def _from_column(
    key: Any,
    column: Any,
    task: str | None,
    predicts: Predicts,
    features: Any,
    rows: np.ndarray,
    is_kept: bool,
) -> Target:
    """Classes, a soft label of two classes, or else one quantity."""
    name, is_named = str(key), task is not None
    task = task or {"classes": "classification", "values": "regression", None: None}[predicts]
    if task not in (None, "classification"):
        return _from_columns({key: column}, task, predicts)
    if getattr(column, "ordered", False):
        codes, labels = pd.factorize(column, sort=True)
        return _classes(codes, _inferred(labels), name)
    if task is None and isinstance(column, pd.Categorical):
        task, is_named = "classification", True

    values = _inferred(column)
    if _has_fractions(values):
        if task is None:
            return _from_columns({key: values}, "regression", predicts)
        if _are_shares(values) and not (is_named and _are_few(values)):
            return _soft_classes(np.column_stack([1 - values, values]), np.arange(2), name)
    codes, labels = factorize(values, sort=True)
    if is_named:
        return _classes(codes, labels, name)
    numbers = labels if values.dtype.kind in "biuf" else _numbers_in(labels, 3, is_strict=task is None)
    if numbers is not None:
        if not is_kept:
            _refuse_doubtful_mark(key, numbers[codes], features, rows)
        may_be_amounts = task is None and (values.dtype.kind != "O" or len(labels) > GRADES)
        if may_be_amounts and is_quantity(name, numbers[codes], features, rows):
            return _from_columns({key: values}, "regression", predicts)
    return _classes(codes, labels, name)


def _from_columns(columns: dict[Any, Any], task: str | None, predicts: Predicts) -> Target:
    """Quantities, or a column for each class or label."""
    names = np.array(list(columns))
    name = "y" if len(names) > 1 and names.dtype.kind == "i" else ", ".join(map(str, names))
    task = task or ("regression" if predicts == "values" else None)
    values = np.stack([_as_numbers(name, _inferred(column), len(names)) for column in columns.values()], 1)
    if (values == values[0]).all():
        raise InputError(f"The target {name} is the same in every row, so there is nothing to predict.")
    if task == "regression":
        return Target(REGRESSION, values, names, name)
    wants_classes = task is not None or predicts == "classes"
    if len(names) > 1 and _are_shares(values):
        is_soft = _has_fractions(values)
        if task != "multilabel" and (np.abs(values.sum(axis=1) - 1) <= ROUNDING).all():
            if not is_soft:
                return _classes(values.argmax(axis=1), names, name)
            if wants_classes:
                return _soft_classes(values / values.sum(axis=1, keepdims=True), names, name)
            raise UnclearTask(
                f"Each row of the target {name} sums to 1. If these are soft labels, pass "
                'task="classification"; if they are shares to predict, task="regression" (--task).'
            )
        if task != "classification" and (wants_classes or not is_soft):
            soft = values if is_soft else None
            return Target(MULTILABEL, (values > 0.5).astype(np.int64), names, name, soft=soft)
    others = values[(values != 0) & (values != 1)]
    if len(others) and others.min() == others.max() < 0 and len(names) > 1:
        raise (InputError if task else UnclearTask)(
            f"The target {name} holds {others[0]:g} among labels of 0 and 1. If it means absent, write 0. If "
            "it means unknown, empty those cells and cross-validate each label on its own. For quantities, "
            'pass task="regression" (--task).'
        )
    if wants_classes:
        raise InputError(
            f"The target {name} cannot be used for {task or 'classification'}. Give one column of classes, "
            "one-hot rows or soft labels, or two or more columns of 0 and 1 for several labels."
        )
    return Target(REGRESSION, values, names, name)


def _inferred(column: Any) -> np.ndarray:
    """The column as an array, with numbers that were held as objects made numbers."""
    array = np.asarray(column)
    if array.dtype.kind in "OU":
        if not pd.api.types.is_hashable(array[0]):
            raise InputError(
                "y holds lists or records. For several labels, give a column of 0 and 1 for each."
            )
        array = array.astype(object)
        if pd.api.types.infer_dtype(array) != "string":
            array = pd.Series(array).infer_objects().to_numpy()
    if array.dtype.kind == "f" and np.isinf(array).any():
        raise InputError("y holds infinity. Correct those rows or leave them out.")
    return array


def _numbers_in(texts: np.ndarray, least: int, is_strict: bool = True) -> np.ndarray | None:
    """The numbers that these texts spell, if they all do. If strict, a few marks among many are refused."""
    if len(texts) < least or texts.dtype.kind != "O":
        return None
    if not any(map(str.isdigit, str(texts[0]))):
        return None
    try:
        typed = tidy(pd.DataFrame({"y": texts})).frame["y"]
    except InputError:
        if is_strict and len(texts) > FEW_VALUES:
            raise
        return None
    return typed.to_numpy(float) if typed.dtype.kind in "iuf" and not typed.hasnans else None


def _as_numbers(name: str, values: np.ndarray, columns: int) -> np.ndarray:
    numbers = values if values.dtype.kind in "biuf" else _numbers_in(values, least=1)
    if numbers is None:
        raise InputError(
            f"The target {name} is not numeric, so it cannot be "
            + ("a regression target." if columns == 1 else "several targets. Code each label as 0 or 1.")
        )
    return numbers.astype(np.float64)


def _has_fractions(values: np.ndarray) -> bool:
    return values.dtype.kind == "f" and not are_whole(values)


def _are_shares(values: np.ndarray) -> bool:
    return bool(values.min() >= 0 and values.max() <= 1)


def _are_few(values: np.ndarray) -> bool:
    return len(np.unique(values)) <= min(FEW_VALUES, len(values) / 2)


def _refuse_doubtful_mark(key: Any, y: np.ndarray, features: Any, rows: np.ndarray) -> None:
    if (mark := find_doubtful_mark(y)) is None:
        return
    # −1, 0 and 1 may be a scale, as from bad to good.
    codes, values = pd.factorize(y, sort=True)
    if not (np.array_equal(values, [mark, 0, -mark]) and lies_apart(codes, features, rows)):
        others = values[values != mark]
        raise InputError(
            f"The target {key} holds {mark:g} among values from {others[0]:g} to {others[-1]:g}. If it means "
            f"unknown, make it NaN or empty those cells; if it is real, pass keep={key!r} (--keep)."
        )


def _classes(codes: np.ndarray, labels: np.ndarray, name: str) -> Target:
    if (codes == codes[0]).all():
        raise InputError(
            f"The target {name} has only one class, {labels[codes[0]]}, so there is nothing to tell apart."
        )
    if len(labels) > max(len(codes) / 2, FEW_VALUES) or len(labels) == len(codes):
        raise InputError(
            f"The target {name} has {len(labels):,} different values in {len(codes):,} rows, too many to be "
            "classes. Choose another target or, for a quantity, set the task to regression."
        )
    return Target(CLASSIFICATION, codes.astype(np.int64), labels, name)


def _soft_classes(probabilities: np.ndarray, labels: np.ndarray, name: str) -> Target:
    return replace(_classes(probabilities.argmax(axis=1), labels, name), soft=probabilities)


def _positive_code(target: Target, positive: Any, is_ordered: bool) -> int:
    """The code of the class that was named; else of a yes, or beside a no; else the last or the rarer."""
    if not target.is_binary:
        if positive is not None:
            raise InputError(f"positive applies to two classes, but the task is {target.describe()}.")
        return 1
    labels = target.labels.tolist()
    if positive is not None:
        # The command line gives every label as text.
        for spell in (lambda value: value, _spelled):
            if spell(positive) in (spellings := [spell(label) for label in labels]):
                return spellings.index(spell(positive))
        raise InputError(f"positive must be one of the classes {labels}, not {positive!r}.")
    first, second = (_spelled(label).strip("'\"") for label in labels)
    if lean := _says_yes(second, first) - _says_yes(first, second):
        return int(lean > 0)
    return int(is_ordered or target.values.mean() <= 0.5)


def _says_yes(word: str, other: str) -> int:
    """1 if the word says that something is there, −1 if it says that it is not, and otherwise 0."""
    if _YES.fullmatch(word) or _NO.fullmatch(word):
        return 1 if _YES.fullmatch(word) else -1
    negation = _NEGATION.match(word)
    # Without a separator, only the other class shows that "nonsmoker" is a negation and "north" is none.
    if negation and ((rest := word[negation.end() :]) == other or negation[0] != negation[1]):
        return -_says_yes(rest, "") or -1
    return 0


def _spelled(label: Any) -> str:
    return str(label).strip().lower().removesuffix(".0")
