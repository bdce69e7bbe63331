"""The probe: a model that gives each row the target of its nearest neighbour, and so memorises.

If it does much worse when a row's relatives are hidden from it, shuffled folds would flatter a network too.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from foldwise.data.dataset import Dataset
from foldwise.data.features import spaced
from foldwise.splits.dependence.neighbours import Neighbours, Relation, nearest
from foldwise.splits.dependence.points import points_of

GLANCE_ROWS, MOST_ROWS, MOST_PAIRS = 128, 1024, 1 << 28
"""A glance at few rows rules out most candidates. The others are tested on more."""
NEIGHBOURS = 64
MOST_ROWS_BEYOND = 20_000
"""The sample that is searched for a row whose nearest neighbours are all hidden."""
MOST_TARGETS, QUANTILES = 8, 4096
SURE = 3
"""Standard errors."""


class Drop(NamedTuple):
    """The probe's skill, 1 − error / error by chance, with and without some rows."""

    shuffled: float
    apart: float
    standard_error: float
    """Of their difference."""

    @property
    def size(self) -> float:
        return self.shuffled - self.apart

    def exceeds(self, least: float, sure: float = SURE) -> bool:
        return self.size >= max(least, sure * self.standard_error)


@dataclass(frozen=True, eq=False)
class Probe:
    """The probe on a sample of the rows."""

    dataset: Dataset
    hidden: Sequence[Relation] = ()
    """Relations that the splits respect already."""
    without: Collection[Any] = ()
    """Columns that it does not see."""
    among: np.ndarray | None = None
    """The rows to take the sample from, if not all."""
    size: int = GLANCE_ROWS
    standardises: bool = True

    @cached_property
    def points(self) -> np.ndarray:
        return points_of(self.dataset, self.without, self.standardises)

    @cached_property
    def numbers(self) -> list[Any]:
        """The names of the columns of numbers that it sees."""
        schema = self.dataset.schema
        return [each.name for each in schema.numbers if each.name not in self.without] if schema else []

    @property
    def index_levels(self) -> list[pd.Series]:
        """Those of a data frame's index, unless it only counts the rows."""
        if (index := self.dataset.index) is None or isinstance(index, pd.RangeIndex):
            return []
        return [
            pd.Series(index.get_level_values(level)[self.dataset.positions]) for level in range(index.nlevels)
        ]

    @cached_property
    def rows(self) -> np.ndarray:
        """The sample. A class has the share in it that it has in the errors of a guess."""
        rows = np.arange(len(self.dataset)) if self.among is None else self.among
        if len(rows) <= self.size:
            return rows
        keys = np.random.default_rng(0).exponential(size=len(rows))
        if self.dataset.target.task.is_exclusive:
            keys /= self._chance_errors(rows) + 1e-9
        return np.sort(rows[keys.argpartition(self.size)[: self.size]])

    @cached_property
    def neighbours(self) -> Neighbours:
        return nearest(self.points, self.rows, NEIGHBOURS, self.hidden)

    @property
    def closest(self) -> np.ndarray:
        """The nearest neighbour of each row of the sample."""
        return self.neighbours.others[:, 0]

    @cached_property
    def enlarged(self) -> "Probe":
        """The same probe on as many rows as time allows."""
        if len(self.rows) < self.size:
            return self
        probe = replace(self, size=int(np.clip(MOST_PAIRS // len(self.dataset), 2 * GLANCE_ROWS, MOST_ROWS)))
        vars(probe)["points"] = self.points
        return probe

    def closest_apart(self, relation: Relation) -> np.ndarray:
        """The nearest neighbour that is not a relative."""
        rows, others, distances = self.neighbours
        is_open = ~relation.holds(rows[:, None], others) & np.isfinite(distances)
        found = others[np.arange(len(rows)), is_open.argmax(axis=1)]
        if (lacking := ~is_open.any(axis=1)).any():
            count = len(self.dataset)
            sample = np.sort(np.random.default_rng(0).choice(count, min(count, MOST_ROWS_BEYOND), False))
            found[lacking] = nearest(self.points, rows[lacking], 1, [*self.hidden, relation], sample)[1][:, 0]
        return found

    def excess(self, relation: Relation) -> float:
        """The share of rows whose nearest neighbour is a relative, less that for any row."""
        near, far = (relation.holds(self.rows, others) for others in (self.closest, self.closest[self.mixed]))
        return float(near.mean() - far.mean())

    @cached_property
    def mixed(self) -> np.ndarray:
        """An order of the sample that gives each row the neighbour of some other."""
        return np.random.default_rng(0).permutation(len(self.rows))

    def may_use(self, rows: np.ndarray, others: np.ndarray) -> np.ndarray:
        """Whether each pair is tied by no `hidden` relation."""
        return ~np.any(
            [np.zeros(len(rows), bool), *(each.holds(rows, others) for each in self.hidden)], axis=0
        )

    @property
    def skill(self) -> float:
        errors = self.errors(self.closest)
        return self.drop(errors, errors).shuffled

    def drop_without(self, relation: Relation, strata: np.ndarray | None = None) -> Drop:
        """The drop when relatives are hidden, beside that when as many rows of like `strata` are.

        Hiding a whole class, as in a file that is sorted by it, costs skill without any dependence.
        """
        control = self.closest
        if strata is not None:
            noise = np.random.default_rng(0).random(len(strata))
            codes = np.empty_like(relation.codes)
            codes[np.argsort(strata, kind="stable")] = relation.codes[np.argsort(strata + noise)]
            control = self.closest_apart(Relation(codes, relation.reach))
        return self.drop(self.errors(control), self.errors(self.closest_apart(relation)))

    def drop(self, shuffled: np.ndarray, apart: np.ndarray) -> Drop:
        """The drop from one set of the sample's `errors` to another."""
        chance = self._chance_error
        error = float((apart - shuffled).std()) / len(shuffled) ** 0.5 / chance
        return Drop(1 - float(shuffled.mean()) / chance, 1 - float(apart.mean()) / chance, error)

    def errors(self, others: np.ndarray, rows: np.ndarray | None = None) -> np.ndarray:
        """How wrong the targets of `others` are for these rows, by default the sample."""
        ours, theirs = self._targets(self.rows if rows is None else rows), self._targets(others)
        return (ours != theirs).astype(float) if ours.ndim == 1 else ((ours - theirs) ** 2).sum(axis=1)

    @cached_property
    def strata(self) -> np.ndarray:
        """A code for each row's class, or for the quartile of its quantity."""
        target = self.dataset.target
        if target.task.is_discrete:
            return target.task.strata(target.values)
        return np.searchsorted(np.quantile(self._quantiles[0], [0.25, 0.5, 0.75]), target.values[:, 0])

    @cached_property
    def _chance_error(self) -> float:
        return max(float(self._chance_errors(self.rows).mean()), 1e-9)

    def _chance_errors(self, rows: np.ndarray) -> np.ndarray:
        """The expected error of a random row's target."""
        target = self.dataset.target
        if target.task.is_exclusive:
            return 1 - np.bincount(target.values)[target.values[rows]] / len(target.values)
        sample = self._targets(np.arange(len(target.values))[spaced(len(target.values), QUANTILES)])
        return ((self._targets(rows) - sample.mean(axis=0)) ** 2 + sample.var(axis=0)).sum(axis=1)

    def _targets(self, rows: np.ndarray) -> np.ndarray:
        """Class codes, or else ranks, on which a few wild values have no hold."""
        target = self.dataset.target
        if target.task.is_exclusive:
            return target.values[rows]
        columns = target.values[rows][:, spaced(target.n_outputs, MOST_TARGETS)].T
        ranks = [
            np.searchsorted(quantiles, column, "left") + np.searchsorted(quantiles, column, "right")
            for quantiles, column in zip(self._quantiles, columns, strict=True)
        ]
        return np.column_stack(ranks) / self._quantiles.shape[1]

    @cached_property
    def _quantiles(self) -> np.ndarray:
        values = self.dataset.target.values
        return np.sort(values[spaced(len(values), QUANTILES), spaced(values.shape[1], MOST_TARGETS)].T)
