"""The model that a fit starts from, and the faults that can be seen in it without running it."""

import itertools
from typing import Any

import keras
import numpy as np

from foldwise.data.features import map_parts
from foldwise.data.preprocessing.inputs import Inputs
from foldwise.engines.keras import internals
from foldwise.engines.keras.batches import dtypes_of
from foldwise.engines.keras.copying import copy_of, value_of
from foldwise.engines.keras.environment import Environment
from foldwise.engines.keras.graph import graph_of
from foldwise.engines.keras.losses import has_own_objective, loss_of
from foldwise.engines.pretrained import REMEDY
from foldwise.engines.protocol import Job, Settings
from foldwise.engines.source import ModelSource
from foldwise.errors import InputError


def model_for(source: ModelSource, job: Job, settings: Settings, environment: Environment) -> Any:
    """A built model to look at or to copy. It may be the user's own object."""
    with environment.seeded(settings.seed if source.builder is None else job.fit.seed):
        model = source.for_job(job)
        check_model(model, settings)
        model = with_weights(model, job.data.inputs.shape, dtypes_of(job.data.inputs))
    check_input(model, job.data.inputs)
    if not model.trainable_weights:
        raise InputError("The model has no trainable weights. Set trainable=True on the layers to train.")
    return model


def check_model(model: Any, settings: Settings) -> None:
    if not isinstance(model, keras.Model):
        raise InputError(f"The function built a Keras model at first, but then a {type(model).__name__}.")
    if not model.compiled or model.optimizer is None:
        raise InputError(
            "The Keras model is not compiled, so it has no optimiser. Call model.compile(optimizer, loss)."
        )
    if loss_of(model) is None and model._compile_loss is None and not has_own_objective(model):
        raise InputError("The Keras model has no loss. Give model.compile one.")
    optimizer = getattr(model.optimizer, "inner_optimizer", model.optimizer)
    if not settings.pretrained and (steps := int(value_of(optimizer._iterations))):
        raise InputError(f"The model has been trained: its optimiser has taken {steps} steps. {REMEDY}")


def with_weights(model: Any, input_shape: Any, dtypes: Any = None) -> Any:
    """The model if it has its weights, or else a copy that has."""
    if model.built and all(layer.built for layer in model._flatten_layers()):
        return model
    model = copy_of(model)
    output_shape(model, input_shape, dtypes)
    return model


def output_shape(model: Any, input_shape: Any, dtypes: Any = None) -> tuple[int, ...]:
    """Of one row. This calls a model without a graph, so give it a copy."""
    if (graph := graph_of(model)) is not None and model.built and None not in graph.outputs[0].shape[1:]:
        outputs = graph.outputs
    else:
        kinds = iter(dtypes or itertools.repeat(keras.config.floatx()))
        symbols = map_parts(lambda shape: keras.KerasTensor((2, *shape), next(kinds)), input_shape)
        try:
            if isinstance(model, keras.Sequential) and not model.built and isinstance(input_shape, tuple):
                model.build((None, *input_shape))
            outputs = keras.tree.flatten(internals.compute_output_spec(model, symbols))
        except Exception as error:
            raise wrong_input(input_shape, str(error)) from error
    if len(outputs) != 1:
        raise InputError(
            f"The model has {len(outputs)} separate outputs, but y is one array. "
            "Join them with keras.layers.Concatenate, in the order of y's columns."
        )
    return tuple(outputs[0].shape[1:])


def wrong_input(input_shape: Any, detail: str) -> InputError:
    return InputError(
        f"The model cannot take rows of shape {input_shape}: {detail.strip().rstrip('.')}. "
        "Change its input, or pass a function that takes input_shape and builds the model."
    )


def same_weights(one: Any, other: Any) -> bool:
    return len(one.weights) == len(other.weights) and all(
        np.array_equal(value_of(a), value_of(b)) for a, b in zip(one.weights, other.weights, strict=True)
    )


def check_input(model: Any, inputs: Inputs) -> None:
    """Keras adds or drops a last axis of one, and has its own rules for matching several inputs."""
    graph = graph_of(model)
    if graph is None or len(graph.inputs) != 1 or not isinstance(inputs.shape, tuple):
        return
    wanted, given = tuple(graph.inputs[0].shape[1:]), inputs.shape
    for ours, theirs in (wanted, given), ((*wanted, 1), given), (wanted, (*given, 1)):
        if len(ours) == len(theirs) and all(a in (None, b) for a, b in zip(ours, theirs, strict=True)):
            return
    raise wrong_input(given, f"it expects {wanted}")
