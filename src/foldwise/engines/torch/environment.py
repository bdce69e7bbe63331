"""Devices, and torch's global state: generators, threads and hooks."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
from torch import nn
from torch.optim import optimizer as optimizers

from foldwise.engines.seeding import seeded
from foldwise.errors import InputError

CPU = torch.device("cpu")


def choose_device(name: str | None) -> torch.device:
    """The named device, or by default a CUDA device if there is one."""
    if name is None:
        name = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        tensor = torch.zeros(1, device=name)
        tensor.item()
    except (RuntimeError, AssertionError, TypeError, ImportError) as error:
        raise InputError(
            f"torch {torch.__version__} cannot use device={name!r} on this machine. "
            "Leave device out, or install a build of torch that supports it."
        ) from error
    return tensor.device


def free_bytes(device: torch.device) -> int:
    """A CUDA device's free memory, with what torch holds in reserve. Zero for other devices."""
    if device.type != "cuda":
        return 0
    in_reserve = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return torch.cuda.mem_get_info(device)[0] + in_reserve


@contextlib.contextmanager
def isolated(seed: int, device: torch.device = CPU) -> Iterator[None]:
    """Seed every generator, enable gradients and use one thread, and restore all three afterwards.

    The number of threads would change the rounding.
    """
    with seeded(seed), torch.inference_mode(False), torch.enable_grad(), contextlib.ExitStack() as restore:
        restore.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(1)
        if device.type != "cpu":
            backend = torch.get_device_module(device)
            restore.callback(backend.set_rng_state, backend.get_rng_state(device), device)
            backend.set_rng_state(torch.Generator(device).manual_seed(seed).get_state(), device)
        yield


def global_hooks() -> list[Any]:
    """The hooks that torch calls for every module or optimiser."""
    names = ("_global_forward", "_global_backward", "_global_optimizer")
    return [
        hook
        for home in (nn.modules.module, optimizers)
        for name, hooks in vars(home).items()
        if name.startswith(names) and name.endswith("_hooks")
        for hook in hooks.values()
    ]
