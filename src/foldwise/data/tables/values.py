"""Decide what the distinct words of a column are: booleans, numbers, dates, times of day or just words."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from foldwise.data.tables import dates, numerals
from foldwise.errors import InputError

_PROBED_WORDS = 200
_MOST_STRAY_WORDS = 10
_MOST_LEVELS_OF_A_SCALE = 12
_CODE = re.compile(r"[^\W\d]\d|\d[^\W\d]")


@dataclass(frozen=True)
class Conventions:
    """How to read values such as 1,234 and 01/02/2024, where that is known."""

    decimal: str | None = None
    day_first: bool | None = None
    # A file's reader has options to offer; a DataFrame's owner converts the column instead.
    from_file: bool = True
    # Files separated by semicolons mostly come from places where 1.234 is a whole number.
    point_may_group: bool = False
    # Whether the columns are known not to hold categories.
    measured: bool = False


@dataclass(frozen=True)
class Words:
    """A column's distinct words without its missing marks, and how often and where each occurs."""

    column: str
    words: Sequence[str]
    counts: np.ndarray
    place: Callable[[int], str]

    def cite(self, index: int) -> str:
        return f"{self.words[index]!r} in {self.place(index)}"


@dataclass(frozen=True)
class Reading:
    """A value per word, or None if the words stay text. The note completes "Column 'x' ..."."""

    values: np.ndarray | None
    note: str = ""


def read_words(found: Words, conventions: Conventions) -> Reading:
    """Read the words as the kind of value that explains most of a sample of them."""
    words = found.words
    if all(word.lower() in ("true", "false") for word in words):
        return Reading(np.array([word.lower() == "true" for word in words]))
    probe = words[:: max(1, len(words) // _PROBED_WORDS)]
    if not any(character.isdigit() for word in probe for character in word):
        return Reading(None)
    bare, _ = numerals.split_unit([numerals.without_limit_sign(word) for word in probe])
    as_numbers = max(_count(numerals.parse_numbers(bare, mark)) for mark in ".,")
    as_dates = max(_count(dates.parse_dates(probe, day_first=order)) for order in (True, False))
    as_times = _count(dates.parse_hours(probe))
    if as_times > max(as_numbers, as_dates):
        return _read_times(found)
    if as_dates > as_numbers:
        return _read_dates(found, conventions)
    return _read_numbers(found, conventions) if as_numbers else Reading(None)


def _count(values: np.ndarray) -> int:
    return int(pd.notna(values).sum())


def _read_numbers(found: Words, conventions: Conventions) -> Reading:
    bare = [numerals.without_limit_sign(word) for word in found.words]
    is_limit = np.array([word != given for word, given in zip(bare, found.words, strict=True)])
    words, unit = numerals.split_unit(bare)
    if code := numerals.code_with_leading_zero(words):
        return Reading(None, f"was kept as text, because of leading zeros as in {code!r}")
    readings = {mark: numerals.parse_numbers(words, mark) for mark in ".,"}
    decimal = _better(readings, found)
    if decimal is None:
        decimal = conventions.decimal or "."
        differing = np.flatnonzero(np.abs(readings["."]) != np.abs(readings[","])).tolist()
        doubtful = [i for i in differing if "," in words[i] or conventions.point_may_group]
        if conventions.decimal is None and doubtful and not np.isnan(readings["."]).any():
            remedy = "Give the decimal mark with --decimal . or --decimal ,"
            raise InputError(
                f"Column {found.column!r} is ambiguous: {found.cite(doubtful[0])} may have a decimal mark "
                f"or a thousands mark. {remedy if conventions.from_file else 'Convert it to numbers first.'}"
            )
    numbers = readings[decimal]
    if is_limit.any() and not (conventions.measured or _are_measurements(numbers, ~is_limit, found)):
        return _mixed(found, is_limit | np.isnan(numbers), "numbers")
    if np.isnan(numbers).any():
        either = ~np.isnan(readings["."]) | ~np.isnan(readings[","])
        if either.all():
            raise _stray_error(found, np.isnan(numbers), f"numbers with the decimal mark {decimal!r}")
        if _are_measurements(numbers, ~is_limit, found) and _are_marks(np.isnan(numbers), found):
            raise _stray_error(found, np.isnan(numbers), "numbers")
        return _mixed(found, np.isnan(numbers), "numbers")
    if np.abs(numbers).max() >= numerals.EXACT_INTEGER_LIMIT and numerals.are_integers(words):
        return Reading(None, "was kept as text, because of whole numbers too long to compute with")
    if is_limit.any():
        example, count = found.words[int(is_limit.argmax())], found.counts[is_limit].sum()
        return Reading(numbers, f"had values such as {example!r} read as the limit itself ({count:,} in all)")
    if unit:
        return Reading(numbers, f"was read as numbers in {unit!r}")
    if decimal == "," and any("," in word for word in words):
        return Reading(numbers, "was read with a decimal comma")
    thousands = "," if decimal == "." else "."
    if any(thousands in word for word in words):
        return Reading(numbers, f"was read with {thousands!r} between thousands")
    return Reading(numbers, "" if conventions.from_file else "was converted from text to numbers")


def _are_measurements(numbers: np.ndarray, exact: np.ndarray, found: Words) -> bool:
    """A scale such as 1, 2, 3+ has a few whole numbers, each many times."""
    exact = exact & ~np.isnan(numbers)
    if exact.sum() > _MOST_LEVELS_OF_A_SCALE:
        return True
    is_varied = 2 * exact.sum() > found.counts[exact].sum() or (numbers[exact] % 1).any()
    return bool(exact.sum() > 2 and is_varied)


def _are_marks(stray: np.ndarray, found: Words) -> bool:
    """Whether the words that are no numbers are remarks, as "n.d." and "1.5*" are, and not codes like V57."""
    words = [found.words[index] for index in np.flatnonzero(stray).tolist()]
    kinds = {re.sub(r"[-\d.,]*\d", "", word) for word in words}
    return (
        len(kinds) <= _MOST_STRAY_WORDS and len(words) < (~stray).sum() and not any(map(_CODE.search, words))
    )


def _read_dates(found: Words, conventions: Conventions) -> Reading:
    readings = {first: dates.parse_dates(found.words, day_first=first == "day") for first in ("day", "month")}
    differing = np.flatnonzero(readings["day"].view(np.int64) != readings["month"].view(np.int64))
    first = _better(readings, found)
    day_first = conventions.day_first if first is None else first == "day"
    values = readings["day" if day_first else "month"]
    if pd.isna(values).any():
        return _mixed(found, pd.isna(values), "dates")
    if not len(differing):
        return Reading(values, "" if conventions.from_file else "was converted from text to dates")
    if day_first is None:
        remedy = "Add --day-first or --month-first."
        raise InputError(
            f"Column {found.column!r} is ambiguous: {found.cite(differing[0])} may start with the day or "
            f"the month. {remedy if conventions.from_file else 'Convert it with pandas.to_datetime first.'}"
        )
    return Reading(values, f"was read as dates with the {'day' if day_first else 'month'} first")


def _read_times(found: Words) -> Reading:
    hours = dates.parse_hours(found.words)
    if np.isnan(hours).any():
        return _mixed(found, np.isnan(hours), "times of day")
    return Reading(hours, "was read as time of day, in hours since midnight")


def _better(readings: dict[str, np.ndarray], found: Words) -> str | None:
    """The key of the reading that explains more cells, or None for a tie."""
    (first, a), (second, b) = ((key, found.counts[pd.notna(read)].sum()) for key, read in readings.items())
    return None if a == b else first if a > b else second


def _mixed(found: Words, stray: np.ndarray, kind: str) -> Reading:
    """Tell values with a few slips, an error, from categories such as 1, 2, 3+ and from codes."""
    strays, cells = found.counts[stray].sum(), found.counts.sum()
    if 2 * strays >= cells:
        return Reading(None)
    is_scale = (~stray).sum() <= _MOST_LEVELS_OF_A_SCALE
    if strays <= max(1, cells * (0.01 if is_scale else 0.1)) and stray.sum() <= _MOST_STRAY_WORDS:
        raise _stray_error(found, stray, kind)
    example = found.cite(int(stray.argmax()))
    return Reading(None, f"was kept as text, because it mixes {kind} with values such as {example}")


def _stray_error(found: Words, stray: np.ndarray, kind: str) -> InputError:
    others = found.counts[stray].sum() - 1
    more = f" and {others:,} more" if others else ""
    return InputError(
        f"Column {found.column!r} holds {kind}, except for {found.cite(int(stray.argmax()))}{more}. "
        "Correct such values, or leave them empty if they are missing. If the column holds categories, "
        "make it categorical or name it in read_table's text_columns."
    )
