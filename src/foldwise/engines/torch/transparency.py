"""Whether one call of a module shows all that it will ever do.

Tracing, stacking and caching all rest on that. Hooks, counters and Python's own randomness break it.
"""

import inspect
import random
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.optim import optimizer as optimizers

from foldwise.engines.torch.describing import attributes_of, layout_of
from foldwise.engines.torch.learner import Learner

_PURE_PACKAGES = ("torch", "math", "builtins", "functools", "operator", "itertools", "typing")


def find_hook(learner: Learner) -> str | None:
    """What has a hook, if anything does."""
    loss = learner.objective.loss
    modules = [*learner.module.modules(), *(loss.modules() if isinstance(loss, nn.Module) else ())]
    holders = {type(holder).__name__: holder for holder in [*modules, learner.optimizer] if _has_hook(holder)}
    if _has_hook(nn.modules.module) or _has_hook(optimizers):
        return "torch itself"
    if any(p._backward_hooks or p._post_accumulate_grad_hooks for p in learner.parameters):
        return "a parameter"
    return next(iter(holders), None)


def _has_hook(holder: Any) -> bool:
    return any(
        hooks
        for name, hooks in vars(holder).items()
        if name.endswith("_hooks") and "state_dict" not in name and isinstance(hooks, dict)
    )


def find_hidden_state(module: nn.Module) -> str | None:
    """The name of something that the user's code can reach, and that could change between calls."""
    written = [part for part in module.modules() if not _is_pure(type(part))]
    values = [item for part in written for item in attributes_of(part).items()]
    values += [("forward", type(part).forward) for part in written]
    kinds = {kind for part in written for kind in type(part).__mro__ if not _is_pure(kind)}
    members = {name: member for kind in kinds for name, member in vars(kind).items()}
    return next(_suspects(values, members, set()), None)


def _suspects(values: list[tuple[str, Any]], members: dict[str, Any], seen: set[int]) -> Iterator[str]:
    for name, value in values:
        if id(value) in seen or isinstance(value, str | int | float | None | np.generic | torch.dtype):
            continue
        seen.add(id(value))
        value = getattr(value, "__func__", value.fget if isinstance(value, property) else value)
        if isinstance(value, tuple | list):
            yield from _suspects([(name, item) for item in value], members, seen)
        elif isinstance(value, dict):
            yield from _suspects([(name, item) for item in value.values()], members, seen)
        elif inspect.isfunction(value) and not _is_pure(value):
            yield from _suspects(_reached_by(value, members), members, seen)
        elif not (isinstance(value, type | torch.device) or _is_pure(value)):
            yield name


def _reached_by(function: Callable[..., Any], members: dict[str, Any]) -> list[tuple[str, Any]]:
    """Its variables from outside, and the methods it may call. Lists out there could be counters."""
    variables = inspect.getclosurevars(function)
    outside = [*variables.nonlocals.items(), *variables.globals.items()]
    methods = [(name, members[name]) for name in function.__code__.co_names if name in members]
    return methods + [(name, object() if isinstance(v, list | dict) else v) for name, v in outside]


def _is_pure(value: Any) -> bool:
    if inspect.ismodule(value):
        return value.__name__.split(".")[0] in _PURE_PACKAGES
    home = getattr(value, "__module__", None) if inspect.isroutine(value) or isinstance(value, type) else None
    return (home or "").split(".")[0] in _PURE_PACKAGES


def python_state(module: nn.Module) -> tuple[Any, ...]:
    """What a call could change outside of torch. Compare it before and after."""
    _, key, *position = np.random.get_state()
    buffers = [id(buffer) for buffer in module.buffers()]
    return layout_of(module), buffers, random.getstate(), np.asarray(key).tobytes(), position
