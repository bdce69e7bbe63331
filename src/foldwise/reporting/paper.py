"""A table of scores for a paper, as Markdown or LaTeX. Names stay text in both."""

import math
import re
from collections.abc import Callable

import pandas as pd

from foldwise.reporting.prose import spoken
from foldwise.reporting.text import interval_texts, number, printable
from foldwise.stats import Estimate

_MARKDOWN_MARKS = re.compile(r"[\\`*_\[\]<>|~&$^@:]")
_GREEK = (
    "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau upsilon phi "
    "chi psi omega Gamma Delta Theta Lambda Xi Pi Sigma Phi Psi Omega"
)
# pdfLaTeX stops at these in text.
_SYMBOLS = dict(zip("αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ", _GREEK.split(), strict=True)) | {
    "≤": "leq",
    "≥": "geq",
    "≈": "approx",
    "∞": "infty",
}
_LATEX = str.maketrans(
    {mark: f"\\{mark}" for mark in "&%$#_{}"}
    | {mark: f"{{{mark}}}" for mark in "[]*`"}  # After the \\ that ends a row, [ and * would be its options.
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "²": "$^2$",
        "\N{MINUS SIGN}": "$-$",
    }
    | {mark: f"$\\{name}$" for mark, name in _SYMBOLS.items()}
)


def cell(found: Estimate | None) -> str:
    """The estimate with its interval, or a dash if there is no estimate."""
    if found is None or math.isnan(found.estimate):
        return "-"
    if math.isnan(found.low) or math.isnan(found.high):
        return f"{number(found.estimate)} (no interval)"
    return "{} ({})".format(*interval_texts(found.estimate, found.low, found.high))


def markdown(table: pd.DataFrame) -> str:
    header, *lines = _lines(table, lambda name: _MARKDOWN_MARKS.sub(r"\\\g<0>", name), str)
    rule = [":--", *["--:"] * len(table.columns)]
    return "\n".join(f"| {' | '.join(line)} |" for line in (header, rule, *lines))


def latex(table: pd.DataFrame) -> str:
    def with_minus(text: str) -> str:
        return "--" if text == "-" else text.replace("-", "$-$").replace("inf", r"$\infty$")

    cells = _lines(table, lambda name: re.sub("-(?=-)", "-{}", name.translate(_LATEX)), with_minus)
    header, *lines = (" & ".join(line) + r" \\" for line in cells)
    start = rf"\begin{{tabular}}{{l{'r' * len(table.columns)}}}"
    return "\n".join([start, r"\hline", header, r"\hline", *lines, r"\hline", r"\end{tabular}"])


def _lines(table: pd.DataFrame, name: Callable[[str], str], figures: Callable[[str], str]) -> list[list[str]]:
    """The header and the rows, with names and figures each written in their own way."""
    header = ["Model", *(name(printable(spoken(metric))) for metric in table.columns)]
    return [header, *([name(printable(model)), *map(figures, cells)] for model, *cells in table.itertuples())]
