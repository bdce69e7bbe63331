"""Overlapping windows: each row holds some of the values of the row before, in other places."""

from itertools import accumulate
from typing import Any

import numpy as np

from foldwise.data.features import is_sparse

PAIRS, MOST_VALUES = 5, 1 << 16
FEWEST_SHARED, LEAST_SHARE = 3, 0.05
_MIX = np.uint64(0x9E3779B97F4A7C15)


def overlap(matrix: Any, most: int) -> int:
    """With how many of the following rows, up to `most`, a row usually shares values."""
    if is_sparse(matrix) or matrix.shape[1] < FEWEST_SHARED + 3:
        return 0
    rows = np.random.default_rng(0).integers(len(matrix) - most, size=PAIRS)

    def overlaps(step: int) -> bool:
        misses = accumulate(not _is_shifted(matrix[row], matrix[row + step]) for row in rows)
        return all(count < PAIRS / 2 for count in misses)

    if not overlaps(1):
        return 0
    low, high = 1, most
    while low < high:
        middle = (low + high + 1) // 2
        low, high = (middle, high) if overlaps(middle) else (low, middle - 1)
    return low


def _is_shifted(one: np.ndarray, other: np.ndarray) -> bool:
    """Whether many runs of three values recur in the other row, all moved by the same number of places."""
    _, ours, theirs = np.intersect1d(_runs(one), _runs(other), return_indices=True)
    shifts = np.abs(ours - theirs)
    enough = max(FEWEST_SHARED, LEAST_SHARE * min(len(one), MOST_VALUES))
    return bool(np.bincount(shifts)[1:].max(initial=0) >= enough)


def _runs(row: np.ndarray) -> np.ndarray:
    """A hash of each three values in a row."""
    bits = row[:MOST_VALUES].astype(np.float32).view(np.uint32).astype(np.uint64)
    return (bits[:-2] * _MIX + bits[1:-1]) * _MIX + bits[2:]
