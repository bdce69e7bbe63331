"""Results as plain text of at most 80 columns."""

import sys
import textwrap
from collections.abc import Iterable, Sequence
from unicodedata import east_asian_width

from foldwise.checks import Finding
from foldwise.reporting.prose import INTERVAL_MEANING as INTERVAL_MEANING
from foldwise.reporting.text import number as number
from foldwise.reporting.text import printable as printable

WIDTH = 80
LABEL_WIDTH = 10
_FILLER = "\0"
_PLAIN = {"−": "-", "–": "-", "…": "...", "²": "2", "×": "x", "±": "+/-", "“": '"', "”": '"', "→": "->"}


def encodable(text: str) -> str:
    """The text with a plainer spelling or an escape for each character that standard output lacks."""
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    lacking = (symbol for symbol in _PLAIN if not symbol.encode(encoding, "ignore"))
    plain = text.translate({ord(symbol): _PLAIN[symbol] for symbol in lacking})
    return plain.encode(encoding, "backslashreplace").decode(encoding)


class Prose(str):
    """Text that keeps all its characters, yet can be printed whatever the encoding of standard output."""

    def __str__(self) -> str:
        return encodable(self)

    def __format__(self, specification: str) -> str:
        """Inside other text, which may be bound for a file, nothing is replaced."""
        return format(super().__str__(), specification)


def paragraph(text: str, first: str = "", indent: int | None = None) -> str:
    rest = " " * (len(first) if indent is None else indent)
    # textwrap counts characters, so each that takes two columns is followed by a filler until it is done.
    padded = "".join(c + _FILLER * (east_asian_width(c) in "WF") for c in encodable(printable(text)))
    lines = textwrap.wrap(
        padded,
        WIDTH - (_FILLER in padded),
        initial_indent=first,
        subsequent_indent=rest,
        break_on_hyphens=False,
    )
    return "\n".join(lines).replace(_FILLER, "")


def account_text(account: Iterable[tuple[str, str]]) -> str:
    return "\n".join(paragraph(text, label.ljust(LABEL_WIDTH)) for label, text in account)


def findings_text(findings: Iterable[Finding]) -> str:
    return "\n".join(paragraph(f"{finding.code}: {finding.message}", "! ") for finding in findings)


def grid(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """The first column is set left, and cut short if need be; the others are set right."""
    lines = [[encodable(printable(cell)) for cell in line] for line in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    widths[0] = max(min(widths[0], WIDTH - sum(width + 3 for width in widths[1:])), 8)

    cut = encodable("…")

    def join(name: str, *cells: str) -> str:
        name = name if len(name) <= widths[0] else name[: widths[0] - len(cut)] + cut
        return name.ljust(widths[0]) + "".join(
            cell.rjust(w + 3) for cell, w in zip(cells, widths[1:], strict=True)
        )

    return "\n".join(join(*line) for line in lines)


def sections(*texts: str) -> str:
    return encodable("\n\n".join(filter(None, texts)))
