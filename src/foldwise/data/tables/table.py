"""The typed table, and how raw columns from a file or a DataFrame become one."""

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from foldwise.data.tables import names, numerals
from foldwise.data.tables.columns import note_on_marks, type_column
from foldwise.data.tables.values import Conventions

_ROWS_SHOWING_DECIMAL_MARK = 200


@dataclass(frozen=True)
class Table:
    """Columns of numbers, booleans, dates or text, and notes on all that was skipped or reinterpreted."""

    frame: pd.DataFrame
    has_header: bool
    notes: tuple[str, ...]
    folder: Path | None = None
    """Where paths in its cells start from."""


@dataclass(frozen=True)
class RawTable:
    """A file's columns before they are named and typed. `lines` numbers each row in the file, in `unit`s."""

    header: Sequence[str] | None
    columns: list[pd.Series]
    lines: np.ndarray
    unit: str = "row"
    notes: tuple[str, ...] = ()
    decimal: str | None = None
    point_may_group: bool = False
    marks: Sequence[set[str]] = ()
    """For each column, the words that the reader has already taken for missing."""


def tidy(frame: pd.DataFrame, measured: bool = False) -> Table:
    """Type a DataFrame's text columns as a file's would be. Names, index and rows stay as they are.

    `measured` says that no column holds categories, which a few rows may not show.
    """
    if all(isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in frame.dtypes):
        return Table(frame.copy(deep=False), has_header=True, notes=())
    columns = [column.reset_index(drop=True) for _, column in frame.items()]
    conventions = Conventions(decimal=_decimal_mark_shown(columns), from_file=False, measured=measured)
    labels = [str(label) for label in frame.columns]
    typed, notes = _typed_frame(labels, columns, conventions, lambda row: f"the row at position {row}", ())
    typed.index, typed.columns = frame.index, frame.columns
    return Table(typed, has_header=True, notes=notes)


def from_raw(raw: RawTable, conventions: Conventions, text_columns: Collection[str]) -> Table:
    """Give the columns that a file's reader found their names and types."""
    header = raw.header or [""] * len(raw.columns)
    labels = names.unique_names(header)
    renamed = [
        label
        for label, given in zip(labels, header, strict=True)
        if raw.header and names.folded(label) != names.folded(given)
    ]
    notes = raw.notes
    if renamed:
        notes += (f"Blank or repeated column names became {names.listed(renamed)}.",)
    conventions = replace(
        conventions,
        decimal=conventions.decimal or raw.decimal or _decimal_mark_shown(raw.columns),
        point_may_group=raw.point_may_group,
    )
    frame, column_notes = _typed_frame(
        labels, raw.columns, conventions, lambda row: f"{raw.unit} {raw.lines[row]}", text_columns, raw.marks
    )
    frame.columns = pd.Index(labels)
    return Table(frame, has_header=raw.header is not None, notes=notes + column_notes)


def _typed_frame(
    labels: Sequence[str],
    columns: Sequence[pd.Series],
    conventions: Conventions,
    place: Callable[[int], str],
    text_columns: Collection[str],
    marks: Sequence[set[str]] = (),
) -> tuple[pd.DataFrame, tuple[str, ...]]:
    as_text = {names.folded(name) for name in text_columns}
    values = {}
    noted: dict[str, list[str]] = defaultdict(list)
    for position, (label, column) in enumerate(zip(labels, columns, strict=True)):
        typed = type_column(label, column, conventions, place, as_text=names.folded(label) in as_text)
        values[position] = typed.values
        for note in (*typed.notes, *note_on_marks(marks[position] if marks else set())):
            noted[note].append(label)
    return pd.DataFrame(values, copy=False), tuple(_sentence(*item) for item in noted.items())


def _sentence(note: str, labels: list[str]) -> str:
    if len(labels) == 1:
        return f"Column {labels[0]!r} {note}."
    return f"Each of the columns {names.listed(labels)} {note}."


def _decimal_mark_shown(columns: Sequence[pd.Series]) -> str | None:
    heads = (column.iloc[:_ROWS_SHOWING_DECIMAL_MARK] for column in columns if column.dtype.kind == "O")
    return numerals.decimal_mark_shown(
        cell.strip() for head in heads for cell in head if isinstance(cell, str)
    )
