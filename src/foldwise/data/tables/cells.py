"""Single cells: their text, and the marks that stand for a missing value."""

import datetime
import re
import unicodedata
from collections.abc import Sequence

import numpy as np

from foldwise.data.tables.numerals import EXACT_INTEGER_LIMIT

_SPREADSHEET_ERRORS = {"#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!"}
_MARKS_AMONG_WORDS = {"", "NA", "N/A", "n/a", "<NA>", "NaN", "nan", "NULL", "null", "\\N", "?"}
_MARKS_AMONG_WORDS |= _SPREADSHEET_ERRORS

# Among numbers or dates, words such as "None" cannot be categories, so more marks count.
MISSING_MARKS = frozenset(
    {mark.lower() for mark in _MARKS_AMONG_WORDS}
    | {"none", "nil", "nat", "-nan", "missing", "unknown", "n.a.", "-", "--", "–", "—", "."}
)


def is_missing(text: str) -> bool:
    """Whether the text marks a missing value, in a column of numbers, dates or booleans."""
    return text.lower() in MISSING_MARKS


def marks_among_words(words: Sequence[str]) -> set[str]:
    """Those of a text column's distinct words that mean a missing value."""
    marks = _MARKS_AMONG_WORDS.intersection(words)
    if "NA" in marks:
        # Beside EU or DE, NA is North America or Namibia.
        others = [word for word in words if word not in marks]
        if all(word.isupper() for word in others) and any(len(word) == 2 for word in others):
            marks.remove("NA")
    return marks


def cleaned(text: str) -> str:
    """The text in Unicode's composed form, without spaces or invisible characters at its ends."""
    return unicodedata.normalize("NFC", text.strip().strip("\0\ufeff\u200b").strip())


def cell_text(cell: object) -> str:
    """A cell of any type as a CSV file would hold it."""
    if (
        isinstance(cell, float | np.floating)
        and float(cell).is_integer()
        and abs(float(cell)) < EXACT_INTEGER_LIMIT
    ):
        return str(int(cell))
    if isinstance(cell, datetime.date | datetime.time):
        return cell.isoformat()
    if isinstance(cell, bytes):
        return cell.decode(errors="backslashreplace")
    return str(cell)


_VALUE = re.compile(
    r"""['(]?[-+−]?[$€£¥]?\ ?[-.,]?\d[-+\d\s.,:/'TZ]*(e[-+]?\d+)?(\ ?[%€)]|\ [^\W\d]\S{0,7})?
    | \d\d?[-\ ][a-z]{3,9}[-\ ]\d+ | [a-z]{3,9}\ \d\d?,\ \d{4} | true | false | [-+]?inf(inity)?""",
    re.VERBOSE | re.IGNORECASE,
)


def is_value(text: str) -> bool:
    """Whether the text looks like a number, date or boolean, and so not like a column's name."""
    return _VALUE.fullmatch(text) is not None
