"""Keras 3 models, on any backend. This offers the functions of `engines.choosing.Framework`."""

from typing import Any

from foldwise.data.preparation import Appetite
from foldwise.engines.choosing import ModelSource
from foldwise.engines.keras.building import check_model
from foldwise.engines.keras.callbacks import check_callbacks
from foldwise.engines.keras.engine import KerasEngine as own_engine
from foldwise.engines.keras.exporting import export
from foldwise.engines.keras.frozen import split_frozen
from foldwise.engines.keras.losses import predicts
from foldwise.engines.keras.scopes import device_name
from foldwise.engines.keras.submodels import refuse_trained_submodels
from foldwise.engines.keras.translation import compiled_engine
from foldwise.engines.protocol import Job, Settings
from foldwise.errors import InputError

__all__ = ["appetite", "check", "compiled_engine", "export", "own_engine", "predicts", "split_frozen"]


def appetite(model: Any) -> Appetite:
    return Appetite("numbers", images="bytes")


def check(source: ModelSource, sample: Job, settings: Settings) -> None:
    """What needs the model to be run is left to the engines, which have the cheapest way to run it."""
    check_model(source.example, settings)
    if settings.epochs is None:
        raise InputError("A Keras model does not say how long to train. Pass epochs, such as epochs=30.")
    check_callbacks(settings.callbacks, source.example)
    device_name(settings.device)
    if not settings.pretrained:
        refuse_trained_submodels(source.example, sample, settings)
