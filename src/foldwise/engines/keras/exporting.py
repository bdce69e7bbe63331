"""A fit's weights, from whichever engine, in a Keras model."""

from typing import Any

from foldwise.engines.compiled.engine import TrainedNetwork
from foldwise.engines.frozen import BodyAndHead
from foldwise.engines.keras.building import with_weights
from foldwise.engines.keras.copying import copy_of, value_of
from foldwise.engines.keras.cutting import find_cut
from foldwise.engines.keras.frozen import FrozenLayers
from foldwise.engines.keras.layers import Translation
from foldwise.engines.keras.predicting import TrainedModel
from foldwise.engines.keras.scopes import Surroundings
from foldwise.engines.protocol import Predictor
from foldwise.errors import InputError


def export(model: Any, trained: Predictor) -> Any:
    """It is compiled like `model`, with an optimiser that has taken no step."""
    with Surroundings().seeded(0):
        if isinstance(trained, TrainedModel):
            return copy_of(trained.runner.mould.cast(trained.values).model)
        if isinstance(trained, TrainedNetwork):
            return _from_network(with_weights(copy_of(model), trained.network.input_shape), trained)
        assert isinstance(trained, BodyAndHead) and isinstance(trained.body, FrozenLayers)
        whole = with_weights(copy_of(model), trained.body.input_shape)
        if (cut := find_cut(whole)) is None:
            raise _other_architecture()
        body = trained.body.runner.mould.cast(trained.body.values).model
        _fill(cut.body().weights, list(map(value_of, body.weights)))
        head, copies = cut.head()
        _fill(head.weights, list(map(value_of, export(head, trained.head).weights)))
        for original, copy in zip(cut.head_operations(), copies, strict=True):
            _fill(getattr(original, "weights", []), list(map(value_of, getattr(copy, "weights", []))))
        return whole


def _from_network(model: Any, trained: TrainedNetwork) -> Any:
    translation = Translation(model)
    ours, theirs = list(translation.network.parameters()), list(trained.network.parameters())
    if [p.value.shape for p in ours] != [p.value.shape for p in theirs]:
        raise _other_architecture()
    for parameter, learned in zip(ours, theirs, strict=True):
        if (variable := translation.variables.get(parameter)) is not None:
            variable.assign(learned.value.reshape(variable.shape))
    return model


def _fill(variables: list[Any], values: list[Any]) -> None:
    if [tuple(variable.shape) for variable in variables] != [value.shape for value in values]:
        raise _other_architecture()
    for variable, value in zip(variables, values, strict=True):
        variable.assign(value)


def _other_architecture() -> InputError:
    return InputError(
        "This fit's weights do not fit the model: its layers differ from those that were trained. "
        'If a function builds other layers for each fit, run it with engine="framework".'
    )
