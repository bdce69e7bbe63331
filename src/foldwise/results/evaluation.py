"""An evaluation: out-of-fold predictions with their scores, tables and report. It needs no model."""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from foldwise.checks import Finding
from foldwise.engines.protocol import Prediction
from foldwise.errors import InputError, require_choice
from foldwise.execution.run import Metadata
from foldwise.execution.trainer import Outcome
from foldwise.metrics.builtin import BUILT_IN
from foldwise.metrics.definition import Metric
from foldwise.metrics.last_value import last_values
from foldwise.metrics.out_of_fold import OutOfFold
from foldwise.reporting import scoring, terminal
from foldwise.results import tables
from foldwise.splits import Plan
from foldwise.stats import Estimate, estimate, score

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FEWEST_ROWS_FOR_THREADS = 100_000


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Evaluation:
    """Scored out-of-fold predictions. Each table is a view of them, and changing one changes nothing here."""

    metadata: Metadata
    out_of_fold: OutOfFold
    metrics: tuple[Metric, ...]
    """The first is the headline."""
    estimates: Mapping[str, Estimate]
    findings: list[Finding] = field(default_factory=list)
    thumbnails: Mapping[int, np.ndarray] = field(default_factory=dict)
    """Small uint8 pictures of the rows that the report shows, by position in X."""
    file_names: Mapping[int, str] = field(default_factory=dict)
    """Likewise, the image files that those rows came from."""
    last_values: Mapping[str, float] = field(default_factory=dict)
    """With time, each metric's score for repeating the last known target."""

    @property
    def outcomes(self) -> Sequence[Outcome]:
        """How each fit's training went, where that is known."""
        return ()

    @property
    def task(self) -> str:
        return self.metadata.plan.target.task.name

    @property
    def labels(self) -> np.ndarray:
        """The classes, labels or targets, in the order of `predict_proba`'s columns."""
        return self.metadata.plan.target.labels

    @property
    def folds(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """Each fit's training and test rows, as positions in X. scikit-learn takes this as `cv`."""
        plan, positions = self.metadata.plan, self.metadata.positions
        return [(positions[plan.train_rows(split)], positions[split.test]) for split in plan.splits]

    @tables.cached_table
    def summary(self) -> pd.DataFrame:
        """For each metric: `estimate`, the 95% interval from `low` to `high`, and a constant's `baseline`.

        With time, `last_value` is the score of repeating the last known target.
        """
        return tables.summary_table(self.estimates, self.last_values)

    @tables.cached_table
    def scores(self) -> pd.DataFrame:
        """A row for each fit, and a column for each metric."""
        return tables.scores_table(self.metadata.plan, self.estimates)

    @tables.cached_table
    def predictions(self) -> pd.DataFrame:
        """A row for each tested row or group and repeat, predicted by the fit that did not train on it."""
        return tables.predictions_table(self.metadata, self.out_of_fold)

    def plot(self, name: str = "estimates") -> "Figure":
        """One of the report's plots, such as "curves", "confusion" or "residuals", as a matplotlib figure."""
        from foldwise.reporting import charts, plotting

        if (draw := charts.chart(self, name).draw) is None:
            raise InputError(f"{name!r} is a table and has no plot. Use result.table({name!r}).")
        return plotting.figure(draw)

    def table(self, name: str) -> pd.DataFrame:
        """The figures behind the plot of that name."""
        from foldwise.reporting import charts

        return charts.chart(self, name).table

    @property
    def methods(self) -> str:
        """A paragraph for a paper, written from what was run."""
        return terminal.Prose(scoring.methods(self))

    def report(self, path: str | PathLike[str]) -> Path:
        """Write the report, one HTML file that needs nothing else."""
        from foldwise.reporting import html, report

        return html.write(path, report.report_page(self))

    def to_dict(self) -> dict[str, Any]:
        """The headline facts, ready for JSON."""
        return {
            "task": self.task,
            "rows": len(self.metadata.positions),
            "fits": len(self.metadata.plan),
            **({"score_by": "group"} if self.metadata.score_by == "group" else {}),
            "summary": dict(zip(self.summary.index, tables.plain_records(self.summary), strict=True)),
            "findings": [vars(finding) for finding in self.findings],
        }

    def __repr__(self) -> str:
        return terminal.sections(
            terminal.account_text(self.metadata.account),
            terminal.findings_text(self.findings),
            scoring.summary_text(self.summary),
            terminal.paragraph(scoring.small_print(self)),
        )

    def _repr_html_(self) -> str:
        from foldwise.reporting.report import notebook_view

        return notebook_view(self)


def score_last_values(metrics: Sequence[Metric], oof: OutOfFold, plan: Plan) -> dict[str, float]:
    """With time, each metric's score for repeating the last known target, which gives no probabilities."""
    if plan.time is None or not all(map(plan.train_size, plan.splits)):
        return {}
    repeated = last_values(oof, plan)
    return {each.name: score(each, repeated) if each.needs == "predictions" else np.nan for each in metrics}


def estimate_all(metrics: Sequence[Metric], oof: OutOfFold, workers: int = 1) -> dict[str, Estimate]:
    """Each metric's estimate by name. On many rows, built-in metrics are scored on threads."""
    names, scored = [metric.name for metric in metrics], partial(estimate, oof=oof)
    if len(oof.rows) < FEWEST_ROWS_FOR_THREADS or any(metric not in BUILT_IN.values() for metric in metrics):
        return dict(zip(names, map(scored, metrics), strict=True))
    with ThreadPoolExecutor(max(workers, 1)) as pool:
        return dict(zip(names, pool.map(scored, metrics), strict=True))


def check_score_by(metadata: Metadata) -> None:
    """Refuse to score groups that are not there, or that have no one target."""
    require_choice("score_by", metadata.score_by, ("row", "group"))
    if metadata.score_by == "row":
        return
    plan, target = metadata.plan, metadata.plan.target
    if plan.groups is None:
        raise InputError(
            'score_by="group" needs groups, and there are none. Name them with groups (--group).'
        )
    _, first, group = np.unique(plan.groups, return_index=True, return_inverse=True)
    differs = (target.series != target.series[:, first[group]]).any(axis=0).nonzero()[0]
    if target.task.is_discrete and len(differs):
        raise InputError(
            f"The rows of group {metadata.names_of(differs[:1])[0]} disagree on {target.name}, so it has "
            f"no one {target.task.output} to be scored on. Give all the rows of a group the same target, use "
            "finer groups, or leave score_by out."
        )
    # The targets stand in for predictions, so that splits which cannot be scored are refused untrained.
    metadata.scored(metadata.out_of_fold([Prediction(target.values[s.test]) for s in plan.splits], False))
