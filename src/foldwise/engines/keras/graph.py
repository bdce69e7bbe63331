"""Reading the graph of a Sequential or Functional model."""

import functools
from typing import Any

import keras
import numpy as np

from foldwise.engines.keras import internals

_BOUND_BY_KERAS = {"build", "quantize", "loss"}


def graph_of(model: Any) -> Any | None:
    """The Functional model that says all there is to say about what `model` computes, if there is one."""
    if type(model) not in (keras.Sequential, internals.Functional) or overridden(model):
        return None
    return model if type(model) is internals.Functional else internals.functional_of(model)


def calls_of(graph: Any) -> list[Any]:
    """The graph's nodes in the order in which they run. Each is one call of a layer or operation."""
    levels = internals.nodes_by_depth(graph)
    return [node for depth in sorted(levels, reverse=True) for node in levels[depth] if not node.is_input]


def keywords_of(call: Any) -> dict[str, Any]:
    """A call's keywords that take effect. In older Keras, the model's `training` replaces a call's own."""
    keywords = dict(call.arguments.kwargs)
    if keywords.get("training") is not None and not _keeps_training_argument():
        del keywords["training"]
    return keywords


@functools.cache
def _keeps_training_argument() -> bool:
    seen = []

    class Probe(keras.Layer):
        def call(self, inputs: Any, training: bool | None = None) -> Any:
            seen.append(training)
            return inputs

    start = keras.Input((1,), name="start")
    model = keras.Model(start, Probe(name="probe")(start, training=False), name="model")
    model(np.zeros((1, 1), np.float32), training=True)
    return not seen[-1]


def is_stock(thing: Any) -> bool:
    """Whether a function, or an object's class, comes with Keras."""
    owner = thing if hasattr(thing, "__qualname__") else type(thing)
    return str(owner.__module__).startswith(f"{internals.PACKAGE}.")


def overridden(thing: Any) -> str | None:
    """The name of a method that was replaced on this very object, or of a hook that torch calls."""
    for name, value in vars(thing).items():
        if name.endswith("_hooks") and value:
            return name
        if callable(value) and name not in _BOUND_BY_KERAS and callable(getattr(type(thing), name, None)):
            return name
    return None


def last_activation(model: Any) -> str | None:
    """The name of the function that gives the model's output, if the graph shows it."""
    if isinstance(model, keras.Sequential) and model.layers:
        last = model.layers[-1]
    elif (graph := graph_of(model)) is not None:
        last = internals.producer_of(graph.outputs[0])
    else:
        return None
    if isinstance(last, keras.Model):
        return last_activation(last)
    if type(last) is keras.layers.Softmax:
        return "softmax"
    if type(last) in (keras.layers.Dense, keras.layers.Activation) and is_stock(last.activation):
        return last.activation.__name__
    return None
