"""Whether one model beats another on the same folds."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import inf, isnan, nan, sqrt

import numpy as np
from scipy.special import stdtr

from foldwise.errors import InputError
from foldwise.metrics.definition import Metric
from foldwise.metrics.out_of_fold import OutOfFold
from foldwise.stats.estimation import UNSEEN_EVENTS, check_level, unseen_blunder
from foldwise.stats.measurement import measure
from foldwise.stats.variance import Spread, spread_of


@dataclass(frozen=True)
class Difference:
    """a − b, with its interval and two-sided p-value. Those and the chances are NaN if no interval holds."""

    difference: float
    low: float
    high: float
    p_value: float
    worse: float
    """The probability that a is worse than b by more than `tie`, in the metric's own direction."""
    equal: float
    better: float
    tie: float
    """The largest difference that counts as practically none."""


def difference(
    metric: Metric, a: OutOfFold, b: OutOfFold, tie: float | None = None, level: float = 0.95
) -> Difference:
    """The t test on the differences of paired rows and fits.

    `tie` defaults to 0.01 for a bounded score, and otherwise to 1% of the better score.
    """
    check_level(level)
    check_paired(a, b)
    if tie is not None and not tie >= 0:
        raise InputError(f"A practical tie is a distance, so it cannot be {tie}. Give 0 or more.")
    first, second = measure(metric, a), measure(metric, b)
    paired = first - second
    if isnan(paired.value):
        raise InputError(f"{metric.name} is not defined on the tested rows. Compare on another metric.")

    lowest, highest = metric.range_for(a, first.value, second.value)
    span = highest - lowest
    best = abs((max if metric.higher_is_better else min)(first.value, second.value))
    if tie is None:
        tie = 0.01 if span <= 2 else 0.01 * best

    spread = spread_of(metric, paired, a, b)
    if isnan(spread.variance):
        return Difference(paired.value, nan, nan, nan, nan, nan, nan, tie)
    # Models that never disagreed on these rows may yet disagree on a few others.
    if metric.scale == "proportion" or (metric.scale == "plain" and span < inf):
        unit = 1 if metric.scale == "proportion" else span
        unseen = UNSEEN_EVENTS * unit / min(metric.most_trials(a), metric.most_trials(b))
    else:
        unseen = UNSEEN_EVENTS * (best or 1.0) / a.n_tested if spread.variance <= 1e-24 * best**2 else 0.0
    least_variance = (unseen / spread.quantile(0.95)) ** 2
    variance = max(spread.variance + unseen_blunder(metric, a) ** 2, least_variance)
    spread = Spread(variance, spread.degrees_of_freedom)
    return student_difference(paired.value, spread, tie, metric.higher_is_better, level, span)


def student_difference(
    mean: float, spread: Spread, tie: float, higher_is_better: bool, level: float = 0.95, limit: float = inf
) -> Difference:
    """Interval, p-value and probabilities, all from the Student distribution of mean + √v T."""

    def chance_below(value: float) -> float:
        return float(stdtr(spread.degrees_of_freedom, value / sqrt(spread.variance)))

    gain, half_width = mean if higher_is_better else -mean, spread.half_width(level)
    worse, better = chance_below(-tie - gain), chance_below(gain - tie)
    low, high = max(mean - half_width, -limit), min(mean + half_width, limit)
    return Difference(
        mean, low, high, 2 * chance_below(-abs(mean)), worse, max(1 - worse - better, 0), better, tie
    )


def holm(p_values: Sequence[float] | np.ndarray) -> np.ndarray:
    """Holm's adjustment: the i-th smallest of m becomes max over j ≤ i of (m − j + 1) pⱼ, at most 1."""
    raw = np.asarray(p_values, dtype=np.float64)
    order = raw.argsort()[: np.count_nonzero(~np.isnan(raw))]  # A pair without a p-value was not tested.
    adjusted = raw.copy()
    adjusted[order] = np.maximum.accumulate(raw[order] * np.arange(len(order), 0, -1))
    return np.minimum(adjusted, 1)


def check_paired(a: OutOfFold, b: OutOfFold) -> None:
    """Refuse two sets of predictions that differ in their targets, folds or weights."""
    shared = {
        "targets": ("task", "truth"),
        "positive classes": ("positive",),
        "folds": ("rows", "bounds", "repeats"),
        "sample weights": ("weights",),
    }
    for what, fields in shared.items():
        if not all(np.array_equal(getattr(a, field), getattr(b, field)) for field in fields):
            raise InputError(
                f"The results have different {what}, so their fits cannot be paired. "
                "Run both on the same targets, and pass the first result as `cv` to the second."
            )
