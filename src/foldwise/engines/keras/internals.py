"""What foldwise uses from outside Keras's public interface: private modules, and private attributes.

A private module's name is looked up when it is first used, as `internals.name`, so one that Keras moves stops
only the feature that needs it. `copying` and `identity` go through all of an object's attributes, and so name
some more.
"""

import importlib
import re
from operator import attrgetter
from typing import Any

import keras

from foldwise.errors import InputError

OLDEST_KERAS = (3, 13)
PACKAGE = "keras.src"

# For each name: its module, and what cannot be done without it.
_NAMES = {
    "get_global_attribute": ("backend.common.global_state", "carry Keras's settings to the fits"),
    "set_global_attribute": ("backend.common.global_state", "carry Keras's settings to the fits"),
    "Functional": ("models.functional", "read a model's graph"),
    "compute_output_spec": ("backend", "find the output's shape without a graph"),
    "KerasSaveable": ("saving.keras_saveable", "copy a model"),
    "Node": ("ops.node", "copy a model"),
    "make_node_key": ("ops.function", "copy a model"),
    "Tracker": ("utils.tracking", "copy a model"),
    "TrackedDict": ("utils.tracking", "copy a model"),
    "TrackedList": ("utils.tracking", "copy a model"),
    "CompileMetrics": ("trainers.compile_utils", "record accuracy in Keras"),
    "DotNotTrackScope": ("utils.tracking", "record accuracy in Keras"),
    "exists": ("utils.file_utils", "use BackupAndRestore"),
    "remove": ("utils.file_utils", "use BackupAndRestore"),
}

if tuple(map(int, re.findall(r"\d+", keras.__version__)[:2])) < OLDEST_KERAS:
    raise InputError(
        f"foldwise needs Keras {'.'.join(map(str, OLDEST_KERAS))} or later, but {keras.__version__} is "
        "installed. Run pip install --upgrade keras."
    )


def __getattr__(name: str) -> Any:
    if name not in _NAMES:
        raise AttributeError(name)
    module, feature = _NAMES[name]
    try:
        found = getattr(importlib.import_module(f"{PACKAGE}.{module}"), name)
    except (ImportError, AttributeError) as error:
        raise InputError(
            f"foldwise cannot {feature} with Keras {keras.__version__}, which lacks "
            f"{PACKAGE}.{module}.{name}. Upgrade foldwise, or install an earlier Keras."
        ) from error
    globals()[name] = found
    return found


functional_of = attrgetter("_functional")
nodes_by_depth = attrgetter("_nodes_by_depth")
producer_of = attrgetter("_keras_history.operation")
sublayers = attrgetter("_layers")
seed_generators = attrgetter("_seed_generators")
has_given_vocabulary = attrgetter("_has_input_vocabulary")
compile_arguments = attrgetter("_compile_config.config")
compiled_loss = attrgetter("_compile_loss")
step_counter = attrgetter("_iterations")
call_signature = attrgetter("_call_signature")
input_structure = attrgetter("_inputs_struct")
output_structure = attrgetter("_outputs_struct")


def all_layers(layer: Any, include_self: bool = True) -> list[Any]:
    """The layers in a layer or model, at any depth."""
    return layer._flatten_layers(include_self=include_self)


def attention_parts(layer: Any) -> dict[str, Any]:
    """A MultiHeadAttention's layers and settings. Older Keras has no gate or window."""
    names = "query_dense key_dense value_dense output_dense dropout_layer dropout attention_axes"
    parts = {name: getattr(layer, f"_{name}") for name in names.split()}
    return parts | {name: getattr(layer, f"_{name}", None) for name in ("use_gate", "sliding_window")}


def has_mask(tensor: Any) -> bool:
    """Whether a mask goes along with this symbolic tensor."""
    return getattr(tensor, "_keras_mask", None) is not None


def loss_weights(model: Any) -> Any:
    """The `loss_weights` that `compile` was given."""
    return getattr(model._compile_loss, "_user_loss_weights", None)


def compiled_metrics(model: Any) -> list[Any]:
    """The `metrics` and `weighted_metrics` that `compile` was given."""
    return [getattr(model._compile_metrics, f"_user_{kind}metrics", None) for kind in ("", "weighted_")]


def wrapped_function(metric: Any) -> tuple[Any, dict[str, Any]] | None:
    """The function whose mean the metric takes, and its keywords, if it is of that kind."""
    return (metric._fn, dict(metric._fn_kwargs)) if hasattr(metric, "_fn") else None


def rises(metric: Any) -> bool | None:
    """Whether a higher value of the metric is better, or None if it does not say."""
    return metric._direction == "up" if hasattr(metric, "_direction") else None


def add_weighted_metric(model: Any, metric: Any) -> None:
    """Compile in one more metric. The configuration that a checkpoint saves stays the user's."""
    plain, weighted = compiled_metrics(model)
    weighted, names = [*keras.tree.flatten(weighted or []), metric], getattr(model, "output_names", None)
    with __getattr__("DotNotTrackScope")():
        model._compile_metrics = __getattr__("CompileMetrics")(plain, weighted, output_names=names)


def build_for_training(model: Any, batch: Any) -> None:
    """Make the variables of the optimiser, loss and metrics, as `fit` does before its first step."""
    model._symbolic_build(data_batch=batch)


def learning_rate(optimizer: Any) -> Any:
    """The variable or schedule that holds the rate. Keras's own property gives only its present value."""
    return getattr(optimizer, "_learning_rate", None)


def decay_pattern(optimizer: Any) -> re.Pattern[str] | None:
    """What matches the names of the variables that are excluded from weight decay by name."""
    return getattr(optimizer, "_exclude_from_weight_decay_pattern", None)


def is_excluded_from_decay(optimizer: Any, variable: Any) -> bool:
    """Whether the variable itself, rather than its name, was excluded from weight decay."""
    excluded = getattr(optimizer, "_exclude_from_weight_decay", ())
    return bool(excluded) and optimizer._var_key(variable) in excluded


def loss_function(loss: Any) -> tuple[Any, dict[str, Any], bool]:
    """What gives a loss's values, its options, and whether Keras first matches the ranks of its arguments."""
    if not isinstance(loss, keras.Loss):
        return loss, {}, True
    if hasattr(loss, "_fn_kwargs") and type(loss).call is keras.losses.MeanSquaredError.call:
        return loss.fn, dict(loss._fn_kwargs), True
    return loss.call, {}, False
