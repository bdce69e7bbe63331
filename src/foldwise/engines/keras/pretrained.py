"""What can only be learned about an untrained model by running it."""

from collections.abc import Iterator
from typing import Any

import keras
import numpy as np

from foldwise.engines.keras.batches import dtypes_of
from foldwise.engines.keras.copying import Replica, Values, make_template
from foldwise.engines.keras.environment import Environment, device_name
from foldwise.engines.keras.graph import calls_of, graph_of
from foldwise.engines.keras.losses import Contract, contract_for, evident_ending, observed_ending
from foldwise.engines.keras.model import check_input, model_for, output_shape, with_weights, wrong_input
from foldwise.engines.keras.predictor import KerasPredictor, Runner
from foldwise.engines.outputs import OutputKind
from foldwise.engines.pretrained import refuse_if_trained
from foldwise.engines.protocol import Job, Prediction, Settings
from foldwise.engines.source import ModelSource
from foldwise.errors import InputError

PROBED_ROWS = 16
NOISE_SCALE = 5.0


def find_contract(runner: Runner, replica: Replica, values: Values, job: Job) -> Contract:
    model, inputs, rows = replica.model, job.data.inputs, job.fit.train[:PROBED_ROWS]
    shape = output_shape(model, inputs.shape, dtypes_of(inputs))
    try:
        outputs = [runner.outputs(values, inputs, rows)]
    except Exception as error:
        raise wrong_input(inputs.shape, str(error)) from error
    if (ending := evident_ending(model)) is None:
        # Untrained scores may lie between 0 and 1 by chance, but not with the weights pushed both ways.
        rng, places = np.random.default_rng(0), _places(replica, model.trainable_weights)
        noise = {place: rng.normal(0, NOISE_SCALE, values[place].shape) for place in places}
        for sign in 1, -1:
            pushed = [
                (v + sign * noise[i]).astype(v.dtype) if i in noise else v for i, v in enumerate(values)
            ]
            outputs.append(runner.outputs(pushed, inputs, rows))
        ending = observed_ending(np.concatenate(outputs))
    return contract_for(model, shape, ending, job.data.target)


def refuse_trained_model(
    runner: Runner, replica: Replica, values: Values, contract: Contract, job: Job
) -> None:
    weights = replica.model.trainable_weights
    matrices = [weight for weight in weights if weight.ndim > 1] or weights
    # A subclass need not make its layers in the order in which it calls them.
    heads = [weight for weight in matrices if weight.shape[-1:] == contract.shape[-1:]] or matrices
    places = _places(replica, [weight for weight in matrices if weight is not heads[-1]])
    places += _places(replica, heads[-1:])

    def predict(rows: np.ndarray, drawn: dict[int, np.ndarray]) -> Prediction:
        varied = list(values)
        for index, matrix in drawn.items():
            varied[places[index]] = matrix
        model = KerasPredictor(runner, varied, job.data.target.task, contract.output_kind)
        return model.predict(job.data.inputs, rows)

    refuse_if_trained(predict, [values[place] for place in places], job)


def untrained_prediction(source: ModelSource, job: Job, settings: Settings, rows: np.ndarray) -> Prediction:
    """The outputs as they are, whatever the task."""
    environment = Environment(device_name(settings.device))
    template, values = make_template(model_for(source, job, settings, environment))
    runner = Runner(template, len(rows), environment.device)
    return Prediction(runner.outputs(template.reseeded(values, job.fit.seed), job.data.inputs, rows))


def _places(replica: Replica, variables: list[Any]) -> list[int]:
    wanted = set(map(id, variables))
    return [place for place, variable in enumerate(replica.variables) if id(variable) in wanted]


def refuse_trained_submodels(model: Any, job: Job, settings: Settings) -> None:
    """A frozen or nested part whose outputs are shaped like the targets is checked as a model of its own."""
    target, environment = job.data.target, Environment(device_name(settings.device))
    is_binary = target.is_binary
    with environment.seeded(settings.seed):
        parts = model._flatten_layers(include_self=False)
        if all(layer.trainable and not isinstance(layer, keras.Model) for layer in parts):
            return
        model = with_weights(model, job.data.inputs.shape, dtypes_of(job.data.inputs))
        for submodel in _submodels(model, {(target.n_outputs,), *[(1,)] * is_binary}):
            try:
                check_input(submodel, job.data.inputs)
            except InputError:
                continue
            _refuse_if_trained(submodel, job, environment.device)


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
    template, values = make_template(submodel)
    replica, runner = template.instantiate(values), Runner(template, PROBED_ROWS, device)
    place_of = {id(variable): place for place, variable in enumerate(replica.variables)}
    places = [place_of[id(matrix)] for matrix in _matrices(replica.model)]
    ending = observed_ending(runner.outputs(values, inputs, job.fit.train[:PROBED_ROWS]))
    head: OutputKind = "probabilities" if ending in ("softmax", "sigmoid") else "logits"

    def predict(rows: np.ndarray, drawn: dict[int, np.ndarray]) -> Prediction:
        changed = {places[index]: matrix for index, matrix in drawn.items()}
        varied = [changed.get(place, value) for place, value in enumerate(values)]
        return KerasPredictor(runner, varied, job.data.target.task, head).predict(inputs, rows)

    refuse_if_trained(predict, [values[place] for place in places], job)
