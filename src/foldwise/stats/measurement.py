"""A metric's value on a cross-validation, with the evidence of how much it varies."""

from dataclasses import dataclass

import numpy as np

from foldwise.stats.areas import Area
from foldwise.stats.custom import Calls
from foldwise.stats.definition import Metric
from foldwise.stats.out_of_fold import OutOfFold
from foldwise.stats.resampling import draw_counts
from foldwise.stats.scorer import divide, mean_of_defined

# A function may return a number for a fold this small, but that of F1 or a correlation would mislead.
_FEWEST_ROWS_FOR_A_FUNCTION = 5


@dataclass(frozen=True, eq=False)
class Measurement:
    value: float
    scores: np.ndarray
    """(J,) each fit's own score."""
    fit_values: np.ndarray
    """(J,) each fit's part in `value`: its score or, where predictions are pooled, the linear equivalent."""
    influence: np.ndarray | None
    """(P,) each prediction's influence on the score of its repeat."""
    bootstrap_errors: np.ndarray | None
    """Where there are no influence values: how far a repeat's score moved in each bootstrap draw."""
    pooled: bool


def score(metric: Metric, oof: OutOfFold) -> float:
    """The estimate alone, for when the interval is not needed."""
    return measure(metric, oof, bootstrap=False).value


def measure(metric: Metric, oof: OutOfFold, *, bootstrap: bool = True) -> Measurement:
    scorer = metric.scorer(oof)
    repeat_sizes = np.diff(oof.repeat_bounds)
    influence: np.ndarray | None = None
    if metric.pooling == "fit" and isinstance(scorer, Area):
        # Confidences from different fits are not on one scale, so they are ranked apart.
        scores, influence = scorer.linearise(oof.bounds)
        scored_fits = np.bincount(oof.repeats, ~np.isnan(scores))[oof.repeats]
        influence *= divide(1.0, scored_fits).repeat(oof.fit_sizes)
    else:
        scores = scorer.scores(oof.bounds)
    scores[oof.fit_sizes < metric.fewest_rows] = np.nan

    too_small = np.isnan(scores)
    if isinstance(scorer, Calls):
        too_small |= oof.fit_sizes < _FEWEST_ROWS_FOR_A_FUNCTION
    pooled = metric.pooling == "repeat" or bool(too_small.mean() > 0.5)
    if pooled or influence is None:
        repeat_scores, influence = scorer.linearise(oof.repeat_bounds)
        repeat_scores[repeat_sizes < metric.fewest_rows] = np.nan

    if not pooled:
        ignores_weights = isinstance(scorer, Calls) and not scorer.takes_weights
        value = float(mean_of_defined(scores, 1.0 if ignores_weights else oof.fit_weights))
        fit_values = scores
    else:
        value = float(mean_of_defined(repeat_scores))
        fit_values = _linear_scores(oof, repeat_scores, influence)
    errors = _bootstrap_errors(metric, oof, repeat_scores) if influence is None and bootstrap else None
    return Measurement(value, scores, fit_values, influence, errors, pooled)


def _linear_scores(oof: OutOfFold, repeat_scores: np.ndarray, influence: np.ndarray | None) -> np.ndarray:
    """repeat's score + Σ influence / fit's share of the repeat.

    For a mean this is the fit's own score. For R² or F1 it lacks the wild swings that the score of a
    small fold has and the pooled score does not.
    """
    if influence is None:
        return np.full(len(oof.repeats), np.nan)
    weights = oof.fit_weights * oof.fit_sizes
    repeats = np.searchsorted(oof.repeat_bounds, oof.bounds[:-1], side="right") - 1
    pull = np.add.reduceat(influence, oof.bounds[:-1]) * np.bincount(repeats, weights)[repeats]
    return repeat_scores[repeats] + divide(pull, weights, np.nan)


def _bootstrap_errors(metric: Metric, oof: OutOfFold, repeat_scores: np.ndarray) -> np.ndarray:
    """The seed is fixed, so that two results on the same folds get paired draws."""
    scorer, rng = metric.scorer(oof), np.random.default_rng(0)
    errors = []
    for draw in range(int(np.clip(10**7 // oof.n_tested, 40, 200))):
        repeat = draw % len(repeat_scores)
        drawn = scorer.resample(oof.repeat_bounds[repeat : repeat + 2], draw_counts(oof, 1, rng))
        errors.append(drawn[0, 0] - repeat_scores[repeat])
    return np.array(errors)
