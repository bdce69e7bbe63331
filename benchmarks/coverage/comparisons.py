"""How often a comparison finds a difference that is not there, and one that is."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

import foldwise as fw
from benchmarks.coverage import populations as of
from benchmarks.coverage import usual
from benchmarks.coverage.training import ALL_COLUMNS, DATA_SETS, DESIGNS, Setting, cross_validate
from foldwise.metrics.definition import Metric

FIRST_HALF, SECOND_HALF = slice(3), slice(3, 6)


def compare(a: fw.Result, b: fw.Result, metric: Metric) -> tuple[float, float]:
    """The difference and its p-value."""
    found = fw.compare([a, b], metric=metric.name).pairs.iloc[0]
    return found.difference, found.p_value


@dataclass(frozen=True)
class Contest:
    """The network on some columns, against itself on others and with another seed."""

    name: str
    setting: Setting
    columns: tuple[slice, slice]

    def results(self, seed: int) -> Iterator[tuple[fw.Result, fw.Result]]:
        for index, sample in enumerate(self.setting.data_sets(seed)):
            a = cross_validate(sample, self.columns[0], seed=index, **DESIGNS[self.setting.design])
            yield a, cross_validate(sample, self.columns[1], seed=DATA_SETS + index, cv=a)

    def verdicts(self, seed: int) -> Iterator[dict[str, object]]:
        """One for each data set and default metric."""
        for a, b in self.results(seed):
            for metric in a.metrics:
                gap, p_value = compare(a, b, metric)
                verdict = {
                    "contest": self.name,
                    **self.setting.columns,
                    "metric": metric.name,
                    "is_first": metric is a.metrics[0],
                    "difference": gap,
                    "alarm": p_value < 0.05,
                    "usual": np.nan,
                }
                if self.setting.has_ten_folds:
                    by_fit = a.estimates[metric.name].scores - b.estimates[metric.name].scores
                    mean, half_width = usual.t_interval(by_fit)
                    verdict["usual"] = float(abs(mean) > half_width)
                yield verdict


def halves(*setting: object) -> Contest:
    return Contest("different columns", Setting(*setting), (FIRST_HALF, SECOND_HALF))


EQUALS = (
    Contest("two seeds", Setting(of.BALANCED, 200, "10 × 5"), (ALL_COLUMNS, ALL_COLUMNS)),
    halves(of.BALANCED, 50, "10 × 5"),
    halves(of.BALANCED, 200, "10 × 5"),
    halves(of.BALANCED, 2000, "10 × 1"),
    halves(of.BALANCED, 200, "hold-out"),
    halves(of.BALANCED, 50, "leave-one-out"),
    halves(of.IMBALANCED, 200, "10 × 5"),
    halves(of.GROUPED, 200, "10 × 5"),
    halves(of.FEW_GROUPS, 200, "10 × 1"),
    halves(of.REGRESSION, 200, "10 × 5"),
    halves(of.HEAVY_TAILED, 200, "10 × 1"),
    halves(of.SHORT_MEMORY, 200, "10 × 1"),
)
UNEQUALS = tuple(
    Contest(f"6 columns against {kept}", Setting(of.BALANCED, 200, "10 × 5"), (ALL_COLUMNS, slice(kept)))
    for kept in (5, 4, 3)
)
