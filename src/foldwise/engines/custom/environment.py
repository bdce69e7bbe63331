"""The surroundings in which the user's own code trains or predicts: seeds, threads, and a folder."""

import contextlib
import importlib
import multiprocessing
import os
import sys
import tempfile
import types
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from foldwise.engines.closures import held_from, instructions, is_installed
from foldwise.engines.protocol import Job
from foldwise.engines.seeding import seeded

FILES = "files"
"""The part of a run folder that holds what the fits themselves write."""

_BUILT_ON = {
    **dict.fromkeys(("torch", "lightning", "pytorch_lightning", "skorch", "timm", "torchvision"), "torch"),
    **dict.fromkeys(("transformers", "torch_geometric"), "torch"),
    "keras": "keras",
}
# `seed_everything` sets these, and every later Trainer would go back to that seed.
_SEED_VARIABLES = "PL_GLOBAL_SEED", "PL_SEED_WORKERS"


def frameworks_used(code: Any) -> frozenset[str]:
    """Which of Keras and torch the user's code refers to or imports."""
    names, waiting, seen = set(), [code], set()
    for root in waiting:
        for value in held_from(root, lambda _: False):
            if id(value) in seen:
                continue
            seen.add(id(value))
            kind: Any = value if isinstance(value, type) else type(value)
            names |= {base.__module__ for base in kind.__mro__}
            if isinstance(value, types.ModuleType):
                names.add(value.__name__)
            elif isinstance(value, types.FunctionType):
                names.add(value.__module__)
                steps = [] if is_installed(value) else instructions(value.__code__)
                names |= {name for operation, name in steps if operation == "IMPORT_NAME"}
            elif not is_installed(kind):
                waiting += [each for each in vars(kind).values() if isinstance(each, types.FunctionType)]
    return frozenset(filter(None, (_BUILT_ON.get(str(name).partition(".")[0]) for name in names)))


def load(frameworks: Collection[str]) -> None:
    """Import them now, since only a framework that is loaded can be seeded."""
    for name in frameworks:
        with contextlib.suppress(ImportError):  # The user's own import reports it, if it is reached.
            importlib.import_module(name)


@contextlib.contextmanager
def isolated(seed: int, device: str | None = None) -> Iterator[None]:
    """Seed every generator and give torch one thread, and afterwards restore what training code changes."""
    with seeded(seed), contextlib.ExitStack() as restore:
        for name in _SEED_VARIABLES:
            restore.callback(_set_variable, name, os.environ.pop(name, None))
        if torch := sys.modules.get("torch"):
            from foldwise.engines.torch import environment

            is_cuda = device is not None and device.startswith("cuda") and torch.cuda.is_available()
            restore.enter_context(environment.isolated(seed, torch.device(device if is_cuda else "cpu")))
            restore.callback(setattr, torch.backends.cudnn, "benchmark", torch.backends.cudnn.benchmark)
        if (process := multiprocessing.current_process()).daemon:
            # A worker is daemonic so that it ends with its parent, but a DataLoader must start its own.
            restore.callback(setattr, process, "daemon", True)
            process.daemon = False
        yield


def _set_variable(name: str, value: str | None) -> None:
    if value is None:
        os.environ.pop(name, None)
    else:
        os.environ[name] = value


@contextlib.contextmanager
def own_folder(out: Path | None, job: Job) -> Iterator[Path]:
    """A folder for this fit alone: in the run folder, or else one that is deleted afterwards."""
    if out is None:
        with tempfile.TemporaryDirectory(prefix="foldwise-", ignore_cleanup_errors=True) as folder:
            yield Path(folder)
        return
    path = Path(job.own_path(str(out / FILES), is_folder=True))
    path.mkdir(parents=True, exist_ok=True)
    yield path
