"""A network as plain data: a chain of layers with their weights.

Samples are `(features,)`, `(length, channels)` or `(height, width, channels)`. A sequence is an image of
height one, so the same layers serve both. `graph.shapes` has each layer's shape rule.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

ActivationName = Literal[
    "relu", "leaky_relu", "elu", "selu", "gelu", "gelu_tanh", "silu", "mish", "tanh", "sigmoid", "softplus"
]


@dataclass(frozen=True)
class Constraint:
    """What is done to a parameter after each step.

    non_negative  w ← max(w, 0)
    norm          w ← w · (rate · clip(‖w‖, low, high) + (1 − rate) · ‖w‖) / (ε + ‖w‖)
    """

    kind: Literal["non_negative", "norm"]
    axes: tuple[int, ...] = ()
    """Those that the norm runs over, counted from the end."""
    low: float = 0.0
    high: float = 0.0
    rate: float = 1.0
    epsilon: float = 0.0


@dataclass(frozen=True, eq=False)
class Parameter:
    """An array of weights. The loss gains `l1 * sum(|w|) + l2 * sum(w²)`; `decay` is the optimiser's."""

    value: np.ndarray
    l1: float = 0.0
    l2: float = 0.0
    decay: float = 0.0
    trainable: bool = True
    group: int = 0
    """Which of the optimiser's learning rates it takes."""
    constraint: Constraint | None = None


@dataclass(frozen=True)
class Window:
    """A patch that slides over an image. Pairs are (down, across)."""

    size: tuple[int, int]
    stride: tuple[int, int] = (1, 1)
    pad_before: tuple[int, int] = (0, 0)
    pad_after: tuple[int, int] = (0, 0)


@dataclass(frozen=True, eq=False)
class Dense:
    """y = x·W + b, on plain features."""

    weights: Parameter
    """(inputs, outputs)"""
    bias: Parameter | None


@dataclass(frozen=True, eq=False)
class Conv:
    """A dense layer applied to each position of a window."""

    weights: Parameter
    """(height, width, input channels, output channels)"""
    bias: Parameter | None
    window: Window


@dataclass(frozen=True, eq=False)
class BatchNorm:
    """y = scale · (x − mean) / √(variance + ε) + shift, for each channel."""

    scale: Parameter
    shift: Parameter
    mean: Parameter
    variance: Parameter
    momentum: float
    """The share of the running statistics that a batch leaves in place."""
    epsilon: float
    unbiased: bool = False
    """Whether the running variance tracks the batch variance with n − 1 as its divisor."""
    frozen: bool = False
    """Whether training, too, uses the running statistics and leaves them alone."""


@dataclass(frozen=True)
class Activation:
    """A function applied to each value."""

    name: ActivationName
    alpha: float = 0.0
    """The negative slope of `leaky_relu`, or the negative limit of `elu`."""


@dataclass(frozen=True)
class Dropout:
    """In training, zeroes each value with probability `rate` and scales up the rest."""

    rate: float


@dataclass(frozen=True)
class Pool:
    """The maximum or average in each position of a window. Padding takes no part in either."""

    kind: Literal["max", "average"]
    window: Window


@dataclass(frozen=True)
class Flatten:
    """Lays an image out in (height, width, channels) order."""


Layer = Dense | Conv | BatchNorm | Activation | Dropout | Pool | Flatten


def parameters_of(layer: Layer) -> dict[str, Parameter]:
    """A layer's parameters, by the name of their field."""
    return {name: value for name, value in vars(layer).items() if isinstance(value, Parameter)}


@dataclass(frozen=True, eq=False)
class Network:
    """Layers up to the logits or predicted values: a final softmax or sigmoid belongs to the loss."""

    input_shape: tuple[int, ...]
    """Channels last."""
    layers: tuple[Layer, ...]
    channels_first: bool = False
    """Whether the data stores each sample with its channels first instead."""

    def parameters(self) -> Iterator[Parameter]:
        """Every layer's parameters in order, with the running statistics."""
        for layer in self.layers:
            yield from parameters_of(layer).values()

    @property
    def weighted_layers(self) -> list[Dense | Conv]:
        """The layers that have a matrix of weights."""
        return [layer for layer in self.layers if isinstance(layer, Dense | Conv)]

    def with_values(self, value_of: Callable[[Parameter], np.ndarray]) -> "Network":
        """The same network with other weights."""

        def refill(layer: Layer) -> Layer:
            filled: dict = {name: replace(p, value=value_of(p)) for name, p in parameters_of(layer).items()}
            return replace(layer, **filled) if filled else layer

        return replace(self, layers=tuple(map(refill, self.layers)))

    @property
    def is_linear(self) -> bool:
        """Whether it has several weighted layers but no activation or pooling."""
        is_affine = not any(isinstance(layer, Activation | Pool) for layer in self.layers)
        return is_affine and len(self.weighted_layers) > 1
