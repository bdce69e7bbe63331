"""Running a trace on symbols."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from foldwise.engines.protocol import Obstacles, Untranslatable
from foldwise.engines.torch.translation.layers import LAYERS
from foldwise.engines.torch.translation.operations import MOVES, ON_BOOLEANS, OPERATIONS, moved, require
from foldwise.engines.torch.translation.tracing import Constant, Step, Trace, Traced, name_of, replaced
from foldwise.graph import functions as fn
from foldwise.graph import network as net
from foldwise.graph.builder import Builder, MixesRows, Symbol
from foldwise.graph.shapes import ShapeError

HANDLERS = OPERATIONS | LAYERS
_ALIASES = {"axis": "dim", "keepdims": "keepdim"}
_COMPARISONS = {"lt", "le", "gt", "ge", "eq", "ne"}
_SHAPED_LIKE = Tensor.view_as, Tensor.reshape_as, Tensor.expand_as


def _batch_axes(trace: Trace, other: Trace) -> dict[int, int]:
    """The axis whose length differs in the other trace, by the id of a tensor that a step computes with."""
    axes = {}
    for steps in zip(trace.steps, other.steps, strict=False):
        for ours, theirs in zip(*(_tensors_in((s.arguments, s.options)) for s in steps), strict=False):
            differing = [i for i, (a, b) in enumerate(zip(ours.shape, theirs.shape, strict=False)) if a != b]
            if len(differing) == 1 and steps[0].function not in MOVES:
                axes[id(ours)] = differing[0]
    return axes


def run(
    trace: Trace,
    other: Trace,
    builder: Builder,
    inputs: Sequence[Symbol],
    weights: dict[str, net.Parameter],
    handlers: dict[Any, Any] = HANDLERS,
) -> Any:
    """What a trace gives for these symbols. Raises Untranslatable with every step that cannot be run.

    `other` is a trace of another number of rows, which shows the axes that run over the batch.
    """
    batch_axes = _batch_axes(trace, other)
    symbols: dict[int | str, Any] = {given.key: x for given, x in zip(trace.inputs, inputs, strict=True)}

    def symbol_of(value: Any) -> Any:
        # Zeros or weights that are repeated for every row begin as a shared tensor.
        x, axis = found(value), batch_axes.get(id(value))
        return x if axis is None else builder.for_each_sample(x, axis)

    def found(value: Any) -> Any:
        if isinstance(value, Constant):
            return builder.constant(value.array)
        if not isinstance(value, Traced):
            return value
        if isinstance(value.key, str) and value.key not in symbols:
            if value.dtype != torch.float32:
                raise Untranslatable(f"the module has {value.dtype} weights")
            symbols[value.key] = builder.weight(value.key, weights[value.key])
        if symbols.get(value.key) is None:  # An earlier obstacle is named already.
            raise Untranslatable(*["the module uses the indices of a maximum"] * (value.key in symbols))
        return symbols[value.key]

    with Obstacles() as obstacles:
        for step in _with_exact_divisions(trace.steps):
            with obstacles.noted():
                results = _run_step(step, symbol_of, handlers)
                symbols |= {traced.key: result for traced, result in zip(step.results, results, strict=True)}
        return symbol_of(trace.output)


def _with_exact_divisions(steps: Sequence[Step]) -> list[Step]:
    """The steps, with tensors as the divisors of whatever is later truncated or compared.

    Division by a number is a product with its reciprocal, by which 41 / 41 comes out below 1.
    """
    decisive, exact = set[int | str](), []
    for step in reversed(steps):
        if any(result.dtype != torch.float32 or result.key in decisive for result in step.results):
            decisive |= {x.key for x in _tensors_in((step.arguments, step.options)) if isinstance(x, Traced)}
            if HANDLERS.get(step.function) is operator.truediv and isinstance(
                step.arguments[-1], int | float
            ):
                divisor = Constant((), "f4", np.float32(step.arguments[-1]).tobytes())
                step = step._replace(arguments=(*step.arguments[:-1], divisor))
        exact.append(step)
    return exact[::-1]


def _run_step(step: Step, symbol_of: Callable[[Any], Any], handlers: dict[Any, Any]) -> list[Any]:
    function, name = step.function, name_of(step.function)
    if function not in handlers and function not in MOVES:
        raise Untranslatable(f"the module uses {name}")
    try:
        if function in MOVES and not _has_traced_index(step):
            results = moved(function, *_for_moving(step, symbol_of))
        else:
            require(
                function in handlers and (function not in ON_BOOLEANS or step.results[0].dtype == torch.bool)
            )
            arguments, options = replaced(_with_boolean_masks(step), symbol_of)
            options = {_ALIASES.get(option, option): value for option, value in options.items()}
            results = handlers[function](*arguments, **options)
            results = list(results) if isinstance(results, tuple | list) else [results]
            results = [
                x and _cast(x, step, traced.dtype) for x, traced in zip(results, step.results, strict=False)
            ]
        require(len(results) == len(step.results))
        require(
            all(x is None or x.shape == traced.shape for x, traced in zip(results, step.results, strict=True))
        )
    except MixesRows:
        raise Untranslatable(f"the module's {name} mixes the rows of a batch") from None
    except (TypeError, AttributeError, ShapeError) as error:
        raise Untranslatable(f"the module uses {name} with other options") from error
    return results if step.has_gradient else [x and fn.unary(x, "stop_gradient") for x in results]


def _tensors_in(value: Any) -> list[Traced | Constant]:
    found: list[Traced | Constant] = []
    replaced(value, lambda item: found.append(item) if isinstance(item, Traced | Constant) else None)
    return found


def _has_traced_index(step: Step) -> bool:
    others = (
        step.arguments[1:2] if step.function is Tensor.__setitem__ else (step.arguments[1:], step.options)
    )
    return step.function not in _SHAPED_LIKE and any(isinstance(x, Traced) for x in _tensors_in(others))


def _for_moving(step: Step, symbol_of: Callable[[Any], Any]) -> tuple[list[Any], dict[str, Any]]:
    """The arguments and options, with symbols for the data and arrays for the rest."""

    def array_of(value: Any) -> Any:
        return (
            value.array
            if isinstance(value, Constant)
            else np.empty(value.shape)
            if isinstance(value, Traced)
            else value
        )

    require(step.arguments)
    data = (0, 2) if step.function is Tensor.__setitem__ else (0,)
    if len(data) > 1:  # Assignment casts its values.
        require(step.results[0].dtype == torch.float32)
    arguments = [
        replaced(value, symbol_of if i in data else array_of) for i, value in enumerate(step.arguments)
    ]
    return arguments, replaced(step.options, array_of)


def _with_boolean_masks(step: Step) -> tuple[Any, Any]:
    """The step's arguments and options. Symbols have no type, so attention's boolean mask is renamed."""
    arguments, options = step.arguments, step.options
    if step.function is F.scaled_dot_product_attention:
        mask = arguments[3] if len(arguments) > 3 else options.get("attn_mask")
        return arguments, options | ({"allowed": mask} if mask and _is_boolean(mask) else {})
    if step.function in (F.multi_head_attention_forward, Tensor.__getitem__):
        require(not any(map(_is_boolean, _tensors_in((arguments, options)))))
    return arguments, options


def _is_boolean(tensor: Traced | Constant) -> bool:
    return tensor.dtype in (torch.bool, np.dtype(bool).str)


def _cast(x: Symbol, step: Step, dtype: torch.dtype) -> Symbol:
    """The result as its type would hold it. Every symbol is a float."""
    if dtype == torch.bool:
        return x if name_of(step.function) in _COMPARISONS else fn.compare("!=", x, 0)
    given = step.arguments[0] if step.arguments else None
    is_from_float = isinstance(given, Traced) and given.dtype == torch.float32
    return fn.unary(x, "truncate") if is_from_float and dtype != torch.float32 else x
