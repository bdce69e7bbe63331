"""Finding the engine for a model."""

import numpy as np

from foldwise.engines.frameworks import Framework
from foldwise.engines.frozen import FrozenEngine, for_head, run_body
from foldwise.engines.protocol import Engine, Job, Settings, Untranslatable
from foldwise.engines.source import ModelSource
from foldwise.errors import InputError, require_choice, require_count


def check_settings(settings: Settings) -> None:
    """Raise InputError for a setting that no engine could take."""
    require_choice("engine", settings.engine, ("auto", "compiled", "framework"))
    for name in "epochs", "batch_size", "patience":
        if (value := getattr(settings, name)) is not None:
            require_count(name, value)
    if settings.augment is not None and not callable(settings.augment):
        raise InputError("augment must be a function that takes a batch of inputs and returns it changed.")


def choose_engine(
    framework: Framework, source: ModelSource, sample: Job, settings: Settings
) -> tuple[Engine, str | None]:
    """The engine and, if the compiled one had to step aside, why."""
    inputs = sample.data.inputs
    framework.check(source, sample, settings)
    is_same_in_every_fit = inputs.encoding is None and sample.data.preprocessor.transformer is None
    may_cache = settings.engine != "framework" and settings.augment is None and is_same_in_every_fit
    if not (may_cache and (parts := framework.split_frozen(source, sample, settings))):
        return _fastest(framework, source, sample, settings)
    body, head = parts
    outputs = run_body(body, inputs, np.arange(len(inputs)))
    engine, reason = _fastest(framework, head, for_head(sample, outputs), settings)
    return FrozenEngine(body, outputs, engine), reason


def _fastest(
    framework: Framework, source: ModelSource, sample: Job, settings: Settings
) -> tuple[Engine, str | None]:
    reason = None
    if settings.engine != "framework":
        try:
            return framework.compiled_engine(source, sample, settings), None
        except Untranslatable as obstacle:
            reason = str(obstacle)
        if settings.engine == "compiled":
            raise InputError(
                f'The compiled engine cannot run this model, because {reason}. Use engine="auto".'
            )
    return framework.own_engine(source, sample, settings), reason
