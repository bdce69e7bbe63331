"""Batch normalisation: y = scale · (x − mean) / √(variance + ε) + shift, per channel."""

from foldwise.engines.compiled.kernels.jit import inlined, kernel
from foldwise.engines.compiled.kernels.matrices import put
from foldwise.engines.compiled.kernels.records import Layer
from foldwise.engines.compiled.kernels.vectors import LANES, Address, Vector, load, splat, sqrt, store

BLOCK = 128


@inlined
def _moments(x: Address, count: int, pitch: int) -> tuple[Vector, Vector]:
    """Sums of blocks are summed, as one long sum of like terms would drift."""
    mean = variance = splat(0.0)
    end, block = x + count * pitch, BLOCK * pitch
    for first in range(x, end, block):
        summed = splat(0.0)
        for at in range(first, min(first + block, end), pitch):
            summed += load(at)
        mean += summed
    mean /= count
    for first in range(x, end, block):
        summed = splat(0.0)
        for at in range(first, min(first + block, end), pitch):
            summed += (load(at) - mean) * (load(at) - mean)
        variance += summed
    return mean, variance / count


@inlined
def _track(running: Address, batch: Vector, momentum: float) -> None:
    store(running, load(running) * momentum + batch * (1 - momentum))


@kernel
def batch_norm_forward(layer: Layer, rows: int, training: bool) -> None:
    """Normalise the batch and, in training, update the running statistics."""
    pitch, count = layer.input.pitch, rows * layer.input.height * layer.input.width
    is_unbiased = layer.flag
    for channel in range(0, layer.input.channels, LANES):
        x, y = layer.input.address + channel, layer.output.address + channel
        if training and not layer.frozen:
            mean, variance = _moments(x, count, pitch)
            correction = count / max(count - 1, 1) if is_unbiased else 1.0
            _track(layer.mean + channel, mean, layer.alpha)
            _track(layer.variance + channel, variance * correction, layer.alpha)
        else:
            mean, variance = load(layer.mean + channel), load(layer.variance + channel)
        precision = 1.0 / sqrt(variance + layer.beta)
        store(layer.memo + channel, mean)
        store(layer.memo + pitch + channel, precision)
        scale, shift = load(layer.weights.address + channel) * precision, load(layer.bias.address + channel)
        for i in range(0, count * pitch, pitch):
            store(y + i, (load(x + i) - mean) * scale + shift)


@kernel
def batch_norm_backward(layer: Layer, rows: int) -> None:
    """Set the gradients of the scale, the shift and the input."""
    accumulates = layer.input.accumulates
    pitch, count = layer.input.pitch, rows * layer.input.height * layer.input.width
    for channel in range(0, layer.input.channels, LANES):
        x, dy = layer.input.address + channel, layer.output.gradient + channel
        mean, precision = load(layer.memo + channel), load(layer.memo + pitch + channel)
        scale_gradient = shift_gradient = splat(0.0)
        for i in range(0, count * pitch, pitch):
            shift_gradient += load(dy + i)
            scale_gradient += load(dy + i) * (load(x + i) - mean)
        scale_gradient *= precision
        if layer.weights.gradient:
            put(layer.weights.gradient + channel, scale_gradient, layer.weights.accumulates)
        if layer.bias.gradient:
            put(layer.bias.gradient + channel, shift_gradient, layer.bias.accumulates)
        if layer.input.gradient:
            # Each sample also moves the batch's mean and variance, unless those are frozen.
            share = 0.0 if layer.frozen else 1 / count
            via_mean, via_variance = shift_gradient * share, scale_gradient * precision * share
            dx, scale = layer.input.gradient + channel, load(layer.weights.address + channel) * precision
            for i in range(0, count * pitch, pitch):
                put(
                    dx + i,
                    (load(dy + i) - via_mean - (load(x + i) - mean) * via_variance) * scale,
                    accumulates,
                )
