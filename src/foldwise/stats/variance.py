"""How much an estimate would vary over new data sets of the same size."""

from math import inf, sqrt
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri, stdtrit

from foldwise.stats.measurement import Measurement
from foldwise.stats.out_of_fold import OutOfFold
from foldwise.stats.scorer import segment_ids
from foldwise.stats.units import independent_units, rows_are_independent


class Spread(NamedTuple):
    variance: float
    degrees_of_freedom: float

    def quantile(self, level: float) -> float:
        """Student's t for a two-sided interval."""
        tail = (1 + level) / 2
        return float(
            ndtri(tail) if self.degrees_of_freedom == inf else stdtrit(self.degrees_of_freedom, tail)
        )

    def half_width(self, level: float) -> float:
        return self.quantile(level) * sqrt(self.variance)

    def as_normal(self, level: float) -> float:
        """v (t/z)²: the variance that, if it were known exactly, would give as wide an interval."""
        return float(self.half_width(level) / ndtri((1 + level) / 2)) ** 2


def spread_of(measurement: Measurement, oof: OutOfFold) -> Spread:
    """The corrected variance over fits, but no less than what sampling the rows alone causes."""
    floor = sampling_floor(measurement, oof)
    scored = ~np.isnan(measurement.fit_values)
    if scored.sum() < 2:
        return floor
    ratio = oof.fit_sizes.sum() / oof.train_sizes.sum()
    fits = corrected_spread(measurement.fit_values[scored], ratio)
    return Spread(max(fits.variance, floor.variance), min(fits.degrees_of_freedom, floor.degrees_of_freedom))


def corrected_spread(scores: np.ndarray, test_to_train: float) -> Spread:
    """v = s² (1/J + n_test/n_train), as fits share training rows (Nadeau and Bengio, 2003)."""
    centred = scores - scores.mean()
    variance = centred @ centred / (len(scores) - 1)
    return Spread(float(variance * (1 / len(scores) + test_to_train)), len(scores) - 1)


def sampling_floor(measurement: Measurement, oof: OutOfFold) -> Spread:
    """G/(G − 1) Σ (a unit's summed influence)² over G units; for a mean over rows, var(loss)/n.

    Summing over all repeats and scaling by P/(n R²) turns one repeat's variance into that of n rows.
    """
    n_repeats = len(oof.repeat_bounds) - 1
    units = None if rows_are_independent(oof) else independent_units(oof)
    n_units = oof.n_tested if units is None else int(units.max()) + 1
    influence = measurement.influence
    if influence is None:
        assert measurement.bootstrap_errors is not None
        errors = measurement.bootstrap_errors[~np.isnan(measurement.bootstrap_errors)]
        squares = n_repeats * (errors @ errors) / max(len(errors), 1)
    else:
        squares = _sum_of_squares(influence)
        if units is not None:
            cells = segment_ids(oof.repeat_bounds) * n_units + units
            by_unit = np.bincount(cells, influence)
            # A few units can cancel by luck, but dependence does not add information.
            squares = max(squares, _sum_of_squares(by_unit))
    freedom = max(n_units - 1, 1)
    return Spread(float(squares * len(oof.rows) / oof.n_tested / n_repeats**2 * n_units / freedom), freedom)


def _sum_of_squares(values: np.ndarray) -> float:
    # A dot product would wake BLAS's threads, which then spin on the cores that the next fits need.
    return float(np.einsum("i,i", values, values))
