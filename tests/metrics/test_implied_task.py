"""A metric settles whether whole numbers are classes or amounts, however it is spelled."""

import numpy as np
import pytest
from sklearn import metrics as sk
from sklearn.linear_model import LogisticRegression

import foldwise as fw

X = np.random.default_rng(0).normal(size=(400, 3))
RATINGS = 1 + np.digitize(X[:, 0] + X[:, 1], [-1, -0.3, 0.3, 1])
POINTS = np.clip(np.round(12 + 5 * X[:, 0]), 0, 24).astype(int)
MSE = "neg_mean_squared_error"


def task(y, metrics, **options):
    return fw.cross_validate(fw.MLP((2,)), X, y, metrics=metrics, cv=2, epochs=1, **options).task


@pytest.mark.parametrize(
    "metrics",
    ["rmse", "neg_root_mean_squared_error", [MSE], {"error": "mae"}, sk.r2_score, sk.get_scorer(MSE)],
)
def test_a_metric_for_amounts(metrics):
    assert (task(RATINGS, None), task(RATINGS, metrics)) == ("classification", "regression")


@pytest.mark.parametrize(
    "metrics", ["f1_macro", {"right": "accuracy"}, "neg_log_loss", fw.metric(sk.accuracy_score)]
)
def test_a_metric_for_classes(metrics):
    assert (task(POINTS, None), task(POINTS, metrics)) == ("regression", "classification")


def test_an_error_can_still_be_taken_of_classes():
    assert task(RATINGS, [MSE, "accuracy"]) == "classification"
    assert task(RATINGS, MSE, task="classification") == "classification"
    assert task(1 * (RATINGS > 3), MSE) == "classification"
    assert (
        fw.cross_validate(LogisticRegression(), X, RATINGS, metrics=MSE, cv=2, n_jobs=1).task
        == "classification"
    )
