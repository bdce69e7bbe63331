"""How many trials a proportion rests on. Ten positives say little about recall, however many rows there are.

A macro average of k rates over n₁, ..., nₖ trials varies like one rate over k² / Σ(1/nᵢ) trials.
"""

import numpy as np

from foldwise.metrics.arrays import divide
from foldwise.metrics.out_of_fold import OutOfFold


def of_every_class(oof: OutOfFold) -> float:
    """The trials of a mean over all classes, such as balanced accuracy."""
    return _macro(_per_class(oof, oof.actual))


def of_positives(oof: OutOfFold) -> float:
    """The trials of recall."""
    return _macro(_per_scored_class(oof, oof.actual))


def of_predicted_positives(oof: OutOfFold) -> float:
    """The trials of precision."""
    return _macro(_per_scored_class(oof, oof.predicted))


def of_either_positives(oof: OutOfFold) -> float:
    """The trials of F1: (actual + predicted)/(2 − F1), as a hit counts twice and a miss once.

    F1 is 2J/(1 + J), where J is the binomial share of hits among actual or predicted positives.
    """
    total = _per_scored_class(oof, oof.actual) + _per_scored_class(oof, oof.predicted)
    hits = _per_scored_class(oof, oof.actual, counted=oof.actual == oof.predicted)
    return _macro(total / (2 - divide(2 * hits, total)))


def of_pairs(oof: OutOfFold) -> float:
    """The trials of AUC: 3pq/(p + q) for p positives and q negatives.

    That many give the variance of a chance AUC, (1/p + 1/q)/12.
    """
    positives = _per_scored_class(oof, oof.actual)
    return _macro(3 * positives * (1 - positives / oof.n_tested))


def of_rarest_class(oof: OutOfFold) -> float:
    """The tested rows of the rarest class, and at least one."""
    return max(float(_per_class(oof, oof.actual).min()), 1.0)


def _per_class(oof: OutOfFold, outcomes: np.ndarray, counted: np.ndarray | None = None) -> np.ndarray:
    if outcomes.ndim == 1:
        counts = np.bincount(outcomes, counted, len(oof.labels))
    else:
        counts = np.count_nonzero(outcomes if counted is None else outcomes * counted, axis=0)
    return counts / len(outcomes) * oof.n_tested


def _per_scored_class(oof: OutOfFold, outcomes: np.ndarray, counted: np.ndarray | None = None) -> np.ndarray:
    counts = _per_class(oof, outcomes, counted)
    return counts[[oof.positive]] if oof.is_binary else counts


def _macro(trials: np.ndarray) -> float:
    # A class that was never tested is as unknown as can be; leaving it out would narrow the interval.
    return float(len(trials) ** 2 / (1 / np.maximum(trials, 1)).sum())
