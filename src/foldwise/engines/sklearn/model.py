"""Reading an estimator: what it takes and predicts, what it is made of, and which rows each part gets."""

import functools
import types
from collections.abc import Iterator
from typing import Any, Literal

from sklearn import get_config
from sklearn.base import is_classifier, is_regressor
from sklearn.compose import ColumnTransformer
from sklearn.model_selection._search import BaseSearchCV
from sklearn.model_selection._split import GroupsConsumerMixin
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags
from sklearn.utils.metadata_routing import get_routing_for_object
from sklearn.utils.validation import has_fit_parameter

from foldwise.data.preprocessing.preparation import InputSpec
from foldwise.data.preprocessing.transformers import steps_of, takes_sparse
from foldwise.data.task import Predicts
from foldwise.engines.closures import is_installed, reached_from
from foldwise.errors import InputError

Steps = tuple[tuple[str, Any], ...]


def input_spec(model: Any) -> InputSpec:
    """An estimator that prepares its own input gets the rows as they came, and any other gets numbers."""
    sparse = takes_sparse(model)
    if any(isinstance(part, Pipeline | ColumnTransformer) for part in all_parts(model)):
        return InputSpec("raw", accepts_sparse=sparse)
    return InputSpec("numbers", accepts_nan=get_tags(model).input_tags.allow_nan, accepts_sparse=sparse)


def predicts(model: Any) -> Predicts:
    """What the estimator's type says about the task."""
    return "classes" if is_classifier(model) else "values" if is_regressor(model) else None


def refuse_pairwise(estimator: Any) -> None:
    """Refuse an estimator whose X has a column for each row, since folds split only the rows."""
    first = next(iter(steps_of(estimator)), None)
    if hasattr(first, "__sklearn_tags__") and get_tags(first).input_tags.pairwise:
        raise InputError(
            f"{type(first).__name__} takes a precomputed kernel or distances, with a column for each row, "
            "but folds split only the rows of X. Pass the features, and give the estimator its kernel or "
            "metric by name or as a function."
        )


def split_frozen(*_: Any) -> None:
    """None, since an estimator has no frozen body."""


def describe(model: Any) -> str:
    """The estimator's repr, on one line."""
    return " ".join(repr(model).split())


def fit_keyword(model: Any, name: Literal["sample_weight", "groups"]) -> str | None:
    """The keyword by which `fit` takes weights, if it can, or groups, if a splitter inside needs them."""
    if get_config()["enable_metadata_routing"]:
        routing = get_routing_for_object(model)
        if hasattr(routing, "route_params"):  # Its `fit` hands keywords to the parts that ask for them.
            return name if routing.consumes("fit", [name]) else None
    if isinstance(model, Pipeline):
        step, last = model.steps[-1]
        return (inner := fit_keyword(last, name)) and f"{step}__{inner}"
    if name == "groups":
        return name if isinstance(model, BaseSearchCV) and isinstance(model.cv, GroupsConsumerMixin) else None
    if isinstance(model, BaseSearchCV):
        return fit_keyword(model.estimator, name)
    return name if has_fit_parameter(model, name) or is_keras_wrapper(model) else None


def has_base(value: Any, *names: str) -> bool:
    """`isinstance` for "package.Class", without importing the package."""
    bases = (f"{base.__module__.partition('.')[0]}.{base.__name__}" for base in type(value).__mro__)
    return any(base in names for base in bases)


def is_estimator(value: Any) -> bool:
    """Whether it is an estimator, even one that does not derive from scikit-learn's classes."""
    return hasattr(type(value), "get_params") and hasattr(type(value), "fit")


def is_skorch_net(part: Any) -> bool:
    return has_base(part, "skorch.NeuralNet")


def is_keras_wrapper(part: Any) -> bool:
    return has_base(part, "keras.SKLBase")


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
            for name, step, columns in part.transformers if isinstance(part, ColumnTransformer) else ():
                waiting.append((step, (*before, (name, ColumnTransformer([(name, "passthrough", columns)])))))
            waiting += [(inner, before) for inner in _contents(part)]
        if through_code:
            code = part if isinstance(part, type | types.FunctionType) else type(part)
            waiting += [(outside, before) for outside in reached_from([code])]


def all_parts(model: Any, through_code: bool = False) -> list[Any]:
    """The parts that `placed_parts` gives, without their places."""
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
    """The estimator at the end of any Pipelines, or else the model itself."""
    return last_step(model[-1]) if isinstance(model, Pipeline) else model


def final_estimator(model: Any) -> Any:
    """The part whose predictions a Pipeline, search or other thin wrapper hands on, fitted if it is."""
    model = last_step(model)
    names = "best_estimator_ final_estimator_ regressor_ estimator_ regressor estimator".split()  # noqa: SIM905
    inner = (vars(model).get(name) for name in names)
    return next((final_estimator(part) for part in inner if is_estimator(part)), model)
