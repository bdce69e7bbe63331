"""What `search` returns."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from foldwise.execution.run import Run
from foldwise.metrics.out_of_fold import OutOfFold
from foldwise.reporting.document import Document
from foldwise.reporting.search import document, methods, spelled
from foldwise.reporting.terminal import Prose
from foldwise.results.presentation import Presentable
from foldwise.results.result import Result
from foldwise.results.tables import cached_table, plain_records

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False)
class Selection:
    """How the candidates fared, as plain data. Each sequence is in the order in which they were listed."""

    params: tuple[dict[str, Any], ...]
    figures: np.ndarray
    """Each one's own estimate, low and high on the first metric."""
    errors: dict[int, str]
    order: tuple[int, ...]
    """Best first."""
    is_random: bool
    nested: bool
    picks: np.ndarray | None
    """For each fit of a nested search, the candidate that was chosen without its test rows."""
    fair: tuple[np.ndarray, np.ndarray | None] | None
    """The predictions and confidence of those picks."""

    @property
    def best(self) -> int:
        return self.order[0]

    def chosen_predictions(self, winner: Run) -> OutOfFold | None:
        """Each fit's predictions from its own pick, if the search is nested."""
        if not self.nested or self.fair is None:
            return None
        return replace(winner.out_of_fold, predicted=self.fair[0], confidence=self.fair[1])


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Search(Presentable, Result):
    """A finished search. Its estimates are corrected for the bias of having picked the best candidate.

    The models and `history` are the winner's. So are `scores` and `predictions`, unless the search is
    nested: then each fit's are those of the candidate that was chosen for it.
    """

    selection: Selection

    @classmethod
    def won_by(cls, run: Run, selection: Selection, **fields: Any) -> "Search":
        oof = selection.chosen_predictions(run)
        return cls.of(run, out_of_fold=oof or run.out_of_fold, selection=selection, **fields)

    @property
    def best_params(self) -> dict[str, Any]:
        return dict(self.selection.params[self.selection.best])

    @cached_table
    def candidates(self) -> pd.DataFrame:
        """Best first: `rank`, `params`, a `param_` column for each, `score`, `low`, `high` and any `error`.

        Each score is the candidate's own, on the first metric. The top ones are partly luck.
        """
        selection = self.selection
        names = dict.fromkeys(name for each in selection.params for name in each)
        columns: dict[str, Any] = {"params": [dict(params) for params in selection.params]}
        columns |= {f"param_{name}": [params.get(name) for params in selection.params] for name in names}
        columns |= dict(zip(("score", "low", "high"), selection.figures.T, strict=True))
        columns["error"] = [selection.errors.get(candidate) for candidate in range(len(selection.params))]
        table = pd.DataFrame(columns).rename_axis("candidate").iloc[list(selection.order)]
        table.insert(0, "rank", np.arange(1, len(table) + 1))
        return table

    def plot(self, name: str | None = None) -> "Figure":
        """One of the report's plots, by default the first, or any other that a `Result` has."""
        if name is None or name in (panel.name for panel in self.document().panels):
            return Presentable.plot(self, name)
        return Result.plot(self, name)

    @property
    def methods(self) -> str:
        """A paragraph for a paper, written from what was run."""
        return Prose(methods(self, self.selection, self.run.refit is not None))

    def to_dict(self) -> dict[str, Any]:
        """The headline facts, ready for JSON."""
        table = self.candidates[["rank", "params", "score", "low", "high", "error"]]
        candidates = [line | {"params": _for_json(line["params"])} for line in plain_records(table)]
        return super().to_dict() | {
            "nested": self.selection.nested,
            "best_params": candidates[0]["params"],
            "candidates": candidates,
        }

    def document(self) -> Document:
        return document(self, self.selection, self.candidates, self.methods)


def _for_json(value: Any) -> Any:
    if isinstance(value, dict):
        return {str(name): _for_json(each) for name, each in value.items()}
    if isinstance(value, list | tuple):
        return [_for_json(each) for each in value]
    is_plain = isinstance(value, str | int | None) or (isinstance(value, float) and np.isfinite(value))
    return value if is_plain else spelled(value)
