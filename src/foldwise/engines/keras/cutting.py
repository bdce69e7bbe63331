"""Finding where a model's frozen beginning ends, and making a model of what follows."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import keras
from keras import layers

from foldwise.engines.keras.adapting import is_adapted
from foldwise.engines.keras.copying import copy_of
from foldwise.engines.keras.graph import calls_of, graph_of, is_stock, keywords_of, overridden

# Stock layers that run the user's code, or that change their state without a gradient.
_UNPREDICTABLE = (
    layers.Lambda,
    layers.JaxLayer,
    layers.TorchModuleWrapper,
    layers.TFSMLayer,
    layers.SpectralNormalization,
)


@dataclass(frozen=True, eq=False)
class Cut:
    """All that the rest of the graph needs from the calls before it is one tensor."""

    model: Any
    tensor: Any
    before: list[Any]
    after: list[Any]

    def body(self) -> Any:
        """It shares the model's layers, and leaves them as they are."""
        return keras.Model(graph_of(self.model).input, self.tensor)  # type: ignore[union-attr]

    def head_operations(self) -> list[Any]:
        return list(dict.fromkeys(call.operation for call in self.after))

    def head(self) -> tuple[Any, list[Any]]:
        """A compiled model of copies of the later operations, and those copies."""
        originals, model = self.head_operations(), self.model
        compiled_with = model._compile_config.config | {"optimizer": model.optimizer}
        compiled_with["auto_scale_loss"] = False  # The optimiser already scales the loss, if it is to.
        copies, compiled_with = copy_of((originals, compiled_with), detached=originals)
        copy_for = dict(zip(originals, copies, strict=True))
        start = keras.Input(self.tensor.shape[1:], dtype=self.tensor.dtype, name="frozen_output")
        tensors = {id(self.tensor): start}
        for call in self.after:
            args, kwargs = call.arguments.fill_in(tensors)
            outputs = keras.tree.flatten(copy_for[call.operation](*args, **kwargs))
            tensors |= dict(zip(map(id, call.outputs), outputs, strict=True))
        head = keras.Model(start, tensors[id(graph_of(model).outputs[0])])  # type: ignore[union-attr]
        head.compile(**compiled_with)
        return head, copies


def find_cut(model: Any) -> Cut | None:
    """The latest one before any layer that may be adapted again in each fit."""
    latest = None
    for cut in cuts_of(model):
        fresh = [call.operation for call in cut.before[len(latest.before) if latest else 0 :]]
        inner = (
            part for layer in fresh if isinstance(layer, keras.Layer) for part in layer._flatten_layers()
        )
        if any(map(is_adapted, inner)):
            break
        latest = cut
    return latest


def cuts_of(model: Any) -> Iterator[Cut]:
    """Those that lie before anything trainable or random, and that spare some weights' work."""
    graph = graph_of(model)
    if graph is None or len(graph.outputs) != 1 or model.activity_regularizer is not None:
        return
    calls, trainable = calls_of(graph), set(map(id, model.trainable_variables))
    last_use = {id(tensor): index for index, call in enumerate(calls) for tensor in call.input_tensors}
    live, has_weights = list(graph.inputs), False
    for index, call in enumerate(calls):
        if not _is_fixed(call, trainable, training=True):
            break
        has_weights = has_weights or bool(getattr(call.operation, "weights", None))
        live = [tensor for tensor in [*live, *call.outputs] if last_use.get(id(tensor), -1) > index]
        # An array of outputs cannot carry a mask along.
        if has_weights and len(live) == 1 and getattr(live[0], "_keras_mask", None) is None:
            yield Cut(model, live[0], calls[: index + 1], calls[index + 1 :])


def _is_fixed(call: Any, trainable: set[int], training: bool) -> bool:
    """Whether the call gives the same in every step of training as it does afterwards."""
    operation, forced = call.operation, keywords_of(call).get("training")
    if any(isinstance(argument, bool) for argument in call.arguments.args) or forced not in (None, False):
        return False  # It may be told to train whatever the model does.
    return _is_steady(operation, trainable, training and forced is None)


def _is_steady(operation: Any, trainable: set[int], training: bool) -> bool:
    if not is_stock(operation) or overridden(operation) or isinstance(operation, _UNPREDICTABLE):
        return False
    if not isinstance(operation, keras.Layer):
        return True
    if operation.activity_regularizer is not None or getattr(operation, "stateful", False):
        return False
    if isinstance(operation, keras.Model):
        graph = graph_of(operation)
        return graph is not None and all(_is_fixed(call, trainable, training) for call in calls_of(graph))
    activation = getattr(operation, "activation", None)
    if (callable(activation) and not is_stock(activation)) or trainable & set(map(id, operation.weights)):
        return False
    if training and _differs_in_training(operation):
        return False
    return all(_is_steady(inner, trainable, training) for inner in operation._layers)


def _differs_in_training(layer: Any) -> bool:
    if isinstance(layer, layers.BatchNormalization):
        return layer.trainable
    if hasattr(layer, "recurrent_dropout"):  # These keep a generator even when they drop nothing.
        return bool(layer.dropout or layer.recurrent_dropout)
    return bool(layer._seed_generators) or type(layer).__name__.startswith(("Rand", "Aug", "CutMix", "MixUp"))
