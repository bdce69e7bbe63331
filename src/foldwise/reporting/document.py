"""The content of a comparison, search or diagnosis, ready to be set as text or as a page."""

import textwrap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import pandas as pd

from foldwise.checks import Finding
from foldwise.reporting import terminal
from foldwise.reporting.text import printable

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MOST_LINES_IN_TEXT = 12
MOST_LINES_DRAWN = 15

Draw = Callable[[], "Figure"]


@dataclass(frozen=True, eq=False)
class Panel:
    """A table of text, whose first lines matter most, and perhaps a picture of it."""

    name: str
    title: str
    header: Sequence[str]
    lines: Sequence[Sequence[str]]
    caption: str
    draw: Draw | None = None

    def text(self) -> str:
        hidden = len(self.lines) - MOST_LINES_IN_TEXT
        room = terminal.WIDTH - sum(max(map(len, cells)) + 3 for cells in self._columns()[1:])
        lines: list[Sequence[str]] = []
        for name, *cells in self.lines[:MOST_LINES_IN_TEXT]:
            # Names are wrapped and not cut, since settings often differ only at the end.
            shown = terminal.encodable(printable(name))
            first, *rest = textwrap.wrap(shown, max(room, 8), subsequent_indent="  ") or [""]
            lines += [[first, *cells], *([part, *[""] * len(cells)] for part in rest)]
        grid = "\n".join(line.rstrip() for line in terminal.grid(self.header, lines).splitlines())
        return grid + (f"\n… and {hidden:,} more" if hidden > 0 else "")

    def _columns(self) -> list[tuple[str, ...]]:
        return list(zip(self.header, *self.lines[:MOST_LINES_IN_TEXT], strict=True))


@dataclass(frozen=True, eq=False)
class Document:
    """A conclusion, with its findings, tables and methods."""

    kind: str
    subject: str
    """The target's name."""
    conclusion: str
    findings: Sequence[Finding]
    panels: Sequence[Panel]
    account: Sequence[tuple[str, str]]
    methods: str
    commands: Sequence[str]
    versions: Mapping[str, str]

    def text(self) -> str:
        panels = (part for panel in self.panels for part in (panel.text(), terminal.paragraph(panel.caption)))
        return terminal.sections(
            terminal.account_text(self.account),
            terminal.findings_text(self.findings),
            *panels,
            terminal.paragraph(self.conclusion),
        )


def forest_of(
    table: pd.DataFrame,
    across: str,
    references: Mapping[str, float],
    highlight: int | None = 0,
    is_terse: bool = False,
) -> Draw:
    """A function that draws the first lines of a table as intervals. Terse ones omit the figures."""

    def draw() -> "Figure":
        from foldwise.reporting.forest import forest

        known = {name: value for name, value in references.items() if pd.notna(value)}
        shown = table[:MOST_LINES_DRAWN]
        return forest(shown, across, known, [""] * len(shown) if is_terse else None, highlight)

    return draw
