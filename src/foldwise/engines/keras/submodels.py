"""Checking the parts of a model for earlier training, which a new layer after them would hide."""

from collections.abc import Iterator
from typing import Any

import keras
import numpy as np

from foldwise.engines.keras.building import check_input, with_weights
from foldwise.engines.keras.copying import take_mould
from foldwise.engines.keras.feeding import dtypes_of
from foldwise.engines.keras.graph import calls_of, graph_of
from foldwise.engines.keras.losses import observed_ending
from foldwise.engines.keras.predicting import Runner, TrainedModel
from foldwise.engines.keras.scopes import Surroundings, device_name
from foldwise.engines.outputs import Head
from foldwise.engines.pretraining import refuse_if_trained
from foldwise.engines.protocol import Job, Prediction, Settings
from foldwise.errors import InputError

PROBED_ROWS = 16


def refuse_trained_submodels(model: Any, job: Job, settings: Settings) -> None:
    """A frozen or nested part whose outputs are shaped like the targets is checked as a model of its own."""
    target, surroundings = job.data.target, Surroundings(device_name(settings.device))
    is_binary = target.task == "classification" and target.n_outputs == 2
    with surroundings.seeded(settings.seed):
        parts = model._flatten_layers(include_self=False)
        if all(layer.trainable and not isinstance(layer, keras.Model) for layer in parts):
            return
        model = with_weights(model, job.data.inputs.shape, dtypes_of(job.data.inputs))
        for submodel in _submodels(model, {(target.n_outputs,), *[(1,)] * is_binary}):
            try:
                check_input(submodel, job.data.inputs)
            except InputError:
                continue
            _refuse_if_trained(submodel, job, surroundings.device)


def _submodels(model: Any, shapes: set[tuple[int]]) -> Iterator[Any]:
    if (graph := graph_of(model)) is None:
        inner = filter(None, map(graph_of, model._flatten_layers(include_self=False)))
        for graph in inner:
            if len(graph.inputs) == len(graph.outputs) == 1 and graph.outputs[0].shape[1:] in shapes:
                yield graph
        return
    for call in calls_of(graph)[:-1]:
        layer, output = call.operation, call.outputs[0]
        if not isinstance(layer, keras.Layer) or output.shape[1:] not in shapes or not _matrices(layer):
            continue
        if len(graph.inputs) == 1 and (isinstance(layer, keras.Model) or not layer.trainable):
            yield keras.Model(graph.input, output)


def _matrices(layer: Any) -> list[Any]:
    return [weight for weight in layer.weights if weight.ndim > 1]


def _refuse_if_trained(submodel: Any, job: Job, device: str | None) -> None:
    inputs = job.data.inputs
    if not isinstance(inputs.shape, tuple) or not _matrices(submodel):
        return
    mould, values = take_mould(submodel)
    replica, runner = mould.cast(values), Runner(mould, PROBED_ROWS, device)
    place_of = {id(variable): place for place, variable in enumerate(replica.variables)}
    places = [place_of[id(matrix)] for matrix in _matrices(replica.model)]
    ending = observed_ending(runner.outputs(values, inputs, job.fit.train[:PROBED_ROWS]))
    head: Head = "probabilities" if ending in ("softmax", "sigmoid") else "logits"

    def predict(rows: np.ndarray, drawn: dict[int, np.ndarray]) -> Prediction:
        changed = {places[index]: matrix for index, matrix in drawn.items()}
        varied = [changed.get(place, value) for place, value in enumerate(values)]
        return TrainedModel(runner, varied, job.data.target.task, head).predict(inputs, rows)

    refuse_if_trained(predict, [values[place] for place in places], job)
