"""What is simulated: a population, a number of rows and two recipes."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from benchmarks.coverage import populations as of

FOLDS = {
    "3 × 1": {"cv": 3},
    "5 × 1": {"cv": 5},
    "10 × 1": {"cv": 10},
    "10 × 5": {"cv": 10, "repeats": 5},
}
DESIGNS = FOLDS | {"hold-out": {"cv": 0.2}, "leave-one-out": {"cv": "loo"}}


class Recipe(NamedTuple):
    hidden: tuple[int, ...]
    columns: slice = slice(None)


PAIRS = {
    "halves": (Recipe((16,), slice(3)), Recipe((16,), slice(3, 6))),
    "6 and 4 columns": (Recipe((16,)), Recipe((16,), slice(4))),
    "64-32 and 4 units": (Recipe((64, 32)), Recipe((4,))),
}
HALVES, COLUMNS, SIZES = PAIRS


@dataclass(frozen=True)
class Setting:
    population: of.Simulated | of.Table
    n: int
    pair: str
    """The first recipe gives the scores, and both give the difference. The halves are equally good."""

    def __str__(self) -> str:
        return f"{self.population.name}, {self.n} rows, {self.pair}"

    @property
    def designs(self) -> list[str]:
        if self.population.memory:
            return ["3 × 1", "5 × 1", "10 × 1", "hold-out"]
        return [design for design in DESIGNS if design != "leave-one-out" or self.n <= 50]

    @property
    def units(self) -> int:
        """The independent rows or groups. A series in time has no such count."""
        return 0 if self.population.memory else self.n // (getattr(self.population, "group_size", 0) or 1)


def settings(tables: Path | None = None) -> list[Setting]:
    real = (
        [Setting(of.read_table(path), 300, SIZES) for path in sorted(tables.glob("*.csv"))] if tables else []
    )
    return [
        Setting(of.BALANCED, 50, HALVES),
        Setting(of.BALANCED, 200, HALVES),
        Setting(of.BALANCED, 200, COLUMNS),
        Setting(of.BALANCED, 100, SIZES),
        Setting(of.BALANCED, 1000, HALVES),
        Setting(of.RANDOM_LABELS, 100, HALVES),
        Setting(of.RANDOM_LABELS, 1000, HALVES),
        Setting(of.IMBALANCED, 200, HALVES),
        Setting(of.WEAK, 400, COLUMNS),
        Setting(of.SEPARABLE, 200, COLUMNS),
        Setting(of.THREE_CLASSES, 200, HALVES),
        Setting(of.WEIGHTED, 200, HALVES),
        Setting(of.REGRESSION, 50, COLUMNS),
        Setting(of.REGRESSION, 200, HALVES),
        Setting(of.REGRESSION, 100, SIZES),
        Setting(of.HEAVY_TAILED, 200, HALVES),
        Setting(of.GROUPED, 200, HALVES),
        Setting(of.GROUPED_REGRESSION, 200, COLUMNS),
        Setting(of.LARGE_GROUPS, 200, HALVES),
        Setting(of.LARGE_GROUPS_REGRESSION, 200, HALVES),
        Setting(of.PATIENTS, 400, COLUMNS),
        Setting(of.SHORT_MEMORY, 200, HALVES),
        Setting(of.SHORT_MEMORY_REGRESSION, 200, HALVES),
        Setting(of.SHORT_MEMORY_REGRESSION, 1000, COLUMNS),
        Setting(of.LONG_MEMORY, 200, HALVES),
        Setting(of.LONG_MEMORY_REGRESSION, 50, COLUMNS),
        Setting(of.LONG_MEMORY_REGRESSION, 200, COLUMNS),
        Setting(of.LONG_MEMORY_REGRESSION, 2000, HALVES),
        Setting(of.ORDERED, 500, COLUMNS),
        Setting(of.ORDERED_REGRESSION, 1000, COLUMNS),
        Setting(of.DIGITS, 100, SIZES),
        *real,
    ]
