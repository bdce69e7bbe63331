"""Finding the engine for a model."""

import importlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from foldwise.data.preparation import Appetite
from foldwise.data.target import Target
from foldwise.data.task import Predicts
from foldwise.engines.frozen import Body, FrozenEngine, for_head, run_body
from foldwise.engines.protocol import Engine, Job, Predictor, Settings
from foldwise.engines.seeding import call_with, seeded
from foldwise.errors import InputError, require_choice, require_count

# Going by the names of a model's base classes spares importing frameworks that are not in use.
_FRAMEWORKS = {
    "foldwise.models.builtin.BuiltIn": "builtin",
    "keras.src.models.model.Model": "keras",  # On the torch backend it is a torch module too.
    "foldwise.models.torch.Torch": "torch",
    "torch.nn.modules.module.Module": "torch",
    "sklearn.base.BaseEstimator": "sklearn",
}


class Untranslatable(Exception):
    """The compiled engine cannot train exactly this model. The message completes "..., because"."""


@dataclass(frozen=True, eq=False)
class ModelSource:
    """The user's model, or the function that builds it."""

    example: Any
    """To look at only. It may be the user's own object."""
    builder: Callable[..., Any] | None = None

    def for_job(self, job: Job) -> Any:
        """A newly built model, or else the user's own, which the caller must copy before training it."""
        if self.builder is None:
            return self.example
        return build(self.builder, job.data.inputs.shape, job.data.target, job.fit.seed)


class Framework(Protocol):
    """A module of `foldwise.engines` that knows one family of models."""

    def appetite(self, model: Any) -> Appetite: ...

    def predicts(self, model: Any) -> Predicts: ...

    def check(self, source: ModelSource, sample: Job, settings: Settings) -> None:
        """Raise InputError for whatever is wrong whichever engine runs it."""

    def split_frozen(
        self, source: ModelSource, sample: Job, settings: Settings
    ) -> tuple[Body, ModelSource] | None:
        """The model's frozen beginning, if it has one, and the rest as a model of the same family."""

    def compiled_engine(self, source: ModelSource, sample: Job, settings: Settings) -> Engine:
        """Or raise Untranslatable."""

    def own_engine(self, source: ModelSource, sample: Job, settings: Settings) -> Engine: ...

    def export(self, model: Any, trained: Predictor) -> Any:
        """A copy of the user's `model`, holding the weights that a fit ended with on any engine."""


def build(builder: Callable[..., Any], input_shape: Any, target: Target, seed: int) -> Any:
    with seeded(seed):
        return call_with(builder, input_shape=input_shape, n_outputs=target.n_outputs, task=target.task)


def framework_of(model: Any) -> Framework | None:
    bases = {f"{base.__module__}.{base.__qualname__}" for base in type(model).__mro__}
    name = next((name for base, name in _FRAMEWORKS.items() if base in bases), None)
    return None if name is None else importlib.import_module(f"foldwise.engines.{name}")


def check_settings(settings: Settings) -> None:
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
    framework.check(source, sample, settings)
    inputs = sample.data.inputs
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
