"""Softmax and layer normalisation, over the channels of each pixel.

Each goes through a block of pixels in stages, so that the processor overlaps their sums across lanes.
"""

import math

import numpy as np

from foldwise.engines.compiled.kernels.jit import inlined, kernel
from foldwise.engines.compiled.kernels.maths import exp, log, maximum
from foldwise.engines.compiled.kernels.matrices import clear_vectors, first_lanes, put
from foldwise.engines.compiled.kernels.records import Layer, Tensor
from foldwise.engines.compiled.kernels.vectors import (
    LANES,
    lane_numbers,
    largest,
    load,
    load_one,
    splat,
    sqrt,
    store,
    store_one,
    total,
    where,
)

LOWEST = float(np.finfo(np.float32).min)


@inlined
def _pixels(x: Tensor, rows: int) -> int:
    return rows * x.height * x.width


@kernel
def softmax_forward(layer: Layer, rows: int) -> None:
    """y = eˣ / Σeˣ, or its logarithm. Where every x is −∞, `alpha` stands for the sum."""
    x, y, is_log, figures = layer.input.address, layer.output.address, layer.flag, layer.frame
    channels, pitch, pixels = layer.input.channels, layer.input.pitch, _pixels(layer.input, rows)
    for first in range(0, pixels, LANES):
        count = min(LANES, pixels - first)
        for i in range(count):
            top = splat(LOWEST)
            for c in range(0, channels, LANES):
                top = maximum(
                    top, where(lane_numbers() < channels - c, load(x + (first + i) * pitch + c), -math.inf)
                )
            store_one(figures + i, largest(top))
        for i in range(count):
            at, summed = (first + i) * pitch, splat(0.0)
            for c in range(0, channels, LANES):
                shifted = load(x + at + c) - load_one(figures + i)
                grown = where(shifted < -87.0, 0.0, first_lanes(exp(shifted), channels - c))
                store(y + at + c, shifted if is_log else grown)
                summed += grown
            store_one(figures + LANES + i, total(summed))
        sums = where(load(figures + LANES) == 0.0, layer.alpha, load(figures + LANES))
        store(figures, log(sums) if is_log else 1.0 / sums)
        for i in range(count):
            at, figure = y + (first + i) * pitch, load_one(figures + i)
            for c in range(0, channels, LANES):
                value = load(at + c) - figure if is_log else load(at + c) * figure
                store(at + c, first_lanes(value, channels - c))


@kernel
def softmax_backward(layer: Layer, rows: int) -> None:
    """dx = y·(dy − Σy·dy), or for the logarithm dy − eʸ·Σdy."""
    dx, y, dy, is_log = layer.input.gradient, layer.output.address, layer.output.gradient, layer.flag
    channels, pitch, accumulates = layer.input.channels, layer.input.pitch, layer.input.accumulates
    for pixel in range(0, rows * layer.input.stride, pitch):
        summed = splat(0.0)
        for at in range(pixel, pixel + channels, LANES):
            summed += load(dy + at) if is_log else load(dy + at) * load(y + at)
        inner = total(summed)
        for c in range(0, channels, LANES):
            at = pixel + c
            if is_log:
                gradient = load(dy + at) - exp(load(y + at)) * inner
            else:
                gradient = load(y + at) * (load(dy + at) - inner)
            put(dx + at, first_lanes(gradient, channels - c), accumulates)


@kernel
def layer_norm_forward(layer: Layer, rows: int) -> None:
    """Normalise each pixel, and note its mean and precision."""
    x, y, scale, shift = layer.input.address, layer.output.address, layer.weights.address, layer.bias.address
    channels, pitch, pixels = layer.input.channels, layer.input.pitch, _pixels(layer.input, rows)
    is_centered = layer.flag
    for first in range(0, pixels, LANES):
        count, means = min(LANES, pixels - first), layer.memo + 2 * first
        precisions = means + LANES
        for i in range(count):
            summed = splat(0.0)
            for c in range(0, channels if is_centered else 0, LANES):
                summed += first_lanes(load(x + (first + i) * pitch + c), channels - c)
            store_one(means + i, total(summed))
        store(means, load(means) / channels)
        for i in range(count):
            summed = splat(0.0)
            for c in range(0, channels, LANES):
                deviation = first_lanes(load(x + (first + i) * pitch + c) - load_one(means + i), channels - c)
                summed += deviation * deviation
            store_one(precisions + i, total(summed))
        store(precisions, 1.0 / sqrt(load(precisions) / channels + layer.beta))
        for i in range(count):
            at, mean, precision = (first + i) * pitch, load_one(means + i), load_one(precisions + i)
            for c in range(0, channels, LANES):
                store(y + at + c, (load(x + at + c) - mean) * precision * load(scale + c) + load(shift + c))


@kernel
def layer_norm_backward(layer: Layer, rows: int) -> None:
    """Set the gradients of the scale, the shift and the input."""
    x, dx, dy, scale = layer.input.address, layer.input.gradient, layer.output.gradient, layer.weights.address
    channels, pitch, accumulates = layer.input.channels, layer.input.pitch, layer.input.accumulates
    scale_gradient, shift_gradient, is_centered = layer.frame, layer.frame + pitch, layer.flag
    clear_vectors(layer.frame, 2 * pitch)
    for pixel in range(_pixels(layer.input, rows)):
        note = layer.memo + 2 * pixel - pixel % LANES
        at, mean, precision = pixel * pitch, load_one(note), load_one(note + LANES)
        plain = weighted = splat(0.0)
        for c in range(0, channels, LANES):
            given, normal = load(dy + at + c), (load(x + at + c) - mean) * precision
            store(scale_gradient + c, load(scale_gradient + c) + given * normal)
            store(shift_gradient + c, load(shift_gradient + c) + given)
            plain, weighted = plain + given * load(scale + c), weighted + given * load(scale + c) * normal
        if not dx:
            continue
        via_mean = splat(total(plain)) * (is_centered / channels)
        via_variance = splat(total(weighted)) * precision * (1 / channels)
        for c in range(0, channels, LANES):
            gradient = (
                load(dy + at + c) * load(scale + c) - via_mean - (load(x + at + c) - mean) * via_variance
            )
            put(dx + at + c, first_lanes(gradient * precision, channels - c), accumulates)
    for weights, summed in (layer.weights, scale_gradient), (layer.bias, shift_gradient):
        for c in range(0, channels if weights.gradient else 0, LANES):
            put(weights.gradient + c, load(summed + c), weights.accumulates)
