"""Catching a function that trains a model which lives outside it, and so outlives the fit."""

import functools
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from foldwise.data.features import as_array
from foldwise.engines.closures import (
    enclosed,
    globals_used,
    held_from,
    instructions,
    is_installed,
    rebound,
    variables_read,
)
from foldwise.engines.hashing import fingerprint
from foldwise.engines.pretrained import REMEDY
from foldwise.errors import InputError

SAMPLED_VALUES = 4096


class OutsideState:
    """The weights that a function can reach from outside itself, as they are before it runs."""

    def __init__(self, train: Callable[..., Any]) -> None:
        self._train = train
        self._before: dict[int, tuple[str, Any, Any]] = {}
        self._reached: set[int] = set()
        for name, root in _roots(train):
            for value in held_from(root, _is_open):
                self._reached.add(id(value))
                for holder in _holders(value):
                    self._before.setdefault(id(holder), (name, holder, _state(holder)))

    def check(self, returned: Any, pretrained: bool) -> None:
        """Raise InputError if the function has trained any, or returned a model that it did not make."""
        changed = [(name, each) for name, each, state in self._before.values() if _state(each) != state]
        # A plain array may be the user's own record of the fits. It is a model's if predictions depend on it.
        arrays = {id(each) for _, each in changed if not (_is_estimator(each) or _is_weight(each))}
        unused = arrays and arrays - {id(each) for each in held_from(returned, _is_open)}
        for name, holder in changed:
            if id(holder) not in unused:
                raise InputError(
                    f"The training function changes {name}, which lives outside it, so one fit would build "
                    "on another's training and know its own test rows. Make the model, its optimiser and any "
                    "scaler inside the function, or copy them there with copy.deepcopy. A shared backbone "
                    "must be frozen and in evaluation mode."
                )
        model = returned.__self__ if isinstance(returned, types.MethodType) else returned
        if not pretrained and id(model) in self._reached and _is_model(model):
            raise InputError(f"The training function returns a model that existed before the fit. {REMEDY}")

    def pinned(self, returned: Any) -> Any:
        """The returned function with its own copy of the outer variables that the next fit assigns again."""
        train = getattr(self._train, "func", self._train)
        if not isinstance(returned, types.FunctionType) or not isinstance(train, types.FunctionType):
            return returned
        stored = {name for operation, name in instructions(train.__code__) if operation == "STORE_GLOBAL"}
        values: dict[Any, Any] = {name: v for name, v in globals_used(returned).items() if name in stored}
        outer = set(map(id, train.__closure__ or ()))
        cells: Any = returned.__closure__
        values |= {place: value for place, value in enclosed(returned).items() if id(cells[place]) in outer}
        return rebound(returned, values) if values else returned


def _roots(train: Any) -> Iterator[tuple[str, Any]]:
    """What the function reads from outside, by name."""
    if isinstance(train, functools.partial):
        yield from train.keywords.items()
        yield "an argument of the partial", train.args
        yield from _roots(train.func)
    elif isinstance(train, types.FunctionType):
        yield from {} if is_installed(train) else variables_read(train).items()
        yield "an argument's default", (train.__defaults__, train.__kwdefaults__)
        yield "a model", enclosed(train)
    elif isinstance(train, types.MethodType):
        yield from ((f"self.{name}", v) for name, v in getattr(train.__self__, "__dict__", {}).items())
        yield "its own object", train.__self__
        yield from _roots(train.__func__)
    elif not isinstance(train, type):
        yield from _roots(types.MethodType(type(train).__call__, train))


def _is_instance(value: Any, module: str, *names: str) -> bool:
    found = sys.modules.get(module)
    return any(isinstance(value, getattr(found, name, ())) for name in names)


def _is_open(value: Any) -> bool:
    """Whether a library's object may hold weights. A Trainer holds them in `model`."""
    is_torch = _is_instance(value, "torch.nn", "Module") or _is_instance(value, "torch.optim", "Optimizer")
    return (is_torch or "model" in getattr(value, "__dict__", ())) and not _is_instance(
        value, "keras", "Layer"
    )


def _is_estimator(value: Any) -> bool:
    has_fit = any(callable(getattr(type(value), name, None)) for name in ("fit", "partial_fit"))
    return has_fit and not _is_instance(value, "keras", "Layer") and not _is_open(value)


def _is_model(value: Any) -> bool:
    return (
        _is_estimator(value)
        or _is_instance(value, "keras", "Layer")
        or _is_instance(value, "torch.nn", "Module")
    )


def _is_weight(holder: Any) -> bool:
    return bool(getattr(holder, "requires_grad", False)) or hasattr(holder, "trainable")


def _holders(value: Any) -> list[Any]:
    """The things in the value whose contents training changes."""
    if _is_instance(value, "keras", "Layer", "Optimizer"):
        # Dropout's generator moves on without learning anything.
        return list(value.weights if hasattr(value, "weights") else value.variables)
    if _is_instance(value, "torch", "Tensor"):
        return [] if sys.modules["torch"].nn.parameter.is_lazy(value) or value.is_sparse else [value]
    is_array = isinstance(value, np.ndarray) and value.dtype.kind == "f"
    is_variable = _is_instance(value, "keras", "Variable") or _is_instance(value, "tensorflow", "Variable")
    return [value] if is_array or is_variable or _is_estimator(value) else []


def _state(holder: Any) -> Any:
    """Enough of its contents to show training."""
    if _is_estimator(holder):
        return fingerprint(holder)
    values = (
        holder.detach()
        if hasattr(holder, "detach")
        else np.asarray(getattr(holder, "numpy", lambda: holder)())
    )
    flat = values.flat if isinstance(values, np.ndarray) else values.reshape(-1)
    some: Any = flat[:: len(flat) // SAMPLED_VALUES | 1]
    return as_array(some.cpu().float() if hasattr(some, "detach") else some).tobytes()
