"""Keras's global state: its random generator, its settings for each thread, and its device."""

import contextlib
import copy
import re
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import keras

from foldwise.engines.keras import internals
from foldwise.engines.protocol import Settings
from foldwise.engines.seeding import seeded
from foldwise.errors import InputError

_PER_THREAD = ("dtype_policy", "object_name_uids", "flash_attention", "safe_mode_saving")
_CONFIGURED = ("floatx", "epsilon", "image_data_format", "max_epochs", "max_steps_per_epoch", "x64_mode")
_OF_JAX = ("enable_x64", "default_matmul_precision")


def _callers_state() -> dict[str, Any]:
    state = {name: copy.copy(internals.get_global_attribute(name)) for name in _PER_THREAD}
    in_scope = internals.get_global_attribute("custom_objects_scope_dict") or {}
    return state | {"custom_objects_scope_dict": keras.saving.get_custom_objects() | in_scope}


def current_config() -> dict[str, Any]:
    """The settings of `keras.config`, and those of JAX that decide the precision."""
    config = {name: getattr(keras.config, name)() for name in _CONFIGURED if hasattr(keras.config, name)}
    if keras.backend.backend() == "jax":
        import jax

        config |= {name: getattr(jax.config, f"jax_{name}") for name in _OF_JAX}
    return config


def shortens_training() -> bool:
    """Whether `keras.config` limits epochs or steps, which only `Model.fit` heeds."""
    return bool(keras.config.max_epochs() or keras.config.max_steps_per_epoch())


def _configure(name: str, value: Any) -> None:
    with warnings.catch_warnings(action="ignore"):  # Keras warns when a 64-bit mode is taken back.
        getattr(keras.config, f"set_{name}")(value)


@dataclass(frozen=True, eq=False)
class Environment:
    """Carries the caller's settings to the thread or process where a fit runs."""

    device: str | None = None
    state: dict[str, Any] = field(default_factory=_callers_state)
    """What Keras keeps for each thread."""
    config: dict[str, Any] = field(default_factory=current_config)

    @classmethod
    def of(cls, settings: Settings) -> "Environment":
        """The caller's present settings, on the device that was asked for."""
        return cls(device_name(settings.device))

    @contextlib.contextmanager
    def seeded(self, seed: int) -> Iterator[None]:
        """Run under these settings and this seed, one thread at a time.

        Taking turns also keeps a builder's `clear_session` away from the other fits.
        """
        with seeded(seed), self.placed(), contextlib.ExitStack() as restore:
            for name, before in current_config().items():
                if name in _CONFIGURED and (value := self.config.get(name, before)) != before:
                    restore.callback(_configure, name, before)
                    _configure(name, value)
            for name, value in self.state.items():
                before = internals.get_global_attribute(name)
                restore.callback(internals.set_global_attribute, name, before)
                internals.set_global_attribute(name, copy.copy(value))
            yield

    @contextlib.contextmanager
    def placed(self) -> Iterator[None]:
        """Run on the device and at JAX's precision, which concern this thread only."""
        with contextlib.ExitStack() as scopes:
            if self.device is not None:
                scopes.enter_context(keras.device(self.device))
            for name in self.config.keys() & _OF_JAX:
                import jax

                if self.config[name] != getattr(jax.config, f"jax_{name}"):
                    scope = getattr(jax if hasattr(jax, name) else jax.experimental, name)
                    scopes.enter_context(scope(self.config[name]))
            yield

    @property
    def on_cpu(self) -> bool:
        return self.device.startswith("cpu") if self.device else not _device_count("gpu")


def device_name(device: str | None) -> str | None:
    """The device as `keras.device` names it. One that is not there is refused."""
    if device is None:
        return None
    if not (match := re.fullmatch(r"(cpu|gpu|cuda)(?::(\d+))?", str(device).lower())):
        raise InputError(f'device must be "cpu", "cuda" or "cuda:N" for a Keras model, not {device!r}.')
    kind, index = "cpu" if match[1] == "cpu" else "gpu", int(match[2] or 0)
    if index >= (count := _device_count(kind)):
        raise InputError(
            f"device={device!r} is not there: Keras's {keras.backend.backend()} backend sees {count} "
            f"{kind.upper()} devices. Install that backend's GPU build, or leave device out."
        )
    # Torch takes "cpu:0" for another device than its tensors', and would train copies of the weights.
    return kind if (kind, keras.backend.backend()) == ("cpu", "torch") else f"{kind}:{index}"


def _device_count(kind: str) -> int:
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
