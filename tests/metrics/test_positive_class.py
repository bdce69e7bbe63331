"""Scores, plots and comparisons are about the positive class, whichever code it has."""

from dataclasses import astuple, replace

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics as sk
from sklearn.linear_model import LogisticRegression
from stats.examples import simulated

import foldwise as fw
from foldwise.metrics.builtin import BUILT_IN
from foldwise.stats import estimate

X = np.random.default_rng(0).normal(size=(120, 3))
Y = np.where(X[:, 0] + X[:, 2] > 1, "fraud", "legit")


def run(y=Y, **options):
    folds = [(np.arange(120) % 3 != fold, np.arange(120) % 3 == fold) for fold in range(3)]
    folds = [tuple(map(np.flatnonzero, sides)) for sides in folds]
    return fw.cross_validate(LogisticRegression(), X[:, :2], y, **{"cv": folds, "n_jobs": 1} | options)


@pytest.mark.parametrize("name", [name for name, each in BUILT_IN.items() if "classification" in each.tasks])
def test_swapping_the_codes_changes_no_figure(name):
    oof = simulated("binary", n=41, repeats=2, weighted=True)
    swapped = replace(
        oof, truth=1 - oof.truth, predicted=1 - oof.predicted, confidence=oof.confidence[:, ::-1], positive=0
    )
    figures = [astuple(estimate(BUILT_IN[name], each))[:4] for each in (oof, swapped)]
    assert figures[1] == pytest.approx(figures[0])


def test_plots_are_about_the_positive_class():
    result, coded = run(positive="fraud"), run(1 * (Y == "fraud"))
    assert set(result.table("roc")["class"]) == {"fraud"}
    for name in "precision_recall", "calibration":
        tables = [each.table(name).drop(columns="class", errors="ignore") for each in (result, coded)]
        pd.testing.assert_frame_equal(*tables, atol=1e-3)
        result.plot(name)


def test_results_are_compared_on_one_positive_class_in_any_order_of_classes():
    fraud = run(positive="fraud")
    reordered = run(pd.Categorical(Y, ["legit", "fraud"], ordered=True), positive="fraud")
    comparison = fw.compare({"a": fraud, "b": run(positive="legit"), "c": reordered}, "f1")
    right = sk.f1_score(fraud.predictions.y_true, fraud.predictions.y_pred, pos_label="fraud")
    assert comparison.summary["estimate"].tolist() == pytest.approx([right] * 3)
    assert "For b, the positive class is fraud" in comparison.methods
    assert fw.compare([fraud, reordered], "log_loss").pairs["difference"][0] == pytest.approx(0, abs=1e-4)


def test_an_undefined_score_is_left_blank_and_chooses_no_winner(tmp_path):
    split = [(np.arange(60), 60 + np.flatnonzero(Y[60:] == "legit"))]
    result = run(cv=split, positive="fraud", metrics=["roc_auc", "accuracy"])
    assert result.to_dict()["summary"]["roc_auc"]["estimate"] is None
    assert "give no ROC AUC" in result.report(tmp_path / "report.html").read_text("utf-8")
    with pytest.raises(fw.InputError, match="cannot choose"):
        fw.search(LogisticRegression(), {"C": [1, 2]}, X, Y, cv=split, metrics="roc_auc", n_jobs=1)
