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
    library: str
    read: Callable[[ModuleType], Any]
    """Gives plain values, which a worker can unpickle without the library."""
    scope: Callable[[ModuleType, Any], contextlib.AbstractContextManager[Any]]
    defaults: tuple[Any, ...]
    """Values for which a worker that does not use the library need not import it."""
    is_per_thread: bool = False


def _torch_setting(read: Callable[[Any], Any], write: Callable[[Any, Any], Any], *defaults: Any) -> _Setting:
    """A setting of the whole process."""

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
    return _torch_setting(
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
    """Without underflow, which every softmax has, and without handlers, which may not pickle."""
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
    "dtype": _torch_setting(
        lambda torch: _dtype_name(torch.get_default_dtype()),
        lambda torch, name: torch.set_default_dtype(getattr(torch, name)),
        "float32",
    ),
    "matmul precision": _torch_setting(
        lambda torch: torch.get_float32_matmul_precision(),
        lambda torch, name: torch.set_float32_matmul_precision(name),
        "highest",
    ),
    "deterministic": _torch_setting(
        lambda torch: torch.get_deterministic_debug_mode(),
        lambda torch, mode: torch.set_deterministic_debug_mode(mode),
        0,
    ),
    "anomalies": _torch_setting(
        lambda torch: torch.is_anomaly_enabled(), lambda torch, on: torch.set_anomaly_enabled(on), False
    ),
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
    """None if this version lacks the setting, or will not tell because a newer one has replaced it."""
    try:
        return read(library)
    except (AttributeError, RuntimeError):
        return None


@dataclass(frozen=True)
class LibrarySettings:
    values: dict[str, Any]
    process: tuple[uuid.UUID, int]

    @classmethod
    def of_this_thread(cls) -> "LibrarySettings":
        loaded = {name: setting for name, setting in _SETTINGS.items() if setting.library in sys.modules}
        values = {name: _try_read(each.read, sys.modules[each.library]) for name, each in loaded.items()}
        return cls({name: value for name, value in values.items() if value is not None}, _this_process())

    @contextlib.contextmanager
    def applied(self) -> Iterator[None]:
        with contextlib.ExitStack() as scopes:
            if self.process != _this_process():
                # A cluster's worker may have several threads, and none may undo another's settings.
                scopes.enter_context(_changing_process)
                if not self._enter(scopes, per_thread=False):
                    scopes.close()
            self._enter(scopes, per_thread=True)
            yield

    def _enter(self, scopes: contextlib.ExitStack, per_thread: bool) -> bool:
        """Returns whether anything had to change."""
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
    """None on a cluster's worker that lacks it, where the model cannot be using it."""
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError:
        return None


def _this_process() -> tuple[uuid.UUID, int]:
    return _IMPORT, os.getpid()
