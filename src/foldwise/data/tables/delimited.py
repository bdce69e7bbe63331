"""Read CSV and its relatives: pandas parses the values, a block of lines at a time.

Files of every size take this one path. pandas pads short rows and drops leading zeros without a word, so each
block is also checked for those. The `csv` module only splits rows: the first ones, to find the layout, and
those of a block that looks irregular, to name the faulty line.
"""

import csv
import io
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from operator import length_hint
from pathlib import Path
from typing import Any, TextIO

import numpy as np
import pandas as pd

from foldwise.data.tables import names, numerals
from foldwise.data.tables.cells import MISSING_MARKS
from foldwise.data.tables.layout import HEAD_ROWS, Layout, Row, find_layout, first_rows, trimmed
from foldwise.data.tables.table import RawTable
from foldwise.data.tables.text import TextFile
from foldwise.errors import InputError

BLOCK_CHARACTERS = 2**22
_CHARACTERS_PER_COLUMN = 2**12
"""At least this many in a block, since pandas spends some time on each of its columns."""
# In order of preference: a comma also turns up inside numbers and text.
_SEPARATORS = "\t;|,"
_DECIMAL_COMMA = re.compile(r"-?\d+(,\d+)?\s*")
_MISSING = sorted({spell(mark) for mark in MISSING_MARKS for spell in (str, str.upper, str.title)} | {"NaN"})
# Before 3.1, pandas's default parser can be wrong in a float's last digit.
_EXACT = {} if tuple(map(int, pd.__version__.split(".")[:2])) >= (3, 1) else {"float_precision": "round_trip"}


def read_delimited(
    path: Path, header: bool | None, decimal: str | None, encoding: str | None, text_columns: Collection[str]
) -> RawTable:
    """Read text whose fields are separated by commas, semicolons, tabs, bars or spaces."""
    file = TextFile.at(path, encoding)
    with file.open() as text:
        separator = _find_separator(list(islice(text, HEAD_ROWS)))
    with file.open() as text:
        head = first_rows(_read_rows(text, separator))
    layout = find_layout(head, header, "line")
    sample = [row for row in head if row.line >= layout.first_line]
    needed, width = _widths(layout, sample)
    shown = numerals.decimal_mark_shown(cell.strip() for row in sample for cell in row.cells)
    # Where a point may stand between thousands, a mark that never occurs leaves only whole numbers.
    mark = decimal or shown or ("\x01" if separator == ";" else ".")
    body = _Body(file, separator, layout.first_line, needed, width, mark)

    labels = names.unique_names([*(layout.header or ()), *[""] * width][:width])
    wanted = {names.folded(name) for name in text_columns}
    as_text = {column for column, label in enumerate(labels) if names.folded(label) in wanted}
    # A column that turns out late to be text costs a second pass.
    read = body.read(as_text) or body.read(as_text)
    assert read, "the first pass has found every column of text"
    columns, lines, marks = read
    notes = file.notes + layout.notes
    if mark == "," and len(as_text) < width:
        notes += ("Numbers were read with a decimal comma.",)
    return trimmed(RawTable(layout.header, columns, lines, "line", notes, shown, separator == ";", marks))


def _find_separator(lines: Sequence[str]) -> str:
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
    """The share of the lines that split into the most common number of fields."""
    widths = [len(cells) for cells in csv.reader(lines, delimiter=separator, skipinitialspace=True)]
    counts = Counter(width for width in widths if width > 1)
    return max(counts.values()) / len(widths) if counts else 0


def _widths(layout: Layout, sample: Sequence[Row]) -> tuple[int, int]:
    """How many fields a row needs, and how many it may fill: more if lines end in separators."""
    if layout.header:
        return _filled_width(layout.header), len(layout.header)
    width = Counter(len(row.cells) for row in sample).most_common(1)[0][0]
    return min(width, max(_filled_width(row.cells) for row in sample)), width


@dataclass(frozen=True)
class _Body:
    """The rows of a file below its header. Each has at least `needed` fields, and fills at most `width`."""

    file: TextFile
    separator: str
    first_line: int
    needed: int
    width: int
    decimal: str

    def read(self, as_text: set[int]) -> tuple[list[pd.Series], np.ndarray, list[set[str]]] | None:
        """The columns, each row's line, and the marks that were read as missing among plain numbers.

        Any other column is added to `as_text`. If that shows too late, the result is None: read again.
        """
        numbers = [bytearray() for _ in range(self.width)]
        texts: list[list[np.ndarray]] = [[] for _ in range(self.width)]
        marks: list[Any] = [None] * self.width
        lines: list[np.ndarray] = []
        is_whole = True
        for block, block_lines in self._blocks():
            plain = self._plain_numbers(block, [c for c in range(self.width) if c not in as_text])
            if not lines:  # With no number beside them, words such as "None" are categories.
                plain = {column: values for column, values in plain.items() if not np.isnan(values).all()}
            newly_text = set(range(self.width)) - as_text - plain.keys()
            as_text |= newly_text
            is_whole &= not (lines and newly_text)
            lines.append(block_lines)
            if not is_whole:
                continue
            gappy = [column for column in plain if marks[column] is None and np.isnan(plain[column]).any()]
            for column, words in self._texts(block, [*as_text, *gappy]).items():
                if column in as_text:
                    texts[column].append(words)
                else:
                    marks[column] = {word for word in words[np.isnan(plain[column])] if isinstance(word, str)}
            for column, values in plain.items():
                numbers[column] += values.data
        if not is_whole:
            return None
        columns = []
        for column in range(self.width):  # One at a time, so that a large table is never held twice.
            if column in as_text:
                columns.append(pd.Series(np.concatenate(texts[column]), dtype=object))
            else:
                columns.append(pd.Series(numerals.narrowed(np.frombuffer(numbers[column])), copy=False))
            numbers[column], texts[column] = bytearray(), []
        return columns, np.concatenate(lines), [found or set() for found in marks]

    def _plain_numbers(self, block: bytes, columns: list[int]) -> dict[int, np.ndarray]:
        """The values of those columns that a float holds without losing a digit or a leading zero."""
        parsed = self._parse(block, columns, na_values=_MISSING, keep_default_na=False, decimal=self.decimal)
        numbers = {
            c: np.ascontiguousarray(values, float)
            for c, values in parsed.items()
            if values.dtype.kind in "if"
        }
        plain = {c: v for c, v in numbers.items() if not (np.abs(v) >= numerals.EXACT_INTEGER_LIMIT).any()}
        whole = [column for column, values in plain.items() if not (values > np.floor(values)).any()]
        start = self.separator.encode()
        if whole and re.search(re.escape(start) + rb' *"?0\d', start + block.replace(b"\n", start)):
            for column, words in self._texts(block, whole).items():
                if re.search(r"\n *0\d", "\n" + "\n".join(map(str, words))):
                    del plain[column]
        return plain

    def _texts(self, block: bytes, columns: list[int]) -> dict[int, np.ndarray]:
        return self._parse(block, columns, dtype=object, na_filter=False)

    def _parse(self, block: bytes, columns: list[int], **options: Any) -> dict[int, np.ndarray]:
        if not columns:
            return {}
        header = self.separator.join(map(str, range(self.width))).encode() + b"\n"
        frame = pd.read_csv(
            io.BytesIO(header + block),
            sep=self.separator,
            usecols=columns,
            index_col=False,
            skipinitialspace=True,
            skip_blank_lines=False,
            low_memory=False,
            **_EXACT | options,
        )
        return {int(name): column.to_numpy() for name, column in frame.items()}

    def _blocks(self) -> Iterator[tuple[bytes, np.ndarray]]:
        """Whole rows that have the right number of fields, and the line on which each starts."""
        size, line = max(BLOCK_CHARACTERS, _CHARACTERS_PER_COLUMN * self.width), self.first_line
        with self.file.open() as text:
            list(islice(text, line - 1))
            while lines := text.readlines(size):
                is_regular = self._is_regular(lines)
                starts = np.arange(line, line + len(lines)) if is_regular else self._check(lines, line, text)
                line += len(lines)
                if self.separator == " ":
                    lines = [_with_plain_spaces(each) + "\n" for each in lines]
                yield "".join(lines).encode(), starts

    def _is_regular(self, lines: list[str]) -> bool:
        """Whether each line is surely one full row."""
        separator, bounds = self.separator, f"[^{re.escape(self.separator)}\n]"
        quoted = re.compile(rf'"(?<!{bounds}")(?:[^"]++|"")*+"(?!{bounds})')
        bare = (quoted.sub("", line) if '"' in line else line for line in lines)
        return separator != " " and all(
            line.count(separator) == self.width - 1 and '"' not in line for line in bare
        )

    def _check(self, lines: list[str], first_line: int, rest: TextIO) -> np.ndarray:
        """Name a faulty row, and take into `lines` the remainder of one that goes on beyond them."""
        given, starts = iter(lines.copy()), []
        further = (lines.append(line) or line for line in rest)  # type: ignore[func-returns-value]
        for row in _read_rows(chain(given, further), self.separator, first_line):
            _check_width(row, self.needed, self.width)
            starts.append(row.line)
            if not length_hint(given):
                break
        return np.array(starts)


def _read_rows(lines: Iterable[str], separator: str, first_line: int = 1) -> Iterator[Row]:
    """Split lines into rows, empty ones included. The lines are numbered from `first_line`."""
    if separator == " ":
        lines = map(_with_plain_spaces, lines)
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


def _with_plain_spaces(line: str) -> str:
    return line.replace("\t", " ").strip()


def _filled_width(cells: Sequence[str]) -> int:
    """The number of cells up to the last one that is not blank."""
    return next((width for width in range(len(cells), 0, -1) if cells[width - 1].strip()), 0)


def _check_width(row: Row, needed: int, width: int) -> None:
    """Refuse a row with fewer than `needed` fields, or with a value beyond the first `width`."""
    cells = row.cells
    if not row.is_empty and (len(cells) < needed or _filled_width(cells) > width):
        advice = (
            "Add the missing ones" if len(cells) < needed else "Put quotes around values with a separator"
        )
        raise InputError(
            f"The row in line {row.line} has {len(cells)} field{'s' * (len(cells) > 1)} where the table has "
            f"{needed}; it starts with {cells[0][:40]!r}. {advice}, or remove the line."
        )
