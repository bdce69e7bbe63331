"""Keras objects in words: briefly for people, and in full for telling one run from another."""

from typing import Any

import keras
import numpy as np
from keras.src.backend import Variable

from foldwise.engines.fingerprints import fingerprint
from foldwise.engines.keras.copying import value_of
from foldwise.engines.keras.graph import calls_of, graph_of
from foldwise.engines.keras.losses import loss_of
from foldwise.splits.plan import digest

MOST_KINDS_NAMED = 6
# Keras numbers names and tables as it goes, and the weights already show what came of the seeds.
_INCIDENTAL = {
    "name",
    "built",
    "build",
    "quantize",
    "output_names",
    "lookup_table",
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
    facts: list[Any] = [
        (type(layer), _settings_of(layer), layer.dtype_policy.name, layer.trainable) for layer in layers
    ]
    for graph in filter(None, map(graph_of, layers)):
        calls = calls_of(graph)
        place = {id(tensor): index for index, call in enumerate(calls) for tensor in call.outputs}
        for call in calls:
            sources = [place.get(id(tensor)) for tensor in call.input_tensors]
            facts.append((call.operation, sources, call.arguments._flat_arguments))
    return fingerprint(facts, _parts)


def objective_digest(model: Any) -> str:
    rate = model.optimizer._learning_rate
    rate = float(value_of(rate)) if hasattr(rate, "assign") else rate
    return fingerprint((loss_of(model), type(model.optimizer), _settings_of(model.optimizer), rate), _parts)


def _parts(value: Any) -> Any:
    """Layers and variables are accounted for where the model lists them, and not wherever they are held."""
    if isinstance(value, keras.Layer | keras.Optimizer | keras.Metric | keras.KerasTensor | Variable):
        return [type(value)]
    if isinstance(value, keras.Loss):
        return type(value), _settings_of(value), getattr(value, "_fn_kwargs", None)
    if hasattr(type(value), "get_config"):
        return type(value), _settings_of(value)
    return None


def _settings_of(thing: Any) -> dict[str, Any]:
    return {
        name: value
        for name, value in sorted(vars(thing).items())
        if name not in _INCIDENTAL and not name.startswith("_") and not name.endswith("_function")
    }
