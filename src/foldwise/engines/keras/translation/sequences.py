"""Keras's recurrent and attention layers, on symbols."""

import functools
import operator
from typing import Any

import keras
import numpy as np
from keras import activations, layers, tree

from foldwise.engines.keras import internals
from foldwise.engines.keras.graph import is_stock
from foldwise.engines.keras.translation.operations import move
from foldwise.engines.keras.translation.options import require_defaults, require_plain
from foldwise.engines.keras.translation.trace import Trace
from foldwise.graph import functions as F
from foldwise.graph.builder import Symbol
from foldwise.graph.shapes import ShapeError

MASKED_SCORE = -1e9
CELL_OPTIONS = {
    "activation",
    "recurrent_activation",
    "use_bias",
    "unit_forget_bias",
    "dropout",
    "recurrent_dropout",
    "seed",
}
# Each cell's name, and which of Keras's gates comes at each place.
_CELLS: dict[type, tuple[Any, list[int]]] = {
    layers.SimpleRNNCell: ("simple", [0]),
    layers.GRUCell: ("gru", [1, 0, 2]),
    layers.LSTMCell: ("lstm", [0, 1, 2, 3]),
}
_ACTIVATIONS: dict[Any, Any] = {activations.tanh: "tanh", activations.relu: "relu"}


def recurrent(t: Trace, layer: Any, sequences: Symbol, initial_state: Any = None, mask: Any = None) -> Any:
    cell, x, mask = layer.cell, sequences, tree.flatten(mask)[0]
    if type(cell) not in _CELLS:
        raise ShapeError(f"The cell is a {type(cell).__name__}.")
    require_plain(cell)
    require_defaults(cell, CELL_OPTIONS, f"its layer {layer.name!r}")
    gates = getattr(cell, "recurrent_activation", activations.sigmoid)
    if cell.activation not in _ACTIVATIONS or gates is not activations.sigmoid:
        raise ShapeError("The activation is not tanh or relu, or the gates' is not a sigmoid.")
    state = [] if initial_state is None else tree.flatten(initial_state)
    if mask is not None and (layer.unroll or (state and keras.backend.backend() != "jax")):
        raise ShapeError("A mask goes with unroll or an initial state, where Keras's backends differ.")
    rates = (cell.dropout, cell.recurrent_dropout)
    rates = rates if any(rates) and t.trains(layer) else (0, 0)
    if getattr(cell, "implementation", 1) == 2:  # The gates share one mask, and the state has none.
        x, rates = F.dropout(x, rates[0], [1]), (0, 0)
    kind, order = _CELLS[type(cell)]

    def by_gate(weights: Symbol) -> Symbol:
        names = weights.names.reshape(*weights.shape[:-1], len(order), -1)
        return weights.like(np.moveaxis(names, -2, 0)[order])

    biases = [] if cell.bias is None else [t.weight(cell.bias)]
    biases = [biases[0][0], biases[0][1]] if biases and kind == "gru" else biases
    weights = [*map(by_gate, [t.weight(cell.kernel), t.weight(cell.recurrent_kernel), *biases]), None, None]
    states = F.recurrent(
        x, kind, weights[:4], state, mask, _ACTIVATIONS[cell.activation], layer.go_backwards, rates
    )
    y = states[0]
    if mask is not None and layer.zero_output_for_mask:
        y = F.binary("mask", y, mask[..., None])
    y, last = (y[:, ::-1], 0) if layer.go_backwards else (y, -1)
    y = y if layer.return_sequences else y[:, -1]
    return (y, *(each[:, last] for each in states)) if layer.return_state else y


def bidirectional(
    t: Trace, layer: Any, sequences: Symbol, initial_state: Any = None, mask: Any = None
) -> Any:
    half = len(initial_state or ()) // 2
    starts = (initial_state[:half], initial_state[half:]) if half else (None, None)
    (y, *states), (backwards, *more_states) = (
        tree.flatten(t.call(part, sequences, initial_state=start, mask=mask))
        for part, start in zip((layer.forward_layer, layer.backward_layer), starts, strict=True)
    )
    backwards = backwards[:, ::-1] if layer.return_sequences else backwards
    merge = {
        "concat": lambda: [F.concatenate([y, backwards], -1)],
        "sum": lambda: [y + backwards],
        "ave": lambda: [(y + backwards) / 2],
        "mul": lambda: [y * backwards],
        None: lambda: [y, backwards],
    }[layer.merge_mode]
    outputs = (*merge(), *states, *more_states)
    return outputs if len(outputs) > 1 else outputs[0]


def time_distributed(t: Trace, layer: Any, inputs: Symbol, mask: Symbol | None = None) -> Symbol:
    inner, x = layer.layer, inputs.like(inputs.names)
    mask = mask if "mask" in internals.call_signature(inner).parameters else None
    if type(inner) is layers.Dense:
        return t.call(inner, x)
    # Other layers can take all steps as one batch, unless they learn its statistics or see where it ends.
    is_stepwise = layers.BatchNormalization, layers.RNN, layers.Lambda, layers.Dropout
    parts = internals.all_layers(inner)
    if mask is None and not any(isinstance(part, is_stepwise) or not is_stock(part) for part in parts):
        y = t.call(inner, t.typed(x.reshape(-1, *x.shape[2:]), t.dtype(inputs)))
        return y.reshape(*x.shape[:2], *y.shape[1:])
    steps = [
        t.call(inner, t.typed(x[:, i], t.dtype(inputs)), **{} if mask is None else {"mask": mask[:, i]})
        for i in range(x.shape[1])
    ]
    return move(np.stack, steps, 1)


def masked_softmax(scores: Symbol, mask: Symbol | None, axes: Any = (-1,), zeroed: bool = True) -> Symbol:
    """A softmax over the places where the mask is 1. Where there are none it is even, unless `zeroed`."""
    if mask is None:
        return F.softmax(scores, axes)
    weights = F.softmax(F.binary("mask", scores, mask) + mask.affine(-MASKED_SCORE, MASKED_SCORE), axes)
    return F.binary("mask", weights, mask) if zeroed else weights


def _all_of(masks: list[Symbol | None]) -> Symbol | None:
    given = [mask for mask in masks if mask is not None]
    return functools.reduce(operator.mul, given) if given else None


def _along(t: Trace, mask: Symbol | None, axis: int) -> Symbol | None:
    """A mask of steps, with a new axis for the steps of the other sequence."""
    return None if mask is None else move(np.expand_dims, t.cast(mask, "bool"), axis)


def _causal(t: Trace, query: Symbol, value: Symbol, is_causal: bool) -> Symbol | None:
    return t.builder.constant(np.tri(query.shape[1], value.shape[1])[None]) if is_causal else None


def multi_head_attention(
    t: Trace,
    layer: Any,
    query: Symbol,
    value: Symbol,
    key: Symbol | None = None,
    *,
    query_mask: Symbol | None = None,
    value_mask: Symbol | None = None,
    key_mask: Symbol | None = None,
    attention_mask: Symbol | None = None,
    return_attention_scores: bool = False,
    use_causal_mask: bool = False,
) -> Any:
    key, parts = value if key is None else key, internals.attention_parts(layer)
    if (
        query.ndim != 3
        or tuple(parts["attention_axes"]) != (1,)
        or parts["use_gate"]
        or parts["sliding_window"]
    ):
        raise ShapeError("It has a gate or a window, or attends along more than the steps.")
    # Keras goes by the mask that the query carries, and takes the masks off all three for good.
    query_mask, *_ = (t.masks.pop(x, None) for x in (query, value, key))
    given = None if attention_mask is None else t.cast(attention_mask, "bool")
    masks = [_along(t, query_mask, -1), _along(t, value_mask, -2), _along(t, key_mask, -2), given]
    mask = _all_of([*masks, _causal(t, query, value, use_causal_mask)])
    while mask is not None and mask.ndim < 4:
        mask = move(np.expand_dims, mask, -3)
    q, k, v = (
        t.call(parts[f"{name}_dense"], x) for name, x in (("query", query), ("key", key), ("value", value))
    )
    scores = F.einsum("bqhd,bkhd->bhqk", q, k, factor=q.shape[-1] ** -0.5)
    is_fused = not parts["dropout"] and not return_attention_scores
    may_hide_all = mask is not None and mask.axis is not None and mask.shape[2] > 1
    if is_fused and may_hide_all and keras.backend.backend() == "torch":
        raise ShapeError("A query may have all its keys masked, where the torch backend's gradient differs.")
    weights = masked_softmax(scores, mask, zeroed=not is_fused)
    mixed = F.einsum("bhqk,bkhd->bqhd", t.call(parts["dropout_layer"], weights), v)
    y = t.call(parts["output_dense"], mixed)
    t.masks |= {} if query_mask is None else {y: query_mask}
    return (y, weights) if return_attention_scores else y


def attention(
    t: Trace,
    layer: Any,
    inputs: list[Symbol],
    *,
    mask: Any = None,
    return_attention_scores: bool = False,
    use_causal_mask: bool = False,
) -> Any:
    (query, value, key, *_), (query_mask, value_mask, *_) = [*inputs, inputs[1]], mask or [None, None]
    scale = t.weight(layer.scale) if layer.use_scale else 1.0
    if type(layer) is layers.AdditiveAttention:
        scores = F.reduce(scale * F.activation(query[:, :, None] + key[:, None], "tanh"), "sum", [-1])
    else:
        scores = F.einsum("...qd,...kd->...qk", query, key) * scale
    allowed = _all_of([_along(t, value_mask, -2), _causal(t, query, key, use_causal_mask)])
    weights = masked_softmax(scores, allowed)
    weights = F.dropout(weights, layer.dropout) if layer.dropout and t.trains(layer) else weights
    y = F.matmul(weights, value)
    y = y if query_mask is None else F.binary("mask", y, query_mask[..., None])
    return (y, weights) if return_attention_scores else y
