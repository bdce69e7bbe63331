"""Splits that the user made: used as given, unless they leak."""

import copy
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from foldwise.data.dataset import Dataset
from foldwise.data.features import as_array, parts_of
from foldwise.errors import InputError
from foldwise.splits.plan import Split

Pair = tuple[np.ndarray, np.ndarray]

_TRAINING_WORDS = ("train", "training")


def from_splitter(splitter: Any, dataset: Dataset, seed: int) -> list[Split]:
    """The splits of a scikit-learn splitter, seeded if the user left that open."""
    if isinstance(splitter, type):
        raise InputError(f"cv is the class {splitter.__name__}. Call it, as in {splitter.__name__}(5).")
    if hasattr(splitter, "test_fold"):  # A PredefinedSplit counts the rows that lack a target too.
        return from_indices(splitter.split(), dataset)
    splitter = copy.deepcopy(splitter)
    if getattr(splitter, "random_state", 0) is None:  # It would draw on NumPy's global state.
        splitter.random_state = seed
    groups = None if dataset.group_names is None else dataset.group_names[dataset.groups]
    target = dataset.target
    y = target.values if target.task.is_discrete else target.decode(target.values)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The groups parameter is ignored|The least populated class")
            pairs = splitter.split(parts_of(dataset.features)[0], y, groups)
            return _as_splits(dataset, (_as_pair(pair, len(dataset)) for pair in pairs))
    except InputError:
        raise
    except ValueError as error:
        raise InputError(f"{type(splitter).__name__} cannot split these data: {error}") from error


def from_indices(pairs: Iterable[Any], dataset: Dataset) -> list[Split]:
    """The splits of (train, test) pairs. Their indices count the rows of X, even those without a target."""
    renumbered = np.full(dataset.given_rows, -1)
    renumbered[dataset.positions] = np.arange(len(dataset))

    def with_targets() -> Iterator[Pair]:
        for pair in pairs:
            train, test = (renumbered[side] for side in _as_pair(pair, dataset.given_rows))
            yield train[train >= 0], test[test >= 0]

    return _as_splits(dataset, with_targets())


def from_fold_labels(column: pd.Series, dataset: Dataset) -> list[Split]:
    """A fit for each value of the column. Rows marked −1 or "train" are never tested."""
    name, labels = column.name, column.iloc[dataset.positions]
    if labels.hasnans:
        row = dataset.positions[labels.isna().argmax()]
        raise InputError(
            f"{name!r} gives no fold for row {row}. Fill it in; -1 marks a row that only trains."
        )
    codes, values = pd.factorize(labels, sort=True)
    words = [str(value).strip().lower() for value in values]
    if len(set(words)) < len(words):
        raise InputError(f"{name!r} spells one fold in two ways: {', '.join(map(repr, values[:8]))}.")
    tested = [code for code, word in enumerate(words) if word not in (*_TRAINING_WORDS, "-1", "-1.0")]
    if not tested or len(values) < 2 or len(values) > max(len(labels) / 2, 10):
        raise InputError(
            f"{name!r} has {len(values):,} different values in {len(labels):,} rows, so it does not hold "
            "folds. Name a column that says in which fold each row is tested."
        )
    # Beside a part that is called "train", the others are held out from every fit.
    trains = np.isin(words, _TRAINING_WORDS)[codes]
    pairs = (
        (np.flatnonzero(trains if trains.any() else codes != code), np.flatnonzero(codes == code))
        for code in tested
    )
    splits = _as_splits(dataset, pairs)
    if not all(words[code].removesuffix(".0").isdecimal() for code in tested):
        return splits
    return [replace(split, fold=int(float(words[code]))) for split, code in zip(splits, tested, strict=True)]


def _as_pair(pair: Any, rows: int) -> Pair:
    if not hasattr(pair, "__len__") or len(pair) != 2:
        raise InputError("Each item of cv must be a (train, test) pair of row indices.")
    sides = []
    for side in map(as_array, pair):
        if side.dtype == bool and side.shape == (rows,):
            side = np.flatnonzero(side)
        are_indices = side.ndim == 1 and side.dtype.kind in "iu"
        if side.size and not (are_indices and 0 <= side.min() <= side.max() < rows):
            raise InputError(f"The indices in cv must be whole numbers from 0 to {rows - 1}.")
        sides.append(side.astype(np.int64))
    return sides[0], sides[1]


def _as_splits(dataset: Dataset, pairs: Iterable[Pair]) -> list[Split]:
    """The pairs checked and numbered. A new repeat begins whenever a row is tested again."""
    splits: list[Split] = []
    tested = np.zeros(len(dataset), bool)
    repeat = fold = 0
    for train, test in pairs:
        refuse_leaks(dataset, train, test, f"Split {len(splits)} of cv")
        if tested[test].any():
            repeat, fold, tested[:] = repeat + 1, 0, False
        tested[test] = True
        is_the_rest = len(train) + len(test) == len(dataset) and (np.diff(train) > 0).all()
        splits.append(Split(repeat, fold, test, None if is_the_rest else train))
        fold += 1
    if not splits:
        raise InputError("cv holds no splits. A generator can be used only once: pass a list.")
    return splits


def refuse_leaks(dataset: Dataset, train: np.ndarray, test: np.ndarray, name: str) -> None:
    """Refuse a split that has an empty side, overlaps, cuts a group or trains on the future."""
    if len(train) == 0 or len(test) == 0:
        raise InputError(f"{name} has no {'test' if len(train) else 'training'} rows.")
    times_tested = np.bincount(test, minlength=len(dataset))
    if times_tested.max() > 1:
        raise InputError(f"{name} tests row {dataset.positions[times_tested.argmax()]} more than once.")
    if len(shared := train[times_tested[train] > 0]):
        row = dataset.positions[shared[0]]
        raise InputError(f"{name} has row {row} in both training and test. Keep the two apart.")
    groups = dataset.groups
    if groups is not None and dataset.group_names is not None:
        cut = groups[test][np.isin(groups[test], groups[train])]
        if len(cut):
            raise InputError(
                f"{name} has group {dataset.group_names[cut[0]]} in both training and test. "
                "Give cv a number, or a splitter that keeps groups whole, such as GroupKFold."
            )
    if dataset.time is not None and dataset.time[train].max() >= dataset.time[test].min():
        raise InputError(
            f"{name} trains on rows that are not earlier than its test rows. "
            "Give cv a number, which splits forward in time."
        )
