"""Keras's learning-rate schedules in NumPy, which gives all the steps at once and compiles nothing."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np
from keras.optimizers import schedules

from foldwise.engines.choosing import Untranslatable
from foldwise.engines.keras.chain import require_defaults
from foldwise.models.training import Schedule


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
