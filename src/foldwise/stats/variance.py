"""How much an estimate would vary over new data sets of the same size. docs/statistics.md derives it."""

from math import nan, sqrt
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri, stdtrit

from foldwise.metrics import trials
from foldwise.metrics.arrays import sum_of_squares
from foldwise.metrics.definition import Metric
from foldwise.metrics.out_of_fold import OutOfFold
from foldwise.stats.measurement import Measurement
from foldwise.stats.memory import long_run_variance, memory_of

# The allowance for training is NOISE/signal, within these limits. All three were chosen by simulation.
NOISE, LEAST_ALLOWANCE, MOST_ALLOWANCE = 10, 0.25, 2.0


class Spread(NamedTuple):
    """An estimated variance with its degrees of freedom. The variance is NaN where no interval can hold."""

    variance: float
    degrees_of_freedom: float

    def quantile(self, level: float) -> float:
        """Student's t for a two-sided interval."""
        return float(stdtrit(self.degrees_of_freedom, (1 + level) / 2))

    def half_width(self, level: float) -> float:
        """t √v, half the width of the symmetric interval."""
        return self.quantile(level) * sqrt(self.variance)

    def scaled(self, factor: float) -> "Spread":
        """That of the estimate times a factor."""
        return Spread(self.variance * factor**2, self.degrees_of_freedom)

    def as_normal(self, level: float) -> float:
        """v (t/z)²: the variance that, if it were known exactly, would give as wide an interval."""
        return float(self.half_width(level) / ndtri((1 + level) / 2)) ** 2


def spread_of(metric: Metric, measured: Measurement, *sides: OutOfFold) -> Spread:
    """v = sampling + allowance × single + excess, for the score of one result or the difference of two.

    `sampling` is the variance from drawing other test units. `single` is what it would be if each had been
    predicted once, and bounds what they add by training. `excess` is the spread between fits that their test
    rows do not explain.
    """
    if not all(memory_of(each).allows_an_interval for each in sides):
        return Spread(nan, 1)
    oof, n_repeats = sides[0], int(measured.repeats[-1]) + 1
    sampling, freedom = _sampling(measured, oof, n_repeats)
    freedom = max(min(freedom, *(balanced_units(metric, each) - 1 for each in sides)), 1)

    tests_of_a_row = len(oof.rows) / oof.n_tested
    single = sampling
    if n_repeats > 1:
        cells = measured.influence
        if oof.clusters is not None:
            cells = np.bincount(measured.repeats * oof.n_units + oof.units[measured.rows], cells)
        squares = sum_of_squares(cells) * (1 + 1 / max(oof.n_units - 1, 1))
        single = max(sampling, squares / n_repeats * tests_of_a_row / (len(oof.repeat_bounds) - 1))
    by_units = sampling + max(allowance(metric, each) for each in sides) * single

    fits = measured.fit_values[~np.isnan(measured.fit_values)]
    excess = max(float(fits.var(ddof=1)) / len(fits) - single / tests_of_a_row, 0) if len(fits) > 1 else 0
    if excess:  # Satterthwaite's degrees of freedom.
        share = excess / (by_units + excess)
        freedom = min(freedom, 1 / ((1 - share) ** 2 / freedom + share**2 / (len(fits) - 1)))
    return Spread(by_units + excess, freedom)


def _sampling(measured: Measurement, oof: OutOfFold, n_repeats: int) -> Spread:
    """G/(G − 1) Σ (a unit's influence, averaged over repeats)²; for a mean over rows, var(loss)/n.

    Groups and stretches can cancel by luck, but dependence adds no information, so the largest view counts.
    """
    rows, influence = measured.rows, measured.influence / n_repeats
    by_row = influence if n_repeats == 1 else np.bincount(rows, influence)
    squares = sum_of_squares(by_row)
    if oof.clusters is not None:
        squares = max(squares, sum_of_squares(np.bincount(oof.units[rows], influence)))
    n_rows = len(rows) if n_repeats == 1 else np.count_nonzero(np.bincount(rows))
    freedom = max(min(oof.n_units, int(n_rows)) - 1, 1)
    spread = Spread(squares * (1 + 1 / freedom), freedom)
    if oof.stretches is None:
        return spread
    variance, waves = long_run_variance(oof, rows, influence)
    return Spread(max(spread.variance, variance), min(freedom, waves))


def allowance(metric: Metric, oof: OutOfFold) -> float:
    """What the units add to the variance by training fits, as a multiple of what they add by testing them.

    A chance pattern is both learned and confirmed, which matters as far as the predictions are noise. The
    signal is the χ² statistic of their association with the truth. One fit is tested on none of its rows.
    """
    if len(oof.repeats) == 1:
        return float(oof.fit_sizes[0] / oof.train_sizes[0])
    signal = balanced_units(metric, oof) * oof.association
    return max(NOISE / max(signal, NOISE / MOST_ALLOWANCE), LEAST_ALLOWANCE)


def independent_units(oof: OutOfFold, count: float | None = None) -> float:
    """The tested rows or groups, or a count among them, less what the memory along an order costs."""
    share = min(memory_of(oof).independent_rows / oof.n_units, 1)
    return max(share * (oof.n_units if count is None else count), 1)


def balanced_units(metric: Metric, oof: OutOfFold) -> float:
    """The independent units. A metric that may weigh classes alike has only as many of each as the rarest."""
    if not oof.task.is_discrete or (metric.trials is None and metric.scale != "plain"):
        return independent_units(oof)
    balanced = max(len(oof.labels), 2) * trials.of_rarest_class(oof.once_per_unit or oof)
    return independent_units(oof, min(balanced, oof.n_units))
