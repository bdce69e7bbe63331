"""Refusing a Keras model, or a part of one, that already predicts the targets."""

from collections.abc import Iterator
from typing import Any

import keras
import numpy as np

from foldwise.engines.keras import internals
from foldwise.engines.keras.adaptation import adapted_to
from foldwise.engines.keras.batches import dtypes_of
from foldwise.engines.keras.copying import Replica, Values, make_template
from foldwise.engines.keras.environment import Environment
from foldwise.engines.keras.graph import calls_of, graph_of
from foldwise.engines.keras.losses import Contract, observed_ending
from foldwise.engines.keras.model import check_input, model_for, with_weights
from foldwise.engines.keras.predictor import KerasPredictor, Runner
from foldwise.engines.outputs import GIVES_PROBABILITIES, OutputKind
from foldwise.engines.pretrained import refuse_if_trained
from foldwise.engines.protocol import Job, Prediction, Settings
from foldwise.engines.source import ModelSource
from foldwise.errors import InputError

PROBED_ROWS = 16


def refuse_trained_model(
    runner: Runner, replica: Replica, values: Values, contract: Contract, job: Job
) -> None:
    """Refuse a model whose weights predict the targets better than random ones can."""
    # A subclass need not make its layers in the order in which it calls them.
    matrices = sorted(
        _matrices(replica.model.weights) or replica.model.trainable_weights,
        key=lambda weight: (weight.shape[-1:] == contract.shape[-1:], weight.trainable),
    )
    _compare_with_random(runner, values, replica.places(matrices), contract.output_kind, job)


def refuse_trained_submodels(model: Any, job: Job, settings: Settings) -> None:
    """Check each inner part whose outputs are shaped like the targets, as a model of its own."""
    target, environment = job.data.target, Environment.of(settings)
    with environment.seeded(settings.seed):
        parts = internals.all_layers(model, include_self=False)
        shapes = {(target.n_outputs,), *[(1,)] * target.is_binary}
        endings = sum((getattr(layer, "units", None),) in shapes for layer in parts)
        if endings < 2 and all(layer.trainable and not isinstance(layer, keras.Model) for layer in parts):
            return
        model = with_weights(model, job.data.inputs.shape, dtypes_of(job.data.inputs))
        for submodel in _submodels(model, shapes):
            _refuse_trained_submodel(submodel, job, environment.device)


def refuse_outside_statistics(model: Any, job: Job, settings: Settings) -> None:
    """Refuse statistics of X in a model that an estimator holds, since nothing would adapt it again."""
    adapted, kinds = adapted_to(job, model, settings)
    if kinds:
        X = job.data.inputs.take(job.fit.train[:PROBED_ROWS])
        own, again = (keras.ops.convert_to_numpy(each(X)) for each in (model, adapted))
        if not np.allclose(own, again, atol=1e-4):
            raise InputError(
                f"The wrapper's {kinds[0]} layer was adapted to rows that it would be tested on. "
                "Make it inside the function that builds the model, and adapt it to that function's X."
            )


def _submodels(model: Any, shapes: set[tuple[int]]) -> Iterator[Any]:
    if (graph := graph_of(model)) is None:
        inner = filter(None, map(graph_of, internals.all_layers(model, include_self=False)))
        for graph in inner:
            if len(graph.inputs) == len(graph.outputs) == 1 and graph.outputs[0].shape[1:] in shapes:
                yield graph
        return
    for call in calls_of(graph)[:-1]:
        layer, output = call.operation, call.outputs[0]
        if (
            not isinstance(layer, keras.Layer)
            or output.shape[1:] not in shapes
            or not _matrices(layer.weights)
        ):
            continue
        if len(graph.inputs) == 1:
            yield keras.Model(graph.input, output)


def _refuse_trained_submodel(submodel: Any, job: Job, device: str | None) -> None:
    inputs = job.data.inputs
    if not isinstance(inputs.shape, tuple) or not _matrices(submodel.weights):
        return
    try:
        check_input(submodel, inputs)
    except InputError:
        return
    template, values = make_template(submodel)
    replica, runner = template.instantiate(values), Runner(template, PROBED_ROWS, device)
    ending = observed_ending(runner.outputs(values, inputs, job.fit.train[:PROBED_ROWS]))
    kind: OutputKind = "probabilities" if ending in GIVES_PROBABILITIES else "logits"
    _compare_with_random(runner, values, replica.places(_matrices(replica.model.weights)), kind, job)


def _matrices(weights: list[Any]) -> list[Any]:
    return [weight for weight in weights if weight.ndim > 1]


def _compare_with_random(
    runner: Runner, values: Values, places: list[int], kind: OutputKind, job: Job
) -> None:
    """Run `refuse_if_trained` on the matrices at these places among the values."""

    def predict(rows: np.ndarray, drawn: dict[int, np.ndarray]) -> Prediction:
        varied = list(values)
        for index, matrix in drawn.items():
            varied[places[index]] = matrix
        return KerasPredictor(runner, varied, job.data.target.task, kind).predict(job.data.inputs, rows)

    refuse_if_trained(predict, [values[place] for place in places], job)


def untrained_prediction(source: ModelSource, job: Job, settings: Settings, rows: np.ndarray) -> Prediction:
    """The raw outputs of a fit's model before training, whatever the task."""
    environment = Environment.of(settings)
    template, values = make_template(model_for(source, job, settings, environment))
    runner = Runner(template, len(rows), environment.device)
    return Prediction(runner.outputs(template.reseeded(values, job.fit.seed), job.data.inputs, rows))
