"""A frozen body gives the same output in every fit and epoch, so it runs once and only the head trains."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np

from foldwise.data.features import Features, allocate
from foldwise.data.preprocessing.inputs import Inputs, SharedRows
from foldwise.engines.protocol import Engine, Job, Prediction, Predictor, Trained, Watcher

ROWS_AT_ONCE = 32


class Body(Protocol):
    """The part of a model that training cannot change and chance does not touch. It can be pickled."""

    description: str
    fingerprint: str
    """Of its weights."""

    def __call__(self, batch: Features) -> np.ndarray: ...


def run_body(body: Body, inputs: Inputs, rows: np.ndarray) -> Inputs:
    outputs = np.empty(0)
    for first in range(0, len(rows), ROWS_AT_ONCE):
        batch = body(inputs.take(rows[first : first + ROWS_AT_ONCE]))
        if first == 0:
            outputs = allocate((len(rows), *batch.shape[1:]), batch.dtype)
        outputs[first : first + len(batch)] = batch
    return Inputs(SharedRows(outputs))


def for_head(job: Job, outputs: Inputs) -> Job:
    return Job(job.fit, replace(job.data, inputs=outputs))


@dataclass(frozen=True, eq=False)
class BodyAndHead:
    body: Body
    head: Predictor

    def predict(self, inputs: Inputs, rows: np.ndarray) -> Prediction:
        # All the fold models are asked about the same rows, and share one pass of the body over them.
        memo, key = inputs.source.memo, (self.body.fingerprint, rows.tobytes())
        if key not in memo:
            memo[key] = run_body(self.body, inputs, rows)
        return self.head.predict(memo[key], np.arange(len(rows)))


class FrozenEngine:
    def __init__(self, body: Body, outputs: Inputs, head: Engine) -> None:
        self.body, self._outputs, self._head = body, outputs, head
        self.stopping_share, self.concurrency, self.fits_at_once = (
            head.stopping_share,
            head.concurrency,
            head.fits_at_once,
        )
        self.model_bytes = head.model_bytes
        model, note = (
            f"{body.description}, frozen, then {head.model_info.model}",
            "the frozen part ran once for all fits",
        )
        self.model_info = replace(
            head.model_info, model=model, is_linear=False, notes=(*head.model_info.notes, note)
        )

    def train(self, jobs: Sequence[Job], watcher: Watcher) -> Iterator[Trained]:
        for trained in self._head.train([for_head(job, self._outputs) for job in jobs], watcher):
            yield replace(trained, model=BodyAndHead(self.body, trained.model))

    def identity(self) -> Mapping[str, Any]:
        return {**self._head.identity(), "frozen weights": self.body.fingerprint}
