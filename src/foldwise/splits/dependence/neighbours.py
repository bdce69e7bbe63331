"""Nearest neighbours among points: exactly for a few rows, and nearly so for all."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

BLOCK_VALUES = 1 << 21
LEAF_ROWS = 2048
RESOLUTION = 1e-5
"""Squared distances are exact only to this share of a point's squared length."""


class Relation(NamedTuple):
    """Rows are related if their codes are at most `reach` apart."""

    codes: np.ndarray
    reach: int = 0

    def holds(self, rows: np.ndarray, others: np.ndarray) -> np.ndarray:
        ours, theirs = self.codes[rows], self.codes[others]
        return (ours - self.reach <= theirs) & (theirs <= ours + self.reach) if self.reach else ours == theirs


class Neighbours(NamedTuple):
    """For each of m rows its k nearest others, nearest first."""

    rows: np.ndarray
    others: np.ndarray
    distances: np.ndarray
    """Squared. Infinite where there are fewer than k others."""


def nearest(
    points: np.ndarray,
    rows: np.ndarray,
    count: int,
    hidden: Sequence[Relation] = (),
    among: np.ndarray | None = None,
) -> Neighbours:
    """The rows' neighbours among those that no `hidden` relation ties them to. `among` is sorted."""
    among = np.arange(len(points)) if among is None else among
    queries, each = points[rows], np.arange(len(rows))[:, None]
    lengths = np.einsum("ij,ij->i", queries, queries)[:, None]
    found, scores, step = [], [], max(BLOCK_VALUES // len(rows), 16 * count)
    for start in range(0, len(among), step):
        others = among[start : start + step]
        block = points[start : start + step] if len(among) == len(points) else points[others]
        score = (-2 * queries) @ block.T
        score += np.einsum("ij,ij->i", block, block)
        places = np.searchsorted(others, rows).clip(max=len(others) - 1)
        is_itself = others[places] == rows
        score[is_itself, places[is_itself]] = np.inf
        for relation in hidden:
            score[relation.holds(rows[:, None], others)] = np.inf
        best = _smallest(score, count)
        found.append(others[best])
        scores.append(score[each, best])
    score = np.hstack(scores)
    best = score.argsort(axis=1)[:, :count]
    distances = np.maximum(score[each, best] + lengths, RESOLUTION * (lengths + 1e-3))
    return Neighbours(rows, np.hstack(found)[each, best], distances)


def _smallest(values: np.ndarray, count: int) -> np.ndarray:
    if values.shape[1] <= count:
        return np.broadcast_to(np.arange(values.shape[1]), values.shape)
    return values.argpartition(count - 1, axis=1)[:, :count]


def nearest_of_all(
    points: np.ndarray,
    rows: np.ndarray,
    count: int,
    rng: np.random.Generator,
    hidden: Sequence[Relation] = (),
) -> Iterator[Neighbours]:
    """Each row's neighbours in its leaf of a random projection tree. Another tree finds others."""
    if len(rows) <= LEAF_ROWS:
        yield nearest(points, rows, count, hidden, among=rows)
        return
    places = points[rows] @ rng.standard_normal(points.shape[1], np.float32)
    middle = int(len(rows) * rng.uniform(0.4, 0.6))
    for half in np.split(rows[places.argpartition(middle)], [middle]):
        yield from nearest_of_all(points, np.sort(half), count, rng, hidden)
