"""Training only the head. A frozen body gives the same output in every fit and epoch, so it runs once."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np

from foldwise.data.features import Features, allocate
from foldwise.data.preprocessing.inputs import Inputs, SharedRows
from foldwise.engines.protocol import Engine, EngineWrapper, Job, Prediction, Predictor, Trained, Watcher

ROWS_AT_ONCE = 32


class Body(Protocol):
    """The part of a model that training cannot change and chance does not touch. It can be pickled."""

    description: str
    fingerprint: str
    """Of its weights."""

    def __call__(self, batch: Features) -> np.ndarray: ...


def run_body(body: Body, inputs: Inputs, rows: np.ndarray) -> Inputs:
    """The body's outputs for these rows, as inputs for the head."""
    outputs = np.empty(0)
    for first in range(0, len(rows), ROWS_AT_ONCE):
        batch = body(inputs.take(rows[first : first + ROWS_AT_ONCE]))
        if first == 0:
            outputs = allocate((len(rows), *batch.shape[1:]), batch.dtype)
        outputs[first : first + len(batch)] = batch
    return Inputs(SharedRows(outputs))


def for_head(job: Job, outputs: Inputs) -> Job:
    """The job with the body's outputs as its inputs."""
    return Job(job.fit, replace(job.data, inputs=outputs), label=job.label)


@dataclass(frozen=True, eq=False)
class BodyAndHead:
    """A predictor that runs the frozen body and then one fit's head."""

    body: Body
    head: Predictor

    def predict(self, inputs: Inputs, rows: np.ndarray) -> Prediction:
        # All the fold models are asked about the same rows, and share one pass of the body over them.
        memo, key = inputs.source.memo, (self.body.fingerprint, rows.tobytes())
        if key not in memo:
            memo[key] = run_body(self.body, inputs, rows)
        return self.head.predict(memo[key], np.arange(len(rows)))


class FrozenEngine(EngineWrapper):
    """Trains the head on the `outputs` that the body gave for every row."""

    def __init__(self, body: Body, outputs: Inputs, head: Engine) -> None:
        super().__init__(head)
        self.body, self._outputs = body, outputs
        model = f"{body.description}, frozen, then {head.model_info.model}"
        notes = (*head.model_info.notes, "the frozen part ran once for all fits")
        self.model_info = replace(head.model_info, model=model, is_linear=False, notes=notes)

    def train(self, jobs: Sequence[Job], watcher: Watcher) -> Iterator[Trained]:
        for trained in self._engine.train([for_head(job, self._outputs) for job in jobs], watcher):
            yield replace(trained, model=BodyAndHead(self.body, trained.model))

    def identity(self) -> Mapping[str, Any]:
        return {**super().identity(), "frozen weights": self.body.fingerprint}
