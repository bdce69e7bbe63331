"""Bootstrap samples of the units that were sampled independently."""

import numpy as np

from foldwise.metrics.out_of_fold import OutOfFold


def draw_counts(oof: OutOfFold, draws: int, rng: np.random.Generator) -> np.ndarray:
    """(draws, n) how often each row is in a bootstrap sample of the units. Untested rows are arbitrary."""
    unit_of_row = np.zeros(len(oof.truth), dtype=np.intp)
    unit_of_row[oof.rows] = oof.units
    counts = np.empty((draws, len(oof.truth)))
    for draw in counts:
        drawn = rng.integers(oof.n_units, size=oof.n_units)
        draw[:] = np.bincount(drawn, minlength=oof.n_units)[unit_of_row]
    return counts
