"""Where the table lies in a text file or a sheet.

`find_layout` finds the header and the first row of data, below any titles. Once the values are read,
`trimmed` takes off empty rows, empty columns and a row of totals.
"""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import NamedTuple

import numpy as np
import pandas as pd

from foldwise.data.tables.cells import is_missing, is_value
from foldwise.data.tables.numerals import narrowed, parse_numbers
from foldwise.data.tables.table import RawTable
from foldwise.errors import InputError

HEAD_ROWS = 200
_MOST_TITLE_ROWS = 50
_TOTAL = re.compile(r"((grand )?totals?|sum):?", re.IGNORECASE)


class Row(NamedTuple):
    """A row's cells as text, and the number of the line on which it starts."""

    line: int
    cells: Sequence[str]

    @property
    def is_empty(self) -> bool:
        return not any(map(str.strip, self.cells))


@dataclass(frozen=True)
class Layout:
    """The column names if there are any, the line on which the data start, and notes on what was skipped."""

    header: list[str] | None
    first_line: int
    notes: tuple[str, ...]


def first_rows(rows: Iterable[Row]) -> list[Row]:
    """The first rows that are not empty, from which the layout is judged."""
    return list(islice((row for row in rows if not row.is_empty), HEAD_ROWS))


def find_layout(head: Sequence[Row], header: bool | None, unit: str) -> Layout:
    """Find the header and the first row of data among the `first_rows`.

    `header` says whether there is one, if the user has told. `unit` is "line" or "row", for messages.
    """
    if not head:
        raise InputError("The file is empty. Check that it was saved or downloaded in full.")
    rows = [Row(row.line, [cell.strip() for cell in row.cells]) for row in head]
    value_columns = _value_columns(rows)
    top = _top_row(rows, value_columns)
    notes = []
    if header is None:
        header = _is_header(rows[top:], value_columns, unit)
        if not header:
            notes.append(
                "The first row looks like data, so the columns are numbered; --header overrides this."
            )
        elif value_columns and not _words_and_values(rows[top], value_columns)[0]:
            notes.append("The first row's numbers were taken for column names; --no-header overrides this.")
    if not header:
        # Without a header to mark the start, only a lone remark is surely not a short row of data.
        top = next((i for i, row in enumerate(rows[:top]) if not _is_remark(row)), top)
    if top:
        lines = f"{unit} {rows[0].line}" if top == 1 else f"{unit}s {rows[0].line} to {rows[top - 1].line}"
        notes.append(f"The text above the table was skipped ({lines}).")
    start = top + header
    if header and start + 1 < len(rows) and _is_units(rows[start], value_columns):
        notes.append(f"The units or second header in {unit} {rows[start].line} were skipped.")
        start += 1
    if start == len(rows):
        raise InputError("The file has column names but no rows. If that line is data, add --no-header.")
    return Layout(_uncommented(rows[top].cells) if header else None, rows[start].line, tuple(notes))


def _uncommented(names: Sequence[str]) -> list[str]:
    """The names without the comment sign that numpy.savetxt puts before them."""
    return [names[0].removeprefix("# "), *names[1:]]


def _value_columns(rows: Sequence[Row]) -> set[int]:
    """The columns that hold numbers or dates, judged by the later rows, which are surely data."""
    votes: Counter[int] = Counter()
    for row in rows[min(len(rows) // 2, _MOST_TITLE_ROWS) :]:
        for column, cell in enumerate(row.cells):
            if not is_missing(cell):
                votes[column] += 1 if is_value(cell) else -1
    return {column for column, vote in votes.items() if vote > 0}


def _words_and_values(row: Row, value_columns: set[int]) -> tuple[list[str], list[str]]:
    cells = [
        cell for column, cell in enumerate(row.cells) if column in value_columns and not is_missing(cell)
    ]
    return [cell for cell in cells if not is_value(cell)], [cell for cell in cells if is_value(cell)]


def _top_row(rows: Sequence[Row], value_columns: set[int]) -> int:
    """The index of the header or, without one, of the first row of data."""
    usual = np.median([sum(map(bool, row.cells)) for row in rows[len(rows) // 2 :]])
    top, most_names = None, 0
    for index, row in enumerate(rows[:_MOST_TITLE_ROWS]):
        filled = sum(map(bool, row.cells))
        if row.cells[0].startswith("# ") and (filled < usual or not row.cells[1:]):
            continue
        if 2 * filled <= usual and row.cells[0]:
            if top is None:
                continue
            break
        words, values = _words_and_values(row, value_columns)
        names = len(set(row.cells) - {""})
        is_wordy = len(words) > len(values)
        if top is None or (
            is_wordy and names > most_names + (not rows[top].cells[0] and most_names >= usual - 1)
        ):
            top, most_names = index, names
        # A pair such as "Exported,2024-01-31" may still be above the header.
        if not is_wordy and (filled > 2 or filled >= usual):
            break
    return top or 0


def _is_header(rows: Sequence[Row], value_columns: set[int], unit: str) -> bool:
    first = rows[0]
    if not value_columns:
        return not any(
            name and name == cell
            for row in rows[1:]
            for name, cell in zip(first.cells, row.cells, strict=False)
        )
    words, values = _words_and_values(first, value_columns)
    if words and len(words) >= len(values):
        return True
    later = (_words_and_values(row, value_columns)[1] for row in rows[1:4])
    if _is_series(values) and not all(map(_is_monotonic, later)):
        return True
    if words:
        raise InputError(
            f"The table's first {unit} ({unit} {first.line}) may be column names or data: it has "
            f"{words[0]!r} above numbers, but also {values[0]!r}. Add --header or --no-header."
        )
    return False


def _is_series(values: Sequence[str]) -> bool:
    """Whether numbers could be names: pandas's 0, 1, 2, or a run of years or wavelengths."""
    if len(values) > 15:
        return _is_monotonic(values)
    is_count_or_years = len(values) > 2 and (values[0] == "0" or len(values[0]) == 4)
    return is_count_or_years and bool((np.diff(parse_numbers(values, ".")) == 1).all())


def _is_monotonic(values: Sequence[str]) -> bool:
    steps = np.diff(parse_numbers(values, "."))
    return bool((steps > 0).all() or (steps < 0).all())


def _is_remark(row: Row) -> bool:
    return row.cells[0].startswith("#") or (not any(row.cells[1:]) and not is_value(row.cells[0]))


def _is_units(row: Row, value_columns: set[int]) -> bool:
    words, values = _words_and_values(row, value_columns)
    if values or not words:
        return set(row.cells) - {""} == {"-"}
    # One bare word beside a row's other data is more likely a slip.
    return len(words) > 1 or words[0][0] in "[(" or sum(not is_missing(cell) for cell in row.cells) == 1


def trimmed(raw: RawTable) -> RawTable:
    """The table without empty rows, empty columns that have no name, and a last row of totals."""
    notes = list(raw.notes)
    keep = ~_empty_rows(raw.columns)
    notes += _note_on_empty("row", int((~keep).sum()))
    if not keep.any():
        raise InputError("Every value in the file is missing. Check how it was exported.")
    last = int(np.flatnonzero(keep)[-1])
    if _is_total(raw.columns, last):
        keep[last] = False
        notes.append(f"The totals in {raw.unit} {raw.lines[last]} were skipped.")
    columns = raw.columns
    if not keep.all():
        # In place, so that a large table is never held twice.
        for position, column in enumerate(columns):
            kept = column.to_numpy()[keep]
            kept = narrowed(kept) if kept.dtype.kind == "f" else kept
            columns[position] = pd.Series(kept, dtype=kept.dtype, copy=False)

    header = [*(raw.header or ()), *[""] * len(columns)]
    used = [i for i, column in enumerate(columns) if header[i] or not _is_blank(column).all()]
    if raw.header is None:
        # Columns known only by position keep their numbers.
        used = list(range(used[-1] + 1))
    notes += _note_on_empty("column", len(columns) - len(used))
    return replace(
        raw,
        header=raw.header and [header[i] for i in used],
        columns=[columns[i] for i in used],
        marks=raw.marks and [raw.marks[i] for i in used],
        lines=raw.lines[keep],
        notes=tuple(notes),
    )


def _note_on_empty(noun: str, count: int) -> list[str]:
    return [f"{count:,} empty {noun}{' was' if count == 1 else 's were'} skipped."] if count else []


def _is_blank(column: pd.Series) -> np.ndarray:
    if column.dtype.kind != "O":
        return column.isna().to_numpy()
    return np.array([not (isinstance(cell, str) and cell.strip()) for cell in column.tolist()], dtype=bool)


def _empty_rows(columns: list[pd.Series]) -> np.ndarray:
    empty = np.ones(len(columns[0]), dtype=bool)
    for column in columns:
        empty[empty] = _is_blank(column[empty])
    return empty


def _is_total(columns: list[pd.Series], row: int) -> bool:
    for column in columns:
        label = column.iloc[row]
        if isinstance(label, str) and _TOTAL.fullmatch(label.strip()):
            return row > 1 and (column == label).sum() == 1
        if isinstance(label, str) and label.strip():
            return False
    return False
