"""What one constant prediction for all tested rows achieves.

The constant is not chosen per fit: under leave-one-out on balanced labels, that one is always wrong.
"""

from dataclasses import replace

import numpy as np

from foldwise.metrics.out_of_fold import OutOfFold


def constant_predictions(oof: OutOfFold) -> OutOfFold:
    """The same tests, answered by the commonest class or label set with the shares, or by the mean."""
    answer, shares = oof.task.baseline(oof.actual, oof.prediction_weights, len(oof.labels))
    confidence = None if shares is None else np.broadcast_to(shares, (len(oof.rows), len(shares)))
    predicted = np.broadcast_to(answer, oof.actual.shape)
    return replace(oof, predicted=predicted, confidence=confidence, is_probability=shares is not None)


def error_of_median(oof: OutOfFold) -> float:
    """The mean absolute error of the median, which is the constant with the least."""
    weights = oof.prediction_weights
    if oof.weights is None:
        median = np.partition(oof.actual, len(weights) // 2, axis=0)[len(weights) // 2]
    else:
        median = np.quantile(oof.actual, 0.5, axis=0, weights=weights, method="inverted_cdf")
    return float(np.average(np.abs(oof.actual - median), axis=0, weights=weights).mean())


def chance_auc(oof: OutOfFold) -> float:
    """The AUC of a constant."""
    return 0.5


def nothing_explained(oof: OutOfFold) -> float:
    """The R² of the mean."""
    return 0.0
