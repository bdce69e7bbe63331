"""Predictions of rows become predictions of their groups."""

from dataclasses import replace

import numpy as np

from foldwise.errors import InputError
from foldwise.metrics.arrays import divide, segment_ids
from foldwise.metrics.out_of_fold import OutOfFold
from foldwise.metrics.thresholds import Threshold


def by_group(
    oof: OutOfFold, groups: np.ndarray, time: np.ndarray | None = None, thresholds: Threshold | None = None
) -> OutOfFold:
    """One prediction for each group that a fit tested: the weighted mean of those of its rows.

    A group goes by the first of those rows, so `rows` still index the data. There, `truth` holds the group's
    class or mean target, and `weights` the mean weight of its rows. `train_sizes` are left as they are.

    `thresholds` has a line for each fit. Without them, a model that has no confidence, or that decides by a
    rule of its own, lets the rows vote.
    """
    fits = segment_ids(oof.bounds)
    keys = fits * (int(groups.max()) + 1) + groups[oof.rows]
    times = np.zeros(len(keys), int) if time is None else time[oof.rows]
    order = np.lexsort((oof.rows, times, keys))
    starts = np.flatnonzero(np.diff(keys[order], prepend=-1))
    sizes, weights = np.diff(starts, append=len(order)), oof.prediction_weights[order]
    totals = np.add.reduceat(weights, starts)
    shares = np.where(totals.repeat(sizes) > 0, weights, 1) / np.where(totals > 0, totals, sizes).repeat(
        sizes
    )
    as_tested = order[starts].argsort()
    first = order[starts][as_tested]
    rows = oof.rows[first]

    def mean(values: np.ndarray) -> np.ndarray:
        return np.add.reduceat(values[order] * shares[:, None], starts)[as_tested]

    confidence = None if oof.confidence is None else mean(oof.confidence).astype(oof.confidence.dtype)
    if confidence is not None and thresholds is not None:
        predicted = replace(thresholds, values=thresholds.values[fits[first]]).decide(confidence)
    elif confidence is not None and np.array_equal(_decided(oof, oof.confidence), oof.predicted):
        predicted = _decided(oof, confidence)
    else:
        # Rounded, so that equal shares of the votes tie. Any confidence then breaks the tie.
        votes = mean(oof.task.as_columns(oof.predicted, len(oof.labels)))
        votes = votes.round(12) if oof.task.is_discrete else votes
        lean = 0 if confidence is None else np.tanh(confidence.astype(np.float64) - oof.is_probability / 2)
        predicted = oof.task.decide(votes + 1e-9 * lean)
    return replace(
        oof,
        truth=oof.truth if oof.task.is_discrete else _placed(mean(oof.actual), rows, oof.truth),
        rows=rows,
        predicted=predicted,
        confidence=confidence,
        bounds=np.searchsorted(first, oof.bounds),
        of_groups=True,
        clusters=_shared_clusters(oof, rows),
        weights=None if oof.weights is None else _placed(divide(totals, sizes)[as_tested], rows, oof.weights),
    )


def _decided(oof: OutOfFold, confidence: np.ndarray | None) -> np.ndarray:
    """The usual answers for these probabilities or decision values."""
    assert confidence is not None
    return oof.task.decide(confidence if oof.is_probability or oof.task.is_exclusive else confidence + 0.5)


def _placed(values: np.ndarray, rows: np.ndarray, like: np.ndarray) -> np.ndarray:
    """A copy of `like` with the groups' values in their rows."""
    placed = like.astype(np.float64)
    placed[rows] = values
    if not np.allclose(placed[rows], values, rtol=1e-9, atol=1e-12 * np.abs(values).max()):
        raise InputError(
            "These splits test different parts of one group in different repeats, so it has no one target or "
            'weight for score_by="group". Test each group whole, or leave score_by out.'
        )
    return placed


def _shared_clusters(oof: OutOfFold, rows: np.ndarray) -> np.ndarray | None:
    """The clusters, unless each is down to one row. Copies may join groups, and a group may span periods."""
    if oof.clusters is None or oof.order is not None:
        return oof.clusters
    return oof.clusters if np.bincount(oof.clusters[np.unique(rows)]).max() > 1 else None
