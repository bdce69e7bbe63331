"""Whether a scheduler counts epochs or batches, where the user has not said."""

from collections.abc import Iterator
from typing import Any, Literal

from torch.optim import lr_scheduler

from foldwise.errors import InputError

_LENGTHS = ("total_steps", "T_max", "total_iters", "T_0", "step_size")


def choose_step(scheduler: Any, asked: set[str], epochs: int, steps: int) -> Literal["epoch", "batch"]:
    """`asked` names the lengths that the function which made it took. An epoch has `steps` batches."""
    total, horizon = epochs * steps, _horizon(scheduler, epochs, epochs * steps)
    if asked - {"epochs"}:
        if "epochs" not in asked or horizon != epochs or steps == 1:
            return "batch"
    elif any(map(_counts_batches, _members(scheduler))):
        if horizon == epochs:
            return "epoch"
        if not asked or horizon > epochs:
            return "batch"
    elif asked or horizon < 2 * epochs or steps == 1:
        return "epoch"
    elif horizon % epochs == 0 and abs(horizon / epochs - steps) <= 1 + steps / 5:
        return "batch"  # Folds, and the rows set aside for stopping, make the count of batches inexact.
    elif not 4 * epochs <= horizon <= 2.5 * total:
        return "epoch"
    raise InputError(
        f"It is unclear whether {type(scheduler).__name__} counts the {epochs} epochs or their {total} "
        'batches. Pass scheduler_step="epoch" or scheduler_step="batch" to fw.Torch.'
    )


def _members(scheduler: Any) -> Iterator[Any]:
    yield scheduler
    for inner in getattr(scheduler, "_schedulers", ()):
        yield from _members(inner)


def _counts_batches(scheduler: Any) -> bool:
    """By its own documentation. Transformers' schedules are partial functions in a LambdaLR."""
    is_cyclic = isinstance(scheduler, lr_scheduler.OneCycleLR | lr_scheduler.CyclicLR)
    return is_cyclic or "num_warmup_steps" in _keywords(scheduler)


def _keywords(scheduler: Any) -> dict[str, Any]:
    return getattr(getattr(scheduler, "lr_lambdas", [None])[0], "keywords", {})


def _horizon(scheduler: Any, epochs: int, total: int) -> float:
    """The steps that it takes to run its course or to act at all, or 0 if it does not tell."""
    if inner := getattr(scheduler, "_schedulers", ()):
        if milestones := getattr(scheduler, "_milestones", ()):
            return milestones[-1] + _horizon(inner[-1], epochs, total)
        return max(_horizon(each, epochs, total) for each in inner)
    if isinstance(scheduler, lr_scheduler.LambdaLR):
        if _counts_batches(scheduler):
            return _keywords(scheduler).get("num_training_steps", 0)
        return _horizon_of_factors(scheduler.lr_lambdas[0], epochs, total)
    lengths = [getattr(scheduler, name, None) for name in _LENGTHS] + sorted(
        getattr(scheduler, "milestones", ())
    )
    return next((length for length in lengths if isinstance(length, int | float)), 0)


def _horizon_of_factors(factor: Any, epochs: int, total: int) -> float:
    try:
        early = [float(factor(step * epochs // 8)) for step in range(9)]
        whole = [float(factor(step * (total - 1) // 16)) for step in range(17)]
    except (LookupError, ArithmeticError, ValueError, TypeError):  # It is not defined that far.
        return 0
    peak = max(whole)
    if early[-1] > 0.3 * max(early) and whole[8] > 0.3 * peak and abs(whole[-1]) < 0.1 * peak:
        return total  # It decays to nothing just as the batches run out.
    return 4 * epochs + 1 if max(early) < 0.5 * peak else 0  # A warm-up that the epochs would not finish.
