"""Shape inference: what each layer gives for an input, and whether its parameters fit that input.

The kernels check no bounds, so every network passes these rules before it is laid out in memory.
"""

import functools
import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from foldwise.data.features import parts_of
from foldwise.graph import network as net


class ShapeError(ValueError):
    """A layer cannot take what it is given."""


class Shape(NamedTuple):
    """The shape of one sample. A sequence has a height of one, and plain features are a single pixel."""

    height: int
    width: int
    channels: int

    @classmethod
    def of(cls, sizes: Sequence[int]) -> "Shape":
        """From (features,), (length, channels) or (height, width, channels)."""
        if not 1 <= len(sizes) <= 3 or min(sizes) < 1:
            raise ShapeError(f"A network cannot take rows of shape {tuple(sizes)}.")
        return cls(*(1, 1, *sizes)[-3:])


def row_size(shape: Any) -> int:
    """The number of values in a row. With several inputs, `shape` is a list or dict of shapes."""
    return sum(map(math.prod, parts_of(shape)))


def output_shape(layer: net.Layer, x: Shape) -> Shape:
    """What the layer gives for samples of shape `x`. Raises ShapeError if it cannot take them."""
    shapes = {name: np.shape(parameter.value) for name, parameter in net.parameters_of(layer).items()}
    fits = True
    match layer:
        case net.Activation() | net.Dropout() | net.BatchNorm():
            y = x
        case net.Flatten():
            y = Shape(1, 1, math.prod(x))
        case net.Pool():
            y = Shape(*_positions(layer.window, x), x.channels)
        case net.Dense():
            *inputs, units = shapes.pop("weights")
            y, fits = Shape(1, 1, units), (1, 1, *inputs) == x
        case net.Conv():
            *patch, units = shapes.pop("weights")
            y, fits = Shape(*_positions(layer.window, x), units), patch == [*layer.window.size, x.channels]
        case _:
            raise ShapeError(f"{type(layer).__name__} is not a kind of layer.")
    # Every parameter but the weights has one value for each channel.
    if not fits or min(y) < 1 or any(shape != (y.channels,) for shape in shapes.values()):
        raise ShapeError(f"This {type(layer).__name__} cannot take {'×'.join(map(str, x))} inputs.")
    return y


def shape_after(layers: Iterable[net.Layer], input_shape: Sequence[int]) -> Shape:
    """What a chain of layers gives. Raises ShapeError if one does not fit the one before."""
    return functools.reduce(lambda x, layer: output_shape(layer, x), layers, Shape.of(input_shape))


def same_window(size: tuple[int, int], stride: tuple[int, int], x: Shape) -> net.Window:
    """A window padded to take ⌈length / stride⌉ positions along each axis. An odd pixel goes after."""
    down, across = (max(size[axis] - (x[axis] % stride[axis] or stride[axis]), 0) for axis in (0, 1))
    return net.Window(size, stride, (down // 2, across // 2), (down - down // 2, across - across // 2))


def _positions(window: net.Window, x: Shape) -> tuple[int, int]:
    """How many positions the window takes, down and across."""
    size, stride, before, after = window.size, window.stride, window.pad_before, window.pad_after
    if min(*size, *stride) < 1 or min(*before, *after) < 0:
        raise ShapeError(f"{window} cannot slide over an image.")
    down, across = ((x[i] + before[i] + after[i] - size[i]) // stride[i] + 1 for i in (0, 1))
    return down, across
