"""Influence on a user's function, found by scoring it again on parts of the rows."""

import numpy as np

from foldwise.metrics.arrays import coded, divide, mean_of_defined, segment_ids
from foldwise.metrics.definition import Scorer
from foldwise.metrics.out_of_fold import MOST_STRETCHES, OutOfFold

_MOST_REPEATS = 5
# With more fits in a repeat, their spread says little that the rows do not.
_MOST_FITS_LEFT_OUT = 100


def influence(
    scorer: Scorer, oof: OutOfFold, is_whole: bool, known: np.ndarray | float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The influence of blocks of units on each of the first repeats, with a row of each and its repeat.

    Each replicate holds half of the blocks twice, as a Hadamard matrix has it, and a block's influence is
    half of the mean difference between replicates with and without it. Unlike leaving one block out, that
    also holds for a median. `known` is added to the influence of each prediction.
    """
    n_repeats, block_of_row = min(len(oof.repeat_bounds) - 1, _MOST_REPEATS), _blocks(oof)
    blocks = block_of_row[oof.rows]
    n_blocks = int(blocks.max()) + 1
    signs: np.ndarray = np.ones((1, 1))
    while len(signs) <= n_blocks:
        signs = np.kron([[1, 1], [1, -1]], signs)
    signs = signs[:, 1 : n_blocks + 1]

    bounds = oof.bounds[[0, -1]] if is_whole else oof.repeat_bounds[: n_repeats + 1]
    scores = np.concatenate([scorer.resample(bounds, (1 + each[block_of_row])[None]) for each in signs]).T
    found = np.nan_to_num(scores - mean_of_defined(scores)[:, None]) @ signs / len(signs)
    cells = segment_ids(oof.repeat_bounds) * n_blocks + blocks
    added = np.bincount(cells, np.broadcast_to(known, cells.shape), n_repeats * n_blocks)
    found = found - found.mean(axis=1, keepdims=True) + added[: n_repeats * n_blocks].reshape(n_repeats, -1)

    rows = np.empty(n_blocks, np.intp)
    rows[blocks] = oof.rows
    return found.ravel(), np.tile(rows, n_repeats), np.arange(n_repeats).repeat(n_blocks)


def _blocks(oof: OutOfFold) -> np.ndarray:
    """(n,) the stretches of an order, or else random blocks of units, or parts of them if they are few.

    A fixed seed pairs two results.
    """
    if oof.stretches is not None:
        return oof.stretches
    rng, parts = np.random.default_rng(0), max(MOST_STRETCHES // oof.n_units, 1)
    blocks = rng.permutation(oof.n_units)[oof.units] * parts + rng.integers(parts, size=len(oof.units))
    return coded(blocks % MOST_STRETCHES, oof.rows)


def fit_values(scorer: Scorer, oof: OutOfFold, repeat_scores: np.ndarray) -> np.ndarray:
    """(J,) each fit's linear part in its repeat's score, from that score when the fit's rows are left out."""
    if len(oof.repeats) == len(repeat_scores):
        return repeat_scores
    without = np.full(len(oof.repeats), np.nan)
    if len(without) <= _MOST_FITS_LEFT_OUT * len(repeat_scores):
        for fit, repeat in enumerate(oof.repeats):
            counts = np.ones((1, len(oof.truth)))
            counts[0, oof.rows[oof.bounds[fit] : oof.bounds[fit + 1]]] = 0
            without[fit] = scorer.resample(oof.repeat_bounds[repeat : repeat + 2], counts)[0, 0]
    own = repeat_scores[oof.repeats]
    return own + divide((own - without) * (1 - oof.fit_shares), oof.fit_shares, np.nan)
