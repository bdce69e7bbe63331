"""Tables as CSV that is safe to open in a spreadsheet."""

import re
from pathlib import Path
from typing import IO, Any

import pandas as pd

_FORMULA = re.compile(r"[=+\-@\t\r]")
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")


def as_text(value: Any) -> Any:
    """A spreadsheet would run text that starts like a formula. A leading apostrophe keeps it text."""
    is_formula = isinstance(value, str) and _FORMULA.match(value) and not _NUMBER.fullmatch(value)
    return f"'{value}" if is_formula else value


def write_csv(table: pd.DataFrame, destination: Path | IO[str]) -> None:
    safe = table.rename(columns=as_text)
    for name, column in safe.items():
        if column.dtype.kind == "O":
            safe[name] = column.map({value: as_text(value) for value in column.unique()})
    safe.to_csv(destination, index=False, lineterminator="\n")
