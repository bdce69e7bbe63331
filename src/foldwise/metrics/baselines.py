"""What one constant prediction for all tested rows achieves.

The constant is not chosen per fit: under leave-one-out on balanced labels, that one is always wrong.
"""

from dataclasses import replace

import numpy as np

from foldwise.metrics.out_of_fold import OutOfFold


def constant_predictions(oof: OutOfFold) -> OutOfFold:
    """The same tests, answered by the commonest class or label set with the shares, or by the mean."""
    weights = oof.prediction_weights
    if oof.task == "classification":
        mean = np.bincount(oof.actual, weights, len(oof.labels)) / weights.sum()
        predicted = np.full(len(weights), mean.argmax())
    else:
        mean = np.average(oof.actual, axis=0, weights=weights)
        answer = mean if oof.task == "regression" else _commonest_row(oof.actual, weights)
        predicted = np.broadcast_to(answer, oof.actual.shape)
    confidence = None if oof.task == "regression" else np.broadcast_to(mean, (len(weights), len(mean)))
    return replace(oof, predicted=predicted, confidence=confidence, is_probability=confidence is not None)


def _commonest_row(labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Taking each label's majority could give a set that no row has."""
    packed = np.ascontiguousarray(np.packbits(labels != 0, axis=1))
    _, first, which = np.unique(
        packed.view(f"V{packed.shape[1]}")[:, 0], return_index=True, return_inverse=True
    )
    return labels[first[np.bincount(which, weights).argmax()]]


def error_of_median(oof: OutOfFold) -> float:
    """The mean absolute error of the median, which is the constant with the least."""
    weights = oof.prediction_weights
    if oof.weights is None:
        median = np.partition(oof.actual, len(weights) // 2, axis=0)[len(weights) // 2]
    else:
        median = np.quantile(oof.actual, 0.5, axis=0, weights=weights, method="inverted_cdf")
    return float(np.average(np.abs(oof.actual - median), axis=0, weights=weights).mean())


def chance_auc(oof: OutOfFold) -> float:
    return 0.5


def nothing_explained(oof: OutOfFold) -> float:
    return 0.0
