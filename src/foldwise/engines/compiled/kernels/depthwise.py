"""Convolution of each channel by itself: each tap adds a shifted line of the image to the output."""

from foldwise.engines.compiled.kernels.jit import inlined, kernel
from foldwise.engines.compiled.kernels.matrices import Matrix, clear_vectors, copy_vectors, sum_rows
from foldwise.engines.compiled.kernels.records import Layer
from foldwise.engines.compiled.kernels.vectors import LANES, load, splat, store


@inlined
def _tap(layer: Layer, source: int, out: int, count: int, tap: int, backward: bool) -> None:
    """One tap for `count` pixels of a line. `source`, `out` and `tap` are offsets in their tensors."""
    x, y, weights = layer.input, layer.output, layer.weights
    values, dx, step, pitch = x.address, x.gradient, layer.window.across * x.pitch, y.pitch
    result = (y.gradient if backward else y.address) + out
    for c in range(0, y.channels, LANES):
        weight, summed = load(weights.address + tap + c), splat(0.0)
        for i in range(count):
            at, to = source + i * step + c, result + i * pitch + c
            if not backward:
                store(to, load(to) + load(values + at) * weight)
                continue
            summed += load(to) * load(values + at)
            if dx:
                store(dx + at, load(dx + at) + load(to) * weight)
        if backward and weights.gradient:
            store(weights.gradient + tap + c, load(weights.gradient + tap + c) + summed)


@kernel
def depthwise(layer: Layer, rows: int, backward: bool) -> None:
    """The output, or the gradients of the input, the weights and the bias."""
    x, y, weights, bias, window = layer.input, layer.output, layer.weights, layer.bias, layer.window
    if backward and weights.gradient and not weights.accumulates:
        clear_vectors(weights.gradient, weights.stride)
    if backward and bias.gradient:
        start, dy = bias.gradient if bias.accumulates else layer.zeros, Matrix(y.gradient, y.pitch, 1)
        sum_rows(bias.gradient, start, dy, rows * y.height * y.width, y.channels)
    for row in range(rows):
        if backward and x.gradient and not x.accumulates:
            clear_vectors(x.gradient + row * x.stride, x.stride)
        for out_y in range(y.height):
            line = row * y.stride + out_y * y.width * y.pitch
            for out_x in range(0 if backward else y.width):
                copy_vectors(y.address + line + out_x * y.pitch, bias.address, y.channels)
            for tap in range(window.height * window.width):
                in_y = out_y * window.down + tap // window.width * window.tap_down - window.top
                shift = tap % window.width * window.tap_across - window.left
                first, last = (
                    max(0, -(shift // window.across)),
                    min(y.width, -((shift - x.width) // window.across)),
                )
                if 0 <= in_y < x.height:
                    source = row * x.stride + (in_y * x.width + first * window.across + shift) * x.pitch
                    _tap(layer, source, line + first * y.pitch, last - first, tap * weights.pitch, backward)
