"""Functions and scorers through `cross_validate`, `search`, `compare` and a run folder."""

import subprocess
import sys

import numpy as np
import pytest
from sklearn import metrics as sk
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.svm import LinearSVC

import foldwise as fw

X = np.random.default_rng(0).normal(size=(90, 3))
Y = np.where(X[:, 0] + X[:, 2] > 1, "fraud", "legit")
SMALL = {"cv": 3, "n_jobs": 1}


def surprise(y_true, y_pred):
    return -np.log(np.where(y_true == "fraud", y_pred, 1 - y_pred).clip(1e-9)).mean()


@pytest.mark.parametrize("metric", [lambda y, p: np.mean((y - p) ** 4), "neg_mean_poisson_deviance"])
def test_search_crowns_the_best_candidate(metric):
    found = fw.search(Ridge(), {"alpha": [1e4, 0.1, 1e3]}, X, 20 + X[:, 0], metrics=metric, **SMALL)
    assert found.best_params == {"alpha": 0.1}


@pytest.mark.parametrize("nested", [False, True])
def test_a_candidate_without_a_score_ranks_last(nested):
    counts = np.maximum(0, 2.5 + 2 * X[:, 0])
    options = {"metrics": "neg_mean_poisson_deviance"} | SMALL
    found, without = (
        fw.search(Ridge(), {"alpha": alphas}, X, counts, nested=nested, **options)
        for alphas in ([0.1, 150, 1e5], [150, 1e5])
    )
    assert found.best_params == {"alpha": 150}
    assert np.isnan(found.candidates["score"].iloc[-1])
    assert found.summary.equals(without.summary)
    (told,) = (each for each in found.findings if each.code == "failed-candidate")
    assert "alpha=0.1" in told.message and "strictly positive" in told.message

    alone = fw.cross_validate(Ridge(0.1), X, counts, **options)
    assert np.isnan(alone.summary["estimate"].iloc[0]) and "strictly" in str(alone)


def test_a_stored_function_compares_like_a_fresh_one(tmp_path):
    models = {"strong": LogisticRegression(), "weak": LogisticRegression(C=1e-3)}
    options = {"metrics": [surprise, "neg_log_loss"], "positive": "fraud"} | SMALL
    results = {name: fw.cross_validate(m, X, Y, out=tmp_path / name, **options) for name, m in models.items()}
    own, negated = results["strong"].summary["estimate"]
    assert own == pytest.approx(-negated)

    loaded = {name: fw.load(tmp_path / name, trust=True) for name in models}
    for comparison in fw.compare(loaded), fw.compare(results, surprise):
        assert comparison.summary.index[0] == "strong"
        assert comparison.summary["estimate"].iloc[0] == pytest.approx(own)
    untrusted = fw.compare([tmp_path / name for name in models], "neg_log_loss")
    assert untrusted.summary["estimate"].iloc[0] == pytest.approx(negated)


def test_decision_values_are_those_of_the_positive_class():
    hinge = sk.make_scorer(sk.hinge_loss, greater_is_better=False, response_method="decision_function")
    result = fw.cross_validate(LinearSVC(), X, Y, metrics=hinge, positive="fraud", **SMALL)
    right = -sk.hinge_loss(result.predictions.y_true, result.predictions.score_legit)
    assert result.summary.loc["neg_hinge_loss", "estimate"] == pytest.approx(right)


def test_an_unclear_function_is_refused_before_training(tmp_path):
    with pytest.raises(fw.InputError, match="higher_is_better"):
        fw.cross_validate(Ridge(), X, X[:, 0] ** 2, metrics=lambda y, p: np.mean(p - y), out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_built_in_names_do_not_import_scikit_learn():
    script = """
import sys, numpy as np
from foldwise.data.target import Target
from foldwise.metrics.resolution import choose_metrics
from foldwise.data.task import CLASSIFICATION
target = Target(CLASSIFICATION, np.arange(2), np.arange(2), "y")
choose_metrics(["f1", "neg_log_loss"], target, weights=None, has_confidence=True, is_probability=True)
sys.exit("sklearn" in sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)
