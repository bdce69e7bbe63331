"""The model that a fit starts from, and the faults that can be seen in it without running it."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np

from foldwise.data.features import map_parts
from foldwise.data.preprocessing.inputs import Inputs
from foldwise.data.preprocessing.preparation import InputSpec
from foldwise.engines.keras import internals
from foldwise.engines.keras.adaptation import adapted_to
from foldwise.engines.keras.batches import dtypes_of
from foldwise.engines.keras.copying import Template, Values, copy_of, value_of
from foldwise.engines.keras.environment import Environment
from foldwise.engines.keras.graph import graph_of
from foldwise.engines.keras.losses import has_own_objective, loss_of
from foldwise.engines.pretrained import REMEDY
from foldwise.engines.protocol import Job, Settings
from foldwise.engines.source import ModelSource
from foldwise.errors import InputError


def input_spec(model: Any) -> InputSpec:
    """Keras takes numbers, and images as bytes, since its pretrained models rescale those themselves."""
    return InputSpec("numbers", images="bytes")


def model_for(source: ModelSource, job: Job, settings: Settings, environment: Environment) -> Any:
    """The job's model, built and checked, to look at or to copy. It may be the user's own object."""
    with environment.seeded(settings.seed if source.builder is None else job.fit.seed):
        model = source.for_job(job)
        check_model(model, settings)
        model = with_weights(model, job.data.inputs.shape, dtypes_of(job.data.inputs))
    check_input(model, job.data.inputs)
    if not model.trainable_weights:
        raise InputError("The model has no trainable weights. Set trainable=True on the layers to train.")
    return model


@dataclass(frozen=True, eq=False)
class ModelFactory:
    """Makes a fit's own model, adapted to its training rows. Unlike a model, it can go to a worker."""

    builder: Callable[..., Any] | None
    original: tuple[Template, Values] | None
    """The user's model, which is copied if there is no builder."""
    settings: Settings
    environment: Environment

    def __call__(self, job: Job) -> Any:
        with self.environment.seeded(job.fit.seed):
            model = None
            if self.builder is None and self.original is not None:
                template, values = self.original
                model = template.instantiate(values).model
            model = model_for(ModelSource(model, self.builder), job, self.settings, self.environment)
            return adapted_to(job, model, self.settings)[0]


def check_model(model: Any, settings: Settings) -> None:
    """Refuse a model that has no optimiser or loss, or whose optimiser has been used."""
    if not isinstance(model, keras.Model):
        raise InputError(f"The function built a Keras model at first, but then a {type(model).__name__}.")
    if not model.compiled or model.optimizer is None:
        raise InputError(
            "The Keras model is not compiled, so it has no optimiser. Call model.compile(optimizer, loss)."
        )
    if loss_of(model) is None and internals.compiled_loss(model) is None and not has_own_objective(model):
        raise InputError("The Keras model has no loss. Give model.compile one.")
    if not settings.pretrained and (steps := int(value_of(internals.step_counter(optimizer_of(model))))):
        raise InputError(f"The model has been trained: its optimiser has taken {steps} steps. {REMEDY}")


def check_input(model: Any, inputs: Inputs) -> None:
    """Refuse rows of the wrong shape for a single input. Keras adds or drops a last axis of one."""
    graph = graph_of(model)
    if graph is None or len(graph.inputs) != 1 or not isinstance(inputs.shape, tuple):
        return
    wanted, given = tuple(graph.inputs[0].shape[1:]), inputs.shape
    for ours, theirs in (wanted, given), ((*wanted, 1), given), (wanted, (*given, 1)):
        if len(ours) == len(theirs) and all(a in (None, b) for a, b in zip(ours, theirs, strict=True)):
            return
    raise wrong_input(given, f"it expects {wanted}")


def optimizer_of(model: Any) -> Any:
    """The model's optimiser, or the one inside it if it only scales the loss."""
    return getattr(model.optimizer, "inner_optimizer", model.optimizer)


def with_weights(model: Any, input_shape: Any, dtypes: Any = None) -> Any:
    """The model if it has its weights, or else a copy that has."""
    if model.built and all(layer.built for layer in internals.all_layers(model)):
        return model
    model = copy_of(model)
    output_shape(model, input_shape, dtypes)
    return model


def output_shape(model: Any, input_shape: Any, dtypes: Any = None) -> tuple[int, ...]:
    """The shape of one row's output. A model without a graph is called for it, so pass a copy."""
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
    """The error for rows that the model cannot take."""
    return InputError(
        f"The model cannot take rows of shape {input_shape}: {detail.strip().rstrip('.')}. "
        "Change its input, or pass a function that takes input_shape and builds the model."
    )


def shares_weights(source: ModelSource, model: Any) -> bool:
    """Whether all fits start from the same weights, going by `model` and the source's example."""
    ours, theirs = model.weights, source.example.weights
    return source.builder is None or (
        len(ours) == len(theirs) and all(map(np.array_equal, map(value_of, ours), map(value_of, theirs)))
    )
