"""Take off what spreadsheets leave in and around a table: empty rows, empty columns and a total."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd

from foldwise.data.tables.numerals import narrowed
from foldwise.data.tables.table import RawTable
from foldwise.errors import InputError

_TOTAL = re.compile(r"((grand )?totals?|sum):?", re.IGNORECASE)


def trimmed(raw: RawTable) -> RawTable:
    notes = list(raw.notes)
    keep = ~_empty_rows(raw.columns)
    if empty := int((~keep).sum()):
        notes.append("1 empty row was skipped." if empty == 1 else f"{empty:,} empty rows were skipped.")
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
    if empty := len(columns) - len(used):
        notes.append("1 empty column was skipped." if empty == 1 else f"{empty} empty columns were skipped.")
    return replace(
        raw,
        header=raw.header and [header[i] for i in used],
        columns=[columns[i] for i in used],
        marks=raw.marks and [raw.marks[i] for i in used],
        lines=raw.lines[keep],
        notes=tuple(notes),
    )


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
