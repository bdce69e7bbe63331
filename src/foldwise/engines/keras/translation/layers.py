"""Keras's own layers, on symbols. Each reader takes the trace, the layer and the arguments of its call."""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import keras
import numpy as np
from keras import layers

from foldwise.engines.keras.translation import operations, sequences
from foldwise.engines.keras.translation.operations import axes_of, move
from foldwise.engines.keras.translation.trace import Trace
from foldwise.graph import functions as F
from foldwise.graph import network as net
from foldwise.graph.builder import Symbol, names_of
from foldwise.graph.shapes import Shape, ShapeError, same_window

Reader = Callable[..., Any]


def _activate(t: Trace, function: Any, x: Symbol) -> Symbol:
    if function is None or function is keras.activations.linear:
        return x
    # A function of the same name in keras.ops may have other defaults.
    name = getattr(function, "__name__", "")
    if name in operations.ACTIVATIONS and function is getattr(keras.activations, name):
        return t.noted(name, x, operations.ACTIVATIONS[name](x))
    return t.apply(function, x)


def _dense(t: Trace, layer: Any, inputs: Symbol) -> Symbol:
    return _activate(t, layer.activation, F.dense(inputs, t.weight(layer._kernel), t.symbol(layer.bias)))


def _einsum_dense(t: Trace, layer: Any, inputs: Symbol) -> Symbol:
    kernel, bias = t.weight(layer._kernel), t.symbol(layer.bias)
    given, own, wanted = layer.equation.replace("->", ",").split(",")
    depth = len(set(given) & set(own))
    inner, outer = kernel.shape[:depth], kernel.shape[depth:]
    is_dense = depth and given[-depth:] == own[:depth] and wanted == given[:-depth] + own[depth:]
    if is_dense and (bias is None or bias.shape == outer):
        x = inputs.reshape(*inputs.shape[:-depth], -1)
        y = F.dense(x, kernel.reshape(math.prod(inner), -1), bias and bias.reshape(-1))
        return _activate(t, layer.activation, y.reshape(*x.shape[:-1], *outer))
    return _activate(t, layer.activation, F.einsum(layer.equation, inputs, kernel, bias=bias))


def _embedding(t: Trace, layer: Any, inputs: Symbol) -> Symbol:
    return operations.lookup(inputs, t.weight(layer._embeddings), t.may_be_negative(inputs))


def _channels_last(reader: Reader) -> Reader:
    """A reader that also takes a layer whose channels come first."""

    def read(t: Trace, layer: Any, inputs: Symbol, **kwargs: Any) -> Symbol:
        if getattr(layer, "data_format", None) != "channels_first":
            return reader(t, layer, inputs, **kwargs)
        y = reader(t, layer, inputs.moveaxis(1, -1), **kwargs)
        return y.moveaxis(-1, 1)

    return read


def _window(x: Symbol, layer: Any, size: Sequence[int]) -> net.Window:
    window = F.window(size, layer.strides, dilation=getattr(layer, "dilation_rate", (1,)))
    if layer.padding == "same":
        return same_window(window.size, window.stride, Shape.of(x.shape[1:]), window.dilation)
    before = (size[0] - 1) * window.dilation[1] * (layer.padding == "causal")
    return replace(window, pad_before=(0, before))


def _conv(t: Trace, layer: Any, x: Symbol) -> Symbol:
    window = _window(x, layer, layer.kernel_size)
    return F.conv(x, t.weight(layer._kernel), t.symbol(layer.bias), window, layer.groups)


def _conv_transpose(t: Trace, layer: Any, x: Symbol) -> Symbol:
    strides, pixels = np.array(layer.strides), np.array(x.shape[1:-1])
    span = (np.array(layer.kernel_size) - 1) * layer.dilation_rate + 1
    beyond = np.maximum(span - strides, 0)
    before, lengths = (
        (beyond // 2, pixels * strides) if layer.padding == "same" else (0 * span, pixels * strides + beyond)
    )
    window = F.window(layer.kernel_size, layer.strides, before, before, layer.dilation_rate)
    kernel = t.weight(layer.kernel).moveaxis(-1, -2)
    return F.conv_transpose(x, kernel, t.symbol(layer.bias), window, lengths)


def _depthwise(t: Trace, layer: Any, x: Symbol) -> Symbol:
    """With a pointwise convolution after it, if the layer is separable."""
    is_separable, bias = hasattr(layer, "pointwise_kernel"), t.symbol(layer.bias)
    kernel = t.weight(layer.depthwise_kernel if is_separable else layer.kernel)
    kernel, window = kernel.reshape(*layer.kernel_size, 1, -1), _window(x, layer, layer.kernel_size)
    y = F.conv(x, kernel, None if is_separable else bias, window, x.shape[-1])
    return F.dense(y, t.weight(layer.pointwise_kernel).reshape(y.shape[-1], -1), bias) if is_separable else y


def _activated(reader: Reader) -> Reader:
    return lambda t, layer, inputs: _activate(t, layer.activation, _channels_last(reader)(t, layer, inputs))


@_channels_last
def _pool(t: Trace, layer: Any, x: Symbol) -> Symbol:
    window = _window(x, layer, layer.pool_size)
    if layer.pool_mode == "average" and any(window.pad_after) and keras.backend.backend() == "torch":
        raise ShapeError("The torch backend pads in a way of its own.")
    return F.pool(x, layer.pool_mode, window)


@_channels_last
def _global_pool(t: Trace, layer: Any, x: Symbol, mask: Symbol | None = None) -> Symbol:
    if mask is None:
        window = F.window(x.shape[1:-1], (1,))
        y = F.pool(x, "max" if "Max" in type(layer).__name__ else "average", window)
    else:
        mask = t.cast(mask, "bool")[..., None]
        y = F.reduce(F.binary("mask", x, mask), "sum", [1], True) / F.reduce(mask, "sum", [1], True)
    return y if layer.keepdims else y.reshape(x.shape[0], -1)


def _noise(t: Trace, layer: Any, inputs: Symbol) -> Symbol:
    if not t.trains(layer):
        return inputs
    if type(layer) is layers.GaussianNoise:
        return F.noise(inputs, layer.stddev)
    return inputs * F.noise(
        inputs.like(np.full_like(inputs.names, names_of(1))), (layer.rate / (1 - layer.rate)) ** 0.5
    )


def _dropout(t: Trace, layer: Any, inputs: Symbol) -> Symbol:
    if not layer.rate or not t.trains(layer):
        return inputs
    if type(layer) is layers.Dropout:
        shared = [axis for axis, size in enumerate(layer.noise_shape or ()) if size == 1]
        if layer.noise_shape is not None and len(layer.noise_shape) != inputs.ndim:
            raise ShapeError("The noise_shape has another rank than the input.")
    else:
        is_first = getattr(layer, "data_format", None) == "channels_first"
        shared = list(range(1 + is_first, inputs.ndim - 1 + is_first))
    return F.dropout(inputs, layer.rate, shared)


def _batch_norm(t: Trace, layer: Any, inputs: Symbol, *, mask: Symbol | None = None) -> Symbol:
    learns = layer.trainable and t.trains(layer)
    if learns and mask is not None:
        raise ShapeError("A mask leaves steps out of the statistics.")
    weights = map(t.symbol, (layer.gamma, layer.beta, layer.moving_mean, layer.moving_variance))
    options = {"momentum": layer.momentum, "epsilon": layer.epsilon, "frozen": not learns}
    return F.batch_norm(inputs.moveaxis(layer.axis, -1), *weights, **options).moveaxis(-1, layer.axis)


def _normalization(t: Trace, layer: Any, inputs: Symbol) -> Symbol:
    """Along the last axis or none, this is a batch normalisation that never learns."""
    by_channel = axes_of(inputs, layer.axis) in ([], [inputs.ndim - 1]) and not layer.invert
    mean, variance = (
        np.array(keras.ops.convert_to_numpy(x), np.float32) for x in (layer.mean, layer.variance)
    )
    if by_channel:
        mean, variance = (np.broadcast_to(np.ravel(x), inputs.shape[-1]).copy() for x in (mean, variance))
    floor, deviation = keras.config.epsilon(), np.sqrt(variance, dtype=float)
    if layer.input_mean is None:
        center, spread = t.weight(layer.adapt_mean, mean), t.weight(layer.adapt_variance, variance)
    else:
        center, spread = t.builder.constant(mean), t.builder.constant(variance)
    if not by_channel:
        spread = F.clip(F.unary(spread, "sqrt"), floor, None)
        return inputs * spread + center if layer.invert else (inputs - center) / spread
    # Keras puts a floor under the deviation where batch normalisation adds to the variance.
    scale = t.builder.constant(np.hypot(deviation, floor) / np.maximum(deviation, floor))
    return F.batch_norm(inputs, scale, None, center, spread, momentum=1.0, epsilon=floor**2, frozen=True)


def _layer_norm(t: Trace, layer: Any, inputs: Symbol) -> Symbol:
    if layer.rms_scaling:
        raise ShapeError("It sets rms_scaling.")
    scale, shift = t.symbol(layer.gamma), t.symbol(layer.beta)
    return F.layer_norm(inputs, axes_of(inputs, layer.axis), scale, shift, layer.epsilon)


def _group_norm(t: Trace, layer: Any, inputs: Symbol) -> Symbol:
    return F.group_norm(inputs, layer.groups, t.symbol(layer.gamma), t.symbol(layer.beta), layer.epsilon)


def _rms_norm(t: Trace, layer: Any, x: Symbol) -> Symbol:
    return operations.rms_norm(x, t.weight(layer.scale), axis=layer.axis, epsilon=layer.epsilon)


def _rescaling(t: Trace, layer: Any, inputs: Symbol) -> Symbol:
    scale, offset = (t.symbol(np.asarray(value, np.float32)) for value in (layer.scale, layer.offset))
    if not isinstance(scale, Symbol) and not isinstance(offset, Symbol):
        return t.typed(inputs.affine(scale, offset), "float32")
    if keras.config.image_data_format() == "channels_first":
        raise ShapeError("It scales each channel, and those come first.")
    return inputs * scale + offset


def _softmax(t: Trace, layer: Any, inputs: Symbol, mask: Symbol | None = None) -> Symbol:
    axes = axes_of(inputs, layer.axis)
    y = sequences.masked_softmax(inputs, mask and F.compare(">", mask, 0.5), axes)
    return t.noted("softmax", inputs, y) if mask is None and axes == [inputs.ndim - 1] else y


def _masking(t: Trace, layer: Any, inputs: Symbol) -> Symbol:
    mask = F.reduce(F.compare("!=", inputs, float(layer.mask_value)), "max", [-1])
    y = F.binary("mask", inputs, mask[..., None])
    t.masks[y] = t.typed(mask, "bool")
    return y


def _merge(t: Trace, layer: Any, inputs: list[Symbol]) -> Symbol:
    rank, kind, masks = max(x.ndim for x in inputs), type(layer), [t.masks.get(x) for x in inputs]
    parts = [move(np.expand_dims, x, tuple(range(1, 1 + rank - x.ndim))) for x in inputs]
    if all(t.dtype(x) != "float32" for x in inputs):
        raise ShapeError("None of the inputs holds floats.")
    # An input that gains an axis loses its mask.
    masks = [mask if x.ndim == rank else None for x, mask in zip(inputs, masks, strict=True)]
    if any(masks) and kind in (layers.Maximum, layers.Minimum):
        raise ShapeError("An input has a mask.")
    if any(masks) and kind is layers.Multiply:
        parts = [F.where(m[..., None], x, 1) if m else x for x, m in zip(parts, masks, strict=True)]
        parts += [functools.reduce(operations.maximum, filter(None, masks))[..., None]] if all(masks) else []
    y = functools.reduce(_MERGES[kind], parts)
    return y / len(parts) if kind is layers.Average else y


def _dot(t: Trace, layer: Any, inputs: list[Symbol]) -> Symbol:
    terms, parts = [], []
    for x, axis, labels in zip(inputs, np.broadcast_to(layer.axes, 2), ("bcdefg", "bijklm"), strict=True):
        terms.append(labels[: x.ndim].replace(labels[axis % x.ndim], "z"))
        parts.append(operations.normalize(x, int(axis)) if layer.normalize else x)
    y = F.einsum(f"{','.join(terms)}->{(terms[0] + terms[1][1:]).replace('z', '')}", *parts)
    return y[:, None] if y.ndim == 1 else y


def _concatenate(t: Trace, layer: Any, inputs: list[Symbol]) -> Symbol:
    return F.concatenate(inputs, layer.axis)


def _reshape(t: Trace, layer: Any, inputs: Symbol) -> Symbol:
    return inputs.reshape(inputs.shape[0], *layer.target_shape)


@_channels_last
def _flatten(t: Trace, layer: Any, x: Symbol) -> Symbol:
    return x.reshape(x.shape[0], -1)


def _permute(t: Trace, layer: Any, inputs: Symbol) -> Symbol:
    return inputs.transpose((0, *layer.dims))


def _repeat(t: Trace, layer: Any, inputs: Symbol) -> Symbol:
    return move(np.repeat, inputs[:, None], layer.n, 1)


@_channels_last
def _pad(t: Trace, layer: Any, x: Symbol) -> Symbol:
    return F.pad(x, [*np.reshape(layer.padding, (-1, 2)), (0, 0)])


@_channels_last
def _crop(t: Trace, layer: Any, x: Symbol) -> Symbol:
    return x[:, *(slice(before, -after or None) for before, after in np.reshape(layer.cropping, (-1, 2)))]


def _resized(t: Trace, layer: Any, x: Symbol, size: Sequence[int] = ()) -> Symbol:
    if t.dtype(x) != "float32":
        raise ShapeError("It interpolates whole numbers.")
    options = layer.interpolation, getattr(layer, "antialias", False)

    def resize(images: np.ndarray) -> np.ndarray:
        wanted = size or (layer.height, layer.width)
        return keras.ops.convert_to_numpy(
            keras.ops.image.resize(images, wanted, *options, data_format="channels_last")
        )

    return F.resized(x, resize)


@_channels_last
def _upsample(t: Trace, layer: Any, x: Symbol) -> Symbol:
    if getattr(layer, "interpolation", "nearest") != "nearest":
        return _resized(t, layer, x, np.multiply(x.shape[1:3], layer.size).tolist())
    for axis, factor in enumerate(np.ravel(layer.size), 1):
        x = move(np.repeat, x, factor, axis)
    return x


_MERGES: dict[type, Callable[[Any, Any], Any]] = {
    layers.Add: operator.add,
    layers.Average: operator.add,
    layers.Subtract: operator.sub,
    layers.Multiply: operator.mul,
    layers.Maximum: operations.maximum,
    layers.Minimum: operations.minimum,
}
MOVES = {_concatenate, _reshape, _flatten, _permute, _repeat, _pad, _crop, _upsample}
"""The readers whose output has the type of their input."""

_WEIGHTED = "activation use_bias"
_WINDOWED = "pool_size strides padding data_format dilation_rate"
_NORMALISING = "epsilon center scale"
_RECURRENT = " ".join(
    [*sequences.CELL_OPTIONS, "return_sequences return_state go_backwards unroll use_cudnn"]
)
# For each class, exactly: how it is read, and the options which that reading takes into account.
_TABLE: dict[str, tuple[Reader, str]] = {
    "Dense": (_dense, _WEIGHTED),
    "EinsumDense": (_einsum_dense, "activation bias_axes"),
    "Embedding": (_embedding, "mask_zero weights"),
    "Conv1D Conv2D": (_activated(_conv), f"{_WEIGHTED} {_WINDOWED} groups"),
    "Conv1DTranspose Conv2DTranspose": (_activated(_conv_transpose), f"{_WEIGHTED} {_WINDOWED}"),
    "DepthwiseConv1D DepthwiseConv2D SeparableConv1D SeparableConv2D": (
        _activated(_depthwise),
        f"{_WEIGHTED} {_WINDOWED} depth_multiplier",
    ),
    "MaxPooling1D MaxPooling2D AveragePooling1D AveragePooling2D": (_pool, _WINDOWED),
    "GlobalMaxPooling1D GlobalMaxPooling2D GlobalAveragePooling1D GlobalAveragePooling2D": (
        _global_pool,
        "data_format keepdims",
    ),
    "Dropout SpatialDropout1D SpatialDropout2D SpatialDropout3D": (
        _dropout,
        "noise_shape seed data_format dtype",
    ),
    "AlphaDropout": (lambda t, layer, inputs: F.alpha_dropout(inputs, layer.rate * t.trains(layer)), "seed"),
    "GaussianNoise GaussianDropout": (_noise, "seed"),
    "BatchNormalization": (_batch_norm, f"{_NORMALISING} axis momentum"),
    "LayerNormalization": (_layer_norm, f"{_NORMALISING} axis"),
    "GroupNormalization": (_group_norm, f"{_NORMALISING} groups"),
    "RMSNormalization": (_rms_norm, "axis epsilon"),
    "UnitNormalization": (lambda t, layer, inputs: operations.normalize(inputs, layer.axis, 1e-12), "axis"),
    "Normalization": (_normalization, "axis mean variance invert"),
    "Rescaling": (_rescaling, "offset"),
    "Identity": (lambda t, layer, inputs: inputs, ""),
    "Activation": (lambda t, layer, inputs: _activate(t, layer.activation, inputs), ""),
    "ReLU": (
        lambda t, layer, x: operations.rectify(
            x, float(layer.negative_slope), layer.max_value, layer.threshold
        ),
        "negative_slope max_value threshold",
    ),
    "LeakyReLU": (lambda t, layer, x: operations.rectify(x, float(layer.negative_slope)), "negative_slope"),
    "ELU": (lambda t, layer, x: F.activation(x, "elu", layer.alpha), "alpha"),
    "PReLU": (lambda t, layer, inputs: F.prelu(inputs, t.weight(layer.alpha), True), "shared_axes"),
    "Softmax": (_softmax, "axis"),
    "Masking": (_masking, "mask_value"),
    "Add Average Subtract Multiply Maximum Minimum": (_merge, ""),
    "Dot": (_dot, "normalize"),
    "Concatenate": (_concatenate, "axis"),
    "Reshape": (_reshape, ""),
    "Flatten": (_flatten, "data_format"),
    "Permute": (_permute, ""),
    "RepeatVector": (_repeat, ""),
    "ZeroPadding1D ZeroPadding2D": (_pad, "padding data_format"),
    "Cropping1D Cropping2D": (_crop, "cropping data_format"),
    "UpSampling1D UpSampling2D": (_upsample, "size data_format interpolation"),
    "Resizing": (_channels_last(_resized), "interpolation antialias data_format"),
    "SimpleRNN GRU LSTM RNN": (sequences.recurrent, f"{_RECURRENT} zero_output_for_mask"),
    "Bidirectional": (sequences.bidirectional, "merge_mode weights backward_layer"),
    "TimeDistributed": (sequences.time_distributed, ""),
    "MultiHeadAttention": (
        sequences.multi_head_attention,
        "value_dim dropout use_bias output_shape attention_axes flash_attention seed",
    ),
    "Attention AdditiveAttention": (sequences.attention, "use_scale dropout seed"),
}
READERS = {
    getattr(layers, name): (reader, set(options.split()))
    for names, (reader, options) in _TABLE.items()
    for name in names.split()
}
