"""Populations that data sets can be drawn from without end."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.signal import lfilter

COLUMNS = 6


class Sample(NamedTuple):
    X: np.ndarray
    y: np.ndarray
    groups: np.ndarray | None
    time: np.ndarray | None


@dataclass(frozen=True)
class Population:
    """A smooth function of six normal columns, plus noise. The two halves of the columns matter equally."""

    name: str
    noise: float
    cuts: tuple[float, ...] = ()
    """Where the outcome is cut into classes. Without cuts it is a regression target."""
    margin: float = 0.0
    """How far the two classes are then moved apart."""
    heavy_tails: bool = False
    """Whether the noise is Student's t with 3 degrees of freedom, whose square has no variance."""
    group_size: int = 0
    group_count: int = 0
    memory: float = 0.0
    """The correlation of consecutive rows in time, in every column and in the noise."""

    def sample(self, n: int, rng: np.random.Generator) -> Sample:
        """A data set in which every class has at least two rows, as nobody would study any other."""
        while True:
            sample = self._draw(n, rng)
            if not self.cuts or np.bincount(sample.y, minlength=len(self.cuts) + 1).min() >= 2:
                return sample

    def new_rows(self, n: int, rng: np.random.Generator) -> Sample:
        """Rows that each come from a group, or a time, of their own."""
        return replace(self, group_size=0, group_count=0, memory=0.0).sample(n, rng)

    def _draw(self, n: int, rng: np.random.Generator) -> Sample:
        # Groups and time tie rows together, but leave each value standard normal.
        values, groups, time = rng.normal(size=(n, COLUMNS + 1)), None, None
        if size := n // self.group_count if self.group_count else self.group_size:
            groups = np.arange(n) // size
            values = np.sqrt(0.3) * values + np.sqrt(0.7) * rng.normal(size=values.shape)[groups]
        if self.memory:
            values[1:] *= np.sqrt(1 - self.memory**2)
            values, time = lfilter([1], [1, -self.memory], values, axis=0), np.arange(n)

        X, noise = values[:, :-1], rng.standard_t(3, n) if self.heavy_tails else values[:, -1]
        signal = X.sum(axis=1) / np.sqrt(COLUMNS) + 0.3 * (X[:, 0] * X[:, 1] + X[:, 3] * X[:, 4])
        outcome = signal + self.noise * noise
        if not self.cuts:
            return Sample(X, outcome, groups, time)
        y = np.digitize(outcome, self.cuts)
        return Sample(X + self.margin * (y[:, None] - 0.5), y, groups, time)


BALANCED = Population("balanced", 0.7, cuts=(0,))
IMBALANCED = Population("imbalanced", 0.7, cuts=(1.7,))
WEAK = Population("imbalanced, weak signal", 1.3, cuts=(2.2,))
SEPARABLE = Population("nearly separable", 0.3, cuts=(0,), margin=0.6)
THREE_CLASSES = Population("three classes", 0.5, cuts=(-0.3, 1))
GROUPED = Population("groups of 5", 0.7, cuts=(0,), group_size=5)
FEW_GROUPS = Population("10 groups", 0.5, cuts=(0,), margin=0.5, group_count=10)
REGRESSION = Population("regression", 0.7)
FEW_GROUPS_REGRESSION = Population("10 groups, regression", 0.7, group_count=10)
HEAVY_TAILED = Population("heavy tails", 0.5, heavy_tails=True)
SHORT_MEMORY = Population("time, short memory", 0.7, cuts=(0,), memory=0.7)
SHORT_MEMORY_REGRESSION = Population("time, short memory, regression", 0.7, memory=0.7)
LONG_MEMORY = Population("time, long memory", 0.7, memory=0.98)

POPULATIONS = (
    BALANCED,
    IMBALANCED,
    WEAK,
    SEPARABLE,
    THREE_CLASSES,
    GROUPED,
    FEW_GROUPS,
    REGRESSION,
    FEW_GROUPS_REGRESSION,
    HEAVY_TAILED,
    SHORT_MEMORY,
    SHORT_MEMORY_REGRESSION,
    LONG_MEMORY,
)
