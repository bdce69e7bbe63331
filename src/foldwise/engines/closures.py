"""The values that a function takes from outside itself."""

import contextlib
import functools
import importlib.util
import os
import sys
import types
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from dis import get_instructions
from pathlib import PurePath
from typing import Any

FRAMEWORKS = {"foldwise", "jax", "keras", "numpy", "pandas", "scipy", "sklearn", "tensorflow", "torch"}
_STANDARD_LIBRARY = PurePath(sys.base_prefix)
_PACKAGE_FOLDERS = {"site-packages", "dist-packages"}
_ATTRIBUTE_LOADS = ("LOAD_ATTR", "LOAD_METHOD")
_RECORDERS = ("append", "extend", "write")
_ADDING_ONE = [[(load, 1), ("BINARY_OP", 13)] for load in ("LOAD_CONST", "LOAD_SMALL_INT")]  # += 1
PLAIN = str | int | float | None
_EMPTY = types.CellType()


def enclosed(function: types.FunctionType) -> dict[int, Any]:
    """The values in a function's closure, by their places."""
    cells = enumerate(function.__closure__ or ())
    return {place: cell.cell_contents for place, cell in cells if cell != _EMPTY}


def globals_used(function: types.FunctionType) -> dict[str, Any]:
    """The global variables that a function loads, by name."""
    names = {name for operation, name in instructions(function.__code__) if operation == "LOAD_GLOBAL"}
    return {name: function.__globals__[name] for name in sorted(names & function.__globals__.keys())}


def variables_read(function: types.FunctionType) -> dict[str, Any]:
    """A function's closure and globals, and what it may read from the user's modules and the environment."""
    code, steps = function.__code__, instructions(function.__code__)
    variables = globals_used(function) | {code.co_freevars[i]: v for i, v in enclosed(function).items()}
    variables.pop("__class__", None)  # Only `super` needs it.
    variables = {name: value for name, value in variables.items() if not is_only_added_to(name, code)}
    names = sorted({name for operation, name in steps if operation in (*_ATTRIBUTE_LOADS, "IMPORT_FROM")})
    imported = [_own_module(name, function) for operation, name in steps if operation == "IMPORT_NAME"]
    modules = [value for value in [*variables.values(), *imported] if isinstance(value, types.ModuleType)]
    for module in modules:  # It grows on the way.
        for name in [] if is_installed(module) else [name for name in names if name in vars(module)]:
            variables[f"{module.__name__}.{name}"] = value = vars(module)[name]
            modules += [value] if isinstance(value, types.ModuleType) and value not in modules else []
    if {"environ", "getenv"} & {*names, *variables}:
        keys = [key for operation, key in steps if operation == "LOAD_CONST" and isinstance(key, str)]
        variables["environ"] = [os.environ.get(key) for key in keys if key.isidentifier()]
    return {name: v.__name__ if isinstance(v, types.ModuleType) else v for name, v in variables.items()}


@functools.lru_cache(1024)
def is_only_added_to(name: str, *codes: types.CodeType) -> bool:
    """Whether this variable or attribute is a log or a count of calls, which changes no result."""
    steps = [step for code in codes for step in instructions(code) if step[0] not in ("COPY", "SWAP")]
    uses = [
        steps[place + 1 : place + 3]
        for place, (operation, argument) in enumerate(steps)
        if operation in ("LOAD_GLOBAL", "LOAD_DEREF", *_ATTRIBUTE_LOADS) and argument == name
    ]

    def only_adds(after: list[tuple[str, Any]]) -> bool:
        is_log = after[0][0] in _ATTRIBUTE_LOADS and after[0][1] in _RECORDERS
        return is_log or after[:2] in _ADDING_ONE

    return bool(uses) and all(map(only_adds, uses))


def _own_module(name: str, function: types.FunctionType) -> types.ModuleType | None:
    """The module that the function imports when it runs, if it is the user's own."""
    for full in f"{function.__globals__.get('__package__') or ''}.{name}".rstrip("."), name:
        with contextlib.suppress(ImportError, ValueError):
            spec = importlib.util.find_spec(package := full.partition(".")[0])
            if spec and not _is_library(package, spec.origin):
                return importlib.import_module(full)
    return None


@functools.lru_cache(256)
def instructions(code: types.CodeType) -> list[tuple[str, Any]]:
    """Each instruction's name and argument, with those of the functions that are defined inside."""
    inner = [value for value in code.co_consts if isinstance(value, types.CodeType)]
    own = [(step.opname, step.argval) for step in get_instructions(code)]
    return own + [step for nested in inner for step in instructions(nested)]


def rebound(function: types.FunctionType, values: Mapping[int | str, Any]) -> types.FunctionType:
    """A copy of the function with other values at these places in its closure, and for these globals."""
    cells = tuple(
        types.CellType(values[place]) if place in values else cell
        for place, cell in enumerate(function.__closure__ or ())
    )
    named = {name: value for name, value in values.items() if isinstance(name, str)}
    scope = function.__globals__ | named if named else function.__globals__
    copy = types.FunctionType(function.__code__, scope, function.__name__, function.__defaults__, cells)
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy


def home_of(definition: Any) -> tuple[str, str | None]:
    """The name and file of the module in which a function or class was written, or of a module itself."""
    if isinstance(definition, types.FunctionType):  # A decorator may have given it another's __module__.
        scope = definition.__globals__
        return str(scope.get("__name__")), scope.get("__file__")
    name = definition.__name__ if isinstance(definition, types.ModuleType) else str(definition.__module__)
    return name, getattr(sys.modules.get(name), "__file__", None)


def is_installed(definition: Any) -> bool:
    """Whether it comes from a library. Packages installed as editable count as the user's own code."""
    name, file = home_of(definition)
    return _is_library(name.partition(".")[0], file)


@functools.lru_cache(1024)
def _is_library(package: str, file: str | None) -> bool:
    if package in FRAMEWORKS:
        return True
    if file in (None, "built-in", "frozen"):
        return package in sys.stdlib_module_names
    path = PurePath(str(file))
    is_standard = package in sys.stdlib_module_names and path.is_relative_to(_STANDARD_LIBRARY)
    return is_standard or not _PACKAGE_FOLDERS.isdisjoint(path.parts)


def own_globals(function: types.FunctionType) -> dict[str, Any]:
    """The global variables that a function uses, if the user wrote it."""
    return {} if is_installed(function) else globals_used(function)


def held_from(root: Any, is_open: Callable[[Any], bool]) -> Iterator[Any]:
    """`root` and all that it holds or closes over, short of what libraries' objects hold unless `is_open`."""
    waiting, seen = [root], {id(root)}
    for value in waiting:
        yield value
        for held in _held_by(value, is_open):
            if not isinstance(held, PLAIN) and id(held) not in seen:
                seen.add(id(held))
                waiting.append(held)


def _held_by(value: Any, is_open: Callable[[Any], bool]) -> Any:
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
    is_own = isinstance(value, types.SimpleNamespace) or not is_installed(type(value))
    return getattr(value, "__dict__", {}).values() if is_own or is_open(value) else ()


def reached_from(definitions: Iterable[Any]) -> Iterator[Any]:
    """What the user's own functions and classes among these take from outside, through their helpers too."""
    waiting, seen = list(definitions), set()
    for definition in waiting:
        is_code = isinstance(definition, type | types.FunctionType)
        if not is_code or id(definition) in seen:
            continue
        seen.add(id(definition))
        if is_installed(definition):
            waiting.append(vars(definition).get("__wrapped__"))
        elif isinstance(definition, type):
            # A constructor has done its work, and left what it took in attributes.
            waiting += [member for name, member in vars(definition).items() if name != "__init__"]
            waiting += definition.__bases__
        else:
            outside = [*enclosed(definition).values(), *globals_used(definition).values()]
            waiting += outside
            yield from outside
