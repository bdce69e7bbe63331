"""What can be said of a training function before it runs, which is little."""

import copy
import functools
import inspect
from collections.abc import Callable
from typing import Any

from foldwise.data.preprocessing.preparation import InputSpec
from foldwise.engines.protocol import Engine, Job, Settings, Untranslatable
from foldwise.engines.seeding import declared_parameters
from foldwise.engines.source import ModelSource
from foldwise.models.custom import SUPPLIED


def input_spec(model: Any) -> InputSpec:
    """The function prepares its rows itself."""
    return InputSpec("raw", accepts_nan=True, images="bytes", accepts_sparse=True, takes_y_as_given=True)


def predicts(model: Any) -> None:
    """Its loss is out of sight."""


def split_frozen(source: ModelSource, sample: Job, settings: Settings) -> None:
    """Nothing is run once for all fits."""


def compiled_engine(source: ModelSource, sample: Job, settings: Settings) -> Engine:
    """There is none."""
    raise Untranslatable("it is trained by its own code")


def export(model: Any, trained: Any) -> Any:
    """A copy of what the function returned, or the thing itself if it cannot be copied."""
    try:
        return copy.deepcopy(trained.model)
    except (TypeError, RuntimeError):
        return trained.model


def asked_for(train: Callable[..., Any]) -> set[str]:
    """Those of `SUPPLIED` that the function declares, after X and y, and that no `partial` has settled."""
    if not (declared := declared_parameters(train)):
        return set()
    settled = train.keywords if isinstance(train, functools.partial) else {}
    return declared.intersection(SUPPLIED) - {*settled, *list(inspect.signature(train).parameters)[:2]}


def describe(train: Callable[..., Any]) -> str:
    """The function's name, with the short settings of a `partial`."""
    if not isinstance(train, functools.partial):
        return f"the function {getattr(train, '__name__', type(train).__name__)}"
    plain = {name: v for name, v in train.keywords.items() if isinstance(v, int | float | str | tuple | None)}
    settings = ", ".join(f"{name}={value!r}" for name, value in plain.items() if len(repr(value)) <= 40)
    return describe(train.func) + (f" ({settings})" if settings else "")
