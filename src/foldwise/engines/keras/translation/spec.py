"""Joining a Keras model's network to its training."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from foldwise.data.target import Target
from foldwise.engines.keras.callbacks import wants_validation
from foldwise.engines.keras.losses import Contract, contract_for, known_loss
from foldwise.engines.keras.translation.callbacks import CallbackReader
from foldwise.engines.keras.translation.checkpoints import CheckpointWriter
from foldwise.engines.outputs import Ending
from foldwise.engines.protocol import Settings, Untranslatable
from foldwise.graph.network import Network, Parameter
from foldwise.graph.policies import STOPPING_SHARE
from foldwise.graph.training import ModelSpec, Training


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
    network: Network,
    variables: dict[Parameter, Any],
    ending: Ending,
    shape: tuple[int, ...],
    training: Training,
    target: Target,
    settings: Settings,
) -> TranslatedModel:
    """Fit the loss to the model's `ending` and output `shape`, and add the callbacks and the patience.

    The network comes with a final sigmoid as its last layer, and without a final softmax.
    """
    contract, loss = contract_for(model, shape, ending, target), training.loss
    activation: Ending = "scores"
    if target.task.is_discrete and not getattr(known_loss(model), "from_logits", False):
        if (activation := ending) != loss.name:
            raise Untranslatable(f"its {ending} does not pair with its loss")
        if ending == "sigmoid":  # It belongs to the loss.
            network = network.without_last_layer()
    elif ending == "softmax":
        raise Untranslatable("it ends in a softmax but has no cross-entropy")
    if settings.callbacks:
        is_validated = bool(settings.patience) or any(map(wants_validation, settings.callbacks))
        make_writer = partial(CheckpointWriter, model, network, variables)
        reader = CallbackReader(model, contract, activation, is_validated, make_writer)
        policies, share = reader.policies(settings.callbacks), STOPPING_SHARE * is_validated
        training = replace(training, policies=policies, stopping_share=share)
    spec = ModelSpec(network, training.with_patience(settings.patience))
    return TranslatedModel(model, spec, variables, contract)
