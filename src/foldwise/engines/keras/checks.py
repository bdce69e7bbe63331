"""The refusals that are made before any training."""

from foldwise.engines.keras.callbacks import check_callbacks
from foldwise.engines.keras.environment import device_name
from foldwise.engines.keras.model import check_model
from foldwise.engines.keras.pretrained import refuse_trained_submodels
from foldwise.engines.protocol import Job, Settings
from foldwise.engines.source import ModelSource
from foldwise.errors import InputError


def check(source: ModelSource, sample: Job, settings: Settings) -> None:
    """Refuse what no engine could train. The engines make the checks that run the model."""
    check_model(source.example, settings)
    if settings.epochs is None:
        raise InputError("A Keras model does not say how long to train. Pass epochs, such as epochs=30.")
    check_callbacks(settings.callbacks, source.example)
    device_name(settings.device)
    if not settings.pretrained:
        refuse_trained_submodels(source.example, sample, settings)
