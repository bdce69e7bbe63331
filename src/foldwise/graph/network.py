"""A network as plain data: a chain of layers with their weights.

Samples are `(features,)`, `(length, channels)` or `(height, width, channels)`. A sequence is an image of
height one, so the same layers serve both.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

ActivationName = Literal[
    "relu", "leaky_relu", "elu", "selu", "gelu", "gelu_tanh", "silu", "mish", "tanh", "sigmoid", "softplus"
]


@dataclass(frozen=True, eq=False)
class Parameter:
    """An array of weights. The loss gains `l1 * sum(|w|) + l2 * sum(w²)`; `decay` is the optimiser's."""

    value: np.ndarray
    l1: float = 0.0
    l2: float = 0.0
    decay: float = 0.0
    trainable: bool = True


@dataclass(frozen=True)
class Window:
    """A patch that slides over an image. Pairs are (down, across)."""

    size: tuple[int, int]
    stride: tuple[int, int] = (1, 1)
    pad_before: tuple[int, int] = (0, 0)
    pad_after: tuple[int, int] = (0, 0)

    def places(self, height: int, width: int) -> tuple[int, int]:
        """How many positions the window takes along each axis."""
        down, across = (
            (length + self.pad_before[axis] + self.pad_after[axis] - self.size[axis]) // self.stride[axis] + 1
            for axis, length in enumerate((height, width))
        )
        return down, across


@dataclass(frozen=True, eq=False)
class Dense:
    weights: Parameter
    """(inputs, outputs)"""
    bias: Parameter | None


@dataclass(frozen=True, eq=False)
class Conv:
    weights: Parameter
    """(height, width, input channels, output channels)"""
    bias: Parameter | None
    window: Window


@dataclass(frozen=True, eq=False)
class BatchNorm:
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
    name: ActivationName
    alpha: float = 0.0
    """The negative slope of `leaky_relu`, or the negative limit of `elu`."""


@dataclass(frozen=True)
class Dropout:
    rate: float


@dataclass(frozen=True)
class Pool:
    """Padding takes no part in a maximum or an average."""

    kind: Literal["max", "average"]
    window: Window


@dataclass(frozen=True)
class Flatten:
    """Lays an image out in (height, width, channels) order."""


Layer = Dense | Conv | BatchNorm | Activation | Dropout | Pool | Flatten


def parameters_of(layer: Layer) -> dict[str, Parameter]:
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
        for layer in self.layers:
            yield from parameters_of(layer).values()

    def with_values(self, value_of: Callable[[Parameter], np.ndarray]) -> "Network":
        """The same network with other weights."""

        def refill(layer: Layer) -> Layer:
            filled: dict = {name: replace(p, value=value_of(p)) for name, p in parameters_of(layer).items()}
            return replace(layer, **filled) if filled else layer

        return replace(self, layers=tuple(map(refill, self.layers)))

    @property
    def is_linear(self) -> bool:
        """Whether it stacks weighted layers with nothing between them that bends."""
        weighted = sum(isinstance(layer, Dense | Conv) for layer in self.layers)
        return weighted > 1 and not any(isinstance(layer, Activation | Pool) for layer in self.layers)
