"""The compiled engine and its predictor, which drive the kernels through a workspace."""

import contextlib
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from importlib import import_module
from types import ModuleType
from typing import Any, Literal

import numpy as np

from foldwise.data.features import as_array, as_matrix
from foldwise.data.preprocessing.inputs import Inputs, SharedRows
from foldwise.data.task import Task
from foldwise.engines.compiled.policies import Supervisor
from foldwise.engines.history import check_losses, check_weights
from foldwise.engines.outputs import (
    OutputKind,
    compiled_output_kind,
    compiled_targets,
    interpret,
)
from foldwise.engines.protocol import Job, ModelInfo, Prediction, Settings, Trained, Untranslatable, Watcher
from foldwise.engines.seeding import call_with, seeded
from foldwise.errors import InputError
from foldwise.graph.description import describe_network, describe_training
from foldwise.graph.network import Network
from foldwise.graph.policies import Plateau, Stopping
from foldwise.graph.shapes import multiplications
from foldwise.graph.training import ModelSpec

SECONDS_BETWEEN_REPORTS = 0.2
FIRST_CALL_WORK = 1e9
"""Rows times weights times epochs in the first call, before the machine's speed is known."""
ROWS_FOR_UNTRAINED_LOSS = 64
GPU_WORK = 2e8
"""Multiplications in a batch. A step then takes a core 5 to 15 ms, several times a framework's overhead."""


def workspaces() -> ModuleType:
    """The workspace module, imported late: that loads or compiles the kernels, which other engines skip."""
    return import_module("foldwise.engines.compiled.workspace")


def leave_to_gpu_if_large(spec: ModelSpec, settings: Settings) -> None:
    """For a framework that has a GPU: raise Untranslatable if the choice is free and a batch is much work."""
    if settings.engine == "auto" and multiplications(spec.network) * spec.training.batch_size > GPU_WORK:
        raise Untranslatable("it is large, and there is a GPU")


@dataclass(frozen=True, eq=False)
class CompiledPredictor:
    """A trained network, which predicts on the kernels."""

    network: Network
    task: Task
    output_kind: OutputKind
    labels: np.ndarray
    flipped: bool = False
    """Whether its one output stands for the first of two classes."""

    def predict(self, inputs: Inputs, rows: np.ndarray) -> Prediction:
        outputs, _ = workspaces().Workspace(self.network, inputs).outputs(rows, Watcher().halt)
        return interpret(outputs, self.task, self.output_kind, self.flipped)


class CompiledEngine:
    """Trains the `ModelSpec` that `design` makes for each job."""

    concurrency: Literal["threads", "processes", "none"] = "threads"
    fits_at_once = 1

    def __init__(
        self,
        design: Callable[[Job], ModelSpec],
        sample: Job,
        name: str,
        shared_weights: bool,
        augment: Callable[..., Any] | None = None,
        example: ModelSpec | None = None,
    ) -> None:
        """`design` is called on the training threads. `example` is what it gives for `sample`, if known."""
        self._design, self._augment = design, augment
        self._example = spec = example or design(sample)
        self._example_fit = sample.fit
        loss = spec.training.loss
        workspaces()  # Here, where Ctrl-C can stop a compilation, and not on a training thread.
        self.model_bytes = sum(parameter.value.nbytes for parameter in spec.network.parameters())
        self.stopping_share = spec.training.stopping_share
        confidence: Any = "decision values" if loss.output_kind == "indicators" else "probabilities"
        self.model_info = ModelInfo(
            "compiled",
            f"{name} {describe_network(spec.network)}",
            describe_training(spec),
            shared_weights,
            spec.network.is_linear,
            confidence if sample.data.target.task.is_discrete else None,
            spec.training.epochs,
            doubt=loss.doubt,
        )

    def identity(self) -> dict[str, Any]:
        network, training = self._example.network, self._example.training
        deciding = tuple(p for p in training.policies if isinstance(p, Stopping | Plateau))
        return {
            "layers": network.with_values(lambda parameter: np.array(parameter.value.shape)).nodes(),
            "initial weights": [parameter.value for parameter in network.parameters()],
            "training settings": replace(training, schedule=None, momentum_schedule=None, policies=deciding),
            "schedule": training.schedule,
            "momentum schedule": training.momentum_schedule,
        }

    def train(self, jobs: Sequence[Job], watcher: Watcher) -> Iterator[Trained]:
        return (self._train(job, watcher) for job in jobs)

    def _train(self, job: Job, watcher: Watcher) -> Trained:
        fit, data, first = job.fit, job.data, self._example_fit
        is_example = (fit.plan, fit.seed) == (first.plan, first.seed) and np.array_equal(
            fit.train, first.train
        )
        spec = self._example if is_example else self._design(job)
        network, training = spec.network, spec.training
        inputs = data.inputs
        if self._augment:  # Augmented rows are this fit's alone, so it needs a copy to write them in.
            inputs = Inputs(SharedRows(_floats(inputs.take(np.arange(len(inputs))))))
        targets = partial(compiled_targets, training.loss, data.target)
        workspace = workspaces().TrainingWorkspace(network, training, fit, inputs, targets, data.weights)
        spread_out = fit.train[:: max(1, len(fit.train) // ROWS_FOR_UNTRAINED_LOSS)]
        _, untrained_loss = workspace.outputs(spread_out, watcher.halt)

        epochs = FIRST_CALL_WORK / (len(fit.train) * sum(p.value.size for p in network.parameters()))
        with contextlib.closing(Supervisor(training, workspace, job)) as supervisor:
            while not workspace.finished:
                if self._augment:
                    epochs, done = 1, len(workspace.history)
                    _augment_rows(self._augment, job, inputs.source.matrix, training.batch_size, done)
                started, epochs = time.perf_counter(), max(1, int(epochs))
                supervisor.train(epochs, watcher.halt)
                epochs *= SECONDS_BETWEEN_REPORTS / (time.perf_counter() - started)
                watcher.stop_if_halted()
                check_losses(fit, workspace.history[:, 0], untrained_loss, workspace.finished)
                watcher.epochs_done(fit, workspace.history)

        outputs = workspace.test_outputs
        if (kept_epoch := supervisor.restore_best()) is not None:
            outputs, _ = workspace.outputs(fit.test, watcher.halt)
            watcher.stop_if_halted()
        trained = workspace.trained_network()
        check_weights(fit, len(workspace.history), _largest_weight(network), _largest_weight(trained))
        output_kind = compiled_output_kind(training.loss)
        model = CompiledPredictor(
            trained, data.target.task, output_kind, data.target.labels, training.loss.flipped
        )
        prediction = interpret(outputs, model.task, output_kind, model.flipped)
        return Trained(model, prediction, workspace.history.copy(), kept_epoch)


def _largest_weight(network: Network) -> float:
    """The largest trainable weight. Running statistics follow the scale of the data, and do not count."""
    return float(np.max([np.abs(p.value).max() for p in network.parameters() if p.trainable]))


def _floats(features: Any) -> np.ndarray:
    return as_matrix(features).astype(np.float32)


def _augment_rows(
    augment: Callable[..., Any], job: Job, matrix: np.ndarray, batch_size: int, epoch: int
) -> None:
    """Overwrite the fit's training rows with this epoch's versions of them."""
    rng = np.random.default_rng([job.fit.seed, epoch])
    shuffled = rng.permutation(job.fit.train)
    with seeded(int(rng.integers(1 << 31))):
        for rows in np.array_split(shuffled, -(-len(shuffled) // batch_size)):
            batch = call_with(augment, job.data.inputs.take(rows), rng=rng)
            batch = _floats(batch if isinstance(batch, list | dict) else as_array(batch))
            if batch.shape != (len(rows), matrix.shape[1]):
                raise InputError("augment must return a batch of the shape that it was given.")
            matrix[rows] = batch
