"""How much an estimate would vary over new data sets of the same size."""

from math import inf, sqrt
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri, stdtrit

from foldwise.metrics import trials
from foldwise.metrics.arrays import segment_ids
from foldwise.metrics.definition import Metric
from foldwise.metrics.out_of_fold import OutOfFold
from foldwise.stats.measurement import Measurement


class Spread(NamedTuple):
    """An estimated variance with its degrees of freedom."""

    variance: float
    degrees_of_freedom: float

    def quantile(self, level: float) -> float:
        """Student's t for a two-sided interval."""
        tail, freedom = (1 + level) / 2, self.degrees_of_freedom
        return float(ndtri(tail) if freedom == inf else stdtrit(freedom, tail))

    def half_width(self, level: float) -> float:
        """t √v, half the width of the symmetric interval."""
        return self.quantile(level) * sqrt(self.variance)

    def as_normal(self, level: float) -> float:
        """v (t/z)²: the variance that, if it were known exactly, would give as wide an interval."""
        return float(self.half_width(level) / ndtri((1 + level) / 2)) ** 2


def spread_of(measurement: Measurement, oof: OutOfFold, floor_factor: float = 1.0) -> Spread:
    """The corrected variance over fits, but no less than what sampling the rows alone causes."""
    floor, freedom = sampling_floor(measurement, oof)
    ratio = float(oof.fit_sizes.sum() / oof.train_sizes.sum())
    if len(oof.repeats) == 1:
        # The floor stands for the s² that one fit cannot give. Other training rows would add the rest.
        return Spread(floor * (1 + ratio), freedom)
    scored = ~np.isnan(measurement.fit_values)
    if scored.sum() < 2:
        return Spread(floor * floor_factor, freedom)
    # Folds without a score leave fewer to average in each repeat, which more repeats do not make up for.
    fits = corrected_spread(measurement.fit_values[scored], ratio / scored.mean())
    return Spread(max(fits.variance, floor * floor_factor), min(fits.degrees_of_freedom, freedom))


def corrected_spread(scores: np.ndarray, test_to_train: float) -> Spread:
    """v = s² (1/J + n_test/n_train), as fits share training rows (Nadeau and Bengio, 2003)."""
    variance = _sum_of_squares(scores - scores.mean()) / (len(scores) - 1)
    return Spread(float(variance * (1 / len(scores) + test_to_train)), len(scores) - 1)


def sampling_floor(measurement: Measurement, oof: OutOfFold) -> Spread:
    """G/(G − 1) Σ (a unit's summed influence)² over G units; for a mean over rows, var(loss)/n.

    Summing over all repeats and scaling by P/(n R²) turns one repeat's variance into that of n rows.
    """
    n_repeats, n_units, influence = len(oof.repeat_bounds) - 1, oof.n_units, measurement.influence
    if influence is None:
        assert measurement.bootstrap_errors is not None
        errors = measurement.bootstrap_errors[~np.isnan(measurement.bootstrap_errors)]
        squares = n_repeats * _sum_of_squares(errors) / max(len(errors), 1)
    else:
        # A few units can cancel by luck, but dependence does not add information.
        squares = max(_sum_of_squares(influence), _sum_of_squares(sum_by_unit(influence, oof)))
    freedom = max(n_units - 1, 1)
    return Spread(float(squares * len(oof.rows) / oof.n_tested / n_repeats**2 * n_units / freedom), freedom)


def sum_by_unit(influence: np.ndarray, oof: OutOfFold) -> np.ndarray:
    """The influence of each row, group or stretch of time, in each repeat."""
    if oof.rows_are_independent:
        return influence
    return np.bincount(segment_ids(oof.repeat_bounds) * oof.n_units + oof.units, influence)


def _sum_of_squares(values: np.ndarray) -> float:
    # A dot product would wake BLAS's threads, which then spin on the cores that the next fits need.
    return float(np.einsum("i,i", values, values))


def for_rare_classes(metric: Metric, oof: OutOfFold) -> float:
    """A factor on the floor, from 1 for equal classes towards 2.

    A chance excess of a rare class makes every fit predict it more.
    """
    if metric.trials is None or metric.needs != "predictions":
        return 1.0
    return 2 - min(1.0, trials.of_every_class(oof) / oof.n_tested)


def for_few_units(metric: Metric, oof: OutOfFold) -> float:
    """A factor on the floor, from 1 to 3.

    A chance pattern in few groups, or in a rare class, is both learned and confirmed.
    """
    few = oof.n_units if metric.trials is None else min(oof.n_units, trials.of_rarest_class(oof))
    return min(1 + 40 / few, 3.0)
