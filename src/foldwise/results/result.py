"""What `cross_validate` returns: an evaluation, with the models that were trained for it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from foldwise.checks import Finding, check_outcomes
from foldwise.data.features import as_array, count_rows
from foldwise.data.preprocessing.inputs import SharedRows
from foldwise.data.raw import tidy_labels
from foldwise.data.reader import read_file, row_names
from foldwise.engines.frameworks import framework_of
from foldwise.engines.source import ModelSource, build
from foldwise.errors import InputError, require_count
from foldwise.execution.run import Run
from foldwise.execution.trainer import FoldModel, Outcome
from foldwise.metrics.definition import Metric
from foldwise.reporting import mistakes
from foldwise.results import ensemble, outside, tables
from foldwise.results.evaluation import Evaluation, estimate_all, score_last_values


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Result(Evaluation):
    """A finished cross-validation."""

    run: Run
    source: ModelSource | None = None
    """The user's model, which a loaded run lacks."""

    @classmethod
    def of(cls, run: Run, **fields: Any) -> Self:
        """A result whose metadata and predictions are the run's, unless `fields` give others."""
        metadata = run.metadata if run.metadata.has_models else run.metadata.without_model()
        fields = {"metadata": metadata, "out_of_fold": run.out_of_fold, **fields}
        if "last_values" not in fields:
            fields["last_values"] = score_last_values(
                fields["metrics"], fields["out_of_fold"], run.metadata.plan
            )
        return cls(run=run, **fields)

    @classmethod
    def scored(
        cls,
        run: Run,
        metrics: tuple[Metric, ...],
        findings: Sequence[Finding],
        workers: int = 1,
        **fields: Any,
    ) -> Self:
        """Score a run, and add the findings about how it went to those that are known."""
        estimates = estimate_all(metrics, run.out_of_fold, workers)
        found = [*findings, *check_outcomes(run, metrics[0], estimates[metrics[0].name])]
        return cls.of(run, metrics=metrics, estimates=estimates, findings=found, **fields)

    @property
    def outcomes(self) -> Sequence[Outcome]:
        return self.run.outcomes

    @property
    def engine(self) -> str:
        return self.run.metadata.model_info.engine

    @tables.cached_table
    def history(self) -> pd.DataFrame:
        """A row for each fit and epoch. `val_` is the test fold, which is only watched."""
        return tables.history_table(self.run)

    @tables.cached_table
    def row_predictions(self) -> pd.DataFrame:
        """Like `predictions`, for each row even where groups are scored."""
        return tables.predictions_table(replace(self.metadata, score_by="row"), self.run.row_predictions)

    @tables.cached_table
    def thresholds(self) -> pd.DataFrame:
        """A row for each fit, with its `threshold` or one for each label. Without any it is empty."""
        if self.run.thresholds is None:
            return pd.DataFrame(columns=["repeat", "fold", "threshold"])
        return tables.thresholds_table(self.metadata.plan, self.run.thresholds)

    @property
    def threshold(self) -> float | np.ndarray | None:
        """What `predict` decides at: the refit's or else the mean of the fits'. Labels have one each."""
        if (found := ensemble.threshold_of(self.run)) is None:
            return None
        return found.values.copy() if found.positive is None else float(found.values[0])

    def predict(self, X: Any) -> np.ndarray:
        """Predict in the labels or units of `y`: with the refit if there is one, or else all fold models."""
        decided = ensemble.decide(self.run, ensemble.answer(self.run, self._source(X)))
        return self.run.metadata.plan.target.decode(decided)

    def predict_proba(self, X: Any) -> np.ndarray:
        """The probabilities behind `predict`, with a column for each of `labels`."""
        self.require_models()
        if not ensemble.has_probabilities(self.run):
            raise InputError("This model gives no probabilities. Use predict.")
        return ensemble.answer(self.run, self._source(X)).mean

    @tables.with_any_text
    def predict_table(self, X: Any, groups: Any = None) -> pd.DataFrame:
        """For each row: the `prediction`, any probabilities, and how much the fold models differ.

        `spread` is their standard deviation, of the value or of the predicted class's probability.
        `agreement` is the share of them that make the same prediction.

        With `groups`, a value for each row or the name of a column of X, there is a line for each group, from
        its rows' predictions averaged as for `score_by="group"`.
        """
        rows = self._opened(X)
        if groups is not None:
            codes, names = _coded(groups, rows)
            return ensemble.prediction_table(self.run, self._source(rows), codes).set_axis(names)
        table = ensemble.prediction_table(self.run, self._source(rows))
        return table.set_axis(row_names(self.run.metadata.reader, rows, len(table)))

    def evaluate(
        self, X: Any, y: Any = None, *, groups: Any = None, time: Any = None, sample_weight: Any = None
    ) -> "Result":
        """Score `predict` on outside data, with this run's metrics, threshold and `score_by`.

        The intervals are for these weights, the refit's or else the ensemble's. The result has tables, a
        report and findings, such as rows or groups that were trained on, but no models.

        Args:
            X: As for `predict`.
            y: The targets. If X is a table, this and the other arguments may name its columns, and by default
                they name those that the run's did.
            groups: Rows that depend on each other. False takes all the rows as independent.
            time: The rows' order, along which neighbours may be alike.
            sample_weight: How much each row counts.
        """
        rows = self._opened(X)
        source, per_row = self._source(rows), {"groups": groups, "time": time, "sample_weight": sample_weight}
        dataset = outside.read_outside(self.run, rows, y, count_rows(source.features), per_row)
        given = "".join(f", {name}={name}" for name, value in per_row.items() if value is not None)
        command = f"{self.metadata.command}\nresult.evaluate(X, y{given})"
        run, findings = outside.predict_outside(self.run, source, dataset, command)
        outside.refuse_unweighted(self.metrics, oof := run.out_of_fold)
        if self.thumbnails and isinstance(rows, np.ndarray):
            dataset = replace(dataset, features=rows[dataset.positions])
        pictures, names = mistakes.thumbnails(dataset, oof), mistakes.file_names(dataset, oof)
        return Result.scored(run, self.metrics, findings, thumbnails=pictures, file_names=names)

    def require_models(self) -> None:
        """Raise InputError for a result of `from_predictions` or `evaluate`."""
        if not self.run.metadata.has_models:
            raise InputError("This result holds only predictions. Use the models that made them.")

    def _opened(self, X: Any) -> Any:
        self.require_models()
        return read_file(self.run.metadata.reader, Path(X), {}) if isinstance(X, str | PathLike) else X

    def _source(self, X: Any) -> SharedRows:
        return SharedRows(self.run.metadata.reader.read(self._opened(X)))

    def fold_model(self, index: int | str, like: Any = None) -> Any:
        """One fit's weights, in a new model of the user's own framework. It takes rows from `transform`.

        Args:
            index: The fit's row in `scores`, or "refit" for the model that was trained on all rows.
            like: A model of the same architecture, which is not changed. A loaded run needs one.
        """
        number, fitted = self._fit("index", index)
        model = self._model_like(number, fitted) if like is None else like
        if (framework := framework_of(model)) is None:
            raise InputError(
                "fold_model needs a model to put the weights in, and a loaded run keeps none. "
                "Pass one of the same architecture, already built, as like=."
            )
        return framework.export(model, fitted.predictor)

    def transform(self, X: Any, fit: int | str) -> Any:
        """The rows as one fit's model takes them, after the preprocessing that it learned.

        Args:
            X: As for `predict`.
            fit: The fit's row in `scores`, or "refit".
        """
        inputs = self._fit("fit", fit)[1].preprocessor.inputs(self._source(X))
        return inputs.take(np.arange(len(inputs)))

    def _fit(self, argument: str, fit: int | str) -> tuple[int, FoldModel]:
        self.require_models()
        run = self.run
        index = fit_index(argument, fit, len(run.outcomes), run.refit is not None)
        return index, run.refit if run.refit and index == len(run.outcomes) else run.outcomes[index].model

    def _model_like(self, index: int, fitted: FoldModel) -> Any:
        """An untrained model as this fit built it, with its input width and any constants that it drew."""
        source, metadata = self.source, self.run.metadata
        if source is None:
            return None
        if source.builder is None:
            return source.example
        shape = fitted.preprocessor.shape or source.input_shape
        return build(source.builder, shape, metadata.plan.target, metadata.plan.fit(index).seed)

    def to_dict(self) -> dict[str, Any]:
        facts = super().to_dict()
        if self.run.thresholds:
            facts["thresholds"] = tables.plain_records(self.thresholds)
        return {name: facts.pop(name) for name in ("task", "rows", "fits")} | {"engine": self.engine} | facts


def fit_index(argument: str, fit: Any, fits: int, has_refit: bool) -> int:
    """The index of the fit that the user named. The refit follows the last of the `fits`."""
    if isinstance(fit, str) and fit == "refit":
        if not has_refit:
            raise InputError("This run has no refit. Pass refit=True (--refit) to train one on all rows.")
        return fits
    require_count(argument, fit, least=0)
    if fit >= fits:
        raise InputError(f"There is no fit {fit}. They run from 0 to {fits - 1}.")
    return int(fit)


def _coded(groups: Any, X: Any) -> tuple[np.ndarray, pd.Index]:
    """Each row's group as a code, and the groups' names in the order in which they first come."""
    if (values := as_array(outside.values_of(groups, X))).ndim != 1:
        raise InputError(f"groups needs one value for each row, but has shape {values.shape}.")
    codes, names = pd.factorize(tidy_labels(values))
    if (codes < 0).any():
        raise InputError(f"groups has no value in row {codes.argmin()}. Fill it in or drop the row.")
    return codes, pd.Index(names, name="group")
