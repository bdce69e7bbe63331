"""Results as plain text of at most 80 columns."""

import math
import textwrap
from collections.abc import Iterable, Sequence

import pandas as pd

from foldwise.checks import Finding

WIDTH = 80
LABEL_WIDTH = 10
INTERVAL_MEANING = (
    "Intervals are for the training recipe, not for one set of weights: they cover its expected score on new "
    "rows when trained on as many rows as a fit had. The baseline is the best constant prediction."
)


def printable(text: object) -> str:
    """Names come from files, and must not be able to steer a terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(text))


def paragraph(text: str, first: str = "", indent: int | None = None) -> str:
    rest = " " * (len(first) if indent is None else indent)
    return textwrap.fill(
        printable(text), WIDTH, initial_indent=first, subsequent_indent=rest, break_on_hyphens=False
    )


def account_text(account: Iterable[tuple[str, str]]) -> str:
    return "\n".join(paragraph(text, label.ljust(LABEL_WIDTH)) for label, text in account)


def findings_text(findings: Iterable[Finding]) -> str:
    return "\n".join(paragraph(f"{finding.code}: {finding.message}", "! ") for finding in findings)


def number(value: float, like: float | None = None) -> str:
    """With as many decimals as suit `like`, so that a row of figures lines up."""
    size = abs(value if like is None else like)
    if not math.isfinite(value):
        return "-" if math.isnan(value) else str(value)
    if abs(value) >= 1e7 or 0 < size < 1e-3:
        return f"{value:.3g}"
    decimals = (
        3
        if size == 0 or not math.isfinite(size)
        else min(max(2 - math.floor(math.log10(size)), 0) + (size >= 1), 5)
    )
    return f"{value:.{decimals}f}"


def grid(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """The first column is set left, and cut short if need be; the others are set right."""
    lines = [[printable(cell) for cell in line] for line in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    widths[0] = max(min(widths[0], WIDTH - sum(width + 3 for width in widths[1:])), 8)

    def join(name: str, *cells: str) -> str:
        name = name if len(name) <= widths[0] else name[: widths[0] - 1] + "…"
        return name.ljust(widths[0]) + "".join(
            cell.rjust(w + 3) for cell, w in zip(cells, widths[1:], strict=True)
        )

    return "\n".join(join(*line) for line in lines)


def summary_text(summary: pd.DataFrame) -> str:
    def cells(name: object, estimate: float, low: float, high: float, baseline: float) -> list[str]:
        like = max(abs(estimate), high - low) if math.isfinite(high - low) else estimate
        return [
            str(name),
            number(estimate, like),
            f"{number(low, like)} to {number(high, like)}",
            number(baseline, like),
        ]

    rows = summary[["estimate", "low", "high", "baseline"]].itertuples()
    return grid(["", "estimate", "95% interval", "baseline"], (cells(*row) for row in rows))


def sections(*texts: str) -> str:
    return "\n\n".join(filter(None, texts))
