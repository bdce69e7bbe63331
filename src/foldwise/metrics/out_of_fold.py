"""`OutOfFold`: the test predictions from which every statistic is computed."""

from dataclasses import dataclass
from functools import cached_property
from math import isqrt

import numpy as np

from foldwise.data.task import Task
from foldwise.metrics.arrays import segment_ids


@dataclass(frozen=True, eq=False)
class OutOfFold:
    """The test predictions of all fits, laid end to end.

    With n rows in the data, P predictions, J fits and k classes, labels or targets:
    """

    task: Task
    truth: np.ndarray
    """Class codes 0..k-1 as (n,), or 0/1 labels or regression targets as (n, k)."""
    labels: np.ndarray
    """(k,) the user's names for the classes, labels or targets."""
    rows: np.ndarray
    """(P,) the row that each prediction is for."""
    predicted: np.ndarray
    """(P,) or (P, k), in the form of `truth`."""
    confidence: np.ndarray | None
    """(P, k) probabilities or decision values. None for regression, and for models that give neither."""
    is_probability: bool
    """Whether `confidence` holds probabilities."""
    bounds: np.ndarray
    """(J + 1,) fit j made the predictions `bounds[j]:bounds[j + 1]`."""
    repeats: np.ndarray
    """(J,) each fit's repeat, ascending from 0. No row is tested twice in one repeat."""
    train_sizes: np.ndarray
    """(J,) the rows that each fit could learn from."""
    clusters: np.ndarray | None = None
    """(n,) codes of the groups or copies that were kept together; None where rows are independent."""
    weights: np.ndarray | None = None
    """(n,) how much each row counts in a score."""
    forward_in_time: bool = False
    """Whether each fit was tested on the period after its training rows. `rows` is then in time order."""
    order: np.ndarray | None = None
    """(n,) each row's rank in an order in which neighbours are alike, if `clusters` are blocks of it."""
    positive: int = 1
    """With two classes, the code of the one that precision, recall and F1 are about."""

    @property
    def is_binary(self) -> bool:
        return self.task.is_exclusive and len(self.labels) == 2

    @property
    def is_multiclass(self) -> bool:
        return self.task.is_exclusive and len(self.labels) != 2

    @property
    def rows_are_independent(self) -> bool:
        return self.clusters is None and not self.forward_in_time

    @cached_property
    def actual(self) -> np.ndarray:
        """(P,) or (P, k), the truth behind each prediction."""
        return self.truth.take(self.rows, axis=0)

    @cached_property
    def prediction_weights(self) -> np.ndarray:
        """(P,) how much each prediction counts."""
        if self.weights is None:
            return np.ones(len(self.rows))
        return self.weights[self.rows].astype(np.float64)

    @cached_property
    def fit_sizes(self) -> np.ndarray:
        """(J,) the rows that each fit was tested on."""
        return np.diff(self.bounds)

    @cached_property
    def fit_weights(self) -> np.ndarray:
        """(J,) the mean weight of each fit's test rows."""
        return np.add.reduceat(self.prediction_weights, self.bounds[:-1]) / self.fit_sizes

    @cached_property
    def repeat_bounds(self) -> np.ndarray:
        """(R + 1,) like `bounds`, for whole repeats."""
        changes = np.flatnonzero(np.diff(self.repeats)) + 1
        return self.bounds[np.concatenate(([0], changes, [len(self.repeats)]))]

    def classes_in(self, bounds: np.ndarray) -> np.ndarray:
        """(S, c) whether each segment has rows that count of each class, or of each label's yes and no."""
        if not self.task.is_discrete:
            return np.ones((len(bounds) - 1, 1), dtype=bool)
        counted = self.prediction_weights > 0
        if not self.task.is_exclusive:
            answers = np.hstack([self.actual == 0, self.actual != 0]) & counted[:, None]
            return np.logical_or.reduceat(answers, bounds[:-1])
        found = np.zeros((len(bounds) - 1, len(self.labels)), dtype=bool)
        found[segment_ids(bounds)[counted], self.actual[counted]] = True
        return found

    @cached_property
    def fits_lack_a_class(self) -> bool:
        """Whether some fit's test rows lack a class that others have."""
        found = self.classes_in(self.bounds)
        return bool((found != found[0]).any())

    @cached_property
    def repeats_lack_a_class(self) -> bool:
        """Whether some repeat's test rows lack a class that others have, as with many small hold-outs."""
        if len(self.repeat_bounds) == 2 or not self.fits_lack_a_class:
            return False
        found = self.classes_in(self.repeat_bounds)
        return bool((found != found[0]).any())

    @cached_property
    def n_tested(self) -> int:
        """The number of distinct rows that were tested."""
        return int(np.count_nonzero(np.bincount(self.rows)))

    @cached_property
    def effective_rows(self) -> float:
        """`n_tested`, less what unequal weights cost: n mean(w)² / mean(w²) (Kish)."""
        if self.weights is None:
            return float(self.n_tested)
        weights = self.prediction_weights
        return float(self.n_tested * weights.mean() ** 2 / np.mean(weights**2))

    @cached_property
    def units(self) -> np.ndarray:
        """(P,) each prediction's independently sampled row, group or stretch of time, coded 0..G-1.

        Neighbours in time are alike, so there the units are about √n blocks of √n consecutive rows (batch
        means), unless the groups are fewer still.
        """
        labelled = self.rows if self.clusters is None else self.clusters[self.rows]
        units = (np.cumsum(np.bincount(labelled) > 0) - 1)[labelled]
        n_blocks = max(2, isqrt(self.n_tested))
        if not self.forward_in_time or units.max() < n_blocks:
            return units
        times = np.arange(len(units))
        if len(units) > self.n_tested:
            _, first_seen, row = np.unique(self.rows, return_index=True, return_inverse=True)
            times = first_seen.argsort().argsort()[row]
        return times * n_blocks // self.n_tested

    @cached_property
    def n_units(self) -> int:
        return self.n_tested if self.rows_are_independent else int(self.units.max()) + 1
