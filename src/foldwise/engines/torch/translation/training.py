"""Translating the losses, optimisers and schedulers that the compiled engine knows."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np
from torch import nn, optim
from torch.optim import lr_scheduler

from foldwise.engines.protocol import Untranslatable
from foldwise.engines.torch.losses import ProbabilityLoss
from foldwise.engines.torch.model import Learner
from foldwise.graph.training import Loss, Optimizer, Stopping, Training

_DEFAULT_LOSS_OPTIONS = {"weight": None, "pos_weight": None, "reduction": "mean", "ignore_index": -100}
_TRANSLATED = {"momentum", "nesterov", "betas", "alpha", "eps", "decoupled_weight_decay"}
_HARMLESS = {"params", "param_names", "name", "lr", "weight_decay", "foreach", "fused", "capturable"}
_SET_BY_SCHEDULERS = {"initial_lr", "max_lr", "min_lr", "max_momentum", "base_momentum"}


def translate_training(learner: Learner, patience: int | None, shuffle: bool) -> Training:
    """The learner's training as data, or Untranslatable. This runs its scheduler to the end."""
    loss, options = _translate_loss(learner), _options(learner.optimizer)
    rate = float(learner.optimizer.param_groups[0].get("initial_lr") or _rate(learner.optimizer))
    if learner.optimizer.state:
        raise Untranslatable("the optimiser has already taken steps")
    return Training(
        replace(loss, scale=loss.scale * learner.weight_scale()),
        _translate_optimizer(type(learner.optimizer), rate, options),
        learner.epochs,
        learner.batch_size,
        _record_schedule(learner, rate, options),
        Stopping(patience) if patience else None,
        shuffle,
        learner.has_batch_norm,
    )


def _translate_loss(learner: Learner) -> Loss:
    loss: Any = learner.objective.loss
    name = learner.objective.name
    kind: type = type(loss)
    is_regression = not learner.objective.task.is_discrete
    for option, usual in _DEFAULT_LOSS_OPTIONS.items():
        value = getattr(loss, option, usual)
        if value is not None if usual is None else value != usual:
            raise Untranslatable(f"the loss {name} has the option {option}")
    if "forward" not in getattr(loss, "__dict__", ()):
        if kind in (nn.CrossEntropyLoss, nn.NLLLoss, ProbabilityLoss):
            return Loss("softmax", label_smoothing=getattr(loss, "label_smoothing", 0.0))
        if kind in (nn.BCEWithLogitsLoss, nn.BCELoss) and not is_regression:
            return Loss("sigmoid")
        if kind in (nn.MSELoss, nn.L1Loss) and is_regression:
            return Loss("squared" if kind is nn.MSELoss else "absolute")
        if kind is nn.HuberLoss and is_regression:
            return Loss("huber", huber_delta=loss.delta)
        if kind is nn.SmoothL1Loss and is_regression:
            return Loss("huber", 1 / loss.beta, loss.beta) if loss.beta else Loss("absolute")
    raise Untranslatable(f"it does not know the loss {name} for {learner.objective.task}")


def check_optimizer(optimizer: optim.Optimizer) -> None:
    """Raise Untranslatable unless the optimiser is a known one."""
    if type(optimizer) not in (optim.SGD, optim.Adam, optim.AdamW, optim.RMSprop):
        raise Untranslatable(f"it does not know the optimiser {type(optimizer).__name__}")


def _options(optimizer: optim.Optimizer) -> dict[str, Any]:
    """The settings that all the optimiser's groups share, and the weight decay of each."""
    groups = optimizer.param_groups
    for name, value in (item for group in groups for item in group.items()):
        if name not in _TRANSLATED | _HARMLESS | _SET_BY_SCHEDULERS and value:
            raise Untranslatable(f"the optimiser has the option {name}")
    first, *others = ({name: group[name] for name in _TRANSLATED & set(group)} for group in groups)
    if any(other != first for other in others):
        raise Untranslatable("the optimiser's groups have different settings")
    return first | {"decays": [group["weight_decay"] for group in groups]}


def _rate(optimizer: optim.Optimizer) -> float:
    rates = {float(group["lr"]) for group in optimizer.param_groups}
    if len(rates) > 1:
        raise Untranslatable("the optimiser's groups have different learning rates")
    return rates.pop()


def _translate_optimizer(kind: type, rate: float, options: dict[str, Any]) -> Optimizer:
    if kind is optim.SGD:
        momentum, nesterov = options["momentum"], options["nesterov"]
        return Optimizer("sgd", rate, momentum, nesterov=nesterov, decoupled_decay=False)
    if kind is optim.RMSprop:
        moments = options["momentum"], options["alpha"]
        return Optimizer("rmsprop", rate, *moments, options["eps"], decoupled_decay=False)
    beta1, beta2 = map(float, options["betas"])
    is_decoupled = options.get("decoupled_weight_decay", kind is optim.AdamW)
    return Optimizer("adam", rate, beta1, beta2, options["eps"], decoupled_decay=is_decoupled)


class _RecordedSchedule:
    """A schedule that repeats what the real scheduler did."""

    def __init__(self, factors: np.ndarray, by_batch: bool) -> None:
        self.factors, self.by_batch = factors, by_batch

    def __call__(self, steps: np.ndarray, steps_per_epoch: int, epochs: int) -> np.ndarray:
        return self.factors.take(steps if self.by_batch else steps // steps_per_epoch, mode="clip")


def _record_schedule(learner: Learner, rate: float, options: dict[str, Any]) -> _RecordedSchedule | None:
    """Step the scheduler through a whole fit, and keep its rates as factors of `rate`."""
    scheduler, optimizer, by_batch = learner.schedule.scheduler, learner.optimizer, learner.schedule.by_batch
    rates = [_rate(optimizer)]
    if scheduler is None and rates == [rate]:
        return None
    if scheduler is not None:
        _check_scheduler(scheduler)
        with warnings.catch_warnings(action="ignore"):  # That the optimiser has not stepped.
            for _ in range(learner.epochs * (learner.steps_per_epoch if by_batch else 1) - 1):
                try:
                    scheduler.step()
                except ValueError as error:
                    raise Untranslatable(f"the scheduler fails: {error}") from error
                rates.append(_rate(optimizer))
                if _options(optimizer) != options:
                    raise Untranslatable("the scheduler changes more than the learning rate")
    if not rate:
        raise Untranslatable("the schedule starts from a learning rate of zero")
    return _RecordedSchedule(np.array(rates) / rate, by_batch)


def _check_scheduler(scheduler: Any) -> None:
    name = type(scheduler).__name__
    if isinstance(scheduler, lr_scheduler.ReduceLROnPlateau):
        raise Untranslatable(f"{name} depends on how training goes")
    if type(scheduler).__module__ != lr_scheduler.__name__:
        raise Untranslatable(f"it does not know the scheduler {name}")
    for inner in getattr(scheduler, "_schedulers", ()):
        _check_scheduler(inner)
