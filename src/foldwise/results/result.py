"""What `cross_validate` returns."""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, partial
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from foldwise.checks import Finding, check_outcomes
from foldwise.data.preprocessing.inputs import SharedRows
from foldwise.data.reader import read_file, row_names
from foldwise.engines.frameworks import framework_of
from foldwise.engines.source import ModelSource, build
from foldwise.errors import InputError, require_count
from foldwise.execution.run import Run
from foldwise.metrics.builtin import BUILT_IN
from foldwise.metrics.definition import Metric
from foldwise.metrics.out_of_fold import OutOfFold
from foldwise.reporting import mistakes, prose, terminal
from foldwise.results import ensemble, tables
from foldwise.stats import Estimate, estimate

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FEWEST_ROWS_FOR_THREADS = 100_000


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
        self.file_names: dict[int, str] = {}
        """Likewise, the image files that those rows came from."""
        self._model: ModelSource | None = None

    @classmethod
    def of(cls, run: Run, experiment: Any, workers: int = 1) -> "Result":
        """Score a run and check how it went."""
        metrics = experiment.metrics
        estimates = _estimates(metrics, run.out_of_fold, workers)
        findings = [*experiment.findings, *check_outcomes(run, metrics[0], estimates[metrics[0].name])]
        result = cls(run, metrics, estimates, findings)
        result._model = experiment.source
        if not experiment.trainer.preparation.input_spec.sequences:
            result.thumbnails = mistakes.thumbnails(experiment.dataset, run.out_of_fold)
        result.file_names = mistakes.file_names(experiment.dataset, run.out_of_fold)
        return result

    @property
    def engine(self) -> str:
        return self.run.metadata.model_info.engine

    @property
    def task(self) -> str:
        return self.run.metadata.plan.target.task.name

    @property
    def labels(self) -> np.ndarray:
        """The classes, labels or targets, in the order of `predict_proba`'s columns."""
        return self.run.metadata.plan.target.labels

    @property
    def folds(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """Each fit's training and test rows, as positions in X. scikit-learn takes this as `cv`."""
        plan, positions = self.run.metadata.plan, self.run.metadata.positions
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
        """Predict in the labels or units of `y`: with the refit if there is one, or else all fold models."""
        decided = ensemble.decide(self.run, ensemble.answer(self.run, self._source(X)))
        return self.run.metadata.plan.target.decode(decided)

    def predict_proba(self, X: Any) -> np.ndarray:
        """The probabilities behind `predict`, with a column for each of `labels`."""
        if not ensemble.has_probabilities(self.run):
            raise InputError("This model gives no probabilities. Use predict.")
        return ensemble.answer(self.run, self._source(X)).mean

    @tables.with_any_text
    def predict_table(self, X: Any) -> pd.DataFrame:
        """For each row: the `prediction`, any probabilities, and how much the fold models differ.

        `spread` is their standard deviation, of the value or of the predicted class's probability.
        `agreement` is the share of them that make the same prediction.
        """
        rows = self._opened(X)
        table = ensemble.prediction_table(self.run, self._source(rows))
        return table.set_axis(row_names(self.run.metadata.reader, rows, len(table)))

    def _opened(self, X: Any) -> Any:
        return read_file(self.run.metadata.reader, Path(X), {}) if isinstance(X, str | PathLike) else X

    def _source(self, X: Any) -> SharedRows:
        return SharedRows(self.run.metadata.reader.read(self._opened(X)))

    def fold_model(self, index: int, like: Any = None) -> Any:
        """One fit's weights, in a new model of the user's own framework.

        Args:
            index: The fit's row in `scores`.
            like: A model of the same architecture, which is not changed. A loaded run needs one.
        """
        require_count("index", index, least=0)
        if index >= len(self.run.outcomes):
            raise InputError(f"There is no fit {index}. They run from 0 to {len(self.run.outcomes) - 1}.")
        model = self._model_like(index) if like is None else like
        if (framework := framework_of(model)) is None:
            raise InputError(
                "fold_model needs a model to put the weights in, and a loaded run keeps none. "
                "Pass one of the same architecture, already built, as like=."
            )
        return framework.export(model, self.run.outcomes[index].model.predictor)

    def _model_like(self, index: int) -> Any:
        """A transformer may give each fit another width, which a builder then follows."""
        source, metadata, fitted = self._model, self.run.metadata, self.run.outcomes[index].model
        if source is None:
            return None
        if source.builder is None or fitted.preprocessor.shape is None:
            return source.example
        return build(
            source.builder, fitted.preprocessor.shape, metadata.plan.target, metadata.plan.fit(index).seed
        )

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
        return terminal.Prose(prose.methods(self))

    def report(self, path: str | PathLike[str]) -> Path:
        """Write the report, one HTML file that needs nothing else."""
        from foldwise.reporting import html, report

        return html.write(path, report.report_page(self))

    def to_dict(self) -> dict[str, Any]:
        """The headline facts, ready for JSON."""
        summary = self.summary.astype(object).where(np.isfinite(self.summary), None)
        return {
            "task": self.task,
            "rows": len(self.run.metadata.positions),
            "fits": len(self.run.outcomes),
            "engine": self.engine,
            "summary": summary.to_dict("index"),
            "findings": [vars(finding) for finding in self.findings],
        }

    def __repr__(self) -> str:
        return terminal.sections(
            terminal.account_text(self.run.metadata.account),
            terminal.findings_text(self.findings),
            terminal.summary_text(self.summary),
            terminal.paragraph(prose.small_print(self)),
        )

    def _repr_html_(self) -> str:
        from foldwise.reporting.report import notebook_view

        return notebook_view(self)


def _estimates(metrics: Sequence[Metric], oof: OutOfFold, workers: int) -> dict[str, Estimate]:
    """On many rows, scoring rivals training. The user's own functions may not be safe on threads."""
    names, scored = [metric.name for metric in metrics], partial(estimate, oof=oof)
    if len(oof.rows) < FEWEST_ROWS_FOR_THREADS or any(metric not in BUILT_IN.values() for metric in metrics):
        return dict(zip(names, map(scored, metrics), strict=True))
    with ThreadPoolExecutor(max(workers, 1)) as pool:
        return dict(zip(names, pool.map(scored, metrics), strict=True))
