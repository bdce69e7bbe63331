"""A model as a plain chain of stock layers, and the checks that all parts of translation share."""

import functools
import inspect
from collections.abc import Collection
from typing import Any

import keras

from foldwise.engines.keras.graph import calls_of, graph_of, keywords_of, overridden
from foldwise.engines.protocol import Untranslatable


def chain_of(model: Any) -> list[Any]:
    """The layers in order, with nested models opened up."""
    layers = _layers_of(model)
    for layer in layers:
        if layer.weights and layers.count(layer) > 1:
            raise Untranslatable(f"its layer {layer.name!r} is used more than once")
    return layers


def _layers_of(model: Any) -> list[Any]:
    if method := overridden(model):
        raise Untranslatable(f"{model.name!r} has its own {method}")
    if (graph := graph_of(model)) is None:
        raise Untranslatable(f"{type(model).__name__} is not a plain Sequential or Functional model")
    require_plain(model)
    if len(graph.inputs) != 1 or len(graph.outputs) != 1:
        raise Untranslatable("it has several inputs or outputs")
    latest, layers = graph.inputs[0], []
    if latest.dtype != "float32" or latest.sparse:
        raise Untranslatable(f"its input is {'sparse' if latest.sparse else latest.dtype}, not float32")
    for call in calls_of(graph):
        layer, arguments = call.operation, call.arguments
        if not isinstance(layer, keras.Layer):
            raise Untranslatable(f"it applies the operation {type(layer).__name__} outside a layer")
        if len(arguments.args) != 1 or arguments.args[0] is not latest or len(call.outputs) != 1:
            raise Untranslatable(f"its layers branch or merge at {layer.name!r}")
        for name, value in keywords_of(call).items():
            if value is not None:
                raise Untranslatable(f"its layer {layer.name!r} is called with {name}")
        layers += _layers_of(layer) if isinstance(layer, keras.Model) else [layer]
        latest = call.outputs[0]
    return layers


def require_plain(layer: Any) -> None:
    """Turn back a layer or model that does not compute in float32, or has an activity regulariser."""
    if type(layer.dtype_policy) is not keras.DTypePolicy or layer.dtype_policy.name != "float32":
        raise Untranslatable(f"{layer.name!r} computes in {layer.dtype_policy.name}, not float32")
    if layer.activity_regularizer is not None:
        raise Untranslatable(f"{layer.name!r} has an activity regulariser")


def require_defaults(thing: Any, understood: Collection[str], what: str) -> None:
    """Turn back an option that is neither `understood` nor at its default, even one that Keras adds."""
    if method := overridden(thing):
        raise Untranslatable(f"{what} has its own {method}")
    for name, default in _defaults(thing.__init__.__func__).items():
        if name in understood or name == "name" or name.endswith(("_initializer", "_constraint")):
            continue
        value = getattr(thing, name, default)
        is_neutral = name == "dilation_rate" and set(keras.tree.flatten(value)) == {1}
        if not (is_neutral or value is default or value == default or (default is None and value == {})):
            raise Untranslatable(f"{what} sets {name}")


@functools.cache
def _defaults(constructor: Any) -> dict[str, Any]:
    parameters = inspect.signature(constructor).parameters.values()
    return {p.name: p.default for p in parameters if p.default is not inspect.Parameter.empty}
