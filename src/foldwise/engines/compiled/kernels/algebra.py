"""Arithmetic on each value, and sums and maxima along an axis. Each pixel starts a vector."""

import math

from foldwise.engines.compiled.kernels.elementwise import slope_backward
from foldwise.engines.compiled.kernels.jit import inlined, kernel
from foldwise.engines.compiled.kernels.maths import clamp, exp, log, maximum, normal, sign, sine
from foldwise.engines.compiled.kernels.matrices import first_lanes, put
from foldwise.engines.compiled.kernels.records import BinaryKind, Layer, Mode, ReduceKind, UnaryKind
from foldwise.engines.compiled.kernels.vectors import (
    LANES,
    Address,
    Vector,
    absolute,
    lane_numbers,
    largest,
    load,
    load_one,
    splat,
    sqrt,
    store,
    total,
    truncate,
    where,
)


@inlined
def _power(x: Vector, exponent: float) -> Vector:
    at_zero = 0.0 if exponent > 0 else math.inf
    return where(x > 0.0, exp(log(x) * exponent), where(x == 0.0, at_zero, math.nan))


@inlined
def _value_and_slope(kind: int, x: Vector, alpha: float, beta: float) -> tuple[Vector, Vector]:
    if kind == UnaryKind.affine:
        return x * alpha + beta, splat(alpha)
    if kind == UnaryKind.clip:
        held = clamp(x, alpha, beta)
        return held, where(held == x, 1.0, 0.0)
    if kind == UnaryKind.power:
        return _power(x, alpha), _power(x, alpha - 1) * alpha
    if kind == UnaryKind.exp:
        grown = where(x < -87.0, 0.0, where(x > 88.0, math.inf, exp(x)))
        return grown, grown
    if kind == UnaryKind.log:
        return where(x > 0.0, log(x), where(x == 0.0, -math.inf, math.nan)), 1.0 / x
    if kind == UnaryKind.sqrt:
        return sqrt(x), 0.5 / sqrt(x)
    if kind == UnaryKind.sine:
        return sine(x, alpha), sine(x, alpha + 0.5)
    if kind == UnaryKind.abs:
        return absolute(x), sign(x)
    return truncate(x) if kind == UnaryKind.truncate else x, splat(0.0)


@kernel
def unary(layer: Layer, rows: int, backward: bool) -> None:
    """y = f(x). The forward pass notes f'(x)."""
    if backward:
        slope_backward(layer, rows)
        return
    x, y, slopes, kind = layer.input.address, layer.output.address, layer.memo, layer.variant
    channels, pitch, alpha, beta = layer.input.channels, layer.input.pitch, layer.alpha, layer.beta
    for pixel in range(0, rows * layer.input.stride, pitch):
        for c in range(0, channels, LANES):
            value, slope = _value_and_slope(kind, load(x + pixel + c), alpha, beta)
            store(y + pixel + c, first_lanes(value, channels - c))
            store(slopes + pixel + c, first_lanes(slope, channels - c))


@kernel
def noise(layer: Layer, rows: int, mode: int, key: int) -> None:
    """In training, y = x plus Gaussian noise. Otherwise y = x."""
    x, y = layer.input, layer.output
    for i in range(0, rows * x.stride, LANES):
        if mode == Mode.backward:
            put(x.gradient + i, load(y.gradient + i), x.accumulates)
        elif mode == Mode.train:
            store(y.address + i, load(x.address + i) + normal(key, i) * layer.alpha)
        else:
            store(y.address + i, load(x.address + i))


@inlined
def _combine(kind: int, a: Vector, b: Vector) -> Vector:
    if kind == BinaryKind.add:
        return a + b
    if kind == BinaryKind.subtract:
        return a - b
    if kind == BinaryKind.multiply:
        return a * b
    if kind == BinaryKind.divide:
        return a / b
    if kind == BinaryKind.maximum:
        return where(b == b, maximum(a, b), b)
    if kind == BinaryKind.mask:
        return where(b == 0.0, 0.0, a)
    return where(a > b if kind == BinaryKind.greater else a == b, 1.0, 0.0)


@inlined
def _gradients(kind: int, a: Address, b: Address, dy: Vector) -> tuple[Vector, Vector]:
    if kind == BinaryKind.add:
        return dy, dy
    if kind == BinaryKind.subtract:
        return dy, -dy
    if kind == BinaryKind.multiply:
        return dy * load(b), dy * load(a)
    if kind == BinaryKind.divide:
        return dy / load(b), -dy / load(b) * (load(a) / load(b))
    if kind == BinaryKind.maximum:
        share = where(load(a) > load(b), dy, where(load(a) == load(b), dy * 0.5, 0.0))
        return share, dy - share
    return where(load(b) == 0.0, 0.0, dy), splat(0.0)


@inlined
def _binary(layer: Layer, rows: int, backward: bool, kind: int) -> None:
    a, b, y = layer.input, layer.other, layer.output
    a_values, a_gradient, a_pitch, a_accumulates = a.address, a.gradient, a.pitch, a.accumulates
    b_values, b_gradient, b_pitch, b_accumulates = b.address, b.gradient, b.pitch, b.accumulates
    out, pitch, channels = y.gradient if backward else y.address, y.pitch, y.channels
    for pixel in range(rows * y.height * y.width):
        for c in range(0, channels, LANES):
            i, j, at = pixel * a_pitch + c, pixel * b_pitch + c, out + pixel * pitch + c
            if not backward:
                store(at, first_lanes(_combine(kind, load(a_values + i), load(b_values + j)), channels - c))
                continue
            da, db = _gradients(kind, a_values + i, b_values + j, load(at))
            if a_gradient:
                put(a_gradient + i, first_lanes(da, channels - c), a_accumulates)
            if b_gradient:
                put(b_gradient + j, first_lanes(db, channels - c), b_accumulates)


@kernel
def binary(layer: Layer, rows: int, backward: bool) -> None:
    """y = f(a, b), or the gradients of both."""
    # Naming the usual case gives it loops of its own.
    if layer.variant == BinaryKind.add:
        _binary(layer, rows, True, BinaryKind.add.value) if backward else _binary(
            layer, rows, False, BinaryKind.add.value
        )
    else:
        _binary(layer, rows, backward, layer.variant)


@inlined
def _term(at: Address, valid: int, kind: int) -> Vector:
    return where(lane_numbers() < valid, load(at), 0.0 if kind == ReduceKind.sum else -math.inf)


@kernel
def reduce(layer: Layer, rows: int, backward: bool) -> None:
    """A sum or maximum, forward or backward. Both axes are a series of vectors, the channels' then folded."""
    x, y, kind, over_channels = layer.input, layer.output, layer.variant, layer.flag
    channels, factor, accumulates = x.channels, layer.alpha, x.accumulates
    count, step = (-(-channels // LANES), LANES) if over_channels else (x.width, x.pitch)
    fewer = LANES if over_channels else 0  # How many valid lanes each term takes away.
    for line in range(rows * y.height * y.width):
        for c in range(0, y.channels, LANES):
            first, out = line * x.pitch * (1 if over_channels else x.width) + c, line * y.pitch + c
            values, valid = x.address + first, channels - c
            result = splat(0.0 if kind == ReduceKind.sum else -math.inf)
            if kind != ReduceKind.sum or not backward:
                for i in range(count):
                    term = _term(values + i * step, valid - i * fewer, kind)
                    result = result + term if kind == ReduceKind.sum else where(term <= result, result, term)
                if over_channels:
                    result = splat(total(result) if kind == ReduceKind.sum else largest(result))
            if not backward:
                store(y.address + out, first_lanes(result * factor, y.channels - c))
                continue
            dy = (splat(load_one(y.gradient + out)) if over_channels else load(y.gradient + out)) * factor
            ties, winner = splat(0.0), splat(-math.inf)
            if kind != ReduceKind.sum:
                for i in range(count):
                    is_top = _term(values + i * step, valid - i * fewer, kind) == result
                    ties += where(is_top, 1.0, 0.0)
                    winner = maximum(winner, where(is_top, -_place(i, over_channels), -math.inf))
                if over_channels:
                    ties, winner = splat(total(ties)), splat(largest(winner))
                if kind == ReduceKind.max:
                    dy /= maximum(ties, 1.0)
            for i in range(count):
                share = dy
                if kind == ReduceKind.max:
                    share = where(load(values + i * step) == result, dy, 0.0)
                elif kind == ReduceKind.first_max:
                    share = where(-_place(i, over_channels) == winner, dy, 0.0)
                put(x.gradient + first + i * step, first_lanes(share, valid - i * fewer), accumulates)


@kernel
def batch_sum(layer: Layer, rows: int, backward: bool) -> None:
    """y = the sum of the batch's samples, or with `flag` their mean."""
    x, y, factor = layer.input, layer.output, 1 / rows if layer.flag else 1.0
    for i in range(0, x.stride, LANES):
        summed = splat(0.0)
        for at in range(i, rows * x.stride, x.stride):
            if backward:
                put(x.gradient + at, load(y.gradient + i) * factor, x.accumulates)
            else:
                summed += load(x.address + at)
        if not backward:
            store(y.address + i, summed * factor)


@inlined
def _place(term: int, over_channels: bool) -> Vector:
    """The position along the axis of each lane of a term."""
    return lane_numbers() + term * LANES if over_channels else splat(term)
