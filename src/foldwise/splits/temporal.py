"""Splitting along time. Times are ranks, and rows with equal times stay together."""

import numpy as np


def period_starts(time: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """The times that come nearest to having these shares of the rows before them, and are all different."""
    times, counts = np.unique(time, return_counts=True)
    before = np.cumsum(counts) - counts
    nearest = np.searchsorted((before[:-1] + before[1:]) / 2, shares * len(time))
    # Where one time holds many rows, push the later periods on so that none is empty.
    order = np.arange(len(shares))
    nearest = np.maximum.accumulate(np.maximum(nearest - order, 1)) + order
    return times[np.maximum(np.minimum(nearest, len(times) - len(shares) + order), 0)]


def past_of(tested: np.ndarray, time: np.ndarray, gap: int, clusters: np.ndarray | None) -> np.ndarray:
    """Whether each row is early enough to train on, and shares no cluster with a tested row."""
    earlier = time < time[tested].min() - gap
    return earlier if clusters is None else earlier & ~np.isin(clusters, clusters[tested])
