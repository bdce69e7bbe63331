"""How kernels are compiled, and kept on disk."""

import contextlib
import hashlib
import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import numba
from numba.core import event
from numba.extending import register_jitable

Function = TypeVar("Function", bound=Callable[..., Any])

# Nothing is allocated, so reference counting would only cost time.
_OPTIONS: dict[str, Any] = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}


def kernel(function: Function) -> Function:
    """Let other kernels call this function."""
    return register_jitable(**_OPTIONS)(function)


def inlined(function: Function) -> Function:
    """A kernel that is merged into its callers, so that its vectors stay in registers."""
    return register_jitable(forceinline=True, **_OPTIONS)(function)


def entry_point(function: Callable[..., Any], *argument_types: Any) -> Callable[..., Any]:
    """Compile a kernel for Python to call without the GIL, or load it from disk."""
    # Numba notices edits to an entry point's own file only. Its cache files are named after the function.
    sources = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
    function.__qualname__ = f"{function.__name__}_{hashlib.sha256(sources).hexdigest()[:12]}"
    dispatcher = numba.njit(nogil=True, **_OPTIONS)(function)
    with contextlib.suppress(RuntimeError):  # No folder is writable: compile in every process.
        dispatcher.enable_caching()
    with event.install_listener("numba:compile", _CompileNotice()):
        dispatcher.compile(argument_types)
    dispatcher.disable_compile()
    return dispatcher


class _CompileNotice(event.Listener):
    given = False

    def on_start(self, event: event.Event) -> None:
        if not _CompileNotice.given:
            _CompileNotice.given = True
            logging.getLogger("foldwise").warning("Compiling foldwise for this processor. This happens once.")

    def on_end(self, event: event.Event) -> None:
        pass
