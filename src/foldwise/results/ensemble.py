"""Predictions for new rows, from the fold models together or from the refit."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from foldwise.data.preprocessing.inputs import SharedRows
from foldwise.engines.protocol import Prediction
from foldwise.errors import InputError
from foldwise.execution.run import Run
from foldwise.execution.trainer import FoldModel
from foldwise.metrics.grouping import by_group
from foldwise.metrics.thresholds import Threshold
from foldwise.results.tables import labelled_columns


@dataclass(frozen=True, eq=False)
class Consensus:
    """What several models say together. Each array is (rows, outputs)."""

    mean: np.ndarray
    """Of the probabilities if there are any, or else of the votes or predicted values."""
    spread: np.ndarray
    """Their standard deviation over the models. NaN for one model."""
    votes: np.ndarray
    """The mean of the models' own answers: for a class or label, the share of models that chose it."""
    confidence: np.ndarray | None
    """The mean of their probabilities or decision values."""


def answer(run: Run, source: SharedRows, groups: np.ndarray | None = None) -> Consensus:
    """The consensus of the refit if there is one, or else of the fold models."""
    return _consult(run, _fold_models(run) if run.refit is None else [run.refit], source, groups)


def threshold_of(run: Run) -> Threshold | None:
    """The refit's threshold if there is a refit, or else the mean of the fits'."""
    if (fits := run.thresholds) is None:
        return None
    if run.refit is not None:
        return run.refit.threshold
    # Taken from the first, so that equal values come to exactly that value.
    return replace(fits, values=fits.values[0] + (fits.values - fits.values[0]).mean(axis=0))


def decide(run: Run, consensus: Consensus) -> np.ndarray:
    """Predictions in the form of `Target.values`. Models that decide by a rule of their own vote."""
    if threshold := threshold_of(run):
        return threshold.decide(consensus.mean)
    task = run.metadata.plan.target.task
    tested = (outcome.prediction for outcome in run.outcomes if has_probabilities(run))
    has_own_rule = any(
        each.confidence is not None and (each.predicted != task.decide(each.confidence)).any()
        for each in tested
    )
    # The small share of the mean breaks tied votes.
    return task.decide(consensus.votes + 1e-9 * (consensus.mean - 0.5) if has_own_rule else consensus.mean)


def prediction_table(run: Run, source: SharedRows, groups: np.ndarray | None = None) -> pd.DataFrame:
    """A line for each row or, given the rows' codes, for each group in the order in which they first come."""
    target, folds = run.metadata.plan.target, _consult(run, _fold_models(run), source, groups)
    consensus = folds if run.refit is None else answer(run, source, groups)
    mean, decided = consensus.mean, decide(run, consensus)

    def named(prefix: str, values: np.ndarray) -> dict[str, np.ndarray]:
        if target.task.is_exclusive:
            return {prefix: values[np.arange(len(values)), decided]}
        return (
            {prefix: values[:, 0]}
            if target.n_outputs == 1
            else labelled_columns(prefix, target.labels, values)
        )

    if target.task.is_exclusive:
        columns = {"prediction": target.decode(decided)}
    else:
        columns = named("prediction", decided)
    if has_probabilities(run):
        columns |= labelled_columns("proba", target.labels, mean)
    if has_probabilities(run) or not target.task.is_discrete:
        columns |= named("spread", folds.spread)
    if target.task.is_exclusive:
        columns |= named("agreement", folds.votes)
    elif target.task.is_discrete:
        columns |= named("agreement", np.where(decided, folds.votes, 1 - folds.votes))
    return pd.DataFrame(columns)


def has_probabilities(run: Run) -> bool:
    return run.metadata.model_info.confidence == "probabilities" and run.metadata.plan.target.task.is_discrete


def _fold_models(run: Run) -> list[FoldModel]:
    return [outcome.model for outcome in run.outcomes]


def _of_groups(run: Run, prediction: Prediction, groups: np.ndarray) -> Prediction:
    """One model's answers for groups, made as those that are scored."""
    if len(groups) != (count := len(prediction.predicted)):
        raise InputError(f"groups needs one value for each of the {count:,} rows, but has {len(groups):,}.")
    target, rows = run.metadata.plan.target, np.arange(count)
    grouped = by_group(
        prediction.as_one_fit(replace(target, values=prediction.predicted), rows, has_probabilities(run)),
        groups,
    )
    return Prediction(grouped.predicted, grouped.confidence).at(prediction.threshold)


def _consult(
    run: Run, models: Sequence[FoldModel], source: SharedRows, groups: np.ndarray | None
) -> Consensus:
    """Average the models one at a time, by Welford's update, so that memory does not grow with the fits."""
    mean = squares = votes = margins = np.zeros(())
    for seen, model in enumerate(models, start=1):
        prediction = model.predict(source)
        if groups is not None:
            prediction = _of_groups(run, prediction, groups)
        vote = run.metadata.plan.target.as_columns(prediction.predicted)
        value = (
            prediction.confidence if has_probabilities(run) and prediction.confidence is not None else vote
        )
        step = value.astype(np.float64) - mean
        mean = mean + step / seen
        squares, votes = squares + step * (value - mean), votes + vote
        if prediction.confidence is not None and not has_probabilities(run):
            margins = margins + prediction.confidence / len(models)
    confidence = mean if has_probabilities(run) else margins if margins.ndim else None
    return Consensus(mean, np.sqrt(squares / (len(models) - 1 or np.nan)), votes / len(models), confidence)
