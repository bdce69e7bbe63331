"""Metrics that are a function of weighted sums over rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from foldwise.metrics.arrays import segment_ids
from foldwise.metrics.out_of_fold import OutOfFold

ScoreAndSlopes = tuple[np.ndarray, Sequence[np.ndarray]]
"""A score (...,), and its derivative (..., k) with respect to each of the totals that it came from."""

_LARGEST_DESIGN = 2**24


class Term(NamedTuple):
    """What each prediction adds to k totals."""

    values: np.ndarray
    """(P, k); or (P,) if each prediction adds to one total only."""
    classes: np.ndarray | None = None
    """(P,) which total that is. This form keeps memory independent of the number of classes."""


@dataclass(frozen=True)
class Sums:
    """A `Scorer` for score = formula(Σ wᵢ aᵢ, Σ wᵢ bᵢ, ...), where a, b, ... are the terms."""

    oof: OutOfFold
    terms: Sequence[Term]
    formula: Callable[..., ScoreAndSlopes]

    def scores(self, bounds: np.ndarray) -> np.ndarray:
        return self.formula(*self._totals(bounds, self._weights))[0]

    def linearise(self, bounds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        scores, slopes = self.formula(*self._totals(bounds, self._weights))
        sizes = bounds[1:] - bounds[:-1]
        influence = np.zeros(bounds[-1])
        for (values, classes), slope in zip(self.terms, slopes, strict=True):
            if classes is None:
                influence += np.einsum("ik,ik->i", values, slope.repeat(sizes, axis=0))
            else:
                influence += values * slope.take(self._cells(bounds, classes))
        return scores, influence * self.oof.prediction_weights

    def resample(self, bounds: np.ndarray, counts: np.ndarray) -> np.ndarray:
        shape = (counts.shape[1], len(bounds) - 1, sum(map(self._width, self.terms)))
        if np.prod(shape) > _LARGEST_DESIGN:
            draws = (self.oof.prediction_weights * draw[self.oof.rows] for draw in counts)
            return np.array([self.formula(*self._totals(bounds, weights))[0] for weights in draws])

        # With the terms laid out by row of the data, one matrix product totals every draw.
        design = np.zeros(shape)
        rows, segments, weights = self.oof.rows, segment_ids(bounds), self.oof.prediction_weights
        edges = np.cumsum([0, *map(self._width, self.terms)])
        for (values, classes), start in zip(self.terms, edges, strict=False):
            if classes is None:
                design[rows, segments, start : start + values.shape[1]] = values * weights[:, None]
            else:
                design[rows, segments, start + classes] = values * weights
        totals = (counts @ design.reshape(shape[0], -1)).reshape(-1, *shape[1:])
        return self.formula(*np.split(totals, edges[1:-1], axis=-1))[0]

    @property
    def _weights(self) -> np.ndarray | None:
        return None if self.oof.weights is None else self.oof.prediction_weights

    def _width(self, term: Term) -> int:
        return term.values.shape[1] if term.classes is None else len(self.oof.labels)

    def _cells(self, bounds: np.ndarray, classes: np.ndarray) -> np.ndarray:
        """Each prediction's position in a flattened (S, k) table."""
        return classes if len(bounds) == 2 else segment_ids(bounds) * len(self.oof.labels) + classes

    def _totals(self, bounds: np.ndarray, weights: np.ndarray | None) -> list[np.ndarray]:
        """One (S, k) table for each term."""
        k = len(self.oof.labels)
        totals = []
        for values, classes in self.terms:
            if classes is None:
                weighted = values if weights is None else values * weights[:, None]
                totals.append(np.add.reduceat(weighted, bounds[:-1], dtype=np.float64))
            else:
                weighted = values if weights is None else values * weights
                flat = np.bincount(self._cells(bounds, classes), weighted, (len(bounds) - 1) * k)
                totals.append(flat.reshape(-1, k))
        return totals
