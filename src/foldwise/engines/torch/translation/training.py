"""Translating the losses, optimisers and schedulers that the compiled engine knows."""

import warnings
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from torch import nn, optim
from torch.optim import lr_scheduler

from foldwise.engines.protocol import Obstacles, Settings, Untranslatable
from foldwise.engines.torch.clipping import NORM_EPSILON
from foldwise.engines.torch.losses import Objective, ProbabilityLoss
from foldwise.engines.torch.model import Learner
from foldwise.engines.torch.schedulers import members
from foldwise.engines.torch.translation.losses import LossTranslator
from foldwise.graph.network import Network
from foldwise.graph.policies import STOPPING_SHARE, Figure, Monitor, Plateau
from foldwise.graph.training import Loss, Optimizer, Training

# The losses that are a cross-entropy of the logits before these endings.
_PAIRS = {
    (nn.CrossEntropyLoss, "log_softmax"),
    (nn.NLLLoss, "log_softmax"),
    (ProbabilityLoss, "softmax"),
    (nn.BCELoss, "sigmoid"),
}
_TRANSLATED = {"momentum", "nesterov", "betas", "alpha", "eps", "decoupled_weight_decay"}
_HARMLESS = {"params", "param_names", "name", "lr", "weight_decay", "foreach", "fused", "capturable"}
_SET_BY_SCHEDULERS = {"initial_lr", "max_lr", "min_lr", "max_momentum", "base_momentum"}


def translate_training(learner: Learner, settings: Settings, translate_loss: LossTranslator) -> Training:
    """The learner's training as data, or Untranslatable. This runs its scheduler to the end."""
    with Obstacles() as obstacles:
        with obstacles.noted():
            loss = _translate_loss(learner, translate_loss)
        with obstacles.noted():
            _check_optimizer(learner.optimizer)
            options = _options(learner.optimizer)
            if learner.optimizer.state:
                raise Untranslatable("the optimiser has already taken steps")
        _check_scheduler(learner.schedule.scheduler)
    optimizer = _translate_optimizer(type(learner.optimizer), _rates(learner.optimizer), options)
    value, norm = learner.clipping
    training = Training(
        replace(loss, scale=loss.scale * learner.weight_scale()),
        replace(optimizer, clip_value=value, clip_norm=norm, clip_epsilon=NORM_EPSILON),
        learner.epochs,
        learner.batch_size,
        shuffle=settings.shuffle,
        join_last_row=learner.has_batch_norm,
    )
    if learner.schedule.monitor:
        training = replace(
            training, policies=(_plateau(learner.schedule.scheduler),), stopping_share=STOPPING_SHARE
        )
    elif learner.schedule.scheduler is not None:
        training = _with_schedule(training, learner)
    return training.with_patience(settings.patience)


def up_to_the_loss(network: Network, objective: Objective) -> Network:
    """The network without a final softmax or sigmoid that its cross-entropy takes over."""
    if not _takes_ending(objective):
        return network
    if network.ending != objective.ending:
        raise Untranslatable("the module has layers after its last sigmoid, or an unclear last layer")
    return network.without_last_layer()


def _takes_ending(objective: Objective) -> bool:
    return objective.task.is_discrete and (type(objective.loss), objective.ending) in _PAIRS


def _translate_loss(learner: Learner, translate_loss: LossTranslator) -> Loss:
    """One of the fused losses if it can be, and otherwise the loss's own layers."""
    objective, task = learner.objective, learner.objective.task
    try:
        loss = _fused_loss(objective)
    except Untranslatable:
        if _takes_ending(objective) or objective.link:
            raise
        network, is_summed, is_of_batch = translate_loss(learner)
        loss = Loss("traced", summed=is_summed, network=network, takes_codes=objective.takes_codes)
        loss = replace(loss, batchwise=is_of_batch or (is_summed and not objective.is_summed))
    return replace(
        loss,
        output_kind=objective.output_kind if task.is_discrete and not _takes_ending(objective) else None,
        picks_one=task.is_exclusive and objective.width > 1,
        flipped=objective.is_flipped,
        doubt=objective.doubt,
    )


def _fused_loss(objective: Objective) -> Loss:
    given: Any = objective.loss
    loss, name = _formula(objective), objective.name
    weights = {"class_weights": "weight", "positive_weights": "pos_weight"}
    options: dict[str, Any] = {ours: _for_each_output(objective, theirs) for ours, theirs in weights.items()}
    if getattr(given, "ignore_index", -100) != -100:
        raise Untranslatable(f"the loss {name} has the option ignore_index")
    if given.reduction not in ("mean", "sum"):
        raise Untranslatable(f"the loss {name} has the option reduction={given.reduction!r}")
    return replace(
        loss,
        scale=loss.scale * (objective.width if objective.is_summed and loss.name != "softmax" else 1),
        summed=objective.is_summed,
        **options,
    )


def _formula(objective: Objective) -> Loss:
    loss: Any = objective.loss
    kind, task, is_paired = type(loss), objective.task, _takes_ending(objective)
    if "forward" not in getattr(loss, "__dict__", ()) and objective.link is None:
        if task.is_exclusive and (kind is nn.CrossEntropyLoss or (is_paired and kind is not nn.BCELoss)):
            return Loss("softmax", label_smoothing=getattr(loss, "label_smoothing", 0.0))
        if task.is_discrete and (kind is nn.BCEWithLogitsLoss or (is_paired and kind is nn.BCELoss)):
            return Loss("sigmoid", saturates=kind is nn.BCELoss)
        if kind in (nn.MSELoss, nn.L1Loss):
            return Loss("squared" if kind is nn.MSELoss else "absolute")
        if kind is nn.HuberLoss:
            return Loss("huber", huber_delta=loss.delta)
        if kind is nn.SmoothL1Loss:
            return Loss("huber", 1 / loss.beta, loss.beta) if loss.beta else Loss("absolute")
    raise Untranslatable(f"it does not know the loss {objective.name} for {task}")


def _for_each_output(objective: Objective, option: str) -> tuple[float, ...]:
    """The loss's weights of this name, or nothing if it has none."""
    if (weights := getattr(objective.loss, option, None)) is None:
        return ()
    if (
        weights.requires_grad
        or weights.shape[:-1].numel() != 1
        or weights.numel() not in (1, objective.width)
    ):
        raise Untranslatable(f"the {option} of the loss {objective.name} is not a constant for each output")
    return tuple(weights.flatten().expand(objective.width).tolist())


def _check_optimizer(optimizer: optim.Optimizer) -> None:
    """Raise Untranslatable unless the optimiser is a known one."""
    if type(optimizer) not in (optim.SGD, optim.Adam, optim.AdamW, optim.RMSprop):
        raise Untranslatable(f"it does not know the optimiser {type(optimizer).__name__}")


def _options(optimizer: optim.Optimizer) -> dict[str, Any]:
    """The settings that all the optimiser's groups share."""
    groups = optimizer.param_groups
    for name, value in (item for group in groups for item in group.items()):
        if name not in _TRANSLATED | _HARMLESS | _SET_BY_SCHEDULERS and value:
            raise Untranslatable(f"the optimiser has the option {name}")
    first, *others = ({name: group[name] for name in _TRANSLATED & set(group)} for group in groups)
    if any(other != first for other in others):
        raise Untranslatable("the optimiser's groups have different settings")
    return first


def _rates(optimizer: optim.Optimizer) -> list[float]:
    return [float(group["lr"]) for group in optimizer.param_groups]


def _translate_optimizer(kind: type, rates: list[float], options: dict[str, Any]) -> Optimizer:
    make = partial(Optimizer, learning_rate=rates[0], group_rates=tuple(rates[1:]), decoupled_decay=False)
    if kind is optim.SGD:
        return make("sgd", momentum=options["momentum"], nesterov=options["nesterov"])
    if kind is optim.RMSprop:
        return make(
            "rmsprop", momentum=options["momentum"], square_momentum=options["alpha"], epsilon=options["eps"]
        )
    beta1, beta2 = map(float, options["betas"])
    is_decoupled = options.get("decoupled_weight_decay", kind is optim.AdamW)
    return make(
        "adam", momentum=beta1, square_momentum=beta2, epsilon=options["eps"], decoupled_decay=is_decoupled
    )


def _plateau(scheduler: Any) -> Plateau:
    if scheduler.last_epoch:
        raise Untranslatable("the scheduler has already taken steps")
    is_max, is_relative = scheduler.mode == "max", scheduler.threshold_mode == "rel"
    monitor = Monitor(Figure("accuracy" if is_max else "loss"), is_max, scheduler.threshold, is_relative)
    floors = tuple(map(float, scheduler.min_lrs))
    # It waits one epoch longer than its setting says.
    return Plateau(
        scheduler.patience + 1, monitor, scheduler.factor, scheduler.cooldown, floors, scheduler.eps
    )


class _RecordedSchedule:
    """A schedule that repeats what the real scheduler did."""

    def __init__(self, factors: np.ndarray, by_batch: bool) -> None:
        self.factors, self.by_batch = factors, by_batch

    def __call__(self, steps: np.ndarray, steps_per_epoch: int, epochs: int) -> np.ndarray:
        return self.factors.take(steps if self.by_batch else steps // steps_per_epoch, 0, mode="clip")


def _with_schedule(training: Training, learner: Learner) -> Training:
    """Step the scheduler through a whole fit, and keep its rates, as factors of 1, and its momenta."""
    scheduler, optimizer, by_batch = learner.schedule.scheduler, learner.optimizer, learner.schedule.by_batch
    others = _other_settings(optimizer)
    rates, momenta = [_rates(optimizer)], [training.optimizer.momentum]
    with warnings.catch_warnings(action="ignore"):  # That the optimiser has not stepped.
        for _ in range(learner.epochs * (learner.steps_per_epoch if by_batch else 1) - 1):
            try:
                scheduler.step()
            except ValueError as error:
                raise Untranslatable(f"the scheduler fails: {error}") from error
            rates.append(_rates(optimizer))
            momenta.append(_momentum(optimizer))
    if _other_settings(optimizer) != others:
        raise Untranslatable("the scheduler changes more than the learning rate and the momentum")
    if training.optimizer.name != "adam" and any(momenta) and not all(momenta):
        raise Untranslatable("the scheduler takes the momentum to zero, where torch suspends it")
    ones = replace(training.optimizer, learning_rate=1.0, group_rates=(1.0,) * (len(rates[0]) - 1))
    return replace(
        training,
        optimizer=ones,
        schedule=_RecordedSchedule(np.array(rates), by_batch),
        momentum_schedule=_RecordedSchedule(np.array(momenta), by_batch) if len(set(momenta)) > 1 else None,
    )


def _other_settings(optimizer: optim.Optimizer) -> list[Any]:
    names = sorted(_TRANSLATED - {"momentum", "betas"} | {"weight_decay"})
    return [(*map(g.get, names), g.get("betas", ())[1:]) for g in optimizer.param_groups]


def _momentum(optimizer: optim.Optimizer) -> float:
    momenta = {float(g["betas"][0] if "betas" in g else g["momentum"]) for g in optimizer.param_groups}
    if len(momenta) > 1:
        raise Untranslatable("the optimiser's groups have different settings")
    return momenta.pop()


def _check_scheduler(scheduler: Any) -> None:
    for each in members(scheduler) if scheduler is not None else ():
        if type(each).__module__ != lr_scheduler.__name__:
            raise Untranslatable(f"it does not know the scheduler {type(each).__name__}")
