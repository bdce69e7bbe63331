"""Keras's losses, optimisers and schedules as the compiled engine's."""

from collections.abc import Callable
from dataclasses import replace
from types import SimpleNamespace
from typing import Any, Literal

import keras
import numpy as np
from keras import constraints, optimizers
from keras.optimizers import schedules

from foldwise.data.task import Task
from foldwise.engines.keras import internals
from foldwise.engines.keras.batches import DEFAULT_BATCH_SIZE
from foldwise.engines.keras.copying import value_of
from foldwise.engines.keras.graph import overridden
from foldwise.engines.keras.losses import KnownLoss, known_loss, loss_of
from foldwise.engines.keras.translation.callbacks import check_callbacks
from foldwise.engines.keras.translation.options import require_defaults
from foldwise.engines.protocol import Obstacles, Settings, Untranslatable
from foldwise.graph.network import Constraint
from foldwise.graph.training import Loss, Optimizer, Schedule, Training

_LOSSES: dict[str, Literal["softmax", "sigmoid", "squared", "absolute", "huber"]] = {
    "sparse_categorical_crossentropy": "softmax",
    "categorical_crossentropy": "softmax",
    "binary_crossentropy": "sigmoid",
    "mean_squared_error": "squared",
    "mean_absolute_error": "absolute",
    "huber": "huber",
}
_REDUCTIONS = ("sum_over_batch_size", "mean", "mean_with_sample_weight", "sum")
_ADAM = {"beta_1", "beta_2", "epsilon"}
_CLIPPING = {"clipvalue": "clip_value", "clipnorm": "clip_each_norm", "global_clipnorm": "clip_norm"}
_OPTIMIZERS = {
    optimizers.SGD: {"momentum", "nesterov"},
    optimizers.Adam: _ADAM,
    optimizers.AdamW: _ADAM,
    optimizers.RMSprop: {"rho", "momentum", "epsilon"},
}


def translate_training(model: Any, task: Task, settings: Settings) -> Training:
    """What of the model's training does not depend on its network, or raise Untranslatable."""
    assert settings.epochs is not None
    with Obstacles() as obstacles:
        with obstacles.noted():
            loss = translate_loss(model, task)
        with obstacles.noted():
            optimizer = translate_optimizer(model.optimizer)
        with obstacles.noted():
            held = internals.learning_rate(model.optimizer)
            rate, schedule = (
                (float(value_of(held)), None) if hasattr(held, "assign") else translate_schedule(held)
            )
        check_callbacks(settings.callbacks, model.optimizer)
    optimizer, batch_size = replace(optimizer, learning_rate=rate), settings.batch_size or DEFAULT_BATCH_SIZE
    return Training(loss, optimizer, settings.epochs, batch_size, schedule, shuffle=settings.shuffle)


def translate_loss(model: Any, task: Task) -> Loss:
    """The model's loss, or raise Untranslatable."""
    loss, own = known_loss(model), loss_of(model)
    if own is None or internals.compiled_loss(model) is None:
        raise Untranslatable("it has no single compiled loss")
    if isinstance(own, keras.Loss) and (type(own).__call__ is not keras.Loss.__call__ or overridden(own)):
        raise Untranslatable("its loss is called in a way of its own")
    if loss is None:
        loss = (
            KnownLoss("", {}, own.reduction, own.dtype) if isinstance(own, keras.Loss) else KnownLoss("", {})
        )
    name, options = _LOSSES.get(loss.name), dict(loss.options)
    if name in ("softmax", "sigmoid") and not task.is_discrete:
        name = None
    if loss.reduction not in _REDUCTIONS or (name is None and loss.reduction == "mean_with_sample_weight"):
        raise Untranslatable(f"its loss has reduction={loss.reduction!r}")
    given = internals.loss_weights(model)
    factors = [1.0] if given is None else keras.tree.flatten(given)
    if len(factors) != 1 or not isinstance(factors[0], int | float):
        raise Untranslatable("its loss_weights are not one plain number")
    if loss.dtype != "float32":
        raise Untranslatable(f"its loss is computed in {loss.dtype}")
    if name is None:  # Its layers are traced once the shape of the outputs is known.
        return Loss("traced", float(factors[0]), summed=loss.reduction == "sum")
    smoothing, delta = float(options.pop("label_smoothing", 0)), float(options.pop("delta", 1))
    # TensorFlow looks behind a softmax or sigmoid for the logits. The other backends clip probabilities.
    is_clipped = name in ("softmax", "sigmoid") and not options.pop("from_logits", False)
    is_clipped = is_clipped and keras.backend.backend() != "tensorflow"
    for option, value in options.items():
        if value is not None and (option, value) != ("axis", -1):
            raise Untranslatable(f"its loss sets {option}")
    return Loss(
        name,
        float(factors[0]),
        huber_delta=delta,
        label_smoothing=smoothing,
        clip=keras.config.epsilon() if is_clipped else 0.0,
        divide_by_weights=loss.reduction == "mean_with_sample_weight",
        summed=loss.reduction == "sum",
        batchwise=loss.reduction in ("sum", "mean_with_sample_weight"),
    )


def translate_optimizer(optimizer: Any) -> Optimizer:
    """The optimiser with a rate of 1, or raise Untranslatable."""
    kind = type(optimizer)
    # On the torch backend, each optimiser makes itself an instance of that backend's own class.
    if kind.__module__.startswith(f"{internals.PACKAGE}.backend.torch."):
        kind = getattr(optimizers, kind.__name__, kind)
    if kind not in _OPTIMIZERS:
        raise Untranslatable(f"its optimiser is {kind.__name__}")
    understood = _OPTIMIZERS[kind] | {"learning_rate", "weight_decay", *_CLIPPING}
    require_defaults(optimizer, understood, "its optimiser")
    for name in _OPTIMIZERS[kind]:
        if not isinstance(getattr(optimizer, name), int | float):
            raise Untranslatable(f"its optimiser's {name} is not a plain number")
    limits: dict = {ours: max(float(getattr(optimizer, name) or 0), 0) for name, ours in _CLIPPING.items()}
    if sum(map(bool, limits.values())) > 1:
        raise Untranslatable("its optimiser clips in several ways")
    return replace(_update_rule(optimizer, kind), **limits)


def _update_rule(optimizer: Any, kind: type) -> Optimizer:
    if kind is optimizers.SGD:
        momentum = optimizer.momentum
        nesterov = bool(optimizer.nesterov and momentum)
        return Optimizer("sgd", 1.0, momentum, nesterov=nesterov, rate_in_momentum=True)
    if kind is optimizers.RMSprop:
        settings = optimizer.momentum, optimizer.rho, optimizer.epsilon
        return Optimizer("rmsprop", 1.0, *settings, rate_in_momentum=True, early_epsilon=True)
    settings = optimizer.beta_1, optimizer.beta_2, optimizer.epsilon
    return Optimizer("adam", 1.0, *settings, early_epsilon=True)


def weight_decay(optimizer: Any, variable: Any) -> float:
    """The decay that the optimiser applies to this variable."""
    pattern = internals.decay_pattern(optimizer)
    if internals.is_excluded_from_decay(optimizer, variable) or (pattern and pattern.search(variable.name)):
        return 0.0
    return float(optimizer.weight_decay or 0)


def translate_constraint(variable: Any) -> Constraint | None:
    """What the optimiser does to a trainable variable after each step, or raise Untranslatable."""
    if (rule := variable.constraint) is None:
        return None
    if type(rule) is constraints.NonNeg:
        return Constraint("non_negative")
    what = f"the constraint on {variable.path!r}"
    if type(rule) not in (constraints.MaxNorm, constraints.UnitNorm, constraints.MinMaxNorm):
        raise Untranslatable(f"{what} is not one of Keras's own")
    require_defaults(rule, {"axis", "min_value", "max_value", "rate"}, what)
    rank = len(variable.shape)
    given = range(rank) if rule.axis is None else keras.tree.flatten(rule.axis)
    axes = sorted({axis - rank if axis >= 0 else axis for axis in given})
    leading = [axis for axis in axes if axis != -1]
    if not all(-rank <= axis < rank for axis in given) or (np.diff(leading) != 1).any():
        raise Untranslatable(f"{what} runs over the axes {rule.axis}")
    high = float(getattr(rule, "max_value", 1))
    low = float(getattr(rule, "min_value", type(rule) is constraints.UnitNorm))
    return Constraint("norm", tuple(axes), low, high, float(getattr(rule, "rate", 1)), keras.config.epsilon())


def translate_schedule(schedule: Any) -> tuple[float, Schedule]:
    """A learning rate, and the factors on it."""
    if type(schedule) not in _FORMULAS:
        raise Untranslatable(f"its learning rate comes from a {type(schedule).__name__}")
    formula, options = _FORMULAS[type(schedule)]
    require_defaults(schedule, options, "its schedule")
    settings = SimpleNamespace(**{name: getattr(schedule, name) for name in options})
    if formula is piecewise and list(settings.boundaries) != sorted(settings.boundaries):
        raise Untranslatable("its schedule's boundaries are out of order")
    rate = float(getattr(settings, "warmup_target", None) or formula(settings, np.zeros(1))[0]) or 1.0

    def factors(steps: np.ndarray, steps_per_epoch: int, epochs: int) -> np.ndarray:
        return formula(settings, steps) / rate

    factors.__name__ = formula.__name__
    return rate, factors


# Each formula gives the rates at these steps from a schedule's settings `s`. Results show its name.


def _periods(s: Any, steps: np.ndarray) -> np.ndarray:
    return steps // s.decay_steps if s.staircase else steps / s.decay_steps


def _cosine(progress: np.ndarray) -> np.ndarray:
    return (1 + np.cos(np.pi * progress)) / 2


def exponential(s: Any, steps: np.ndarray) -> np.ndarray:
    return s.initial_learning_rate * np.power(float(s.decay_rate), _periods(s, steps))


def inverse_time(s: Any, steps: np.ndarray) -> np.ndarray:
    return s.initial_learning_rate / (1 + s.decay_rate * _periods(s, steps))


def piecewise(s: Any, steps: np.ndarray) -> np.ndarray:
    return np.asarray(s.values, float)[np.searchsorted(s.boundaries, steps)]


def polynomial(s: Any, steps: np.ndarray) -> np.ndarray:
    span = s.decay_steps * (np.maximum(np.ceil(steps / s.decay_steps), 1) if s.cycle else 1)
    left = 1 - np.minimum(steps / span, 1)
    return (s.initial_learning_rate - s.end_learning_rate) * left**s.power + s.end_learning_rate


def cosine(s: Any, steps: np.ndarray) -> np.ndarray:
    start = s.initial_learning_rate
    peak, warmup = (start, 0) if s.warmup_target is None else (s.warmup_target, s.warmup_steps)
    decayed = (1 - s.alpha) * _cosine(np.minimum((steps - warmup) / s.decay_steps, 1)) + s.alpha
    return np.where(steps < warmup, start + (peak - start) * steps / max(warmup, 1), peak * decayed)


_DECAY = {"initial_learning_rate", "decay_steps"}
# CosineDecayRestarts is left to Keras, where rounding decides on which step a restart falls.
_FORMULAS: dict[type, tuple[Callable[[Any, np.ndarray], np.ndarray], set[str]]] = {
    schedules.ExponentialDecay: (exponential, _DECAY | {"decay_rate", "staircase"}),
    schedules.InverseTimeDecay: (inverse_time, _DECAY | {"decay_rate", "staircase"}),
    schedules.PiecewiseConstantDecay: (piecewise, {"boundaries", "values"}),
    schedules.PolynomialDecay: (polynomial, _DECAY | {"end_learning_rate", "power", "cycle"}),
    schedules.CosineDecay: (cosine, _DECAY | {"alpha", "warmup_target", "warmup_steps"}),
}
