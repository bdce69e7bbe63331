"""Refusing a job that cannot fit in this machine's memory. The estimates err on the low side."""

import contextlib
import functools
import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from foldwise.data.features import is_sparse, parts_of
from foldwise.engines.protocol import HISTORY
from foldwise.errors import InputError
from foldwise.execution.trainer import FoldModel, Trainer

COPIES_OF_FIGURES = 3
"""Predictions and history are held by fit, pooled, and as a table."""
COPIES_IN_TRAINING = 4
"""Weights, gradients and an optimiser's two slots."""

_CONTAINER_LIMITS = "/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"
_REMEDIES = {
    "the data": "Use fewer rows or columns, or pass X as a np.memmap of float32.",
    "the trained models": "Store them with out (--out), or use fewer folds, such as cv=10.",
    "predictions and history": "Use fewer repeats, epochs or classes.",
    "fits in training": "Lower n_jobs, or use a smaller model.",
}


@functools.cache
def machine_bytes() -> float:
    limits = [math.inf]
    with contextlib.suppress(AttributeError, ValueError):
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    for file in _CONTAINER_LIMITS:
        with contextlib.suppress(OSError, ValueError):
            limits.append(int(Path(file).read_text()))
    return min(limits)


def check_memory(trainers: Sequence[Trainer], workers: int, holds_models: bool) -> None:
    """Refuse fits that cannot be trained by this many local workers, or whose models cannot all be held."""
    sizes = {trainer: trainer.engine.model_bytes for trainer in trainers}
    data = {trainer.preparation: _data_bytes(trainer) for trainer in trainers}
    at_once = min(workers, sum(len(trainer.plan) for trainer in trainers))
    working = (
        (COPIES_IN_TRAINING * sizes[trainer] + _private_copy_bytes(trainer))
        * (min(at_once, 1) if trainer.engine.concurrency == "none" else at_once)
        for trainer in trainers
    )
    needs = {
        "the data": sum(data.values()),
        "the trained models": sum(
            size * len(trainer.plan) for trainer, size in sizes.items() if holds_models
        ),
        "predictions and history": COPIES_OF_FIGURES * sum(map(_figures_bytes, trainers)),
        "fits in training": max(working, default=0),
    }
    _refuse_excess(needs, trainers)


def check_trained_size(trainer: Trainer, model: FoldModel) -> None:
    """Refuse to go on if all the fits' models would not fit. Forests show their size only once trained."""
    from foldwise.execution.serialization import SerializationError, pack

    with contextlib.suppress(SerializationError):
        size = sum(map(len, pack(model.without_body())))
        _refuse_excess(
            {"the data": _data_bytes(trainer), "the trained models": size * len(trainer.plan)}, [trainer]
        )


def _refuse_excess(needs: dict[str, int], trainers: Sequence[Trainer]) -> None:
    if (total := sum(needs.values())) > machine_bytes():
        largest = max(needs, key=needs.__getitem__)
        fits = sum(len(trainer.plan) for trainer in trainers)
        raise InputError(
            f"These {fits:,} fits need at least {total / 1e9:,.1f} GB of "
            f"memory, {needs[largest] / 1e9:,.1f} GB of it for {largest}, but this machine has "
            f"{machine_bytes() / 1e9:,.1f} GB. {_REMEDIES[largest]}"
        )


def _data_bytes(trainer: Trainer) -> int:
    """The size of the shared rows. What is mapped from a file takes no memory."""
    return sum(_bytes(part) for part in parts_of(trainer.preparation.source.features) if not _is_mapped(part))


def _bytes(part: Any) -> int:
    if is_sparse(part):
        return part.data.nbytes + part.indices.nbytes + part.indptr.nbytes
    return int(part.memory_usage().sum()) if isinstance(part, pd.DataFrame) else part.nbytes


def _is_mapped(array: object) -> bool:
    return isinstance(array, np.memmap) or (isinstance(array, np.ndarray) and _is_mapped(array.base))


def _private_copy_bytes(trainer: Trainer) -> int:
    """The size of a fit's own copy of its rows, which scikit-learn and transformers need."""
    is_shared = trainer.preparation.transformer is None and not trainer.preparation.resamplers
    if is_shared and trainer.engine.model_info.engine != "sklearn":
        return 0
    values = sum(part.size for part in parts_of(trainer.preparation.source.features))
    return 4 * values * trainer.plan.train_size(trainer.plan.splits[0]) // len(trainer.plan.target.values)


def _figures_bytes(trainer: Trainer) -> int:
    plan, engine = trainer.plan, trainer.engine
    epochs = 0 if engine.stopping_share else engine.model_info.epochs or 0
    tested = sum(len(split.test) for split in plan.splits)
    return 8 * (tested * (plan.target.n_outputs + 1) + len(plan) * epochs * len(HISTORY))
