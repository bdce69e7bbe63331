"""Torch's layers on symbols, with the signatures of `torch.nn.functional`."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.nn import functional as F

from foldwise.engines.torch.translation.operations import Handler, norm, require, spellings
from foldwise.graph import functions as fn
from foldwise.graph.builder import Symbol
from foldwise.graph.shapes import Shape, same_window

Weight = Symbol | None


def _linear(x: Symbol, weight: Symbol, bias: Weight = None) -> Symbol:
    require(weight.ndim == 2)
    return fn.dense(x, weight.transpose((1, 0)), bias)


def _each(value: Any, x: Symbol) -> Any:
    """An option for each axis of pixels."""
    return np.broadcast_to(value, x.ndim - 2)


def _channels_first(handler: Handler, axes: int | None = None) -> Handler:
    """The handler, on channels last. Torch reads a batch that lacks one of the `axes` as a sample."""

    def moved(x: Symbol, *arguments: Any, **options: Any) -> Symbol:
        require(axes in (None, x.ndim - 2))
        return handler(x.moveaxis(1, -1), *arguments, **options).moveaxis(-1, 1)

    return moved


def _conv(
    x: Symbol,
    weight: Symbol,
    bias: Weight = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Symbol:
    pad = _each(0 if isinstance(padding, str) else padding, x)
    window = fn.window(weight.shape[2:], _each(stride, x), pad, pad, _each(dilation, x))
    if padding == "same":
        window = same_window(window.size, window.stride, Shape.of(x.shape[1:]), window.dilation)
    return fn.conv(x, weight.transpose([*range(2, weight.ndim), 1, 0]), bias, window, groups)


def _conv_transpose(
    x: Symbol,
    weight: Symbol,
    bias: Weight = None,
    stride: Any = 1,
    padding: Any = 0,
    output_padding: Any = 0,
    groups: int = 1,
    dilation: Any = 1,
) -> Symbol:
    require(groups == 1)
    size, stride, pad, dilation = (_each(value, x) for value in (weight.shape[2:], stride, padding, dilation))
    lengths = (np.array(x.shape[1:-1]) - 1) * stride + (size - 1) * dilation + 1 - 2 * pad + output_padding
    window = fn.window(size, stride, pad, pad, dilation)
    return fn.conv_transpose(x, weight.transpose([*range(2, weight.ndim), 0, 1]), bias, window, lengths)


def _pool(x: Symbol, kind: Any, size: Any, stride: Any, padding: Any, ceil_mode: bool) -> Symbol:
    size, stride, pad, lengths = (
        _each(size, x),
        _each(stride or size, x),
        _each(padding, x),
        np.array(x.shape[1:-1]),
    )
    # With ceil_mode, a last window may hang over the end, as long as it starts before the padding.
    last_start = -((size - lengths - 2 * pad) // stride) * stride
    over = (last_start + size - lengths - 2 * pad) * (last_start < lengths + pad) * ceil_mode
    return fn.pool(x, kind, fn.window(size, stride, pad, pad + over))


def _max_pool(
    x: Symbol,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Symbol:
    require(not return_indices and (_each(dilation, x) == 1).all())
    return _pool(x, "max", kernel_size, stride, padding, ceil_mode)


def _average_pool(
    x: Symbol,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: None = None,
) -> Symbol:
    require(divisor_override is None)
    if count_include_pad and np.any(padding):
        x, padding = fn.pad(x, [*((pad, pad) for pad in _each(padding, x)), (0, 0)]), 0
    return _pool(x, "average", kernel_size, stride, padding, ceil_mode)


def _adaptive_pool(x: Symbol, output_size: Any, return_indices: bool = False, *, kind: Any) -> Symbol:
    require(not return_indices)
    return fn.adaptive_pool(
        x, kind, [n or old for n, old in zip(_each(output_size, x), x.shape[1:-1], strict=True)]
    )


def _batch_norm(
    x: Symbol,
    running_mean: Symbol,
    running_var: Symbol,
    weight: Weight = None,
    bias: Weight = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Symbol:
    require(running_mean is not None and running_var is not None)
    options = {"momentum": 1 - momentum, "epsilon": eps, "unbiased": True, "frozen": not training}
    return fn.batch_norm(x, weight, bias, running_mean, running_var, **options)


def _instance_norm(
    x: Symbol,
    running_mean: None = None,
    running_var: None = None,
    weight: Weight = None,
    bias: Weight = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Symbol:
    require(running_mean is None and use_input_stats)
    return fn.group_norm(x, x.shape[-1], weight, bias, eps)


def _group_norm(
    x: Symbol, num_groups: int, weight: Weight = None, bias: Weight = None, eps: float = 1e-5
) -> Symbol:
    return fn.group_norm(x, num_groups, weight, bias, eps)


def _layer_norm(
    x: Symbol, normalized_shape: Any, weight: Weight = None, bias: Weight = None, eps: float = 1e-5
) -> Symbol:
    return fn.layer_norm(x, range(-np.size(normalized_shape), 0), weight, bias, eps)


def _rms_norm(x: Symbol, normalized_shape: Any, weight: Weight = None, eps: float | None = None) -> Symbol:
    epsilon = torch.finfo(torch.float32).eps if eps is None else eps
    return fn.layer_norm(x, range(-np.size(normalized_shape), 0), weight, None, epsilon, centered=False)


def _normalize(x: Symbol, p: float = 2.0, dim: Any = 1, eps: float = 1e-12, out: None = None) -> Symbol:
    return x / fn.clip(norm(x, p, dim, True, out), eps, None)


def _weight_norm(direction: Symbol, length: Symbol, dim: int = 0) -> Symbol:
    return direction * (
        length / norm(direction, 2, [axis for axis in range(direction.ndim) if axis != dim], True)
    )


def _embedding(
    x: Symbol,
    weight: Symbol,
    padding_idx: int | None = None,
    max_norm: None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Symbol:
    require(max_norm is None and not scale_grad_by_freq and not sparse)
    return fn.embedding(x, weight, -1 if padding_idx is None else padding_idx % weight.shape[0])


def _embedding_bag(
    x: Symbol, weight: Symbol, *, mode: str, padding_idx: int | None, **options: Any
) -> Symbol:
    require(
        x.ndim == 2 and mode != "max" and not any(options[name] for name in options.keys() - {"norm_type"})
    )
    counted = fn.compare("!=", x, -1 if padding_idx is None else padding_idx % weight.shape[0])[..., None]
    total = fn.reduce(fn.binary("mask", fn.embedding(x, weight), counted), "sum", [1])
    return total if mode == "sum" else total / fn.clip(fn.reduce(counted, "sum", [1]), 1, None)


def _dropout(
    x: Symbol, p: float = 0.5, training: bool = True, inplace: bool = False, *, axes: int | None = None
) -> Symbol:
    """With `axes` of pixels, it drops whole channels. Torch takes dropout2d of three axes for dropout1d."""
    first_pixels = x.ndim if axes is None else 2 if axes == 2 or x.ndim == axes + 2 else 1
    return fn.dropout(x, p * training, range(first_pixels, x.ndim))


def _recurrent(
    x: Symbol,
    state: Any,
    weights: Sequence[Symbol],
    has_biases: bool,
    layers: int,
    dropout: float,
    training: bool,
    bidirectional: bool,
    batch_first: bool,
    *,
    cell: Any,
    activation: Any = "tanh",
) -> list[Symbol]:
    states, ways, count = state if cell == "lstm" else [state], 1 + bidirectional, 2 + 2 * has_biases
    require(len(weights) == layers * ways * count)
    x, finals = x if batch_first else x.moveaxis(0, 1), []
    for layer in range(layers):
        x, outputs = fn.dropout(x, dropout * training * bool(layer)), []
        for way in range(ways):
            index = layer * ways + way
            own = _by_gate(weights[index * count : (index + 1) * count])
            steps = fn.recurrent(x, cell, own, [each[index] for each in states], None, activation, bool(way))
            outputs.append(steps[0])
            finals.append([each[None, :, way - 1] for each in steps])
        x = fn.concatenate(outputs, -1)
    return [
        x if batch_first else x.moveaxis(0, 1),
        *(fn.concatenate(each, 0) for each in zip(*finals, strict=True)),
    ]


def _by_gate(weights: Sequence[Weight]) -> list[Weight]:
    """A cell's two matrices and any biases, in the shapes of `Recurrent`."""
    first, second, *biases = (*weights, None, None)[:4]
    assert first is not None and second is not None
    units = second.shape[1]
    matrices = [matrix.reshape(-1, units, matrix.shape[1]).transpose((0, 2, 1)) for matrix in (first, second)]
    return [*matrices, *(None if bias is None else bias.reshape(-1, units) for bias in biases)]


def _cell(x: Symbol, state: Any, *weights: Weight, cell: Any, activation: Any = "tanh") -> list[Symbol]:
    steps = fn.recurrent(
        x[:, None], cell, _by_gate(weights), state if cell == "lstm" else [state], None, activation
    )
    return [each[:, 0] for each in steps]


def _causal_bias(query: Symbol, key: Symbol) -> Symbol:
    return query.builder.constant(np.triu(np.full((query.shape[-2], key.shape[-2]), -math.inf), 1))


def _attention(
    query: Symbol,
    key: Symbol,
    value: Symbol,
    attn_mask: Weight = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    allowed: Weight = None,
) -> Symbol:
    """`allowed` is an `attn_mask` of booleans."""
    bias = (
        _causal_bias(query, key)
        if is_causal
        else attn_mask
        if allowed is None
        else fn.where(1 - allowed, -math.inf, 0)
    )
    return fn.attention(
        query, key, value, query.shape[-1] ** -0.5 if scale is None else scale, bias, dropout_p, safe=True
    )[0]


def _multi_head_attention(
    query: Symbol,
    key: Symbol,
    value: Symbol,
    size: int,
    heads: int,
    in_weight: Weight,
    in_bias: Weight,
    bias_k: None,
    bias_v: None,
    add_zero_attn: bool,
    dropout_p: float,
    out_weight: Symbol,
    out_bias: Weight,
    *,
    training: bool,
    key_padding_mask: Weight,
    need_weights: bool,
    attn_mask: Weight,
    average_attn_weights: bool,
    is_causal: bool,
    **others: Any,
) -> list[Symbol]:
    require(
        bias_k is None and not add_zero_attn and others["static_k"] is None and others["static_v"] is None
    )
    require(query.ndim == 3)
    thirds = [slice(i * size, (i + 1) * size) for i in range(3)]
    if in_weight is not None and query is key is value:
        joined = _linear(query, in_weight, in_bias)
        parts = [joined[..., third] for third in thirds]
    else:
        matrices = (
            [others[f"{name}_proj_weight"] for name in "qkv"]
            if in_weight is None
            else [in_weight[t] for t in thirds]
        )
        biases = [None if in_bias is None else in_bias[third] for third in thirds]
        parts = list(map(_linear, (query, key, value), matrices, biases))
    q, k, v = (x.reshape(*x.shape[:2], heads, -1).transpose((1, 2, 0, 3)) for x in parts)
    bias = (
        attn_mask.reshape(-1, heads, *attn_mask.shape[1:]) if attn_mask and attn_mask.ndim == 3 else attn_mask
    )
    if key_padding_mask is not None:
        bias = key_padding_mask[:, None, None] + (0 if bias is None else bias)
    elif is_causal and not need_weights:
        bias = _causal_bias(q, k)
    outputs, weights = fn.attention(
        q, k, v, q.shape[-1] ** -0.5, bias, dropout_p * training, safe=not need_weights
    )
    outputs = _linear(outputs.transpose((2, 0, 1, 3)).reshape(*query.shape), out_weight, out_bias)
    return [outputs, fn.reduce(weights, "mean", [1]) if average_attn_weights else weights][: 1 + need_weights]


def _activation(x: Symbol, inplace: bool = False, *, name: Any) -> Symbol:
    return fn.activation(x, name)


def _softplus(x: Symbol, beta: float = 1.0, threshold: float = 20.0) -> Symbol:
    require(threshold >= 20)
    return fn.activation(x * beta, "softplus") / beta


LAYERS: dict[Any, Handler] = {
    F.linear: _linear,
    F.embedding: _embedding,
    F.embedding_bag: _embedding_bag,
    F.batch_norm: _channels_first(_batch_norm),
    F.instance_norm: _channels_first(_instance_norm),
    F.group_norm: _channels_first(_group_norm),
    F.layer_norm: _layer_norm,
    F.rms_norm: _rms_norm,
    F.normalize: _normalize,
    torch._weight_norm: _weight_norm,
    F.one_hot: lambda x, num_classes=-1: require(num_classes > 0) or fn.one_hot(x, num_classes),  # type: ignore[func-returns-value]
    F.dropout: _dropout,
    F.alpha_dropout: lambda x, p, training, inplace: fn.alpha_dropout(x, p * training),
    torch.randn_like: lambda x: fn.noise(x.like(np.zeros_like(x.names)), 1),
    F.scaled_dot_product_attention: _attention,
    F.multi_head_attention_forward: _multi_head_attention,
    F.leaky_relu: lambda x, negative_slope=0.01, inplace=False: fn.activation(
        x, "leaky_relu", negative_slope
    ),
    F.elu: lambda x, alpha=1.0, inplace=False: fn.activation(x, "elu", alpha),
    F.celu: lambda x, alpha=1.0, inplace=False: fn.activation(x / alpha, "elu", 1) * alpha,
    F.bilinear: lambda a, b, weight, bias=None: fn.einsum("...i,oij,...j->...o", a, weight, b, bias=bias),
    F.gelu: lambda x, approximate="none": fn.activation(x, "gelu" if approximate == "none" else "gelu_tanh"),
    F.hardtanh: lambda x, min_val=-1.0, max_val=1.0, inplace=False: fn.clip(x, min_val, max_val),
    F.relu6: lambda x, inplace=False: fn.clip(fn.activation(x, "relu"), None, 6),
    F.hardswish: lambda x, inplace=False: x * fn.hard_sigmoid(x),
    F.logsigmoid: fn.log_sigmoid,
    F.softsign: fn.softsign,
    F.hardsigmoid: lambda x, inplace=False: fn.hard_sigmoid(x),
    F.softplus: _softplus,
    F.prelu: lambda x, weight: fn.prelu(x, weight.reshape(-1, *[1] * (x.ndim - 2))),
    F.glu: lambda x, dim=-1: fn.glu(x, dim),
}
for _name in "relu", "selu", "silu", "mish", "tanh", "sigmoid":
    LAYERS |= dict.fromkeys(spellings(_name), partial(_activation, name=_name))
for _axes in 1, 2:
    LAYERS[getattr(F, f"dropout{_axes}d")] = partial(_dropout, axes=_axes)
    for _name, _handler in {
        "conv": _conv,
        "conv_transpose": _conv_transpose,
        "max_pool": _max_pool,
        "avg_pool": _average_pool,
        "adaptive_max_pool": partial(_adaptive_pool, kind="max"),
        "adaptive_avg_pool": partial(_adaptive_pool, kind="average"),
    }.items():
        LAYERS[getattr(F, f"{_name}{_axes}d")] = _channels_first(_handler, _axes)  # type: ignore[arg-type]
RECURRENT: dict[str, dict[str, Any]] = {
    "lstm": {"cell": "lstm"},
    "gru": {"cell": "gru"},
    "rnn_tanh": {"cell": "simple"},
    "rnn_relu": {"cell": "simple", "activation": "relu"},
}
for _name, _options in RECURRENT.items():
    LAYERS[getattr(torch, _name)] = partial(_recurrent, **_options)
    LAYERS[getattr(torch, f"{_name}_cell")] = partial(_cell, **_options)

_DROPOUT_RATES = {
    **dict.fromkeys((F.dropout, F.dropout1d, F.dropout2d, F.alpha_dropout), (1, "p")),
    **{getattr(torch, name): (5, "dropout") for name in RECURRENT},
    F.scaled_dot_product_attention: (4, "dropout_p"),
    F.multi_head_attention_forward: (10, "dropout_p"),
}


def without_dropout(function: Any, arguments: Sequence[Any], options: dict[str, Any]) -> tuple[Any, Any]:
    """A call's arguments and options, with any rate of dropout set to 0."""
    if function not in _DROPOUT_RATES:
        return arguments, options
    position, name = _DROPOUT_RATES[function]
    if position < len(arguments):
        return (*arguments[:position], 0.0, *arguments[position + 1 :]), options
    return arguments, options | {name: 0.0}
