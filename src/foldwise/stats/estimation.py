"""A metric's estimate, interval and baseline."""

from dataclasses import dataclass
from math import inf, isnan

import numpy as np

from foldwise.errors import InputError
from foldwise.stats.baselines import constant_predictions
from foldwise.stats.custom import Calls
from foldwise.stats.definition import Metric
from foldwise.stats.intervals import loss_interval, proportion_interval, root_loss_interval
from foldwise.stats.measurement import Measurement, measure, score
from foldwise.stats.out_of_fold import OutOfFold
from foldwise.stats.scorer import mean_of_defined
from foldwise.stats.units import independent_units, rows_are_independent
from foldwise.stats.variance import Spread, spread_of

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
    lowest, highest = metric.range_for(oof)
    if isnan(measured.value):
        note = (
            f"{metric.name} is not defined on the tested rows: its baseline stands in, with its whole range."
        )
        return Estimate(baseline, lowest, highest, baseline, measured.scores, (note,))

    value = min(max(measured.value, lowest), highest)
    low, high = _interval(metric, oof, measured, value, baseline, level)
    low, high = max(min(low, value), lowest), min(max(high, value), highest)
    return Estimate(value, low, high, baseline, measured.scores, _notes(metric, oof, measured))


def check_level(level: float) -> None:
    if not 0 < level < 1:
        raise InputError(f"The level of an interval is between 0 and 1, such as 0.95, not {level}.")


def most_trials(metric: Metric, oof: OutOfFold) -> float:
    """The most binomial trials that a proportion can be worth."""
    share = 1.0 if metric.trials is None else min(1.0, metric.trials(oof) / oof.n_tested)
    return share * oof.effective_rows


def _interval(
    metric: Metric, oof: OutOfFold, measured: Measurement, value: float, baseline: float, level: float
) -> tuple[float, float]:
    spread = spread_of(measured, oof)
    lowest, highest = metric.range_for(oof)
    if metric.scale == "proportion":
        span = highest - lowest
        spread = Spread(spread.variance / span**2, spread.degrees_of_freedom)
        if metric.trials is None and len(oof.repeats) == 1 and rows_are_independent(oof):
            # One test set of independent rows is exactly binomial: there is no variance to estimate.
            spread = Spread(spread.variance * (1 - 1 / oof.n_tested), inf)
        low, high = proportion_interval((value - lowest) / span, spread, most_trials(metric, oof), level)
        return lowest + span * low, lowest + span * high

    # Where every row agrees, the data give no width; allow for rows that are as far off as the baseline.
    is_flat = spread.variance <= 1e-24 * value**2
    unseen = (max(abs(value), abs(np.nan_to_num(baseline - value))) or 1.0) / oof.n_tested if is_flat else 0.0
    if metric.scale == "plain" or measured.influence is None:
        half_width = max(spread.half_width(level), UNSEEN_EVENTS * unseen)
        return value - half_width, value + half_width

    best, sign = (highest, -1) if metric.higher_is_better else (lowest, 1)
    worst_row = (sign * measured.influence).max() * oof.repeat_bounds[1] / oof.n_tested
    step = float(max(worst_row, metric.blunder / oof.effective_rows, unseen))
    interval = root_loss_interval if metric.scale == "root_loss" else loss_interval
    loss = abs(value - best)
    least, most = interval(loss, spread, step, level)
    # Even if every tested row lost alike, a few unseen ones may lose nothing.
    least = min(least, loss * (1 - UNSEEN_EVENTS / oof.n_tested))
    return (best - most, best - least) if metric.higher_is_better else (best + least, best + most)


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
        return np.nan


def _notes(metric: Metric, oof: OutOfFold, measured: Measurement) -> tuple[str, ...]:
    notes, name = [], metric.name
    unscored = int(np.isnan(measured.scores).sum())
    if metric.needs == "confidence" and measured.pooled and len(oof.repeat_bounds) < len(oof.bounds):
        reason = ", as the folds are too small to have one each" if metric.pooling == "fit" else ""
        notes.append(f"{name} was pooled over the folds{reason}. Pooling biases it downward.")
    elif metric.pooling == "fit" and measured.pooled:
        notes.append(f"{name} was pooled over the folds, as they are too small to have one each.")
    elif unscored and not measured.pooled:
        notes.append(f"{name} leaves out {unscored} of {len(measured.scores)} folds, which have no score.")
    if oof.weights is not None and isinstance(calls := metric.scorer(oof), Calls) and not calls.takes_weights:
        notes.append(f"{name} ignores the sample weights, as it has no `sample_weight` parameter.")
    if oof.clusters is not None and independent_units(oof).max() == 0:
        notes.append(f"Only one group was tested, so the interval of {name} omits how groups differ.")
    return tuple(notes)
