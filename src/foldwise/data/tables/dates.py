"""Dates and times of day as people write them."""

import math
import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

_MONTH_NAMES = "january february march april may june july august september october november december"
_MONTHS = {
    name[:length]: number for number, name in enumerate(_MONTH_NAMES.split(), start=1) for length in (3, 4, 9)
}
_DATES = [
    re.compile(date + r"(?:(?:T|,? +)(?P<time>\d.*))?", re.IGNORECASE | re.ASCII)
    for date in (
        r"(?P<year>\d{4})[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?)",
        r"(?P<first>\d\d?)[-/.](?P<second>\d\d?)[-/.](?P<year>\d{4})",
        r"(?P<first>\d\d?)/(?P<second>\d\d?)/(?P<year>\d\d)",
        # Two digits throughout, or version numbers such as 1.2.10 would be dates.
        r"(?P<first>\d\d)[-.](?P<second>\d\d)[-.](?P<year>\d\d)",
        r"(?P<day>\d\d?)\.?[- ]?(?P<month>[a-z]{3,9})\.?,?[- ]?(?P<year>\d{4}|\d\d)",
        r"(?P<month>[a-z]{3,9})\.? (?P<day>\d\d?),? (?P<year>\d{4})",
    )
]
_TIME = re.compile(
    r"(?P<hour>\d\d?)(?::|\.(?=\d\d\.\d\d$))(?P<minute>[0-5]\d)(?:[:.](?P<second>[0-5]\d(?:\.\d+)?))?"
    r" ?(?P<half>[ap]m)? ?(?P<zone>Z|UTC|[-+]\d\d(?::?\d\d)?)?",
    re.IGNORECASE | re.ASCII,
)
# POSIX's rule for two-digit years.
_FIRST_YEAR_OF_1900S = 69


def parse_dates(words: Sequence[str], *, day_first: bool) -> np.ndarray:
    """The words as datetime64, NaT where a word is not a date. Times with a zone become UTC."""
    iso = [_as_iso(word, day_first) for word in words]
    dates = pd.to_datetime(pd.Index(iso, dtype=object), format="ISO8601", utc=True, errors="coerce")
    return dates.tz_localize(None).as_unit("us").to_numpy()


def parse_hours(words: Sequence[str]) -> np.ndarray:
    """Times of day as hours since midnight, NaN where a word is not one."""
    times = map(_TIME.fullmatch, words)
    return np.array([_hours(time) if time and _hour(time) <= 24 else math.nan for time in times])


def _hours(time: re.Match[str]) -> float:
    return _hour(time) + int(time["minute"]) / 60 + float(time["second"] or 0) / 3600


def _hour(time: re.Match[str]) -> int:
    hour = int(time["hour"])
    return hour % 12 + 12 * (time["half"].lower() == "pm") if time["half"] else hour


def _as_iso(word: str, day_first: bool) -> str | None:
    # Rewriting as ISO 8601 is far quicker than pandas's "mixed" format, which also swaps day and month.
    match = next(filter(None, (pattern.fullmatch(word) for pattern in _DATES)), None)
    if match is None:
        return None
    parts = match.groupdict()
    if "first" in parts:
        day, month = (parts["first"], parts["second"])[:: 1 if day_first else -1]
    else:
        day, month = parts["day"], parts["month"]
    month_number = int(month) if month.isdigit() else _MONTHS.get(month.lower(), 0)
    year = int(parts["year"])
    if len(parts["year"]) == 2:
        year += 1900 if year >= _FIRST_YEAR_OF_1900S else 2000
    date = f"{year:04}-{month_number:02}-{int(day):02}"
    if not parts["time"]:
        return date
    if (time := _TIME.fullmatch(parts["time"])) is None:
        return None
    zone = (time["zone"] or "").upper().replace("UTC", "Z")
    return f"{date}T{_hour(time):02}:{time['minute']}:{time['second'] or '00'}{zone}"
