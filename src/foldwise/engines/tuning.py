"""An engine that chooses between two others in each fit, on inner splits of the training rows."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from foldwise.engines.jobs import inner_jobs
from foldwise.engines.protocol import Engine, EngineWrapper, Job, Trained, Watcher

INNER_TEST_ROWS = 1000


class TunedEngine(EngineWrapper):
    """Trains each fit with `engine`, or with `alternative` if that does better on inner splits.

    The alternative must win by a standard error, since on few rows it often wins by luck.
    """

    def __init__(self, engine: Engine, alternative: Engine, note: str) -> None:
        super().__init__(engine)
        self._alternative, self.stopping_share, self.fits_at_once = alternative, 0.0, 1
        self.model_info = replace(engine.model_info, training=f"{engine.model_info.training}; {note}")

    def identity(self) -> dict[str, Any]:
        return {**super().identity(), "other recipe": self._alternative.identity()}

    def train(self, jobs: Sequence[Job], watcher: Watcher) -> Iterator[Trained]:
        for job in jobs:
            yield from self._choose(job, watcher.silenced()).train([job], watcher)

    def _choose(self, job: Job, watcher: Watcher) -> Engine:
        try:
            inner = inner_jobs(job, INNER_TEST_ROWS)
        except ValueError:  # An inner fit may have too few rows of a class for a resampler.
            inner = []
        if not inner:
            return self._engine
        gains = _squared_errors(self._engine, inner, watcher)
        gains -= _squared_errors(self._alternative, inner, watcher)
        return self._alternative if gains.mean() > gains.std() / np.sqrt(len(gains)) else self._engine


def _squared_errors(engine: Engine, jobs: Sequence[Job], watcher: Watcher) -> np.ndarray:
    """Each test row's weighted error: of the values or, for classes and labels, of the probabilities."""
    errors = []
    for job, trained in zip(jobs, engine.train(jobs, watcher), strict=True):
        data, rows, prediction = job.data, job.fit.test, trained.prediction
        guess = prediction.predicted if prediction.confidence is None else prediction.confidence
        squares = ((guess - data.target.as_columns(data.target.values[rows])) ** 2).sum(axis=1)
        errors.append(squares if data.weights is None else squares * data.weights[rows])
    return np.concatenate(errors)
