"""Findings, and the lists of names in their messages."""

from collections.abc import Iterable
from dataclasses import dataclass

MOST_NAMED = 5


@dataclass(frozen=True)
class Finding:
    """Something that the user should know before trusting a score."""

    code: str
    """Stable: programs may rely on it."""
    message: str
    """The evidence and the remedy."""


def listed(names: Iterable[object]) -> str:
    """The names in prose, such as "a, b and c" or "a, b, c, d, e and 7 more"."""
    texts = [str(name) for name in names]
    if len(texts) > MOST_NAMED + 1:
        texts[MOST_NAMED:] = [f"{len(texts) - MOST_NAMED:,} more"]
    return " and ".join(filter(None, [", ".join(texts[:-1]), texts[-1]]))


def column_names(names: Iterable[object]) -> str:
    """The columns in prose: named ones in quotes, and others by their number."""
    return listed(repr(name) if isinstance(name, str) else f"column {name}" for name in names)
