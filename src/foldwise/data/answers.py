"""Targets and predictions that come without features, matched with a `Target`'s classes and columns."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from foldwise.data.dataset import Dataset, make_dataset
from foldwise.data.features import are_whole, as_array, as_frame, factorize
from foldwise.data.raw import RawData, gather, tidy_labels
from foldwise.data.tables.names import listed
from foldwise.data.target import Target
from foldwise.data.target_inference import ROUNDING, find_placeholders
from foldwise.data.task import Predicts
from foldwise.errors import InputError

Names = Sequence[Any] | None
"""The names of an array's columns, if it has any."""


def raw_targets(y: Any, groups: Any = None, time: Any = None, weights: Any = None) -> RawData:
    """The arguments taken apart as for a call with X."""
    if isinstance(y, str | int):
        raise InputError(f"y must hold the targets themselves, such as table[{y!r}], not a column's name.")
    raw = gather(np.zeros((1, 1)), y, groups, time, weights)
    is_array = groups is not None and not raw.independent
    return replace(raw, groups=tidy_labels(as_array(groups))) if is_array else raw


def without_features(
    raw: RawData,
    task: str | None = None,
    keep: Collection[Any] = (),
    predicts: Predicts = None,
    positive: Any = None,
) -> Dataset:
    """The checked targets, groups, times and weights. Noise stands in for the features, and shows nothing."""
    dataset = make_dataset(replace(raw, features=_noise(raw)), task, keep, predicts, positive)
    return replace(dataset, schema=None, unusable=(), copies=None)


def with_target_like(target: Target, raw: RawData) -> Dataset:
    """Like `without_features`, with the classes or columns of an earlier target. Some may be absent."""
    columns = {name: np.asarray(tidy_labels(column)) for name, column in raw.targets.items()}
    known = ~np.any([pd.isna(column) for column in columns.values()], axis=0)
    if target.task.is_exclusive and len(columns) == 1:  # A word for "missing" may be one of the classes.
        (name, given), texts = next(iter(raw.targets.items())), {*map(str, target.labels)}
        columns[name] = np.asarray(given)
        known[~known] = [isinstance(each, str) and each in texts for each in columns[name][~known]]
    for name, mark in find_placeholders(columns, ()).items():
        if not _could_be(mark, target):
            known &= columns[name] != mark
    stand_in = {"y": np.where(known, _noise(raw)[:, 0], np.nan)}
    dataset = without_features(replace(raw, targets=stand_in), "regression", keep=["y"])
    values = np.column_stack(list(columns.values()))[known]
    names = None if list(columns) == list(range(len(columns))) else list(columns)
    return replace(dataset, target=replace(target, values=_coded(target, values, names), soft=None))


def _noise(raw: RawData) -> np.ndarray:
    return np.random.default_rng(0).standard_normal((len(next(iter(raw.targets.values()))), 1))


def _could_be(mark: float, target: Target) -> bool:
    return mark in target.labels.tolist() if target.task.is_exclusive else bool((target.values == mark).any())


def _coded(target: Target, values: np.ndarray, names: Names) -> np.ndarray:
    """(n, k) targets in the form of `Target.values`."""
    is_soft = target.soft is not None
    if target.task.is_exclusive and values.shape[1] == 1:
        if is_soft and target.is_binary and values.dtype.kind == "f" and not are_whole(values):
            return (_probabilities(values, "y")[:, 0] > 0.5).astype(np.int64)
        return codes_among(target.labels, values[:, 0], "y")
    values = _numbers(_in_order(target, values, names, "y"), "y")
    if not target.task.is_discrete:
        return values.astype(np.float64)
    if not (is_soft or np.isin(values, (0, 1)).all()):
        raise InputError(f"y has a column for each {target.task.output}, so it must hold only 0 and 1.")
    return target.task.decide(_probabilities(values, "y", target.task.is_exclusive))


def as_table(predictions: Any) -> tuple[np.ndarray, Names]:
    """The predictions as (n, k), and their columns' names."""
    if (frame := as_frame(predictions)) is not None:
        names = None if list(frame.columns) == list(range(frame.shape[1])) else list(frame.columns)
        return as_array(frame.to_numpy()), names
    values = as_array(predictions)
    if values.ndim not in (1, 2) or values.size == 0:
        raise InputError(
            f"predictions must hold a value or a row of values for each row, not shape {values.shape}."
        )
    name = getattr(predictions, "name", None)
    return values.reshape(len(values), -1), [name] if isinstance(name, str) else None


def implied_by_predictions(raw: RawData, values: np.ndarray) -> tuple[str | None, Predicts]:
    """The task, or else the kind of model, that predictions of this form show for one column of targets."""
    if len(raw.targets) > 1:
        return None, None
    (column,) = raw.targets.values()
    if values.shape[1] > 1 or isinstance(column, pd.Categorical):
        return "classification", None
    truths, guesses = (pd.Series(each).dropna().infer_objects() for each in (column, values[:, 0]))
    are_amounts = truths.dtype.kind in "iuf" and guesses.dtype.kind in "iuf"
    if are_amounts and not are_whole(truths.to_numpy()):
        return None, "values"
    if not are_amounts or truths.nunique() <= 2:
        return "classification", None
    return None, None if are_whole(guesses.to_numpy()) else "values"


def read_predictions(
    target: Target, values: np.ndarray, names: Names, is_positive_named: bool
) -> tuple[np.ndarray, np.ndarray | None]:
    """(n, k) predictions without gaps, in the form of `Target.values`, and any probabilities."""
    if target.task.is_exclusive and values.shape[1] == 1:
        column = pd.Series(values[:, 0]).infer_objects().to_numpy()
        are_labels = column.dtype.kind != "f" or (_find(target.labels, np.unique(column)) >= 0).all()
        if are_labels or are_whole(column):
            return codes_among(target.labels, column, "predictions"), None
        if not target.is_binary:
            raise InputError(
                f"predictions holds one column of fractions, but there are {target.n_outputs} classes. Give "
                'labels, or a column of probabilities for each class; for a quantity, task="regression".'
            )
        chance = _probabilities(column[:, None], "predictions")
        is_second = _class_of_column(target, names, is_positive_named) == 1
        confidence = np.hstack([1 - chance, chance] if is_second else [chance, 1 - chance])
        return target.task.decide(confidence), confidence
    values = _numbers(_in_order(target, values, names, "predictions"), "predictions")
    if not target.task.is_discrete:
        return values if values.dtype.kind == "f" else values.astype(np.float64), None
    confidence = _probabilities(values, "predictions", target.task.is_exclusive)
    return target.task.decide(confidence), confidence if values.dtype.kind == "f" else None


def _class_of_column(target: Target, names: Names, is_positive_named: bool) -> int:
    """The class that a lone column of probabilities is about."""
    if names is not None:
        name = _spelled(names[0])
        named = [name in (each, f"proba_{each}") for each in map(_spelled, target.labels)]
        if sum(named) == 1:
            return named.index(True)
    first, second = factorize(target.labels, sort=True)[1]
    # Libraries give that of the last class. Where that is not the positive one, either may be meant.
    if not is_positive_named and target.labels[target.positive] != second:
        raise InputError(
            f"It is unclear whether the predictions are the probability of {first} or of {second}. "
            "Name that class as positive (--positive), or give a column for each."
        )
    return target.positive


def codes_among(labels: np.ndarray, values: np.ndarray, argument: str) -> np.ndarray:
    """Each value's place among the classes."""
    codes, distinct = factorize(values)
    places = _find(labels, distinct)
    if (places < 0).any():
        raise InputError(
            f"{argument} holds {listed(distinct[places < 0].tolist())}, but the classes are "
            f"{listed(labels.tolist())}. Use the same labels throughout."
        )
    return places[codes]


def _find(labels: np.ndarray, values: Any) -> np.ndarray:
    """Each value's place among the labels, or −1. A file may spell as text what was a number."""
    exact = {label: place for place, label in enumerate(labels.tolist())}
    spelled = {_spelled(label): place for label, place in exact.items()}
    values = values.tolist() if isinstance(values, np.ndarray) else values
    return np.array([exact.get(each, spelled.get(_spelled(each), -1)) for each in values], np.int64)


def _spelled(label: Any) -> str:
    return str(label).strip().removesuffix(".0").casefold()


def _in_order(target: Target, values: np.ndarray, names: Names, argument: str) -> np.ndarray:
    """The columns in the order of the target's. They are matched by name where both have names."""
    labels, count, output = target.labels, target.n_outputs, target.task.output
    if values.shape[1] != count:
        raise InputError(
            f"{argument} needs a column for each {output}, {listed(labels.tolist())}, "
            f"but has {values.shape[1]}."
            + (" If y lacks some classes, name them all as labels." * (argument != "y" and output == "class"))
        )
    if names is None or count == 1:
        return values
    # The names may share a prefix, as proba_cat and proba_dog do.
    texts = [str(name) for name in names]
    for cut in range(min(map(len, texts))):
        places = _find(labels, names if cut == 0 else [text[cut:] for text in texts])
        if len({text[:cut] for text in texts}) == 1 and sorted(places) == list(range(count)):
            return values[:, places.argsort()]
    if not target.task.is_exclusive and labels.tolist() == list(range(count)):
        return values
    raise InputError(
        f"The columns of {argument}, {listed(names)}, do not name each {output} of "
        f"{listed(labels.tolist())}. Rename them, or give an array with the columns in that order."
    )


def _numbers(values: np.ndarray, argument: str) -> np.ndarray:
    if values.dtype.kind not in "biuf":
        typed = pd.DataFrame(values).infer_objects()
        if not all(dtype.kind in "biuf" for dtype in typed.dtypes):
            raise InputError(f"{argument} must hold numbers here, not values like {values[0].tolist()}.")
        values = typed.to_numpy(np.float64 if any(each.kind == "f" for each in typed.dtypes) else np.int64)
    if not np.isfinite(values).all():
        raise InputError(f"{argument} holds infinity. Correct those rows.")
    return values.astype(np.float32) if values.dtype == np.float16 else values


def _probabilities(values: np.ndarray, argument: str, sum_to_one: bool = False) -> np.ndarray:
    """The values as floats, if they are probabilities. What rounding has cost their sums is made up."""
    values = values if values.dtype.kind == "f" else values.astype(np.float64)
    remedy = "Apply softmax or sigmoid to logits, and divide percentages by 100."
    if values.min() < -1e-6 or values.max() > 1 + 1e-6:
        raise InputError(
            f"{argument} holds values from {values.min():g} to {values.max():g}, which are not "
            f"probabilities. {remedy}"
        )
    values = values.clip(0, 1)
    if not sum_to_one:
        return values
    sums = values.sum(axis=1, keepdims=True)
    # Each probability may have been rounded to two decimals.
    if (errors := np.abs(sums - 1)).max() > min(ROUNDING * np.sqrt(values.shape[1]), 0.1):
        raise InputError(
            f"A row of {argument} sums to {sums.flat[errors.argmax()]:g}, so it does not hold the "
            "probabilities of classes that exclude each other. Give a column for each class, after softmax."
        )
    return values / sums if errors.max() > 1e-5 else values
