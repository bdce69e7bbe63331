"""What can only be learned about an untrained model by running it."""

from typing import Any

import numpy as np

from foldwise.engines.choosing import ModelSource
from foldwise.engines.keras.building import model_for, output_shape, wrong_input
from foldwise.engines.keras.copying import Replica, Values, take_mould
from foldwise.engines.keras.feeding import dtypes_of
from foldwise.engines.keras.losses import Contract, contract_for, evident_ending, observed_ending
from foldwise.engines.keras.predicting import Runner, TrainedModel
from foldwise.engines.keras.scopes import Surroundings, device_name
from foldwise.engines.pretraining import refuse_if_trained
from foldwise.engines.protocol import Job, Prediction, Settings

PROBED_ROWS = 16
SHOVE = 5.0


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
        noise = {place: rng.normal(0, SHOVE, values[place].shape) for place in places}
        for sign in 1, -1:
            pushed = [
                (v + sign * noise[i]).astype(v.dtype) if i in noise else v for i, v in enumerate(values)
            ]
            outputs.append(runner.outputs(pushed, inputs, rows))
        ending = observed_ending(np.concatenate(outputs))
    return contract_for(model, shape, ending, job.data.target)


def refuse_if_skilled(runner: Runner, replica: Replica, values: Values, contract: Contract, job: Job) -> None:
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
        model = TrainedModel(runner, varied, job.data.target.task, contract.head)
        return model.predict(job.data.inputs, rows)

    refuse_if_trained(predict, [values[place] for place in places], job)


def untrained_prediction(source: ModelSource, job: Job, settings: Settings, rows: np.ndarray) -> Prediction:
    """The outputs as they are, whatever the task."""
    surroundings = Surroundings(device_name(settings.device))
    mould, values = take_mould(model_for(source, job, settings, surroundings))
    runner = Runner(mould, len(rows), surroundings.device)
    return Prediction(runner.outputs(mould.reseeded(values, job.fit.seed), job.data.inputs, rows))


def _places(replica: Replica, variables: list[Any]) -> list[int]:
    wanted = set(map(id, variables))
    return [place for place, variable in enumerate(replica.variables) if id(variable) in wanted]
