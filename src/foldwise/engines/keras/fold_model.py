"""A fit's weights, from whichever engine, in a Keras model."""

from typing import Any

import keras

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
from foldwise.engines.keras.translation.network import as_tensor, translate_network, variables_of
from foldwise.engines.protocol import Predictor
from foldwise.errors import InputError
from foldwise.graph.network import Network


def export(model: Any, trained: Predictor) -> Any:
    """A Keras model with the fit's weights, compiled like `model`, whose optimiser has taken no step."""
    with Environment().seeded(0):
        if isinstance(trained, KerasPredictor):
            return finalize_statistics(copy_of(trained.runner.template.instantiate(trained.values).model))
        if isinstance(trained, CompiledPredictor):
            shape, dtypes = trained.network.given_as or (trained.network.input_shape, None)
            return _from_network(with_weights(copy_of(model), shape, dtypes), trained.network)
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


def _from_network(model: Any, network: Network) -> Any:
    if not any(parameter.origin for parameter in network.parameters()):
        network = _with_origins(network, model)
    try:
        variables = variables_of(network, model)
    except (IndexError, ValueError) as error:
        raise _other_architecture() from error
    if set(map(id, model.trainable_weights)) - set(map(id, variables.values())):
        raise _other_architecture()
    for parameter, variable in variables.items():
        assert parameter.origin
        is_one_statistic = not parameter.trainable and not _sizes(variable.shape)  # It serves all channels.
        if _sizes(variable.shape) != _sizes(parameter.origin.shape) and not is_one_statistic:
            raise _other_architecture()
        variable.assign(as_tensor(parameter, parameter.value, variable.shape))
    for layer in internals.all_layers(model):
        if isinstance(layer, keras.layers.Normalization) and is_adapted(layer):
            layer.finalize_state()
    return model


def _with_origins(stored: Network, model: Any) -> Network:
    """A chain that was stored without origins has its parameters in the order of the model's translation."""
    network = translate_network(model, stored.input_shape, ["float32"]).network
    ours, theirs = network.parameters(), stored.parameters()
    if [_sizes(p.value.shape) for p in ours] != [_sizes(p.value.shape) for p in theirs]:
        raise _other_architecture()
    learned = dict(zip(ours, theirs, strict=True))
    return network.with_values(lambda parameter: learned[parameter].value.reshape(parameter.value.shape))


def _sizes(shape: tuple[int, ...]) -> list[int]:
    return [size for size in shape if size > 1]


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
