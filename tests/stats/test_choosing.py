"""Metric names, defaults and the user's own functions."""

from functools import partial

import numpy as np
import pytest
from sklearn import metrics as sk
from stats.examples import simulated

from foldwise.errors import InputError
from foldwise.stats import choose_metrics, estimate, metric
from foldwise.stats.built_in import BUILT_IN


def names(wanted, task="classification", has_confidence=True, is_probability=True):
    chosen = choose_metrics(wanted, task, has_confidence=has_confidence, is_probability=is_probability)
    return [each.name for each in chosen]


def error_rate(y_true, y_pred):
    return np.mean(y_true != y_pred)


def test_defaults_suit_the_task_and_the_model():
    assert names(None) == ["accuracy", "balanced_accuracy", "f1", "roc_auc", "log_loss"]
    assert names(None, "multilabel", is_probability=False) == ["accuracy", "f1", "roc_auc"]
    assert names(None, "multilabel", False, False) == ["accuracy", "f1"]
    assert names(None, "regression", False, False) == ["r2", "mae", "rmse"]


def test_names_functions_and_metrics_mix():
    assert names("mcc") == ["mcc"]
    assert names([BUILT_IN["f1"], error_rate, partial(sk.fbeta_score, beta=2)]) == [
        "f1",
        "error_rate",
        "fbeta_score",
    ]
    assert names({"wrong": error_rate, "right": "accuracy"}) == ["wrong", "right"]


@pytest.mark.parametrize(
    ("wanted", "message"),
    [
        ("acuracy", "Did you mean 'accuracy'"),
        ("AUC", "Did you mean 'roc_auc'"),
        ("r2", "does not suit classification"),
        ("log_loss", "needs probabilities"),
        (["f1", "f1"], "Two metrics are named 'f1'"),
        ([], "No metrics"),
        (3, "a name or a function"),
    ],
)
def test_bad_requests_are_explained(wanted, message):
    with pytest.raises(InputError, match=message):
        names(wanted, is_probability=False)


def test_direction_follows_the_name_unless_declared():
    assert metric(sk.f1_score).higher_is_better
    assert not metric(sk.max_error, name="worst").higher_is_better
    assert not metric(error_rate, name="my_loss").higher_is_better
    assert not metric(error_rate, higher_is_better=False).higher_is_better


def test_functions_get_the_users_labels_and_flat_targets():
    oof = simulated("binary")
    share_of_b = metric(lambda y_true, y_pred: np.mean(y_pred == "b"))
    assert estimate(share_of_b, oof).estimate == pytest.approx(oof.predicted.mean())
    dimensions = metric(lambda y_true, y_pred: y_true.ndim + y_pred.ndim)
    assert estimate(dimensions, simulated("one target")).estimate == 2


@pytest.mark.parametrize("folds", [3, 60])
def test_a_function_of_scores_agrees_with_the_built_in(folds):
    oof = simulated("binary", folds=folds, weighted=True)
    own, built_in = estimate(metric(sk.roc_auc_score), oof), estimate(BUILT_IN["roc_auc"], oof)
    assert (own.estimate, own.baseline) == pytest.approx((built_in.estimate, 0.5))


def test_the_bootstrap_finds_the_sampling_error_of_rows_and_of_groups():
    oof = simulated("binary", n=400, folds=1)
    found = estimate(metric(error_rate), oof)
    expected = 1.96 * np.sqrt(found.estimate * (1 - found.estimate) / 400 * (1 + 1 / 4))
    assert found.high - found.estimate == pytest.approx(expected, rel=0.15)

    grouped = simulated("binary", n=400, folds=1, clusters=np.zeros(400, dtype=int))
    grouped.clusters[oof.rows[np.argsort(oof.actual == oof.predicted)]] = np.arange(400) // 20
    assert estimate(metric(error_rate), grouped).high - found.estimate > 3 * expected


def test_a_declared_range_bounds_the_interval():
    found = estimate(metric(error_rate, range=(0, 1)), simulated("binary", skill=99))
    assert found.low == 0 < found.high


def test_ignored_weights_are_noted():
    assert (
        "ignores the sample weights"
        in estimate(metric(error_rate), simulated("binary", weighted=True)).notes[0]
    )


def test_a_function_that_always_fails_is_reported():
    with pytest.raises(InputError, match=r"'f1_score' failed.*average"):
        estimate(metric(sk.f1_score), simulated("multiclass"))
