"""Refusing a model that has already learned these rows, and would be tested on its own training data."""

import time
from collections.abc import Callable

import numpy as np

from foldwise.data.target import Target
from foldwise.engines.outputs import squared_errors
from foldwise.engines.protocol import Job, Prediction
from foldwise.errors import InputError

MOST_ROWS = 256
FAR_BETTER = 0.3
"""The share of a constant's loss that a model must remove to raise suspicion."""
FEWEST_DRAWS, MOST_DRAWS, SECONDS_OF_DRAWS = 20, 300, 5

REMEDY = (
    "Every fit would start out knowing its test rows. Pass a new model or a function that builds one; "
    "if its training never saw these rows, pass pretrained=True."
)


def refuse_if_trained(
    predict: Callable[[np.ndarray, np.random.Generator | None], Prediction], sample: Job
) -> None:
    """`predict(rows, rng)` runs the untrained model; given an `rng`, with its last weights `scrambled`.

    On easy data a fresh model can be right by luck, but then so can one whose last layer is drawn again.
    """
    rng, target = np.random.default_rng(0), sample.data.target
    rows = np.sort(rng.choice(len(target.values), min(len(target.values), MOST_ROWS), replace=False))
    skill = _skill(predict(rows, None), target, rows)
    if not skill > FAR_BETTER:
        return
    deadline = time.monotonic() + SECONDS_OF_DRAWS
    near_misses = 0
    for draw in range(MOST_DRAWS):
        luck = _skill(predict(rows, rng), target, rows) / skill
        near_misses += luck > 0.5
        if luck > 0.85 or near_misses == 3:
            return
        if draw >= FEWEST_DRAWS and time.monotonic() > deadline:
            break
    raise InputError(
        f"Before any training, the model predicts these targets {skill:.0%} better than a constant. {REMEDY}"
    )


def scrambled(weights: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """As likely a draw from any usual initialiser as `weights` itself."""
    return (
        (rng.permutation(weights.ravel()) * rng.choice([-1, 1], weights.size))
        .reshape(weights.shape)
        .astype(weights.dtype)
    )


def _skill(prediction: Prediction, target: Target, rows: np.ndarray) -> float:
    """R² of the values or, for classes, of the probabilities."""
    truth = target.values[rows]
    is_classes = target.task == "classification"
    spread = 1 - ((np.bincount(truth) / len(truth)) ** 2).sum() if is_classes else truth.var(axis=0).sum()
    return 1 - squared_errors(prediction, target, rows).mean() / spread if spread else 0.0
