"""The sets of rows that no split may cut: groups, copies, and blocks of an order."""

import math

import numpy as np

from foldwise.data.screening.duplicates import components
from foldwise.splits.temporal import period_starts

MOST_BLOCKS, FEWEST_BLOCKS = 100, 8
GAPS_COST = 0.15
"""The share of its training rows that a fit should lose to the gaps at most."""


def joined(groups: np.ndarray, copies: np.ndarray) -> np.ndarray:
    """Codes of the groups, joined wherever two of them hold copies of one row."""
    lowest = components(groups.max() + 1, groups, groups[copies])
    # Copies that chain most groups into one leave nothing to split. The groups then rule, with a finding.
    if np.bincount(lowest).max() > len(lowest) / 2:
        return groups
    return np.unique(lowest, return_inverse=True)[1][groups]


def blocks(order: np.ndarray, gap: int, folds: int) -> np.ndarray:
    """Codes of contiguous blocks of about equal size, a number for each fold, as many as the gaps allow."""
    sizes = np.bincount(order)
    affordable = GAPS_COST * folds * len(sizes) / (2 * gap) if gap else math.inf
    each = max(2, math.ceil(FEWEST_BLOCKS / folds), int(min(affordable, MOST_BLOCKS) / folds))
    if (count := each * folds) >= np.count_nonzero(sizes):
        return np.unique(order, return_inverse=True)[1]
    return np.searchsorted(period_starts(order, np.arange(1, count) / count), order, side="right")


def beyond_gap(tested: np.ndarray, order: np.ndarray, gap: int) -> np.ndarray:
    """Whether each row is more than `gap` ranks from every tested one."""
    before = np.cumsum(np.bincount(order[tested] + 1, minlength=order.max() + 2))
    return before[np.minimum(order + gap + 1, len(before) - 1)] == before[np.maximum(order - gap, 0)]
