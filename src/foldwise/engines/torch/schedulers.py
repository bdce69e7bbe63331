"""Making a fit's scheduler, and deciding whether it counts epochs or batches."""

import contextlib
import warnings
from collections.abc import Iterator
from typing import Any, Literal

import numpy as np
from torch import optim
from torch.optim import lr_scheduler
from torch.optim.lr_scheduler import ReduceLROnPlateau

from foldwise.engines.seeding import declared_parameters
from foldwise.errors import InputError
from foldwise.models.torch import Torch

_LENGTH_ATTRIBUTES = ("total_steps", "T_max", "total_iters", "T_0", "step_size")
_ABRUPT = lr_scheduler.StepLR, lr_scheduler.MultiStepLR
"""These do nothing before their length is reached."""


class Schedule:
    """A fit's scheduler, if it has one, and when it steps."""

    def __init__(self, model: Torch, optimizer: optim.Optimizer, epochs: int, steps_per_epoch: int) -> None:
        scheduler, step, lengths = model.scheduler, model.scheduler_step, {}
        if callable(scheduler):
            lengths = _lengths_for(scheduler, epochs, steps_per_epoch)
            scheduler = scheduler(optimizer, **lengths)
        if model.scheduler is not None and getattr(scheduler, "optimizer", None) is not optimizer:
            raise InputError(
                "The scheduler does not belong to the optimiser that trains the module. Pass both as "
                "instances, or a function such as scheduler=lambda optimizer: StepLR(optimizer, 10)."
            )
        self.scheduler: Any = scheduler
        self.monitor: str | None = None
        """The figure of the history that the scheduler decides on."""
        if isinstance(scheduler, ReduceLROnPlateau):
            self.monitor = "stop_loss" if scheduler.mode == "min" else "stop_accuracy"
            if step == "batch":
                raise InputError("ReduceLROnPlateau decides after each epoch. Leave scheduler_step out.")
        elif scheduler is not None and step is None:
            step = _choose_step(scheduler, set(lengths), epochs, steps_per_epoch)
        self.by_batch, self._has_begun = step == "batch", False

    def after_batch(self) -> None:
        """Step the scheduler if it counts batches."""
        if self.by_batch:
            self._step()

    def after_epoch(self, figures: dict[str, float]) -> None:
        """Step the scheduler if it counts epochs. `figures` is the epoch's row of the history."""
        if self.monitor:
            self.scheduler.step(figures[self.monitor])
        elif self.scheduler is not None and not self.by_batch:
            self._step()

    def _step(self) -> None:
        if self._has_begun:
            return self.scheduler.step()
        self._has_begun = self.scheduler.optimizer._opt_called = True
        with warnings.catch_warnings():
            # A copied scheduler cannot see its optimiser step, and would warn of it.
            warnings.filterwarnings("ignore", r".*optimizer\.step\(\)")
            self.scheduler.step()


def _lengths_for(function: Any, epochs: int, steps_per_epoch: int) -> dict[str, int]:
    """The lengths of training that the function declares, less those that a partial has bound."""
    bound = {name for name, value in getattr(function, "keywords", {}).items() if value is not None}
    lengths = {"epochs": epochs, "steps_per_epoch": steps_per_epoch}
    if bound.isdisjoint(lengths):
        lengths["total_steps"] = epochs * steps_per_epoch
    return {name: lengths[name] for name in declared_parameters(function) - bound if name in lengths}


def _choose_step(scheduler: Any, asked: set[str], epochs: int, steps: int) -> Literal["epoch", "batch"]:
    """Whether the scheduler counts epochs or batches, by the table in docs/torch.md.

    `asked` names the lengths that the function which made it took. An epoch has `steps` batches.
    """
    total, length = epochs * steps, _length(scheduler, epochs, epochs * steps)
    if asked - {"epochs"}:
        if "epochs" not in asked or length != epochs or steps == 1:
            return "batch"
    elif any(map(_counts_batches, members(scheduler))):
        if length == epochs:
            return "epoch"
        if not asked or length > epochs:
            return "batch"
    elif length < 2 * epochs or steps == 1:
        return "epoch"
    elif length % epochs == 0 and abs(length / epochs - steps) <= 1 + steps / 5:
        return "batch"  # Folds, and the rows set aside for stopping, make the count of batches inexact.
    elif not 4 * epochs <= length <= (total if isinstance(scheduler, _ABRUPT) else 2.5 * total):
        return "epoch"
    raise InputError(
        f"It is unclear whether {type(scheduler).__name__} counts the {epochs} epochs or their {total} "
        'batches. Pass scheduler_step="epoch" or scheduler_step="batch" to fw.Torch.'
    )


def members(scheduler: Any) -> Iterator[Any]:
    """The scheduler, and those that it is made of."""
    yield scheduler
    for inner in getattr(scheduler, "_schedulers", ()):
        yield from members(inner)


def _counts_batches(scheduler: Any) -> bool:
    """Whether its documentation says so. Transformers' schedules are partial functions in a LambdaLR."""
    is_cyclic = isinstance(scheduler, lr_scheduler.OneCycleLR | lr_scheduler.CyclicLR)
    return is_cyclic or "num_warmup_steps" in _keywords(scheduler)


def _keywords(scheduler: Any) -> dict[str, Any]:
    return getattr(getattr(scheduler, "lr_lambdas", [None])[0], "keywords", {})


def _length(scheduler: Any, epochs: int, total: int) -> float:
    """The steps that it takes to finish or to act at all, or 0 if it does not tell."""
    if inner := getattr(scheduler, "_schedulers", ()):
        if milestones := getattr(scheduler, "_milestones", ()):
            return milestones[-1] + _length(inner[-1], epochs, total)
        return max(_length(each, epochs, total) for each in inner)
    if isinstance(scheduler, lr_scheduler.LambdaLR):
        if _counts_batches(scheduler):
            return _keywords(scheduler).get("num_training_steps", 0)
        return _length_of_factors(scheduler.lr_lambdas[0], epochs, total)
    lengths = [getattr(scheduler, name, None) for name in _LENGTH_ATTRIBUTES]
    lengths += sorted(getattr(scheduler, "milestones", ()))
    return next((length for length in lengths if isinstance(length, int | float)), 0)


def _length_of_factors(factor: Any, epochs: int, total: int) -> float:
    """The same for a LambdaLR, from the shape of its curve."""
    steps, factors = np.unique(np.geomspace(1, 4 * total, 256).astype(int) - 1), []
    # The function may not be defined that far.
    with contextlib.suppress(LookupError, ArithmeticError, ValueError, TypeError), np.errstate(all="ignore"):
        for step in steps.tolist():
            factors.append(max(0.0, float(factor(step))))
    if not factors:
        return 0
    steps, peaks = steps[: len(factors)], np.maximum.accumulate(factors)
    falls = peaks - factors
    lows = np.where(falls > 0, factors, np.inf)
    end = int(steps[np.argmax(lows <= lows.min() + 0.01 * falls.max())])
    # An exponential decay has no end, and has all but done by half-way to wherever it seems to.
    if 0 < end < 2.5 * total and (end < 2 * epochs or falls[steps <= end / 2].max() < 0.8 * falls.max()):
        return total if abs(end - total) <= total / 5 else end
    is_warming = peaks[steps <= epochs][-1] < 0.5 * peaks[steps < total][-1]
    return 4 * epochs + 1 if is_warming else 0  # A warm-up that the epochs would not finish.
