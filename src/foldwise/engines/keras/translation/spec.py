"""Joining a Keras model's network to its training."""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import keras

from foldwise.data.preprocessing.preparation import FitData
from foldwise.engines.keras.batches import dtypes_of
from foldwise.engines.keras.callbacks import wants_validation
from foldwise.engines.keras.losses import Contract, contract_for, evident_ending, known_loss
from foldwise.engines.keras.translation.callbacks import CallbackReader
from foldwise.engines.keras.translation.checkpoints import CheckpointWriter
from foldwise.engines.keras.translation.losses import LossTranslator
from foldwise.engines.keras.translation.network import Translation, variables_of
from foldwise.engines.outputs import GIVES_PROBABILITIES, Ending
from foldwise.engines.protocol import Settings, Untranslatable
from foldwise.graph.network import Network, Parameter
from foldwise.graph.policies import STOPPING_SHARE
from foldwise.graph.training import Loss, ModelSpec, Training


@dataclass(frozen=True, eq=False)
class TranslatedModel:
    """A Keras model with its translation."""

    model: Any
    spec: ModelSpec
    variables: dict[Parameter, Any]
    """The variable that each parameter came from."""
    contract: Contract


def join(
    model: Any,
    found: Translation,
    training: Training,
    data: FitData,
    settings: Settings,
    translate_loss: LossTranslator,
) -> TranslatedModel:
    """Fit the loss to the model's ending and outputs, and add the callbacks and the patience."""
    target, ending, shape = data.target, found.ending, found.output_shape
    network = replace(found.network, given_as=(data.inputs.shape, dtypes_of(data.inputs)))
    variables = variables_of(network, model)
    contract = contract_for(model, shape, ending, target)
    if contract.doubt and ending == "scores" and evident_ending(model) != "scores":
        # Its outputs may be probabilities all the same, as a mean of softmaxes is. Keras's engine finds out.
        raise Untranslatable("its last layer does not pair with its loss")
    if target.task.is_discrete and not target.task.is_exclusive and training.loss.name == "softmax":
        raise Untranslatable("it has a categorical loss for several labels")
    network, loss, activation = _paired(model, network, ending, training.loss, contract)
    if loss.name == "traced":
        if target.task.is_discrete and (evident_ending(model) != ending or not contract.gives_probabilities):
            raise Untranslatable("its loss and last layer do not show what its outputs are")
        loss, contract = translate_loss(model, loss, contract, data, training.batch_size)
    picks_one = target.task.is_exclusive and math.prod(shape) > 1
    training = replace(training, loss=replace(loss, picks_one=picks_one, doubt=contract.doubt))
    if settings.callbacks:
        is_validated = bool(settings.patience) or any(map(wants_validation, settings.callbacks))
        make_writer = partial(CheckpointWriter, model, network, variables)
        reader = CallbackReader(model, contract, activation, is_validated, make_writer)
        policies, share = reader.policies(settings.callbacks), STOPPING_SHARE * is_validated
        training = replace(training, policies=policies, stopping_share=share)
    spec = ModelSpec(network, training.with_patience(settings.patience))
    return TranslatedModel(model, spec, variables, contract)


def _paired(
    model: Any, network: Network, ending: Ending, loss: Loss, contract: Contract
) -> tuple[Network, Loss, Ending]:
    """The network and loss, and the final activation if the loss takes that over."""
    is_crossentropy = loss.name in ("softmax", "sigmoid")
    takes_probabilities = is_crossentropy and not getattr(known_loss(model), "from_logits", False)
    # Whatever it is told, TensorFlow looks behind a final softmax or sigmoid for the logits.
    on_tensorflow = keras.backend.backend() == "tensorflow"
    if ending == loss.name and (takes_probabilities or on_tensorflow):
        return network.without_last_layer(), loss, ending
    is_activated = ending in GIVES_PROBABILITIES
    if takes_probabilities and not is_activated:
        raise Untranslatable("its last layer does not pair with its loss")
    if is_crossentropy and is_activated and on_tensorflow:
        raise Untranslatable(f"TensorFlow gives its loss the logits behind a {ending}")
    return (
        network,
        replace(loss, from_probabilities=takes_probabilities, output_kind=contract.output_kind),
        "scores",
    )
