"""Array helpers that the metrics and statistics share."""

import numpy as np


def segment_ids(bounds: np.ndarray) -> np.ndarray:
    """(P,) the segment that each prediction is in."""
    return np.repeat(np.arange(len(bounds) - 1), bounds[1:] - bounds[:-1])


def coded(labels: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """The labels, renumbered so that those of these rows are 0..G-1. The others get any of those numbers."""
    is_used = np.bincount(labels[rows], minlength=labels.max() + 1) > 0
    return np.maximum(np.cumsum(is_used) - 1, 0)[labels]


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


def sum_of_squares(values: np.ndarray) -> float:
    """Σ values². A dot product would wake BLAS's threads, which then spin on the next fits' cores."""
    return float(np.einsum("i,i", values, values))
