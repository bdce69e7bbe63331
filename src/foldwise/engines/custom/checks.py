"""Refusing, before any training, a function that cannot be called or would ignore a setting."""

import inspect
from typing import Any

from foldwise.engines.custom.model import asked_for
from foldwise.engines.protocol import Job, Settings
from foldwise.engines.seeding import declared_parameters
from foldwise.engines.source import ModelSource
from foldwise.errors import InputError
from foldwise.models.custom import SETTINGS, SUPPLIED


def given_settings(settings: Settings) -> dict[str, Any]:
    """Those that the user did not leave at their defaults."""
    values = {name: getattr(settings, name) for name in SETTINGS}
    return {name: value for name, value in values.items() if value != getattr(Settings, name)}


def check(source: ModelSource, sample: Job, settings: Settings) -> None:
    """Raise InputError unless the function takes all that it must be given, and needs nothing else."""
    train, data = source.example.train, sample.data
    asked, given = asked_for(train), given_settings(settings)
    rows = data.inputs.items
    is_in_loader = rows and rows.loader and rows.loader["batch_size"] == settings.batch_size
    for name in sorted(given.keys() - asked - ({"batch_size"} if is_in_loader else set())):
        raise InputError(
            f"{name} was given, but the training function has no argument to take it. "
            f"Declare {name} in the function and use it there, or leave it out."
        )
    if data.weights is not None and "sample_weight" not in asked:
        raise InputError(
            "The training function would ignore sample_weight or class_weight. Declare sample_weight in it, "
            "which gets each training row's weight from both, or leave them out."
        )
    if "rows" in asked and data.positions is None:
        raise InputError("The resampler makes new rows, which have no position in X. Do not declare rows.")
    if not declared_parameters(train):
        return
    supplied = asked - (set(SETTINGS) - {*given, "shuffle", "callbacks"})
    try:
        inspect.signature(train).bind(None, None, **dict.fromkeys(supplied))
    except TypeError as error:
        raise InputError(
            f"The training function cannot be called ({error}). It gets X and y and, if it declares them, "
            f"{', '.join(SUPPLIED)}; those from {SETTINGS[0]} on only if the call has them. Give any other "
            "argument a default, or a value with functools.partial."
        ) from error
