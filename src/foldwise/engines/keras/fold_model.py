"""A fit's weights, from whichever engine, in a Keras model."""

from typing import Any

import keras
import numpy as np

from foldwise.engines.compiled.engine import CompiledPredictor
from foldwise.engines.frozen import BodyAndHead
from foldwise.engines.keras import internals
from foldwise.engines.keras.adaptation import STATISTICS, finalize_statistics, is_adapted
from foldwise.engines.keras.copying import copy_of, value_of
from foldwise.engines.keras.environment import Environment
from foldwise.engines.keras.frozen import FrozenBody, cuts_of
from foldwise.engines.keras.graph import calls_of
from foldwise.engines.keras.model import with_weights
from foldwise.engines.keras.predictor import KerasPredictor
from foldwise.engines.keras.translation.layers import Translation
from foldwise.engines.protocol import Predictor
from foldwise.errors import InputError


def export(model: Any, trained: Predictor) -> Any:
    """A Keras model with the fit's weights, compiled like `model`, whose optimiser has taken no step."""
    with Environment().seeded(0):
        if isinstance(trained, KerasPredictor):
            return finalize_statistics(copy_of(trained.runner.template.instantiate(trained.values).model))
        if isinstance(trained, CompiledPredictor):
            return _from_network(with_weights(copy_of(model), trained.network.input_shape), trained)
        assert isinstance(trained, BodyAndHead) and isinstance(trained.body, FrozenBody)
        whole = with_weights(copy_of(model), trained.body.input_shape)
        body = trained.body.runner.template.instantiate(trained.body.values).model
        cuts = (cut for cut in cuts_of(whole) if len(cut.before) == len(calls_of(body)))
        if (cut := next(cuts, None)) is None:
            raise _other_architecture()
        _fill(cut.body(), body)
        head, copies = cut.head()
        _fill(head, export(head, trained.head))
        for original, copy in zip(cut.head_operations(), copies, strict=True):
            if isinstance(original, keras.Layer):
                _fill(original, copy)
        return whole


def _from_network(model: Any, trained: CompiledPredictor) -> Any:
    translation = Translation(model)
    ours, theirs = list(translation.network.parameters()), list(trained.network.parameters())
    if [p.value.shape for p in ours] != [p.value.shape for p in theirs]:
        raise _other_architecture()
    for parameter, learned in zip(ours, theirs, strict=True):
        if (variable := translation.variables.get(parameter)) is not None:
            # A Normalization over all axes has one figure where the network has one for each channel.
            variable.assign(np.resize(learned.value, variable.shape))
    for layer in internals.all_layers(model):
        if isinstance(layer, keras.layers.Normalization) and is_adapted(layer):
            layer.finalize_state()
    return model


def _fill(layer: Any, source: Any) -> None:
    """Give the layer the weights and adapted statistics of `source`."""
    if [tuple(w.shape) for w in layer.weights] != [tuple(w.shape) for w in source.weights]:
        raise _other_architecture()
    for ours, theirs in zip(layer.weights, source.weights, strict=True):
        ours.assign(value_of(theirs))
    for ours, theirs in zip(internals.all_layers(layer), internals.all_layers(source), strict=True):
        if is_adapted(theirs):
            vars(ours).update({name: value for name, value in vars(theirs).items() if name in STATISTICS})


def _other_architecture() -> InputError:
    return InputError(
        "This fit's weights do not fit the model: its layers differ from those that were trained. "
        'If a function builds other layers for each fit, run it with engine="framework".'
    )
