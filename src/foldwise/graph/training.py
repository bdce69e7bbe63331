"""How a network is trained, as plain data. Each switch marks a point on which frameworks differ."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from foldwise.graph.network import Network
from foldwise.graph.policies import STOPPING_SHARE, Checkpoint, Figure, Log, Policy, Stopping

OutputKind = Literal["logits", "independent_logits", "probabilities", "log_probabilities", "indicators"]
"""What a classifier outputs. Independent logits each pass through a sigmoid, not through one softmax.

Indicators are unbounded estimates of each class's 0 or 1, so that one half divides them.
"""


@dataclass(frozen=True)
class Loss:
    """A loss function. A row's loss is averaged over its outputs, times its weight and `scale`."""

    name: Literal["softmax", "sigmoid", "squared", "absolute", "huber", "traced"]
    """The first two are cross-entropies: over all the outputs, and for each. The last is `network`."""
    scale: float = 1.0
    huber_delta: float = 1.0
    label_smoothing: float = 0.0
    clip: float = 0.0
    """Probabilities are held this far from 0 and 1, and beyond that have no gradient."""
    divide_by_weights: bool = False
    """Whether a batch's loss is divided by its total weight instead of its number of rows."""
    divide_penalty: bool = False
    """Whether the L1 and L2 penalties are divided likewise."""
    summed: bool = False
    """Whether a batch's loss is not divided at all."""
    batchwise: bool = False
    """Whether the history always has the mean loss of a batch of the training size, and not that of a row."""
    class_weights: tuple[float, ...] = ()
    """A factor for each output's term. With class codes, a batch is divided by its rows' factors."""
    positive_weights: tuple[float, ...] = ()
    """For "sigmoid", a further factor on each output's positive term."""
    from_probabilities: bool = False
    """Whether a cross-entropy gets probabilities, not logits. "softmax" scales them to a sum of 1."""
    saturates: bool = False
    """Whether "sigmoid" goes by way of a float32 probability. At 0 or 1 it costs 100 and has no slope."""
    output_kind: OutputKind | None = None
    """What a classifier's network outputs, unless that is the logits of this cross-entropy."""
    picks_one: bool = False
    """Whether a row is right if its largest output is, and not only if each is. So it is for "softmax"."""
    flipped: bool = False
    """Whether a single output stands for the first of two classes."""
    network: Network | None = None
    """It reads the outputs and the targets, and gives the row's loss."""
    takes_codes: bool = False
    """Whether its targets are class codes."""
    doubt: str | None = None
    """Why the loss may not be the one that the user meant, as a finding's message."""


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
    group_rates: tuple[float, ...] = ()
    """The rates of the parameters' groups from 1 on. A group without one takes `learning_rate`."""
    clip_value: float = 0.0
    """The largest element of a gradient, which includes the penalties but not the decay. Zero is no limit."""
    clip_each_norm: float = 0.0
    """The largest norm of each parameter's gradient, after that."""
    clip_norm: float = 0.0
    """The largest norm of all the gradients together, after that."""
    clip_epsilon: float = 0.0
    """What is added to a norm before the limit is divided by it."""

    @property
    def clips(self) -> bool:
        """Whether gradients have any limit."""
        return bool(self.clip_value or self.clip_each_norm or self.clip_norm)

    @property
    def is_plain_sgd(self) -> bool:
        """Whether a step is nothing but the gradient times the rate."""
        return self.name == "sgd" and not self.momentum and not self.clips


Schedule = Callable[[np.ndarray, int, int], np.ndarray]
"""(steps counted from 0, steps per epoch, epochs) → the factor on the learning rate at each step.

It may give a column for each group of parameters.
"""


@dataclass(frozen=True)
class Training:
    """A loss, an optimiser, and the batches and epochs that they run for."""

    loss: Loss
    optimizer: Optimizer
    epochs: int
    batch_size: int
    schedule: Schedule | None = None
    policies: tuple[Policy, ...] = ()
    shuffle: bool = True
    join_last_row: bool = False
    """Whether a last batch of one row, which has no variance to normalise by, joins the batch before."""
    stopping_share: float = 0.0
    """The part of the training rows that is set aside for the policies to decide on."""
    momentum_schedule: Schedule | None = None
    """It gives the momentum itself, not a factor."""

    def with_patience(self, patience: int | None) -> "Training":
        """The same training with the usual early stopping, whose choice of weights overrules any other."""
        if not patience:
            return self
        return replace(self, policies=(*self.policies, Stopping(patience)), stopping_share=STOPPING_SHARE)

    @property
    def measured_rows(self) -> set[str]:
        """The rows whose outputs a policy needs: of "train" and "stop"."""
        figures: list[Figure | None] = []
        for policy in self.policies:
            if monitor := getattr(policy, "monitor", None):
                figures.append(monitor.figure)
            if isinstance(policy, Checkpoint | Log):
                figures += policy.figures.values()
        return {figure.rows for figure in figures if figure and callable(figure.measure)}

    def batches(self, rows: int) -> int:
        """Steps per epoch."""
        joined = self.join_last_row and rows > self.batch_size > 1 and rows % self.batch_size == 1
        return -(-rows // self.batch_size) - joined


@dataclass(frozen=True, eq=False)
class ModelSpec:
    """A network with its training: all that the compiled engine needs to know of one fit's model."""

    network: Network
    training: Training
