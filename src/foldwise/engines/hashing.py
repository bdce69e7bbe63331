"""A hash of any value that is the same in every process. Pickles are not, and know functions only by name."""

import datetime
import decimal
import functools
import hashlib
import importlib
import random
import sys
import types
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from foldwise.data.features import as_array
from foldwise.data.items import Items
from foldwise.engines.closures import (
    FRAMEWORKS,
    enclosed,
    home_of,
    is_installed,
    is_only_added_to,
    variables_read,
)

VALUES_AT_ONCE = 1 << 18
DEEPEST = 60
"""What lies deeper is hashed afterwards, to stay within Python's limit on recursion."""

_LITERALS = str, bytes, int, float, complex, type(None), decimal.Decimal, datetime.date, type(pd.NA), np.dtype
_TENSOR_FRAMEWORKS = "keras", "torch"


def fingerprint(value: Any, placeholders: Iterable[Any] = ()) -> str:
    """The value's hash. Each of the `placeholders` counts by its place among them, whatever it holds."""
    return _Walk(placeholders).whole(value)


def row_hasher() -> Callable[[Any], str]:
    """A `fingerprint` for many values in turn, which hashes each class and function only once."""
    known: dict[int, tuple[Any, str]] = {}

    def hash_of(value: Any) -> str:
        walk = _Walk((), known)
        found = walk.whole(value)
        known.update(walk.definitions())
        return found

    return hash_of


def behaviour_of(kind: type) -> list[Any]:
    """A class without its constructors, whose work shows in an instance's attributes."""
    return [
        base if is_installed(base) else [item for item in _members(base) if item[0] != "__init__"]
        for base in kind.__mro__
    ]


class _Walk:
    """Hashes a value part by part, visiting each object once."""

    def __init__(self, placeholders: Iterable[Any], known: Mapping[int, tuple[Any, str]] = {}) -> None:
        # Each value is held, or else its id could pass to another.
        self._seen = {id(value): (value, f"<{place}>") for place, value in enumerate(placeholders)}
        self._seen.update(known)
        self.deferred: list[Any] = []

    def whole(self, value: Any) -> str:
        hashes = [self.hash(value, 0)]
        hashes += (self.hash(part, 0) for part in self.deferred)  # It grows on the way.
        return hashlib.sha256("".join(hashes).encode()).hexdigest()[:32]

    def definitions(self) -> dict[int, tuple[Any, str]]:
        return {
            key: each for key, each in self._seen.items() if isinstance(each[0], type | types.FunctionType)
        }

    def hash(self, value: Any, depth: int) -> str:
        if isinstance(value, _LITERALS):
            return f"{type(value).__name__} {value!a};"
        if id(value) in self._seen:
            return self._seen[id(value)][1]
        if depth > DEEPEST:
            self.deferred.append(value)
            return "later"
        self._seen[id(value)] = value, "itself"
        hasher = hashlib.sha256(type(value).__name__.encode())
        if isinstance(value, np.ndarray):
            for block in self._blocks(value, depth):
                hasher.update(block)
        else:
            hashes = [self.hash(part, depth + 1) for part in _parts(value)]
            hasher.update("".join(sorted(hashes) if isinstance(value, set | frozenset) else hashes).encode())
        self._seen[id(value)] = value, hasher.hexdigest()
        return self._seen[id(value)][1]

    def _blocks(self, array: np.ndarray, depth: int) -> Iterator[Any]:
        yield repr((array.shape, array.dtype)).encode()
        array = np.atleast_1d(array)
        rows = max(1, VALUES_AT_ONCE * len(array) // max(array.size, 1))
        for first in range(0, len(array), rows):
            block = np.asarray(array[first : first + rows]).ravel()
            if block.dtype.kind not in "OT" and not block.dtype.names:
                yield block.view(np.uint8)
                continue
            items = block.tolist()
            is_plain = all(issubclass(kind, _LITERALS) for kind in set(map(type, items)))
            yield (ascii(items) if is_plain else self.hash(items, depth + 1)).encode()


def _parts(value: Any) -> Any:
    """The simpler values that decide what this one is or does."""
    kind: Any = type(value)
    if (framework_parts := _framework_parts(kind)) and (parts := framework_parts(value)) is not None:
        return parts
    if isinstance(value, tuple | list | set | frozenset | Mapping):
        added = [] if is_installed(kind) else [kind, getattr(value, "__dict__", None)]
        return [*(value.items() if isinstance(value, Mapping) else value), *added]
    if isinstance(value, Items):
        index = value.source.index if isinstance(value.source, pd.DataFrame | pd.Series) else None
        return type(value.source).__name__, value.digest or value.source, index, value.positions, value.loader
    if isinstance(value, pd.DataFrame):
        return [(name, column.dtype, column.to_numpy()) for name, column in value.items()]
    if isinstance(value, pd.Series):
        return value.index, value.dtype, value.to_numpy()
    if isinstance(value, pd.Index):
        return [value.to_numpy()]
    if isinstance(value, types.ModuleType):
        own = {} if is_installed(value) else vars(value)
        return value.__name__, {n: v for n, v in own.items() if not (callable(v) or n.startswith("__"))}
    if isinstance(value, types.CodeType):
        return value.co_code, value.co_consts, value.co_names, value.co_varnames[: value.co_argcount]
    if isinstance(value, types.FunctionType):
        if is_installed(value):
            return value.__qualname__, _source(*home_of(value)), enclosed(value)
        return value.__code__, value.__defaults__, value.__kwdefaults__, vars(value), variables_read(value)
    if isinstance(value, types.MethodType):
        return value.__func__, value.__self__
    if isinstance(value, type):
        if is_installed(value):
            return value.__qualname__, _source(*home_of(value))
        return value.__qualname__, value.__bases__, _members(value)
    if isinstance(value, property):
        return value.fget, value.fset
    return _object_parts(value)


@functools.lru_cache(1024)
def _framework_parts(kind: type) -> Callable[[Any], Any] | None:
    packages = {str(base.__module__).partition(".")[0] for base in kind.__mro__}
    name = next((name for name in _TENSOR_FRAMEWORKS if name in packages), None)
    return None if name is None else importlib.import_module(f"foldwise.engines.{name}").parts


@functools.lru_cache(1024)
def _source(module: str, file: str | None) -> tuple[str, ...]:
    """What marks an installed module. It may be the user's own package, edited and installed again."""
    package = module.partition(".")[0]
    if package in FRAMEWORKS or package in sys.stdlib_module_names or not (file and Path(file).is_file()):
        return (module,)
    version = str(getattr(sys.modules.get(package), "__version__", ""))
    return module, version, hashlib.sha256(Path(file).read_bytes()).hexdigest()


def _members(kind: type) -> list[tuple[str, Any]]:
    """Methods and attributes, less the records that Python and the methods keep."""
    methods = [member.__code__ for member in vars(kind).values() if isinstance(member, types.FunctionType)]
    return [
        (name, member)
        for name, member in vars(kind).items()
        if isinstance(member, types.FunctionType)
        or not (name.startswith(("__", "_abc_")) or is_only_added_to(name, *methods))
    ]


def _object_parts(value: Any) -> Any:
    kind = type(value)
    # A generator's state moves with every use. Its seed tells it apart, if the user chose one.
    if isinstance(value, np.random.Generator):
        seed = getattr(value.bit_generator.seed_seq, "entropy", None)
        return [None if isinstance(seed, int) and seed >> 64 else seed]
    if isinstance(value, np.random.RandomState | random.Random):
        return []
    try:
        if hasattr(value, "get_params") and hasattr(value, "fit"):
            state = getattr(value, "random_state", None)  # Each fit gets a copy, so this one stays still.
            return kind, vars(value), isinstance(state, np.random.RandomState) and state.get_state()
        if hasattr(value, "__wrapped__") and is_installed(kind) and kind is not functools.partial:
            # A cached, compiled or static function, perhaps with others for its gradient.
            others = getattr(value, "__dict__", {}).values()
            return value.__wrapped__, [other for other in others if isinstance(other, types.FunctionType)]
        if hasattr(value, "tocsr"):  # A sparse matrix, which also holds what it has found out about itself.
            matrix = value.tocsr().sorted_indices()
            return matrix.shape, matrix.data, matrix.indices, matrix.indptr
        if hasattr(value, "__dlpack__"):  # A framework's tensor, whose pickle holds its address.
            return [as_array(value)]
        reduced = value.__reduce_ex__(4)
        if isinstance(reduced, str):
            return [reduced]
        return [list(part) if isinstance(part, Iterator) else part for part in reduced]
    except Exception:  # Locks, open files and the like cannot be pickled.
        return kind, getattr(value, "__dict__", None)
