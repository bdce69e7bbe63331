"""The baseline for a split in time: each row gets the last target that was known."""

from dataclasses import replace

import numpy as np

from foldwise.metrics.out_of_fold import OutOfFold
from foldwise.splits import Plan


def last_values(oof: OutOfFold, plan: Plan) -> OutOfFold:
    """The same tests, each answered by the targets of the latest time that is over `gap` times before it.

    Those are its own group's, if that has any so early. Several come to their mean or commonest value.
    """
    assert plan.time is not None
    columns, latest = plan.target.as_columns(plan.target.values), plan.time[oof.rows] - plan.gap - 1
    known, _ = _latest_means(columns, plan.time, latest)
    if plan.groups is not None:
        offsets = plan.groups.astype(np.int64) * (int(plan.time.max()) + 1)
        own, found = _latest_means(columns, offsets + plan.time, offsets[oof.rows] + latest)
        is_own = (offsets[oof.rows] <= found) & (found <= offsets[oof.rows] + latest)
        known = np.where(is_own[:, None], own, known)
    return replace(oof, predicted=oof.task.decide(known), confidence=None)


def _latest_means(columns: np.ndarray, keys: np.ndarray, limits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each limit, the mean of the rows with the last key up to it, or else the first; and that key."""
    order = keys.argsort(kind="stable")
    starts = np.flatnonzero(np.diff(keys[order], prepend=-1))
    distinct, sizes = keys[order[starts]], np.diff(starts, append=len(keys))
    places = np.maximum(np.searchsorted(distinct, limits, side="right") - 1, 0)
    totals = np.add.reduceat(columns[order], starts, dtype=np.float64)
    return totals[places] / sizes[places, None], distinct[places]
