"""Checking that another process imports the same things from the user's modules as this one holds.

A pickle names them and leaves its receiver to import them, but they may have been changed or edited since.
"""

import contextlib
import functools
import importlib
import logging
import sys
import types
from collections.abc import Iterable
from typing import Any

import cloudpickle

from foldwise.engines.closures import enclosed, globals_used, instructions, is_installed
from foldwise.engines.hashing import fingerprint

Fingerprints = dict[tuple[str, str], str]
"""By module and name."""


def import_fingerprints(value: Any) -> Fingerprints:
    """A hash of each thing in the user's modules that the value's pickle would refer to."""
    places: set[tuple[str, str]] = set()
    names: set[str] = set()
    waiting, seen = [value], set()
    for part in waiting:
        if id(part) in seen or isinstance(part, str | bytes | int | float | logging.Logger | None):
            continue
        seen.add(id(part))
        if isinstance(part, types.ModuleType):
            names.add(part.__name__)
        elif not isinstance(part, type | types.FunctionType):
            waiting += [type(part), *_contents(part)]
        elif _is_users_module(part.__module__) and "<" not in part.__qualname__:
            places.add((part.__module__, part.__qualname__.partition(".")[0]))
        elif isinstance(part, type):
            waiting += [] if is_installed(part) else [*part.__bases__, *vars(part).values()]
        else:
            waiting += enclosed(part).values()
            if not is_installed(part):
                names.update(name for _, name in instructions(part.__code__) if isinstance(name, str))
                waiting += [*globals_used(part).values(), part.__defaults__, part.__kwdefaults__]
    places |= {(module, name) for module in filter(_is_users_module, names) for name in names}
    held = [(module, name, vars(sys.modules[module])) for module, name in places]
    return {(module, name): fingerprint(scope[name]) for module, name, scope in held if name in scope}


def differing_imports(expected: Fingerprints) -> list[str]:
    """The names of those that differ in this process. A module that it lacks cannot mislead a fit."""
    found = []
    for (module, name), known in expected.items():
        with contextlib.suppress(ImportError):
            if fingerprint(vars(importlib.import_module(module)).get(name)) != known:
                found.append(f"{module}.{name}")
    return sorted(found)


def _contents(value: Any) -> Iterable[Any]:
    if isinstance(value, types.MethodType):
        return value.__self__, value.__func__
    if isinstance(value, functools.partial):
        return value.func, value.args, value.keywords
    if isinstance(value, dict):
        return dict.values(value)
    return value if isinstance(value, list | tuple | set) else getattr(value, "__dict__", {}).values()


def _is_users_module(name: str) -> bool:
    """Whether it is the user's and is pickled by name, unlike a script's or notebook's own definitions."""
    module = sys.modules.get(name)
    if module is None or name == "__main__" or name in cloudpickle.list_registry_pickle_by_value():
        return False
    return bool(getattr(module, "__file__", None)) and not is_installed(module)
