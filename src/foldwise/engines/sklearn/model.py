"""Looking inside an estimator: what it is made of, and which rows each part is fitted on."""

import functools
import types
from collections.abc import Iterator
from typing import Any

from sklearn.base import is_classifier, is_regressor
from sklearn.pipeline import Pipeline

from foldwise.data.task import Predicts
from foldwise.engines.closures import is_installed, reached_from

Steps = tuple[tuple[str, Any], ...]


def has_base(value: Any, *names: str) -> bool:
    """`isinstance` for "package.Class", without importing the package."""
    bases = (f"{base.__module__.partition('.')[0]}.{base.__name__}" for base in type(value).__mro__)
    return any(base in names for base in bases)


def is_estimator(value: Any) -> bool:
    return hasattr(type(value), "get_params") and hasattr(type(value), "fit")


def placed_parts(model: Any, through_code: bool = False) -> Iterator[tuple[Any, Steps]]:
    """The model and all in its settings, at any depth, each with the Pipeline steps that come before it.

    `through_code` adds what the user's functions and classes among them take from outside.
    """
    waiting: list[tuple[Any, Steps]] = [(model, ())]
    seen = set()
    for part, before in waiting:
        if id(part) in seen or isinstance(part, str | int | float | None):
            continue
        seen.add(id(part))
        yield part, before
        if isinstance(part, Pipeline):
            waiting += [(step, (*before, *part.steps[:place])) for place, (_, step) in enumerate(part.steps)]
        else:
            waiting += [(inner, before) for inner in _contents(part)]
        if through_code:
            code = part if isinstance(part, type | types.FunctionType) else type(part)
            waiting += [(outside, before) for outside in reached_from([code])]


def all_parts(model: Any, through_code: bool = False) -> list[Any]:
    return [part for part, _ in placed_parts(model, through_code)]


def _contents(part: Any) -> Any:
    if is_estimator(part):
        return part.get_params(deep=False).values()
    if isinstance(part, types.MethodType):
        return part.__self__, part.__func__
    if isinstance(part, functools.partial):
        return part.func, part.args, part.keywords
    if isinstance(part, types.FunctionType):
        return part.__defaults__, part.__kwdefaults__
    if isinstance(part, dict):
        return part.values()
    if isinstance(part, list | tuple):
        return part
    return () if is_installed(type(part)) else getattr(part, "__dict__", {}).values()


def parts_on_all_rows(model: Any) -> Iterator[Any]:
    """The parts whose `fit` gets the model's own training rows, in their order."""
    yield model
    if isinstance(model, Pipeline):
        for _, step in model.steps:
            yield from parts_on_all_rows(step)
            if hasattr(step, "fit_resample"):
                return


def last_step(model: Any) -> Any:
    return last_step(model[-1]) if isinstance(model, Pipeline) else model


def final_estimator(model: Any) -> Any:
    """The part whose predictions a Pipeline, search or other thin wrapper hands on, fitted if it is."""
    model = last_step(model)
    names = "best_estimator_ final_estimator_ regressor_ estimator_ regressor estimator".split()  # noqa: SIM905
    inner = (vars(model).get(name) for name in names)
    return next((final_estimator(part) for part in inner if is_estimator(part)), model)


def predicts(model: Any) -> Predicts:
    return "classes" if is_classifier(model) else "values" if is_regressor(model) else None
