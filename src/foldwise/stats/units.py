"""The units that were sampled independently: rows, groups, or stretches of time."""

from math import isqrt

import numpy as np

from foldwise.stats.out_of_fold import OutOfFold


def independent_units(oof: OutOfFold) -> np.ndarray:
    """(P,) each prediction's unit, coded 0..G-1.

    Neighbours in time are alike, so there the units are about √n blocks of √n consecutive rows (batch
    means), unless the groups are fewer still.
    """
    labelled = oof.rows if oof.clusters is None else oof.clusters[oof.rows]
    units = (np.cumsum(np.bincount(labelled) > 0) - 1)[labelled]
    n_blocks = max(2, isqrt(oof.n_tested))
    if not oof.forward_in_time or units.max() < n_blocks:
        return units
    times = np.arange(len(units))
    if len(units) > oof.n_tested:
        _, first_seen, row = np.unique(oof.rows, return_index=True, return_inverse=True)
        times = first_seen.argsort().argsort()[row]
    return times * n_blocks // oof.n_tested


def rows_are_independent(oof: OutOfFold) -> bool:
    return oof.clusters is None and not oof.forward_in_time


def draw_counts(oof: OutOfFold, draws: int, rng: np.random.Generator) -> np.ndarray:
    """(draws, n) how often each row is in a bootstrap sample of the units. Untested rows are arbitrary."""
    units = independent_units(oof)
    n_units = units.max() + 1
    unit_of_row = np.zeros(len(oof.truth), dtype=np.intp)
    unit_of_row[oof.rows] = units
    counts = np.empty((draws, len(oof.truth)))
    for draw in counts:
        draw[:] = np.bincount(rng.integers(n_units, size=n_units), minlength=n_units)[unit_of_row]
    return counts
