"""Column names: making them unique, and finding the one that a user means."""

import difflib
import unicodedata
from collections.abc import Sequence

from foldwise.errors import InputError

_MOST_LISTED = 12


def find_column(name: str, columns: Sequence[str]) -> str:
    """Return the column called `name`: exactly, or else apart from letter case and stray spaces."""
    if name in columns:
        return name
    matches = [column for column in columns if folded(column) == folded(name)]
    if len(matches) == 1:
        return matches[0]
    if matches:
        raise InputError(f"{name!r} could mean any of the columns {listed(matches)}. Give the exact name.")
    by_folded = {folded(column): column for column in columns}
    close = difflib.get_close_matches(folded(name), by_folded, n=1)
    suggestion = f" Did you mean {by_folded[close[0]]!r}?" if close else ""
    raise InputError(f"There is no column {name!r}.{suggestion} The columns are {listed(columns)}.")


def folded(name: object) -> str:
    """The name without its letter case and stray spaces, for comparing."""
    return " ".join(unicodedata.normalize("NFC", str(name)).casefold().split())


def listed(names: Sequence[object]) -> str:
    """The first few names, quoted, for a message."""
    shown = ", ".join(repr(name) for name in names[:_MOST_LISTED])
    return shown if len(names) <= _MOST_LISTED else f"{shown} and {len(names) - _MOST_LISTED} more"


def unique_names(header: Sequence[str]) -> list[str]:
    """Strip the names, call blank ones after their position, and number repeats as `a`, `a_2`."""
    stripped = [" ".join(unicodedata.normalize("NFC", name).split()) for name in header]
    reserved = set(stripped)
    names: dict[str, None] = {}
    for position, given in enumerate(stripped, start=1):
        name = stem = given or f"column{position}"
        copy = 1
        while name in names or (name != given and name in reserved):
            copy += 1
            name = f"{stem}_{copy}"
        names[name] = None
    return list(names)
