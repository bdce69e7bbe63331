"""Letting each fit choose between two recipes, on inner splits of its own training rows."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from foldwise.engines.jobs import inner_jobs
from foldwise.engines.protocol import Engine, Job, Trained, Watcher

ROWS_TO_JUDGE_BY = 1000


class TunedEngine:
    """The bold recipe must win by a standard error, since on few rows it often wins by luck."""

    def __init__(self, cautious: Engine, bold: Engine, note: str) -> None:
        self._cautious, self._bold = cautious, bold
        self.stopping_share, self.concurrency, self.fits_at_once = 0.0, cautious.concurrency, 1
        self.model_bytes = cautious.model_bytes
        self.model_info = replace(cautious.model_info, training=f"{cautious.model_info.training}; {note}")

    def identity(self) -> dict[str, Any]:
        return {**self._cautious.identity(), "other recipe": self._bold.identity()}

    def train(self, jobs: Sequence[Job], watcher: Watcher) -> Iterator[Trained]:
        unheard = Watcher()
        unheard.halt = watcher.halt
        for job in jobs:
            yield from self._choose(job, unheard).train([job], watcher)

    def _choose(self, job: Job, watcher: Watcher) -> Engine:
        try:
            inner = inner_jobs(job, ROWS_TO_JUDGE_BY)
        except ValueError:  # An inner fit may have too few rows of a class for a resampler.
            inner = []
        if not inner:
            return self._cautious
        gains = _squared_errors(self._cautious, inner, watcher) - _squared_errors(self._bold, inner, watcher)
        return self._bold if gains.mean() > gains.std() / np.sqrt(len(gains)) else self._cautious


def _squared_errors(engine: Engine, jobs: Sequence[Job], watcher: Watcher) -> np.ndarray:
    """Each test row's weighted error: of the values or, for classes and labels, of the probabilities."""
    errors = []
    for job, trained in zip(jobs, engine.train(jobs, watcher), strict=True):
        data, rows, prediction = job.data, job.fit.test, trained.prediction
        guess = prediction.predicted if prediction.confidence is None else prediction.confidence
        squares = ((guess - data.target.as_columns(data.target.values[rows])) ** 2).sum(axis=1)
        errors.append(squares if data.weights is None else squares * data.weights[rows])
    return np.concatenate(errors)
