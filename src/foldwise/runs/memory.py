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
from foldwise.runs.trial import FoldModel, Trial

COPIES_OF_FIGURES = 3
"""Predictions and history are held by fit, pooled, and as a table."""
COPIES_IN_TRAINING = 4
"""Weights, gradients and an optimiser's two slots."""

_CONTAINER_LIMITS = "/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"
_REMEDIES = {
    "the data": "Use fewer rows or columns, or pass X as a np.memmap of float32.",
    "the trained models": "Use fewer folds or repeats, such as cv=10, or a smaller model.",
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


def check_memory(trials: Sequence[Trial], workers: int) -> None:
    """Before training. `workers` counts those on this machine."""
    sizes = {trial: trial.engine.model_bytes for trial in trials}
    data = {trial.preparation: _data_bytes(trial) for trial in trials}
    at_once = min(workers, sum(len(trial.plan) for trial in trials))
    working = (
        (COPIES_IN_TRAINING * sizes[trial] + _private_copy_bytes(trial))
        * (min(at_once, 1) if trial.engine.concurrency == "none" else at_once)
        for trial in trials
    )
    needs = {
        "the data": sum(data.values()),
        "the trained models": sum(size * len(trial.plan) for trial, size in sizes.items()),
        "predictions and history": COPIES_OF_FIGURES * sum(map(_figures_bytes, trials)),
        "fits in training": max(working, default=0),
    }
    _refuse_excess(needs, trials)


def check_trained_size(trial: Trial, model: FoldModel) -> None:
    """Some models, such as forests, show their size only once one is trained."""
    from foldwise.runs.travel import CannotTravel, pack

    with contextlib.suppress(CannotTravel):
        size = sum(map(len, pack(model.without_body())))
        _refuse_excess(
            {"the data": _data_bytes(trial), "the trained models": size * len(trial.plan)}, [trial]
        )


def _refuse_excess(needs: dict[str, int], trials: Sequence[Trial]) -> None:
    if (total := sum(needs.values())) > machine_bytes():
        largest = max(needs, key=needs.__getitem__)
        raise InputError(
            f"These {sum(len(trial.plan) for trial in trials):,} fits need at least {total / 1e9:,.1f} GB of "
            f"memory, {needs[largest] / 1e9:,.1f} GB of it for {largest}, but this machine has "
            f"{machine_bytes() / 1e9:,.1f} GB. {_REMEDIES[largest]}"
        )


def _data_bytes(trial: Trial) -> int:
    """What is mapped from a file takes no memory."""
    return sum(_bytes(part) for part in parts_of(trial.preparation.source.features) if not _is_mapped(part))


def _bytes(part: Any) -> int:
    if is_sparse(part):
        return part.data.nbytes + part.indices.nbytes + part.indptr.nbytes
    return int(part.memory_usage().sum()) if isinstance(part, pd.DataFrame) else part.nbytes


def _is_mapped(array: object) -> bool:
    return isinstance(array, np.memmap) or (isinstance(array, np.ndarray) and _is_mapped(array.base))


def _private_copy_bytes(trial: Trial) -> int:
    """Networks read the shared rows a batch at a time. scikit-learn needs a fit's rows in one piece."""
    is_shared = trial.preparation.transformer is None and not trial.preparation.resamplers
    if is_shared and trial.engine.recipe.engine != "sklearn":
        return 0
    values = sum(part.size for part in parts_of(trial.preparation.source.features))
    return 4 * values * trial.plan.train_size(trial.plan.splits[0]) // len(trial.plan.target.values)


def _figures_bytes(trial: Trial) -> int:
    plan, engine = trial.plan, trial.engine
    epochs = 0 if engine.stopping_share else engine.recipe.epochs or 0
    tested = sum(len(split.test) for split in plan.splits)
    return 8 * (tested * (plan.target.n_outputs + 1) + len(plan) * epochs * len(HISTORY))
