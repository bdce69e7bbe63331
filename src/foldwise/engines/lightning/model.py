"""Each fit's own module, and the arguments of its Trainer."""

import contextlib
import importlib
import logging
import warnings
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import torch

from foldwise.engines.protocol import Job, Settings
from foldwise.engines.seeding import call_with
from foldwise.engines.source import ModelSource
from foldwise.engines.torch.copying import Copier
from foldwise.engines.torch.environment import choose_device
from foldwise.engines.torch.model import arguments_for
from foldwise.errors import InputError
from foldwise.models.lightning import Lightning

_PACKAGES = "lightning.pytorch", "pytorch_lightning"
_LOGGERS = [f"{name}.utilities.rank_zero" for name in (*_PACKAGES, "lightning.fabric", "lightning_fabric")]
_LOGGERS += [f"{name}.accelerators.cuda" for name in _PACKAGES]
# Advice on what foldwise has chosen, and on Lightning's own code.
_NOISE = (
    r".*does not have many workers|.*smaller than the logging interval|.*GPU available but not used"
    r"|.*LeafSpec|.*but have no `val_dataloader`|.*The `srun` command is available"
)


def package_of(module: Any) -> Any:
    """The package that the module's class comes from. A Trainer of the other would refuse it."""
    homes = {base.__module__ for base in type(module).__mro__}
    name = next((name for name in _PACKAGES if f"{name}.core.module" in homes), None)
    if name is None:
        raise InputError(
            f"fw.Lightning needs a LightningModule, not a {type(module).__name__}. Use fw.Torch for a plain "
            "module."
        )
    return importlib.import_module(name)


def overrides(module: Any, method: str) -> bool:
    """Whether the module has its own version of a LightningModule's method."""
    return getattr(type(module), method) is not getattr(package_of(module).LightningModule, method)


def as_lightning(model: Any) -> Lightning:
    """A bare module as a `Lightning` with the default Trainer."""
    return model if isinstance(model, Lightning) else Lightning(model)


def built(source: ModelSource, job: Job) -> Lightning:
    """The model with its module built. It may be or hold the user's own objects."""
    model = as_lightning(source.for_job(job))
    if isinstance(model.module, torch.nn.Module):
        return model
    try:
        return replace(model, module=call_with(model.module, **arguments_for(job)))
    except TypeError as error:
        raise InputError(
            f"The module cannot be built ({error}): only input_shape, n_outputs and task are supplied. "
            "Pass an instance, or a function that gives the other arguments."
        ) from error


def fresh(model: Lightning, settings: Settings) -> tuple[Any, list[Any]]:
    """Private copies of the module and of the callbacks, which go on referring to each other."""
    package_of(model.module)
    callbacks = model.trainer.get("callbacks") or []
    callbacks = [*(callbacks if isinstance(callbacks, list | tuple) else [callbacks]), *settings.callbacks]
    try:
        module, callbacks = Copier().copy([model.module, callbacks])
    except (TypeError, RuntimeError) as error:
        raise InputError(
            f"Each fit needs its own copy of the module and callbacks, but they cannot be copied ({error}). "
            "Open files and the like in their setup hooks."
        ) from error
    return module, callbacks


def device_of(model: Lightning, settings: Settings) -> torch.device:
    """The one device that a fit runs on."""
    accelerator, devices = model.trainer.get("accelerator", "auto"), model.trainer.get("devices", 1)
    index = devices[0] if isinstance(devices, list | tuple) and len(devices) == 1 else None
    is_one = index is not None or devices in (1, "1", "auto")
    if (
        not is_one
        or model.trainer.get("strategy", "auto") != "auto"
        or model.trainer.get("num_nodes", 1) != 1
    ):
        raise InputError(
            "Each fit runs on one device, so leave strategy and num_nodes out of trainer, and give devices "
            "at most one. To use several GPUs, spread the fits over them with executor or only."
        )
    if accelerator == "gpu":
        accelerator = "mps" if torch.backends.mps.is_available() else "cuda"
    named = (
        None if accelerator == "auto" and index is None else "cuda" if accelerator == "auto" else accelerator
    )
    device = choose_device(settings.device or (named if index is None else f"{named}:{index}"))
    if named is not None and (device.type != named or index not in (None, device.index)):
        raise InputError("device and the trainer's accelerator or devices disagree. Leave one of them out.")
    return device


def make_trainer(package: Any, device: torch.device, **options: Any) -> Any:
    """A quiet Trainer on one device, which takes no part in a cluster that it may find itself in."""
    plugins = importlib.import_module(f"{package.__name__}.plugins.environments")
    given = options.get("plugins") or []
    given = list(given) if isinstance(given, list | tuple) else [given]
    if not any(isinstance(plugin, plugins.ClusterEnvironment) for plugin in given):
        given.append(plugins.LightningEnvironment())
    shows_bar = any(isinstance(each, package.callbacks.ProgressBar) for each in options.get("callbacks", ()))
    options = {"enable_progress_bar": shows_bar, "enable_model_summary": False, **options, "plugins": given}
    options |= {"accelerator": device.type, "devices": [device.index] if device.type == "cuda" else 1}
    return package.Trainer(**options)


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """Hold back the notices that every Trainer repeats, and undo what one sets for the whole process."""
    with warnings.catch_warnings(), contextlib.ExitStack() as restore:
        warnings.filterwarnings("ignore", _NOISE)
        for logger in map(logging.getLogger, _LOGGERS):
            restore.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.WARNING)
        restore.callback(
            torch.use_deterministic_algorithms,
            torch.are_deterministic_algorithms_enabled(),
            warn_only=torch.is_deterministic_algorithms_warn_only_enabled(),
        )
        yield
