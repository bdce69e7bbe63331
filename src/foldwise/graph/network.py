"""A network as plain data: a graph of layers with their weights.

Every value is `(height, width, channels)` for each sample. A sequence is an image of height one, and plain
features are a single pixel, so the same layers serve all three. A value that is computed from parameters
alone is shared by the samples. `graph.shapes` has each layer's shape rule.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self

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
class Origin:
    """The framework's tensor that a parameter holds, perhaps in another order."""

    name: str
    shape: tuple[int, ...]
    rows: np.ndarray
    columns: np.ndarray
    """The parameter's element (i, j) is at `rows[i] + columns[j]` in the flattened tensor."""

    def take(self, tensor: np.ndarray) -> np.ndarray:
        """The tensor's values in the parameter's shape and order."""
        return tensor.take(self.rows[..., None] + self.columns)

    def restore(self, value: np.ndarray) -> np.ndarray:
        """The parameter's values in the tensor's shape and order."""
        tensor = np.empty(self.shape, value.dtype)
        tensor.put(self.rows[..., None] + self.columns, value)
        return tensor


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
    origin: Origin | None = None


Operand = Parameter | int
"""A parameter, or a value by its number: 0 is the input, and i is what the i-th layer gives."""


@dataclass(frozen=True)
class Window:
    """A patch that slides over an image. Pairs are (down, across)."""

    size: tuple[int, int]
    stride: tuple[int, int] = (1, 1)
    pad_before: tuple[int, int] = (0, 0)
    pad_after: tuple[int, int] = (0, 0)
    dilation: tuple[int, int] = (1, 1)


@dataclass(frozen=True, eq=False)
class Dense:
    """y = x·W + b, for each pixel."""

    weights: Operand
    """(inputs, outputs)"""
    bias: Operand | None


@dataclass(frozen=True, eq=False)
class Conv:
    """A dense layer applied to each position of a window."""

    weights: Operand
    """(height, width, input channels, output channels)"""
    bias: Operand | None
    window: Window


@dataclass(frozen=True, eq=False)
class Depthwise:
    """A convolution of each channel by itself."""

    weights: Operand
    """(height, width, channels)"""
    bias: Operand | None
    window: Window


@dataclass(frozen=True, eq=False)
class Embedding:
    """The row of `weights` for each number of a single pixel, as a sequence."""

    weights: Operand
    frozen_row: int = -1
    """A row that gets no gradient."""


@dataclass(frozen=True, eq=False)
class Recurrent:
    """A recurrent layer over a sequence. It gives the state after each step, and under it an LSTM's cell.

    It reads the sequence; then the first state (and cell), if `has_state`; then, if `has_mask`, a number
    for each step, where 0 leaves the state as it is; then, if `has_factors`, what each gate multiplies x by
    and what it multiplies h by, at every step, which get no gradient. With gates a = x·W + b + h·U + d,
    the sigmoid s and the activation f:

    simple  h ← f(a₀)
    gru     r, z = s(a₀), s(a₁)    h ← z·h + (1 − z)·f(x·W₂ + b₂ + r·(h·U₂ + d₂))
    lstm    c ← s(a₁)·c + s(a₀)·f(a₂)    h ← s(a₃)·f(c)
    """

    cell: Literal["simple", "gru", "lstm"]
    weights: Operand
    """(gates, inputs, units)"""
    recurrent_weights: Operand
    """(gates, units, units)"""
    bias: Operand | None
    """(gates, units)"""
    recurrent_bias: Operand | None
    activation: Literal["tanh", "relu"] = "tanh"
    reverse: bool = False
    """Whether it goes from the last step to the first. Each state still stands at its step."""
    has_state: bool = False
    has_mask: bool = False
    has_factors: bool = False


GATES = {"simple": 1, "gru": 3, "lstm": 4}


@dataclass(frozen=True, eq=False)
class LayerNorm:
    """y = scale · (x − mean) / √(variance + ε) + shift, over the channels of each pixel."""

    scale: Operand
    shift: Operand
    epsilon: float
    centered: bool = True
    """If not, the mean is taken to be zero, as in RMS normalisation."""


@dataclass(frozen=True, eq=False)
class BatchNorm:
    """y = scale · (x − mean) / √(variance + ε) + shift, for each channel."""

    scale: Operand
    shift: Operand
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
class Noise:
    """In training, adds Gaussian noise whose standard deviation is `rate`."""

    rate: float


@dataclass(frozen=True)
class Pool:
    """The maximum or average in each position of a window. Padding takes no part in either."""

    kind: Literal["max", "average"]
    window: Window


@dataclass(frozen=True)
class Flatten:
    """Lays an image out in (height, width, channels) order."""


@dataclass(frozen=True, eq=False)
class Gather:
    """Picks values from its sources. Reshaping, slicing, joining, padding and broadcasting are all this."""

    indices: np.ndarray
    """For each value that it gives, a position in the sources, flattened and joined, or −1 for zero."""
    per_sample: bool = True
    """Whether each sample gets a copy, even if the sources are shared."""


UnaryName = Literal[
    "affine", "clip", "power", "exp", "log", "sqrt", "abs", "truncate", "stop_gradient", "sine"
]
BinaryName = Literal["add", "subtract", "multiply", "divide", "maximum", "mask", "greater", "equal"]


@dataclass(frozen=True)
class Unary:
    """Arithmetic on each value.

    `affine` is alpha·x + beta, `clip` keeps x between the two, `power` is x^alpha, and
    `sine` is sin(x + alpha·π).
    """

    name: UnaryName
    alpha: float = 0.0
    beta: float = 0.0


@dataclass(frozen=True)
class Binary:
    """Arithmetic on two values of one shape. Comparisons give 1 or 0, and `mask` is a where b is not 0."""

    name: BinaryName


@dataclass(frozen=True)
class Reduce:
    """The sum or maximum along an axis, times `factor`."""

    name: Literal["sum", "max", "first_max"]
    """Equal maxima share the gradient of `max`, and the first of them gets that of `first_max`."""
    axis: Literal["width", "channels"]
    factor: float = 1.0


@dataclass(frozen=True)
class BatchSum:
    """The sum or mean of a batch's samples, which they share. Only a loss has it."""

    is_mean: bool


@dataclass(frozen=True)
class Softmax:
    """The softmax over the channels of each pixel, or its logarithm."""

    log: bool = False
    safe: bool = False
    """Whether it gives zeros, and not NaN, where every value is −∞."""


@dataclass(frozen=True)
class Product:
    """factor · a·b, for the (width, channels) matrices on each line of two images."""

    transposed: bool = False
    """Whether b is given transposed."""
    factor: float = 1.0


@dataclass(frozen=True)
class Targets:
    """The row's targets, which only a loss has. It reads no source."""

    width: int


Weighted = Dense | Conv | Depthwise | Embedding | Recurrent
Layer = (
    Weighted | LayerNorm | BatchNorm | Activation | Dropout | Noise | Pool | Flatten
    | Gather | Unary | Binary | Reduce | BatchSum | Softmax | Product | Targets
)  # fmt: skip

_WEIGHTS = "weights", "recurrent_weights", "bias", "recurrent_bias", "scale", "shift", "mean", "variance"


def weights_of(layer: Layer) -> dict[str, Operand]:
    """The operands that a layer has as fields, by name."""
    return {name: value for name, value in vars(layer).items() if name in _WEIGHTS and value is not None}


@dataclass(frozen=True, eq=False)
class Network:
    """Layers up to the logits or predicted values: a final softmax or sigmoid belongs to the loss."""

    input_shape: tuple[int, ...]
    """Channels last. Several inputs lie side by side in one row."""
    layers: tuple[Layer, ...]
    channels_first: bool = False
    """Whether the data stores each sample with its channels first instead."""
    sources: tuple[tuple[Operand, ...], ...] = field(default=(), kw_only=True)
    """What each layer reads. If this is empty, each reads the one before."""
    given_as: tuple[Any, list[str]] | None = field(default=None, kw_only=True)
    """The shapes and types of the framework's inputs, with which its model can be built again."""

    def nodes(self) -> list[tuple[Layer, tuple[Operand, ...]]]:
        """Each layer with what it reads."""
        sources = self.sources or [(number,) for number in range(len(self.layers))]
        return list(zip(self.layers, sources, strict=True))

    def operands(self) -> Iterator[Operand]:
        """Every use of a value or parameter, in order."""
        for layer, sources in self.nodes():
            yield from sources
            yield from weights_of(layer).values()

    def parameters(self) -> list[Parameter]:
        """Each parameter once, in order of use, with the running statistics and constants."""
        return [operand for operand in dict.fromkeys(self.operands()) if isinstance(operand, Parameter)]

    def with_operands(self, change: Callable[[Operand], Operand]) -> Self:
        """The same layers, each reading what `change` makes of its operands."""

        def changed(layer: Layer) -> Layer:
            weights: dict = {name: change(operand) for name, operand in weights_of(layer).items()}
            return replace(layer, **weights) if weights else layer

        sources = tuple(tuple(map(change, each)) for each in self.sources)
        return replace(self, layers=tuple(map(changed, self.layers)), sources=sources)

    def with_values(self, value_of: Callable[[Parameter], np.ndarray]) -> Self:
        """The same network with other weights."""
        new: dict[Operand, Operand] = {p: replace(p, value=value_of(p)) for p in self.parameters()}
        return self.with_operands(lambda operand: new.get(operand, operand))

    def followed_by(self, other: "Network") -> "Network":
        """One network in which `other` reads what this one gives."""
        count = len(self.layers)
        later = replace(other, sources=tuple(sources for _, sources in other.nodes()))
        later = later.with_operands(lambda operand: operand + count if isinstance(operand, int) else operand)
        sources = tuple(sources for _, sources in self.nodes()) + later.sources
        return Network(self.input_shape, self.layers + later.layers, self.channels_first, sources=sources)

    @property
    def ending(self) -> Literal["scores", "softmax", "log_softmax", "sigmoid"]:
        """The function that its last layer applies, if that is one which a cross-entropy can take over."""
        match self.nodes()[-1:]:
            case [(Softmax(log=log, safe=False), (source,))] if source == len(self.layers) - 1:
                return "log_softmax" if log else "softmax"
            case [(Activation(name="sigmoid"), (source,))] if source == len(self.layers) - 1:
                return "sigmoid"
        return "scores"

    def without_last_layer(self) -> Self:
        """The network up to its last layer, which must read the one before."""
        return replace(self, layers=self.layers[:-1], sources=self.sources[:-1])

    @property
    def is_linear(self) -> bool:
        """Whether it has several weighted layers and nothing that bends their product."""
        affine = Dense | Conv | Depthwise | BatchNorm | Dropout | Flatten | Gather
        weights = {layer.weights for layer in self.layers if isinstance(layer, Weighted)}
        matrices = sum(isinstance(operand, Parameter) for operand in weights)
        return all(isinstance(layer, affine) for layer in self.layers) and matrices > 1
