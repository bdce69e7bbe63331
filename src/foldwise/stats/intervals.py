"""Intervals that follow the skew of a score near the end of its range."""

from math import sqrt

from scipy.special import betaincinv, gammaincinv

from foldwise.stats.variance import Spread


def clopper_pearson(share: float, trials: float, level: float) -> tuple[float, float]:
    """The exact binomial interval. Neither successes nor trials need be whole."""
    hits, misses, tail = share * trials, (1 - share) * trials, (1 - level) / 2
    low = betaincinv(hits, misses + 1, tail) if hits > 0 else 0.0
    high = betaincinv(hits + 1, misses, 1 - tail) if misses > 0 else 1.0
    return float(low), float(high)


def proportion_interval(
    share: float, spread: Spread, most_trials: float, level: float
) -> tuple[float, float]:
    """Clopper-Pearson for N = min(n, m(1 − m)/v · (z/t)²) trials (Korn and Graubard, 1998)."""
    binomial, variance = share * (1 - share), spread.as_normal(level)
    # At 0 or 1 the ratio is 0/0, and what is left of either side is rounding.
    trials = min(most_trials, binomial / variance) if variance > 0 and binomial > 1e-12 else most_trials
    return clopper_pearson(share, trials, level)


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
    squared = Spread(4 * root**2 * spread.variance, spread.degrees_of_freedom)
    low, high = loss_interval(root**2, squared, step * (2 * root + step), level)
    return sqrt(low), sqrt(high)


def _gamma_quantile(mean: float, variance: float, probability: float) -> float:
    if mean <= 0 or variance <= 1e-24 * mean**2:
        return mean
    return float(gammaincinv(mean**2 / variance, probability)) * variance / mean
