"""Read CSV and its relatives."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from itertools import filterfalse, islice
from pathlib import Path

import numpy as np
import pandas as pd

from foldwise.data.tables import bulk, names, numerals, records
from foldwise.data.tables.layout import HEAD_ROWS, Layout, Row, find_layout
from foldwise.data.tables.table import RawTable
from foldwise.data.tables.text import text_opener
from foldwise.data.tables.trim import trimmed

# Below this size, starting DuckDB takes longer than it saves.
BULK_BYTES = 2 * 2**20


def read_delimited(
    path: Path, header: bool | None, decimal: str | None, text_columns: Collection[str]
) -> RawTable:
    open_text = text_opener(path)
    with open_text() as text:
        separator = records.find_separator(list(islice(text, HEAD_ROWS)))
    with open_text() as text:
        head = list(islice(filterfalse(records.is_empty, records.read_rows(text, separator)), HEAD_ROWS))
    layout = find_layout(head, header, "line")
    sample = [row for row in head if row.line >= layout.first_line]
    needed, width = _widths(layout, sample)
    sample_columns = list(zip(*(records.fitted(row, needed, width) for row in sample), strict=True))
    shown = numerals.decimal_mark_shown(cell.strip() for column in sample_columns for cell in column)

    def body() -> Iterator[Row]:
        with open_text() as text:
            for row in records.read_rows(text, separator, layout.first_line):
                yield Row(row.line, records.fitted(row, needed, width))

    notes = layout.notes
    if path.stat().st_size < BULK_BYTES:
        lines, rows = zip(*body(), strict=True)
        columns = [pd.Series(column, dtype=object) for column in zip(*rows, strict=True)]
    else:
        as_text = {names.folded(name) for name in text_columns}
        labels = names.unique_names([*(layout.header or ()), *[""] * width][:width])
        mark = decimal or shown or (None if separator == ";" else ".")
        numeric = [
            names.folded(label) not in as_text and bulk.are_plain_numbers(column, mark)
            for label, column in zip(labels, sample_columns, strict=True)
        ]
        columns, lines = bulk.read_body(open_text, body, separator, layout.first_line, numeric, mark)
        if (decimal or shown) == ",":
            notes += ("Numbers were read with a decimal comma.",)
    raw = RawTable(layout.header, columns, np.asarray(lines), "line", notes, shown, separator == ";")
    return trimmed(raw)


def _widths(layout: Layout, sample: Sequence[Row]) -> tuple[int, int]:
    """How many fields a row needs, and how many it may fill: more if lines end in separators."""
    if layout.header:
        return records.filled_width(layout.header), len(layout.header)
    width = Counter(len(row.cells) for row in sample).most_common(1)[0][0]
    return min(width, max(records.filled_width(row.cells) for row in sample)), width
