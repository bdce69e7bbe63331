"""Torch's arithmetic, reductions and indexing, on symbols.

Each function has the signature of the torch function that it stands for. One that meets an option which it
does not know raises TypeError.
"""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from foldwise.engines.torch.translation.tracing import replaced
from foldwise.graph import functions as fn
from foldwise.graph.builder import Symbol, names_of

Handler = Callable[..., Any]


def require(is_met: object) -> None:
    """Turn back a call's options."""
    if not is_met:
        raise TypeError


def _axes(x: Symbol, dim: Any) -> list[int]:
    return np.ravel(dim).tolist() if dim is not None and np.size(dim) else list(range(x.ndim))


def _add(x: Symbol, other: Any, *, alpha: float = 1) -> Symbol:
    return x + other * alpha


def _subtract(x: Symbol, other: Any, *, alpha: float = 1) -> Symbol:
    return x - other * alpha


def _power(x: Symbol, exponent: Any) -> Symbol:
    if isinstance(exponent, Symbol):
        require((value := exponent.constants) is not None and value.ndim == 0)
        exponent = value
    return fn.power(x, float(exponent))


def _clamp(x: Symbol, min: Any = None, max: Any = None) -> Symbol:
    return fn.clip(x, min, max)


def _reduce(x: Symbol, dim: Any = None, keepdim: bool = False, *, name: Any) -> Symbol:
    return fn.reduce(x, name, _axes(x, dim), keepdim)


def _extreme(x: Symbol, dim: Any = None, keepdim: bool = False, *, sign: int, with_indices: bool) -> Any:
    """`max` and `min`, whose indices are not translated, and `amax` and `amin`."""
    if isinstance(dim, Symbol):
        return fn.binary("maximum", x * sign, dim * sign) * sign
    if with_indices and dim is not None:
        return fn.reduce(x * sign, "first_max", [dim], keepdim) * sign, None
    return fn.reduce(x * sign, "max", _axes(x, dim), keepdim) * sign


def _variance(
    x: Symbol, dim: Any = None, unbiased: bool = True, keepdim: bool = False, *, correction: Any = None
) -> Symbol:
    require(not isinstance(dim, bool))
    return fn.variance(x, _axes(x, dim), keepdim, unbiased if correction is None else correction)


def norm(
    x: Symbol, p: Any = 2, dim: Any = None, keepdim: bool = False, out: None = None, dtype: None = None
) -> Symbol:
    require(p in (1, 2, "fro", None) and out is None)
    if p == 1:
        return fn.reduce(fn.unary(x, "abs"), "sum", _axes(x, dim), keepdim)
    # The floor gives a zero vector no gradient, as in torch.
    return fn.unary(fn.clip(fn.reduce(x * x, "sum", _axes(x, dim), keepdim), 1e-37, None), "sqrt")


def _linear_algebra_norm(x: Symbol, ord: Any = 2, dim: Any = None, keepdim: bool = False) -> Symbol:
    require(isinstance(dim, int))  # Over two axes, these orders mean other norms.
    return norm(x, ord, dim, keepdim)


def _softmax(
    x: Symbol, dim: int | None = None, _stacklevel: int = 3, dtype: Any = None, *, log: bool
) -> Symbol:
    return fn.softmax(x, [int(x.ndim not in (0, 1, 3)) if dim is None else dim], log)


def _einsum(equation: str, *operands: Any) -> Symbol:
    return fn.einsum(equation, *(operands if isinstance(operands[0], Symbol) else operands[0]))


def _tensordot(a: Symbol, b: Symbol, dims: Any = 2, out: None = None) -> Symbol:
    require(out is None and not isinstance(dims, Symbol))
    return fn.tensordot(a, b, dims)


def _cosine_similarity(x1: Symbol, x2: Symbol, dim: int = 1, eps: float = 1e-8) -> Symbol:
    a, b = (x / fn.clip(norm(x, 2, dim, True), eps, None) for x in x1.builder.broadcast(x1, x2))
    return fn.reduce(a * b, "sum", [dim])


def _distance(x1: Symbol, x2: Symbol, p: float = 2, eps: float = 1e-6, keepdim: bool = False) -> Symbol:
    return norm(x1 - x2 + eps, p, -1, keepdim)


def _from_start(index: Symbol, length: int) -> Symbol:
    """A negative index counts from the end."""
    return index + fn.compare("<", index, 0) * length


def _scatter(x: Symbol, dim: int, index: Symbol, value: float) -> Symbol:
    """A number, at one place along `dim`."""
    require(isinstance(value, int | float) and index.shape[dim] == 1)
    chosen = fn.one_hot(index.moveaxis(dim, -1)[..., 0], x.shape[dim]).moveaxis(-1, dim)
    require(chosen.shape == x.shape)
    return fn.where(1 - chosen, x, value)


def _pick(x: Symbol, dim: int, index: Symbol) -> Symbol:
    """Along `dim`, the elements at `index`, which has the rank of `x`."""
    wrapped = _from_start(index, x.shape[dim])
    choices = x.moveaxis(dim, -1)[(slice(None),) * (dim % x.ndim) + (None,)]
    return fn.reduce(fn.binary("mask", choices, fn.one_hot(wrapped, x.shape[dim])), "sum", [-1])


def _gather(x: Symbol, dim: int, index: Symbol) -> Symbol:
    kept = [slice(None) if axis == dim % x.ndim else slice(n) for axis, n in enumerate(index.shape)]
    return _pick(x[tuple(kept)], dim, index)


def _item_by_value(x: Symbol, key: Any) -> Symbol:
    """`table[indices]`, and `x[torch.arange(len(x)), positions]`."""
    if isinstance(key, Symbol):
        require(x.axis is None)
        rows = fn.embedding(_from_start(key, x.shape[0]), x.reshape(x.shape[0], -1))
        return rows.reshape(*key.shape, *x.shape[1:])
    require(type(key) is tuple and len(key) >= 2 and all(k == slice(None) for k in key[2:]))
    taken: Any = key[0].constants if isinstance(key[0], Symbol) else key[0]
    require(np.array_equal(taken, np.arange(x.shape[0])) and key[1].shape == x.shape[:1])
    return _pick(x, 1, key[1].reshape(-1, *[1] * (x.ndim - 1)))[:, 0]


def _nan_to_num(x: Symbol, nan: float = 0.0) -> Symbol:
    return fn.clip(fn.where(fn.compare("==", x, x), x, nan), -fn.LARGEST, fn.LARGEST)


def _either(a: Symbol, b: Any) -> Symbol:
    return fn.compare("!=", a, 0) + fn.compare("!=", b, 0)


def _same(x: Symbol, *arguments: Any, **options: Any) -> Symbol:
    """A copy or a cast. The type of any step's result is applied afterwards."""
    return x


def _swapped(handler: Handler) -> Handler:
    return lambda a, b: handler(b, a)


_BY_NAME: dict[str, Handler] = {
    "add radd iadd": _add,
    "sub subtract isub": _subtract,
    "rsub": _swapped(operator.sub),
    "mul multiply rmul imul": operator.mul,
    "div divide true_divide truediv itruediv idiv": operator.truediv,
    "rtruediv rdiv": _swapped(operator.truediv),
    "neg negative": operator.neg,
    "reciprocal": lambda x: 1 / x,
    "pow ipow": _power,
    "square": lambda x: x * x,
    "rsqrt": lambda x: 1 / fn.unary(x, "sqrt"),
    "log1p": lambda x: fn.unary(x + 1, "log"),
    "expm1": lambda x: fn.unary(x, "exp") - 1,
    "cosh": lambda x: (fn.unary(x, "exp") + fn.unary(-x, "exp")) / 2,
    "sign": fn.sign,
    "clamp clip": _clamp,
    "clamp_min": lambda x, min: fn.clip(x, min, None),
    "clamp_max": lambda x, max: fn.clip(x, None, max),
    "maximum": partial(fn.binary, "maximum"),
    "minimum": fn.minimum,
    "detach": partial(fn.unary, name="stop_gradient"),
    "isnan": lambda x: fn.compare("!=", x, x),
    "nan_to_num": _nan_to_num,
    "masked_fill": lambda x, mask, value: fn.where(1 - mask, x, value),
    "logical_not": lambda x: fn.compare("==", x, 0),
    "logical_and": operator.mul,
    "logical_or": _either,
    "sum": partial(_reduce, name="sum"),
    "mean": partial(_reduce, name="mean"),
    "any": lambda x, *a, **k: _reduce(fn.compare("!=", x, 0), *a, name="sum", **k),
    "all": lambda x, *a, **k: fn.compare("==", _reduce(fn.compare("==", x, 0), *a, name="sum", **k), 0),
    "max": partial(_extreme, sign=1, with_indices=True),
    "min": partial(_extreme, sign=-1, with_indices=True),
    "amax": partial(_extreme, sign=1, with_indices=False),
    "amin": partial(_extreme, sign=-1, with_indices=False),
    "var": _variance,
    "std": lambda *a, **k: fn.unary(fn.clip(_variance(*a, **k), 1e-37, None), "sqrt"),
    "norm": norm,
    "logsumexp": lambda x, dim, keepdim=False: fn.logsumexp(x, _axes(x, dim), keepdim),
    "cumsum": lambda x, dim: fn.cumulative_sum(x, dim),
    "sin": fn.sine,
    "cos": fn.cosine,
    "softmax": partial(_softmax, log=False),
    "log_softmax": partial(_softmax, log=True),
    "matmul mm bmm mv": fn.matmul,
    "einsum": _einsum,
    "tensordot": _tensordot,
    "addmm": lambda x, a, b: x + fn.matmul(a, b),
    "cosine_similarity": _cosine_similarity,
    "pairwise_distance": _distance,
    "gather": _gather,
    "scatter": _scatter,
    "getitem": _item_by_value,
    "clone contiguous float long int bool to type type_as cpu": _same,
    **{name: partial(fn.unary, name=name) for name in ("exp", "log", "sqrt", "abs")},
    **{
        name: partial(fn.compare, relation)  # type: ignore[arg-type]
        for name, relation in {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}.items()
    },
}
ON_BOOLEANS: dict[Any, Handler] = {
    Tensor.__invert__: lambda x: 1 - x,
    Tensor.__and__: operator.mul,
    Tensor.__iand__: operator.mul,
    Tensor.__or__: operator.add,
    Tensor.__ior__: operator.add,
}
"""These work on the bits of whole numbers, which is not translated."""


def spellings(names: str) -> list[Any]:
    """The functions and methods of these names, with their operators and forms that work in place."""
    forms = [form for name in names.split() for form in (name, f"{name}_", f"__{name}__")]
    found = (getattr(home, form, None) for home in (torch, Tensor, F) for form in forms)
    return [function for function in found if callable(function) and not isinstance(function, type)]


OPERATIONS: dict[Any, Handler] = {
    **{function: handler for names, handler in _BY_NAME.items() for function in spellings(names)},
    **ON_BOOLEANS,
    torch.where: fn.where,
    Tensor.where: lambda x, condition, other: fn.where(condition, x, other),
    Tensor.data.__get__: _BY_NAME["detach"],  # type: ignore[attr-defined]
    torch.linalg.norm: _linear_algebra_norm,
    torch.linalg.vector_norm: _linear_algebra_norm,
}

MOVES = {
    *spellings("view reshape flatten unflatten squeeze unsqueeze view_as reshape_as pixel_shuffle"),
    *spellings("permute transpose swapaxes movedim moveaxis t flip roll"),
    *spellings("expand expand_as broadcast_to repeat repeat_interleave tile"),
    *spellings("cat concat concatenate stack hstack column_stack split chunk unbind"),
    *spellings("narrow select index_select gather getitem setitem diagonal tril triu"),
    *(getattr(Tensor, name).__get__ for name in ("T", "mT")),
    Tensor.unfold,
    F.pad,
    F.interpolate,
}
"""Functions that only move elements, if any indices are constant. They are applied to the elements' names."""


def moved(function: Any, arguments: list[Any], options: dict[str, Any]) -> Any:
    """Call one of `MOVES`, whose data are symbols and whose indices are arrays."""
    builder = (arguments[0] if isinstance(arguments[0], Symbol) else arguments[0][0]).builder
    require(not any(isinstance(value, torch.dtype) for value in [*arguments, *options.values()]))

    if function is F.interpolate and not options["mode"].startswith("nearest"):
        return [_interpolated(*arguments, **options)]

    def as_names(value: Any) -> Any:
        if isinstance(value, Symbol):
            return torch.from_numpy(np.array(builder.batch_names(value), order="C"))
        return torch.tensor(value) if isinstance(value, np.ndarray) else value

    arguments, options = replaced((arguments, options), as_names)
    if function is F.pad:
        names = _padded(*arguments, **options)
    elif function is F.interpolate:
        names = _resampled(*arguments, **options)
    elif function is Tensor.__setitem__:
        names, key, value = arguments
        names[key] = value if isinstance(value, Tensor) else int(names_of(value))
    else:
        names = function(*arguments, **options)
    return [
        builder.from_batch_names(part.numpy()) for part in ([names] if isinstance(names, Tensor) else names)
    ]


def _interpolated(x: Symbol, **options: Any) -> Symbol:
    def resize(images: np.ndarray) -> np.ndarray:
        return F.interpolate(torch.from_numpy(images).movedim(-1, 1), **options).movedim(1, -1).numpy()

    return fn.resized(x.moveaxis(1, -1), resize).moveaxis(-1, 1)


def _resampled(names: Tensor, **options: Any) -> Tensor:
    places = torch.arange(names.shape[2:].numel(), dtype=torch.float32).view(1, 1, *names.shape[2:])
    return names.flatten(2)[..., F.interpolate(places, **options)[0, 0].long()]


def _padded(names: Tensor, pad: Any, mode: str = "constant", value: float | None = None) -> Tensor:
    return F.pad(names, pad, mode, int(names_of(value or 0)) if mode == "constant" else None)
