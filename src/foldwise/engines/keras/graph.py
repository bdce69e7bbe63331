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
    if keywords.get("training") is not None and not keeps_training_argument():
        del keywords["training"]
    return keywords


def keeps_training_argument() -> bool:
    """Whether a layer in a graph gets the `training` that it was called with, and not the model's."""
    return not _training_seen()[0]


def training_outlasts_call() -> bool:
    """Whether the `training` that one layer is called with also holds for the layers after it."""
    return not _training_seen()[-1]


@functools.cache
def _training_seen() -> list[bool | None]:
    """What layers get while a model trains: one that is told not to, and the one after such a layer."""
    seen = []

    class Probe(keras.Layer):
        def call(self, inputs: Any, training: bool | None = None) -> Any:
            seen.append(training)
            return inputs

    class Pair(keras.Layer):
        def call(self, inputs: Any, training: bool | None = None) -> Any:
            return second(first(inputs, training=False))

    start, first, second = keras.Input((1,), name="start"), Probe(name="first"), Probe(name="second")
    models = keras.Model(start, first(start, training=False), name="model"), Pair(name="pair")
    for model in models:
        model(np.zeros((1, 1), np.float32))
    seen.clear()
    for model in models:
        model(np.zeros((1, 1), np.float32), training=True)
    return seen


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
