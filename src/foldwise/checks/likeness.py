"""The rows and targets that the leak checks compare."""

import numpy as np

from foldwise.data.target import Target


def sample_rows(rows: int, most: int) -> np.ndarray:
    """In random order, so that the order of the file cannot pass for a pattern."""
    return np.random.default_rng(0).choice(rows, min(rows, most), replace=False)


def target_series(target: Target) -> list[np.ndarray]:
    """Each target as one column."""
    return list(target.values.reshape(len(target.values), -1).T)
