"""Intervals that follow the skew of a score near the end of its range."""

from math import inf, sqrt

from scipy.special import gammaincinv, ndtri

from foldwise.stats.variance import Spread


def proportion_interval(
    share: float, spread: Spread, most_trials: float, level: float
) -> tuple[float, float]:
    """Wilson's interval for N = min(most_trials, m(1 − m)/v · (z/t)²) trials."""
    binomial, variance = share * (1 - share), spread.as_normal(level)
    # At 0 or 1 the ratio is 0/0, and what is left of either side is rounding.
    trials = min(most_trials, binomial / variance) if variance > 0 and binomial > 1e-12 else most_trials
    pull = float(ndtri((1 + level) / 2)) ** 2 / trials
    middle, half_width = share + pull / 2, sqrt(pull * (binomial + pull / 4))
    return (middle - half_width) / (1 + pull), (middle + half_width) / (1 + pull)


def bounded_interval(
    value: float, spread: Spread, ends: tuple[float, float], level: float
) -> tuple[float, float]:
    """Wilson's interval on any range. Far from both ends, or right at one, it is value ± t √v."""
    half_width = spread.half_width(level)
    lowest, highest = max(ends[0], value - 1e4 * half_width), min(ends[1], value + 1e4 * half_width)
    if min(value - lowest, highest - value) <= 1e-6 * half_width:
        return value - half_width, value + half_width
    span = highest - lowest
    low, high = proportion_interval((value - lowest) / span, spread.scaled(1 / span), inf, level)
    return lowest + span * low, lowest + span * high


def loss_interval(mean: float, spread: Spread, step: float, level: float) -> tuple[float, float]:
    """The gamma interval for a mean of losses (after Fay and Feuer, 1997).

    The low end is a quantile of the gamma distribution with mean m and variance v (t/z)². A sample that
    missed the rare large losses has both too small, so the high end adds one more loss of size `step`.
    """
    variance, tail = spread.as_normal(level), (1 - level) / 2
    low = _gamma_quantile(mean, variance, tail)
    high = _gamma_quantile(mean + step, variance + step**2, 1 - tail)
    # A gamma of very small shape has nearly all its mass at zero.
    return low, max(high, mean + spread.half_width(level))


def root_loss_interval(root: float, spread: Spread, step: float, level: float) -> tuple[float, float]:
    """`loss_interval` for the square of a score such as RMSE, by the delta method."""
    squared = spread.scaled(2 * root)
    low, high = loss_interval(root**2, squared, step * (2 * root + step), level)
    return sqrt(low), sqrt(high)


def _gamma_quantile(mean: float, variance: float, probability: float) -> float:
    if mean <= 0 or variance <= 1e-24 * mean**2:
        return mean
    return float(gammaincinv(mean**2 / variance, probability)) * variance / mean
