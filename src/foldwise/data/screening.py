"""Columns that no model should learn from: identifiers, free text, constants and the target itself."""

import itertools
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd

from foldwise.data.features import is_numeric, numbers_of
from foldwise.data.schema import Schema, kind_of
from foldwise.data.similarity import likeness
from foldwise.data.target import Target

FEWEST_ROWS = 20
"""With fewer, any of these patterns could be chance."""
FEWEST_UNUSUAL = 5
"""With fewer rows outside the commonest class, a column may match the classes by chance."""

HIDDEN = "identifier", "row counter", "target"
"""The kinds that would mislead any model. The others are only of no use to the automatic preparation."""
GLANCE_ROWS, SAMPLE_ROWS = 20, 500
RELATED = 0.2
"""The share of the target's variance that the order of a column must explain to matter."""
IN_RUNS = 0.9
LONGEST_SWEEP = 1000

_IDENTIFIER_NAME = re.compile(r"(?i:(^|[\W_])(id|uuid|guid)$)|[a-z](ID|Id)$")
_COUNTER_NAME = re.compile(
    r"(?i)unnamed: \d+|index|idx|level_0|#|key|instant|n[or]\.?|num(ber)?|"
    r"(row|record|sample|case|serial|obs|observation|line|entry|id|s[lr]?)[\W_]*(n[or]|num(ber)?|index|code)?\.?"
)
_MEASUREMENT_NAME = re.compile(
    r"(?<![a-z])(age|year|yr|month|week|day|hour|temp|temperature|dose|dosage|depth|distance|length|height|"
    r"width|diameter|radius|altitude|weight|mass|volume|size|speed|rpm|angle|degree|frequency|wavelength|"
    r"pressure|humidity|voltage|power|load|percent|percentage|pct|concentration|duration|price)s?(?![a-z])"
)


@dataclass(frozen=True)
class Unusable:
    column: Any
    kind: Literal["identifier", "row counter", "free text", "constant", "target", "unclear"]
    evidence: str


def is_named_like_identifier(name: Any) -> bool:
    return _IDENTIFIER_NAME.search(str(name)) is not None


def _is_named_like_counter(name: Any) -> bool:
    return _COUNTER_NAME.fullmatch(str(name).strip()) is not None


def _is_named_like_measurement(name: Any) -> bool:
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", str(name)).lower()
    return _MEASUREMENT_NAME.search(words) is not None


def numeric_codes(frame: pd.DataFrame) -> frozenset:
    """Columns such as `shop_id`, whose whole numbers name things and measure nothing."""
    return frozenset(
        name
        for name in filter(is_named_like_identifier, frame.columns)
        if frame[name].dtype.kind in "iuf" and _are_whole(frame[name].to_numpy(float, na_value=np.nan))
    )


def _are_whole(values: np.ndarray) -> bool:
    return np.array_equal(values, np.round(values), equal_nan=True)


def screen_columns(frame: pd.DataFrame, target: Target, is_frame: bool) -> tuple[list[Unusable], list[Any]]:
    """The columns that say which row this is instead of what it is like, and all that may number rows."""
    if len(frame) < FEWEST_ROWS:
        return [], []
    numbers = [name for name, dtype in frame.dtypes.items() if dtype.kind in "iuf"]
    # A few rows rule out most columns cheaply.
    head = np.sort(numbers_of(frame.iloc[:GLANCE_ROWS][numbers]).astype(float), axis=0)
    are_distinct = ((head == np.round(head))[1:] & (head[1:] > head[:-1])).mean(axis=0) > 0.75
    candidates = itertools.filterfalse(_is_named_like_measurement, itertools.compress(numbers, are_distinct))
    serial = [name for name in candidates if _is_serial(frame[name])]
    found = {name: _screen_serial(frame[name], target) for name in serial}
    for name, dtype in frame.dtypes.items() if is_frame else ():
        if kind_of(dtype) == "category":
            found[name] = _screen_text(frame[name])
        elif dtype.kind in "iuf" and is_named_like_identifier(name):
            found[name] = _screen_identifier(frame[name])
    return [column for name in frame.columns if (column := found.get(name))], serial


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


def _screen_identifier(column: pd.Series) -> Unusable | None:
    distinct = column.nunique()
    if distinct <= len(column) / 2 or not _are_whole(column.array[:200].to_numpy(float, na_value=np.nan)):
        return None
    return Unusable(
        column.name, "identifier", f"it has {distinct:,} different values in {len(column):,} rows"
    )


def _fills_its_range(values: np.ndarray) -> bool:
    """A counter still does after rows are shuffled or a few are removed."""
    return bool(np.ptp(values) < 1.25 * len(values))


def _is_serial(column: pd.Series) -> bool:
    """Whole numbers that rise or fall with each row, or fill their range with few repeats or gaps."""
    values = column.dropna().to_numpy(float)
    if not (np.isfinite(values).all() and _are_whole(values)):
        return False
    steps = np.diff(values)
    if len(values) == len(column) and ((steps > 0).all() or (steps < 0).all()):
        return True
    if not _fills_its_range(values):
        return False
    repeats = len(column) - column.nunique()
    return repeats < len(column) / (2 if _is_named_like_counter(column.name) else FEWEST_ROWS)


def _screen_serial(column: pd.Series, target: Target) -> Unusable | None:
    """Tell a row counter from a measurement that takes each value once, as in a designed sweep."""
    known = column.notna().to_numpy()
    values = column[known].to_numpy(float)
    low, high = values.min(), values.max()
    counter = Unusable(column.name, "row counter", f"it numbers the rows from {low:.0f} to {high:.0f}")
    if _is_named_like_counter(column.name):
        return counter
    is_dense, removed = _fills_its_range(values), max(0, high - low + 1 - len(values))
    starts = 0, *10 ** np.arange(3, 10)
    is_like_counter = is_dense and (
        len(values) > LONGEST_SWEEP or any(0 <= low - start <= 1 + removed for start in starts)
    )
    ordered = target.values[known][np.argsort(values)].reshape(len(values), -1).T
    is_quantity = not target.task.is_discrete
    # Rows that were sorted by their target and then numbered follow it exactly. Measurements have noise.
    if any(_is_sorted(y) if is_quantity else _is_in_blocks(y) for y in ordered):
        return counter if is_like_counter else _unclear(counter, "exactly")
    alike = max(_likeness_of_neighbours(y, is_quantity) for y in ordered)
    if is_like_counter:
        return _unclear(counter, "closely") if alike > max(RELATED, 3 / np.sqrt(len(values))) else counter
    return _unclear(counter, "closely") if is_dense and not is_quantity and alike > IN_RUNS else None


def _unclear(counter: Unusable, how: str) -> Unusable:
    evidence = (
        f"{counter.evidence}, as a row counter or a designed sweep does, and the target follows it {how}"
    )
    return Unusable(counter.column, "unclear", evidence)


def _is_sorted(y: np.ndarray) -> bool:
    steps = np.diff(y)
    return bool(steps.any() and ((steps >= 0).all() or (steps <= 0).all()))


def _is_in_blocks(classes: np.ndarray) -> bool:
    """Whether each class is one run of rows, with more rows outside the largest than chance would put so."""
    counts = np.bincount(classes)
    is_telling = len(classes) - counts.max() >= FEWEST_UNUSUAL
    return bool(is_telling and np.count_nonzero(np.diff(classes)) < np.count_nonzero(counts))


def _likeness_of_neighbours(y: np.ndarray, is_quantity: bool) -> float:
    return float(likeness(y[:-1], y[1:], y.astype(float) if is_quantity else y))


def find_target_copies(schema: Schema, matrix: np.ndarray, target: Target) -> list[Unusable]:
    """Find columns that equal a target, or stand one to one for its classes, wherever they have a value."""
    if len(matrix) < FEWEST_ROWS:
        return []
    found = {}
    find = _equal_columns if not target.task.is_discrete else _renamed_columns
    for values in target.values.reshape(len(matrix), -1).T:
        for index in find(schema, matrix, values) if (values != values[0]).any() else ():
            name = schema.sources[index]
            evidence = f"it matches the target {target.name} in every row where it has a value"
            found[name] = Unusable(name, "target", evidence)
    return list(found.values())


def judge_target_copies(copies: list[Unusable], table: pd.DataFrame, target: Target) -> list[Unusable] | None:
    """None if the task is to reconstruct the features, as an autoencoder's is. Otherwise the copies."""
    if target.task.is_exclusive or target.n_outputs < 2:
        return copies
    if _mirrors(table, target.values):
        return None
    # One or two targets among the features are more often an oversight.
    varying = np.count_nonzero(table.iloc[:SAMPLE_ROWS].nunique() > 1) if len(copies) > 2 else np.inf
    if len(copies) > varying / 2:
        return None
    if len(copies) < varying / 4:
        return copies
    evidence = (
        f"it and {len(copies) - 1} more columns are among the targets, which is a leak unless the "
        "model is to reconstruct them"
    )
    return [Unusable(found.column, "unclear", evidence) for found in copies]


def _mirrors(table: pd.DataFrame, y: np.ndarray) -> bool:
    """Whether the features are the targets, column for column, perhaps with noise or gaps."""
    if table.shape != y.shape or not is_numeric(table):
        return False
    rows = slice(None, None, -(-len(y) // SAMPLE_ROWS))
    with np.errstate(invalid="ignore", divide="ignore"):
        X, y = np.nan_to_num(numbers_of(table.iloc[rows]).astype(float)), y[rows]
        X, y = X - X.mean(axis=0), y - y.mean(axis=0)
        correlations = (X * y).sum(axis=0) / np.sqrt((X * X).sum(axis=0) * (y * y).sum(axis=0))
    known = correlations[np.isfinite(correlations)]
    return bool(np.count_nonzero(known > 0.5) >= max(2, 0.75 * len(known)))


def suspect_columns(matrix: Any, target: Target) -> np.ndarray:
    """Those of a sparse matrix that have their zeros where a row counter or a copy of the target would."""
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
