"""The caller's settings of NumPy, scikit-learn and torch, carried to the thread or process that trains.

Grad mode is left behind on purpose: `torch.no_grad()` around a call must not switch training off.
"""

import contextlib
import functools
import importlib
import operator
import os
import sys
import threading
import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from types import ModuleType
from typing import Any

_IMPORT = uuid.uuid4()
_changing_process = threading.Lock()


@dataclass(frozen=True)
class _Setting:
    """How to read one setting of a library, and how to give it a value within a `with` block."""

    library: str
    read: Callable[[ModuleType], Any]
    """Gives plain values, which a worker can unpickle without the library."""
    scope: Callable[[ModuleType, Any], contextlib.AbstractContextManager[Any]]
    defaults: tuple[Any, ...]
    """Values for which a worker that does not use the library need not import it."""
    is_per_thread: bool = False


def _by_functions(getter: str, setter: str, default: Any) -> _Setting:
    """A setting that torch reads and writes with these two functions."""
    return _global_setting(operator.methodcaller(getter), lambda torch, x: getattr(torch, setter)(x), default)


def _global_setting(read: Callable[[Any], Any], write: Callable[[Any, Any], Any], *defaults: Any) -> _Setting:
    """A setting of torch for the whole process."""

    @contextlib.contextmanager
    def scope(torch: ModuleType, value: Any) -> Iterator[None]:
        before = _try_read(read, torch)
        write(torch, value)
        try:
            yield
        finally:
            write(torch, defaults[0] if before is None else before)

    return _Setting("torch", read, scope, defaults)


def _backend_flag(path: str, *defaults: Any) -> _Setting:
    holder, _, name = f"backends.{path}".rpartition(".")
    find = operator.attrgetter(holder)
    return _global_setting(
        lambda torch: getattr(find(torch), name), lambda torch, on: setattr(find(torch), name, on), *defaults
    )


def _autocast(device: str) -> _Setting:
    def read(torch: Any) -> str:
        return _dtype_name(torch.get_autocast_dtype(device)) if torch.is_autocast_enabled(device) else ""

    def scope(torch: Any, dtype: str) -> Any:
        # Its cache would keep the first step's weights until the fit ends.
        return torch.autocast(device, getattr(torch, dtype, None), bool(dtype), cache_enabled=False)

    return _Setting("torch", read, scope, ("",), is_per_thread=True)


def _dtype_name(dtype: Any) -> str:
    return str(dtype).removeprefix("torch.")


def _float_errors(numpy: Any) -> dict[str, str]:
    """NumPy's error modes, but for underflow, which every softmax has, and handlers, which may not pickle."""
    modes = numpy.geterr().items()
    return {kind: mode for kind, mode in modes if kind != "under" and mode not in ("call", "log")}


def _sklearn_changes(sklearn: Any) -> dict[str, Any]:
    defaults = sklearn._config._global_config
    return {name: value for name, value in sklearn.get_config().items() if value != defaults[name]}


_SETTINGS = {
    "errstate": _Setting("numpy", _float_errors, lambda numpy, modes: numpy.errstate(**modes), (), True),
    "config": _Setting(
        "sklearn", _sklearn_changes, lambda sklearn, config: sklearn.config_context(**config), ({},), True
    ),
    "device": _Setting(
        "torch",
        lambda torch: str(torch.get_default_device()),
        lambda torch, name: torch.device(name),
        ("cpu",),
        True,
    ),
    "dtype": _global_setting(
        lambda torch: _dtype_name(torch.get_default_dtype()),
        lambda torch, name: torch.set_default_dtype(getattr(torch, name)),
        "float32",
    ),
    "matmul precision": _by_functions(
        "get_float32_matmul_precision", "set_float32_matmul_precision", "highest"
    ),
    "deterministic": _by_functions("get_deterministic_debug_mode", "set_deterministic_debug_mode", 0),
    "anomalies": _by_functions("is_anomaly_enabled", "set_anomaly_enabled", False),
    **{f"autocast on {device}": _autocast(device) for device in ("cpu", "cuda", "mps", "xpu")},
    **{
        path: _backend_flag(path, *defaults)
        for path, defaults in {
            "cudnn.enabled": (True,),
            "cudnn.benchmark": (False,),
            "cudnn.deterministic": (False,),
            "cudnn.allow_tf32": (True,),
            "mkldnn.enabled": (True,),
            "mkldnn.deterministic": (False,),
            "cuda.matmul.allow_fp16_reduced_precision_reduction": (True,),
            "cuda.matmul.allow_bf16_reduced_precision_reduction": (True,),
            # Last, because the older precision settings above write to these.
            "fp32_precision": ("none",),
            "cuda.matmul.fp32_precision": ("none", "ieee"),
            "mkldnn.matmul.fp32_precision": ("none", "ieee"),
            "cudnn.conv.fp32_precision": ("tf32",),
            "cudnn.rnn.fp32_precision": ("tf32",),
        }.items()
    },
}


def _try_read(read: Callable[[ModuleType], Any], library: ModuleType) -> Any:
    """The setting's value, or None if this version lacks it or a newer setting has replaced it."""
    try:
        return read(library)
    except (AttributeError, RuntimeError):
        return None


@dataclass(frozen=True)
class LibrarySettings:
    """A snapshot of the settings by name, with the process in which it was taken."""

    values: dict[str, Any]
    process: tuple[uuid.UUID, int]

    @classmethod
    def of_this_thread(cls) -> "LibrarySettings":
        """The present settings of the libraries that are loaded."""
        loaded = {name: setting for name, setting in _SETTINGS.items() if setting.library in sys.modules}
        values = {name: _try_read(each.read, sys.modules[each.library]) for name, each in loaded.items()}
        return cls({name: value for name, value in values.items() if value is not None}, _this_process())

    @contextlib.contextmanager
    def applied(self) -> Iterator[None]:
        """Give this thread the settings, and this process too if they come from another."""
        with contextlib.ExitStack() as scopes:
            if self.process != _this_process():
                # A cluster's worker may have several threads, and none may undo another's settings.
                scopes.enter_context(_changing_process)
                if not self._enter(scopes, per_thread=False):
                    scopes.close()
            self._enter(scopes, per_thread=True)
            yield

    def _enter(self, scopes: contextlib.ExitStack, per_thread: bool) -> bool:
        """Apply the settings of one kind, and return whether any had to change."""
        changed = False
        for name, value in self.values.items():
            setting = _SETTINGS[name]
            if setting.is_per_thread != per_thread:
                continue
            if setting.library not in sys.modules and value in setting.defaults:
                continue
            if (library := _imported(setting.library)) and _try_read(setting.read, library) != value:
                scopes.enter_context(setting.scope(library, value))
                changed = True
        return changed


@functools.cache
def _imported(name: str) -> ModuleType | None:
    """The library, or None on a cluster's worker that lacks it, where the model cannot be using it."""
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError:
        return None


def _this_process() -> tuple[uuid.UUID, int]:
    return _IMPORT, os.getpid()
