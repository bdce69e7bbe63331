"""A metric's value on a cross-validation, with the evidence of how much it varies."""

from dataclasses import dataclass

import numpy as np

from foldwise.metrics.arrays import divide, mean_of_defined
from foldwise.metrics.definition import Metric, Scorer
from foldwise.metrics.out_of_fold import OutOfFold
from foldwise.metrics.ranking import Area

# With more fits in a repeat, their spread says little that the bootstrap does not.
_MOST_FITS_FOR_JACKKNIFE = 100


@dataclass(frozen=True, eq=False)
class Measurement:
    """A metric's value, with what its variance is estimated from."""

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
    """Score the predictions by fit or by repeat.

    Scores are averaged over fits or repeats only if each has one, and for the same classes.
    """
    scorer = metric.scorer(oof)
    # A mean over rows is the same thing on any fold. Other scores change their meaning with its classes.
    needs_every_class = metric.pooling == "repeat" or metric.needs == "confidence"
    pooled = metric.pooling == "repeat" or (needs_every_class and oof.fits_lack_a_class)
    influence: np.ndarray | None = None
    if not pooled and isinstance(scorer, Area):
        # Confidences from different fits are not on one scale, so they are ranked apart.
        scores, influence = scorer.linearise(oof.bounds)
        scored_fits = np.bincount(oof.repeats, ~np.isnan(scores))[oof.repeats]
        influence *= divide(1.0, scored_fits).repeat(oof.fit_sizes)
    else:
        scores = scorer.scores(oof.bounds)
    scores[oof.fit_sizes < metric.fewest_rows] = np.nan
    pooled |= bool(np.isnan(scores[oof.fit_weights > 0]).any())

    if pooled or influence is None:
        repeat_scores, influence = _by_repeat(metric, scorer, oof, needs_every_class)
    if not pooled:
        value, fit_values = float(mean_of_defined(scores, oof.fit_weights)), scores
    else:
        value = float(mean_of_defined(repeat_scores))
        if influence is not None:
            fit_values = _linear_scores(oof, repeat_scores, influence)
        else:
            fit_values = _jackknife_scores(scorer, oof, repeat_scores) if bootstrap else scores
    if metric.trials is not None and oof.is_binary and not (oof.actual == oof.positive).any():
        value = np.nan  # With no positive row tested, a recall of 0 would blame the model for the split.
    errors = _bootstrap_errors(scorer, oof, repeat_scores) if influence is None and bootstrap else None
    return Measurement(value, scores, fit_values, influence, errors, pooled)


def _by_repeat(
    metric: Metric, scorer: Scorer, oof: OutOfFold, needs_every_class: bool
) -> tuple[np.ndarray, np.ndarray | None]:
    """Each repeat's score and the influence values. Repeats that are too small share one score."""
    scores, influence = scorer.linearise(oof.repeat_bounds)
    scores[np.diff(oof.repeat_bounds) < metric.fewest_rows] = np.nan
    if len(scores) > 1 and (np.isnan(scores).any() or (needs_every_class and oof.repeats_lack_a_class)):
        whole, influence = scorer.linearise(oof.bounds[[0, -1]])
        return whole.repeat(len(scores)), None if influence is None else influence * len(scores)
    return scores, influence


def _repeat_of_fits(oof: OutOfFold) -> np.ndarray:
    return np.searchsorted(oof.repeat_bounds, oof.bounds[:-1], side="right") - 1


def _linear_scores(oof: OutOfFold, repeat_scores: np.ndarray, influence: np.ndarray) -> np.ndarray:
    """Each fit's linear part: its repeat's score + Σ influence / the fit's share of the repeat.

    For a mean this is the fit's own score. For R² or F1 it lacks the wild swings that the score of a
    small fold has and the pooled score does not.
    """
    weights, repeats = oof.fit_weights * oof.fit_sizes, _repeat_of_fits(oof)
    pull = np.add.reduceat(influence, oof.bounds[:-1]) * np.bincount(repeats, weights)[repeats]
    return repeat_scores[repeats] + divide(pull, weights, np.nan)


def _jackknife_scores(scorer: Scorer, oof: OutOfFold, repeat_scores: np.ndarray) -> np.ndarray:
    """`_linear_scores` without influence values: from the repeat's score when the fit's rows are left out."""
    weights, repeats = oof.fit_weights * oof.fit_sizes, _repeat_of_fits(oof)
    if len(repeats) == len(repeat_scores):
        return repeat_scores
    without = np.full(len(repeats), np.nan)
    if len(repeats) <= _MOST_FITS_FOR_JACKKNIFE * len(repeat_scores):
        for fit, repeat in enumerate(repeats):
            counts = np.ones((1, len(oof.truth)))
            counts[0, oof.rows[oof.bounds[fit] : oof.bounds[fit + 1]]] = 0
            without[fit] = scorer.resample(oof.repeat_bounds[repeat : repeat + 2], counts)[0, 0]
    others = np.bincount(repeats, weights)[repeats] - weights
    return repeat_scores[repeats] + divide((repeat_scores[repeats] - without) * others, weights, np.nan)


def _bootstrap_errors(scorer: Scorer, oof: OutOfFold, repeat_scores: np.ndarray) -> np.ndarray:
    """How far a repeat's score moves in each draw. A fixed seed pairs the draws of two results."""
    rng, errors = np.random.default_rng(0), []
    for draw in range(int(np.clip(10**7 // oof.n_tested, 40, 200))):
        repeat = draw % len(repeat_scores)
        drawn = scorer.resample(oof.repeat_bounds[repeat : repeat + 2], draw_counts(oof, 1, rng))
        errors.append(drawn[0, 0] - repeat_scores[repeat])
    return np.array(errors)


def draw_counts(oof: OutOfFold, draws: int, rng: np.random.Generator) -> np.ndarray:
    """(draws, n) how often each row is in a bootstrap sample of the units. Untested rows are arbitrary."""
    unit_of_row = np.zeros(len(oof.truth), dtype=np.intp)
    unit_of_row[oof.rows] = oof.units
    counts = np.empty((draws, len(oof.truth)))
    for draw in counts:
        drawn = rng.integers(oof.n_units, size=oof.n_units)
        draw[:] = np.bincount(drawn, minlength=oof.n_units)[unit_of_row]
    return counts
