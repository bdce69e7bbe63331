"""Metrics built on a loss for each row. Several labels or targets are averaged uniformly."""

import numpy as np

from foldwise.metrics.arrays import divide
from foldwise.metrics.out_of_fold import OutOfFold
from foldwise.metrics.sums import ScoreAndSlopes, Sums, Term


def accuracy(oof: OutOfFold) -> Sums:
    """The share of rows that are right; with several labels, right in every one."""
    right = oof.predicted == oof.actual
    return _mean_of(oof, right if right.ndim == 1 else right.all(axis=1))


def log_loss(oof: OutOfFold) -> Sums:
    """The mean of −log p(truth), with p kept one rounding step away from 0 and 1."""
    likelihood = _probability_of_truth(oof)
    step = float(np.finfo(likelihood.dtype).eps)
    return _mean_of(oof, -np.log(likelihood.astype(np.float64).clip(step, 1 - step)))


def brier(oof: OutOfFold) -> Sums:
    """The mean of (1 − p(truth))² for a yes/no outcome, and of Σₖ (pₖ − yₖ)² for more classes."""
    assert oof.confidence is not None
    likelihood = _probability_of_truth(oof).astype(np.float64)
    if not oof.is_multiclass:
        return _mean_of(oof, (1 - likelihood) ** 2)
    squares = np.einsum("ik,ik->i", oof.confidence, oof.confidence, dtype=np.float64)
    return _mean_of(oof, (squares - likelihood**2) + (1 - likelihood) ** 2)


def mae(oof: OutOfFold) -> Sums:
    """The mean of |y − ŷ|."""
    return _mean_of(oof, np.abs(_errors(oof)))


def rmse(oof: OutOfFold) -> Sums:
    """√mean((y − ŷ)²) for each target."""

    def formula(weight: np.ndarray, squares: np.ndarray) -> ScoreAndSlopes:
        roots = np.sqrt(divide(squares, weight, np.nan))
        score = roots.mean(axis=-1)
        by_weight = divide(-score[..., None], 2 * weight)
        return score, (by_weight, divide(0.5 / roots.shape[-1], roots * weight))

    return Sums(oof, [_ones(oof), Term(_errors(oof) ** 2)], formula)


def r2(oof: OutOfFold) -> Sums:
    """1 − Σ(y − ŷ)² / Σ(y − ȳ)² for each target. A constant target scores 1 if it is met, else 0."""
    # Centring first keeps Σy² − (Σy)²/n accurate for targets far from zero.
    centred = oof.actual - oof.actual.mean(axis=0, dtype=np.float64)

    def formula(
        weight: np.ndarray, errors: np.ndarray, ys: np.ndarray, squares: np.ndarray
    ) -> ScoreAndSlopes:
        mean = divide(ys, weight)
        spread = squares - mean * ys
        spread[spread <= 1e-13 * squares] = 0
        unexplained = np.where(spread > 0, divide(errors, spread), errors > 0)
        score = np.where(weight[..., 0] > 0, 1 - unexplained.mean(axis=-1), np.nan)
        by_errors = divide(-1 / errors.shape[-1], spread)
        by_spread = -by_errors * unexplained
        by_weight = (by_spread * mean**2).sum(axis=-1, keepdims=True)
        return score, (by_weight, by_errors, -2 * mean * by_spread, by_spread)

    return Sums(oof, [_ones(oof), Term(_errors(oof) ** 2), Term(centred), Term(centred**2)], formula)


def _mean_of(oof: OutOfFold, losses: np.ndarray) -> Sums:
    def formula(weight: np.ndarray, total: np.ndarray) -> ScoreAndSlopes:
        mean = divide(total, weight, np.nan)
        return mean[..., 0], (divide(-mean, weight), divide(1.0, weight))

    per_row = losses.astype(np.float64, copy=False).reshape(len(losses), -1)
    if per_row.shape[1] > 1:
        per_row = per_row.mean(axis=1, keepdims=True)
    return Sums(oof, [_ones(oof), Term(per_row)], formula)


def _ones(oof: OutOfFold) -> Term:
    return Term(np.ones((len(oof.rows), 1)))


def _errors(oof: OutOfFold) -> np.ndarray:
    return np.subtract(oof.predicted, oof.actual, dtype=np.float64)


def _probability_of_truth(oof: OutOfFold) -> np.ndarray:
    assert oof.confidence is not None
    if not oof.task.is_exclusive:
        return np.where(oof.actual, oof.confidence, 1 - oof.confidence)
    return oof.confidence[np.arange(len(oof.rows)), oof.actual]
