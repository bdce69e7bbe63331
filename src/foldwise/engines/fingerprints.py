"""A hash of any value that is the same in every process. Pickles are not, and know functions only by name."""

import hashlib
import random
import types
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from foldwise.data.features import as_array
from foldwise.engines.closures import enclosed, globals_used, is_installed, reached_through_modules

VALUES_AT_ONCE = 1 << 18
DEEPEST = 40
"""Only an object that is tied into a framework's internals leads this far."""

_GENERATORS = np.random.Generator, np.random.RandomState, random.Random


def fingerprint(value: Any, own_parts: Callable[[Any], Any] = lambda value: None) -> str:
    """`own_parts` lists what matters about a framework's objects, and gives None for any other."""
    return _Walk(own_parts).hash(value, 0)


class _Walk:
    def __init__(self, own_parts: Callable[[Any], Any]) -> None:
        self._own_parts = own_parts
        # Each value is held, or else its id could pass to another.
        self._seen: dict[int, tuple[Any, str]] = {}

    def hash(self, value: Any, depth: int) -> str:
        if id(value) in self._seen:
            return self._seen[id(value)][1]
        self._seen[id(value)] = value, "itself"
        hasher = hashlib.sha256(type(value).__name__.encode())
        if value is None or isinstance(value, str | bytes | int | float | complex):
            hasher.update(ascii(value).encode())
        elif isinstance(value, np.ndarray):
            for block in _blocks(value):
                hasher.update(block)
        elif depth < DEEPEST:
            hashes = [self.hash(part, depth + 1) for part in self._own_parts(value) or _parts(value)]
            hasher.update("".join(sorted(hashes) if isinstance(value, set | frozenset) else hashes).encode())
        self._seen[id(value)] = value, hasher.hexdigest()[:32]
        return self._seen[id(value)][1]


def _blocks(array: np.ndarray) -> Iterator[Any]:
    yield repr((array.shape, array.dtype)).encode()
    array = np.atleast_1d(array)
    rows = max(1, VALUES_AT_ONCE * len(array) // max(array.size, 1))
    for first in range(0, len(array), rows):
        block = np.asarray(array[first : first + rows]).ravel()
        yield ascii(block.tolist()).encode() if block.dtype.kind in "OTV" else block.view(np.uint8)


def _parts(value: Any) -> Any:
    """The simpler values that decide what this one is or does."""
    if isinstance(value, tuple | list | set | frozenset):
        return value
    if isinstance(value, Mapping):
        return value.items()
    if isinstance(value, pd.DataFrame):
        return [(name, column.dtype, column.to_numpy()) for name, column in value.items()]
    if isinstance(value, types.ModuleType):
        return [value.__name__]
    if isinstance(value, types.CodeType):
        return value.co_code, value.co_consts, value.co_names
    if isinstance(value, types.FunctionType):
        return _function_parts(value)
    if isinstance(value, types.MethodType):
        return value.__func__, value.__self__
    if isinstance(value, type):
        return value.__qualname__, [] if is_installed(value) else [*value.__bases__, *_members(value)]
    if isinstance(value, property):
        return value.fget, value.fset
    if isinstance(value, classmethod | staticmethod):
        return [value.__func__]
    if isinstance(value, _GENERATORS):  # Its state moves with every use.
        return []
    return _object_parts(value)


def _members(kind: type) -> list[tuple[str, Any]]:
    """Methods, and attributes other than the private ones that Python and frameworks add as they go."""
    return [
        (name, member) for name, member in vars(kind).items() if callable(member) or not name.startswith("_")
    ]


def _object_parts(value: Any) -> Any:
    try:
        if hasattr(value, "get_params") and hasattr(value, "fit"):  # Each fit gets an unfitted clone.
            return type(value), value.get_params(deep=False)
        if hasattr(value, "__dlpack__"):  # A framework's tensor, whose pickle holds its address.
            return [as_array(value)]
        reduced = value.__reduce_ex__(4)
        if isinstance(reduced, str):
            return [reduced]
        return [list(part) if isinstance(part, Iterator) else part for part in reduced]
    except Exception:  # Locks, open files and the like have nothing to compare but their type.
        return [type(value)]


def _function_parts(function: types.FunctionType) -> Any:
    if is_installed(function):
        return function.__qualname__, enclosed(function)
    outside = enclosed(function), globals_used(function), reached_through_modules(function)
    return function.__code__, function.__defaults__, function.__kwdefaults__, outside
