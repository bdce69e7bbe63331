"""Populations that data sets can be drawn from, with new rows to measure the truth on."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.signal import lfilter
from sklearn.datasets import load_digits

COLUMNS, NEW_ROWS = 6, 2000


class Sample(NamedTuple):
    X: np.ndarray
    y: np.ndarray
    groups: np.ndarray | None = None
    time: np.ndarray | None = None
    weights: np.ndarray | None = None


@dataclass(frozen=True)
class Simulated:
    """A smooth function of six normal columns, plus noise. The two halves of the columns matter equally."""

    name: str
    noise: float
    cuts: tuple[float, ...] = ()
    """Where the outcome is cut into classes. Without cuts it is a regression target."""
    margin: float = 0.0
    """How far the two classes are then moved apart."""
    heavy_tails: bool = False
    """Whether the noise is Student's t with 3 degrees of freedom, whose square has no variance."""
    weighted: bool = False
    group_size: int = 0
    label_by_group: bool = False
    """Whether a group's rows share one class, as a patient's images do."""
    memory: float = 0.0
    """The correlation of consecutive rows in time, in every column and in the noise."""
    has_time: bool = True
    """Without a time, foldwise has to find the order itself, and splits it in blocks."""

    def draw(self, n: int, rng: np.random.Generator) -> tuple[Sample, Sample]:
        """A data set, and new rows that each come from a group or a time of their own."""
        while not _has_every_class(sample := self._rows(n, self.group_size, rng), len(self.cuts) + 1):
            pass
        return sample, replace(self, memory=0.0)._rows(NEW_ROWS, min(self.group_size, 1), rng)

    def _rows(self, n: int, group_size: int, rng: np.random.Generator) -> Sample:
        # Groups and time tie rows together, but leave each value standard normal.
        values = causes = rng.normal(size=(n, COLUMNS + 1))
        groups = time = None
        if group_size:
            groups = np.arange(n) // group_size
            shared = rng.normal(size=values.shape)[groups]
            values = np.sqrt(0.3) * values + np.sqrt(0.7) * shared
            causes = shared if self.label_by_group else values
        if self.memory:
            values[1:] *= np.sqrt(1 - self.memory**2)
            values = causes = lfilter([1], [1, -self.memory], values, axis=0)
            time = np.arange(n) if self.has_time else None

        x, noise = causes[:, :-1], rng.standard_t(3, n) if self.heavy_tails else causes[:, -1]
        signal = x.sum(axis=1) / np.sqrt(COLUMNS) + 0.3 * (x[:, 0] * x[:, 1] + x[:, 3] * x[:, 4])
        X, y = values[:, :-1], signal + self.noise * noise
        if self.cuts:
            y = np.digitize(y, self.cuts)
            X = X + self.margin * (y[:, None] - 0.5)
        return Sample(X, y, groups, time, rng.exponential(size=n) if self.weighted else None)


@dataclass(frozen=True, eq=False)
class Table:
    """A real table. A data set is drawn from its distinct rows, and the new rows from the rest."""

    name: str
    X: np.ndarray
    y: np.ndarray
    memory = 0.0

    def draw(self, n: int, rng: np.random.Generator) -> tuple[Sample, Sample]:
        classes = self.y.max() + 1 if self.y.dtype.kind == "i" else 1
        while True:
            drawn, rest = np.split(rng.permutation(len(self.y))[: n + NEW_ROWS], [n])
            if _has_every_class(sample := Sample(self.X[drawn], self.y[drawn]), classes):
                return sample, Sample(self.X[rest], self.y[rest])


def _has_every_class(sample: Sample, classes: int) -> bool:
    """Whether each class has at least two rows or groups, as nobody would study any other data set."""
    units = np.arange(len(sample.y)) if sample.groups is None else sample.groups
    return classes == 1 or all(len(set(units[sample.y == each])) >= 2 for each in range(classes))


def read_table(path: Path) -> Table:
    """A CSV file without blanks. Its last column is the target: classes if it has at most 20 values."""
    frame = pd.read_csv(path)
    frame = frame.drop_duplicates(frame.columns[:-1])
    target = frame.pop(frame.columns[-1])
    y = pd.factorize(target, sort=True)[0] if target.nunique() <= 20 else target.to_numpy(float)
    return Table(path.stem, pd.get_dummies(frame).to_numpy(float), y)


DIGITS = Table("digits", *load_digits(return_X_y=True))
BALANCED = Simulated("balanced", 0.7, cuts=(0,))
RANDOM_LABELS = Simulated("random labels", 1e6, cuts=(0,))
IMBALANCED = Simulated("imbalanced", 0.7, cuts=(1.7,))
WEAK = Simulated("imbalanced, weak signal", 1.3, cuts=(2.2,))
SEPARABLE = Simulated("nearly separable", 0.3, cuts=(0,), margin=0.6)
THREE_CLASSES = Simulated("three classes", 0.5, cuts=(-0.3, 1))
WEIGHTED = Simulated("weighted", 0.7, cuts=(0,), weighted=True)
REGRESSION = Simulated("regression", 0.7)
HEAVY_TAILED = Simulated("heavy tails", 0.5, heavy_tails=True)
GROUPED = Simulated("groups of 5", 0.7, cuts=(0,), group_size=5)
GROUPED_REGRESSION = Simulated("groups of 5, regression", 0.7, group_size=5)
LARGE_GROUPS = Simulated("groups of 20", 0.5, cuts=(0,), margin=0.5, group_size=20)
LARGE_GROUPS_REGRESSION = Simulated("groups of 20, regression", 0.7, group_size=20)
PATIENTS = Simulated("few positive groups", 0.5, cuts=(1.25,), margin=0.7, group_size=10, label_by_group=True)
SHORT_MEMORY = Simulated("short memory", 0.7, cuts=(0,), memory=0.7)
SHORT_MEMORY_REGRESSION = Simulated("short memory, regression", 0.7, memory=0.7)
LONG_MEMORY = Simulated("long memory", 0.7, cuts=(0,), memory=0.98)
LONG_MEMORY_REGRESSION = Simulated("long memory, regression", 0.7, memory=0.98)
ORDERED = Simulated("long memory, no time given", 0.7, cuts=(0,), memory=0.98, has_time=False)
ORDERED_REGRESSION = Simulated("long memory, no time given, regression", 0.7, memory=0.98, has_time=False)
