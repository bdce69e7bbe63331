"""What `search` returns."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from foldwise.reporting.document import Document
from foldwise.reporting.search import document, methods, spelled
from foldwise.reporting.terminal import Prose
from foldwise.results.presentation import Presentable, plain_records
from foldwise.results.result import Result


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
    """For each fit, the candidate that was chosen without its test rows. None if there were no others."""
    fair: tuple[np.ndarray, np.ndarray | None] | None
    """The predictions and confidence of those picks."""

    @property
    def best(self) -> int:
        return self.order[0]


class Search(Presentable):
    """A finished search: its winner, and what the choice is worth on new rows."""

    def __init__(self, winner: Result, selection: Selection) -> None:
        """`winner` has the winning candidate's fits, but the estimates of the whole search."""
        self._winner, self.selection = winner, selection
        self.run, self.metrics, self.estimates = winner.run, winner.metrics, winner.estimates
        self.findings = winner.findings

    @property
    def best_params(self) -> dict[str, Any]:
        return dict(self.selection.params[self.selection.best])

    @property
    def summary(self) -> pd.DataFrame:
        """As a Result's, and corrected for the bias of having picked the best."""
        return self._winner.summary

    @cached_property
    def candidates(self) -> pd.DataFrame:
        """Best first: `rank`, `params`, a `param_` column for each, `score`, `low`, `high` and any `error`.

        Each score is the candidate's own, on the first metric. The top ones are partly luck.
        """
        selection, names = (
            self.selection,
            dict.fromkeys(name for each in self.selection.params for name in each),
        )
        columns: dict[str, Any] = {"params": [dict(params) for params in selection.params]}
        columns |= {f"param_{name}": [params.get(name) for params in selection.params] for name in names}
        columns |= dict(zip(("score", "low", "high"), selection.figures.T, strict=True))
        columns["error"] = [selection.errors.get(candidate) for candidate in range(len(selection.params))]
        table = pd.DataFrame(columns).rename_axis("candidate").iloc[list(selection.order)]
        table.insert(0, "rank", np.arange(1, len(table) + 1))
        return table

    @property
    def labels(self) -> np.ndarray:
        """The classes, in the order of `predict_proba`'s columns."""
        return self._winner.labels

    @property
    def folds(self) -> list[tuple[np.ndarray, np.ndarray]]:
        return self._winner.folds

    def predict(self, X: Any) -> np.ndarray:
        """Predict with the winner, refitted on all rows; after `refit=False`, with its fold models."""
        return self._winner.predict(X)

    def predict_proba(self, X: Any) -> np.ndarray:
        return self._winner.predict_proba(X)

    def predict_table(self, X: Any) -> pd.DataFrame:
        return self._winner.predict_table(X)

    @property
    def methods(self) -> str:
        """A paragraph for a paper, written from what was run."""
        return Prose(methods(self._winner, self.selection))

    def to_dict(self) -> dict[str, Any]:
        """The headline facts, ready for JSON."""
        table = self.candidates[["rank", "params", "score", "low", "high", "error"]]
        candidates = [line | {"params": _for_json(line["params"])} for line in plain_records(table)]
        return self._winner.to_dict() | {
            "nested": self.selection.nested,
            "best_params": candidates[0]["params"],
            "candidates": candidates,
        }

    def document(self) -> Document:
        return document(self._winner, self.selection, self.candidates)


def _for_json(value: Any) -> Any:
    if isinstance(value, dict):
        return {str(name): _for_json(each) for name, each in value.items()}
    if isinstance(value, list | tuple):
        return [_for_json(each) for each in value]
    is_plain = isinstance(value, str | int | None) or (isinstance(value, float) and np.isfinite(value))
    return value if is_plain else spelled(value)
