"""The training loop of one fit."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from foldwise.engines.protocol import Settings, Trained, Watcher
from foldwise.engines.torch.batches import Batch, DeviceRows, augmented
from foldwise.engines.torch.calls import main_output
from foldwise.engines.torch.environment import CPU
from foldwise.engines.torch.hidden_state import find_hook
from foldwise.engines.torch.history import BatchTotals, FitState, score, untrained_loss_rows
from foldwise.engines.torch.losses import Objective
from foldwise.engines.torch.model import Learner, tensors_of
from foldwise.engines.torch.optimizers import FUSABLE, fuse

Pass = Callable[[Batch], tuple[Tensor, Tensor]]
"""A batch → its loss and outputs."""


def train_fit(learner: Learner, settings: Settings, watcher: Watcher) -> Trained:
    """Train the learner for all its epochs, or until it stops early."""
    module, convention, fit = learner.module, learner.convention, learner.job.fit
    data, rng = DeviceRows([learner]), np.random.default_rng([fit.seed, 1])
    trained = [parameter for parameter in learner.parameters if parameter in learner.trainable]
    _speed_up(learner)

    def forward(objective: Objective, batch: Batch) -> tuple[Tensor, Tensor]:
        inputs, targets, weights = batch
        watcher.stop_if_halted()
        returned = convention.call(module, inputs)
        return objective(returned, targets, weights), main_output(returned, targets.shape[0])

    def backward(batch: Batch) -> tuple[Tensor, Tensor]:
        for parameter in learner.parameters:
            parameter.grad = None
        loss, outputs = forward(learner.objective, batch)
        loss.backward()
        learner.clipping.apply(trained)
        return loss, outputs

    def scored(rows: np.ndarray) -> tuple[np.ndarray, Tensor]:
        objective, numbers = learner.objective.for_scoring(module), data.numbers(rows)
        return score(learner, data, lambda some: forward(objective, data.batch(some)), numbers)

    (untrained_loss, _), _ = scored(untrained_loss_rows(learner))
    state, step = FitState(learner, settings, watcher, untrained_loss), _step_function(learner, backward)
    sizes = [learner.batch_size] * (learner.steps_per_epoch - 1)
    sizes.append(len(fit.train) - sum(sizes))
    while not state.log.finished:
        learner.set_training(True)
        order, totals = data.numbers(state.next_order()), BatchTotals(learner, data)
        for batch in data.batches(order, sizes):
            if settings.augment:
                batch = augmented(settings.augment, convention, batch[0], rng), *batch[1:]
            totals.add(*step(batch))
            learner.schedule.after_batch()
        scores = {"": totals.figures(order)}
        scores["val_"], outputs = scored(fit.test)
        if len(fit.stop):
            scores["stop_"], _ = scored(fit.stop)
        learner.schedule.after_epoch(state.end_epoch(scores, outputs, lambda: tensors_of(module)))
    return state.finish()


def _step_function(learner: Learner, backward: Pass) -> Pass:
    """A function that trains on a batch, and returns its loss and outputs before the step."""
    optimizer: Any = learner.optimizer
    step, method = optimizer.step, type(optimizer).step
    if type(optimizer) in FUSABLE and not find_hook(learner) and getattr(method, "hooked", False):
        # The outer wrapper only runs hooks and labels profiles, and takes a tenth of a small model's time.
        step = functools.partial(method.__wrapped__, optimizer)
    closure = inspect.signature(method).parameters.get("closure")
    needs_closure = closure is not None and closure.default is closure.empty

    def train(batch: Batch) -> tuple[Tensor, Tensor]:
        # L-BFGS makes its own first pass, and another would move BatchNorm's statistics again.
        passes = [] if isinstance(optimizer, torch.optim.LBFGS) else [backward(batch)]

        def evaluate() -> Tensor:
            passes.append(backward(batch))
            return passes[-1][0]

        step(*[evaluate] * needs_closure)
        return passes[0]

    return train


def _speed_up(learner: Learner) -> None:
    """Choose the fastest optimiser implementation and memory layout that give the same result."""
    module = learner.module
    if not any(getattr(part, "sparse", False) for part in module.modules()):
        fuse(learner.optimizer)
    kernels = [part.weight for part in module.modules() if type(part) is nn.Conv2d]
    if learner.device != CPU or not kernels or learner.optimizer.state:
        return
    # A CPU convolves faster with the channels last in memory, but a module that uses `view` cannot have that.
    for layout in torch.channels_last, torch.contiguous_format:
        for kernel in kernels:
            kernel.data = kernel.data.to(memory_format=layout)
        try:
            torch.autograd.grad(main_output(learner.run(), 1).sum(), learner.used, allow_unused=True)
            return
        except RuntimeError:
            continue
