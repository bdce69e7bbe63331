"""Activations and Dropout. The forward pass notes each slope, so one backward pass serves them all."""

import math

from foldwise.engines.compiled.kernels.jit import inlined, kernel
from foldwise.engines.compiled.kernels.maths import exp, maximum, normal_cdf, sigmoid, softplus, tanh, uniform
from foldwise.engines.compiled.kernels.matrices import copy_vectors, put
from foldwise.engines.compiled.kernels.records import ActivationKind, Layer
from foldwise.engines.compiled.kernels.vectors import LANES, Vector, load, store, where

SELU_ALPHA, SELU_SCALE = 1.6732632423543772, 1.0507009873554805
GELU_LINEAR = math.sqrt(8 / math.pi)
GELU_CUBIC = 0.044715 * GELU_LINEAR


@inlined
def _elu(x: Vector, alpha: float, scale: float) -> tuple[Vector, Vector]:
    grown = exp(x) * (alpha * scale)
    return where(x > 0.0, x * scale, grown - alpha * scale), where(x > 0.0, scale, grown)


@inlined
def _value_and_slope(kind: int, x: Vector, alpha: float) -> tuple[Vector, Vector]:
    if kind == ActivationKind.elu:
        return _elu(x, alpha, 1.0)
    if kind == ActivationKind.selu:
        return _elu(x, SELU_ALPHA, SELU_SCALE)
    if kind == ActivationKind.gelu:
        gate = normal_cdf(x)
        return x * gate, gate + x * exp(-0.5 * x * x) * (1 / math.sqrt(2 * math.pi))
    if kind == ActivationKind.gelu_tanh:
        gate = sigmoid(x * (GELU_LINEAR + GELU_CUBIC * x * x))
        return x * gate, gate + x * gate * (1.0 - gate) * (GELU_LINEAR + 3 * GELU_CUBIC * x * x)
    if kind == ActivationKind.silu:
        gate = sigmoid(x)
        return x * gate, gate + x * gate * (1.0 - gate)
    if kind == ActivationKind.mish:
        gate = tanh(softplus(x))
        return x * gate, gate + x * sigmoid(x) * (1.0 - gate * gate)
    if kind == ActivationKind.tanh:
        y = tanh(x)
        return y, 1.0 - y * y
    if kind == ActivationKind.sigmoid:
        y = sigmoid(x)
        return y, y * (1.0 - y)
    if kind == ActivationKind.softplus:
        return softplus(x), sigmoid(x)
    slope = where(x > 0.0, 1.0, alpha if kind == ActivationKind.leaky_relu else 0.0)
    return x * slope, slope


@kernel
def activation_forward(layer: Layer, rows: int) -> None:
    """y = f(x), and note f'(x)."""
    x, y, slopes = layer.input.address, layer.output.address, layer.memo
    kind, alpha = layer.variant, layer.alpha
    for i in range(0, rows * layer.input.stride, LANES):
        value, slope = _value_and_slope(kind, load(x + i), alpha)
        store(y + i, value)
        store(slopes + i, slope)


@kernel
def dropout_forward(layer: Layer, rows: int, training: bool, key: int) -> None:
    """Zero each value with probability `rate`, and scale up the rest. `key` seeds the mask."""
    x, y, slopes, rate = layer.input.address, layer.output.address, layer.memo, layer.alpha
    if not training:
        copy_vectors(y, x, rows * layer.input.stride)
        return
    for i in range(0, rows * layer.input.stride, LANES):
        slope = where(uniform(key, i) < rate, 0.0, 1 / (1 - rate))
        store(y + i, load(x + i) * slope)
        store(slopes + i, slope)


@kernel
def slope_backward(layer: Layer, rows: int) -> None:
    """dx = dy · the slope that the forward pass noted."""
    dx, dy, slopes = layer.input.gradient, layer.output.gradient, layer.memo
    accumulates = layer.input.accumulates
    for i in range(0, rows * layer.input.stride, LANES):
        put(dx + i, load(dy + i) * load(slopes + i), accumulates)


@kernel
def relu_forward(layer: Layer, rows: int) -> None:
    """y = max(y, 0) in place. The slope can be read off y, so none is noted."""
    y = layer.output.address
    for i in range(0, rows * layer.output.stride, LANES):
        # Adding zero keeps LLVM from using a masked store, which is slow on AMD's processors.
        store(y + i, maximum(load(y + i), 0.0) + 0.0)


@kernel
def relu_backward(layer: Layer, rows: int) -> None:
    """Zero the gradient in place wherever y is zero."""
    y, dy = layer.output.address, layer.output.gradient
    for i in range(0, rows * layer.output.stride, LANES):
        store(dy + i, where(load(y + i) > 0.0, load(dy + i), 0.0) + 0.0)
