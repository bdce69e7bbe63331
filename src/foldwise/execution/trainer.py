"""Training the fits of a plan, on whichever thread, process or cluster worker is handed them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from foldwise.data.preprocessing.inputs import Preprocessor, SharedRows
from foldwise.data.preprocessing.preparation import Preparation
from foldwise.engines.frozen import Body, BodyAndHead, FrozenEngine
from foldwise.engines.jobs import make_job
from foldwise.engines.protocol import Engine, EngineWrapper, Halted, Job, Prediction, Predictor, Watcher
from foldwise.errors import FitError, InputError
from foldwise.metrics.thresholds import Threshold
from foldwise.splits import Plan


@dataclass(frozen=True, eq=False)
class FoldModel:
    """A fit's model together with its preprocessing and any threshold."""

    preprocessor: Preprocessor
    predictor: Predictor
    threshold: Threshold | None

    def predict(self, source: SharedRows) -> Prediction:
        inputs = self.preprocessor.inputs(source)
        prediction = self.predictor.predict(inputs, np.arange(len(inputs)))
        _check_shape(prediction.predicted, (len(inputs), *prediction.predicted.shape[1:]), "The model")
        return self.in_own_units(prediction)

    def in_own_units(self, prediction: Prediction) -> Prediction:
        return Prediction(self.preprocessor.unscale(prediction.predicted), prediction.confidence).at(
            self.threshold
        )

    def without_body(self) -> "FoldModel":
        """The model less any frozen body, which all fits share and which is sent and stored once."""
        return self.with_body(None)

    def with_body(self, body: Any) -> "FoldModel":
        if not isinstance(self.predictor, BodyAndHead):
            return self
        return FoldModel(self.preprocessor, replace(self.predictor, body=body), self.threshold)


@dataclass(frozen=True, eq=False)
class Outcome:
    """What is kept of a finished fit."""

    index: int
    model: FoldModel
    prediction: Prediction
    history: np.ndarray
    kept_epoch: int | None


@dataclass(frozen=True, eq=False)
class Trainer:
    """The part of an experiment that goes to workers."""

    plan: Plan
    preparation: Preparation
    engine: Engine
    label: str = ""
    """Tells this experiment from the others of one call."""

    @property
    def body(self) -> Body | None:
        """The frozen part that all the fits' models share."""
        engine = self.engine
        while isinstance(engine, EngineWrapper):
            if isinstance(engine, FrozenEngine):
                return engine.body
            engine = engine.wrapped
        return None

    def run(self, indices: Sequence[int], watcher: Watcher) -> Iterator[Outcome]:
        """Train these fits of the plan. Whatever goes wrong, the error names the fit."""
        fits = [self.plan.fit(index, self.engine.stopping_share) for index in indices]
        done = 0
        try:
            make = partial(make_job, self.preparation)
            jobs = [replace(make(fit), label=self.label, remake=make) for fit in fits]
            # Fits that train as one stack must have the same rows and targets.
            batches = [[job] for job in jobs] if self.preparation.resamplers else [jobs]
            results = (trained for batch in batches for trained in self.engine.train(batch, watcher))
            for job, trained in zip(jobs, results, strict=True):
                _check_prediction(job, trained.prediction)
                model = FoldModel(job.data.preprocessor, trained.model, trained.prediction.threshold)
                prediction = model.in_own_units(trained.prediction)
                prediction.require_finite(job.fit, len(trained.history))
                yield Outcome(job.fit.index, model, prediction, trained.history, trained.kept_epoch)
                done += 1
        except (Halted, FitError, InputError):
            raise
        except Exception as error:
            raise FitError(f"The fit for {fits[done]} failed with {type(error).__name__}: {error}") from error


def _check_prediction(job: Job, prediction: Prediction) -> None:
    rows, target, who = len(job.fit.test), job.data.target, f"The fit for {job.fit}"
    _check_shape(prediction.predicted, (rows, *target.values.shape[1:]), who)
    if prediction.confidence is not None:
        _check_shape(prediction.confidence, (rows, target.n_outputs), who)


def _check_shape(values: np.ndarray, shape: tuple[int, ...], who: str) -> None:
    if values.shape != shape:
        raise InputError(
            f"{who} gives predictions of shape {values.shape} for {shape[0]:,} rows, not {shape}. "
            "Each row must get one prediction, with a value for each target or class."
        )
