"""Finding what an object holds or closes over."""

import functools
import types
from collections import deque
from collections.abc import Iterator
from typing import Any

from torch import nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from foldwise.engines.closures import enclosed, globals_used, is_installed
from foldwise.models.torch import Torch

PLAIN = str | int | float | None


def reaches(root: Any, module: nn.Module) -> bool:
    """Whether `root` refers, however indirectly, to the module or to one of its layers or tensors."""
    parts = {id(part) for part in (*module.modules(), *module.parameters(), *module.buffers())}
    return any(id(value) in parts for value in reachable(root))


def reachable(root: Any) -> Iterator[Any]:
    """`root` and all that it holds or closes over, short of the insides of libraries."""
    waiting, seen = [root], {id(root)}
    for value in waiting:
        yield value
        for held in _held_by(value):
            if not isinstance(held, PLAIN) and id(held) not in seen:
                seen.add(id(held))
                waiting.append(held)


def _held_by(value: Any) -> Any:
    match value:
        case dict():
            return [*value, *value.values()]
        case list() | tuple() | set() | deque():
            return value
        case types.FunctionType():
            defaults = value.__defaults__, value.__kwdefaults__
            return [*enclosed(value).values(), *own_globals(value).values(), *defaults]
        case types.MethodType() | types.BuiltinMethodType():
            return [value.__self__]
        case functools.partial():
            return value.func, value.args, value.keywords
        case type() | types.ModuleType():
            return ()
    is_open = isinstance(value, nn.Module | Optimizer | LRScheduler | Torch | types.SimpleNamespace)
    return getattr(value, "__dict__", {}).values() if is_open or not is_installed(type(value)) else ()


def own_globals(function: types.FunctionType) -> dict[str, Any]:
    """The global variables that a function uses, if the user wrote it."""
    return {} if is_installed(function) else globals_used(function)
