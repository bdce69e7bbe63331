"""A metric's estimate, interval and baseline."""

from dataclasses import dataclass, replace
from math import inf, isnan, nan, sqrt

import numpy as np

from foldwise.errors import InputError
from foldwise.metrics.arrays import mean_of_defined, segment_ids
from foldwise.metrics.baselines import constant_predictions
from foldwise.metrics.custom import Calls
from foldwise.metrics.definition import Metric
from foldwise.metrics.out_of_fold import OutOfFold
from foldwise.stats.intervals import bounded_interval, loss_interval, proportion_interval, root_loss_interval
from foldwise.stats.measurement import Measurement, measure, score
from foldwise.stats.notes import notes_on, why_undefined
from foldwise.stats.variance import Spread, allowance, independent_units, spread_of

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
    """Both ends are NaN where no interval can hold, and a note says why."""
    baseline: float
    """The score of one constant prediction."""
    scores: np.ndarray
    """(J,) each fit's score; NaN where its fold is too small to have one."""
    notes: tuple[str, ...] = ()
    by_rows: bool = False
    """False in the earliest stored runs, whose intervals came from the spread over fits."""


def estimate(metric: Metric, oof: OutOfFold, level: float = 0.95) -> Estimate:
    """Score the predictions, with an interval that holds the recipe's true score at the given level."""
    check_level(level)
    measured, baseline = measure(metric, oof), _baseline(metric, oof)
    lowest, highest = metric.range_for(oof, measured.value)
    if isnan(measured.value):
        return Estimate(nan, nan, nan, baseline, measured.scores, (why_undefined(metric, oof),), by_rows=True)

    value = min(max(measured.value, lowest), highest)
    spread, notes = spread_of(metric, measured, oof), notes_on(metric, oof, measured)
    if isnan(spread.variance):
        return Estimate(value, nan, nan, baseline, measured.scores, notes, by_rows=True)
    if metric.scale == "proportion":
        low, high = _interval_of_proportion(metric, oof, spread, value, level)
    else:
        low, high = _interval_of_amount(metric, oof, measured, spread, value, baseline, level)
    low, high = max(min(low, value), lowest), min(max(high, value), highest)
    return Estimate(value, low, high, baseline, measured.scores, notes, by_rows=True)


def check_level(level: float) -> None:
    """Refuse a confidence level that is not between 0 and 1."""
    if not 0 < level < 1:
        raise InputError(f"The level of an interval is between 0 and 1, such as 0.95, not {level}.")


def _interval_of_proportion(
    metric: Metric, oof: OutOfFold, spread: Spread, value: float, level: float
) -> tuple[float, float]:
    lowest, highest = metric.range_for(oof)
    span = highest - lowest
    share = (value - lowest) / span
    low, high = proportion_interval(share, spread.scaled(1 / span), metric.most_trials(oof), level)
    return _short_of_certainty(metric, oof, lowest + span * low, lowest + span * high, level)


def _short_of_certainty(
    metric: Metric, oof: OutOfFold, low: float, high: float, level: float
) -> tuple[float, float]:
    """A unit that was not seen may fail as a whole, so G of them show no more than G perfect trials do.

    Only the units that the metric rests on count: for recall, the positive groups.
    """
    lowest, highest = metric.range_for(oof)
    count = oof.n_units if metric.trials is None else metric.trials(oof.once_per_unit or oof)
    if metric.scale == "plain":
        count = _trials_of_function(metric, oof, highest - lowest)
    trials = min(independent_units(oof, min(count, oof.n_units)), metric.most_trials(oof))
    surest = (highest - lowest) * ((1 - level) / 2) ** (1 / trials)
    return min(low, lowest + surest), max(high, highest - surest)


def _trials_of_function(metric: Metric, oof: OutOfFold, span: float) -> float:
    """The span over what one wrong unit costs a perfect score. For a recall, that is the positive units.

    A miss of the rarest class and a false alarm are tried, each on a unit of middling weight.
    """
    if not oof.task.is_exclusive:
        return inf
    first = int(oof.repeat_bounds[1])
    actual, units = oof.actual[:first], oof.units[oof.rows[:first]]
    counts = np.bincount((oof.once_per_unit or oof).actual)
    present = np.flatnonzero(counts)
    rarest, commonest = present[counts[present].argsort()[[0, -1]]]

    def score_of(answers: np.ndarray) -> float:
        confidence = None
        if metric.needs != "predictions":
            confidence = (answers[:, None] == np.arange(len(oof.labels))).astype(np.float64)
        answered = replace(oof, rows=oof.rows[:first], predicted=answers, confidence=confidence)
        return float(metric.scorer(answered).scores(np.array([0, first]))[0])

    perfect, cost = score_of(actual), 0.0
    for right, wrong in (rarest, commonest), (commonest, rarest):
        weights = np.bincount(units, oof.prediction_weights[:first] * (actual == right))
        if len(held := np.flatnonzero(weights)):
            unit = held[weights[held].argsort()[(len(held) - 1) // 2]]
            spoiled = score_of(np.where((units == unit) & (actual == right), wrong, actual))
            cost = float(np.fmax(cost, abs(perfect - spoiled)))
    return span / cost if cost else inf


def _interval_of_amount(
    metric: Metric,
    oof: OutOfFold,
    measured: Measurement,
    spread: Spread,
    value: float,
    baseline: float,
    level: float,
) -> tuple[float, float]:
    lowest, highest = metric.range_for(oof, value)
    # Where every row agrees, the data give no width; allow for rows that are as far off as the baseline.
    is_flat = spread.variance <= 1e-24 * value**2
    unseen = (max(abs(value), abs(np.nan_to_num(baseline - value))) or 1.0) / oof.n_tested if is_flat else 0.0
    if metric.scale == "plain":
        low, high = bounded_interval(value, spread, (lowest, highest), level)
        if highest - lowest < inf:
            return _short_of_certainty(metric, oof, low, high, level)
        return min(low, value - UNSEEN_EVENTS * unseen), max(high, value + UNSEEN_EVENTS * unseen)

    best, sign = (highest, -1) if metric.higher_is_better else (lowest, 1)
    step = max(_worst_unit(oof, sign * measured.influence) * sqrt(1 + allowance(metric, oof)), unseen)
    step = max(step, unseen_blunder(metric, oof))
    interval = root_loss_interval if metric.scale == "root_loss" else loss_interval
    loss = abs(value - best)
    least, most = interval(loss, spread, step, level)
    # Even if every tested row lost alike, a few unseen ones may lose nothing.
    least = min(least, loss * (1 - UNSEEN_EVENTS / oof.n_tested))
    return (best - most, best - least) if metric.higher_is_better else (best + least, best + most)


def _worst_unit(oof: OutOfFold, influence: np.ndarray) -> float:
    """What one more row, group or stretch as bad as the worst would add to the mean loss."""
    worst = influence.max()
    for units in None if oof.clusters is None else oof.units, oof.stretches:
        if units is not None:
            cells = segment_ids(oof.repeat_bounds) * (units.max() + 1) + units[oof.rows]
            worst = max(worst, np.bincount(cells, influence).max())
    return float(worst * oof.repeat_bounds[1] / oof.n_tested)


def unseen_blunder(metric: Metric, oof: OutOfFold) -> float:
    """What one unit of confident mistakes would add to a loss of probabilities."""
    return metric.blunder / min(oof.effective_rows, independent_units(oof))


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
