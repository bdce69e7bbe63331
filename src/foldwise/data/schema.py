"""A table becomes one float32 matrix: numbers first, then category codes.

This is only a change of notation. All that is learned from the values is learned per fit, in `encoding`.
"""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd

from foldwise.data.features import as_matrix, is_numeric, numbers_of
from foldwise.data.placeholders import find_placeholder, may_hold_placeholder
from foldwise.data.tables import cells
from foldwise.errors import InputError

ROWS_AS_ONE = 32
DAYS_PER_CYCLE = {"year": 365.2425, "week": 7.0, "day": 1.0}


@dataclass(frozen=True)
class Number:
    """A column of numbers or booleans."""

    name: Any
    offset: float = 0.0
    """Taken off large values that vary little, whose differences float32 would lose."""
    has_gaps: bool = False
    placeholder: float | None = None
    """A value that stands for a gap."""


@dataclass(frozen=True)
class Date:
    """A column of dates or durations, as days since `offset` and as its place in each of the `cycles`."""

    name: Any
    offset: float
    cycles: tuple[str, ...]
    has_gaps: bool


@dataclass(frozen=True)
class Category:
    """A column of categories. The level "" stands for a missing value."""

    name: Any
    levels: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Schema:
    """A table's columns by kind, and where each goes in the matrix."""

    numbers: tuple[Number, ...]
    dates: tuple[Date, ...] = ()
    categories: tuple[Category, ...] = ()

    @classmethod
    def of(
        cls, frame: pd.DataFrame, categories: frozenset = frozenset(), keep: Collection[Any] = ()
    ) -> "Schema":
        """Describe a table. `categories` are such even if they hold numbers; `keep` have no placeholder."""
        named: dict[str, list[Any]] = {"number": [], "date": [], "category": []}
        for name, dtype in frame.dtypes.items():
            named["category" if name in categories else kind_of(dtype)].append(name)
        return cls(
            _describe_numbers(_select(frame, named["number"]), keep),
            tuple(_describe_date(name, _days(frame[name])) for name in named["date"]),
            tuple(
                Category(name, tuple(sorted(set(levels_of(frame[name])[1])))) for name in named["category"]
            ),
        )

    @property
    def columns(self) -> tuple[Number | Date | Category, ...]:
        return self.numbers + self.dates + self.categories

    @cached_property
    def _gappy(self) -> list[Number | Date]:
        return [column for column in self.numbers + self.dates if column.has_gaps]

    @cached_property
    def sources(self) -> list[Any]:
        """For each column of the matrix, the name of the table's column that it comes from."""
        dates = [date.name for date in self.dates for _ in range(1 + 2 * len(date.cycles))]
        coded = [*self.categories, *self._gappy]
        return [*(number.name for number in self.numbers), *dates, *(column.name for column in coded)]

    @cached_property
    def level_counts(self) -> tuple[int, ...]:
        """For each coded column, how many codes it has, with the first meaning a value never seen.

        Codes run on from one column to the next. A number with gaps has a column that marks them.
        """
        return tuple(1 + len(category.levels) for category in self.categories) + (2,) * len(self._gappy)

    @cached_property
    def gap_codes(self) -> np.ndarray:
        """For each column of the matrix, the code of a missing category; NaN where there is none."""
        codes = np.full(len(self.sources), np.nan, np.float32)
        start, firsts = len(codes) - len(self.level_counts), np.cumsum([0, *self.level_counts])
        for index, category in enumerate(self.categories):
            if category.levels[0] == "":
                codes[start + index] = firsts[index] + 1
        return codes

    def matrix(self, frame: pd.DataFrame) -> np.ndarray:
        """The rows of a table with these columns, as a matrix."""
        for number in self.numbers:
            if number.placeholder is not None:
                frame = frame.copy(deep=False)
                frame[number.name] = frame[number.name].mask(frame[number.name] == number.placeholder)
        numbers = _select(frame, [number.name for number in self.numbers])
        if not is_numeric(numbers) or any(number.offset for number in self.numbers):
            columns = [_to_numbers(number, numbers[number.name]) for number in self.numbers]
            numbers = pd.concat(columns, axis=1)
        if len(self.sources) == len(self.numbers):
            return as_matrix(numbers)
        matrix = np.empty((len(frame), len(self.sources)), np.float32)
        with np.errstate(over="ignore"):
            matrix[:, : len(self.numbers)] = numbers_of(numbers)
        derived = [
            feature for date in self.dates for feature in _date_features(date, _days(frame[date.name]))
        ]
        codes = [_codes(category, frame[category.name]) for category in self.categories]
        codes += [frame[column.name].isna().to_numpy() for column in self._gappy]
        firsts = np.cumsum([0, *self.level_counts])
        derived += [code + first for code, first in zip(codes, firsts, strict=False)]
        for index, values in enumerate(derived, start=len(self.numbers)):
            matrix[:, index] = values
        return matrix


def kind_of(dtype: Any) -> Literal["number", "date", "category"]:
    """The kind of column that holds this dtype."""
    return "number" if dtype.kind in "biuf" else "date" if dtype.kind in "mM" else "category"


def _select(frame: pd.DataFrame, names: list[Any]) -> pd.DataFrame:
    return frame if names == list(frame.columns) else frame[names]


def _extremes(pick: np.ufunc, values: np.ndarray) -> np.ndarray:
    """Each column's minimum or maximum. NumPy is slow to reduce short rows, so many are taken as one."""
    whole = len(values) // ROWS_AS_ONE * ROWS_AS_ONE
    if whole and values.flags.c_contiguous:
        folded = pick.reduce(values[:whole].reshape(-1, ROWS_AS_ONE * values.shape[1]))
        values = np.vstack([folded.reshape(ROWS_AS_ONE, -1), values[whole:]])
    return pick.reduce(values).astype(float)


def _describe_numbers(frame: pd.DataFrame, keep: Collection[Any]) -> tuple[Number, ...]:
    values = numbers_of(frame)
    if values.size == 0:
        return ()
    low, high = _extremes(np.minimum, values), _extremes(np.maximum, values)
    gaps = np.isnan(low)
    low[gaps], high[gaps] = np.fmin.reduce(values[:, gaps]), np.fmax.reduce(values[:, gaps])
    marks: list[float | None] = [None] * len(low)
    for index in np.flatnonzero(may_hold_placeholder(low, high)):
        if frame.columns[index] not in keep:
            marks[index] = find_placeholder(values[:, index])
            gaps[index] |= marks[index] is not None
    with np.errstate(invalid="ignore"):
        offsets = np.where((np.abs(low) > 1e3 * (high - low)) & (high > low), low, 0.0)
    return tuple(map(Number, frame.columns, offsets.tolist(), gaps.tolist(), marks))


def _to_numbers(number: Number, column: pd.Series) -> pd.Series:
    if kind_of(column.dtype) != "number":
        numbers = pd.to_numeric(column.astype(object), errors="coerce")
        _refuse_values(column, numbers.isna(), "numbers")
        column = numbers.astype(float)
    return column.astype(float) - number.offset if number.offset else column


def _refuse_values(column: pd.Series, unreadable: Any, kind: str) -> None:
    if (wrong := column.notna() & unreadable).any():
        row = int(wrong.argmax())
        raise InputError(
            f"Column {column.name!r} held {kind} in training, but row {row} has '{column.iloc[row]}'."
        )


def _days(column: pd.Series) -> np.ndarray:
    if column.dtype.kind != "m":
        is_number = kind_of(column.dtype) == "number"
        dates = pd.to_datetime(column, errors="coerce", utc=True, format=None if is_number else "ISO8601")
        _refuse_values(column, dates.isna() | is_number, "dates")
        column = dates.dt.tz_localize(None) - pd.Timestamp(0).as_unit("s")
    return (column / pd.Timedelta(days=1)).to_numpy(np.float64, na_value=np.nan)


def _describe_date(name: Any, days: np.ndarray) -> Date:
    known = days[~np.isnan(days)]
    span = np.ptp(known) if len(known) else 0.0
    cycles = [
        cycle for cycle, length in DAYS_PER_CYCLE.items() if span > length / 2 and np.ptp(known % length) > 0
    ]
    return Date(name, float(known.min()) if len(known) else 0.0, tuple(cycles), len(known) < len(days))


def _date_features(date: Date, days: np.ndarray) -> list[np.ndarray]:
    """The time itself, and its place in each cycle as a point on a circle."""
    angles = [2 * np.pi * (days / DAYS_PER_CYCLE[cycle] % 1) for cycle in date.cycles]
    return [days - date.offset, *(wave(angle) for angle in angles for wave in (np.sin, np.cos))]


def levels_of(column: pd.Series) -> tuple[np.ndarray, list[str]]:
    """Each row's index into the column's values as text. A missing value is the empty text."""
    if column.dtype == object:  # Lists cannot be hashed.
        column = column.map(cells.cell_text, na_action="ignore")
    indices, values = pd.factorize(column, use_na_sentinel=False)
    return indices, [_level_name(value) for value in values]


def _level_name(value: Any) -> str:
    return "" if pd.isna(value) is True else cells.cleaned(cells.cell_text(value))


def _respelled(name: str) -> str:
    """One spelling for all the ways in which another program may have stored a value."""
    name = name.strip("'")
    if cells.marks_among_words([name]):
        return ""
    if name.isdigit():
        return name.lstrip("0") or "0"
    return {"true": "1", "false": "0"}.get(name.lower(), name)


def _codes(category: Category, column: pd.Series) -> np.ndarray:
    indices, names = levels_of(column)
    codes = pd.Index(category.levels).get_indexer(names) + 1
    if not codes.all():
        alike = {_respelled(level): code for code, level in enumerate(category.levels, start=1)}
        for unseen in np.flatnonzero(codes == 0):
            codes[unseen] = alike.get(_respelled(names[unseen]), 0)
    return codes[indices]
