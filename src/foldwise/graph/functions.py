"""The operations that frameworks have in common, on symbols.

Axes are numbered as in NumPy, with the batch among them. Images and sequences have their channels last.
"""

import math
import string
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Literal, cast

import numpy as np

from foldwise.graph import network as net
from foldwise.graph.builder import FIRST_ELEMENT, MixesRows, Symbol, names_of
from foldwise.graph.shapes import ShapeError
from foldwise.graph.totals import Total

Number = Symbol | float
LARGEST = float(np.finfo(np.float32).max)
SELU_LIMIT = -1.7580993408473766
MOST_DEPTHWISE_COPIES = 4
"""With more outputs for each channel, a product of matrices is quicker than a pass for each."""
LONGEST_RESIZED = 128
"""Interpolation is a product with a full matrix, whose cost grows with the length of an axis."""
MOST_SPREAD = 16
"""The most positions that a transposed convolution computes with for each pixel. The others are zeros."""
GROUPED_CHANNELS = 16
"""Groups of a convolution are joined until they have this many outputs, which fill a vector."""


def _apply(layer: net.Layer, *operands: Any) -> Symbol:
    builder = next(x.builder for x in operands if isinstance(x, Symbol | Total))
    return builder.pointwise(layer, *operands)


def activation(x: Symbol, name: net.ActivationName, alpha: float = 0.0) -> Symbol:
    return _apply(net.Activation(name, float(alpha)), x)


def unary(x: Symbol, name: net.UnaryName, alpha: float = 0.0, beta: float = 0.0) -> Symbol:
    return _apply(net.Unary(name, float(alpha), float(beta)), x)


def binary(name: net.BinaryName, a: Number, b: Number) -> Symbol:
    return _apply(net.Binary(name), a, b)


def clip(x: Symbol, low: Number | None, high: Number | None) -> Symbol:
    if isinstance(low, Symbol) or isinstance(high, Symbol):
        # At a bound, the whole gradient goes to x.
        x = x if low is None else where(compare(">=", x, low), x, low)
        return x if high is None else where(compare("<=", x, high), x, high)
    return unary(x, "clip", -math.inf if low is None else low, math.inf if high is None else high)


def minimum(a: Number, b: Number) -> Symbol:
    return -binary("maximum", -a, -b)


def power(x: Symbol, exponent: float) -> Symbol:
    if exponent == 0.5:
        return unary(x, "sqrt")
    if exponent % 1:
        return unary(x, "power", exponent)
    if exponent <= 0:
        return 1 / power(x, -exponent) if exponent else x.affine(0, 1)
    if exponent == 1:
        return x
    return power(x * x, exponent // 2) * x if exponent % 2 else power(x * x, exponent // 2)


def compare(relation: Literal["<", "<=", ">", ">=", "==", "!="], a: Number, b: Number) -> Symbol:
    """1 where the relation holds, and otherwise 0."""
    a, b = (b, a) if relation in ("<", ">=") else (a, b)
    holds = binary("equal" if relation in ("==", "!=") else "greater", a, b)
    return 1 - holds if relation in ("<=", ">=", "!=") else holds


def where(condition: Symbol, a: Number, b: Number) -> Symbol:
    """`a` where the condition, which is 1 or 0, holds, and otherwise `b`."""
    chosen = binary("mask", a, condition)
    return chosen if not isinstance(b, Symbol) and b == 0 else chosen + binary("mask", b, 1 - condition)


def sign(x: Symbol) -> Symbol:
    return compare(">", x, 0) - compare("<", x, 0)


def hard_sigmoid(x: Symbol) -> Symbol:
    return clip(x.affine(1 / 6, 0.5), 0, 1)


def log_sigmoid(x: Symbol) -> Symbol:
    return -activation(-x, "softplus")


def softsign(x: Symbol) -> Symbol:
    return x / (unary(x, "abs") + 1)


def sine(x: Symbol) -> Symbol:
    return unary(x, "sine")


def cosine(x: Symbol) -> Symbol:
    return unary(x, "sine", 0.5)


def prelu(x: Symbol, slope: Symbol, flat_at_zero: bool = False) -> Symbol:
    """At zero, the slope is that of the negative side, or else 0."""
    positive = activation(x, "relu")
    return positive - (activation(-x, "relu") if flat_at_zero else positive - x) * slope


def cumulative_sum(x: Symbol, axis: int) -> Symbol:
    """By adding shifted copies. A product with a triangle of ones would turn an infinity into NaNs."""
    x = x.moveaxis(axis, -1)
    for shift in (1 << i for i in range((x.shape[-1] - 1).bit_length())):
        x = x + pad(x[..., :-shift], [(shift, 0)])
    return x.moveaxis(-1, axis)


def glu(x: Symbol, axis: int = -1) -> Symbol:
    """The first half along `axis`, times the sigmoid of the second."""
    value, gate = x.builder.move(lambda names: np.split(names, 2, axis), x)
    return value * activation(gate, "sigmoid")


def one_hot(x: Symbol, classes: int) -> Symbol:
    return compare("==", x[..., None], x.builder.constant(np.arange(classes)))


def concatenate(parts: Sequence[Symbol], axis: int) -> Symbol:
    return parts[0].builder.move(lambda *names: np.concatenate(names, axis), *parts)


def pad(x: Symbol, widths: Sequence[tuple[int, int]], value: float = 0.0) -> Symbol:
    """`widths` are for the last axes."""
    widths = [(0, 0)] * (x.ndim - len(widths)) + list(widths)
    return x.builder.move(lambda names: np.pad(names, widths, constant_values=names_of(value)), x)


def dropout(x: Symbol, rate: float, shared_axes: Sequence[int] = ()) -> Symbol:
    """Dropout, with one draw for all positions along `shared_axes`."""
    if not 0 <= rate < 1:
        raise ShapeError(f"Dropout cannot have a rate of {rate}.")
    shared = {axis % x.ndim for axis in shared_axes}
    if not rate or not shared:
        return _apply(net.Dropout(float(rate)), x) if rate else x
    ones = np.full([1 if axis in shared else n for axis, n in enumerate(x.names.shape)], names_of(1))
    return x * dropout(Symbol(x.builder, ones) if x.axis in shared else x.like(ones), rate)


def alpha_dropout(x: Symbol, rate: float) -> Symbol:
    """Dropout to SELU's lower limit, scaled and shifted to keep a mean of 0 and a variance of 1."""
    if not rate:
        return x
    scale = ((1 - rate) * (1 + rate * SELU_LIMIT**2)) ** -0.5
    shift = -scale * SELU_LIMIT * rate
    draws = dropout(x.like(np.full(x.names.shape, names_of(1))), rate)  # Outside training they are 1.
    dropped = where(compare(">", draws, 0), x, SELU_LIMIT).affine(scale, shift)
    return where(compare("==", draws, 1), x, dropped)


def noise(x: Symbol, deviation: float) -> Symbol:
    """In training, add Gaussian noise."""
    return _apply(net.Noise(float(deviation)), x) if deviation else x


def _last(x: Symbol, axes: Sequence[int]) -> tuple[Symbol, Callable[[Symbol], Symbol]]:
    """`x` with these axes as one last axis, and the function that undoes that."""
    axes = [axis % x.ndim for axis in axes]
    if x.axis in axes:
        raise MixesRows
    order = [axis for axis in range(x.ndim) if axis not in axes] + axes
    moved = x.transpose(order)
    lead = moved.names.shape[: x.ndim - len(axes)]

    def undo(y: Symbol) -> Symbol:
        shape = moved.names.shape if y.names.size == x.names.size else (*lead, *[1] * len(axes))
        return y.like(y.names.reshape(shape)).transpose(np.argsort(order).tolist())

    return moved.like(moved.names.reshape(*lead, -1)), undo


def _stored_order(channels: np.ndarray) -> np.ndarray:
    """The order in which channels lie. A layer that takes them so, with weights to match, saves a copy."""
    return channels.argsort(kind="stable") if channels.min() >= FIRST_ELEMENT else np.arange(len(channels))


def _per_line(x: Symbol, make: Callable[[np.ndarray], net.Layer]) -> Symbol:
    """Apply a layer to each line along the last axis. `make` is told the order of its channels."""
    if x.axis == x.ndim - 1:
        raise MixesRows
    builder, lines = x.builder, x.names.reshape(-1, x.shape[-1])
    order = _stored_order(lines[0])
    rank, layer = lines[:, 0].argsort(kind="stable"), make(order)
    source = builder.operand(lines[rank][:, order], x.axis is not None, any_pixels=True)
    names = builder.add(layer, source).reshape(len(lines), -1)[rank.argsort()]
    names = names if isinstance(layer, net.Dense) else names[:, order.argsort()]
    return x.like(names.reshape(*x.names.shape[:-1], -1))


def _weights(x: Symbol | None, order: Any = ...) -> Any:
    return None if x is None else x.builder.weights(x.like(x.names[order]))


def _or_constant(x: Symbol, weights: Symbol | None, value: float) -> Symbol:
    """Weights for each channel of `x`, flat."""
    weights = x.builder.constant(np.full(x.shape[-1], value)) if weights is None else weights
    return weights.like(weights.names.ravel())


def dense(x: Symbol, weights: Symbol, bias: Symbol | None = None) -> Symbol:
    """x·W + b, for weights of (inputs, outputs)."""
    return _per_line(x, lambda order: net.Dense(_weights(weights, order), _weights(bias)))


def softmax(x: Symbol, axes: Sequence[int] = (-1,), log: bool = False, safe: bool = False) -> Symbol:
    x, undo = _last(x, axes)
    return undo(_per_line(x, lambda _: net.Softmax(log, safe)))


def layer_norm(
    x: Symbol,
    axes: Sequence[int],
    scale: Symbol | None,
    shift: Symbol | None,
    epsilon: float,
    centered: bool = True,
) -> Symbol:
    """Normalise over `axes`. The scale and shift have a value for each position along those."""
    x, undo = _last(x, axes)
    pair = _or_constant(x, scale, 1), _or_constant(x, shift, 0)

    def make(order: np.ndarray) -> net.Layer:
        return net.LayerNorm(_weights(pair[0], order), _weights(pair[1], order), float(epsilon), centered)

    return undo(_per_line(x, make))


def group_norm(x: Symbol, groups: int, scale: Symbol | None, shift: Symbol | None, epsilon: float) -> Symbol:
    """Normalise each group of channels of a sample, over all its pixels."""
    y = layer_norm(x.reshape(x.shape[0], -1, groups, x.shape[-1] // groups), (1, 3), None, None, epsilon)
    y = y.reshape(*x.shape) * (1.0 if scale is None else scale)
    return y if shift is None else y + shift


def batch_norm(
    x: Symbol, scale: Symbol | None, shift: Symbol | None, mean: Symbol, variance: Symbol, **options: Any
) -> Symbol:
    """Normalise each channel. The options are those of `BatchNorm`."""
    learned = _or_constant(x, scale, 1), _or_constant(x, shift, 0)

    def make(order: np.ndarray) -> net.Layer:
        scale, shift, *statistics = (_weights(each, order) for each in (*learned, mean, variance))
        if not all(isinstance(each, net.Parameter) and not each.trainable for each in statistics):
            raise ShapeError("Its running statistics are trained, or computed from other tensors.")
        return net.BatchNorm(scale, shift, statistics[0], statistics[1], **options)

    return _per_line(x, make)


def reduce(
    x: Symbol, name: Literal["sum", "mean", "max", "first_max"], axes: Sequence[int], keepdims: bool = False
) -> Symbol:
    """Equal maxima share the gradient of `max`, and the first of them gets that of `first_max`.

    Only a loss may take a sum or mean over the batch. Unless its builder sums batches, that is a `Total`.
    """
    if name in ("sum", "mean") and x.builder.sums_batches and x.axis in [axis % x.ndim for axis in axes]:
        return _over_batch(x, name, [axis % x.ndim for axis in axes], keepdims)
    if name in ("sum", "mean") and x.axis is not None and len(axes) == x.ndim and not keepdims:
        rows = x.moveaxis(x.axis, 0).reshape(x.builder.rows, -1)
        each = reduce(rows, "sum", [1]) if rows.shape[1] > 1 else rows[:, 0]
        return cast(Symbol, Total(((each, 1 / math.prod(x.shape) if name == "mean" else 1.0),)))
    flat, undo = _last(x, axes)
    builder, count = x.builder, flat.shape[-1]
    lines = flat.names.reshape(-1, count)
    rank = lines[:, 0].argsort(kind="stable")
    lines = lines[rank] if name == "first_max" else np.sort(lines[rank], axis=1)
    layer = net.Reduce("sum", "channels", 1 / count) if name == "mean" else net.Reduce(name, "channels")
    if count > 1 and lines[0, 1] - lines[0, 0] == 1:
        names = builder.add(layer, builder.operand(lines, x.axis is not None, any_pixels=True))
    else:
        channels = builder.channels_near(lines[0, 0])
        columns = lines.reshape(-1, len(lines) if len(lines) % channels else channels, count).swapaxes(1, 2)
        names = builder.add(replace(layer, axis="width"), builder.operand(columns, x.axis is not None))
    y = flat.like(names.ravel()[rank.argsort()].reshape(*flat.names.shape[:-1], 1))
    return undo(y) if keepdims else y.like(y.names[..., 0])


def _over_batch(x: Symbol, name: Any, axes: list[int], keepdims: bool) -> Symbol:
    builder = x.builder
    each = Symbol(builder, x.names[None], 0, tuple(range(builder.rows)))
    if any(x.names.shape[axis] > 1 for axis in axes):
        each = reduce(each, name, [axis + 1 for axis in axes], keepdims=True)
    names = builder.add(net.BatchSum(name == "mean"), builder.operand(each.names.ravel(), per_sample=True))
    names = names.reshape(each.names.shape[1:])
    return Symbol(builder, names if keepdims else names.squeeze(tuple(axes)))


def variance(x: Symbol, axes: Sequence[int], keepdims: bool = False, correction: float = 0) -> Symbol:
    deviation, count = x - reduce(x, "mean", axes, keepdims=True), math.prod(x.shape[axis] for axis in axes)
    return reduce(deviation * deviation, "mean", axes, keepdims) / (1 - correction / count)


def logsumexp(x: Symbol, axes: Sequence[int], keepdims: bool = False) -> Symbol:
    top = clip(reduce(unary(x, "stop_gradient"), "max", axes, keepdims=True), -LARGEST, LARGEST)
    total = unary(reduce(unary(x - top, "exp"), "sum", axes, keepdims), "log")
    return total + total.like(top.names.reshape(total.names.shape))


def embedding(indices: Symbol, table: Symbol, frozen_row: int = -1) -> Symbol:
    builder = indices.builder
    source = builder.operand(indices.names.ravel(), indices.axis is not None)
    names = builder.add(net.Embedding(_weights(table), frozen_row), source)
    return indices.like(names.reshape(*indices.names.shape, -1))


def window(
    size: Sequence[int],
    stride: Sequence[int],
    before: Sequence[int] = (0, 0),
    after: Sequence[int] = (0, 0),
    dilation: Sequence[int] = (1, 1),
) -> net.Window:
    """A window for an image, or with one number each for a sequence, which is an image of height one."""

    def pair(values: Sequence[int], down: int) -> tuple[int, int]:
        return int((down, *values)[-2]), int(values[-1])

    return net.Window(pair(size, 1), pair(stride, 1), pair(before, 0), pair(after, 0), pair(dilation, 1))


def _per_image(x: Symbol, make: Callable[[np.ndarray], net.Layer]) -> Symbol:
    """Apply a layer to (batch, length, channels) or (batch, height, width, channels)."""
    if x.axis not in (0, None):
        raise MixesRows
    if x.ndim not in (3, 4):
        raise ShapeError("Its rows are neither sequences nor images.")
    order = _stored_order(x.names[(0,) * (x.ndim - 1)])
    builder, layer, images = x.builder, make(order), x.names[None] if x.ndim == 3 else x.names
    names = np.stack(
        [builder.add(layer, builder.operand(each[..., order], x.axis is not None)) for each in images]
    )
    names = names if isinstance(layer, net.Conv) else names[..., order.argsort()]
    return x.like(names[0] if x.ndim == 3 else names)


def _depthwise(x: Symbol, weights: Symbol, bias: Symbol | None, window: net.Window) -> Symbol:
    return _per_image(
        x, lambda order: net.Depthwise(_weights(weights, (..., order)), _weights(bias, order), window)
    )


def conv(x: Symbol, weights: Symbol, bias: Symbol | None, window: net.Window, groups: int = 1) -> Symbol:
    """A convolution with weights of (pixels..., inputs of a group, outputs)."""
    names = weights.names.reshape(*window.size, *weights.shape[-2:])
    inputs, outputs = names.shape[2], names.shape[3] // groups
    if groups == 1 and window == net.Window((1, 1)):
        return dense(x, weights.like(names[0, 0]), bias)
    if groups == 1:
        return _per_image(
            x, lambda order: net.Conv(_weights(weights.like(names[:, :, order])), _weights(bias), window)
        )
    if inputs == 1 and outputs <= MOST_DEPTHWISE_COPIES:
        copies = []
        for own in (slice(i, None, outputs) for i in range(outputs)):
            copies.append(_depthwise(x, weights.like(names[:, :, 0, own]), bias and bias[own], window).names)
        return x.like(np.stack(copies, -1).reshape(*copies[0].shape[:-1], -1))
    parts, together = [], max(1, GROUPED_CHANNELS // outputs)
    for first in range(0, groups, together):
        count = min(together, groups - first)
        units = slice(first * outputs, (first + count) * outputs)
        # The joined groups' weights lie along the diagonal, with zeros between them.
        is_own = np.arange(count).repeat(inputs)[:, None] == np.arange(count).repeat(outputs)
        joined = weights.like(np.tile(names[..., units], (count, 1)) * is_own)
        channels = x.like(x.names[..., first * inputs : (first + count) * inputs])
        parts.append(conv(channels, joined, None if bias is None else bias[units], window).names)
    return x.like(np.concatenate(parts, -1))


def conv_transpose(
    x: Symbol, weights: Symbol, bias: Symbol | None, window: net.Window, lengths: Sequence[int]
) -> Symbol:
    """The transpose of a convolution over `lengths` pixels, with weights of (pixels..., inputs, outputs).

    It is a convolution of `x` with zeros between its pixels. The window's `pad_after` is not read.
    """
    if x.axis not in (0, None):
        raise MixesRows
    if math.prod(window.stride) > MOST_SPREAD:
        raise ShapeError("Its strides are too large to be quick.")
    names, kernel = x.names, weights.names
    for axis, length in enumerate(lengths, 1):
        i = axis - len(lengths) - 1
        reach, stride = (window.size[i] - 1) * window.dilation[i], window.stride[i]
        pixel, between = np.divmod(np.arange(length + reach) - reach + window.pad_before[i], stride)
        is_pixel = (between == 0) & (pixel >= 0) & (pixel < x.shape[axis])
        names = names.take(pixel, axis, mode="clip") * is_pixel.reshape(-1, *[1] * (x.ndim - 1 - axis))
        kernel = np.flip(kernel, axis - 1)
    return conv(x.like(names), weights.like(kernel), bias, net.Window(window.size, dilation=window.dilation))


def resized(x: Symbol, resize: Callable[[np.ndarray], np.ndarray]) -> Symbol:
    """Interpolate as `resize` does arrays, which must be linearly and along each axis of pixels by itself."""
    if max(pixels := x.shape[1:-1]) > LONGEST_RESIZED:
        raise ShapeError("It interpolates too many pixels to be quick.")
    for axis, length in enumerate(pixels, 1):
        # Channel i is 1 at position i along the axis.
        lines = np.eye(length, dtype=np.float32).reshape(length, *[1] * (len(pixels) - axis), length)
        shares = resize(np.broadcast_to(lines, (1, *pixels, length)).copy())
        matrix = np.moveaxis(shares, axis, -1)[(0,) * len(pixels)]
        x = dense(x.moveaxis(axis, -1), x.builder.constant(matrix)).moveaxis(-1, axis)
    return x


def pool(x: Symbol, kind: Literal["max", "average"], window: net.Window) -> Symbol:
    """Padding takes no part in a maximum or an average."""
    if any(max(window.pad_before[i], window.pad_after[i]) >= window.size[i] for i in (0, 1)):
        raise ShapeError("A window could hold nothing but padding.")
    return _per_image(x, lambda _: net.Pool(kind, window))


def adaptive_pool(x: Symbol, kind: Literal["max", "average"], sizes: Sequence[int]) -> Symbol:
    """Pool to `sizes` pixels. Pixel i of n takes those from ⌊i·length/n⌋ to ⌈(i + 1)·length/n⌉."""
    if math.prod(sizes) == 1:
        return reduce(x, "first_max" if kind == "max" else "mean", range(1, x.ndim - 1), keepdims=True)
    for axis, size in reversed(list(enumerate(sizes, 1))):
        length, ends = x.shape[axis], np.arange(size + 1) * x.shape[axis]
        starts, stops = ends[:-1, None] // size, -(-ends[1:, None] // size)
        taken = starts + np.arange((stops - starts).max())
        widths = [(0, 1)] + [(0, 0)] * (x.ndim - 1 - axis)
        padded = pad(x, widths, -math.inf if kind == "max" else 0.0)
        windows = padded[(slice(None),) * axis + (np.where(taken < stops, taken, length),)]
        x = reduce(windows, "first_max" if kind == "max" else "sum", [axis + 1])
        if kind == "average":
            x *= x.builder.constant(1 / (stops - starts).reshape(-1, *[1] * (x.ndim - 1 - axis)))
    return x


def recurrent(
    x: Symbol,
    cell: Literal["simple", "gru", "lstm"],
    weights: Sequence[Symbol | None],
    state: Sequence[Symbol] = (),
    mask: Symbol | None = None,
    activation: Literal["tanh", "relu"] = "tanh",
    reverse: bool = False,
    rates: tuple[float, float] = (0.0, 0.0),
) -> list[Symbol]:
    """The state, and an LSTM's cell, after each step of (batch, steps, inputs).

    `weights` are the four of `Recurrent`. Each `state` is (batch, units), and `mask` is (batch, steps).
    `rates` are of dropout on the inputs and on the state, drawn once for each gate.
    """
    builder = x.builder

    def of_sample(part: Symbol) -> np.ndarray:
        return builder.broadcast(part, x.like(x.names[:, 0, :1]))[0].names[0]

    if x.axis != 0 or len(x.samples) != builder.rows:
        raise MixesRows
    has_state = any(part.names.any() for part in state)
    sources = [x.names] + ([np.stack(list(map(of_sample, state)))] if has_state else [])
    sources += [] if mask is None else [of_sample(mask)]
    for rate, matrix in zip(rates, weights if any(rates) else (), strict=False):
        assert matrix is not None
        sources.append(dropout(x.like(np.full((1, *matrix.shape[:2]), names_of(1))), rate).names)
    w, u, b, d = map(_weights, weights)
    layer = net.Recurrent(cell, w, u, b, d, activation, reverse, has_state, mask is not None, any(rates))
    names = builder.add(layer, *(builder.operand(source, per_sample=True) for source in sources))
    return [x.like(each[None]) for each in names]


def _labels(equation: str, ranks: Sequence[int]) -> tuple[list[str], str]:
    """The labels of each operand's axes and of the output's, with any ellipsis spelled out."""
    given, arrow, wanted = equation.replace(" ", "").partition("->")
    terms, spare = given.split(","), [letter for letter in string.ascii_letters if letter not in equation]
    counts = [rank - len(term.replace("...", "")) for term, rank in zip(terms, ranks, strict=True)]
    dots = "".join(spare[: max(counts)])
    if not arrow:
        wanted = "..." + "".join(sorted(c for c in given if c.isalpha() and given.count(c) == 1))
    terms = [term.replace("...", dots[len(dots) - n :]) for term, n in zip(terms, counts, strict=True)]
    if any(len(set(term)) < len(term) for term in terms):
        raise ShapeError("A product takes a diagonal.")
    return terms, wanted.replace("...", dots)


def einsum(equation: str, *operands: Symbol, factor: float = 1.0, bias: Symbol | None = None) -> Symbol:
    """A sum of products, as in NumPy, times `factor`. `bias` is broadcast to the result and added."""
    terms, wanted = _labels(equation, [x.ndim for x in operands])
    x, labels = operands[0], terms[0]
    for i in range(1, len(operands)):
        is_last = i == len(operands) - 1
        x, labels = _contract(
            x, labels, operands[i], terms[i], "".join([wanted, *terms[i + 1 :]]), factor**is_last
        )
    x, labels = _sum_others(x * factor if len(operands) == 1 else x, labels, wanted)
    x = x.transpose([labels.index(label) for label in wanted])
    return x if bias is None else x + bias


def _sum_others(x: Symbol, labels: str, kept: str) -> tuple[Symbol, str]:
    axes = [axis for axis, label in enumerate(labels) if label not in kept]
    return reduce(x, "sum", axes) if axes else x, "".join(label for label in labels if label in kept)


def _contract(a: Symbol, of_a: str, b: Symbol, of_b: str, kept: str, factor: float) -> tuple[Symbol, str]:
    """The product of two operands, summed over the labels that are not `kept`, and its labels."""
    if a.axis is None and b.axis is not None:
        a, of_a, b, of_b = b, of_b, a, of_a
    (a, of_a), (b, of_b) = _sum_others(a, of_a, of_b + kept), _sum_others(b, of_b, of_a + kept)
    both, inner = ([c for c in of_a if c in of_b and (c in kept) == is_kept] for is_kept in (True, False))
    left, right = [c for c in of_a if c not in of_b], [c for c in of_b if c not in of_a]
    a = a.transpose([of_a.index(c) for c in both + left + inner])
    b = b.transpose([of_b.index(c) for c in both + inner + right])
    builder, n, lead = a.builder, len(both), a.names.shape[: len(both + left)]
    is_paired = (a.axis, a.samples) == (b.axis, b.samples) and (a.axis is None or a.axis < n)
    is_shared = (
        b.axis is None and a.axis is not None and a.axis < len(lead) and (a.axis >= n or b.shape[a.axis] == 1)
    )
    if not (is_paired or is_shared):
        raise MixesRows
    if a.shape[len(lead) :] != b.shape[n : n + len(inner)]:
        raise ShapeError("A product broadcasts along an axis that it sums.")
    depth, outputs = math.prod(a.shape[len(lead) :]), b.shape[n + len(inner) :]
    if b.axis is None and math.prod(b.shape[:n]) == 1:
        names = (dense(a.like(a.names.reshape(*lead, depth)), b.reshape(depth, -1)) * factor).names
    else:
        lines = np.broadcast_shapes(lead[:n], b.names.shape[:n])
        first, second = (np.broadcast_to(x.names, lines + x.names.shape[n:]) for x in (a, b))
        first, second = (
            first.reshape(math.prod(lines), -1, depth),
            second.reshape(math.prod(lines), depth, -1),
        )
        is_transposed = bool(depth > 1 and second[0, 1, 0] - second[0, 0, 0] == 1)
        sources = first, second.swapaxes(1, 2) if is_transposed else second
        operands = [builder.operand(source, a.axis is not None) for source in sources]
        names, lead = builder.add(net.Product(is_transposed, factor), *operands), lines + lead[n:]
    return a.like(names.reshape(lead + outputs)), "".join(both + left + right)


def matmul(a: Symbol, b: Symbol) -> Symbol:
    left, right = "i" * (a.ndim > 1), "k" * (b.ndim > 1)
    return einsum(f"...{left}j,...j{right}->...{left}{right}", a, b)


def tensordot(a: Symbol, b: Symbol, axes: Any) -> Symbol:
    """As in NumPy."""
    pair = (range(a.ndim - axes, a.ndim), range(axes)) if isinstance(axes, int) else map(np.ravel, axes)
    left, right, inner = list("abcdefgh"[: a.ndim]), list("ijklmnop"[: b.ndim]), set()
    for ours, theirs in zip(*pair, strict=True):
        right[theirs] = left[ours]
        inner.add(left[ours])
    kept = "".join(label for label in left + right if label not in inner)
    return einsum(f"{''.join(left)},{''.join(right)}->{kept}", a, b)


def attention(
    query: Symbol, key: Symbol, value: Symbol, scale: float, bias: Symbol | None, rate: float, safe: bool
) -> tuple[Symbol, Symbol]:
    """For (..., steps, features): the output, and the weights. `bias` is added to the scores.

    A query whose scores are all −∞ has weights of zero if `safe`, and otherwise of NaN.
    """
    scores = einsum("...ik,...jk->...ij", query, key, factor=scale, bias=bias)
    weights = dropout(softmax(scores, safe=safe), rate)
    return matmul(weights, value), weights
