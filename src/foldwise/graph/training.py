"""How a network is trained, as plain data. Each switch marks a point on which frameworks differ."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from foldwise.graph.network import Network


@dataclass(frozen=True)
class Loss:
    """A loss function. A row's loss is averaged over its outputs, times its weight and `scale`."""

    name: Literal["softmax", "sigmoid", "squared", "absolute", "huber"]
    """The first two are cross-entropies, taken from logits."""
    scale: float = 1.0
    huber_delta: float = 1.0
    label_smoothing: float = 0.0
    clip: float = 0.0
    """Probabilities are held this far from 0 and 1, and beyond that have no gradient."""
    divide_by_weights: bool = False
    """Whether a batch's loss is divided by its total weight instead of its number of rows."""
    divide_penalty: bool = False
    """Whether the L1 and L2 penalties are divided likewise."""


@dataclass(frozen=True)
class Optimizer:
    """An update rule. With gradient g, rate r and step t:

    sgd      m ← momentum·m + g                  w ← w − r·m, or w − r·(g + momentum·m) for Nesterov
    adam     m, v ← running means of g and g²    w ← w − r·m̂ / (√v̂ + ε)
    rmsprop  v ← running mean of g²              as sgd, with g / (√v + ε) in place of g
    """

    name: Literal["sgd", "adam", "rmsprop"]
    learning_rate: float
    momentum: float = 0.0
    """Adam's β₁."""
    square_momentum: float = 0.999
    """Adam's β₂, RMSprop's ρ."""
    epsilon: float = 1e-7
    nesterov: bool = False
    rate_in_momentum: bool = False
    """Whether m gathers r·g, so that a new rate takes effect gradually."""
    early_epsilon: bool = False
    """Whether Adam adds ε before correcting the bias of v, and RMSprop before taking the root."""
    decoupled_decay: bool = True
    """Whether decay shrinks w by r·decay·w directly (AdamW) or adds decay·w to g."""

    @property
    def is_plain_sgd(self) -> bool:
        """Whether a step is nothing but the gradient times the rate."""
        return self.name == "sgd" and not self.momentum


Schedule = Callable[[np.ndarray, int, int], np.ndarray]
"""(steps counted from 0, steps per epoch, epochs) → the factor on the learning rate at each step."""


@dataclass(frozen=True)
class Stopping:
    """Stop once `patience` epochs in a row have failed to beat the best by more than `min_gain`."""

    patience: int
    watch: Literal["stop_loss", "stop_accuracy", "loss"] = "stop_loss"
    min_gain: float = 0.0
    restore_best: bool = True
    share: float = 0.15
    """The part of the training rows that is set aside to decide on."""


@dataclass(frozen=True)
class Training:
    """A loss, an optimiser, and the batches and epochs that they run for."""

    loss: Loss
    optimizer: Optimizer
    epochs: int
    batch_size: int
    schedule: Schedule | None = None
    stopping: Stopping | None = None
    shuffle: bool = True
    join_last_row: bool = False
    """Whether a last batch of one row, which has no variance to normalise by, joins the batch before."""

    def batches(self, rows: int) -> int:
        """Steps per epoch."""
        joined = self.join_last_row and rows > self.batch_size > 1 and rows % self.batch_size == 1
        return -(-rows // self.batch_size) - joined


@dataclass(frozen=True, eq=False)
class ModelSpec:
    """A network with its training: all that the compiled engine needs to know of one fit's model."""

    network: Network
    training: Training
