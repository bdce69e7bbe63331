"""Names, numbers and long lists, cut down to what a reader can take in."""

import functools
import math
from collections.abc import Callable
from typing import ParamSpec, TypeVar

import numpy as np
import pandas as pd

MOST_DECIMALS = 8


def printable(text: object) -> str:
    """The text with control characters escaped, so that a name cannot steer a terminal or break a page."""
    return "".join(
        c if c.isprintable() else ascii(c)[1:-1] for c in (text if isinstance(text, str) else str(text))
    )


def well_formed(text: object) -> str:
    """With lone surrogates escaped, as UTF-8 cannot hold them."""
    return str(text).encode(errors="backslashreplace").decode()


def shortened(text: object, length: int) -> str:
    """Printable text of at most this length. It is cut in the middle, as names often differ at one end."""
    whole, tail = printable(text), (length - 1) // 3
    return whole if len(whole) <= length else f"{whole[: length - 1 - tail]}…{whole[-tail:]}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 'es' if noun.endswith('s') else 's'}"


def number(value: float, like: float | None = None, extra_digits: int = 0) -> str:
    """The value with as many decimals as suit `like`, so that a row of figures lines up."""
    size = abs(value if like is None else like)
    if not math.isfinite(value):
        return "-" if math.isnan(value) else str(value)
    if abs(value) >= 1e7 or 0 < size < 1e-3:
        return f"{value:.{3 + extra_digits}g}"
    decimals = 3
    if size > 0 and math.isfinite(size):
        decimals = max(2 - math.floor(math.log10(size)) + (size >= 1), 0)
    return f"{value:z.{decimals + extra_digits}f}"


def interval_texts(estimate: float, low: float, high: float, *others: float) -> list[str]:
    """The estimate, "low to high" and any other figures, with enough digits to tell the ends apart."""
    width = high - low
    like = max(abs(estimate), width) if math.isfinite(width) else estimate
    extra = 0
    while extra < MOST_DECIMALS and _blurs(estimate, low, high, like, extra):
        extra += 1
    middle, start, end, *rest = (number(value, like, extra) for value in (estimate, low, high, *others))
    return [middle, "-" if math.isnan(estimate) or math.isnan(low) else f"{start} to {end}", *rest]


def interval_header(summary: pd.DataFrame) -> list[str]:
    """The headings of what `interval_texts` gives for a summary's line, after the estimate."""
    return ["95% interval", *(name.replace("_", " ") for name in summary.columns[3:])]


def _blurs(estimate: float, low: float, high: float, like: float, extra: int) -> bool:
    """Whether rounding makes the ends equal, or an imperfect score look perfect."""
    if low < high and number(low, like, extra) == number(high, like, extra):
        return True
    return estimate < 1 - 10**-MOST_DECIMALS and number(estimate, like, extra) == number(1, like, extra)


def spaced(count: int, most: int) -> np.ndarray:
    """At most so many of `count` places, evenly spread and with both ends."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(np.intp)


_Arguments = ParamSpec("_Arguments")


_Made = TypeVar("_Made")


def with_any_text(make: Callable[_Arguments, _Made]) -> Callable[_Arguments, _Made]:
    """Lets `make` put lone surrogates, as in undecodable file names, into frames. Arrow refuses them."""

    @functools.wraps(make)
    def made(*arguments: _Arguments.args, **keywords: _Arguments.kwargs) -> _Made:
        try:
            return make(*arguments, **keywords)
        except UnicodeEncodeError:
            with pd.option_context("mode.string_storage", "python"):
                return make(*arguments, **keywords)

    return made
