"""Columns that no model should learn from: identifiers, free text, constants and the target itself."""

import re
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd

from foldwise.data.schema import Schema, kind_of
from foldwise.data.target import Target

FEWEST_ROWS = 20
"""With fewer, any of these patterns could be chance."""

_IDENTIFIER_NAME = re.compile(r"(?i:(^|[\W_])(id|uuid|guid)$)|[a-z](ID|Id)$")


@dataclass(frozen=True)
class Unusable:
    column: Any
    kind: Literal["identifier", "row counter", "free text", "constant", "target"]
    evidence: str


def is_named_like_identifier(name: Any) -> bool:
    return _IDENTIFIER_NAME.search(str(name)) is not None


def screen_columns(frame: pd.DataFrame) -> list[Unusable]:
    """Find the columns that say which row this is instead of what it is like."""
    if len(frame) < FEWEST_ROWS:
        return []
    found = []
    for name, dtype in frame.dtypes.items():
        if kind_of(dtype) == "category":
            found.append(_screen_text(frame[name]))
        elif dtype.kind in "iuf" and isinstance(name, str):
            found.append(_screen_numbers(frame[name]))
    return [column for column in found if column is not None]


def _screen_text(column: pd.Series) -> Unusable | None:
    counts = column.value_counts(sort=False)
    counts = counts[counts > 0]
    if len(counts) <= 1 and not (len(counts) and column.hasnans):
        return Unusable(column.name, "constant", "it has one value")
    words = np.mean([len(str(value).split()) for value in counts.index[:200]])
    evidence = f"it has {len(counts):,} different values in {counts.sum():,} rows"
    if words >= 4 and len(counts) >= 8 and (counts <= 2).mean() >= 0.5:
        return Unusable(column.name, "free text", evidence)
    if len(counts) >= FEWEST_ROWS and len(counts) > counts.sum() / 2:
        return Unusable(column.name, "identifier", evidence)
    return None


def _screen_numbers(column: pd.Series) -> Unusable | None:
    head = column.array[:200].to_numpy(float, na_value=np.nan)
    if (head != np.round(head)).any():
        return None
    if is_named_like_identifier(column.name) and (distinct := column.nunique()) > len(column) / 2:
        return Unusable(
            column.name, "identifier", f"it has {distinct:,} different values in {len(column):,} rows"
        )
    if len(set(head)) == len(head) and column.is_unique and not column.hasnans:
        # A counter stays dense after rows are shuffled or a few are removed.
        low, high = int(column.min()), int(column.max())
        if high - low < 1.25 * len(column):
            return Unusable(column.name, "row counter", f"it numbers the rows from {low} to {high}")
    return None


def find_target_copies(schema: Schema, matrix: np.ndarray, target: Target) -> list[Unusable]:
    """Find columns that equal a target, or whose values stand one to one for its classes."""
    if len(matrix) < FEWEST_ROWS:
        return []
    found = {}
    offsets = np.zeros(matrix.shape[1])
    offsets[: len(schema.numbers)] = [number.offset for number in schema.numbers]
    for values in target.values.reshape(len(matrix), -1).T:
        if (values == values[0]).all():
            continue
        if target.task == "regression":
            matches = _passing(matrix, lambda block, rows, at, y=values: _equal(block + offsets[at], y[rows]))
        else:
            matches = _one_to_one(matrix, values)
        for name in (schema.sources[index] for index in matches):
            found[name] = Unusable(name, "target", f"it matches the target {target.name} in every row")
    return list(found.values())


def _passing(matrix: np.ndarray, test: Any) -> np.ndarray:
    """The columns that pass `test` in every row. A few rows rule out most columns cheaply."""
    columns = np.arange(matrix.shape[1])
    for rows in slice(None, None, max(1, len(matrix) // 64)), slice(None):
        columns = columns[test(matrix[rows][:, columns], rows, columns)]
    return columns


def _equal(block: np.ndarray, y: np.ndarray) -> np.ndarray:
    return np.isclose(block, y[:, None], rtol=2e-7, atol=0).all(axis=0)


def _one_to_one(matrix: np.ndarray, classes: np.ndarray) -> np.ndarray:
    present, examples, codes = np.unique(classes, return_index=True, return_inverse=True)
    if len(classes) - np.bincount(codes).max() < 5:
        return present[:0]
    names = matrix[examples]
    constant_in_class = _passing(
        matrix, lambda block, rows, at: (block == names[:, at][codes[rows]]).all(axis=0)
    )
    return constant_in_class[[len(set(names[:, index])) == len(present) for index in constant_in_class]]
