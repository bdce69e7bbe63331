"""Running the user's own layers and functions on symbols.

They get KerasTensors, on which `keras.ops` compute nothing and make a node instead. Each node is applied to
the symbols as it is made. The code runs on a copy in which the variables are KerasTensors too, since an
operation on variables alone would otherwise give a constant.
"""

import functools
import random
import sys
from collections.abc import Callable, Iterator, Sequence
from types import SimpleNamespace
from typing import Any

import keras
import numpy as np
from keras import ops, tree

from foldwise.engines.closures import is_installed, reached_from
from foldwise.engines.keras.copying import skeleton_of
from foldwise.engines.keras.graph import is_stock
from foldwise.engines.keras.translation.trace import Trace
from foldwise.engines.seeding import seeded
from foldwise.graph.builder import Symbol
from foldwise.graph.shapes import ShapeError
from foldwise.graph.totals import Total

# Methods of Keras that a subclass may replace, since they are traced or take no part in training.
_REPLACEABLE = {
    *("__init__", "call", "build", "compute_mask", "compute_output_shape", "compute_output_spec"),
    *("get_config", "from_config", "get_build_config", "build_from_config", "summary", "__repr__", "__str__"),
}
_GENERATORS = Iterator, np.random.Generator, np.random.RandomState, random.Random
_DEEPEST_STATE = 4
_STALE = object()
"""Stands for a tensor that an earlier call stored in an attribute, so that code which reads it fails."""


def replaced_method(layer: Any) -> str | None:
    """A method of Keras, such as `train_step`, that the layer's or model's class replaces."""
    base = keras.Model if isinstance(layer, keras.Model) else keras.Layer
    for kind in type(layer).__mro__:
        if is_stock(kind):
            return None
        for name, member in vars(kind).items():
            is_method = callable(member) or isinstance(member, property)
            if is_method and name not in _REPLACEABLE and hasattr(base, name):
                return name
    return None


class _Tensor(keras.KerasTensor):
    """A KerasTensor that stands for a symbol or a variable, and has a real tensor's usual methods."""

    trace: Trace
    source: Any

    @property
    def _keras_history(self) -> Any:
        # Keras hands each new node to the operations that made its inputs.
        users = SimpleNamespace(append=functools.partial(_apply_node, self.trace))
        return SimpleNamespace(operation=SimpleNamespace(_outbound_nodes=users))

    @_keras_history.setter
    def _keras_history(self, history: Any) -> None:
        pass

    @property
    def _keras_mask(self) -> Any:
        return _wrapped(self.trace, self.trace.masks.get(self.trace.symbol(self.source)))

    @_keras_mask.setter
    def _keras_mask(self, mask: Any) -> None:
        self.trace.masks.pop(self.source, None)
        self.trace.masks |= {} if mask is None else {self.source: _unwrapped(self.trace, mask)}

    __hash__ = object.__hash__

    def __eq__(self, other: object) -> Any:  # A plain KerasTensor would say False.
        return NotImplemented if other is None else ops.equal(self, other)

    def __getitem__(self, key: Any) -> Any:
        return super().__getitem__(key if isinstance(key, tuple | list) else (key,))

    def reshape(self, *shape: Any) -> Any:
        return ops.reshape(self, tree.flatten(shape))

    def astype(self, dtype: Any) -> Any:
        return ops.cast(self, dtype)

    @property
    def T(self) -> Any:
        return ops.transpose(self)

    @property
    def value(self) -> Any:
        return self


def _stand_for(tensor: Any, trace: Trace, source: Any) -> Any:
    """Turn any object into a `_Tensor`, in place, so that all who hold it see that."""
    dtype = trace.dtype(source) if isinstance(source, Symbol | Total) else source.dtype
    object.__setattr__(tensor, "__class__", _Tensor)
    vars(tensor).clear()
    keras.KerasTensor.__init__(tensor, tuple(source.shape), dtype, name="traced")
    tensor.trace, tensor.source = trace, source
    return tensor


def _wrapped(trace: Trace, values: Any) -> Any:
    def wrap(x: Any) -> Any:
        return _stand_for(object.__new__(_Tensor), trace, x) if isinstance(x, Symbol | Total) else x

    return tree.map_structure(wrap, values)


def _unwrapped(trace: Trace, values: Any) -> Any:
    def unwrap(x: Any) -> Any:
        return trace.symbol(x.source) if isinstance(x, keras.KerasTensor) else x

    return tree.map_structure(unwrap, values)


def _apply_node(trace: Trace, node: Any) -> None:
    if isinstance(node.outputs[0], _Tensor):
        return  # It comes once for each of its inputs.
    if getattr(node.operation, "variables", None):
        raise ShapeError("A layer with weights or a seed is made anew in each call.")
    args, kwargs = _unwrapped(trace, (node.arguments.args, node.arguments.kwargs))
    for tensor, x in zip(node.outputs, trace.call_node(node, args, kwargs), strict=True):
        _stand_for(tensor, trace, x)


def run(trace: Trace, function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """What a function gives for these symbols. It must not read a variable or call a layer."""
    args, kwargs = _wrapped(trace, (args, kwargs))
    return tree.map_structure(trace.symbol, _unwrapped(trace, function(*args, **kwargs)))


def run_copy(trace: Trace, function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """What any function gives for these symbols. Raises ShapeError if it keeps state or draws at random.

    It may store tensors in attributes. Only a later run with the same `trace.stored` shows if any is read.
    """
    copy, parts, shared = skeleton_of(function)
    held = [vars(part) for _, part in parts if isinstance(part, keras.Layer)]
    for original, part in parts:
        if isinstance(original, keras.Variable):
            _stand_for(part, trace, original)
        elif isinstance(original, keras.Layer):
            _redirect_calls(part, trace, original)
    held += [
        copy,
        getattr(copy, "__self__", None),
        *filter(_is_own_class, shared),
        *reached_from([*shared, copy]),
    ]
    layers = [
        (id(original), vars(part))
        for original, part in parts
        if isinstance(part, keras.Layer) and not is_stock(original)
    ]
    for layer, attributes in layers:
        attributes |= {name: _STALE for holder, name in trace.stored if holder == layer}
    earlier = [dict(attributes) for _, attributes in layers]
    with seeded(0):
        before = _state_of(held), _random_state()
        outputs = run(trace, copy, args, kwargs)
        for (layer, attributes), old in zip(layers, earlier, strict=True):
            for name in [n for n, x in attributes.items() if isinstance(x, _Tensor) and x is not old.get(n)]:
                trace.stored.add((layer, name))
                attributes.update({name: old[name]}) if name in old else attributes.pop(name)
        if _random_state() != before[1]:
            raise ShapeError("Its own code draws random numbers.")
        if _state_of(held) != before[0]:
            raise ShapeError("Its own code changes a Python value when it is called.")
    return outputs


def _is_own_class(value: Any) -> bool:
    return isinstance(value, type) and not is_installed(value)


def _redirect_calls(layer: Any, trace: Trace, original: Any) -> None:
    """Have the trace call the original whenever this copy is called."""

    def call(_: Any, *args: Any, **kwargs: Any) -> Any:
        args, kwargs = _unwrapped(trace, (args, kwargs))
        return _wrapped(trace, trace.call(original, *args, **kwargs))

    kind: Any = layer.__class__
    object.__setattr__(layer, "__class__", type(kind)(kind.__name__, (kind,), {"__call__": call}))


def _random_state() -> Any:
    """Under `seeded`, Keras draws from Python's generator before it first draws from its own."""
    torch, numpy = sys.modules.get("torch"), np.random.get_state(legacy=False)["state"]
    of_torch = torch and torch.get_rng_state().numpy().tobytes()
    return random.getstate(), numpy["key"].tobytes(), numpy["pos"], of_torch


def _state_of(value: Any, depth: int = 0) -> Any:
    """Something that changes if the value, or one that it holds, is changed or replaced."""
    if isinstance(value, _GENERATORS):
        raise ShapeError("Its own code holds a generator.")
    if value is None or isinstance(value, int | float | str):
        return repr(value)
    if isinstance(value, np.ndarray):
        return value.tobytes()
    members: Any = ()
    if isinstance(value, list | tuple | set | dict):
        members = [*value, *value.values()] if isinstance(value, dict) else value
    elif isinstance(value, SimpleNamespace) or _is_own_class(value) or not is_installed(type(value)):
        members = () if isinstance(value, keras.Layer) else getattr(value, "__dict__", {}).values()
    return id(value), depth < _DEEPEST_STATE and [_state_of(member, depth + 1) for member in members]
