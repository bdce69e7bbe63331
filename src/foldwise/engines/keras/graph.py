"""Reading the graph of a Sequential or Functional model."""

from typing import Any

import keras
from keras.src.models.functional import Functional

_BOUND_BY_KERAS = {"build", "quantize", "loss"}


def graph_of(model: Any) -> Any | None:
    """The Functional model that says all there is to say about what `model` computes, if there is one."""
    if type(model) not in (keras.Sequential, Functional) or overridden(model):
        return None
    return model if type(model) is Functional else model._functional


def calls_of(graph: Any) -> list[Any]:
    """Its nodes, each of which is one call of a layer or operation, in the order in which they run."""
    depths = sorted(graph._nodes_by_depth, reverse=True)
    return [node for depth in depths for node in graph._nodes_by_depth[depth] if not node.is_input]


def is_stock(thing: Any) -> bool:
    """Whether a function, or an object's class, comes with Keras."""
    owner = thing if hasattr(thing, "__qualname__") else type(thing)
    return str(owner.__module__).startswith("keras.src.")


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
        last = graph.outputs[0]._keras_history.operation
    else:
        return None
    if isinstance(last, keras.Model):
        return last_activation(last)
    if type(last) is keras.layers.Softmax:
        return "softmax"
    if type(last) in (keras.layers.Dense, keras.layers.Activation) and is_stock(last.activation):
        return last.activation.__name__
    return None
