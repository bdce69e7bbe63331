"""Columns that are the target under another name."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pandas as pd

from foldwise.data.features import is_numeric, numbers_of, spaced
from foldwise.data.schema import Schema
from foldwise.data.screening.unusable import FEWEST_ROWS, FEWEST_UNUSUAL, Unusable
from foldwise.data.target import Target

SAMPLE_ROWS = 500


def find_target_copies(schema: Schema, matrix: np.ndarray, target: Target) -> list[Unusable]:
    """Find columns that equal a target, or stand one to one for its classes, wherever they have a value."""
    if len(matrix) < FEWEST_ROWS:
        return []
    find = _renamed_columns if target.task.is_discrete else _equal_columns
    varying = (y for y in target.series if (y != y[0]).any())
    names = dict.fromkeys(schema.sources[index] for y in varying for index in find(schema, matrix, y))
    evidence = f"it matches the target {target.name} in every row where it has a value"
    return [Unusable(name, "target", evidence) for name in names]


def is_reconstruction(copies: list[Unusable], table: pd.DataFrame, target: Target) -> bool:
    """Whether the task is to reconstruct the features, as an autoencoder's is, so that copies are no leak."""
    return len(target.series) > 1 and (_mirrors(table, target.values) or _share(copies, table) > 1 / 2)


def judge_target_copies(copies: list[Unusable], table: pd.DataFrame, target: Target) -> list[Unusable]:
    """The copies as leaks, or as unclear if they are so many that the model may be meant to reconstruct."""
    if len(target.series) == 1 or _share(copies, table) < 1 / 4:
        return copies
    evidence = (
        f"it and {len(copies) - 1} more columns are among the targets, which is a leak unless the "
        "model is to reconstruct them"
    )
    return [Unusable(found.column, "unclear", evidence) for found in copies]


def _share(copies: list[Unusable], table: pd.DataFrame) -> float:
    """The copies' share of the columns that vary. One or two are more often an oversight, and count as 0."""
    if len(copies) <= 2:
        return 0.0
    return len(copies) / max(1, int((table.iloc[:SAMPLE_ROWS].nunique() > 1).sum()))


def _mirrors(table: pd.DataFrame, y: np.ndarray) -> bool:
    """Whether the features are the targets, column for column, perhaps with noise or gaps."""
    if table.shape != y.shape or not is_numeric(table):
        return False
    rows = spaced(len(y), SAMPLE_ROWS)
    with np.errstate(invalid="ignore", divide="ignore"):
        X, y = np.nan_to_num(numbers_of(table.iloc[rows]).astype(float)), y[rows]
        X, y = X - X.mean(axis=0), y - y.mean(axis=0)
        correlations = (X * y).sum(axis=0) / np.sqrt((X * X).sum(axis=0) * (y * y).sum(axis=0))
    known = correlations[np.isfinite(correlations)]
    return bool(np.count_nonzero(known > 0.5) >= max(2, 0.75 * len(known)))


def suspect_columns(matrix: Any, target: Target) -> np.ndarray:
    """The columns of a sparse matrix whose zeros lie as a row counter's or a target copy's would."""
    # A sum of random marks stands for the set of rows that it is over.
    marks = np.random.default_rng(0).integers(1 << 40, size=matrix.shape[0])
    filled = (matrix != 0).astype(np.int64)
    if target.task.is_exclusive:
        zeros = np.zeros(target.n_outputs, np.int64)
        np.add.at(zeros, target.values, marks)
    else:
        zeros = marks @ (target.values == 0)
    is_full = np.bincount(filled.indices, minlength=matrix.shape[1]) >= matrix.shape[0] - 1
    return np.flatnonzero(is_full | np.isin(marks.sum() - filled.T @ marks, zeros))


def _passing(matrix: np.ndarray, test: Callable[[slice, np.ndarray], np.ndarray]) -> np.ndarray:
    """The columns that pass `test` in every row. A few rows rule out most columns cheaply."""
    columns = np.arange(matrix.shape[1])
    for rows in slice(None, None, max(1, len(matrix) // 64)), slice(None):
        columns = columns[test(rows, columns).all(axis=0)]
    return columns


def _are_enough(known: np.ndarray) -> bool:
    return bool(known.sum() >= max(FEWEST_ROWS, len(known) / 2))


def _equal_columns(schema: Schema, matrix: np.ndarray, y: np.ndarray) -> Iterator[int]:
    """The numeric columns that equal a quantity."""
    offsets = np.array([number.offset for number in schema.numbers])
    numbers = matrix[:, : len(offsets)]

    def is_equal(rows: slice, columns: np.ndarray) -> np.ndarray:
        block = numbers[rows, columns] + offsets[columns]
        return np.isclose(block, y[rows, None], rtol=2e-7, atol=0) | np.isnan(block)

    for index in _passing(numbers, is_equal):
        known = ~np.isnan(numbers[:, index])
        if _are_enough(known) and np.ptp(y[known]) > 0:
            yield index


def _renamed_columns(schema: Schema, matrix: np.ndarray, classes: np.ndarray) -> Iterator[int]:
    """The columns whose values stand one to one for the classes."""
    order = np.argsort(classes, kind="stable")
    classmate = np.arange(len(classes))
    classmate[order[:-1]] = np.where(np.diff(classes[order]) == 0, order[1:], order[:-1])

    def is_gap(block: np.ndarray, columns: Any) -> np.ndarray:
        return np.isnan(block) | (block == schema.gap_codes[columns])

    def agrees(rows: slice, columns: np.ndarray) -> np.ndarray:
        own, other = matrix[rows, columns], matrix[np.ix_(classmate[rows], columns)]
        return (own == other) | is_gap(own, columns) | is_gap(other, columns)

    for index in _passing(matrix, agrees):
        column = matrix[:, index]
        known = ~is_gap(column, index)
        # A gap may itself stand for a class.
        if _one_to_one(column, classes) or (
            not known.all() and _are_enough(known) and _one_to_one(column[known], classes[known])
        ):
            yield index


def _one_to_one(column: np.ndarray, classes: np.ndarray) -> bool:
    counts = np.bincount(classes)
    names = np.zeros(len(counts), column.dtype)
    names[classes] = column
    return bool(
        len(classes) - counts.max() >= FEWEST_UNUSUAL
        and len(set(names[counts > 0])) == np.count_nonzero(counts)
        and (column == names[classes]).all()
    )
