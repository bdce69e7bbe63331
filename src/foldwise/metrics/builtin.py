"""The built-in metrics."""

from dataclasses import replace
from functools import partial
from math import inf
from typing import Any

from foldwise.metrics import baselines, confusion, losses, ranking, trials
from foldwise.metrics.definition import Metric
from foldwise.metrics.out_of_fold import OutOfFold
from foldwise.metrics.sums import ScoreAndSlopes, Sums

_CLASSES = ("classification",)
_CLASSES_OR_LABELS = ("classification", "multilabel")
_NUMBERS = ("regression",)

_rate = partial(
    Metric,
    range=(0.0, 1.0),
    higher_is_better=True,
    pooling="repeat",
    tasks=_CLASSES_OR_LABELS,
    scale="proportion",
)
_loss = partial(Metric, range=(0.0, inf), higher_is_better=False, pooling="fit", tasks=_NUMBERS, scale="loss")
_probability_loss = partial(_loss, tasks=_CLASSES_OR_LABELS, needs="probabilities")
_agreement = partial(_rate, range=(-1.0, 1.0), tasks=_CLASSES, trials=trials.of_every_class)


def _trials_of_specificity(oof: OutOfFold) -> float:
    return trials.of_every_class(oof) if oof.is_multiclass else trials.of_positives(confusion.negated(oof))


_METRICS = (
    _rate("accuracy", losses.accuracy, pooling="fit"),
    _rate("balanced_accuracy", confusion.balanced_accuracy, tasks=_CLASSES, trials=trials.of_every_class),
    _rate("precision", confusion.precision, trials=trials.of_predicted_positives),
    _rate("recall", confusion.recall, trials=trials.of_positives),
    _rate("f1", confusion.f1, trials=trials.of_either_positives),
    _rate("sensitivity", confusion.sensitivity, trials=trials.of_positives),
    _rate("specificity", confusion.specificity, trials=_trials_of_specificity),
    _agreement("mcc", confusion.mcc),
    _agreement("cohen_kappa", confusion.cohen_kappa),
    _agreement("quadratic_kappa", confusion.quadratic_kappa),
    _rate(
        "roc_auc",
        ranking.roc_auc,
        pooling="fit",
        needs="confidence",
        trials=trials.of_pairs,
        baseline=baselines.chance_auc,
    ),
    _rate("average_precision", ranking.average_precision, needs="confidence", trials=trials.of_positives),
    # Both blunders are the cost of giving the truth a probability of about 0.1.
    _probability_loss("log_loss", losses.log_loss, blunder=2.3),
    _probability_loss("brier", losses.brier, range=(0.0, 2.0), yes_no_range=(0.0, 1.0), blunder=0.8),
    _loss(
        "r2",
        losses.r2,
        range=(-inf, 1.0),
        higher_is_better=True,
        pooling="repeat",
        baseline=baselines.nothing_explained,
        fewest_rows=2,
        squares_errors=True,
    ),
    _loss("mae", losses.mae, baseline=baselines.error_of_median),
    # Averaged over fits, RMSE would shrink with the folds and equal MAE under leave-one-out.
    _loss("rmse", losses.rmse, pooling="repeat", scale="root_loss", squares_errors=True),
)

BUILT_IN = {metric.name: metric for metric in _METRICS}


def _negated(loss: Metric, name: str) -> Metric:
    """A loss with its sign turned, so that higher is better."""
    yes_no = loss.yes_no_range
    return replace(
        loss,
        name=name,
        scorer=partial(_negated_sums, loss.scorer),
        range=(-loss.range[1], 0.0),
        yes_no_range=yes_no and (-yes_no[1], 0.0),
        higher_is_better=True,
        baseline=loss.baseline and partial(_negated_baseline, loss.baseline),
    )


def _negated_sums(scorer: Any, oof: OutOfFold) -> Sums:
    sums = scorer(oof)

    def formula(*totals: Any) -> ScoreAndSlopes:
        score, slopes = sums.formula(*totals)
        return -score, [-slope for slope in slopes]

    return replace(sums, formula=formula)


def _negated_baseline(baseline: Any, oof: OutOfFold) -> float:
    return -baseline(oof)


_NEGATED = {
    "neg_log_loss": "log_loss",
    "neg_brier_score": "brier",
    "neg_mean_absolute_error": "mae",
    "neg_root_mean_squared_error": "rmse",
}
NAMED = BUILT_IN | {name: _negated(BUILT_IN[loss], name) for name, loss in _NEGATED.items()}
"""With the losses under scikit-learn's names and signs."""
