"""The learning-rate schedules that the built-in models offer by name."""

import numpy as np

from foldwise.graph.training import Schedule

WARM_UP = 0.05


def cosine(steps: np.ndarray, per_epoch: int, epochs: int) -> np.ndarray:
    """Half a cosine wave, from 1 down to 0."""
    return (1 + np.cos(np.pi * steps / (per_epoch * epochs))) / 2


def warm_cosine(steps: np.ndarray, per_epoch: int, epochs: int) -> np.ndarray:
    """The cosine, with a linear rise over the first 5% of the steps."""
    return cosine(steps, per_epoch, epochs) * np.minimum(1, (steps + 1) / (WARM_UP * per_epoch * epochs))


def linear(steps: np.ndarray, per_epoch: int, epochs: int) -> np.ndarray:
    """A straight line from 1 down to 0."""
    return 1 - steps / (per_epoch * epochs)


def exponential(steps: np.ndarray, per_epoch: int, epochs: int) -> np.ndarray:
    """A geometric fall from 1 to 0.01."""
    return 0.01 ** (steps / (per_epoch * epochs))


def step(steps: np.ndarray, per_epoch: int, epochs: int) -> np.ndarray:
    """A tenth after half of the epochs, and a hundredth after three quarters."""
    done = steps // per_epoch / epochs
    return np.where(done < 0.5, 1.0, np.where(done < 0.75, 0.1, 0.01))


SCHEDULES: dict[str, Schedule | None] = {
    "constant": None,
    "cosine": cosine,
    "warm_cosine": warm_cosine,
    "linear": linear,
    "exponential": exponential,
    "step": step,
}
