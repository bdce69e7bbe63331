"""What `cross_validate` returns."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from foldwise.checks import Finding, check_outcomes
from foldwise.data.inputs import Source
from foldwise.engines.protocol import Prediction
from foldwise.errors import InputError
from foldwise.runs import tables
from foldwise.runs.run import Run
from foldwise.stats import Estimate, Metric, estimate
from foldwise.study import Study
from foldwise.views import sentences, terminal


class Result:
    """A finished cross-validation. Every table is a view of the same fits."""

    def __init__(
        self,
        run: Run,
        metrics: Sequence[Metric],
        estimates: Mapping[str, Estimate],
        findings: Sequence[Finding],
    ) -> None:
        self.run, self.metrics, self.estimates, self.findings = run, tuple(metrics), estimates, list(findings)
        self.thumbnails: dict[int, np.ndarray] = {}
        """Small uint8 pictures of the rows that the report shows, by position in X."""

    @classmethod
    def of(cls, run: Run, study: Study) -> "Result":
        """Score a run and check how it went."""
        metrics = study.metrics
        estimates = {metric.name: estimate(metric, run.out_of_fold) for metric in metrics}
        findings = [*study.findings, *check_outcomes(run, metrics[0], estimates[metrics[0].name])]
        return cls(run, metrics, estimates, findings)

    @property
    def engine(self) -> str:
        return self.run.setup.recipe.engine

    @property
    def task(self) -> str:
        return self.run.setup.plan.target.task

    @property
    def labels(self) -> np.ndarray:
        """The classes, labels or targets, in the order of `predict_proba`'s columns."""
        return self.run.setup.plan.target.labels

    @property
    def folds(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """Each fit's training and test rows, as positions in X. scikit-learn takes this as `cv`."""
        plan, positions = self.run.setup.plan, self.run.setup.positions
        return [(positions[plan.train_rows(split)], positions[split.test]) for split in plan.splits]

    @cached_property
    def summary(self) -> pd.DataFrame:
        """For each metric: `estimate`, the 95% interval from `low` to `high`, and a constant's `baseline`."""
        return tables.summary_table(self.estimates)

    @cached_property
    def scores(self) -> pd.DataFrame:
        """A row for each fit, and a column for each metric."""
        return tables.scores_table(self.run, self.estimates)

    @cached_property
    def history(self) -> pd.DataFrame:
        """A row for each fit and epoch. `val_` is the test fold, which is only watched."""
        return tables.history_table(self.run)

    @cached_property
    def predictions(self) -> pd.DataFrame:
        """A row for each tested row and repeat, predicted by the fit that did not train on it."""
        return tables.predictions_table(self.run)

    def predict(self, X: Any) -> np.ndarray:
        """Predict with the fold models as one ensemble, in the labels or units of `y`."""
        mean, target = self._ensemble(X), self.run.setup.plan.target
        if self.task == "classification":
            return target.decode(mean.argmax(axis=1))
        return target.decode((mean > 0.5).astype(np.int64) if self.task == "multilabel" else mean)

    def predict_proba(self, X: Any) -> np.ndarray:
        """The fold models' mean probabilities, with a column for each of `labels`."""
        if self.run.setup.recipe.confidence != "probabilities":
            raise InputError("This model gives no probabilities. Use predict.")
        return self._ensemble(X)

    def _ensemble(self, X: Any) -> np.ndarray:
        source, outcomes = Source(self.run.setup.reader.read(X)), self.run.outcomes
        return np.divide(
            sum(self._vote(outcome.model.predict(source)) for outcome in outcomes), len(outcomes)
        )

    def _vote(self, prediction: Prediction) -> np.ndarray:
        if self.run.setup.recipe.confidence == "probabilities" and prediction.confidence is not None:
            return prediction.confidence
        if self.task == "classification":
            return prediction.predicted[:, None] == np.arange(len(self.labels))
        return prediction.predicted

    @property
    def methods(self) -> str:
        """A paragraph for a paper, written from what was run."""
        return sentences.methods(self)

    def report(self, path: str | PathLike[str]) -> Path:
        """Write the report, one HTML file that needs nothing else."""
        from foldwise.views import pages, report

        return pages.write(path, report.report_page(self))

    def to_dict(self) -> dict[str, Any]:
        """The headline facts, ready for JSON."""
        summary = self.summary.astype(object).where(np.isfinite(self.summary), None)
        return {
            "task": self.task,
            "rows": len(self.run.setup.positions),
            "fits": len(self.run.outcomes),
            "engine": self.engine,
            "summary": summary.to_dict("index"),
            "findings": [vars(finding) for finding in self.findings],
        }

    def __repr__(self) -> str:
        return terminal.sections(
            terminal.account_text(self.run.setup.account),
            terminal.findings_text(self.findings),
            terminal.summary_text(self.summary),
            terminal.paragraph(sentences.small_print(self)),
        )

    def _repr_html_(self) -> str:
        from foldwise.views.report import notebook_view

        return notebook_view(self)
