"""Finding what a module does besides computing with its tensors: hooks, and state in Python.

Translating, stacking and caching all replace real calls of the module, and would lose those effects.
"""

import functools
import inspect
import itertools
import random
from collections.abc import Container, Iterable, Iterator
from typing import Any

import numpy as np
import torch
from torch import nn

from foldwise.engines.closures import instructions
from foldwise.engines.torch.environment import global_hooks
from foldwise.engines.torch.identity import attributes_of, module_fingerprint
from foldwise.engines.torch.model import Learner
from foldwise.engines.torch.optimizers import has_replaced_step

_PURE_PACKAGES = ("torch", "math", "builtins", "functools", "operator", "typing")
_CONSTANTS = str | int | float | None | type | np.generic | torch.dtype | torch.device
_UNSTEADY = ("STORE_GLOBAL", "STORE_ATTR", "IMPORT_NAME")
_INDIRECT = {"getattr", "vars", "__dict__", "__getattribute__", "attrgetter"}
_CHANGING = object()

Named = list[tuple[str, Any]]


def find_hook(learner: Learner, harmless: tuple[type, ...] = ()) -> str | None:
    """The name of something that has a hook, if anything does. A replaced `step` counts as one."""
    loss = learner.objective.loss
    modules = [*learner.module.modules(), *(loss.modules() if isinstance(loss, nn.Module) else ())]
    holders = {
        type(holder).__name__: holder
        for holder in [*modules, learner.optimizer]
        if _has_hook(holder, harmless)
    }
    if global_hooks():
        return "torch itself"
    if has_replaced_step(learner.optimizer):
        return "the optimiser's step"
    if any(p._backward_hooks or p._post_accumulate_grad_hooks for p in learner.parameters):
        return "a parameter"
    return next(iter(holders), None)


def _has_hook(holder: Any, harmless: tuple[type, ...]) -> bool:
    return any(
        type(hook) not in harmless
        for name, hooks in vars(holder).items()
        if name.endswith("_hooks") and "state_dict" not in name and isinstance(hooks, dict)
        for hook in hooks.values()
    )


def find_hidden_state(
    module: nn.Module, harmless: Iterable[Any] = (), unread: Container[str] = ()
) -> str | None:
    """The name of something that the user's code can reach, and that could change between calls."""
    known = set(map(id, harmless))
    suspects = _suspects(*_code_of(module), set())
    return next((name for name, value in suspects if id(value) not in known and name not in unread), None)


def drop_unread_attributes(module: nn.Module) -> set[str]:
    """Delete what a call only stores on `self` for show, such as attention weights, and give the names."""
    functions: set[Any] = set()
    if not any(value is _CHANGING for _, value in list(_suspects(*_code_of(module), functions))):
        return set()
    stored, used = set(), set(vars(nn.Module()))
    for function in functions:
        for before, (operation, name) in itertools.pairwise(instructions(function.__code__)):
            is_on_self = "LOAD_FAST" in before[0] and np.ravel(before[1])[-1] == "self"
            if operation == "STORE_ATTR" and is_on_self:
                stored.add(name)
            elif "FAST" not in operation and isinstance(name, str):
                used.add(name)
    if used & _INDIRECT:
        return set()
    for part in module.modules():
        # Torch's own code is not looked at, and may read any attribute of its layers.
        is_layer = any(_is_pure(kind) for kind in type(part).__mro__ if kind not in nn.Module.__mro__)
        used |= set(dir(part)) - (set() if is_layer else set(vars(part)))
    unread = stored - used
    for part, name in itertools.product(module.modules(), unread):
        vars(part).pop(name, None)
    return unread


def plain_tensors_of(module: nn.Module) -> dict[str, Any]:
    """The tensors and arrays that the parts which the user wrote hold as mere attributes, by name."""
    return {
        f"{path}.{name}".lstrip("."): value
        for path, part in module.named_modules()
        if not _is_pure(type(part))
        for name, value in attributes_of(part).items()
        if _is_plain(value)
    }


def _is_plain(value: Any) -> bool:
    if type(value) is np.ndarray:
        return value.dtype.kind in "bif" and value.flags.writeable and value.flags.c_contiguous
    is_dense = type(value) is torch.Tensor and value.layout == torch.strided and value.is_contiguous()
    return is_dense and value.is_cpu and not value.requires_grad and value.dtype != torch.bfloat16


def find_hidden_state_of_loss(loss: Any) -> str | None:
    """The same for a loss, which may also hold tensors, as a trace shows any change in those."""
    parts = (
        [loss.func, *loss.args, *loss.keywords.values()] if isinstance(loss, functools.partial) else [loss]
    )
    values, members = _code_of(loss) if isinstance(loss, nn.Module) else ([("the loss", parts)], [])
    suspects = _suspects(values, members, set())
    return next((name for name, value in suspects if not isinstance(value, torch.Tensor)), None)


def _code_of(module: nn.Module) -> tuple[Named, Named]:
    """The attributes and entry points of the parts that the user wrote, and their classes' members."""
    written = [part for part in module.modules() if not _is_pure(type(part))]
    kinds = {kind for part in written for kind in type(part).__mro__ if not _is_pure(kind)}
    members = [member for kind in kinds for member in vars(kind).items()]
    values = [item for part in written for item in attributes_of(part).items()]
    values += [(name, member) for name, member in members if name in ("forward", "__call__", "train")]
    return values, members


def _suspects(values: Named, members: Named, seen: set[Any]) -> Iterator[tuple[str, Any]]:
    """The values that may change, among these and those that their functions use."""
    for name, value in values:
        value = getattr(value, "__func__", value.fget if isinstance(value, property) else value)
        if isinstance(value, tuple | list | dict):
            items = value.values() if isinstance(value, dict) else value
            yield from _suspects([(name, item) for item in items], members, seen)
        elif inspect.isfunction(value) and not _is_pure(value):
            if value not in seen:
                seen.add(value)
                yield from _suspects(_reached_by(value, members), members, seen)
        elif not (isinstance(value, _CONSTANTS) or _is_pure(value)):
            yield name, value


def _reached_by(function: Any, members: Named) -> Named:
    """A function's variables from outside, the methods it may call, and whatever it sets or imports."""
    outside, reached = dict(inspect.getclosurevars(function).nonlocals), []
    for operation, name in instructions(function.__code__):
        if operation == "LOAD_GLOBAL" and name in function.__globals__:
            outside[name] = function.__globals__[name]
        elif operation in ("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR"):
            reached += [member for member in members if member[0] == name]
        elif operation in _UNSTEADY or (operation == "STORE_DEREF" and name in outside):
            reached.append((name, _CHANGING))
    if "random" not in {name for _, name in instructions(function.__code__)}:
        outside = {name: value for name, value in outside.items() if value is not np}
    # A list out there is shared with other code, which may change it.
    return reached + [(name, _CHANGING if isinstance(v, list | dict) else v) for name, v in outside.items()]


def _is_pure(value: Any) -> bool:
    """Whether it is a module, class or function of a package that keeps no state."""
    if inspect.ismodule(value):
        return value.__name__.split(".")[0] in _PURE_PACKAGES
    home = getattr(value, "__module__", None) if inspect.isroutine(value) or isinstance(value, type) else None
    return (home or "").split(".")[0] in _PURE_PACKAGES


def python_state(module: nn.Module) -> tuple[Any, ...]:
    """A snapshot of what a call could change outside torch, to compare before and after."""
    _, key, *position = np.random.get_state()
    buffers = [id(buffer) for buffer in module.buffers()]
    return module_fingerprint(module), buffers, random.getstate(), np.asarray(key).tobytes(), position
