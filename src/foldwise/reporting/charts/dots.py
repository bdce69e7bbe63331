"""Scores of named things, one to a line."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from foldwise.reporting import plotting
from foldwise.reporting.text import shortened

MOST_LINES, LONGEST_NAME = 15, 18


def dot_plot(table: pd.DataFrame, columns: Sequence[str], across: str) -> Figure:
    """The first rows of a table whose first column holds their names."""
    shown, series = table[:MOST_LINES], list(zip(columns, plotting.COLORS, strict=False))
    names, places = [shortened(name, LONGEST_NAME) for name in shown.iloc[:, 0]], np.arange(len(shown))
    axes = plotting.panel(1.1 + 0.2 * len(shown), left=0.25 + 0.09 * max(map(len, names)))
    limits = plotting.padded(shown[list(columns)].to_numpy())
    axes.hlines(places, *limits, colors=plotting.FAINT, linewidth=0.5, zorder=1)
    for column, color in series:
        axes.plot(shown[column], places, "o", color=color, markeredgewidth=0, alpha=0.85)
    axes.set_yticks(places, names)
    axes.set(xlim=limits, ylim=(len(shown) - 0.4, -0.6))
    axes.spines["left"].set_visible(False)
    if len(series) > 1:
        plotting.legend(axes, series, "o")
    return plotting.finish(axes, across)
