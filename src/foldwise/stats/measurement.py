"""A metric's value on a cross-validation, with each row's influence on it."""

from dataclasses import dataclass, replace
from math import sqrt

import numpy as np
from scipy.special import expit

from foldwise.metrics import trials
from foldwise.metrics.arrays import divide, mean_of_defined, segment_ids
from foldwise.metrics.definition import Metric
from foldwise.metrics.out_of_fold import ENDLESS_ROWS, OutOfFold
from foldwise.metrics.ranking import Area
from foldwise.stats import replicates

# With so many rows of each class in a fold, its own ranks give the variance to within 4%.
_ROWS_FOR_OWN_RANKS = 25


@dataclass(frozen=True, eq=False)
class Measurement:
    """A metric's value, with what its variance is estimated from."""

    value: float
    scores: np.ndarray
    """(J,) each fit's own score."""
    pooled: bool
    fit_values: np.ndarray
    """(J,) each fit's part in `value`: its score or, where predictions are pooled, the linear equivalent."""
    influence: np.ndarray
    """(C,) how far each prediction moves its repeat's score. For a function, each block of predictions."""
    rows: np.ndarray
    """(C,) the row that each influence belongs to, or one that stands for its block."""
    repeats: np.ndarray
    """(C,) its repeat, ascending from 0."""

    def __sub__(self, other: "Measurement") -> "Measurement":
        paired = "value", "scores", "fit_values", "influence"
        return replace(self, **{name: getattr(self, name) - getattr(other, name) for name in paired})


def score(metric: Metric, oof: OutOfFold) -> float:
    """The estimate alone, for when the interval is not needed."""
    scorer = metric.scorer(oof)
    if not _always_pools(metric, oof):
        scores = scorer.scores(oof.bounds)
        if _has_all_scores(metric, oof, scores):
            return _if_defined(metric, oof, mean_of_defined(scores, oof.fit_weights))
    scores = scorer.scores(oof.repeat_bounds)
    if _repeats_are_too_small(metric, oof, scores):
        scores = scorer.scores(oof.bounds[[0, -1]])
    return _if_defined(metric, oof, mean_of_defined(scores))


def measure(metric: Metric, oof: OutOfFold) -> Measurement:
    """Score the predictions by fit or by repeat.

    Scores are averaged over fits or repeats only if each has one, and for the same classes.
    """
    scorer, pooled = metric.scorer(oof), _always_pools(metric, oof)
    rows, repeats = oof.rows, segment_ids(oof.repeat_bounds)
    if not pooled and isinstance(scorer, Area) and not oof.of_groups and _has_large_folds(oof):
        scores, by_fit = scorer.linearise(oof.bounds)  # This spares a second sort.
        if _has_all_scores(metric, oof, scores):
            by_fit /= np.bincount(oof.repeats)[repeats]
            return Measurement(
                float(mean_of_defined(scores, oof.fit_weights)), scores, False, scores, by_fit, rows, repeats
            )

    scores = scorer.scores(oof.bounds)
    pooled |= not _has_all_scores(metric, oof, scores)
    repeat_scores, influence = scorer.linearise(oof.repeat_bounds)
    if is_whole := _repeats_are_too_small(metric, oof, repeat_scores):
        whole, influence = scorer.linearise(oof.bounds[[0, -1]])
        repeat_scores = whole.repeat(len(repeat_scores))
        influence = None if influence is None else influence * len(repeat_scores)
    value = mean_of_defined(repeat_scores) if pooled else mean_of_defined(scores, oof.fit_weights)

    added = _through_class_shares(metric, oof) + _through_repeats(oof, repeat_scores)
    if influence is None:
        fit_values = replicates.fit_values(scorer, oof, repeat_scores) if pooled else scores
        influence, rows, repeats = replicates.influence(scorer, oof, is_whole, added)
    else:
        fit_values = _linear_scores(oof, repeat_scores, influence) if pooled else scores
        influence += added
    if oof.of_groups:  # The score of a fit with few groups swings widely, but moves the estimate little.
        weights = oof.fit_weights
        middle = mean_of_defined(fit_values, weights)
        fit_values = middle + (fit_values - middle) * weights / weights[weights > 0].mean()
    return Measurement(_if_defined(metric, oof, value), scores, pooled, fit_values, influence, rows, repeats)


def _needs_every_class(metric: Metric) -> bool:
    """A mean over rows is the same thing on any fold. Other scores change their meaning with its classes."""
    return metric.pooling == "repeat" or metric.needs == "confidence"


def _always_pools(metric: Metric, oof: OutOfFold) -> bool:
    return metric.pooling == "repeat" or (_needs_every_class(metric) and oof.fits_lack_a_class)


def _has_all_scores(metric: Metric, oof: OutOfFold, scores: np.ndarray) -> bool:
    """Whether every fit that counts has a score. Those of folds that are too small are struck out."""
    scores[oof.fit_sizes < metric.fewest_rows] = np.nan
    return not np.isnan(scores[oof.fit_weights > 0]).any()


def _repeats_are_too_small(metric: Metric, oof: OutOfFold, scores: np.ndarray) -> bool:
    """Whether the repeats must share one score. Those of repeats that are too small are struck out."""
    scores[np.diff(oof.repeat_bounds) < metric.fewest_rows] = np.nan
    lacks_a_class = _needs_every_class(metric) and oof.repeats_lack_a_class
    return len(scores) > 1 and (np.isnan(scores).any() or lacks_a_class)


def _if_defined(metric: Metric, oof: OutOfFold, value: np.ndarray) -> float:
    """With no positive row tested, a recall of 0 would blame the model for the split."""
    is_blind = metric.trials is not None and oof.is_binary and not (oof.actual == oof.positive).any()
    return np.nan if is_blind else float(value)


def _has_large_folds(oof: OutOfFold) -> bool:
    folds = len(oof.rows) / len(oof.repeats) / oof.n_tested
    return oof.rows_are_independent and trials.of_rarest_class(oof) * folds >= _ROWS_FOR_OWN_RANKS


def _linear_scores(oof: OutOfFold, repeat_scores: np.ndarray, influence: np.ndarray) -> np.ndarray:
    """Each fit's linear part: its repeat's score + Σ influence / the fit's share of the repeat.

    For a mean this is the fit's own score. For R² or F1 it lacks the wild swings that the score of a
    small fold has and the pooled score does not.
    """
    pull = np.add.reduceat(influence, oof.bounds[:-1])
    return repeat_scores[oof.repeats] + divide(pull, oof.fit_shares, np.nan)


def _through_repeats(oof: OutOfFold, repeat_scores: np.ndarray) -> np.ndarray | float:
    """(P,) each row's part in how far its repeat is from the others, where they test different rows."""
    sizes = np.diff(oof.repeat_bounds)
    if (sizes == oof.n_tested).all():
        return 0.0
    return np.nan_to_num((repeat_scores - mean_of_defined(repeat_scores)) / sizes).repeat(sizes)


def _through_class_shares(metric: Metric, oof: OutOfFold) -> np.ndarray | float:
    """(P,) each row's influence by training the other fits, where two classes are told apart at 0.5.

    A chance excess of one class adds to every fit's log odds, and stratified folds all have the same excess.
    The slope of the score in the log odds is measured by moving them two standard errors each way.
    """
    # Accuracy is at its peak at 0.5, so it has no slope there.
    has_slope = metric.needs == "predictions" and metric.pooling == "repeat"
    if oof.train_sizes[0] == ENDLESS_ROWS:
        return 0.0
    if not (has_slope and oof.is_binary and oof.is_probability and oof.confidence is not None):
        return 0.0
    chance, share = oof.confidence[:, 1], float(oof.actual.mean())
    if share in (0, 1) or ((chance > 0.5) != oof.predicted)[chance != 0.5].any():
        return 0.0
    spread, rows = share * (1 - share), float(np.mean(oof.train_sizes + oof.fit_sizes))
    step = 2 / sqrt(rows * spread)
    up, down = (
        mean_of_defined(metric.scorer(oof.predicting(chance > expit(-shift))).scores(oof.repeat_bounds))
        for shift in (step, -step)
    )
    slope = np.nan_to_num(up - down) / (2 * step)
    per_repeat = len(oof.rows) / (len(oof.repeat_bounds) - 1)
    return (oof.actual - share) * (slope / spread / per_repeat * sqrt(min(oof.n_tested / rows, 1)))
