"""The ways to look at a comparison, a search or a diagnosis."""

from abc import ABC, abstractmethod
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from foldwise.errors import require_choice
from foldwise.reporting.document import Document

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Presentable(ABC):
    """Text, a notebook view, a report and figures, all from one `Document`."""

    @abstractmethod
    def document(self) -> Document: ...

    def plot(self, name: str | None = None) -> "Figure":
        """One of the report's plots, by default the first, as a matplotlib figure."""
        from foldwise.reporting import plotting

        plots = {panel.name: panel.draw for panel in self.document().panels if panel.draw}
        name = next(iter(plots)) if name is None else name
        require_choice("name", name, plots)
        return plotting.figure(plots[name])

    def report(self, path: str | PathLike[str]) -> Path:
        """Write the report, one HTML file that needs nothing else."""
        from foldwise.reporting import html

        return html.write(path, html.render("document.html", document=self.document()))

    def __repr__(self) -> str:
        return self.document().text()

    def _repr_html_(self) -> str:
        from foldwise.reporting import html

        return html.render("document_notebook.html", document=self.document())
