"""The operations of `keras.ops`, on symbols.

Each reader takes an operation's arguments, and by name those of its options that it understands.
"""

import functools
import inspect
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
from keras import tree

from foldwise.engines.keras.graph import is_stock
from foldwise.engines.keras.translation.options import require_defaults
from foldwise.engines.keras.translation.trace import DTYPES, Trace
from foldwise.engines.protocol import Untranslatable
from foldwise.graph import functions as F
from foldwise.graph.builder import Symbol, names_of
from foldwise.graph.shapes import ShapeError

Reader = Callable[..., Any]


def apply(trace: Trace, operation: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """What an operation gives for these arguments."""
    name = type(operation).__name__
    if not is_stock(operation) or name not in _READERS:
        raise Untranslatable(f"it applies the operation {name}")

    def operand(value: Any) -> Any:
        if isinstance(value, list | tuple):
            parts = list(map(operand, value))
            return parts if any(isinstance(x, Symbol) for x in parts) else trace.symbol(np.array(parts))
        return trace.symbol(value)

    if name in ("GetItem", "Slice"):
        return _READERS[name](operand(args[0]), *args[1:], **_options(operation, name))
    args, kwargs = list(map(operand, args)), {key: operand(value) for key, value in kwargs.items()}
    if name in ("Cast", "ConvertToTensor"):
        return trace.cast(args[0], operation.dtype or trace.dtype(args[0]))
    y = _READERS[name](*args, **kwargs, **_options(operation, name))
    if name in ("Tile", "Repeat", "BroadcastTo") and args[0].shape[:1] != y.shape[:1]:
        y = trace.builder.for_each_sample(y, 0)  # If that is no batch, a trace of more rows will differ.
    is_last_axis = name != "Softmax" or axes_of(y, operation.axis) == [y.ndim - 1]
    return trace.noted(name.lower(), args[0], y) if is_last_axis else y


def _options(operation: Any, name: str) -> dict[str, Any]:
    understood = _keywords(_READERS[name]) & _keywords(type(operation).__init__)
    require_defaults(operation, understood | {"dtype"}, f"its operation {name}")
    return {option: getattr(operation, option) for option in understood}


@functools.cache
def _keywords(function: Reader) -> set[str]:
    return set(inspect.signature(function).parameters)


def typed_outputs(trace: Trace, node: Any, args: Sequence[Any], outputs: list[Symbol]) -> list[Symbol]:
    """An operation's outputs with the types that Keras gives them, and without masks."""
    name, dtype = type(node.operation).__name__, node.outputs[0].dtype
    if name in ("Cast", "ConvertToTensor"):
        return outputs
    trace.uses_integers |= any(isinstance(x, Symbol) and "int" in trace.dtype(x) for x in tree.flatten(args))
    if dtype not in DTYPES and name not in _MOVES:
        raise Untranslatable(f"its operation {name} computes in {dtype}")
    if dtype == "bool" and name not in _MOVES | _LOGIC:
        outputs = [F.compare("!=", x, 0) for x in outputs]
    elif dtype.startswith("int") and name in ("Sum", "Mean", "Power", "FullLike", "Pad", "Clip"):
        outputs = [F.unary(x, "truncate") for x in outputs]
    return [trace.typed(x, dtype) for x in outputs]


def axes_of(x: Symbol, axis: Any) -> list[int]:
    """One axis, several, or for None all, in order and counted from the first."""
    return sorted(each % x.ndim for each in (range(x.ndim) if axis is None else tree.flatten(axis)))


def _numbers(x: Any) -> Any:
    """A constant symbol's values, or None for any other symbol."""
    return x.constants if isinstance(x, Symbol) else x


def move(function: Callable[..., Any], x: Any, *args: Any, **kwargs: Any) -> Any:
    """Apply a NumPy function that moves the elements of a symbol, or of a list of them."""
    if isinstance(x, Symbol):
        return x.builder.move(lambda names: function(names, *args, **kwargs), x)
    builder = next(part.builder for part in x if isinstance(part, Symbol))
    return builder.move(lambda *names: function(names, *args, **kwargs), *map(builder.constant, x))


def _filled(x: Symbol, value: float) -> Symbol:
    return x.like(np.full(x.names.shape, names_of(value)))


def _take(x: Symbol, indices: Any, axis: int | None) -> Symbol:
    if (fixed := _numbers(indices)) is not None:
        return move(np.take, x, np.asarray(fixed, int), axis)
    if axis not in (0, -x.ndim):
        raise ShapeError("It looks up along an axis other than the first.")
    return lookup(indices, x.reshape(x.shape[0], -1)).reshape(*indices.shape, *x.shape[1:])


def lookup(indices: Symbol, table: Symbol, may_be_negative: bool = True) -> Symbol:
    """The table's row for each index. A negative one counts from the end."""
    if (fixed := _numbers(indices)) is not None:
        return table[fixed.astype(int)]
    if may_be_negative:
        indices = F.unary(indices, "truncate")
        indices -= table.shape[0] * F.clip(indices, -1, 0)
    return F.embedding(indices, table)


def _slice(x: Symbol, start_indices: Sequence[int], shape: Sequence[int]) -> Symbol:
    spans = zip(start_indices, shape, strict=True)
    return x[tuple(slice(start, None if size == -1 else start + size) for start, size in spans)]


def _pad(x: Symbol, constant_values: float | None = None, *, pad_width: Any, mode: str) -> Symbol:
    if mode not in ("constant", "reflect", "symmetric"):
        raise ShapeError(f"It pads in the mode {mode!r}.")
    options = {"constant_values": names_of(constant_values or 0)} if mode == "constant" else {}
    return move(np.pad, x, pad_width, mode, **options)


def _is_on(backend: str) -> bool:
    return keras.backend.backend() == backend


def _absolute(x: Symbol) -> Symbol:
    # At 0, where new weights often lie, JAX's slope is 1.
    return x * F.compare("<", x, 0).affine(-2, 1) if _is_on("jax") else F.unary(x, "abs")


def maximum(a: Any, b: Any) -> Symbol:
    """Equal values share the gradient, but on TensorFlow the first gets it."""
    return F.where(F.compare(">=", a, b), a, b) if _is_on("tensorflow") else F.binary("maximum", a, b)


def minimum(a: Any, b: Any) -> Symbol:
    return -maximum(-a, -b)


def _clip(x: Symbol, x_min: Any, x_max: Any) -> Symbol:
    if not _is_on("jax"):
        return F.clip(x, x_min, x_max)
    x = x if x_min is None else maximum(x, float(x_min))  # At a bound, JAX's slope is a half.
    return x if x_max is None else minimum(x, float(x_max))


def _power(x: Any, exponent: Any) -> Symbol:
    if not isinstance(exponent, Symbol):
        return F.power(x, exponent)
    if isinstance(x, Symbol) or x <= 0:
        raise ShapeError("Both the base and the exponent vary.")
    return F.unary(exponent * math.log(x), "exp")


def _divide_no_nan(a: Any, b: Any) -> Symbol:
    if not isinstance(b, Symbol):
        return a / b if b else a * 0
    is_zero = F.compare("==", b, 0)
    return F.where(1 - is_zero, a / (b + is_zero), 0)


def _truth(x: Any) -> Any:
    return F.compare("!=", x, 0) if isinstance(x, Symbol) else float(bool(x))


def _where(condition: Any, x1: Any, x2: Any) -> Symbol:
    builder = next(x.builder for x in (condition, x1, x2) if isinstance(x, Symbol))
    chosen = F.where(_truth(builder.constant(condition)), x1, x2)
    return builder.broadcast(chosen, x2)[0]


def rectify(
    x: Symbol, negative_slope: float = 0.0, max_value: float | None = None, threshold: float = 0.0
) -> Symbol:
    """Keras's ReLU with all its options."""
    if max_value is None and not threshold:
        return F.activation(x, "leaky_relu" if negative_slope else "relu", negative_slope)
    y = F.where(F.compare(">", x, threshold), x, 0) if threshold else F.activation(x, "relu")
    y = y if max_value is None else F.clip(y, 0, max_value)
    return y - negative_slope * F.activation(threshold - x, "relu") if negative_slope else y


def _reducer(name: Any, sign: int = 1) -> Reader:
    return lambda x, axis, keepdims: sign * F.reduce(sign * x, name, axes_of(x, axis), keepdims)


def _variance(x: Symbol, axis: Any, keepdims: bool) -> Symbol:
    return F.variance(x, axes_of(x, axis), keepdims)


def _norm(x: Symbol, axis: Any, keepdims: bool) -> Symbol:
    return F.unary(F.reduce(x * x, "sum", axes_of(x, axis), keepdims), "sqrt")


def normalize(x: Symbol, axis: Any, epsilon: float | None = None) -> Symbol:
    """Scale to a length of one."""
    floor = keras.config.epsilon() if epsilon is None else epsilon
    return x / F.unary(F.clip(F.reduce(x * x, "sum", axes_of(x, axis), True), floor**2, None), "sqrt")


def _layer_norm(x: Symbol, gamma: Any = None, beta: Any = None, *, axis: Any, epsilon: Any) -> Symbol:
    return F.layer_norm(
        x, axes_of(x, axis), gamma, beta, keras.config.epsilon() if epsilon is None else epsilon
    )


def rms_norm(x: Symbol, scale: Symbol | None = None, *, axis: Any, epsilon: float | None) -> Symbol:
    axes, epsilon = axes_of(x, axis), keras.config.epsilon() if epsilon is None else epsilon
    if scale is None or scale.shape == x.shape[axes[0] :]:
        return F.layer_norm(x, axes, scale, None, epsilon, centered=False)
    return F.layer_norm(x, axes, None, None, epsilon, centered=False) * scale


def _one_hot(x: Symbol, num_classes: int, axis: int) -> Symbol:
    return F.one_hot(x, num_classes).moveaxis(-1, axis)


def _probabilities(output: Symbol) -> Symbol:
    if _is_on("tensorflow"):
        raise ShapeError("TensorFlow looks behind the probabilities for logits.")
    return _clip(output, keras.config.epsilon(), 1 - keras.config.epsilon())


def _binary_crossentropy(target: Symbol, output: Symbol, from_logits: bool) -> Symbol:
    if from_logits:
        return F.activation(output, "softplus") - target * output
    output = _probabilities(output)
    return -(target * F.unary(output, "log") + (1 - target) * F.unary(1 - output, "log"))


def _crossentropy(target: Symbol, output: Symbol, from_logits: bool) -> Symbol:
    if from_logits:
        return -F.reduce(target * F.softmax(output, log=True), "sum", [-1])
    shares = _probabilities(output / F.reduce(output, "sum", [-1], keepdims=True))
    return -F.reduce(target * F.unary(shares, "log"), "sum", [-1])


def _sparse_crossentropy(target: Symbol, output: Symbol, from_logits: bool) -> Symbol:
    return _crossentropy(F.one_hot(target.reshape(*output.shape[:-1]), output.shape[-1]), output, from_logits)


def _activation(name: Any, alpha: float = 0.0) -> Reader:
    return lambda x: F.activation(x, name, alpha)


def _unary(name: Any) -> Reader:
    return lambda x: F.unary(x, name)


def _relation(relation: Any) -> Reader:
    return lambda a, b: F.compare(relation, a, b)


def _named(readers: dict[str, Reader]) -> dict[str, Reader]:
    return {name: reader for names, reader in readers.items() for name in names.split()}


ACTIVATIONS: dict[str, Any] = {
    **{name: _activation(name) for name in ("selu", "silu", "mish", "tanh", "sigmoid", "softplus")},
    "relu": rectify,
    "relu6": lambda x: rectify(x, max_value=6),
    "leaky_relu": functools.partial(rectify, negative_slope=0.2),
    "elu": lambda x, alpha=1.0: F.activation(x, "elu", alpha),
    "celu": lambda x, alpha=1.0: F.activation(x / alpha, "elu", 1) * alpha,
    "gelu": lambda x, approximate=False: F.activation(x, "gelu_tanh" if approximate else "gelu"),
    "softmax": lambda x, axis=-1: F.softmax(x, axes_of(x, axis)),
    "log_softmax": lambda x, axis=-1: F.softmax(x, axes_of(x, axis), log=True),
    "log_sigmoid": F.log_sigmoid,
    "softsign": F.softsign,
    "hard_sigmoid": F.hard_sigmoid,
    "hard_silu": lambda x: x * F.hard_sigmoid(x),
    "hard_tanh": lambda x: F.clip(x, -1, 1),
    "exponential": _unary("exp"),
    "glu": F.glu,
}
"""By their names in `keras.activations`, with the defaults that they have there."""

_MOVES = _named(
    {
        "GetItem": lambda x, key: x[tuple(key) if isinstance(key, list) else key],
        "Copy Array Cast ConvertToTensor": lambda x: x,
        "Reshape": lambda x, newshape: x.reshape(*(x.builder.rows if n is None else n for n in newshape)),
        "Ravel": lambda x: x.reshape(-1),
        "Transpose": lambda x, axes: move(np.transpose, x, axes),
        "Swapaxes": lambda x, axis1, axis2: move(np.swapaxes, x, axis1, axis2),
        "Moveaxis": lambda x, source, destination: move(np.moveaxis, x, source, destination),
        "ExpandDims": lambda x, axis: move(np.expand_dims, x, axis),
        "Squeeze": lambda x, axis: move(np.squeeze, x, axis and tuple(axes_of(x, axis))),
        "BroadcastTo": lambda x, shape: move(np.broadcast_to, x, shape),
        "Repeat": lambda x, repeats, axis: move(np.repeat, x, repeats, axis),
        "Tile": lambda x, repeats: move(np.tile, x, repeats),
        "Flip": lambda x, axis: move(np.flip, x, axis),
        "Roll": lambda x, shift, axis: move(np.roll, x, shift, axis),
        "Tril": lambda x, k: move(np.tril, x, k),
        "Triu": lambda x, k: move(np.triu, x, k),
        "Concatenate": lambda xs, axis: move(np.concatenate, xs, axis),
        "Hstack": lambda xs: move(np.hstack, xs),
        "Stack": lambda xs, axis: move(np.stack, xs, axis),
        "Split": lambda x, indices_or_sections, axis: move(np.split, x, indices_or_sections, axis),
        "Unstack": lambda x, axis: move(lambda names: list(np.moveaxis(names, axis, 0)), x),
        "Slice": _slice,
        "Take": _take,
    }
)
_LOGIC = _named(
    {
        "Less": _relation("<"),
        "LessEqual": _relation("<="),
        "Greater": _relation(">"),
        "GreaterEqual": _relation(">="),
        "Equal": _relation("=="),
        "NotEqual": _relation("!="),
        "LogicalNot": lambda x: F.compare("==", x, 0),
        "LogicalAnd": lambda a, b: _truth(a) * _truth(b),
        "LogicalOr": lambda a, b: F.binary("maximum", _truth(a), _truth(b)),
        "Any": lambda x, axis, keepdims: F.reduce(_truth(x), "max", axes_of(x, axis), keepdims),
        "All": lambda x, axis, keepdims: _reducer("max", -1)(_truth(x), axis, keepdims),
        "ZerosLike": lambda x: _filled(x, 0),
        "OnesLike": lambda x: _filled(x, 1),
    }
)
_READERS = _named(
    {
        **_MOVES,
        **_LOGIC,
        **{name.title().replace("_", ""): reader for name, reader in ACTIVATIONS.items()},
        "ReLU": rectify,
        "Add": operator.add,
        "Subtract": operator.sub,
        "Multiply": operator.mul,
        "Divide TrueDivide": operator.truediv,
        "Negative": operator.neg,
        "DivideNoNan": _divide_no_nan,
        "Power": _power,
        "Square": lambda x: x * x,
        "Reciprocal": lambda x: 1 / x,
        "Sqrt": _unary("sqrt"),
        "Rsqrt": lambda x: 1 / F.unary(x, "sqrt"),
        "Exp": _unary("exp"),
        "Log": _unary("log"),
        "Log1p": lambda x: F.unary(x + 1, "log"),
        "Abs Absolute": _absolute,
        "Sign": F.sign,
        "Sin": F.sine,
        "Cos": F.cosine,
        "Cumsum": lambda x, axis: F.cumulative_sum(x, axis),
        "StopGradient": _unary("stop_gradient"),
        "Maximum": maximum,
        "Minimum": minimum,
        "Clip": _clip,
        "Where": _where,
        "FullLike": _filled,
        "Pad": _pad,
        "OneHot": _one_hot,
        "Sum": _reducer("sum"),
        "Mean": _reducer("mean"),
        "Max Amax": _reducer("max"),
        "Min Amin": _reducer("max", -1),
        "Var": _variance,
        "Std": lambda x, axis, keepdims: F.unary(_variance(x, axis, keepdims), "sqrt"),
        "Moments": lambda x, axes, keepdims: (
            _reducer("mean")(x, axes, keepdims),
            _variance(x, axes, keepdims),
        ),
        "Logsumexp": lambda x, axis, keepdims: F.logsumexp(x, axes_of(x, axis), keepdims),
        "Norm": _norm,
        "Normalize": normalize,
        "LayerNorm": _layer_norm,
        "RMSNorm": rms_norm,
        "BinaryCrossentropy": _binary_crossentropy,
        "CategoricalCrossentropy": _crossentropy,
        "SparseCategoricalCrossentropy": _sparse_crossentropy,
        "Matmul": F.matmul,
        "Dot": lambda a, b: F.tensordot(a, b, (-1, max(b.ndim - 2, 0))),
        "Tensordot": F.tensordot,
        "Einsum": lambda *operands, subscripts: F.einsum(subscripts, *operands),
    }
)
