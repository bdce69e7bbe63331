"""A metric's estimate, interval and baseline."""

from dataclasses import dataclass
from math import inf, isnan, nan

import numpy as np

from foldwise.errors import InputError
from foldwise.metrics.arrays import mean_of_defined
from foldwise.metrics.baselines import constant_predictions
from foldwise.metrics.custom import Calls
from foldwise.metrics.definition import Metric
from foldwise.metrics.out_of_fold import OutOfFold
from foldwise.stats.intervals import clopper_pearson, loss_interval, proportion_interval, root_loss_interval
from foldwise.stats.measurement import Measurement, measure, score
from foldwise.stats.notes import notes_on, why_undefined
from foldwise.stats.variance import (
    Spread,
    for_few_units,
    for_rare_classes,
    sampling_floor,
    spread_of,
    sum_by_unit,
)

UNSEEN_EVENTS = 3.7
"""An event that was never seen in n trials may still have a rate of −log(0.025)/n."""


@dataclass(frozen=True, eq=False)
class Estimate:
    """The training recipe's expected score on new rows, when trained on as many rows as a fit had.

    The interval is about that recipe, not about one set of final weights.
    """

    estimate: float
    low: float
    high: float
    baseline: float
    """The score of one constant prediction."""
    scores: np.ndarray
    """(J,) each fit's score; NaN where its fold is too small to have one."""
    notes: tuple[str, ...] = ()


def estimate(metric: Metric, oof: OutOfFold, level: float = 0.95) -> Estimate:
    """Score the predictions, with an interval that holds the recipe's true score at the given level."""
    check_level(level)
    measured, baseline = measure(metric, oof), _baseline(metric, oof)
    lowest, highest = metric.range_for(oof, measured.value)
    if isnan(measured.value):
        return Estimate(nan, nan, nan, baseline, measured.scores, (why_undefined(metric, oof),))

    value = min(max(measured.value, lowest), highest)
    if metric.scale == "proportion":
        low, high = _interval_of_proportion(metric, oof, measured, value, level)
    else:
        low, high = _interval_of_amount(metric, oof, measured, value, baseline, level)
    low, high = max(min(low, value), lowest), min(max(high, value), highest)
    return Estimate(value, low, high, baseline, measured.scores, notes_on(metric, oof, measured))


def check_level(level: float) -> None:
    """Refuse a confidence level that is not between 0 and 1."""
    if not 0 < level < 1:
        raise InputError(f"The level of an interval is between 0 and 1, such as 0.95, not {level}.")


def _interval_of_proportion(
    metric: Metric, oof: OutOfFold, measured: Measurement, value: float, level: float
) -> tuple[float, float]:
    lowest, highest = metric.range_for(oof)
    span, trials = highest - lowest, metric.most_trials(oof)
    share = (value - lowest) / span
    if metric.trials is None and len(oof.repeats) == 1 and oof.rows_are_independent:
        # One test set of independent rows is exactly binomial: there is no variance to estimate.
        variance, freedom = sampling_floor(measured, oof).variance * (1 - 1 / oof.n_tested), inf
    else:
        variance, freedom = spread_of(measured, oof, for_rare_classes(metric, oof))
    low, high = proportion_interval(share, Spread(variance / span**2, freedom), trials, level)
    # Groups that were not seen may fail as a whole, so G of them show no more than G perfect trials do.
    surest = clopper_pearson(1, oof.n_units, level)[0]
    return lowest + span * min(low, surest), lowest + span * max(high, 1 - surest)


def _interval_of_amount(
    metric: Metric, oof: OutOfFold, measured: Measurement, value: float, baseline: float, level: float
) -> tuple[float, float]:
    # Shares and probability losses have their own allowance for a group that fails as a whole.
    needs_allowance = oof.clusters is not None and not metric.blunder
    spread = spread_of(measured, oof, for_few_units(metric, oof) if needs_allowance else 1.0)
    lowest, highest = metric.range_for(oof)
    # Where every row agrees, the data give no width; allow for rows that are as far off as the baseline.
    is_flat = spread.variance <= 1e-24 * value**2
    unseen = (max(abs(value), abs(np.nan_to_num(baseline - value))) or 1.0) / oof.n_tested if is_flat else 0.0
    if metric.scale == "plain" or measured.influence is None:
        half_width = max(spread.half_width(level), UNSEEN_EVENTS * unseen)
        return value - half_width, value + half_width

    best, sign = (highest, -1) if metric.higher_is_better else (lowest, 1)
    step = max(_unseen_loss(metric, oof, sign * measured.influence), unseen)
    interval = root_loss_interval if metric.scale == "root_loss" else loss_interval
    loss = abs(value - best)
    least, most = interval(loss, spread, step, level)
    # Even if every tested row lost alike, a few unseen ones may lose nothing.
    least = min(least, loss * (1 - UNSEEN_EVENTS / oof.n_tested))
    return (best - most, best - least) if metric.higher_is_better else (best + least, best + most)


def _unseen_loss(metric: Metric, oof: OutOfFold, influence: np.ndarray) -> float:
    """What one more bad row, group or stretch of time would add to the mean loss."""
    worst = sum_by_unit(influence, oof).max() * oof.repeat_bounds[1] / oof.n_tested
    if metric.squares_errors:
        # The worst error so far is a poor guide to the next, and squaring makes that count.
        worst *= 2
    chances = oof.effective_rows if oof.clusters is None else min(oof.effective_rows, oof.n_units)
    return float(max(worst, metric.blunder / chances))


def _baseline(metric: Metric, oof: OutOfFold) -> float:
    if metric.baseline is not None:
        return metric.baseline(oof)
    constant = constant_predictions(oof)
    scorer = metric.scorer(constant)
    if not isinstance(scorer, Calls):
        return float(mean_of_defined(scorer.scores(oof.repeat_bounds)))
    try:
        return score(metric, constant)
    except InputError:  # A correlation, say, has no value for a constant.
        return nan
