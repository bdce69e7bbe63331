"""Predictions for new rows, from the fold models together or from the refit."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from foldwise.data.preprocessing.inputs import SharedRows
from foldwise.execution.run import Run
from foldwise.execution.trainer import FoldModel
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


def answer(run: Run, source: SharedRows) -> Consensus:
    """The consensus of the refit if there is one, or else of the fold models."""
    return _consult(run, _fold_models(run) if run.refit is None else [run.refit], source)


def decide(run: Run, consensus: Consensus) -> np.ndarray:
    """Predictions in the form of `Target.values`. Models with a threshold of their own vote."""
    task = run.metadata.plan.target.task
    tested = (outcome.prediction for outcome in run.outcomes if has_probabilities(run))
    has_own_rule = any(
        each.confidence is not None and (each.predicted != task.decide(each.confidence)).any()
        for each in tested
    )
    # The small share of the mean breaks tied votes.
    return task.decide(consensus.votes + 1e-9 * (consensus.mean - 0.5) if has_own_rule else consensus.mean)


def prediction_table(run: Run, source: SharedRows) -> pd.DataFrame:
    target, folds = run.metadata.plan.target, _consult(run, _fold_models(run), source)
    consensus = folds if run.refit is None else answer(run, source)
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


def _consult(run: Run, models: Sequence[FoldModel], source: SharedRows) -> Consensus:
    """Average the models one at a time, by Welford's update, so that memory does not grow with the fits."""
    mean = squares = votes = np.zeros(())
    for seen, model in enumerate(models, start=1):
        prediction = model.predict(source)
        vote = run.metadata.plan.target.as_columns(prediction.predicted)
        value = (
            prediction.confidence if has_probabilities(run) and prediction.confidence is not None else vote
        )
        step = value.astype(np.float64) - mean
        mean = mean + step / seen
        squares, votes = squares + step * (value - mean), votes + vote
    return Consensus(mean, np.sqrt(squares / (len(models) - 1 or np.nan)), votes / len(models))
