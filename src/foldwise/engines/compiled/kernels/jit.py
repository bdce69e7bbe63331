"""How kernels are compiled, and kept on disk."""

import contextlib
import hashlib
import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import numba
from llvmlite import ir
from numba.core import event
from numba.core.ccallback import CFunc
from numba.extending import register_jitable

from foldwise.engines.compiled.kernels.records import Layer
from foldwise.engines.compiled.kernels.vectors import INDEX, primitive

Function = TypeVar("Function", bound=Callable[..., Any])

# Nothing is allocated, so reference counting would only cost time.
_OPTIONS: dict[str, Any] = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}
_LAYER = numba.from_dtype(Layer.dtype)
_VERSION = hashlib.sha256(
    b"".join(map(Path.read_bytes, sorted(Path(__file__).parent.glob("*.py"))))
).hexdigest()[:12]


def kernel(function: Function) -> Function:
    """Let other kernels call this function."""
    return register_jitable(**_OPTIONS)(function)


def inlined(function: Function) -> Function:
    """A kernel that is merged into its callers, so that its vectors stay in registers."""
    return register_jitable(forceinline=True, **_OPTIONS)(function)


def entry_point(function: Callable[..., Any], *argument_types: Any) -> Callable[..., Any]:
    """Compile a kernel for Python to call without the GIL, or load it from disk."""
    dispatcher = numba.njit(nogil=True, **_OPTIONS)(_versioned(function))
    _compile(dispatcher, argument_types)
    dispatcher.disable_compile()
    return dispatcher


def layer_kernel(function: Callable[[Layer, int, int, int], int]) -> CFunc:
    """Compile `function(layer, rows, mode, key) -> status` for `call_layer`, or load it from disk.

    Layers are called by address, so a network waits only for the kernels that it uses.
    """
    signature = (_LAYER, numba.int64, numba.int64, numba.int64), numba.int64
    options = _OPTIONS | {"no_cfunc_wrapper": False}
    compiled = CFunc(_versioned(function), signature, locals={}, options=options)
    _compile(compiled)
    return compiled


@primitive(numba.int64, numba.int64, _LAYER, numba.int64, numba.int64, numba.int64)
def call_layer(builder: ir.IRBuilder, address: ir.Value, *arguments: ir.Value) -> ir.Value:
    """Call the `layer_kernel` at an address."""
    signature = ir.FunctionType(INDEX, [argument.type for argument in arguments])
    return builder.call(builder.inttoptr(address, signature.as_pointer()), arguments)


def _versioned(function: Function) -> Function:
    # Numba notices edits to an entry point's own file only. Its cache files are named after the function.
    function.__qualname__ = f"{function.__name__}_{_VERSION}"
    return function


def _compile(compiler: Any, *arguments: Any) -> None:
    with contextlib.suppress(RuntimeError):  # No folder is writable: compile in every process.
        compiler.enable_caching()
    with event.install_listener("numba:run_pass", _CompileNotice()):
        compiler.compile(*arguments)


class _CompileNotice(event.Listener):
    given = False

    def on_start(self, event: event.Event) -> None:
        if not _CompileNotice.given:
            _CompileNotice.given = True
            logging.getLogger("foldwise").warning("Compiling foldwise for this processor. This happens once.")

    def on_end(self, event: event.Event) -> None:
        pass
