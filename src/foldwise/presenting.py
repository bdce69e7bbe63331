"""The ways to look at a comparison, a search or a diagnosis."""

from abc import ABC, abstractmethod
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from foldwise.errors import require_choice
from foldwise.views.brief import Brief

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Presented(ABC):
    """Text, a notebook view, a report and figures, all from one `Brief`."""

    @abstractmethod
    def brief(self) -> Brief: ...

    def plot(self, name: str | None = None) -> "Figure":
        """One of the report's plots, by default the first, as a matplotlib figure."""
        from foldwise.views import canvas

        plots = {panel.name: panel.draw for panel in self.brief().panels if panel.draw}
        name = next(iter(plots)) if name is None else name
        require_choice("name", name, plots)
        return canvas.figure(plots[name])

    def report(self, path: str | PathLike[str]) -> Path:
        """Write the report, one HTML file that needs nothing else."""
        from foldwise.views import pages

        return pages.write(path, pages.render("brief.html", brief=self.brief()))

    def __repr__(self) -> str:
        return self.brief().text()

    def _repr_html_(self) -> str:
        from foldwise.views import pages

        return pages.render("brief_notebook.html", brief=self.brief())


def plain_records(table: pd.DataFrame) -> list[Any]:
    """A table's rows as dicts, with None for the numbers that JSON cannot hold."""
    defined = table.replace([np.inf, -np.inf], np.nan).notna()
    return table.astype(object).where(defined, None).to_dict("records")
