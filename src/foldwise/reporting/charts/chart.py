"""A table, and the picture of it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import pandas as pd
from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False)
class Chart:
    title: str
    caption: str
    """How to read it, and whatever was left out to keep it small."""
    table: pd.DataFrame
    draw: Callable[[], Figure] | None
    """To be called by `canvas.figure` or `canvas.svg`."""
    form: Literal["plot", "table", "matrix"] = "plot"
    """How a page shows it."""
    is_ranked: bool = False
    """Whether the first rows matter most. A page cuts such a table short, and thins out any other."""
