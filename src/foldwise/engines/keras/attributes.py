"""Which attributes of a Keras object go into a copy, and what a copy must work out for itself."""

from typing import Any

import keras

from foldwise.engines.keras import internals
from foldwise.errors import InputError

# Wrappers that are bound to the original, and leftovers of running it.
_LEFT_OUT = {"build", "quantize", "history", "_jax_state", "_eval_epoch_iterator", "_distribution_strategy"}
_EMPTIED: dict[str, Any] = {
    "_outbound_nodes": list,
    "_losses": list,
    "_losses_override": list,
    "_loss_ids": set,
    "train_function": type(None),
    "test_function": type(None),
    "predict_function": type(None),
    "_distribute_strategy": type(None),
    "_initial_epoch": type(None),
}


def attributes_of(part: Any, weights: list[Any]) -> dict[str, Any]:
    if isinstance(part, keras.layers.TorchModuleWrapper):
        raise InputError(
            f"The layer {part.name!r} wraps a torch module, whose state Keras does not track in full. "
            "Pass the whole model as a torch module, or write that part with Keras layers."
        )
    # TensorFlow rebuilds its checkpoint bookkeeping, which starts with _self_, when it is needed.
    attributes = {
        name: _EMPTIED[name]() if name in _EMPTIED else value
        for name, value in vars(part).items()
        if name not in _LEFT_OUT and not name.startswith("_self_")
    }
    if isinstance(part, keras.Variable):
        attributes["_value"] = attributes["_initializer"] = None
    elif isinstance(part, internals.Tracker):
        del attributes["stored_ids"]
    elif isinstance(part, keras.Optimizer):
        attributes |= _before_first_step(part, weights)
    if isinstance(part, keras.Function):
        del attributes["_nodes"]
    if "_modules" in attributes:
        attributes["_modules"] = {k: v for k, v in part._modules.items() if k != "_torch_params"}
    return attributes


def _before_first_step(optimizer: Any, weights: list[Any]) -> dict[str, Any]:
    """Without slots, which the optimiser makes anew when it is built."""
    own = [
        value
        for value in (optimizer._iterations, optimizer._learning_rate)
        if isinstance(value, keras.Variable)
    ]
    changes: dict[str, Any] = {
        name: []
        for name, value in vars(optimizer).items()
        if optimizer.built
        and isinstance(value, list)
        and any(isinstance(item, keras.Variable) for item in value)
    }
    if optimizer.built:
        changes |= {"built": False, "_variables": own, "_trainable_variables_indices": {}}
        changes["_weight_decay_by_var_key"] = {}
    excluded = getattr(optimizer, "_exclude_from_weight_decay", ())
    changes["_exclude_from_weight_decay"] = [w for w in weights if optimizer._var_key(w) in excluded]
    if hasattr(optimizer, "_exclude_from_weight_decay_cache"):  # Keras 3.13 keeps one, by address.
        changes["_exclude_from_weight_decay_cache"] = {}
    return changes | {"_tracker": None}


def restore_links(parts: list[Any]) -> None:
    """Keras knows objects by their addresses, which are new in a copy."""
    for part in parts:
        attributes = vars(part)
        if isinstance(part, internals.Tracker):
            part.stored_ids = {name: set(map(id, store)) for name, (_, store) in part.config.items()}
        elif isinstance(part, keras.Function):
            nodes = [node for level in part._nodes_by_depth.values() for node in level]
            keys = (
                internals.make_node_key(node.operation, node.operation._inbound_nodes.index(node))
                for node in nodes
            )
            attributes["_nodes"] = set(keys)
            for tensor in part._inputs:  # Keras 3.13 makes no model from an input that leads nowhere.
                users = [node for node in nodes if any(used is tensor for used in node.input_tensors)]
                tensor._keras_history.operation._outbound_nodes.extend(users)
        elif isinstance(part, keras.Optimizer):
            attributes["_tracker"] = internals.Tracker({"variables": (_is_variable, part._variables)})
            part._tracker.stored_ids["variables"].update(map(id, part._variables))
            attributes["_exclude_from_weight_decay"] = set(
                map(part._var_key, part._exclude_from_weight_decay)
            )
        if keras.backend.backend() == "tensorflow" and isinstance(part, keras.Optimizer):
            import tensorflow as tf

            attributes["_distribution_strategy"] = tf.distribute.get_strategy()
    if keras.backend.backend() == "torch":
        for part in parts:
            if isinstance(part, keras.Layer) and part.built:
                part._track_variables()


def _is_variable(value: Any) -> bool:
    return isinstance(value, keras.Variable)
