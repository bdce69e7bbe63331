"""The probability from which a row counts as positive, and the choice of it."""

from dataclasses import dataclass, replace

import numpy as np

from foldwise.data.task import CLASSIFICATION
from foldwise.metrics.definition import Metric
from foldwise.metrics.out_of_fold import OutOfFold

MOST_CANDIDATES = 200


@dataclass(frozen=True, eq=False)
class Threshold:
    """A row is positive if its probability is at least the value."""

    values: np.ndarray
    """One for two classes, or one for each label. (rows, values) gives each row its own."""
    positive: int | None
    """The code of the positive class. None for labels."""

    def decide(self, probabilities: np.ndarray) -> np.ndarray:
        """The predictions, in the form of `Target.values`."""
        if self.positive is None:
            return (probabilities >= self.values).astype(np.int64)
        is_positive = probabilities[:, self.positive] >= self.values[..., 0]
        return np.where(is_positive, self.positive, 1 - self.positive)


def best_threshold(metric: Metric, oof: OutOfFold) -> Threshold:
    """The threshold with the best score on all these predictions together. Each label gets its own."""
    if oof.task.is_exclusive:
        return Threshold(np.array([_best_value(metric, oof)]), oof.positive)
    return Threshold(np.array([_best_value(metric, _label(oof, k)) for k in range(len(oof.labels))]), None)


def minds_both_errors(metric: Metric, example: OutOfFold) -> bool:
    """Whether misses and false alarms both worsen the score. If not, an extreme threshold is always best."""
    is_positive, is_spoiled = example.actual == example.positive, np.arange(len(example.rows)) % 2 == 1
    answers = is_positive, is_positive & ~is_spoiled, is_positive | is_spoiled
    perfect, *spoiled = (_gain(metric, example, each) for each in answers)
    return not any(gain >= perfect for gain in spoiled)


def _best_value(metric: Metric, oof: OutOfFold) -> float:
    """Of equally good values, the nearest to a half."""
    assert oof.confidence is not None
    chances = oof.confidence[:, oof.positive].astype(np.float64)
    candidates = _candidates(chances, oof.actual == oof.positive)
    gains = np.nan_to_num([_gain(metric, oof, chances >= value) for value in candidates], nan=-np.inf)
    best = candidates[np.isclose(gains, gains.max(), rtol=1e-12, atol=0)]
    return float(best[np.abs(best - 0.5).argmin()])


def _candidates(chances: np.ndarray, is_positive: np.ndarray) -> np.ndarray:
    """The corners of the ROC curve, each midway between two probabilities, and its two ends.

    Between corners, a threshold can shed a false alarm or gain a hit at no cost.
    """
    levels, level = np.unique(chances, return_inverse=True)
    has_positive, has_negative = (np.bincount(level, side) > 0 for side in (is_positive, ~is_positive))
    corners = ((levels[:-1] + levels[1:]) / 2)[has_negative[:-1] & has_positive[1:]]
    if len(corners) > MOST_CANDIDATES:
        corners = corners[np.linspace(0, len(corners) - 1, MOST_CANDIDATES).round().astype(int)]
    return np.r_[levels[0] / 2, corners, max((levels[-1] + 1) / 2, np.nextafter(levels[-1], 2))]


def _gain(metric: Metric, oof: OutOfFold, is_positive: np.ndarray) -> float:
    """The score of these answers, with the sign that makes higher better."""
    answered = replace(oof, predicted=np.where(is_positive, oof.positive, 1 - oof.positive))
    score = float(metric.scorer(answered).scores(oof.bounds[[0, -1]])[0])
    return score if metric.higher_is_better else -score


def _label(oof: OutOfFold, label: int) -> OutOfFold:
    """One label, as two classes."""
    assert oof.confidence is not None
    chances = oof.confidence[:, label]
    return replace(
        oof,
        task=CLASSIFICATION,
        truth=oof.truth[:, label],
        labels=np.arange(2),
        predicted=oof.predicted[:, label],
        confidence=np.column_stack([1 - chances, chances]),
        positive=1,
    )
