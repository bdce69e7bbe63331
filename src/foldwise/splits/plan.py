"""The outer splits of a run, and the fits that they give."""

import contextlib
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from foldwise.data.target import Target
from foldwise.errors import InputError
from foldwise.splits.clusters import beyond_gap
from foldwise.splits.stratified import assign_folds, hold_out
from foldwise.splits.temporal import past_of, period_starts

NO_ROWS = np.empty(0, np.int64)
INNER_FOLDS = 3


@dataclass(frozen=True, eq=False)
class Split:
    """The test and training rows of one fold of one repeat."""

    repeat: int
    fold: int
    test: np.ndarray
    train: np.ndarray | None = None
    """None for all the other rows, which keeps leave-one-out small."""
    keeps_gap: bool = False
    """Whether those other rows must also be beyond the plan's gap."""

    def has_same_rows(self, other: "Split") -> bool:
        """Whether both test the same rows and train on the same rows, in any order."""
        return self.keeps_gap == other.keeps_gap and all(
            np.array_equal(np.sort(_or_empty(a)), np.sort(_or_empty(b)))
            for a, b in ((self.test, other.test), (self.train, other.train))
        )


@dataclass(frozen=True, eq=False)
class Fit:
    """One training's rows and seed."""

    index: int
    repeat: int
    fold: int
    seed: int
    train: np.ndarray
    stop: np.ndarray
    """Rows set aside from training to decide when to stop."""
    test: np.ndarray
    plan: "Plan | None" = field(default=None, repr=False)

    def inner_fits(self, enough_rows: int) -> list["Fit"]:
        """Fits within this one's training rows that together test enough of them, or all. None may exist."""
        folds = self.plan.inner_folds(self.train, self.seed) if self.plan else []
        needed = np.searchsorted(np.cumsum([len(test) for _, test in folds]), enough_rows) + 1
        return [replace(self, train=train, test=test) for train, test in folds[:needed]]

    def __str__(self) -> str:
        return f"repeat {self.repeat}, fold {self.fold}"


@dataclass(frozen=True, eq=False)
class Plan:
    """All the outer splits of a run, and the rules that inner splits must obey too."""

    splits: tuple[Split, ...]
    description: str
    seed: int
    target: Target
    groups: np.ndarray | None = None
    clusters: np.ndarray | None = None
    """Codes of the groups and copies that no split, outer or inner, may cut."""
    time: np.ndarray | None = None
    gap: int = 0
    order: np.ndarray | None = None
    """Each row's rank in an order in which neighbours are alike. `clusters` then are blocks of that order."""

    def __len__(self) -> int:
        return len(self.splits)

    def train_rows(self, split: Split) -> np.ndarray:
        """The rows that a split trains on."""
        if split.train is not None:
            return split.train
        trains = np.ones(len(self.target.values), bool)
        trains[split.test] = False
        return (self.apart(np.arange(len(trains)), ~trains) if split.keeps_gap else trains).nonzero()[0]

    def apart(self, rows: np.ndarray, held: np.ndarray) -> np.ndarray:
        """Whether each of these rows may train while the `held` ones are set aside."""
        return ~held if self.order is None else beyond_gap(held, self.order[rows], self.gap)

    def separates(self, codes: np.ndarray) -> bool:
        """Whether some fit trains on a row that has the code of one of its test rows."""
        for split in self.splits:
            tested = np.zeros(len(codes), bool)
            tested[codes[split.test]] = True
            if tested[codes[self.train_rows(split)]].any():
                return True
        return False

    @property
    def is_blocked(self) -> bool:
        """Whether foldwise dealt out blocks of an order."""
        return self.splits[0].keeps_gap

    def train_size(self, split: Split) -> int:
        """The number of rows that a split trains on."""
        is_the_rest = split.train is None and not split.keeps_gap
        return len(self.target.values) - len(split.test) if is_the_rest else len(self.train_rows(split))

    def fit(self, index: int, stopping_share: float = 0.0) -> Fit:
        """The fit of one split, with that share of its training rows set aside for early stopping.

        The index one past the last is the refit on all rows. Its one test row is only a formality.
        """
        if index < len(self):
            split = self.splits[index]
        else:
            rows = np.arange(len(self.target.values))
            split = Split(self.splits[-1].repeat + 1, 0, test=np.zeros(1, np.int64), train=rows)
        seed = int(np.random.SeedSequence([self.seed, split.repeat, split.fold]).generate_state(1)[0] >> 1)
        train, stop = self.train_rows(split), NO_ROWS
        if stopping_share:
            train, stop = self._split_again(train, stopping_share, seed)
        return Fit(index, split.repeat, split.fold, seed, train, stop, split.test, self)

    def inner_folds(self, rows: np.ndarray, seed: int) -> list[tuple[np.ndarray, np.ndarray]]:
        """Three folds of these rows, or one forward in time; none if the rows are too few."""
        clusters = None if self.clusters is None else self.clusters[rows]
        if self.time is not None:
            with contextlib.suppress(InputError):
                return [self._split_again(rows, 1 / INNER_FOLDS, seed)]
            return []
        if len(rows if clusters is None else np.unique(clusters)) < INNER_FOLDS:
            return []
        folds = assign_folds(self.target.strata(rows), clusters, INNER_FOLDS, np.random.default_rng(seed))
        sides = [(rows[self.apart(rows, folds == fold)], rows[folds == fold]) for fold in range(INNER_FOLDS)]
        return [(train, test) for train, test in sides if len(train)]

    def _split_again(self, rows: np.ndarray, share: float, seed: int) -> tuple[np.ndarray, np.ndarray]:
        """An inner split that obeys the same rules as the outer ones."""
        clusters = None if self.clusters is None else self.clusters[rows]
        if self.time is not None:
            time = self.time[rows]
            held = time >= period_starts(time, np.array([1 - share]))[0]
            kept = past_of(held, time, self.gap, clusters)
        elif self.order is not None and clusters is not None and (clusters == clusters[0]).all():
            held = self.order[rows] >= period_starts(self.order[rows], np.array([1 - share]))[0]
            kept = self.apart(rows, held)
        elif len(rows) > 1 and (clusters is None or (clusters != clusters[0]).any()):
            held = hold_out(self.target.strata(rows), clusters, share, np.random.default_rng(seed))
            kept = self.apart(rows, held)
        else:
            held = kept = np.zeros(len(rows), bool)
        if not (held.any() and kept.any()):
            raise InputError(
                f"A fit's {len(rows)} training rows hold too few rows, groups or times to set some aside for "
                "early stopping. Train for a fixed number of epochs instead."
            )
        return rows[kept], rows[held]

    @cached_property
    def distinct_rows(self) -> int:
        """The number of rows. Without groups, copies count once."""
        if self.groups is None and self.order is None and self.clusters is not None:
            return len(np.unique(self.clusters))
        return len(self.target.values)

    def has_same_data(self, other: "Plan") -> bool:
        """Whether the targets and groups are equal. The features may differ."""
        same_targets = np.array_equal(self.target.values, other.target.values)
        return same_targets and np.array_equal(_or_empty(self.groups), _or_empty(other.groups))

    def has_same_folds(self, other: "Plan") -> bool:
        """Whether the data and the outer splits are equal, as they must be to pair two results."""
        return (
            self.has_same_data(other)
            and len(self) == len(other)
            and (not self.is_blocked or self.gap == other.gap)
            and all(a.has_same_rows(b) for a, b in zip(self.splits, other.splits, strict=True))
        )


def _or_empty(values: np.ndarray | None) -> np.ndarray:
    return NO_ROWS if values is None else values
