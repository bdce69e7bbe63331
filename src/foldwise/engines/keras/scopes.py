"""Keras's global state: its random generator, its settings for each thread, and its device."""

import contextlib
import copy
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import keras
from keras.src.backend.common import global_state

from foldwise.engines.seeding import seeded
from foldwise.errors import InputError

_HANDED_ON = ("dtype_policy", "object_name_uids", "custom_objects_scope_dict", "flash_attention")


def _callers_state() -> dict[str, Any]:
    return {name: copy.copy(global_state.get_global_attribute(name)) for name in _HANDED_ON}


@dataclass(frozen=True, eq=False)
class Surroundings:
    """Keras keeps its settings for each thread, so those of the caller are carried to wherever a fit runs."""

    device: str | None = None
    state: dict[str, Any] = field(default_factory=_callers_state)

    @contextlib.contextmanager
    def seeded(self, seed: int) -> Iterator[None]:
        """One thread at a time, which also keeps a builder's `clear_session` away from the other fits."""
        with seeded(seed), self.placed(), contextlib.ExitStack() as restore:
            for name, value in self.state.items():
                before = global_state.get_global_attribute(name)
                restore.callback(global_state.set_global_attribute, name, before)
                global_state.set_global_attribute(name, copy.copy(value))
            yield

    def placed(self) -> contextlib.AbstractContextManager[Any]:
        return contextlib.nullcontext() if self.device is None else keras.device(self.device)

    @property
    def on_cpu(self) -> bool:
        return self.device.startswith("cpu") if self.device else not _count("gpu")


def device_name(device: str | None) -> str | None:
    """As `keras.device` wants it."""
    if device is None:
        return None
    if not (match := re.fullmatch(r"(cpu|gpu|cuda)(?::(\d+))?", str(device).lower())):
        raise InputError(f'device must be "cpu", "cuda" or "cuda:N" for a Keras model, not {device!r}.')
    kind, index = "cpu" if match[1] == "cpu" else "gpu", int(match[2] or 0)
    if index >= (count := _count(kind)):
        raise InputError(
            f"device={device!r} is not there: Keras's {keras.backend.backend()} backend sees {count} "
            f"{kind.upper()} devices. Install that backend's GPU build, or leave device out."
        )
    return f"{kind}:{index}"


def _count(kind: str) -> int:
    if kind == "cpu":
        return 1
    if keras.backend.backend() == "jax":
        import jax

        return jax.local_device_count() if jax.default_backend() == "gpu" else 0
    if keras.backend.backend() == "tensorflow":
        import tensorflow as tf

        return len(tf.config.get_visible_devices("GPU"))
    import torch

    return torch.cuda.device_count()
