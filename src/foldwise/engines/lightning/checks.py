"""Refusing, before any training, what a Trainer could not honour."""

import inspect
from typing import Any

from foldwise.engines.custom.environment import isolated
from foldwise.engines.lightning.model import built, device_of, overrides, package_of
from foldwise.engines.pretrained import REMEDY
from foldwise.engines.protocol import Job, Settings
from foldwise.engines.source import ModelSource
from foldwise.errors import InputError
from foldwise.models.lightning import Lightning

LOCAL_LOGGERS = "CSVLogger", "TensorBoardLogger"


def loggers_in(model: Lightning) -> list[Any]:
    """The loggers that the user gave."""
    given = model.trainer.get("logger")
    return (
        []
        if given is None or isinstance(given, bool)
        else list(given)
        if isinstance(given, list | tuple)
        else [given]
    )


def validates(model: Lightning) -> bool:
    """Whether the module is to be given stopping rows."""
    return overrides(model.module, "validation_step") and model.trainer.get("limit_val_batches") != 0


def check(source: ModelSource, sample: Job, settings: Settings) -> None:
    """Raise InputError if the module, the Trainer's arguments or the settings show a mistake."""
    with isolated(sample.fit.seed):
        model = built(source, sample)
    module, options, package = model.module, model.trainer, package_of(model.module)
    device_of(model, settings)
    for name in options.keys() - inspect.signature(package.Trainer).parameters.keys():
        raise InputError(f"Trainer has no argument {name!r}. Take it out of trainer.")
    for method in "training_step", "configure_optimizers":
        if not overrides(module, method):
            raise InputError(
                f"{type(module).__name__} has no {method}. Add one, or pass its layers in fw.Torch."
            )
    if settings.epochs is not None and options.get("max_epochs") not in (None, settings.epochs):
        raise InputError("epochs and the trainer's max_epochs disagree. Leave one of them out.")
    is_bounded = options.get("max_epochs") or options.get("max_steps", -1) > 0 or options.get("max_time")
    if not (settings.epochs or is_bounded):
        raise InputError(
            "A LightningModule needs epochs. Pass epochs=30, say, with patience=5 to stop early."
        )
    if settings.patience and not validates(model):
        raise InputError(
            'patience needs a validation_step that logs "val_loss". Add one, or leave patience out.'
        )
    if settings.augment is not None:
        raise InputError("augment does not apply to a LightningModule. Augment in its training_step.")
    if sample.data.weights is not None:
        raise InputError(
            "A LightningModule's loss cannot be given sample_weight or class_weight. Weight it in "
            "training_step."
        )
    for name in filter(options.get, ("overfit_batches", "model_registry")):
        raise InputError(f"{name} has no place in a cross-validation. Take it out of trainer.")
    if (items := sample.data.inputs.items) is not None and items.label_parts and not items.holds_y:
        raise InputError(
            "The samples' own labels, which the module would train on, are not y. Leave y out, or make them "
            "the same."
        )
    for logger in loggers_in(model):
        if type(logger) not in (getattr(package.loggers, name) for name in LOCAL_LOGGERS):
            raise InputError(
                f"A {type(logger).__name__} cannot be made anew for each fit. Use a CSVLogger or a "
                "TensorBoardLogger, or pass the figures on with on_epoch."
            )
    if (trainer := module._trainer) is not None and trainer.global_step and not settings.pretrained:
        raise InputError(f"A Trainer has already trained the module. {REMEDY}")
