"""The error bar that is usually published."""

import numpy as np
from scipy.special import stdtrit


def t_interval(scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean of the fits on the last axis, and t s/√J. Folds without a score are left out."""
    folds = np.ma.masked_invalid(scores)
    count = folds.count(axis=-1)
    half_width = stdtrit(count - 1, 0.975) * folds.std(axis=-1, ddof=1) / np.sqrt(count)
    return np.ma.filled(folds.mean(axis=-1), np.nan), np.ma.filled(half_width, np.nan)
