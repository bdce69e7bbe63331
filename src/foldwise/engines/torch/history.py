"""Scoring a fit after each epoch, and keeping the weights that it ends with."""

import copy
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from torch.nn.parameter import is_lazy

from foldwise.engines.history import EpochLog, check_weights
from foldwise.engines.protocol import Settings, Trained, Watcher
from foldwise.engines.torch.batches import DeviceRows
from foldwise.engines.torch.environment import CPU
from foldwise.engines.torch.model import Learner, tensors_of
from foldwise.engines.torch.predictor import SCORING_BATCHES, predictor_of

Forward = Callable[[Tensor], tuple[Tensor, Tensor]]
"""Row numbers → the loss and the outputs. For a stack of fits, each has the fits as an extra first axis."""


class BatchTotals:
    """Gathers the batches of one pass over some rows, without waiting for the device."""

    def __init__(self, learner: Learner, data: DeviceRows) -> None:
        self._objective, self._data = learner.objective, data
        self._losses: list[Tensor] = []
        self._outputs: list[Tensor] = []

    def add(self, loss: Tensor, outputs: Tensor) -> None:
        """Note one batch."""
        self._losses.append(loss.detach())
        self._outputs.append(outputs.detach())

    def outputs(self) -> Tensor:
        """The outputs of all the batches so far."""
        return torch.cat(self._outputs, -2)

    def only(self, fits: Tensor) -> "BatchTotals":
        """The totals of these fits of a stack, whose batches so far were all of one size."""
        part = copy.copy(self)
        part._losses, part._outputs = [], []
        if self._losses:
            losses = torch.stack(self._losses, -1)[fits]
            part.add(losses.sum(-1) if self._objective.is_summed else losses.mean(-1), self.outputs()[fits])
        return part

    def figures(self, numbers: Tensor) -> np.ndarray:
        """The loss per row and the accuracy, along the last axis."""
        sizes = [1 if self._objective.is_summed else outputs.shape[-2] for outputs in self._outputs]
        loss = torch.stack(self._losses, -1).cpu().double().numpy() @ sizes / numbers.shape[-1]
        if not self._objective.task.is_discrete:
            return np.stack([loss, loss * np.nan], -1)
        right = self._objective.are_right(self.outputs(), self._data.targets(numbers)).cpu().numpy()
        weights = self._data.weights(numbers)
        counts = np.ones(right.shape) if weights is None else weights.cpu().double().numpy()
        return np.stack([loss, (right * counts).sum(-1) / np.maximum(counts.sum(-1), 1e-300)], -1)


def score(learner: Learner, data: DeviceRows, forward: Forward, numbers: Tensor) -> tuple[np.ndarray, Tensor]:
    """The figures and the outputs for these rows, in evaluation mode."""
    learner.set_training(False)
    totals = BatchTotals(learner, data)
    # The user's own loss may be a sum or mix the rows, and then depends on the size of the batch.
    batches = SCORING_BATCHES if learner.objective.is_stock else 1
    with torch.no_grad():
        for some in numbers.split(batches * learner.batch_size, -1):
            totals.add(*forward(some))
    return totals.figures(numbers), totals.outputs()


class FitState:
    """One fit's order of rows, history and best weights, whether it trains alone or in a stack."""

    def __init__(self, learner: Learner, settings: Settings, watcher: Watcher, untrained_loss: float) -> None:
        self.learner, self.fit, self._shuffle = learner, learner.job.fit, settings.shuffle
        self.log = EpochLog(self.fit, watcher, untrained_loss, learner.epochs, settings.patience)
        self._rng = np.random.default_rng(self.fit.seed)
        self._largest_before = largest_weight(learner.module)
        self._outputs = torch.empty(0)
        self._kept: dict[str, Tensor] = {}

    def next_order(self) -> np.ndarray:
        """The training rows in the next epoch's order."""
        return self._rng.permutation(self.fit.train) if self._shuffle else self.fit.train

    def end_epoch(
        self, scores: dict[str, np.ndarray], outputs: Tensor, tensors: Callable[[], dict[str, Tensor]]
    ) -> dict[str, float]:
        """Log an epoch, keep its outputs and tensors if the fit would end with them, and return its figures.

        `scores` has the loss and accuracy of each set of rows, under its prefix in the history.
        """
        figures = {
            prefix + name: float(value)
            for prefix, pair in scores.items()
            for name, value in zip(("loss", "accuracy"), pair, strict=True)
        }
        if self.log.add(**figures) or (self.log.finished and self.log.kept_epoch is None):
            self._outputs, self._kept = outputs, {name: t.detach().clone() for name, t in tensors().items()}
        return figures

    def finish(self) -> Trained:
        """Restore the kept weights, and return the trained model on the CPU."""
        module = self.learner.module
        with torch.no_grad():
            for name, tensor in tensors_of(module).items():
                tensor.copy_(self._kept[name])
        module.zero_grad()
        module.to(CPU)
        check_weights(self.fit, self.log.epochs, self._largest_before, largest_weight(module))
        model = predictor_of(self.learner)
        return Trained(model, model.interpret(self._outputs), self.log.history.copy(), self.log.kept_epoch)


def largest_weight(module: torch.nn.Module) -> float:
    """The size of the largest weight that trains."""
    weights = [p.detach() for p in module.parameters() if p.requires_grad and not is_lazy(p) and p.numel()]
    return float(torch.stack([p.abs().max().float() for p in weights]).max()) if weights else 0.0


def untrained_loss_rows(learner: Learner) -> np.ndarray:
    """The rows on which the loss is taken before training, to judge divergence by."""
    return learner.spread_rows(2 * learner.batch_size)
