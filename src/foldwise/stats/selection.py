"""The score of the best of several candidates, without the bias of having picked it."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from foldwise.errors import InputError
from foldwise.metrics.arrays import mean_of_defined
from foldwise.metrics.definition import Metric
from foldwise.metrics.out_of_fold import OutOfFold
from foldwise.metrics.ranking import Area
from foldwise.metrics.sums import Sums
from foldwise.stats.comparison import check_paired
from foldwise.stats.estimation import Estimate, estimate
from foldwise.stats.measurement import measure, score

_COUNTS_AT_ONCE = 2**24


def correct_selection(
    choose_by: Metric,
    metrics: Sequence[Metric],
    candidates: Sequence[OutOfFold],
    seed: int,
    level: float = 0.95,
) -> dict[str, Estimate]:
    """Bootstrap bias correction (BBC-CV; Tsamardinos et al., 2018).

    Each draw resamples rows or groups, picks the best candidate on them and scores it on the rest; a row's
    repeats stay together. The estimate is the mean over draws. The interval is their percentiles, but no
    narrower than the winner's own, as the draws do not see how training varies. `scores` are the winner's.
    """
    if not candidates:
        raise InputError("There are no candidates to choose from. Give at least one.")
    for other in candidates[1:]:
        check_paired(candidates[0], other)
    winner = candidates[int(_best(choose_by, np.array([score(choose_by, each) for each in candidates])))]
    plain = {metric.name: estimate(metric, winner, level) for metric in metrics}
    if len(candidates) == 1:
        return plain

    rng, n_draws = np.random.default_rng(seed), _number_of_draws(choose_by, metrics, winner)
    step = max(1, _COUNTS_AT_ONCE // len(winner.truth))
    choice_bounds, bounds = _segments(choose_by, winner), [_segments(metric, winner) for metric in metrics]
    held_out = np.empty((len(metrics), n_draws))
    for start in range(0, n_draws, step):
        counts = _draw_counts(winner, min(step, n_draws - start), rng)
        scores = np.array([_drawn(choose_by, each, choice_bounds, counts) for each in candidates])
        picks = _best(choose_by, scores)
        for pick in np.unique(picks):
            draws = np.flatnonzero(picks == pick)
            left_out = (counts[draws] == 0).astype(np.float64)
            for index, metric in enumerate(metrics):
                held_out[index, start + draws] = _drawn(metric, candidates[pick], bounds[index], left_out)
    return {
        metric.name: _corrected(plain[metric.name], draws, metric.range_for(winner, *draws), level)
        for metric, draws in zip(metrics, held_out, strict=True)
    }


def _number_of_draws(choose_by: Metric, metrics: Sequence[Metric], oof: OutOfFold) -> int:
    """How many draws to make: fewer for metrics that no matrix product gives, and for many rows."""
    is_fast = isinstance(choose_by.scorer(oof), Sums) and all(each.scale != "plain" for each in metrics)
    return int(np.clip(10**7 // len(oof.rows), 50, 500 if is_fast else 200))


def _draw_counts(oof: OutOfFold, draws: int, rng: np.random.Generator) -> np.ndarray:
    """(draws, n) how often each row is in a bootstrap sample of the units. Untested rows are arbitrary."""
    units = oof.units if oof.stretches is None else oof.stretches
    counts, n_units = np.empty((draws, len(units))), int(units.max()) + 1
    for draw in counts:
        draw[:] = np.bincount(rng.integers(n_units, size=n_units), minlength=n_units)[units]
    return counts


def _segments(metric: Metric, oof: OutOfFold) -> np.ndarray:
    """The bounds that draws are scored in: repeats, or fits for an AUC that was averaged over those."""
    by_fit = isinstance(metric.scorer(oof), Area) and not measure(metric, oof).pooled
    return oof.bounds if by_fit else oof.repeat_bounds


def _drawn(metric: Metric, oof: OutOfFold, bounds: np.ndarray, counts: np.ndarray) -> np.ndarray:
    return mean_of_defined(metric.scorer(oof).resample(bounds, counts))


def _best(metric: Metric, scores: np.ndarray) -> np.ndarray:
    """The first of the best along axis 0. A candidate without a score comes last."""
    gains = scores if metric.higher_is_better else -scores
    return np.where(np.isnan(gains), -np.inf, gains).argmax(axis=0)


def _corrected(plain: Estimate, draws: np.ndarray, limits: tuple[float, float], level: float) -> Estimate:
    draws = draws[~np.isnan(draws)]
    if not len(draws):
        return replace(plain, notes=(*plain.notes, "Too few rows were tested to remove the selection bias."))
    value = float(np.clip(draws.mean(), *limits))
    if np.isnan(plain.low):
        return replace(plain, estimate=value)
    low, high = np.quantile(draws, [(1 - level) / 2, (1 + level) / 2])
    shift = value - plain.estimate
    low, high = max(min(low, plain.low + shift), limits[0]), min(max(high, plain.high + shift), limits[1])
    return replace(plain, estimate=value, low=float(low), high=float(high))
