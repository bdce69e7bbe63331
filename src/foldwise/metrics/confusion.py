"""Metrics built on three counts for each class: its hits, its rows and its predictions.

With two classes, precision, recall and F1 are the positive one's; otherwise they are macro averages.
As in scikit-learn, 0/0 counts as 0, and a class that is neither present nor predicted is left out.
Sensitivity, specificity and the kappas have no value for 0/0.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from foldwise.metrics.arrays import divide
from foldwise.metrics.out_of_fold import OutOfFold
from foldwise.metrics.sums import ScoreAndSlopes, Sums, Term


def precision(oof: OutOfFold) -> Sums:
    """hits / predictions."""
    return _hit_rate(oof, share_of_rows=0.0)


def recall(oof: OutOfFold) -> Sums:
    """hits / rows."""
    return _hit_rate(oof, share_of_rows=1.0)


def f1(oof: OutOfFold) -> Sums:
    """2 hits / (rows + predictions)."""
    return _hit_rate(oof, share_of_rows=0.5)


def balanced_accuracy(oof: OutOfFold) -> Sums:
    """The mean recall of the classes that are present."""
    return Sums(oof, _counts_by_class(oof)[:2], _mean_recall)


def sensitivity(oof: OutOfFold) -> Sums:
    """hits / rows: of the positive class, or the mean over the classes or labels that are present."""
    return Sums(oof, (_counts_by_class if oof.is_multiclass else _counts_by_label)(oof)[:2], _mean_recall)


def specificity(oof: OutOfFold) -> Sums:
    """The share of the other rows that are not taken for a class or label, averaged like sensitivity."""
    if not oof.is_multiclass:
        return sensitivity(negated(oof))

    def formula(hits: np.ndarray, rows: np.ndarray, predictions: np.ndarray) -> ScoreAndSlopes:
        counted = (rows + predictions > 0) & (_others(rows) > 0)
        alarms, (by_alarms, by_others) = _macro_ratio(predictions - hits, _others(rows) * counted, counted)
        return 1 - alarms, (by_alarms, -_others(by_others), -by_alarms)

    return Sums(oof, _counts_by_class(oof), formula)


def negated(oof: OutOfFold) -> OutOfFold:
    """The same answers about the other of two classes, or about the absence of each label."""
    if oof.task.is_exclusive:
        return replace(oof, positive=1 - oof.positive)
    return replace(oof, truth=1 - oof.truth, predicted=1 - oof.predicted, confidence=None)


def cohen_kappa(oof: OutOfFold) -> Sums:
    """Kappa where every miss costs 1."""
    return _kappa(oof, oof.actual != oof.predicted, _others)


def quadratic_kappa(oof: OutOfFold) -> Sums:
    """Kappa where a miss costs the square of how many classes it is off by, in the order of `labels`."""
    places = np.arange(len(oof.labels), dtype=np.float64)
    costs = np.subtract.outer(places, places) ** 2
    return _kappa(oof, costs[oof.actual, oof.predicted], lambda counts: counts @ costs)


def mcc(oof: OutOfFold) -> Sums:
    """(n Σhits − Σ rows·predictions) / √((n² − Σrows²)(n² − Σpredictions²)), or 0 for 0/0."""

    def formula(hits: np.ndarray, rows: np.ndarray, predictions: np.ndarray) -> ScoreAndSlopes:
        def total(values: np.ndarray) -> np.ndarray:
            return values.sum(axis=-1, keepdims=True)

        # Each side uses its own total, so that a single class gives exactly 0 despite rounding.
        n, other_rows, other_predictions = total(rows), _others(rows), _others(predictions)
        row_spread, prediction_spread = total(rows * other_rows), total(predictions * other_predictions)
        scale = divide(1.0, np.sqrt(row_spread * prediction_spread))
        score = (n * total(hits) - total(rows * predictions)) * scale
        return np.where(n > 0, score, np.nan)[..., 0], (
            np.broadcast_to(n * scale, hits.shape),
            (total(hits) - predictions) * scale - score * divide(other_rows, row_spread),
            -rows * scale - score * divide(other_predictions, prediction_spread),
        )

    return Sums(oof, _counts_by_class(oof), formula)


def _kappa(oof: OutOfFold, costs: np.ndarray, against: Callable[[np.ndarray], np.ndarray]) -> Sums:
    """1 − n Σcosts / Σ rows·against(predictions): the cost as a share of that of shuffled predictions.

    `against` takes counts by class, and gives what each class would cost if paired with them all.
    """

    def formula(cost: np.ndarray, rows: np.ndarray, predictions: np.ndarray) -> ScoreAndSlopes:
        n = rows.sum(axis=-1, keepdims=True)
        by_chance = (rows * against(predictions)).sum(axis=-1, keepdims=True)
        scale = divide(1.0, by_chance)
        share = n * cost * scale
        return np.where(by_chance > 0, 1 - share, np.nan)[..., 0], (
            -n * scale,
            (share * against(predictions) - cost) * scale,
            share * against(rows) * scale,
        )

    return Sums(oof, [Term(costs[:, None]), *_counts_by_class(oof)[1:]], formula)


def _others(counts: np.ndarray) -> np.ndarray:
    """For each class, the total of all the others."""
    return counts.sum(axis=-1, keepdims=True) - counts


def _mean_recall(hits: np.ndarray, rows: np.ndarray) -> ScoreAndSlopes:
    return _macro_ratio(hits, rows, counted=rows > 0)


def _hit_rate(oof: OutOfFold, share_of_rows: float) -> Sums:
    def formula(hits: np.ndarray, rows: np.ndarray, predictions: np.ndarray) -> ScoreAndSlopes:
        counted = rows + predictions > 0 if oof.is_multiclass else np.ones(hits.shape, dtype=bool)
        chances = share_of_rows * rows + (1 - share_of_rows) * predictions
        score, (by_hits, by_chances) = _macro_ratio(hits, chances, counted)
        return score, (by_hits, share_of_rows * by_chances, (1 - share_of_rows) * by_chances)

    return Sums(oof, _counts_by_class(oof) if oof.is_multiclass else _counts_by_label(oof), formula)


def _macro_ratio(top: np.ndarray, bottom: np.ndarray, counted: np.ndarray) -> ScoreAndSlopes:
    n_counted = counted.sum(axis=-1)
    ratio = divide(top, bottom)
    by_top = divide(1.0, bottom * n_counted[..., None])
    return divide(ratio.sum(axis=-1), n_counted, np.nan), (by_top, -ratio * by_top)


def _counts_by_class(oof: OutOfFold) -> list[Term]:
    actual, predicted = (codes.astype(np.intp, copy=False) for codes in (oof.actual, oof.predicted))
    ones = np.ones(len(actual))
    return [Term((actual == predicted).astype(np.float64), actual), Term(ones, actual), Term(ones, predicted)]


def _counts_by_label(oof: OutOfFold) -> list[Term]:
    yes = oof.positive if oof.is_binary else 1
    actual, predicted = (flags.reshape(len(flags), -1) == yes for flags in (oof.actual, oof.predicted))
    return [Term(actual & predicted), Term(actual), Term(predicted)]
