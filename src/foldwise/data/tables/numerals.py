"""Numbers as people write them: decimal commas, thousands marks, units and accountants' signs."""

import math
import re
import unicodedata
from collections.abc import Iterable, Sequence

import numpy as np

# From here on, float64 cannot tell neighbouring integers apart.
EXACT_INTEGER_LIMIT = 2**53


def _pattern(decimal: str, thousands: str) -> re.Pattern[str]:
    grouped = rf"[1-9]\d{{0,2}}(?:[{thousands} '\u2019]\d{{3}})+"
    digits = rf"(?:\d+|{grouped})(?:[{decimal}]\d*)?|[{decimal}]\d+"
    return re.compile(rf"[-+]?(?:(?:{digits})(?:e[-+]?\d+)?|inf|infinity)", re.IGNORECASE | re.ASCII)


_NUMBER = {".": _pattern(".", ","), ",": _pattern(",", ".")}
_TO_PYTHON = {".": str.maketrans("", "", ", '\u2019"), ",": str.maketrans(",", ".", ". '\u2019")}
_WITH_UNIT = re.compile(
    r"(?P<sign>-?)(?P<before>[$€£¥₹]?) ?(?P<number>[-+]?[\d.,' ]*\d)"
    r"(?P<after> ?[%$€£¥₹]| ?°[CF]?|[kmc]?[gm]| [^\W\d]\S{0,7}|)"
)
_LIMIT_SIGN = re.compile(r"^[<>≤≥]=? ?(?=\D?[.,]?\d)|(?<=\d) ?\+$")
_LEADING_ZERO = re.compile(r"0\d+")
_INTEGER = re.compile(r"[-+]?\d+", re.ASCII)


def parse_numbers(words: Sequence[str], decimal: str) -> np.ndarray:
    """The words as floats, NaN where a word is not a number with this decimal mark."""
    is_number, table = _NUMBER[decimal].fullmatch, _TO_PYTHON[decimal]
    plain = map(_with_plain_signs, words)
    return np.array([float(word.translate(table)) if is_number(word) else math.nan for word in plain])


def _with_plain_signs(word: str) -> str:
    if not word.isascii():
        word = unicodedata.normalize("NFKC", word).replace("−", "-")
    if word.endswith("-"):
        return "-" + word[:-1]
    if word.startswith("(") and word.endswith(")"):
        return "-" + word[1:-1]
    return word


def decimal_mark_shown(words: Iterable[str]) -> str | None:
    """The one decimal mark that words such as 0.5 or 2,25 prove, if there is one."""
    marked = list({word for word in words if "." in word or "," in word})
    if not any("," in word for word in marked):
        proofs = (
            np.isnan(parse_numbers([word], ",")) > np.isnan(parse_numbers([word], ".")) for word in marked
        )
        return "." if any(proofs) else None
    with_point, with_comma = (~np.isnan(parse_numbers(marked, mark)) for mark in ".,")
    point, comma = (with_point & ~with_comma).any(), (with_comma & ~with_point).any()
    return None if point == comma else "." if point else ","


def split_unit(words: Sequence[str]) -> tuple[Sequence[str], str]:
    """Take off a unit or currency sign if every word with a digit has the same one."""
    numbers, units = [], set()
    for word in words:
        if not any(map(str.isdigit, word)):
            numbers.append(word)
            continue
        match = _WITH_UNIT.fullmatch(word)
        unit = (match["before"] + match["after"]).strip() if match else ""
        units.add(unit)
        if not match or not unit or len(units) > 1:
            return words, ""
        numbers.append(match["sign"] + match["number"])
    return numbers, "".join(units)


def without_limit_sign(word: str) -> str:
    """The limit itself, for a value that is only known to lie beyond it, as in <0.3, ≥100 or 90+."""
    return _LIMIT_SIGN.sub("", word) if word[:1] in "<>≤≥" or word.endswith("+") else word


def code_with_leading_zero(words: Sequence[str]) -> str | None:
    """A word such as 00123, if the words are whole numbers and one is padded like this."""
    code = next(filter(_LEADING_ZERO.fullmatch, words), None)
    return code if code and not any("." in word or "," in word for word in words) else None


def are_integers(words: Iterable[str]) -> bool:
    """Whether every word is a whole number in plain digits."""
    return all(map(_INTEGER.fullmatch, words))


def narrowed(numbers: np.ndarray) -> np.ndarray:
    """Integers if every number is whole, so that 12 and 12.0 read alike."""
    whole = (np.abs(numbers) < EXACT_INTEGER_LIMIT).all() and (numbers == np.rint(numbers)).all()
    return numbers.astype(np.int64) if whole else numbers
