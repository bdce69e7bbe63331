"""Shape inference: what each layer gives for an input, and whether its parameters fit that input.

The kernels check no bounds, so every network passes these rules before it is laid out in memory.
"""

import math
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from foldwise.data.features import parts_of
from foldwise.graph import network as net

MOST_EMBEDDINGS = 1 << 24
"""Indices travel as float32, which counts exactly up to here."""

Pair = tuple[int, int]


class ShapeError(ValueError):
    """A layer cannot take what it is given."""


class Shape(NamedTuple):
    """The shape of one sample. A sequence has a height of one, and plain features are a single pixel."""

    height: int
    width: int
    channels: int

    @classmethod
    def of(cls, sizes: Sequence[int]) -> "Shape":
        """From (features,), (length, channels) or (height, width, channels). Further axes join the height."""
        if not sizes or min(sizes) < 1:
            raise ShapeError(f"A network cannot take rows of shape {tuple(sizes)}.")
        *lines, width, channels = 1, *sizes
        return cls(math.prod(lines), width, channels)

    @property
    def pixels(self) -> int:
        return self.height * self.width


class Value(NamedTuple):
    """What is known of a value before it is computed."""

    shape: Shape
    per_sample: bool
    """If not, there is one for the whole batch."""


def row_size(shape: Any) -> int:
    """The number of values in a row. With several inputs, `shape` is a list or dict of shapes."""
    return sum(map(math.prod, parts_of(shape)))


def output_shape(layer: net.Layer, sources: Sequence[Shape], weights: dict[str, Shape]) -> Shape:
    """What the layer gives. Raises ShapeError if its sources and weights do not fit it."""
    x, *others = sources
    units = weights["weights"].channels if "weights" in weights else x.channels
    # Unless a rule says otherwise, there is one source, and one of each weight for each channel.
    wanted, rows = list[Shape](), dict.fromkeys(weights, 1)
    match layer:
        case (
            net.Activation() | net.Dropout() | net.BatchNorm() | net.LayerNorm() | net.Unary() | net.Softmax()
        ):
            y = x
        case net.Noise() | net.BatchSum():
            y = x
        case net.Flatten():
            y = Shape(1, 1, math.prod(x))
        case net.Pool() if layer.window.dilation == (1, 1):
            y = Shape(*positions(layer.window, x), units)
        case net.Dense():
            y, rows["weights"] = x._replace(channels=units), x.channels
        case net.Conv():
            y = Shape(*positions(layer.window, x), units)
            rows["weights"] = math.prod(layer.window.size) * x.channels
        case net.Depthwise():
            y, rows["weights"] = Shape(*positions(layer.window, x), x.channels), math.prod(layer.window.size)
        case net.Embedding() if x.pixels == 1:
            y, rows["weights"] = Shape(1, x.channels, units), min(weights["weights"].pixels, MOST_EMBEDDINGS)
        case net.Recurrent() if x.height == 1:
            gates, states = net.GATES[layer.cell], 1 + (layer.cell == "lstm")
            y, rows = Shape(states, x.width, units), dict.fromkeys(weights, gates)
            rows |= {"weights": gates * x.channels, "recurrent_weights": gates * units}
            wanted = [Shape(1, states, units)] * layer.has_state + [Shape(1, 1, x.width)] * layer.has_mask
            wanted += [Shape(1, gates, x.channels), Shape(1, gates, units)] * layer.has_factors
        case net.Gather() if _are_positions(layer.indices, sum(map(math.prod, sources))):
            y, wanted = Shape.of(layer.indices.shape), others
        case net.Binary():
            y, wanted = x, [x]
        case net.Reduce():
            y = x._replace(width=1) if layer.axis == "width" else x._replace(channels=1)
        case net.Product():
            y = x._replace(channels=sources[-1].width if layer.transposed else sources[-1].channels)
            matrix = (y.channels, x.channels) if layer.transposed else (x.channels, y.channels)
            wanted = [Shape(x.height, *matrix)]
        case _:
            raise ShapeError(f"{type(layer).__name__} is not a kind of layer that takes these sources.")
    if min(y) < 1 or others != wanted or rows != {n: s.pixels for n, s in weights.items() if s[2] == y[2]}:
        raise ShapeError(f"This {type(layer).__name__} cannot take {'×'.join(map(str, x))} inputs.")
    return y


def _are_positions(indices: np.ndarray, size: int) -> bool:
    return indices.dtype.kind == "i" and indices.size > 0 and -1 <= indices.min() <= indices.max() < size


def shape_of(operand: net.Operand, values: Sequence[Value]) -> Shape:
    """The shape of a parameter, or of one of `values`."""
    return Shape.of(np.shape(operand.value)) if isinstance(operand, net.Parameter) else values[operand].shape


def output_of(layer: net.Layer, sources: Sequence[net.Operand], values: Sequence[Value]) -> Value:
    """What the layer gives, where `values` are the input and what the layers before it give."""

    if isinstance(layer, net.Targets):
        return Value(Shape.of((layer.width,)), per_sample=True)

    def value(operand: net.Operand) -> Value:
        if isinstance(operand, net.Parameter):
            return Value(shape_of(operand, values), per_sample=False)
        if not 0 <= operand < len(values):
            raise ShapeError(f"This {type(layer).__name__} reads a value that no layer before it gives.")
        return values[operand]

    read, weights = list(map(value, sources)), {name: value(w) for name, w in net.weights_of(layer).items()}
    kinds = {source.per_sample for source in read}
    if isinstance(layer, net.Gather) and layer.per_sample and read:
        kinds = {True}
    elif isinstance(layer, net.Gather):
        kinds.add(False)
    elif isinstance(layer, net.BatchSum):
        kinds.add(True)
    if not read or len(kinds) > 1 or any(weight.per_sample for weight in weights.values()):
        raise ShapeError(f"This {type(layer).__name__} cannot take a mix of samples and shared values.")
    is_per_sample = kinds.pop() and not isinstance(layer, net.BatchSum)
    shapes = {name: weight.shape for name, weight in weights.items()}
    return Value(output_shape(layer, [source.shape for source in read], shapes), is_per_sample)


def values_of(network: net.Network) -> list[Value]:
    """The input, and what each layer gives. Raises ShapeError if a layer does not fit what it reads."""
    values = [Value(Shape.of(network.input_shape), per_sample=True)]
    for layer, sources in network.nodes():
        values.append(output_of(layer, sources, values))
    return values


def multiplications(network: net.Network) -> int:
    """How many the products and convolutions take for one sample."""
    values, count = values_of(network), 0
    shape = partial(shape_of, values=values)
    for (layer, sources), (y, _) in zip(network.nodes(), values[1:], strict=True):
        if isinstance(layer, net.Dense | net.Conv | net.Depthwise):
            count += math.prod(y) * shape(layer.weights).pixels
        elif isinstance(layer, net.Recurrent):
            count += (
                y.width * y.channels * (shape(layer.weights).pixels + shape(layer.recurrent_weights).pixels)
            )
        elif isinstance(layer, net.Product):
            count += math.prod(y) * shape(sources[0]).channels
    return count


def shape_after(layers: Iterable[net.Layer], input_shape: Sequence[int]) -> Shape:
    """What a chain of layers gives."""
    return values_of(net.Network(tuple(input_shape), tuple(layers)))[-1].shape


def same_window(size: Pair, stride: Pair, x: Shape, dilation: Pair = (1, 1)) -> net.Window:
    """A window padded to take ⌈length / stride⌉ positions along each axis. An odd pixel goes after."""
    down, across = (max((size[i] - 1) * dilation[i] + 1 - (x[i] % stride[i] or stride[i]), 0) for i in (0, 1))
    before, after = (down // 2, across // 2), (down - down // 2, across - across // 2)
    return net.Window(size, stride, before, after, dilation)


def positions(window: net.Window, x: Shape) -> Pair:
    """How many positions the window takes, down and across."""
    size, stride, dilation = window.size, window.stride, window.dilation
    before, after = window.pad_before, window.pad_after
    if min(*size, *stride, *dilation) < 1 or min(*before, *after) < 0:
        raise ShapeError(f"{window} cannot slide over an image.")
    down, across = (
        (x[i] + before[i] + after[i] - (size[i] - 1) * dilation[i] - 1) // stride[i] + 1 for i in (0, 1)
    )
    return down, across
