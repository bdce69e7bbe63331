"""Copying and pickling a model together with its hooks, closures and optimiser, which torch leaves out."""

import copy
import functools
import io
import operator
import types
from collections import deque
from typing import Any

import cloudpickle
import numpy as np
import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from foldwise.engines.closures import (
    PLAIN,
    enclosed,
    globals_used,
    is_installed,
    own_globals,
    reached_from,
    variables_read,
)
from foldwise.engines.torch.environment import global_hooks
from foldwise.engines.torch.optimizers import has_replaced_step
from foldwise.engines.torch.references import reachable, reaches
from foldwise.errors import InputError
from foldwise.models.torch import Torch

MOST_ITEMS = 1 << 16
"""A larger container or array counts as data, which all the copies share."""
_TENSOR_HOOKS = {
    "_backward_hooks": Tensor.register_hook,
    "_post_accumulate_grad_hooks": Tensor.register_post_accumulate_grad_hook,
}


def private_copy(model: Torch) -> Torch:
    """A copy that can be trained without any effect on the user's objects."""
    if isinstance(model.module, nn.Module):
        _refuse_uncopyable(model)
    try:
        return Copier().copy(model)
    except (TypeError, RuntimeError) as error:
        raise InputError(
            f"Each fit needs its own copy of the model, but it cannot be copied ({error}). "
            "Keep files, locks and the like outside the module and its hooks."
        ) from error


def _refuse_uncopyable(model: Torch) -> None:
    if any(isinstance(part, torch.jit.ScriptModule) for part in model.module.modules()):
        raise InputError("A TorchScript module cannot be copied for each fit. Pass the plain module.")
    given = model.optimizer, model.scheduler
    kinds = [each if isinstance(each, type) else type(each) for each in given if each is not None]
    shared = [*global_hooks(), *reached_from(kinds)]
    if shared and reaches(shared, model.module):
        raise InputError(
            "A global hook, or a method of the optimiser or scheduler, refers to your module, so it would "
            "not act on a fit's copy. Have it use its arguments, or the optimiser's param_groups."
        )


class Copier:
    """Makes one deep copy, in which functions refer to the copied objects and keep their own state.

    `copy.deepcopy` shares functions, so a copied hook would go on acting on the original module.
    """

    def __init__(self, shared: Any = None) -> None:
        """What can be reached from `shared` is not copied."""
        kept = list(reachable(shared))
        self.memo: dict[Any, Any] = {id(each): each for each in kept if not isinstance(each, PLAIN)}
        self._originals = self.memo[id(self.memo)] = []  # Here deepcopy lists what it has copied.
        self._copies: set[int] = set()
        self._functions: dict[Any, Any] = {f: f for f in kept if isinstance(f, types.FunctionType)}
        self._cells = {id(cell): cell for f in self._functions for cell in f.__closure__ or ()}

    def copy(self, root: Any) -> Any:
        """The copy of `root`. Call it once."""
        self._shared_ids = _shared_ids(root)
        result = self._function(self._deep_copy(root))
        for original in self._originals:  # It grows meanwhile.
            self._complete(original, self.memo[id(original)])
        return result

    def _deep_copy(self, root: Any) -> Any:
        """`copy.deepcopy`, with help for the objects that it gets wrong."""
        optimizers = []
        for value in reachable(root):
            if id(value) in self.memo:
                continue
            if isinstance(value, Tensor) and not value.is_leaf:  # As weight_norm leaves. deepcopy refuses it.
                self._remember(value, value.detach().clone())
            elif isinstance(value, Optimizer):  # Its own way of copying drops hooks and other attributes.
                optimizers.append((value, self._remember(value, object.__new__(type(value)))))
        for optimizer, copied in optimizers:
            vars(copied).update(copy.deepcopy(_attributes(optimizer), self.memo))
        return copy.deepcopy(root, self.memo)

    def _remember(self, original: Any, copied: Any) -> Any:
        self.memo[id(original)] = copied
        self._originals.append(original)
        return copied

    def _complete(self, original: Any, copied: Any) -> None:
        """Add what deepcopy left out, and replace the functions that it shared."""
        if isinstance(copied, Tensor):
            if isinstance(copied, nn.Parameter):
                vars(copied).update(
                    {name: self._replacement(value) for name, value in vars(original).items()}
                )
            for name, register in _TENSOR_HOOKS.items():
                for hook in (getattr(original, name) or {}).values() if copied.requires_grad else ():
                    register(copied, self._replacement(hook, is_hook=True))
        elif isinstance(copied, functools.partial):
            arguments = tuple(map(self._function, copied.args))
            copied.__setstate__((self._function(copied.func), arguments, copied.keywords, vars(copied)))  # type: ignore[attr-defined]
        elif isinstance(copied, list):
            copied[:] = map(self._function, copied)
        elif isinstance(
            held := copied if isinstance(copied, dict) else getattr(copied, "__dict__", None), dict
        ):
            for key in [key for key, value in held.items() if isinstance(value, types.FunctionType)]:
                held[key] = self._function(held[key])

    def _replacement(self, value: Any, is_hook: bool = False) -> Any:
        """What a copied function finds in place of `value`."""
        if isinstance(value, types.FunctionType):
            return self._function(value)
        if isinstance(value, PLAIN | type | types.ModuleType):
            return value
        found = list(reachable(value))
        self._refuse_aliases([each for each in found if type(each) is Tensor and id(each) not in self.memo])
        is_tied = any(id(each) in self.memo and getattr(each, "grad_fn", None) is None for each in found)
        if isinstance(value, tuple):
            owned = [self._replacement(item) for item in value]
            return getattr(value, "_make", tuple)(owned) if any(map(operator.is_not, owned, value)) else value
        if is_tied and isinstance(value, types.BuiltinMethodType):
            return getattr(self._replacement(value.__self__), value.__name__)
        is_private = is_tied or is_hook or (id(value) not in self._shared_ids and _is_state(value))
        return self._deep_copy(value) if is_private else value

    def _refuse_aliases(self, tensors: list[Tensor]) -> None:
        weights = (each for each in self._originals if type(each) is nn.Parameter)
        if tensors and not _addresses(tensors).isdisjoint(_addresses(weights)):
            raise InputError(
                "A hook or function of the model holds a view of a weight, such as weight.data, which cannot "
                "follow the weight into each fit's copy. Hold the parameter, and take the view at each call."
            )

    def _function(self, function: Any) -> Any:
        """A copy of a function that refers to a copied object or keeps state. Anything else, unchanged."""
        if not isinstance(function, types.FunctionType):
            return function
        if function in self._functions:
            return self._functions[function]
        found = list(reachable(function))
        self._copies.update(id(self.memo[id(each)]) for each in self._originals[len(self._copies) :])
        if any(id(each) in self._copies for each in found):  # The copy made its own, as under torch.compile.
            return function
        is_local = function.__closure__ and not is_installed(function)
        if not (is_local or any(id(each) in self.memo or _is_state(each) for each in found)):
            return function
        # Functions that share a variable, such as a count of steps, go on sharing its copy.
        originals = function.__closure__ or ()
        cells = tuple(self._cells.setdefault(id(cell), types.CellType()) for cell in originals)
        scope = dict(function.__globals__)
        copied = types.FunctionType(function.__code__, scope, function.__name__, None, cells)
        self._functions[function] = self._functions[copied] = copied
        for place, value in enclosed(function).items():
            cells[place].cell_contents = self._replacement(value)
        scope.update({name: self._replacement(value) for name, value in own_globals(function).items()})
        copied.__defaults__ = function.__defaults__ and tuple(map(self._replacement, function.__defaults__))
        copied.__kwdefaults__ = {
            name: self._replacement(v) for name, v in (function.__kwdefaults__ or {}).items()
        }
        vars(copied).update(vars(function))
        copied.__module__, copied.__qualname__ = function.__module__, function.__qualname__
        return copied


def _shared_ids(root: Any) -> set[int]:
    """The ids of what is not copied: logs that functions only add to, and what methods use."""
    found = list(reachable(root))
    functions = [each for each in found if isinstance(each, types.FunctionType) and not is_installed(each)]
    taken = {id(value) for f in functions for value in (*enclosed(f).values(), *globals_used(f).values())}
    read = {id(value) for function in functions for value in variables_read(function).values()}
    return (taken - read) | {id(value) for value in reached_from({type(each) for each in found})}


def _is_state(value: Any) -> bool:
    """Whether a function could keep in it what must not pass from one fit to the next, such as an average."""
    stateless = PLAIN | type | tuple | types.ModuleType | types.FunctionType | types.BuiltinFunctionType
    return not isinstance(value, stateless) and all(map(_is_copyable, reachable(value)))


def _is_copyable(value: Any) -> bool:
    """False for files, loggers and the like, and for data, which is not worth copying."""
    if isinstance(value, dict | list | tuple | set | deque):
        return len(value) <= MOST_ITEMS
    if isinstance(value, np.ndarray):
        return value.size <= MOST_ITEMS
    kinds = Tensor, nn.Module, Optimizer, torch.Generator, np.random.Generator, types.SimpleNamespace
    return isinstance(value, (*kinds, np.generic)) or callable(value) or not is_installed(type(value))


def _addresses(tensors: Any) -> set[int]:
    dense = (tensor for tensor in tensors if not tensor.is_sparse and tensor.numel())
    return {tensor.untyped_storage().data_ptr() for tensor in dense}


def _attributes(optimizer: Optimizer) -> dict[str, Any]:
    """The optimiser's attributes without `step`, which a scheduler ties to the original."""
    if has_replaced_step(optimizer):
        raise InputError("The optimiser's step was replaced. Pass a function that makes the optimiser.")
    return {name: value for name, value in vars(optimizer).items() if name != "step"}


def pickled(value: Any) -> bytes:
    """A pickle that keeps the hooks of optimisers and parameters."""
    _Pickler(file := io.BytesIO()).dump(value)
    return file.getvalue()


class _Pickler(cloudpickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, Optimizer):
            return object.__new__, (type(value),), _attributes(value), None, None, _restore_optimizer
        if isinstance(value, nn.Parameter):
            hooks = {name: list(each.values()) for name in _TENSOR_HOOKS if (each := getattr(value, name))}
            if hooks:
                return nn.Parameter, (value.data,), (hooks, vars(value)), None, None, _restore_parameter
        return super().reducer_override(value)


def _restore_optimizer(optimizer: Optimizer, attributes: dict[str, Any]) -> None:
    vars(optimizer).update(attributes)
    optimizer._patch_step_function()  # The wrapper that calls the hooks.


def _restore_parameter(parameter: nn.Parameter, state: tuple[dict[str, list[Any]], dict[str, Any]]) -> None:
    hooks, attributes = state
    vars(parameter).update(attributes)
    for name, each in hooks.items():
        for hook in each:
            _TENSOR_HOOKS[name](parameter, hook)
