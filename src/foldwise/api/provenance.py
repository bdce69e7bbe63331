"""What it takes to run a study again."""

import functools
import os
import platform
import shlex
import sys
from collections.abc import Mapping
from contextvars import ContextVar
from typing import Any

import foldwise

_LIBRARIES = ("numpy", "numba", "pandas", "sklearn", "keras", "jax", "tensorflow", "torch")

command_line: ContextVar[list[str] | None] = ContextVar("command_line", default=None)
"""Set while the command line is the caller."""


def versions() -> dict[str, str]:
    """Of the libraries that are in use."""
    loaded = {
        name: str(getattr(sys.modules[name], "__version__", "")) for name in _LIBRARIES if name in sys.modules
    }
    return {"foldwise": foldwise.__version__, "python": _python_version()} | loaded


_python_version = functools.cache(platform.python_version)


def command(function: Any, arguments: Mapping[str, Any]) -> str:
    """The command line, or else the call, with each argument that is not at its default."""
    if (words := command_line.get()) is not None:
        return shlex.join(words)
    defaults = function.__kwdefaults__
    given = [_spelled(name, value) for name, value in arguments.items() if name not in defaults]
    given += [
        f"{name}={_spelled(name, arguments[name])}"
        for name, default in defaults.items()
        if arguments[name] is not default
    ]
    return f"fw.{function.__name__}({', '.join(given)})"


def _spelled(name: str, value: Any) -> str:
    """Short settings as they are; data and large objects by their argument's name."""
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    if isinstance(value, str | int | float | None) or (
        hasattr(value, "split") and hasattr(value, "get_n_splits")
    ):
        return repr(value)
    if (
        isinstance(value, list | tuple | dict)
        and len(value) <= 8
        and all(isinstance(item, str | int) for item in value)
    ):
        return repr(value)
    return f"fw.{value!r}" if type(value).__module__ == "foldwise.models.builtin" else name
