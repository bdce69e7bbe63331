"""Letting each fit choose between a few recipes, on inner splits of its own training rows."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from foldwise.engines.outputs import squared_errors
from foldwise.engines.protocol import Engine, Job, Trained, Watcher

ROWS_TO_JUDGE_BY = 1000


class TunedEngine:
    """The first candidate is the cautious one, which wins where the rows cannot be split again."""

    def __init__(self, candidates: Sequence[Engine], note: str) -> None:
        self._candidates, first = candidates, candidates[0]
        self.stopping_share, self.concurrency, self.fits_at_once = 0.0, first.concurrency, 1
        self.model_bytes = first.model_bytes
        self.recipe = replace(first.recipe, training=f"{first.recipe.training}; {note}")

    def identity(self) -> dict[str, str]:
        return self._candidates[0].identity() | {"candidates": repr([c.recipe for c in self._candidates])}

    def train(self, jobs: Sequence[Job], watcher: Watcher) -> Iterator[Trained]:
        unheard = Watcher()
        unheard.halt = watcher.halt
        for job in jobs:
            trials = [Job(fit, job.data) for fit in job.fit.inner_fits(ROWS_TO_JUDGE_BY)]
            best = min(self._candidates, key=lambda candidate: _error(candidate, trials, unheard))
            yield from best.train([job], watcher)


def _error(candidate: Engine, trials: Sequence[Job], watcher: Watcher) -> float:
    total = 0.0
    for trial, trained in zip(trials, candidate.train(trials, watcher), strict=True):
        data, rows = trial.data, trial.fit.test
        errors = squared_errors(trained.prediction, data.target, rows)
        total += float(np.sum(errors if data.weights is None else errors * data.weights[rows]))
    return total
