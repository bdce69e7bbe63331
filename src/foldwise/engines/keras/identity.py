"""Describing a Keras model: briefly for people, and in full for telling one run from another."""

import functools
import inspect
import types
from typing import Any

import keras

from foldwise.engines.closures import instructions
from foldwise.engines.hashing import behaviour_of, fingerprint
from foldwise.engines.keras import internals
from foldwise.engines.keras.copying import value_of
from foldwise.engines.keras.graph import calls_of
from foldwise.engines.keras.losses import loss_of
from foldwise.engines.keras.model import optimizer_of

MOST_KINDS_NAMED = 6
# Keras numbers names and tables as it goes, and leaves the rest behind when it runs a model.
_INCIDENTAL = {
    *("name", "output_names", "lookup_table", "built", "build", "quantize", "training", "history"),
    *("stop_training", "stop_evaluating", "stop_predicting", "jit_compile"),
    *("train_function", "test_function", "predict_function"),
}


def describe_model(model: Any) -> str:
    """The model's class, kinds of layer and size."""
    leaves = [layer for layer in internals.all_layers(model) if not isinstance(layer, keras.Model)]
    kinds = [kind for kind in dict.fromkeys(type(layer).__name__ for layer in leaves) if kind != "InputLayer"]
    named = ", ".join(kinds[:MOST_KINDS_NAMED]) + ", …" * (len(kinds) > MOST_KINDS_NAMED)
    return f"Keras {type(model).__name__}{f' ({named})' if named else ''}, {model.count_params():,} weights"


def describe_objective(model: Any) -> str:
    """The model's loss, optimiser and learning rate."""
    loss, optimizer = loss_of(model), optimizer_of(model)
    name = "its own loss" if loss is None else getattr(loss, "__name__", type(loss).__name__)
    rate = internals.learning_rate(optimizer)
    rate = f"at {float(value_of(rate)):g}" if hasattr(rate, "assign") else f"with {type(rate).__name__}"
    return f"{name}, {type(optimizer).__name__} {rate}"


def identity_of(model: Any) -> dict[str, Any]:
    """Named values that decide what training the model gives.

    Two are hashed here, with placeholders for the weights, so that a difference shows under one name only.
    """
    return {
        "backend": keras.backend.backend(),
        "layers": layers_digest(model),
        "initial weights": list(model.weights),
        "loss or optimiser": fingerprint((loss_of(model), model.optimizer), model.weights),
    }


def layers_digest(model: Any) -> str:
    """A hash of the layers and of the code that the user wrote, without the values of the weights."""
    return fingerprint(model, [*model.weights, getattr(model, "optimizer", None)])


def parts(value: Any) -> Any:
    """What `fingerprint` is to hash of a Keras object, or None to treat it like any other."""
    if isinstance(value, keras.Variable):
        return [] if value._value is None else [value_of(value)]
    if isinstance(value, keras.KerasTensor):
        return value.shape, value.dtype
    if isinstance(value, keras.random.SeedGenerator):
        return [value._initial_seed]
    if isinstance(value, keras.Initializer) and hasattr(value, "_init_seed"):  # Else `seed` is random.
        return type(value), _attributes(value) | {"seed": None}
    if isinstance(value, keras.Optimizer):
        return type(value), _attributes(value), internals.learning_rate(value), internals.decay_pattern(value)
    if isinstance(value, keras.Metric):  # Its variables are running totals.
        return type(value), {n: v for n, v in _attributes(value).items() if not isinstance(v, keras.Variable)}
    if isinstance(value, keras.Layer):
        return behaviour_of(type(value)), _attributes(value), *_layer_parts(value)
    if isinstance(value, keras.Loss | keras.Operation) or hasattr(type(value), "get_config"):
        return type(value), _attributes(value)
    return None


def _layer_parts(layer: Any) -> list[Any]:
    """What Keras keeps in private attributes."""
    weights = [
        (weight, weight.shape, weight.trainable, weight.regularizer, weight.constraint)
        for weight in layer._trainable_variables + layer._non_trainable_variables
    ]
    found = [layer.dtype_policy.name, layer.trainable, weights, list(layer._layers)]
    if isinstance(layer, keras.Model) and layer.compiled:
        # The metrics count, since a callback may watch one of them.
        found += [internals.loss_weights(layer), *internals.compiled_metrics(layer)]
        found.append([internals.is_excluded_from_decay(layer.optimizer, weight) for weight in layer.weights])
    if hasattr(layer, "get_vocabulary"):
        found.append(layer.get_vocabulary())
    if isinstance(graph := getattr(layer, "_functional", layer), internals.Functional):
        calls = calls_of(graph)
        tensors = [*graph.inputs, *(tensor for call in calls for tensor in call.outputs)]
        place = {id(tensor): index for index, tensor in enumerate(tensors)}
        for call in calls:
            sources = [place.get(id(tensor)) for tensor in call.input_tensors]
            found.append((call.operation, sources, call.arguments.args, call.arguments.kwargs))
        found.append([place.get(id(tensor)) for tensor in graph.outputs])
    return found


def _attributes(thing: Any) -> dict[str, Any]:
    left_out = _bookkeeping(tuple(base for base in type(thing).__mro__ if base in _bases()))
    return {
        name: value
        for name, value in sorted(vars(thing).items())
        if name not in _INCIDENTAL and name not in left_out and not name.startswith("_self_")
    }


@functools.cache
def _bases() -> set[type]:
    kinds = keras.Sequential, internals.Functional, keras.Optimizer, keras.Metric
    return {base for kind in kinds for base in kind.__mro__}


@functools.cache
def _bookkeeping(bases: tuple[type, ...]) -> frozenset[str]:
    """The private attributes that these classes of Keras set. Any others are a subclass's own settings."""
    members = [member for base in bases for member in vars(base).values()]
    members = [member.fset if isinstance(member, property) else member for member in members]
    functions = [inspect.unwrap(member) for member in members if isinstance(member, types.FunctionType)]
    steps = [step for function in functions for step in instructions(function.__code__)]
    names = {name for operation, name in steps if operation == "STORE_ATTR" and name.startswith("_")}
    if keras.backend.backend() == "torch":
        import torch

        names |= {name for name in vars(torch.nn.Module()) if not name.endswith("_hooks")}
    return frozenset(names)
