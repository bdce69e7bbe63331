"""For each kind of layer: its kernel, the constants in its record, and the room that it works in."""

import math
from collections.abc import Callable
from importlib import import_module
from typing import Any

from foldwise.engines.compiled.kernels import records
from foldwise.engines.compiled.kernels.records import LayerKind
from foldwise.engines.compiled.kernels.vectors import LANES, Address, padded
from foldwise.engines.compiled.memory import Tensor, spaced
from foldwise.graph import network as net

Fields = dict[str, Any]
Reserve = Callable[[int], Address]

_BASIC = "dense", "conv", "relu", "activation", "dropout", "batch_norm", "max", "average", "gather"
_ENTRY_POINTS = dict.fromkeys(_BASIC, "basic_layers") | {"recurrent": "recurrent"}


def of_kind(kind: str, **fields: Any) -> Fields:
    """The fields, with the kind and its kernel's address. The first use of that loads or compiles it."""
    module = import_module(f"foldwise.engines.compiled.kernels.{_ENTRY_POINTS.get(kind, 'graph_layers')}")
    return fields | {"kind": LayerKind[kind], "kernel": module.run.address}


def fields_of(
    layer: net.Layer, x: Tensor, y: Tensor, samples: int, for_training: bool, reserve: Reserve
) -> Fields:
    """All but the tensors of the record for a layer from `x` to `y`, for so many samples."""
    size = samples * y.stride
    match layer:
        case net.Dense():
            return of_kind("dense", **_product(x, y, x.channels, reserve))
        case net.Conv():
            return _conv(layer.window, x, y, reserve)
        case net.Activation(name, alpha):
            return of_kind(
                "activation", variant=records.ActivationKind[name], alpha=alpha, memo=reserve(size)
            )
        case net.Dropout(rate):
            return of_kind("dropout", alpha=rate, draws=True, memo=reserve(size))
        case net.Noise(rate):
            return of_kind("noise", alpha=rate, draws=True)
        case net.BatchNorm():
            options = {"flag": layer.unbiased, "frozen": layer.frozen, "memo": reserve(2 * y.pitch)}
            return of_kind("batch_norm", alpha=layer.momentum, beta=layer.epsilon, **options)
        case net.Pool(kind, window):
            return of_kind(kind, window=_window(window), memo=reserve(size))
        case net.Depthwise():
            return of_kind("depthwise", window=_window(layer.window))
        case net.Embedding():
            return of_kind("embedding", variant=layer.frozen_row)
        case net.Unary(name, alpha, beta):
            return of_kind(
                "unary", variant=records.UnaryKind[name], alpha=alpha, beta=beta, memo=reserve(size)
            )
        case net.Binary(name):
            return of_kind("binary", variant=records.BinaryKind[name])
        case net.Reduce(name, axis, factor):
            return of_kind("reduce", variant=records.ReduceKind[name], alpha=factor, flag=axis == "channels")
        case net.BatchSum(is_mean):
            return of_kind("batch_sum", flag=is_mean)
        case net.Softmax(log, safe):
            return of_kind("softmax", flag=log, alpha=1.0 if safe else math.nan, frame=reserve(2 * LANES))
        case net.LayerNorm():
            memo, frame = reserve(2 * padded(samples * y.shape.pixels)), reserve(2 * y.pitch)
            return of_kind("layer_norm", beta=layer.epsilon, flag=layer.centered, memo=memo, frame=frame)
        case net.Product(transposed, factor):
            flipped, frame = reserve(padded(x.channels) * padded(y.channels)), reserve(x.width * x.pitch)
            return of_kind("product", alpha=factor, flag=transposed, flipped=flipped, frame=frame)
        case net.Recurrent():
            return _recurrent(layer, x, y, samples, x.width + 1 if for_training else 2, reserve)
    raise ValueError(f"No kernel runs {type(layer).__name__}.")


def _window(window: net.Window) -> tuple[int, ...]:
    return (*window.size, *window.stride, *window.pad_before, *window.dilation)


def _product(x: Tensor, y: Tensor, depth: int, reserve: Reserve) -> Fields:
    flipped = reserve(padded(y.channels) * spaced(depth)) if x.gradient else 0
    return {"depth": depth, "flipped": flipped, "flipped_stride": spaced(depth)}


def _conv(window: net.Window, x: Tensor, y: Tensor, reserve: Reserve) -> Fields:
    lines, pixels = map(sum, zip((x.height, x.width), window.pad_before, window.pad_after, strict=True))
    depth, size = window.size[0] * window.size[1] * x.channels, lines * pixels * x.channels
    return of_kind(
        "conv",
        **_product(x, y, depth, reserve),
        window=_window(window),
        frame=reserve(size),
        frame_stride=pixels * x.channels,
        frame_size=size,
        memo=reserve(y.shape.pixels * spaced(depth)),
    )


def _recurrent(
    layer: net.Recurrent, x: Tensor, y: Tensor, samples: int, steps: int, reserve: Reserve
) -> Fields:
    step_size, stride = (
        records.RECURRENT_BLOCKS * samples * y.pitch,
        spaced(max(x.channels, y.channels) + LANES),
    )
    return of_kind(
        "recurrent",
        variant=records.CellKind[layer.cell],
        flag=layer.reverse,
        rectifies=layer.activation == "relu",
        depth=samples,
        memo=reserve(step_size * steps),
        frame=reserve(step_size + samples * (stride + LANES) * layer.has_factors),
        frame_size=step_size,
        flipped=reserve(2 * net.GATES[layer.cell] * (y.pitch + LANES) * stride),
        flipped_stride=stride,
    )
