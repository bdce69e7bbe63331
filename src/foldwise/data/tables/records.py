"""The rows of delimited text with their lines, for finding its layout and naming its faults."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from foldwise.data.tables.layout import Row
from foldwise.errors import InputError

# In order of preference: a comma also turns up inside numbers and text.
_SEPARATORS = "\t;|,"
_DECIMAL_COMMA = re.compile(r"-?\d+(,\d+)?\s*")


def find_separator(lines: Sequence[str]) -> str:
    """The separator that splits the most lines into the same number of fields."""
    filled = [line[: csv.field_size_limit() // len(lines)] for line in lines if line.strip()]
    filled = [line for line in filled if not line.startswith("# ")]
    if len(filled) > 1 and "," not in filled[0] and all(map(_DECIMAL_COMMA.fullmatch, filled[1:])):
        return ";"  # One column of numbers such as 1,5 under its name.
    shares = {separator: _share_alike(filled, separator) for separator in _SEPARATORS}
    best = max(shares, key=shares.__getitem__)
    if shares[best] < 0.5 and _share_alike([line.strip() for line in filled], " ") > 0.8:
        return " "
    return best if shares[best] > 0.2 else ","


def _share_alike(lines: Sequence[str], separator: str) -> float:
    widths = [len(cells) for cells in csv.reader(lines, delimiter=separator, skipinitialspace=True)]
    counts = Counter(width for width in widths if width > 1)
    return max(counts.values()) / len(widths) if counts else 0


def read_rows(lines: Iterable[str], separator: str, first_line: int = 1) -> Iterator[Row]:
    """Every row, empty ones included. `first_line` is the number of the first of these lines."""
    if separator == " ":
        lines = map(with_plain_spaces, lines)
    # Strict, or one unclosed quote would swallow the rows after it.
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    line = first_line
    try:
        for cells in reader:
            if separator == " " and len(cells) > 1 and cells[0] == "#":
                cells[:2] = ["# " + cells[1]]  # The comment sign is not a field.
            yield Row(line, cells)
            line = first_line + reader.line_num
    except csv.Error as error:
        raise InputError(
            f"The row in line {line} cannot be split into fields ({error}). Close its quotes, and write a "
            'quote inside a quoted value twice ("").'
        ) from error


def with_plain_spaces(line: str) -> str:
    return line.replace("\t", " ").strip()


def is_empty(row: Row) -> bool:
    return not any(map(str.strip, row.cells))


def filled_width(cells: Sequence[str]) -> int:
    return next((width for width in range(len(cells), 0, -1) if cells[width - 1].strip()), 0)


def check_width(row: Row, needed: int, width: int) -> None:
    """Only empty cells, after the first `needed`, may be absent or extra."""
    cells = row.cells
    if not is_empty(row) and (len(cells) < needed or filled_width(cells) > width):
        advice = (
            "Add the missing ones" if len(cells) < needed else "Put quotes around values with a separator"
        )
        raise InputError(
            f"The row in line {row.line} has {len(cells)} field{'s' * (len(cells) > 1)} where the table has "
            f"{needed}; it starts with {cells[0][:40]!r}. {advice}, or remove the line."
        )
