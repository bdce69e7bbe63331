"""The three questions that every metric answers about a set of predictions."""

from typing import Protocol

import numpy as np


class Scorer(Protocol):
    """One metric, bound to one `OutOfFold`.

    `bounds` cuts the P predictions into S segments, which are fits or repeats. A segment that has no
    score gets NaN.
    """

    def scores(self, bounds: np.ndarray) -> np.ndarray:
        """(S,) the score of each segment."""

    def linearise(self, bounds: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        """The scores, and (P,) influence values wᵢ ∂score/∂wᵢ, or None if they are unknown.

        Influence values add up to zero in each segment, and their squares to the score's variance.
        """

    def resample(self, bounds: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """(B, S) the scores when draw b holds `counts[b, i]` copies of row i of the data."""


def segment_ids(bounds: np.ndarray) -> np.ndarray:
    """(P,) the segment that each prediction is in."""
    return np.repeat(np.arange(len(bounds) - 1), bounds[1:] - bounds[:-1])


def divide(top: np.ndarray | float, bottom: np.ndarray, otherwise: float = 0.0) -> np.ndarray:
    """top / bottom where bottom is positive."""
    positive = bottom > 0
    if positive.all():
        return top / bottom
    return np.where(positive, top / np.where(positive, bottom, 1), otherwise)


def mean_of_defined(values: np.ndarray, weights: np.ndarray | float = 1.0) -> np.ndarray:
    """The weighted mean along the last axis, without the NaNs."""
    defined = ~np.isnan(values)
    total = (np.where(defined, values, 0) * weights).sum(axis=-1)
    return divide(total, (defined * weights).sum(axis=-1), np.nan)
