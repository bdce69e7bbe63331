"""Keras objects in words: briefly for people, and in full for telling one run from another."""

import hashlib
import types
from typing import Any

import keras
import numpy as np

from foldwise.engines.keras.copying import value_of
from foldwise.engines.keras.graph import calls_of, graph_of, is_stock
from foldwise.engines.keras.losses import loss_of
from foldwise.splits.plan import digest

MOST_KINDS_NAMED = 6
DEEPEST = 4
# Keras numbers names as it goes, and the weights already show what came of the seeds.
_INCIDENTAL = {
    "name",
    "built",
    "output_names",
    "seed",
    "seed_generator",
    "history",
    "stop_training",
    "training",
}


def describe_model(model: Any) -> str:
    leaves = [layer for layer in model._flatten_layers() if not isinstance(layer, keras.Model)]
    kinds = [kind for kind in dict.fromkeys(type(layer).__name__ for layer in leaves) if kind != "InputLayer"]
    named = ", ".join(kinds[:MOST_KINDS_NAMED]) + ", …" * (len(kinds) > MOST_KINDS_NAMED)
    return f"Keras {type(model).__name__}{f' ({named})' if named else ''}, {model.count_params():,} weights"


def describe_objective(model: Any) -> str:
    loss, rate = loss_of(model), model.optimizer._learning_rate
    name = "its own loss" if loss is None else getattr(loss, "__name__", type(loss).__name__)
    pace = f"at {float(value_of(rate)):g}" if hasattr(rate, "assign") else f"with {type(rate).__name__}"
    return f"{name}, {type(model.optimizer).__name__} {pace}"


def weights_digest(layers: Any) -> str:
    return digest(*(np.ascontiguousarray(value_of(weight)) for weight in layers.weights))


def layers_digest(model: Any) -> str:
    layers = model._flatten_layers()
    lines = [spell_out(layer) + str(layer.trainable) for layer in layers]
    for graph in filter(None, map(graph_of, layers)):
        calls = calls_of(graph)
        place = {id(tensor): index for index, call in enumerate(calls) for tensor in call.outputs}
        for call in calls:
            sources = [place.get(id(tensor)) for tensor in call.input_tensors]
            constants = [
                part for part in call.arguments._flat_arguments if not hasattr(part, "_keras_history")
            ]
            lines.append(f"{type(call.operation).__name__} {sources} {spell_out(constants)}")
    return hashlib.sha256("\n".join(lines).encode()).hexdigest()[:16]


def spell_out(thing: Any, depth: int = 0) -> str:
    """Its settings and, if it is the user's own, its code. The same text in every process."""
    if thing is None or isinstance(thing, bool | int | float | str | np.number):
        return repr(thing)
    if depth > DEEPEST or (depth and isinstance(thing, keras.Layer | keras.Optimizer | types.ModuleType)):
        return type(thing).__name__
    if isinstance(thing, np.ndarray):
        return digest(thing)
    if isinstance(thing, dict):
        pairs = sorted((str(key), spell_out(value, depth + 1)) for key, value in thing.items())
        return "{" + ", ".join(f"{key}: {value}" for key, value in pairs) + "}"
    if isinstance(thing, list | tuple):
        return "[" + ", ".join(spell_out(item, depth + 1) for item in thing) + "]"
    if isinstance(thing, types.CodeType):
        return thing.co_code.hex() + spell_out([*thing.co_names, *thing.co_consts], depth)
    if isinstance(thing, types.FunctionType) and not is_stock(thing):
        enclosed = [cell.cell_contents for cell in thing.__closure__ or () if cell != types.CellType()]
        used = [thing.__globals__.get(name) for name in thing.__code__.co_names]
        numbers = [value for value in enclosed + used if isinstance(value, int | float | types.FunctionType)]
        return spell_out([thing.__code__, thing.__defaults__, numbers], depth)
    if hasattr(thing, "__qualname__"):
        return thing.__qualname__
    return type(thing).__name__ + spell_out(_settings_of(thing), depth)


def _settings_of(thing: Any) -> dict[str, Any]:
    if not hasattr(thing, "__dict__") or hasattr(thing, "assign"):
        return {}
    settings = {name: value for name, value in vars(thing).items() if not name.startswith("_")}
    for owner in type(thing).__mro__[::-1]:
        if not owner.__module__.startswith(("keras.", "torch.", "tensorflow.")):
            settings |= {name: f for name, f in vars(owner).items() if isinstance(f, types.FunctionType)}
    if isinstance(thing, keras.Layer):
        settings["dtype"] = thing.dtype_policy.name
    if isinstance(thing, keras.Loss):
        settings["options"] = getattr(thing, "_fn_kwargs", None)
    if isinstance(thing, keras.Optimizer):
        rate = thing._learning_rate
        settings["learning_rate"] = float(value_of(rate)) if hasattr(rate, "assign") else rate
    return {
        name: value
        for name, value in settings.items()
        if name not in _INCIDENTAL and not name.endswith("_function")
    }
