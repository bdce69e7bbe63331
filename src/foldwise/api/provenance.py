"""What a run records of its caller: the command line, and the versions of the libraries."""

import functools
import platform
import sys
from contextvars import ContextVar

import foldwise

_LIBRARIES = ("numpy", "numba", "pandas", "sklearn", "keras", "jax", "tensorflow", "torch")

command_line: ContextVar[list[str] | None] = ContextVar("command_line", default=None)
"""Set while the command line is the caller."""


def versions() -> dict[str, str]:
    """The versions of foldwise, Python and the libraries that are loaded."""
    loaded = {
        name: str(getattr(sys.modules[name], "__version__", "")) for name in _LIBRARIES if name in sys.modules
    }
    for package in "pytorch_lightning", "lightning":
        if package in sys.modules:
            loaded["lightning"] = str(getattr(sys.modules[package], "__version__", ""))
    return {"foldwise": foldwise.__version__, "python": _python_version()} | loaded


_python_version = functools.cache(platform.python_version)
