"""Read the body of a large delimited file with DuckDB, so that numbers never become Python strings."""

import csv
import re
import tempfile
from collections.abc import Callable, Iterable, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, TextIO

import numpy as np
import pandas as pd

from foldwise.data.tables import cells, database, numerals
from foldwise.data.tables.layout import Row

_BLOCK_CHARACTERS = 2**22


def are_plain_numbers(column: Sequence[str], decimal: str | None) -> bool:
    """Without a known decimal mark, only whole numbers are plain."""
    fraction = rf"(\d*[{decimal}])?" if decimal else ""
    plain = re.compile(rf"[-+]?{fraction}\d+([eE][-+]?\d+)?")
    words = [word for word in map(str.strip, column) if not cells.is_missing(word)]
    return bool(words) and all(map(plain.fullmatch, words))


def read_body(
    open_text: Callable[[], TextIO],
    checked_rows: Callable[[], Iterable[Row]],
    separator: str,
    first_line: int,
    numeric: Sequence[bool],
    decimal: str | None,
) -> tuple[list[pd.Series], Any]:
    """The columns, as numbers where `numeric` holds to the end and else as text, and each row's line."""
    import duckdb

    with tempfile.TemporaryDirectory(prefix="foldwise-") as folder:
        # DuckDB needs UTF-8 and one kind of line end, so it reads a copy.
        copy = Path(folder, "body.csv")
        if separator != " ":
            with open_text() as text:
                line_count = _copy_lines(text, first_line, copy)
            try:
                columns = _read_columns(copy, separator, numeric, decimal)
            except duckdb.InvalidInputException:
                pass  # The check of each row, below, names the line or mends it.
            else:
                if len(columns[0]) == line_count:
                    return columns, np.arange(first_line, first_line + line_count)
                del columns
        lines = _copy_rows(checked_rows(), copy)
        return _read_columns(copy, ",", numeric, decimal), lines


def _copy_lines(text: TextIO, first_line: int, copy: Path) -> int:
    list(islice(text, first_line - 1))
    line_count, last = 0, "\n"
    with copy.open("w", encoding="utf-8", newline="") as target:
        while block := text.read(_BLOCK_CHARACTERS):
            target.write(block)
            line_count, last = line_count + block.count("\n"), block[-1]
    return line_count + (last != "\n")


def _copy_rows(rows: Iterable[Row], copy: Path) -> list[int]:
    lines = []
    with copy.open("w", encoding="utf-8", newline="") as target:
        writer = csv.writer(target, lineterminator="\n")
        for row in rows:
            writer.writerow(row.cells)
            lines.append(row.line)
    return lines


def _read_columns(
    copy: Path, separator: str, numeric: Sequence[bool], decimal: str | None
) -> list[pd.Series]:
    fields = [f"c{position}" for position in range(len(numeric))]
    source = """read_csv($path, columns = $columns, delim = $separator, quote = '"', escape = '"',
        header = false, auto_detect = false, strict_mode = true, hive_partitioning = false)"""
    parameters = {
        "path": database.literal_path(copy),
        "columns": dict.fromkeys(fields, "VARCHAR"),
        "separator": separator,
    }

    def select(expressions: dict[str, str]) -> dict[str, Any]:
        selection = ", ".join(f"{expression} AS read_{field}" for field, expression in expressions.items())
        with database.connect() as connection:
            arrays = connection.execute(f"SELECT {selection} FROM {source}", parameters).fetchnumpy()
        return dict(zip(expressions, arrays.values(), strict=True))

    as_number = [field for field, is_numeric in zip(fields, numeric, strict=True) if is_numeric]
    arrays = select(
        {field: _number(field, decimal) if field in as_number else _text(field) for field in fields}
    )
    irregular = [
        field for field in as_number if (np.abs(arrays[field]) >= numerals.EXACT_INTEGER_LIMIT).any()
    ]
    if irregular:
        arrays |= select({field: _text(field) for field in irregular})
    columns = (arrays.pop(field) for field in fields)
    return [
        pd.Series(column, dtype=object)
        if column.dtype == object
        else pd.Series(numerals.narrowed(column), copy=False)
        for column in columns
    ]


def _text(field: str) -> str:
    return f"coalesce({field}, '')"


def _number(field: str, decimal: str | None) -> str:
    """SQL for the field's number: NaN if it is missing, and infinity if it needs a closer look as text."""
    marks = ", ".join(f"'{mark}'" for mark in sorted(cells.MISSING_MARKS))
    # A point that may stand between thousands is spoilt, so that the cast fails.
    no_point = f"replace({field}, '.', '!')"
    with_point = {".": field, ",": f"replace({no_point}, ',', '.')", None: no_point}[decimal]
    # Between '00' and '0:' sort exactly the texts that start with a zero and another digit.
    return f"""CASE WHEN {field} >= '00' AND {field} < '0:' OR contains({field}, '_') THEN 'inf'::DOUBLE
        ELSE coalesce(
            TRY_CAST({with_point} AS DOUBLE),
            CASE WHEN lower(trim({_text(field)})) IN ({marks}) THEN 'nan'::DOUBLE ELSE 'inf'::DOUBLE END
        ) END"""
