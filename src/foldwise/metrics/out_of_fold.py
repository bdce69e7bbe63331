"""`OutOfFold`: the test predictions from which every statistic is computed."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from foldwise.data.task import Task
from foldwise.metrics.arrays import coded, divide, segment_ids, sum_of_squares

MOST_STRETCHES = 63
ENDLESS_ROWS = 1 << 60
"""The training size of fixed weights: as with endless rows, their training adds nothing to the variance."""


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
    of_groups: bool = False
    """Whether each prediction is a group's. Folds of like rows can hold very unlike numbers of groups."""

    @property
    def is_binary(self) -> bool:
        return self.task.is_exclusive and len(self.labels) == 2

    @property
    def is_multiclass(self) -> bool:
        return self.task.is_exclusive and len(self.labels) != 2

    @property
    def rows_are_independent(self) -> bool:
        return self.clusters is None and self.stretches is None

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
        """(J,) how much each fit counts: the mean weight of its test rows, or the total of its groups."""
        totals = np.add.reduceat(self.prediction_weights, self.bounds[:-1])
        return totals if self.of_groups else totals / self.fit_sizes

    @cached_property
    def fit_shares(self) -> np.ndarray:
        """(J,) each fit's share of the weight that its repeat tested."""
        weights = np.add.reduceat(self.prediction_weights, self.bounds[:-1])
        return divide(weights, np.bincount(self.repeats, weights)[self.repeats])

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
        """(n,) each row's independently sampled row or cluster, coded 0..G-1. Untested rows are arbitrary."""
        return coded(np.arange(len(self.truth)) if self.clusters is None else self.clusters, self.rows)

    @cached_property
    def n_units(self) -> int:
        return self.n_tested if self.clusters is None else int(self.units.max()) + 1

    @cached_property
    def once_per_unit(self) -> "OutOfFold | None":
        """One prediction for each class in each cluster, so that counts of rows count clusters."""
        if self.clusters is None:
            return None
        keys = self.units[self.rows]
        keys = keys * len(self.labels) + self.actual if self.task.is_exclusive else keys
        kept = np.unique(keys, return_index=True)[1]
        rows, predicted, bounds = self.rows[kept], self.predicted[kept], np.array([0, len(kept)])
        return replace(
            self, rows=rows, predicted=predicted, confidence=None, bounds=bounds, repeats=self.repeats[:1]
        )

    @cached_property
    def stretches(self) -> np.ndarray | None:
        """(n,) which run of neighbours each tested row is in, if rows depend along time or an order."""
        if self.forward_in_time:
            in_order = self.rows
            if len(in_order) > self.n_tested:
                in_order = in_order[np.sort(np.unique(in_order, return_index=True)[1])]
        elif self.order is not None:
            in_order = np.flatnonzero(np.bincount(self.rows))
            in_order = in_order[self.order[in_order].argsort(kind="stable")]
        else:
            return None
        stretches = np.zeros(len(self.truth), np.intp)
        stretches[in_order] = np.arange(self.n_tested) * min(MOST_STRETCHES, self.n_tested) // self.n_tested
        return stretches

    @property
    def answers(self) -> np.ndarray:
        """(P, k) the confidence or else the predictions, with a column for each class, label or target."""
        if self.confidence is not None:
            return self.confidence
        return (
            self.predicted[:, None] == np.arange(len(self.labels))
            if self.task.is_exclusive
            else self.predicted
        )

    def truth_column(self, column: int) -> np.ndarray:
        """(P,) what that column of `answers` should have been."""
        return (self.actual == column if self.task.is_exclusive else self.actual[:, column]).astype(
            np.float64
        )

    @cached_property
    def association(self) -> float:
        """The squared correlation of answers and truth, averaged over columns. A negative one counts as 0."""
        answers, squares = self.answers, []
        for column in range(self.is_binary, answers.shape[1]):
            answer, truth = answers[:, column].astype(np.float64), self.truth_column(column)
            answer -= answer.mean()
            truth -= truth.mean()
            product = float(np.einsum("i,i", answer, truth))
            squares.append(
                product / sum_of_squares(answer) * product / sum_of_squares(truth) if product > 0 else 0
            )
        return float(np.mean(squares))

    def predicting(self, predicted: np.ndarray) -> "OutOfFold":
        """The same tests with other predictions."""
        return replace(self, predicted=predicted.astype(self.predicted.dtype))
