"""Give one column its type, by reading its distinct values and not each cell."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from pandas.api import types

from foldwise.data.tables import cells, numerals
from foldwise.data.tables.values import Conventions, Reading, Words, read_words

_PROBED_CELLS = 200
_TEXT = pd.Series([""]).dtype
"""`str` from pandas 3 on, and `object` before."""


@dataclass(frozen=True)
class Typed:
    """A column's values, and notes that complete "Column 'x' ..."."""

    values: pd.Series
    notes: tuple[str, ...] = ()


def type_column(
    name: str, column: pd.Series, conventions: Conventions, place: Callable[[int], str], *, as_text: bool
) -> Typed:
    """Make the column numbers, booleans, dates or text. `place` words a row's position for messages."""
    as_text = as_text or isinstance(column.dtype, pd.CategoricalDtype)
    if not as_text and (typed := _already_typed(column)):
        return typed
    codes, words = _distinct_words(column)
    words, notes = _unquoted(words)
    if column.dtype == object and any(map(types.is_list_like, column.iloc[:_PROBED_CELLS])):
        notes.append("was read as text, because it holds lists or records")
    present = np.flatnonzero([not cells.is_missing(word) for word in words])
    if as_text:
        reading = Reading(None)
    elif not len(present):
        # With no numbers beside them, words such as "None" are categories.
        reading = Reading(np.empty(0) if len(cells.marks_among_words(words)) == len(words) else None)
    else:
        found = Words(
            column=name,
            words=[words[code] for code in present],
            counts=np.bincount(codes)[present],
            place=lambda index: place(int((codes == present[index]).argmax())),
        )
        reading = read_words(found, conventions)
    if reading.note:
        notes.append(reading.note)

    if reading.values is None:
        marks = cells.marks_among_words(words)
        text = np.array([np.nan if word in marks else word for word in words], dtype=object)
        values = pd.Series(text[codes], dtype=_TEXT)
    else:
        marks = set(filter(cells.is_missing, words))
        values = pd.Series(_spread(reading.values, present, len(words))[codes], copy=False)
        if marks and reading.values.dtype == bool:
            notes.append("was read with 1 for true and 0 for false, because of missing values")
    return Typed(values, (*notes, *note_on_marks(marks)))


def note_on_marks(marks: set[str]) -> list[str]:
    """A note on the words that were read as missing, if there are any."""
    written = sorted(marks - {""})
    return [f"had {' and '.join(map(repr, written))} read as missing"] if written else []


def _already_typed(column: pd.Series) -> Typed | None:
    dtype = column.dtype
    if dtype.kind in "biuf":
        if isinstance(dtype, np.dtype):
            return Typed(column)
        if dtype.kind in "iu" and column.hasnans and (column.abs() >= numerals.EXACT_INTEGER_LIMIT).any():
            return None
        plain = column.to_numpy(float, na_value=np.nan) if column.hasnans else column.to_numpy()
        return Typed(pd.Series(plain))
    if isinstance(dtype, pd.DatetimeTZDtype):
        return Typed(column.dt.tz_convert(None), ("was converted to UTC",))
    if types.is_datetime64_dtype(dtype):
        return Typed(column)
    if dtype.kind == "m":
        return Typed(column.dt.total_seconds(), ("was converted from durations to seconds",))
    if isinstance(dtype, pd.PeriodDtype):
        return Typed(column.dt.to_timestamp())
    # As text, 1.234 could be taken for a number with a thousands mark.
    if types.infer_dtype(column) in ("floating", "mixed-integer-float", "decimal"):
        return Typed(pd.Series(numerals.narrowed(column.to_numpy(float, na_value=np.nan))))
    return None


def _distinct_words(column: pd.Series) -> tuple[np.ndarray, list[str]]:
    """The cleaned distinct words, with "" for a missing cell, and each cell's index among them."""
    if types.infer_dtype(column) not in ("string", "categorical", "integer"):
        # Lists cannot be hashed, and True would be taken for 1.
        column = column.astype(object).map(cells.cell_text, na_action="ignore")
    codes, distinct = pd.factorize(column)
    words = [cells.cleaned(cells.cell_text(word)) for word in distinct.tolist()]
    if (codes < 0).any():
        words.append("")
    merged, distinct_words = pd.factorize(np.array(words, dtype=object))
    return merged[codes], distinct_words.tolist()


def _unquoted(words: list[str]) -> tuple[list[str], list[str]]:
    """Take off the single quotes that Weka and Python put around every value."""
    present = [word for word in words if not cells.is_missing(word)]
    if present and all(len(word) > 2 and word[0] == word[-1] == "'" for word in present):
        return [word.strip("'") for word in words], ["had the single quotes around values removed"]
    return words, []


def _spread(values: np.ndarray, present: np.ndarray, size: int) -> np.ndarray:
    """Put the values back among the missing marks."""
    if len(present) == size:
        return numerals.narrowed(values) if values.dtype.kind == "f" else values
    is_date = values.dtype.kind == "M"
    spread = np.full(size, "NaT", dtype=values.dtype) if is_date else np.full(size, np.nan)
    spread[present] = values
    return spread
