"""The values that a function takes from outside itself."""

import functools
import sys
import types
from collections.abc import Iterable, Iterator, Mapping
from dis import get_instructions
from pathlib import PurePath
from typing import Any

_LIBRARIES = {"foldwise", "jax", "keras", "numpy", "sklearn", "tensorflow", "torch", *sys.stdlib_module_names}
_PACKAGE_FOLDERS = {"site-packages", "dist-packages"}
_ATTRIBUTE_LOADS = ("LOAD_ATTR", "LOAD_METHOD")
_EMPTY = types.CellType()


def enclosed(function: types.FunctionType) -> dict[int, Any]:
    """By place in its closure."""
    contents = {}
    for place, cell in enumerate(function.__closure__ or ()):
        if cell != _EMPTY:
            contents[place] = cell.cell_contents
    return contents


def globals_used(function: types.FunctionType) -> dict[str, Any]:
    names = {name for operation, name in instructions(function.__code__) if operation == "LOAD_GLOBAL"}
    return {name: function.__globals__[name] for name in sorted(names & function.__globals__.keys())}


def reached_through_modules(function: types.FunctionType) -> list[Any]:
    """What it may read as `module.name` from the user's own modules."""
    names = sorted(
        {name for operation, name in instructions(function.__code__) if operation in _ATTRIBUTE_LOADS}
    )
    modules = [value for value in globals_used(function).values() if isinstance(value, types.ModuleType)]
    return [vars(module).get(name) for module in modules if not is_installed(module) for name in names]


@functools.lru_cache(256)
def instructions(code: types.CodeType) -> list[tuple[str, Any]]:
    """Each one's name and argument, with those of the functions that are defined inside."""
    inner = [value for value in code.co_consts if isinstance(value, types.CodeType)]
    own = [(step.opname, step.argval) for step in get_instructions(code)]
    return own + [step for nested in inner for step in instructions(nested)]


def rebound(function: types.FunctionType, values: Mapping[int | str, Any]) -> types.FunctionType:
    """A twin that finds other values at these places in its closure, and under these global names."""
    cells = tuple(
        types.CellType(values[place]) if place in values else cell
        for place, cell in enumerate(function.__closure__ or ())
    )
    named = {name: value for name, value in values.items() if isinstance(name, str)}
    scope = function.__globals__ | named if named else function.__globals__
    twin = types.FunctionType(function.__code__, scope, function.__name__, function.__defaults__, cells)
    twin.__kwdefaults__ = function.__kwdefaults__
    return twin


def is_installed(definition: Any) -> bool:
    """Library code is known by its name; the user's own may have been edited."""
    module = definition.__name__ if isinstance(definition, types.ModuleType) else str(definition.__module__)
    file = getattr(sys.modules.get(module), "__file__", None) or ""
    return module.partition(".")[0] in _LIBRARIES or not _PACKAGE_FOLDERS.isdisjoint(PurePath(file).parts)


def reached_from(definitions: Iterable[Any]) -> Iterator[Any]:
    """What the user's own functions and classes among these take from outside, through their helpers too."""
    waiting, seen = list(definitions), set()
    for definition in waiting:
        is_code = isinstance(definition, type | types.FunctionType)
        if not is_code or id(definition) in seen or is_installed(definition):
            continue
        seen.add(id(definition))
        if isinstance(definition, type):
            # A constructor has done its work, and left what it took in attributes.
            waiting += [member for name, member in vars(definition).items() if name != "__init__"]
            waiting += definition.__bases__
        else:
            outside = [*enclosed(definition).values(), *globals_used(definition).values()]
            waiting += outside
            yield from outside
