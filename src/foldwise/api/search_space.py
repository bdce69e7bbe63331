"""A space of settings becomes candidates, and each candidate a model with its training settings."""

import dataclasses
import functools
import inspect
from collections.abc import Mapping, Sequence
from math import prod
from typing import Any

import numpy as np

from foldwise.api.config import suggestion
from foldwise.engines.frameworks import framework_of
from foldwise.errors import InputError, require_count
from foldwise.models.builtin import BuiltIn
from foldwise.models.custom import SUPPLIED, Custom
from foldwise.models.lightning import Lightning

TRAINING_SETTINGS = ("epochs", "batch_size", "patience")
FROM_THE_DATA = ("input_shape", "n_outputs", "task")
MOST_CANDIDATES = 10_000

Params = dict[str, Any]
Space = Mapping[str, Any] | Sequence[Mapping[str, Any]]


def candidates_in(space: Space, n_candidates: int | None, seed: int) -> list[Params]:
    """Every combination, or `n_candidates` random ones."""
    from sklearn.model_selection import ParameterGrid, ParameterSampler

    grids = _grids(space)
    drawn = [name for grid in grids for name, values in grid.items() if hasattr(values, "rvs")]
    if n_candidates is not None:
        require_count("n_candidates", n_candidates)
    elif drawn:
        raise InputError(
            f"{drawn[0]} is a distribution. Say how many to draw with n_candidates (--candidates)."
        )
    count = min(
        n_candidates or np.inf, np.inf if drawn else sum(prod(map(len, grid.values())) for grid in grids)
    )
    if count > MOST_CANDIDATES:
        raise InputError(
            f"That would be {count:,} candidates, and the limit is {MOST_CANDIDATES:,}. "
            "Draw fewer at random, with n_candidates (--candidates)."
        )
    require_count("seed", seed, least=0)
    found = (
        ParameterSampler(grids, count, random_state=seed % 2**32) if n_candidates else ParameterGrid(grids)
    )
    names = dict.fromkeys(name for grid in grids for name in grid)
    return [{name: _plain(params[name]) for name in names if name in params} for params in found]


def _grids(space: Space) -> list[Params]:
    grids = [space] if isinstance(space, Mapping) else space
    if (
        not isinstance(grids, Sequence)
        or not all(isinstance(grid, Mapping) for grid in grids)
        or not any(grids)
    ):
        raise InputError('space must be a dict such as {"dropout": [0, 0.2]}, or a list of such dicts.')
    for grid in grids:
        for name, values in grid.items():
            is_list = isinstance(values, Sequence) and not isinstance(values, str)
            is_list |= isinstance(values, np.ndarray) and values.ndim == 1
            if not (isinstance(name, str) and (hasattr(values, "rvs") or (is_list and len(values)))):
                raise InputError(
                    f"space gives {name!r} as {values!r}. Give each name a list of values to try, "
                    "or a scipy.stats distribution."
                )
    return [dict(grid) for grid in grids]


def _plain(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) else value


def realise(builder: Any, params: Params) -> tuple[Any, Params]:
    """A model or a function that builds one, and the training settings that the builder does not take."""
    declared, takes_any = _arguments_of(builder)
    settings = {name: params[name] for name in TRAINING_SETTINGS if name in params and name not in declared}
    own = {name: value for name, value in params.items() if name not in settings}
    for name in own:
        # A scikit-learn step's settings depend on the step, which the space may replace too.
        is_nested = "__" in name and name.partition("__")[0] in own
        if name in (SUPPLIED if isinstance(builder, Custom) else FROM_THE_DATA) or not (
            takes_any or is_nested or name in declared
        ):
            known = [*(each for each in declared if each not in FROM_THE_DATA), *TRAINING_SETTINGS]
            raise InputError(
                f"{name!r} is not a setting that can be searched here.{suggestion(name, known)} "
                f"Choose from {', '.join(dict.fromkeys(known))}."
            )
    return _configured(builder, own), settings


def _arguments_of(builder: Any) -> tuple[list[str], bool]:
    """The names that it declares, and whether it takes others too."""
    if _is_estimator(builder):
        return list(builder.get_params()), False
    if isinstance(builder, Custom):
        named, takes_any = _arguments_of(builder.train)
        return [name for name in named[2:] if name not in SUPPLIED], takes_any
    if isinstance(builder, Lightning) and framework_of(builder.module) is None:
        named, takes_any = _arguments_of(builder.module)
        return [*named, "trainer"], takes_any
    if framework_of(builder) is not None:
        fields = dataclasses.fields(builder) if dataclasses.is_dataclass(builder) else ()
        return [field.name for field in fields], False
    if not callable(builder):
        raise InputError(f"builder must be a model, or a function that builds one, not {builder!r}.")
    parameters = inspect.signature(builder).parameters.values()
    named = [each.name for each in parameters if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY)]
    return named, any(each.kind is each.VAR_KEYWORD for each in parameters)


def _is_estimator(builder: Any) -> bool:
    return framework_of(builder) is not None and hasattr(builder, "get_params")


def _configured(builder: Any, params: Params) -> Any:
    if _is_estimator(builder):
        from sklearn.base import clone

        try:
            return clone(builder).set_params(**clone(params, safe=False))
        except ValueError as error:
            raise InputError(str(error)) from error
    if isinstance(builder, Custom):
        return Custom(functools.partial(builder.train, **params))
    if isinstance(builder, Lightning) and framework_of(builder.module) is None:
        own = {name: value for name, value in params.items() if name != "trainer"}
        return Lightning(_configured(builder.module, own), {**builder.trainer, **params.get("trainer", {})})
    if framework_of(builder) is not None:
        return dataclasses.replace(builder, **params) if params else builder
    signature = inspect.signature(builder)
    try:
        signature.bind(**params, **{name: None for name in FROM_THE_DATA if name in signature.parameters})
    except TypeError as error:
        raise InputError(
            f"The builder cannot be called: {error}. Add it to space, or give it a default."
        ) from None
    if isinstance(builder, type) and (issubclass(builder, BuiltIn) or hasattr(builder, "get_params")):
        return builder(**params)
    return functools.partial(builder, **params)
