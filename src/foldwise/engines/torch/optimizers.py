"""A fit's own optimiser and scheduler."""

import warnings
from collections.abc import Iterator
from typing import Any, Literal

from torch import Tensor, nn, optim
from torch.optim import lr_scheduler
from torch.optim.lr_scheduler import ReduceLROnPlateau

from foldwise.engines.seeding import declared_parameters
from foldwise.errors import InputError, require_choice
from foldwise.models.torch import Torch

SGD_RATE = 0.01
FUSABLE = (optim.SGD, optim.Adam, optim.AdamW)
_BY_NAME = {
    name.lower(): kind
    for name, kind in vars(optim).items()
    if isinstance(kind, type) and optim.Optimizer in kind.__mro__[1:]
}


def make_optimizer(model: Torch, parameters: list[nn.Parameter]) -> optim.Optimizer:
    given = "adam" if model.optimizer is None else model.optimizer
    if isinstance(given, str):
        require_choice("optimizer", given.lower(), _BY_NAME)
        kind = _BY_NAME[given.lower()]
        given = kind(parameters, lr=SGD_RATE) if kind is optim.SGD else kind(parameters)
    elif callable(given):
        given = given(module=model.module) if "module" in declared_parameters(given) else given(parameters)
    elif isinstance(given, optim.Optimizer) and given.state:
        given.load_state_dict(given.state_dict())  # This moves its slots to the parameters' device.
    if not isinstance(given, optim.Optimizer):
        raise InputError(
            "optimizer must be a name, a torch optimiser, its class, or a function that returns one, "
            f"not {type(given).__name__}."
        )
    if not set(parameters_in(given)) <= set(parameters):
        raise InputError(
            "The optimiser holds parameters of another module, so it would not train this one. "
            "Pass a function such as optimizer=lambda parameters: torch.optim.Adam(parameters)."
        )
    return given


def all_parameters(module: nn.Module, loss: Any) -> list[nn.Parameter]:
    """Each once, though the loss may hold the module to put a penalty on its weights."""
    return list(nn.ModuleList([module, loss] if isinstance(loss, nn.Module) else [module]).parameters())


def parameters_in(optimizer: optim.Optimizer) -> list[Tensor]:
    return [parameter for group in optimizer.param_groups for parameter in group["params"]]


def has_stepped(optimizer: optim.Optimizer) -> bool:
    """Some optimisers fill their slots at once, with a count of zero."""
    if getattr(optimizer, "_opt_called", False):  # A scheduler notes it, also where there are no slots.
        return True
    return any(slots and float(slots.get("step", 1)) > 0 for slots in optimizer.state.values())


def fuse(optimizer: optim.Optimizer) -> None:
    """The same arithmetic in one call, unless the user chose an implementation."""
    if type(optimizer) not in FUSABLE or optimizer.state:
        return
    for group in optimizer.param_groups:
        is_open = group["fused"] is None and group["foreach"] is None and not group["differentiable"]
        is_able = all(p.is_floating_point() and p.device.type in ("cpu", "cuda") for p in group["params"])
        # Fused momentum cannot start late, for a parameter that had no gradient in the first step.
        if is_open and is_able and not group.get("momentum"):
            group["fused"] = True


def _lengths_for(function: Any, epochs: int, steps_per_epoch: int) -> dict[str, int]:
    """Those that it declares. What a partial function has bound stays as it is."""
    bound = {name for name, value in getattr(function, "keywords", {}).items() if value is not None}
    lengths = {"epochs": epochs, "steps_per_epoch": steps_per_epoch}
    if bound.isdisjoint(lengths):
        lengths["total_steps"] = epochs * steps_per_epoch
    return {name: lengths[name] for name in declared_parameters(function) - bound if name in lengths}


class Schedule:
    """Steps the scheduler, if there is one."""

    def __init__(self, model: Torch, optimizer: optim.Optimizer, epochs: int, steps_per_epoch: int) -> None:
        scheduler, self.step, lengths = model.scheduler, model.scheduler_step, {}
        if callable(scheduler):
            lengths = _lengths_for(scheduler, epochs, steps_per_epoch)
            scheduler = scheduler(optimizer, **lengths)
        if model.scheduler is not None and getattr(scheduler, "optimizer", None) is not optimizer:
            raise InputError(
                "The scheduler does not belong to the optimiser that trains the module. Pass both as "
                "instances, or a function such as scheduler=lambda optimizer: StepLR(optimizer, 10)."
            )
        self.scheduler: Any = scheduler
        self.watches: str | None = None
        """The figure of the history that the scheduler decides on."""
        if isinstance(scheduler, ReduceLROnPlateau):
            self.watches = "stop_loss" if scheduler.mode == "min" else "stop_accuracy"
            if self.step == "batch":
                raise InputError("ReduceLROnPlateau decides after each epoch. Leave scheduler_step out.")
        elif scheduler is not None and self.step is None:
            self.step = choose_step(scheduler, set(lengths), epochs, steps_per_epoch)
        self.by_batch, self._has_begun = self.step == "batch", False

    def after_batch(self) -> None:
        if self.by_batch:
            self._step()

    def after_epoch(self, figures: dict[str, float]) -> None:
        if self.watches:
            self.scheduler.step(figures[self.watches])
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


_LENGTH_ATTRIBUTES = ("total_steps", "T_max", "total_iters", "T_0", "step_size")


def choose_step(scheduler: Any, asked: set[str], epochs: int, steps: int) -> Literal["epoch", "batch"]:
    """`asked` names the lengths that the function which made it took. An epoch has `steps` batches."""
    total, length = epochs * steps, _length(scheduler, epochs, epochs * steps)
    if asked - {"epochs"}:
        if "epochs" not in asked or length != epochs or steps == 1:
            return "batch"
    elif any(map(_counts_batches, _members(scheduler))):
        if length == epochs:
            return "epoch"
        if not asked or length > epochs:
            return "batch"
    elif asked or length < 2 * epochs or steps == 1:
        return "epoch"
    elif length % epochs == 0 and abs(length / epochs - steps) <= 1 + steps / 5:
        return "batch"  # Folds, and the rows set aside for stopping, make the count of batches inexact.
    elif not 4 * epochs <= length <= 2.5 * total:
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


def _length(scheduler: Any, epochs: int, total: int) -> float:
    """The steps that it takes to run its state or to act at all, or 0 if it does not tell."""
    if inner := getattr(scheduler, "_schedulers", ()):
        if milestones := getattr(scheduler, "_milestones", ()):
            return milestones[-1] + _length(inner[-1], epochs, total)
        return max(_length(each, epochs, total) for each in inner)
    if isinstance(scheduler, lr_scheduler.LambdaLR):
        if _counts_batches(scheduler):
            return _keywords(scheduler).get("num_training_steps", 0)
        return _length_of_factors(scheduler.lr_lambdas[0], epochs, total)
    lengths = [getattr(scheduler, name, None) for name in _LENGTH_ATTRIBUTES] + sorted(
        getattr(scheduler, "milestones", ())
    )
    return next((length for length in lengths if isinstance(length, int | float)), 0)


def _length_of_factors(factor: Any, epochs: int, total: int) -> float:
    try:
        early = [float(factor(step * epochs // 8)) for step in range(9)]
        whole = [float(factor(step * (total - 1) // 16)) for step in range(17)]
    except (LookupError, ArithmeticError, ValueError, TypeError):  # It is not defined that far.
        return 0
    peak = max(whole)
    if early[-1] > 0.3 * max(early) and whole[8] > 0.3 * peak and abs(whole[-1]) < 0.1 * peak:
        return total  # It decays to nothing just as the batches run out.
    return 4 * epochs + 1 if max(early) < 0.5 * peak else 0  # A warm-up that the epochs would not finish.
