"""Each built-in metric against scikit-learn, and its derivatives and draws against its own scores."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import metrics as sk
from stats.examples import KINDS, in_order, simulated

from foldwise.metrics import ranking, sums
from foldwise.metrics.builtin import BUILT_IN
from foldwise.stats import estimate

CASES = [(name, kind) for name, each in BUILT_IN.items() for kind in KINDS if KINDS[kind][0] in each.tasks]
pytestmark = pytest.mark.filterwarnings("ignore:::sklearn")


def reference(name, oof, part):
    y, predicted = oof.actual[part], oof.predicted[part]
    weights = {"sample_weight": oof.prediction_weights[part]}
    if name in ("precision", "recall", "f1"):
        average = "binary" if oof.is_binary else "macro"
        return getattr(sk, f"{name}_score")(y, predicted, average=average, zero_division=0, **weights)
    if name.endswith("kappa"):
        costs = "quadratic" if name == "quadratic_kappa" else None
        return sk.cohen_kappa_score(y, predicted, labels=range(len(oof.labels)), weights=costs, **weights)
    if name in ("sensitivity", "specificity"):
        tables = sk.multilabel_confusion_matrix(
            y, predicted, labels=[1] if oof.is_binary else None, **weights
        )
        side = int(name == "sensitivity")
        rates = [table[side, side] / rows for table in tables if (rows := table[side].sum()) > 1e-9]
        return np.mean(rates) if rates else np.nan
    if BUILT_IN[name].needs == "predictions":
        names = {"mcc": "matthews_corrcoef", "mae": "mean_absolute_error", "rmse": "root_mean_squared_error"}
        return getattr(sk, names.get(name, f"{name}_score"))(y, predicted, **weights)

    confidence, k = oof.confidence[part], len(oof.labels)
    if name == "log_loss":
        if oof.task.is_exclusive:
            return sk.log_loss(y, confidence, labels=range(k), **weights)
        return np.mean([sk.log_loss(y[:, c], confidence[:, c], labels=[0, 1], **weights) for c in range(k)])
    if name == "brier":  # One class at a time, which is all that scikit-learn 1.6 can score.
        flags = oof.task.as_columns(y, k).astype(int)
        each = [sk.brier_score_loss(flags[:, c], confidence[:, c], pos_label=1, **weights) for c in range(k)]
        return np.sum(each) if oof.is_multiclass else np.mean(each)
    function = getattr(sk, f"{name}_score")
    flags = y if y.ndim == 2 else np.eye(k)[y]
    classes = [1] if oof.is_binary else np.unique(y) if oof.is_multiclass else range(k)
    per_class = np.array([function(flags[:, c], confidence[:, c], **weights) for c in classes])
    return np.nan if np.isnan(per_class).all() else np.nanmean(per_class)


@pytest.mark.parametrize(("name", "kind"), CASES)
@settings(derandomize=True, max_examples=12, deadline=None, database=None)
@given(n=st.integers(4, 40), seed=st.integers(0, 99), ties=st.booleans(), weighted=st.booleans())
def test_fit_scores_equal_scikit_learn(name, kind, n, seed, ties, weighted):
    oof = simulated(kind, n, folds=2, seed=seed, ties=ties, weighted=weighted)
    expected = [reference(name, oof, slice(*ends)) for ends in pairwise(oof.bounds)]
    np.testing.assert_allclose(estimate(BUILT_IN[name], oof).scores, expected, rtol=1e-8, atol=1e-10)


def test_multiclass_areas_equal_scikit_learns_macro_averages():
    oof = simulated("multiclass", folds=1, ties=True)
    auc = sk.roc_auc_score(oof.actual, oof.confidence, multi_class="ovr")
    assert estimate(BUILT_IN["roc_auc"], oof).estimate == pytest.approx(auc)
    precision = sk.average_precision_score(oof.actual, oof.confidence)
    assert estimate(BUILT_IN["average_precision"], oof).estimate == pytest.approx(precision)


def test_auc_orders_negative_values_and_those_one_rounding_step_apart():
    rng = np.random.default_rng(0)
    truth = rng.integers(2, size=200)
    values = rng.choice([-1.0, 1.0], 200) * (1 + rng.integers(20, size=200) * 2.0**-52)
    oof = in_order(truth, truth, 2, np.c_[-values, values])
    expected = [sk.roc_auc_score(truth[half], values[half]) for half in (slice(100), slice(100, None))]
    np.testing.assert_allclose(estimate(BUILT_IN["roc_auc"], oof).scores, expected)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_log_loss_of_a_certain_mistake_is_clipped_as_in_scikit_learn(dtype):
    confidence = np.array([[1, 0], [1, 0], [0.5, 0.5]], dtype=dtype)
    found = estimate(BUILT_IN["log_loss"], in_order([0, 1, 1], [0, 0, 0], 1, confidence))
    assert found.estimate == pytest.approx(sk.log_loss([0, 1, 1], confidence))


def test_r2_of_a_constant_fold_is_one_if_met_and_zero_if_not():
    truth = np.array([0.1, 0.1, 0.1, 0.7, 0.7, 0.7])[:, None]
    oof = in_order(truth, np.minimum(truth, 0.5), 2)
    assert estimate(BUILT_IN["r2"], oof).scores.tolist() == [1, 0]


@pytest.mark.parametrize(("name", "kind"), CASES)
def test_influence_equals_finite_differences(name, kind):
    oof = simulated(kind, n=24, folds=2, ties=True, weighted=True)
    scorer = BUILT_IN[name].scorer

    def total_with(row, factor):
        weights = oof.weights * np.where(np.arange(24) == row, factor, 1)
        return np.nansum(scorer(replace(oof, weights=weights)).scores(oof.bounds))

    expected = [(total_with(row, 1 + 1e-5) - total_with(row, 1 - 1e-5)) / 2e-5 for row in oof.rows]
    np.testing.assert_allclose(scorer(oof).linearise(oof.bounds)[1], expected, atol=1e-7)


@pytest.mark.parametrize("in_pieces", [False, True])
@pytest.mark.parametrize(("name", "kind"), CASES)
def test_a_draw_scores_like_the_repeated_rows(name, kind, in_pieces, monkeypatch):
    if in_pieces:
        monkeypatch.setattr(sums, "_LARGEST_DESIGN", 0)
        monkeypatch.setattr(ranking, "_BLOCK", 1)
    oof = simulated(kind, n=30, repeats=2, ties=True, weighted=True)
    counts = np.random.default_rng(0).integers(3, size=(2, 30))
    parts = np.arange(60).reshape(2, 30)
    expected = [
        [reference(name, oof, part.repeat(draw[oof.rows[part]])) for part in parts] for draw in counts
    ]
    found = BUILT_IN[name].scorer(oof).resample(oof.repeat_bounds, counts.astype(float))
    np.testing.assert_allclose(found, expected, atol=1e-10)
