"""Matplotlib figures in one style, and as SVG for a page.

Margins are fixed and ticks are few, because laying out text is most of what a figure costs.
"""

import io
import re
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backends.backend_svg import FigureCanvasSVG
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from foldwise.reporting.text import shortened

INK, MUTED, FAINT = "#1f2933", "#5f6b7a", "#c9d0d8"
BLUE, ORANGE, GREEN = "#2563a8", "#d1651b", "#2a8a6e"
"""Told apart by readers with any common kind of colour blindness."""
COLORS = BLUE, ORANGE, GREEN
GUIDE: dict[str, Any] = {"color": MUTED, "linewidth": 0.8, "linestyle": (0, (4, 3))}

WIDTH, HEIGHT = 4.8, 3.1
"""In inches. At this width, text is readable both across a phone and in half of a page."""

_STYLE: dict[Any, Any] = {
    "font.family": "DejaVu Sans",
    "font.size": 10,
    "text.color": INK,
    "text.parse_math": False,
    "text.usetex": False,
    "figure.facecolor": "white",
    "figure.autolayout": False,
    "figure.constrained_layout.use": False,
    "axes.facecolor": "white",
    "axes.grid": False,
    "axes.edgecolor": FAINT,
    "axes.labelcolor": MUTED,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.use_mathtext": False,
    "xtick.color": MUTED,
    "ytick.color": MUTED,
    "xtick.major.size": 0,
    "ytick.major.size": 0,
    "xtick.major.pad": 5,
    "ytick.major.pad": 5,
    "svg.fonttype": "none",
    "svg.hashsalt": "foldwise",
    "svg.image_inline": True,
}


def figure(draw: Callable[[], Figure]) -> Figure:
    """Draw in foldwise's style. The user's own settings are back in place afterwards."""
    with matplotlib.rc_context(_STYLE):
        return draw()


def svg(draw: Callable[[], Figure]) -> str:
    """Draw an SVG element for a page. Its text stays text, which the browser sets in its own fonts."""
    buffer = io.StringIO()
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        nothing = dict.fromkeys(("Creator", "Date", "Format", "Type"))
        FigureCanvasSVG(draw()).print_svg(buffer, metadata=nothing)
    document = buffer.getvalue()
    # Every figure names its groups alike, and ids must not recur in a page.
    return re.sub(r'<g id="[^"]*"', "<g", document[document.index("<svg") :])


def panels(
    count: int, height: float = HEIGHT, left: float = 0.68, top: float = 0.36, bottom: float = 0.5
) -> list[Axes]:
    """A new figure with axes one above the other. Sizes are in inches."""
    sheet, right = Figure((WIDTH, height * count)), 0.16
    found = []
    for place in reversed(range(count)):
        box = np.array([left, place * height + bottom, WIDTH - left - right, height - bottom - top])
        axes = sheet.add_axes(tuple(box / np.tile(sheet.get_size_inches(), 2)))
        for axis in axes.xaxis, axes.yaxis:
            axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
        # Longer numbers would not fit the fixed margin, so they get a common factor.
        axes.ticklabel_format(axis="y", scilimits=(-3, 4))
        found.append(axes)
    return found


def panel(height: float = HEIGHT, left: float = 0.68, top: float = 0.36, bottom: float = 0.5) -> Axes:
    return panels(1, height, left, top, bottom)[0]


def finish(axes: Axes, across: str = "", up: str = "", bottom: float = 0.5) -> Figure:
    """Name the axes, at fixed places so that nothing has to be measured."""
    sheet = axes.get_figure(root=True)
    assert sheet is not None
    box = axes.get_position()
    width, height = box.size * sheet.get_size_inches()
    axes.set_xlabel(shortened(across, 56))
    axes.set_ylabel(shortened(up, 32))
    axes.xaxis.set_label_coords(0.5, (0.2 - bottom) / height)
    axes.yaxis.set_label_coords((0.17 - box.x0 * WIDTH) / width, 0.5)
    axes.set_title("", y=1)  # Given a place, titles are not laid out against every tick.
    return sheet


def legend(axes: Axes, entries: Sequence[tuple[object, str]], marker: str = "") -> None:
    """A legend of names and colours in one line above the axes."""
    handles: list[Artist] = [
        Line2D([], [], color=color, marker=marker, linewidth=0 if marker else 2) for _, color in entries
    ]
    names = [shortened(name, 42 // len(entries)) for name, _ in entries]
    spacing: dict[str, Any] = {"handlelength": 1, "handletextpad": 0.5, "columnspacing": 1.2, "borderpad": 0}
    axes.legend(
        handles, names, loc=(0.1, 1.04), ncols=len(entries), frameon=False, borderaxespad=0, **spacing
    )


def whole_numbers(axis: Any) -> None:
    axis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))


def padded(*values: Any) -> tuple[float, float]:
    """Limits with a little room around the finite values."""
    flat = np.concatenate([np.ravel(part) for part in values]).astype(float)
    finite = flat[np.isfinite(flat)]
    low, high = (finite.min(), finite.max()) if len(finite) else (0.0, 1.0)
    room = 0.05 * (high - low) or 0.05 * abs(high) or 0.05
    return low - room, high + room
