"""Refusing a model that has already learned these rows, and would be tested on its own training data."""

import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from foldwise.data.features import as_array
from foldwise.data.target import Target
from foldwise.engines.outputs import squared_errors
from foldwise.engines.protocol import Job, Prediction
from foldwise.errors import InputError

MOST_ROWS = 256
FAR_BETTER = 0.3
"""The share of a constant's loss that a model must remove to raise suspicion."""
NEARLY_PERFECT = 0.95
"""No new last layer removes this share by luck, unless the data is so easy that a whole new network can."""
SMALLEST_ERROR = 1e-3
FEWEST_DRAWS, MOST_DRAWS, SECONDS_OF_DRAWS = 20, 300, 5

REMEDY = (
    "Every fit would start out knowing its test rows. Pass a new model or a function that builds one; "
    "if its training never saw these rows, pass pretrained=True."
)


def refuse_if_trained(
    predict: Callable[[np.ndarray, dict[int, np.ndarray]], Prediction], matrices: Sequence[Any], sample: Job
) -> None:
    """On easy data a fresh model can be right by luck, but then so can one whose weights are drawn again.

    `matrices` are the trainable weights less the biases, ending with the last layer's.
    `predict(rows, drawn)` runs the untrained model, with `drawn[i]` in place of `matrices[i]`.
    """
    rng, target = np.random.default_rng(0), sample.data.target
    rows = np.sort(rng.choice(len(target.values), min(len(target.values), MOST_ROWS), replace=False))
    skill = _skill(predict(rows, {}), target, rows)
    if not skill > FAR_BETTER:
        return

    def skills_by_luck(places: range) -> Iterator[float]:
        deadline = time.monotonic() + SECONDS_OF_DRAWS
        for draw in range(MOST_DRAWS):
            if draw > FEWEST_DRAWS and time.monotonic() > deadline:
                return
            drawn = {place: _scrambled(as_array(matrices[place]), rng) for place in places}
            yield _skill(predict(rows, drawn), target, rows)

    places = range(len(matrices))
    is_luck = _comes_near(map(_stretched, skills_by_luck(places[-1:])), _stretched(skill))
    if is_luck and skill > NEARLY_PERFECT:
        # Training can sort the classes so well before the last layer that any last layer may do.
        is_luck = _comes_near(skills_by_luck(places), skill)
    if not is_luck:
        raise InputError(
            f"Before any training, the model predicts these targets {skill:.0%} better than a constant. "
            f"{REMEDY}"
        )


def _comes_near(draws: Iterator[float], observed: float) -> bool:
    """Whether one draw almost equals it, or three get half way."""
    half_way = 0
    for draw in draws:
        half_way += draw > 0.5 * observed
        if draw > 0.85 * observed or half_way == 3:
            return True
    return False


def _stretched(skill: float) -> float:
    """On this scale 0.99 is twice as good as 0.9."""
    return -np.log(max(1 - skill, SMALLEST_ERROR))


def _scrambled(weights: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """As likely a draw from any usual initialiser as `weights` itself."""
    drawn = rng.permutation(weights.ravel()) * rng.choice([-1, 1], weights.size)
    return drawn.reshape(weights.shape).astype(weights.dtype)


def _skill(prediction: Prediction, target: Target, rows: np.ndarray) -> float:
    """R² of the values or, for classes, of the probabilities."""
    truth = target.values[rows]
    is_classes = target.task == "classification"
    spread = 1 - ((np.bincount(truth) / len(truth)) ** 2).sum() if is_classes else truth.var(axis=0).sum()
    return 1 - squared_errors(prediction, target, rows).mean() / spread if spread else 0.0
