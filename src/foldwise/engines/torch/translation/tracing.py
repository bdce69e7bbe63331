"""The operations of one real call of a module.

Unlike torch.fx, this sees true shapes and modes, freezes nothing, and touches no other thread.
"""

import inspect
import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from foldwise.engines.closures import instructions
from foldwise.engines.protocol import Untranslatable
from foldwise.engines.torch.calls import main_tensor
from foldwise.engines.torch.copying import global_hooks
from foldwise.engines.torch.identity import attributes_of, module_fingerprint
from foldwise.engines.torch.model import Learner

QUERIES = frozenset(
    [Tensor.size, Tensor.dim, Tensor.numel, Tensor.__len__]
    + [getattr(Tensor, name).__get__ for name in ("shape", "ndim", "dtype")]
)
"""Questions about a tensor that do not look at its values."""


@dataclass(frozen=True, eq=False)
class Step:
    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    """After the input."""
    options: dict[str, Any]
    shape: tuple[int, ...]
    """Of a row of the output."""


def name_of(function: Callable[..., Any]) -> str:
    name = getattr(function, "__name__", repr(function))
    return getattr(function, "__self__").__name__ if name == "__get__" else name.strip("_")  # noqa: B009


class _Chain(TorchFunctionMode):
    """Notes the first obstacle and carries on, since the module could catch an exception."""

    def __init__(self, batch: Tensor, counters: Sequence[Tensor], is_known: Callable[[Any], bool]) -> None:
        super().__init__()
        self.latest, self._rows, self._is_known = batch, len(batch), is_known
        self._counters = {id(counter) for counter in counters}
        self.steps: list[Step] = []
        self.obstacle: str | None = None

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if func in QUERIES or self.obstacle or (func is Tensor.add_ and id(args[0]) in self._counters):
            return result
        if not self._is_known(func):
            self.obstacle = f"the module uses {name_of(func)}"
        elif not args or args[0] is not self.latest or not torch.is_grad_enabled():
            self.obstacle = "the module is not one plain chain of layers"
        elif not isinstance(result, Tensor) or result.shape[:1] != (self._rows,):
            self.obstacle = f"{name_of(func)} does not give one result for each row"
        elif result.dtype not in (torch.float32, self.latest.dtype):
            self.obstacle = f"the module computes in {result.dtype}"
        else:
            self.steps.append(Step(func, args[1:], kwargs or {}, tuple(result.shape[1:]) or (1,)))
            self.latest = result
        return result


def trace(learner: Learner, batch: Tensor, training: bool, is_known: Callable[[Any], bool]) -> list[Step]:
    """The module's buffers are left as they were."""
    module = learner.module
    before = {name: buffer.clone() for name, buffer in module.named_buffers()}
    counters = [buffer for name, buffer in module.named_buffers() if name.endswith("num_batches_tracked")]
    learner.set_training(training)
    with _Chain(batch, counters, is_known) as chain:
        returned = module(batch)
    for name, buffer in module.named_buffers():
        buffer.data.copy_(before[name])
    if chain.obstacle or main_tensor(returned) is not chain.latest:
        raise Untranslatable(chain.obstacle or "the module is not one plain chain of layers")
    return chain.steps


_PURE_PACKAGES = ("torch", "math", "builtins", "functools", "operator", "typing")
_CONSTANTS = str | int | float | None | type | np.generic | torch.dtype | torch.device
_UNSTEADY = ("STORE_GLOBAL", "STORE_ATTR", "IMPORT_NAME")
_CHANGING = object()

Named = list[tuple[str, Any]]


def find_hook(learner: Learner) -> str | None:
    """What has a hook, if anything does."""
    loss = learner.objective.loss
    modules = [*learner.module.modules(), *(loss.modules() if isinstance(loss, nn.Module) else ())]
    holders = {type(holder).__name__: holder for holder in [*modules, learner.optimizer] if _has_hook(holder)}
    if global_hooks():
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
    kinds = {kind for part in written for kind in type(part).__mro__ if not _is_pure(kind)}
    members = [member for kind in kinds for member in vars(kind).items()]
    values = [item for part in written for item in attributes_of(part).items()]
    values += [(name, member) for name, member in members if name in ("forward", "__call__", "train")]
    return next(_suspects(values, members, set()), None)


def _suspects(values: Named, members: Named, seen: set[int]) -> Iterator[str]:
    for name, value in values:
        value = getattr(value, "__func__", value.fget if isinstance(value, property) else value)
        if isinstance(value, tuple | list | dict):
            items = value.values() if isinstance(value, dict) else value
            yield from _suspects([(name, item) for item in items], members, seen)
        elif inspect.isfunction(value) and not _is_pure(value):
            if id(value) not in seen:
                seen.add(id(value))
                yield from _suspects(_reached_by(value, members), members, seen)
        elif not (isinstance(value, _CONSTANTS) or _is_pure(value)):
            yield name


def _reached_by(function: Any, members: Named) -> Named:
    """Its variables from outside, the methods it may call, and whatever it sets or imports."""
    outside, reached = dict(inspect.getclosurevars(function).nonlocals), []
    for operation, name in instructions(function.__code__):
        if operation == "LOAD_GLOBAL" and name in function.__globals__:
            outside[name] = function.__globals__[name]
        elif operation in ("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR"):
            reached += [member for member in members if member[0] == name]
        elif operation in _UNSTEADY or (operation == "STORE_DEREF" and name in outside):
            reached.append((name, _CHANGING))
    # A list out there is shared with other code, which may change it.
    return reached + [(name, _CHANGING if isinstance(v, list | dict) else v) for name, v in outside.items()]


def _is_pure(value: Any) -> bool:
    if inspect.ismodule(value):
        return value.__name__.split(".")[0] in _PURE_PACKAGES
    home = getattr(value, "__module__", None) if inspect.isroutine(value) or isinstance(value, type) else None
    return (home or "").split(".")[0] in _PURE_PACKAGES


def python_state(module: nn.Module) -> tuple[Any, ...]:
    """What a call could change outside of torch. Compare it before and after."""
    _, key, *position = np.random.get_state()
    buffers = [id(buffer) for buffer in module.buffers()]
    return module_fingerprint(module), buffers, random.getstate(), np.asarray(key).tobytes(), position
