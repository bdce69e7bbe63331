"""Columns that no model should learn from: identifiers, free text, constants and the target itself."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd

from foldwise.data.schema import Schema, kind_of
from foldwise.data.target import Target

FEWEST_ROWS = 20
"""With fewer, any of these patterns could be chance."""
FEWEST_UNUSUAL = 5
"""With fewer rows outside the commonest class, a column may match the classes by chance."""

_IDENTIFIER_NAME = re.compile(r"(?i:(^|[\W_])(id|uuid|guid)$)|[a-z](ID|Id)$")


@dataclass(frozen=True)
class Unusable:
    column: Any
    kind: Literal["identifier", "row counter", "free text", "constant", "target"]
    evidence: str


def is_named_like_identifier(name: Any) -> bool:
    return _IDENTIFIER_NAME.search(str(name)) is not None


def numeric_codes(frame: pd.DataFrame) -> frozenset:
    """Columns such as `shop_id`, whose whole numbers name things and measure nothing."""
    return frozenset(
        name
        for name in filter(is_named_like_identifier, frame.columns)
        if frame[name].dtype.kind in "iuf" and _are_whole(frame[name].to_numpy(float, na_value=np.nan))
    )


def _are_whole(values: np.ndarray) -> bool:
    return np.array_equal(values, np.round(values), equal_nan=True)


def screen_columns(frame: pd.DataFrame) -> list[Unusable]:
    """Find the columns that say which row this is instead of what it is like."""
    if len(frame) < FEWEST_ROWS:
        return []
    found = []
    for name, dtype in frame.dtypes.items():
        if kind_of(dtype) == "category":
            found.append(_screen_text(frame[name]))
        elif dtype.kind in "iuf":
            found.append(_screen_numbers(frame[name]))
    return [column for column in found if column is not None]


def _screen_text(column: pd.Series) -> Unusable | None:
    counts = column.value_counts(sort=False)
    counts = counts[counts > 0]
    if len(counts) <= 1 and not (len(counts) and column.hasnans):
        return Unusable(column.name, "constant", "it has one value")
    words = np.mean([len(str(value).split()) for value in counts.index[:200]])
    evidence = f"it has {len(counts):,} different values in {counts.sum():,} rows"
    # A category with long names may have many rare values too, but they cover few of its rows.
    rare = counts[counts <= 2]
    if words >= 4 and len(counts) >= 8 and len(rare) >= len(counts) / 2 and rare.sum() >= counts.sum() / 10:
        return Unusable(column.name, "free text", evidence)
    if len(counts) >= FEWEST_ROWS and len(counts) > counts.sum() / 2:
        return Unusable(column.name, "identifier", evidence)
    return None


def _screen_numbers(column: pd.Series) -> Unusable | None:
    head = column.array[:200].to_numpy(float, na_value=np.nan)
    if not _are_whole(head):
        return None
    if is_named_like_identifier(column.name) and (distinct := column.nunique()) > len(column) / 2:
        return Unusable(
            column.name, "identifier", f"it has {distinct:,} different values in {len(column):,} rows"
        )
    if len(set(head)) == len(head) and column.is_unique and not column.hasnans:
        # A counter stays dense after rows are shuffled or a few are removed.
        low, high = column.min(), column.max()
        if float(high) - float(low) < 1.25 * len(column):
            return Unusable(column.name, "row counter", f"it numbers the rows from {low:.0f} to {high:.0f}")
    return None


def find_target_copies(schema: Schema, matrix: np.ndarray, target: Target) -> list[Unusable]:
    """Find columns that equal a target, or stand one to one for its classes, wherever they have a value."""
    if len(matrix) < FEWEST_ROWS:
        return []
    found = {}
    find = _equal_columns if target.task == "regression" else _renamed_columns
    for values in target.values.reshape(len(matrix), -1).T:
        for index in find(schema, matrix, values) if (values != values[0]).any() else ():
            name = schema.sources[index]
            evidence = f"it matches the target {target.name} in every row where it has a value"
            found[name] = Unusable(name, "target", evidence)
    return list(found.values())


def _passing(matrix: np.ndarray, test: Callable[[slice, np.ndarray], np.ndarray]) -> np.ndarray:
    """The columns that pass `test` in every row. A few rows rule out most columns cheaply."""
    columns = np.arange(matrix.shape[1])
    for rows in slice(None, None, max(1, len(matrix) // 64)), slice(None):
        columns = columns[test(rows, columns).all(axis=0)]
    return columns


def _are_enough(known: np.ndarray) -> bool:
    return bool(known.sum() >= max(FEWEST_ROWS, len(known) / 2))


def _equal_columns(schema: Schema, matrix: np.ndarray, y: np.ndarray) -> Iterator[int]:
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
