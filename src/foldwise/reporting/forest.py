"""Estimates with their intervals, one to a line."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from foldwise.reporting import plotting
from foldwise.reporting.text import interval_texts, shortened

LINE_HEIGHT = 0.46


def forest(
    table: pd.DataFrame,
    across: str,
    references: Mapping[str, float],
    texts: Sequence[str] | None = None,
    highlight: int | None = 0,
) -> Figure:
    """Draw the columns `estimate`, `low` and `high` on one scale, named by the table's index.

    Args:
        across: What the scale measures.
        references: Named places to draw a line at, such as the baseline or a difference of zero.
        texts: What to write beside each line. By default its figures.
        highlight: The line to set apart by colour.
    """
    figures = table[["estimate", "low", "high"]].to_numpy(float)
    if texts is None:
        texts = ["{}  ({})".format(*interval_texts(*line)).removesuffix("  (-)") for line in figures]
    axes = plotting.panel(0.8 + LINE_HEIGHT * len(table), left=0.16, top=0.3)
    limits, places = plotting.padded(figures, list(references.values())), np.arange(len(table))
    estimate, low, high = figures.clip(*limits).T
    colors = [plotting.BLUE if highlight in (None, place) else plotting.MUTED for place in places]
    axes.hlines(places, *limits, colors=plotting.FAINT, linewidth=0.5, zorder=1)
    axes.hlines(places, low, high, colors=colors, linewidth=5, alpha=0.4)
    axes.scatter(estimate, places, 30, colors, linewidths=0, zorder=3)
    beside = axes.get_yaxis_transform()
    for place, name, text in zip(places, table.index, texts, strict=True):
        axes.text(0, place - 0.27, shortened(name, max(52 - len(text), 12)), transform=beside)
        axes.text(1, place - 0.27, text, transform=beside, ha="right", color=plotting.MUTED)
    for name, value in references.items():
        # Short strokes, so that the line does not run through the text.
        axes.vlines(
            np.full(len(places), value), places - 0.14, places + 0.14, colors=plotting.INK, linewidth=1
        )
        side = ("left", "center", "right")[int(np.interp(value, limits, (0, 2.99)))]
        axes.text(
            value,
            1.02,
            name,
            transform=axes.get_xaxis_transform(),
            ha=side,
            color=plotting.MUTED,
            style="italic",
        )
    axes.set(xlim=limits, ylim=(len(table) - 0.6, -0.7), yticks=[])
    axes.spines["left"].set_visible(False)
    return plotting.finish(axes, across)
