"""Splitting a model into a frozen body, which runs once, and the head that trains."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
from keras import layers

from foldwise.data.features import Features, count_rows, take
from foldwise.data.target import Target
from foldwise.engines.frozen import ROWS_AT_ONCE
from foldwise.engines.hashing import fingerprint
from foldwise.engines.keras import internals
from foldwise.engines.keras.adaptation import is_adapted
from foldwise.engines.keras.copying import Values, copy_of, make_template
from foldwise.engines.keras.environment import Environment
from foldwise.engines.keras.graph import (
    calls_of,
    graph_of,
    is_stock,
    keywords_of,
    overridden,
    training_outlasts_call,
)
from foldwise.engines.keras.identity import describe_model, layers_digest
from foldwise.engines.keras.model import check_input, check_model, model_for, with_weights
from foldwise.engines.keras.predictor import Runner
from foldwise.engines.protocol import Job, Settings
from foldwise.engines.seeding import call_with
from foldwise.engines.source import ModelSource, builder_arguments
from foldwise.errors import InputError

# Stock layers that run the user's code, or that change their state without a gradient.
_UNPREDICTABLE = (
    layers.Lambda,
    layers.JaxLayer,
    layers.TorchModuleWrapper,
    layers.TFSMLayer,
    layers.SpectralNormalization,
)


@dataclass(frozen=True, eq=False)
class FrozenBody:
    """The frozen part of a Keras model, as an `engines.frozen.Body`."""

    description: str
    fingerprint: str
    runner: Runner
    values: Values
    input_shape: Any

    def __call__(self, batch: Features) -> np.ndarray:
        # A short batch is filled up with repeats, since a new shape would be compiled anew.
        rows = count_rows(batch)
        filled = take(batch, np.arange(max(rows, ROWS_AT_ONCE)) % rows)
        return self.runner.batch_outputs(self.values, filled)[:rows]


def split_frozen(
    source: ModelSource, sample: Job, settings: Settings
) -> tuple[FrozenBody, ModelSource] | None:
    """The model's frozen body and its head, or None if it has no body that all fits could share."""
    example, inputs = source.example, sample.data.inputs
    is_layered = isinstance(example, keras.Sequential) or graph_of(example) is not None
    # A callback may save or thaw the whole model.
    if settings.callbacks or not is_layered or (example.built and not example.non_trainable_weights):
        return None
    environment = Environment.of(settings)
    with environment.seeded(settings.seed):
        if (cut := find_cut(with_weights(example, inputs.shape))) is None:
            return None
        if not any(weight.ndim > 1 for weight in cut.model.trainable_weights):
            return None  # The head would have no layer of its own to predict with.
        check_input(cut.model, inputs)
        digest = _digest(cut)
        if source.builder is not None:
            built_again = model_for(source, sample, settings, environment)
            if _digest(find_cut(built_again)) != digest:
                return None
        body = cut.body()
        template, values = make_template(body)
        head, _ = cut.head()
    runner = Runner(template, ROWS_AT_ONCE, environment.device)
    frozen = FrozenBody(describe_model(body), digest, runner, values, inputs.shape)
    if source.builder is None:
        return frozen, ModelSource(head)
    builder = _HeadBuilder(source.builder, inputs.shape, sample.data.target, digest, settings)
    return frozen, ModelSource(head, builder)


def _digest(cut: "Cut | None") -> str:
    if cut is None:
        return ""
    body = cut.body()
    return f"{layers_digest(body)}-{fingerprint(list(body.weights))}"


@dataclass(frozen=True, eq=False)
class _HeadBuilder:
    """Calls the user's builder, and returns only the head of its model."""

    whole: Callable[..., Any]
    input_shape: Any
    target: Target
    digest: str
    settings: Settings

    def __call__(self) -> Any:
        model = call_with(self.whole, **builder_arguments(self.input_shape, self.target))
        check_model(model, self.settings)
        cut = find_cut(with_weights(model, self.input_shape))
        if cut is None or _digest(cut) != self.digest:
            raise InputError(
                "The function built the same frozen layers twice, so their output was computed once, "
                'but now it has built others. Pass engine="framework".'
            )
        return cut.head()[0]


@dataclass(frozen=True, eq=False)
class Cut:
    """A place in a graph where the later calls need only one tensor from the earlier ones."""

    model: Any
    tensor: Any
    before: list[Any]
    after: list[Any]

    def body(self) -> Any:
        """A model of the earlier calls. It shares their layers, and leaves them as they are."""
        return keras.Model(graph_of(self.model).input, self.tensor)  # type: ignore[union-attr]

    def head_operations(self) -> list[Any]:
        return list(dict.fromkeys(call.operation for call in self.after))

    def head(self) -> tuple[Any, list[Any]]:
        """A compiled model of copies of the later operations, and those copies."""
        originals, model = self.head_operations(), self.model
        compiled_with = internals.compile_arguments(model) | {"optimizer": model.optimizer}
        compiled_with["auto_scale_loss"] = False  # The optimiser already scales the loss, if it is to.
        copies, compiled_with = copy_of((originals, compiled_with), detached=originals)
        copy_for = dict(zip(originals, copies, strict=True))
        start = keras.Input(self.tensor.shape[1:], dtype=self.tensor.dtype, name="frozen_output")
        tensors = {id(self.tensor): start}
        is_told = any(map(_is_told_not_to_train, self.before)) and training_outlasts_call()
        for call in self.after:
            args, kwargs = call.arguments.fill_in(tensors)
            if is_told and isinstance(call.operation, keras.Layer):
                kwargs, is_told = {"training": False} | kwargs, False
            outputs = keras.tree.flatten(copy_for[call.operation](*args, **kwargs))
            tensors |= dict(zip(map(id, call.outputs), outputs, strict=True))
        head = keras.Model(start, tensors[id(graph_of(model).outputs[0])])  # type: ignore[union-attr]
        head.compile(**compiled_with)
        return head, copies


def _is_told_not_to_train(call: Any) -> bool:
    graph = graph_of(call.operation)
    inner = [] if graph is None else calls_of(graph)
    return "training" in keywords_of(call) or any(map(_is_told_not_to_train, inner))


def find_cut(model: Any) -> Cut | None:
    """The latest cut before any layer that may be adapted again in each fit."""
    latest = None
    for cut in cuts_of(model):
        fresh = [call.operation for call in cut.before[len(latest.before) if latest else 0 :]]
        fresh = [operation for operation in fresh if isinstance(operation, keras.Layer)]
        if any(is_adapted(part) for layer in fresh for part in internals.all_layers(layer)):
            break
        latest = cut
    return latest


def cuts_of(model: Any) -> Iterator[Cut]:
    """The cuts that lie before anything trainable or random, and after some weights."""
    graph = graph_of(model)
    if graph is None or len(graph.outputs) != 1 or model.activity_regularizer is not None:
        return
    calls, trainable = calls_of(graph), set(map(id, model.trainable_variables))
    last_use = {id(tensor): index for index, call in enumerate(calls) for tensor in call.input_tensors}
    live, has_weights = list(graph.inputs), False
    for index, call in enumerate(calls):
        if not _is_fixed_call(call, trainable, training=True):
            break
        has_weights = has_weights or bool(getattr(call.operation, "weights", None))
        live = [tensor for tensor in [*live, *call.outputs] if last_use.get(id(tensor), -1) > index]
        # An array of outputs cannot carry a mask along.
        if has_weights and len(live) == 1 and not internals.has_mask(live[0]):
            yield Cut(model, live[0], calls[: index + 1], calls[index + 1 :])


def _is_fixed_call(call: Any, trainable: set[int], training: bool) -> bool:
    """Whether the call gives the same in every step of training as it does afterwards."""
    operation, forced = call.operation, keywords_of(call).get("training")
    if any(isinstance(argument, bool) for argument in call.arguments.args) or forced not in (None, False):
        return False  # It may be told to train whatever the model does.
    return _is_fixed_operation(operation, trainable, training and forced is None)


def _is_fixed_operation(operation: Any, trainable: set[int], training: bool) -> bool:
    if not is_stock(operation) or overridden(operation) or isinstance(operation, _UNPREDICTABLE):
        return False
    if not isinstance(operation, keras.Layer):
        return True
    if operation.activity_regularizer is not None or getattr(operation, "stateful", False):
        return False
    if isinstance(operation, keras.Model):
        graph = graph_of(operation)
        return graph is not None and all(
            _is_fixed_call(call, trainable, training) for call in calls_of(graph)
        )
    activation = getattr(operation, "activation", None)
    if (callable(activation) and not is_stock(activation)) or trainable & set(map(id, operation.weights)):
        return False
    if training and _differs_in_training(operation):
        return False
    return all(_is_fixed_operation(inner, trainable, training) for inner in internals.sublayers(operation))


def _differs_in_training(layer: Any) -> bool:
    if isinstance(layer, layers.BatchNormalization):
        return layer.trainable
    if hasattr(layer, "recurrent_dropout"):  # These keep a generator even when they drop nothing.
        return bool(layer.dropout or layer.recurrent_dropout)
    is_augmentation = type(layer).__name__.startswith(("Rand", "Aug", "CutMix", "MixUp"))
    return is_augmentation or bool(internals.seed_generators(layer))
