"""Tables as UTF-8 CSV that is safe to open in a spreadsheet."""

import re
import shutil
import tempfile
from pathlib import Path
from typing import IO, Any

import numpy as np
import pandas as pd

from foldwise.data.tables.database import connect
from foldwise.reporting.text import well_formed

_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")


def write_csv(table: pd.DataFrame, destination: IO[bytes]) -> None:
    """DuckDB formats the lines, as it is many times faster than pandas."""
    import duckdb

    # The header goes as a row, since DuckDB would rename columns that differ only in case.
    header = [_texts([name]) for name in table.columns]
    body = [_cells(column) for _, column in table.items()]
    with connect() as database, tempfile.TemporaryDirectory() as scratch:
        lines = Path(scratch, "lines.csv")
        for columns in header, body:
            named = {f"c{i}": pd.Series(each, dtype=each.dtype, copy=False) for i, each in enumerate(columns)}
            try:
                database.from_df(pd.DataFrame(named, copy=False)).write_csv(str(lines), header=False)
            except duckdb.IOException as error:
                raise OSError(str(error)) from error
            with lines.open("rb") as file:
                shutil.copyfileobj(file, destination)


def _cells(column: pd.Series) -> np.ndarray:
    if isinstance(column.dtype, pd.CategoricalDtype):
        return _texts([*column.cat.categories, None])[column.cat.codes]
    return column.to_numpy() if column.dtype.kind in "iuf" else _texts(column.tolist())


def _texts(values: list[Any]) -> np.ndarray:
    cells = {value: _cell(value) for value in set(values)}
    return np.fromiter(map(cells.get, values), object, len(values))


def _cell(value: Any) -> str | None:
    """A spreadsheet would run text that starts like a formula. A leading apostrophe keeps it text."""
    if pd.isna(value):
        return None
    text = well_formed(value)
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text
