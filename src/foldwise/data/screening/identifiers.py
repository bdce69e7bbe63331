"""Columns that say which row this is instead of what it is like: identifiers, counters and free text."""

import itertools
import re
from typing import Any

import numpy as np
import pandas as pd

from foldwise.data.features import are_whole, numbers_of
from foldwise.data.schema import kind_of
from foldwise.data.screening.similarity import is_sorted, likeness
from foldwise.data.screening.unusable import FEWEST_ROWS, FEWEST_UNUSUAL, Unusable
from foldwise.data.target import Target

GLANCE_ROWS = 20
RELATED = 0.2
"""The share of the target's variance that the order of a column must explain to matter."""
IN_RUNS = 0.9
"""Above this likeness of neighbours, the classes lie in long runs."""
LONGEST_SWEEP = 1000
"""A measurement is hardly ever stepped through more values than this."""
TREND_DEGREE = 5
COUNTER_STARTS = 0, *10 ** np.arange(3, 10)

_IDENTIFIER_NAME = re.compile(r"(?i:(^|[\W_])(id|uuid|guid)$)|[a-z](ID|Id)$")
_COUNTER_NAME = re.compile(
    r"(?i)unnamed: \d+|index|idx|level_0|#|key|instant|n[or]\.?|num(ber)?|"
    r"(row|record|sample|case|serial|obs|observation|line|entry|id|s[lr]?)[\W_]*(n[or]|num(ber)?|index|code)?\.?"
)
_NUMBER_NAME = re.compile(r"(?i:[\W_](n[or]|num(ber)?)\.?|#)$|[a-z](N[or]|Num(ber)?)$")
"""As in `invoice_no`, but also in `reynolds_number`, so it is a reason for doubt and no more."""
_MEASUREMENT_NAME = re.compile(
    r"(?<![a-z])(age|year|yr|month|week|day|hour|temp|temperature|dose|dosage|depth|distance|length|height|"
    r"width|diameter|radius|altitude|weight|mass|volume|size|speed|rpm|angle|degree|frequency|wavelength|"
    r"pressure|humidity|voltage|power|load|percent|percentage|pct|concentration|duration|price)s?(?![a-z])"
)


def find_identifiers(frame: pd.DataFrame, target: Target, is_frame: bool) -> tuple[list[Unusable], list[Any]]:
    """The unusable columns, and the names of all the serial ones, which may number the rows.

    An array's columns have no names and no text, so only row counters are looked for there.
    """
    if len(frame) < FEWEST_ROWS:
        return [], []
    serial = _serial_columns(frame)
    found = {name: _screen_serial(frame[name], target) for name in serial}
    for name, dtype in frame.dtypes.items() if is_frame else ():
        if kind_of(dtype) == "category":
            found[name] = _screen_text(frame[name])
        elif dtype.kind in "iuf" and is_named_like_identifier(name):
            found[name] = _screen_identifier(frame[name])
    return [column for name in frame.columns if (column := found.get(name))], serial


def numeric_codes(frame: pd.DataFrame) -> frozenset:
    """Columns such as `shop_id`, whose whole numbers name things and measure nothing."""
    return frozenset(
        name
        for name in filter(is_named_like_identifier, frame.columns)
        if frame[name].dtype.kind in "iuf" and are_whole(frame[name].to_numpy(float, na_value=np.nan))
    )


def is_named_like_identifier(name: Any) -> bool:
    """Whether a column's name is like `id`, `user_id` or `userId`."""
    return _IDENTIFIER_NAME.search(str(name)) is not None


def _is_named_like_counter(name: Any) -> bool:
    return _COUNTER_NAME.fullmatch(str(name).strip()) is not None


def is_named_like_measurement(name: Any) -> bool:
    """Whether a column's name is like `age` or `dose_mg`."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", str(name)).lower()
    return _MEASUREMENT_NAME.search(words) is not None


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
    if distinct <= len(column) / 2 or not are_whole(column.array[:200].to_numpy(float, na_value=np.nan)):
        return None
    return Unusable(
        column.name, "identifier", f"it has {distinct:,} different values in {len(column):,} rows"
    )


def _serial_columns(frame: pd.DataFrame) -> list[Any]:
    numbers = [name for name, dtype in frame.dtypes.items() if dtype.kind in "iuf"]
    # A few rows rule out most columns cheaply.
    first = np.sort(numbers_of(frame.iloc[:GLANCE_ROWS][numbers]).astype(float), axis=0)
    are_distinct = ((first == np.round(first))[1:] & (first[1:] > first[:-1])).mean(axis=0) > 0.75
    candidates = itertools.compress(numbers, are_distinct)
    return [name for name in candidates if not is_named_like_measurement(name) and _is_serial(frame[name])]


def _is_serial(column: pd.Series) -> bool:
    """Whether it holds whole numbers that rise or fall with each row, or look like such in another order."""
    values = column.dropna().to_numpy(float)
    if not (np.isfinite(values).all() and are_whole(values)):
        return False
    steps = np.diff(values)
    if len(values) == len(column) and ((steps > 0).all() or (steps < 0).all()):
        return True
    if not (_fills_its_range(values) or _NUMBER_NAME.search(str(column.name))):
        return False
    repeats = len(column) - column.nunique()
    return repeats < len(column) / (2 if _is_named_like_counter(column.name) else FEWEST_ROWS)


def _fills_its_range(values: np.ndarray) -> bool:
    """Whether there are few gaps, as in a counter whose rows were shuffled or a few removed."""
    return bool(np.ptp(values) < 1.25 * len(values))


def _screen_serial(column: pd.Series, target: Target) -> Unusable | None:
    """Tell a row counter from a measurement that takes each value once, as in a designed sweep."""
    known = column.notna().to_numpy()
    values = column[known].to_numpy(float)
    evidence = f"it numbers the rows from {values.min():.0f} to {values.max():.0f}"
    counter = Unusable(column.name, "row counter", evidence)
    if _is_named_like_counter(column.name):
        return counter

    def unclear(how: str) -> Unusable:
        doubt = f"as a row counter or a designed sweep does, and the target follows it {how}"
        return Unusable(column.name, "unclear", f"{evidence}, {doubt}")

    order, is_discrete = np.argsort(values), target.task.is_discrete
    values, ordered = values[order], list(target.series[:, known][:, order])
    has_range = _has_range_of_counter(values)
    related = max(RELATED, 3 / np.sqrt(len(values)))
    rough = [y for y in ordered if is_discrete or not _has_even_slope(values, y)]
    # Rows that were sorted by their target and then numbered follow it exactly, but by fits and starts.
    if any(_is_in_blocks(y) if is_discrete else is_sorted(y) and np.ptp(y) > 0 for y in rough):
        return counter if has_range else unclear("exactly")
    if not (has_range or _NUMBER_NAME.search(str(column.name))):
        if not is_discrete:
            return None
        related = IN_RUNS
    rough = [y for y in rough if is_discrete or not _is_trend(values, y)]
    if any(likeness(y[:-1], y[1:], y) > related for y in rough):
        return unclear("closely")
    return counter if has_range and len(rough) == len(ordered) else None


def _has_even_slope(x: np.ndarray, y: np.ndarray) -> bool:
    """Whether each step of y is much like the next, as along a curve with little noise."""
    slopes = np.diff(y) / np.maximum(np.diff(x), 1)
    sizes = np.abs(slopes[1:]) + np.abs(slopes[:-1])
    changes = np.abs(np.diff(slopes))[sizes > 0] / sizes[sizes > 0]
    # In a sorted sample the changes are uniform from 0 to 1.
    return len(changes) > 0 and changes.mean() < min(1 / 3, 0.5 - 0.75 / np.sqrt(len(changes)))


def _is_trend(x: np.ndarray, y: np.ndarray) -> bool:
    """Whether y is a plain curve in x plus noise, unlike a drift or batches, whose neighbours stay alike."""
    basis = np.polynomial.legendre.legvander(2 * (x - x[0]) / np.ptp(x) - 1, TREND_DEGREE)
    errors = y - basis @ np.linalg.lstsq(basis, y, rcond=None)[0]
    # Noise alone lets the curve explain about TREND_DEGREE rows' worth of the variance.
    if errors.var() >= y.var() * np.clip(1 - 4 * TREND_DEGREE / len(y), 0.3, 0.99):
        return False
    ranks = np.argsort(np.argsort(errors)).astype(float)
    return bool(likeness(ranks[:-1], ranks[1:], ranks) < RELATED)


def _has_range_of_counter(values: np.ndarray) -> bool:
    """Whether the values fill a range that is long, or that starts where counters do."""
    low, removed = values.min(), max(0, np.ptp(values) + 1 - len(values))
    starts_like_counter = any(0 <= low - start <= 1 + removed for start in COUNTER_STARTS)
    return _fills_its_range(values) and (len(values) > LONGEST_SWEEP or starts_like_counter)


def _is_in_blocks(classes: np.ndarray) -> bool:
    """Whether each class is one run of rows, with more rows outside the largest than chance would put so."""
    counts = np.bincount(classes)
    is_telling = len(classes) - counts.max() >= FEWEST_UNUSUAL
    return bool(is_telling and np.count_nonzero(np.diff(classes)) < np.count_nonzero(counts))
