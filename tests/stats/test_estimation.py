"""Estimates, intervals and baselines for each shape of cross-validation."""

import tracemalloc
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit
from sklearn import metrics as sk
from stats.examples import KINDS, chosen, in_order, simulated, with_hits

import foldwise as fw
from foldwise.errors import InputError
from foldwise.metrics.builtin import BUILT_IN
from foldwise.stats import difference, estimate, score
from foldwise.stats.measurement import measure
from foldwise.stats.variance import allowance, spread_of

ACCURACY, AUC, MAE = BUILT_IN["accuracy"], BUILT_IN["roc_auc"], BUILT_IN["mae"]
SHAPES = {
    "k-fold": {},
    "repeats": {"repeats": 3, "weighted": True},
    "hold-out": {"folds": 1},
    "leave-one-out": {"folds": 60},
    "groups": {"clusters": np.arange(60) // 7 * 3},
    "time": {"forward_in_time": True, "repeats": 2},
    "perfect": {"skill": 1e300},
    "inverted": {"skill": -50},
    "three rows": {"n": 3},
}


def width(found):
    return found.high - found.low


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("kind", KINDS)
def test_intervals_are_in_range_and_have_width(kind, shape):
    oof = simulated(kind, **SHAPES[shape])
    for metric in (each for each in BUILT_IN.values() if oof.task.name in each.tasks):
        found, (lowest, highest) = estimate(metric, oof), metric.range_for(oof)
        assert lowest <= found.low <= found.estimate <= found.high <= highest, metric.name
        assert 1e-6 < width(found) < np.inf, metric.name
        assert np.isfinite(found.baseline), metric.name
        assert score(metric, oof) == pytest.approx(found.estimate), metric.name


def spread(metric, oof):
    return spread_of(metric, measure(metric, oof), oof)


def test_the_interval_is_wilsons_for_the_variance_of_the_rows():
    right = np.arange(400) % 5 > 0
    variance = 1.25 * right.var(ddof=1) / 400
    assert spread(ACCURACY, with_hits(right, folds=5)) == pytest.approx((variance, 399))

    trials = 0.8 * 0.2 / variance * (stats.norm.ppf(0.975) / stats.t.ppf(0.975, 399)) ** 2
    found = estimate(ACCURACY, with_hits(right, folds=5))
    for end in found.low, found.high:
        assert abs(end - 0.8) / np.sqrt(end * (1 - end) / trials) == pytest.approx(1.959964)


def test_a_fit_that_failed_widens_the_interval():
    right = (np.arange(400) % 10 > 0) & ((np.arange(400) >= 80) | (np.arange(400) % 4 < 2))
    by_rows, by_fits = right.var(ddof=1) / 400, right.reshape(5, -1).mean(axis=1).var(ddof=1) / 5
    units, excess = 1.25 * by_rows, by_fits - by_rows
    freedom = (units + excess) ** 2 / (units**2 / 399 + excess**2 / 4)
    assert spread(ACCURACY, with_hits(right, folds=5)) == pytest.approx((units + excess, freedom))


def test_the_allowance_for_training_grows_as_predictions_become_noise():
    weak = simulated("one target", 100, skill=0.4)
    signal = 100 * np.corrcoef(weak.actual[:, 0], weak.predicted[:, 0])[0, 1] ** 2
    assert 5 < signal < 40
    assert allowance(MAE, weak) == pytest.approx(10 / signal)
    assert allowance(MAE, replace(weak, predicted=-weak.predicted)) == 2
    assert allowance(MAE, simulated("one target", 100)) == 0.25


@pytest.mark.parametrize("folds", [1, 5])
def test_a_perfect_score_gets_the_exact_binomial_bound(folds):
    found = estimate(ACCURACY, with_hits(np.ones(100), folds))
    assert (found.low, found.high) == pytest.approx((0.025**0.01, 1), abs=1e-3)


def test_repeats_that_agree_add_no_rows():
    once = with_hits(np.arange(400) % 5 > 0, folds=5)
    fields = {name: np.tile(getattr(once, name), 3) for name in ("rows", "predicted", "train_sizes")}
    thrice = replace(once, **fields, bounds=np.arange(16) * 80, repeats=np.arange(3).repeat(5))
    assert spread(ACCURACY, thrice) == pytest.approx(spread(ACCURACY, once))


def test_repeats_that_disagree_average_out():
    oof = simulated("one target", 600, repeats=4)
    errors = np.abs(oof.predicted - oof.actual)[:, 0]
    expected = (np.var(np.bincount(oof.rows, errors) / 4) + 0.25 * errors.var()) / 600
    excess = max(errors.reshape(12, -1).mean(axis=1).var(ddof=1) / 12 - errors.var() / 2400, 0)
    assert spread(MAE, oof).variance == pytest.approx(expected + excess, rel=0.01)


def test_hold_outs_of_one_group_each_count_the_groups():
    clusters = np.arange(10).repeat(20)
    once = in_order(np.zeros((200, 1)), clusters[:, None] * 1.0, 10, clusters=clusters)
    fields = {name: np.tile(getattr(once, name), 10) for name in ("rows", "train_sizes")}
    many = replace(
        once,
        **fields,
        predicted=np.tile(once.predicted, (10, 1)),
        bounds=np.arange(101) * 20,
        repeats=np.arange(100),
    )
    assert spread(MAE, many).variance == pytest.approx(spread(MAE, once).variance)


def test_the_variance_counts_groups_not_rows():
    right = np.array([1, 1, 0, 1, 0, 1, 1, 1])
    oof = with_hits(right.repeat(10), folds=1, clusters=np.arange(8).repeat(10) * 2)
    assert spread(ACCURACY, oof) == pytest.approx((1.25 * right.var(ddof=1) / 8, 7))


@pytest.mark.parametrize("name", ["recall", "sensitivity", "average_precision"])
def test_six_ill_patients_are_six_trials(name):
    clusters = np.arange(40).repeat(10)
    truth = (clusters % 7 == 0).astype(int)
    found = estimate(BUILT_IN[name], in_order(truth, truth, 5, np.eye(2)[truth], clusters=clusters))
    assert (found.estimate, found.low) == pytest.approx((1, 0.025 ** (1 / 6)))


@pytest.mark.parametrize("groups", [5, 10, 30])
def test_groups_that_succeed_or_fail_as_a_whole_are_covered(groups):
    """Every outcome is enumerated, so this coverage is exact."""
    clusters, successes = np.arange(groups).repeat(20), np.arange(groups + 1)
    found = [estimate(ACCURACY, with_hits(clusters < k, groups, clusters=clusters)) for k in successes]
    for truth in np.linspace(0.01, 0.99, 50):
        holds = [each.low <= truth <= each.high for each in found]
        assert stats.binom.pmf(successes, groups, truth)[holds].sum() >= 0.95


def test_an_error_does_not_make_a_grouped_score_surer():
    clusters = np.arange(10).repeat(50)
    lows = [estimate(ACCURACY, with_hits(np.arange(500) >= k, 10, clusters=clusters)).low for k in range(6)]
    assert lows == sorted(lows, reverse=True)


def test_a_loss_allows_for_a_group_of_blunders():
    truth = np.arange(500) % 2
    oof = in_order(truth, truth, 10, 0.01 + 0.98 * np.eye(2)[truth])
    by_group = replace(oof, clusters=np.arange(10).repeat(50))
    assert (
        estimate(BUILT_IN["log_loss"], oof).high < 0.05 < 0.5 < estimate(BUILT_IN["log_loss"], by_group).high
    )


def test_one_fit_allows_for_other_training_rows():
    oof = simulated("one target", folds=1)
    errors = np.abs(oof.predicted - oof.actual)
    assert spread(MAE, oof) == pytest.approx((errors.var(ddof=1) / 60 * (1 + 60 / 240), 59))


def test_auc_is_pooled_so_that_folds_without_a_positive_count():
    truth = np.isin(np.arange(100), np.arange(0, 60, 10)).astype(int)
    chance = np.where(np.arange(100) < 60, 0.1 + 0.5 * truth, 0.9)
    found = estimate(AUC, in_order(truth, truth, 10, np.c_[1 - chance, chance]))
    assert np.nanmean(found.scores) == 1
    assert found.estimate == pytest.approx(sk.roc_auc_score(truth, chance))


@pytest.mark.parametrize("name", ["f1", "recall", "mcc", "balanced_accuracy", "average_precision", "roc_auc"])
def test_hold_outs_that_lack_a_class_are_pooled(name):
    truth = np.isin(np.arange(100), np.arange(0, 60, 10)).astype(int)
    oof = replace(in_order(truth, truth, 10, np.eye(2)[truth]), repeats=np.arange(10))
    found = estimate(BUILT_IN[name], oof)
    assert found.low < found.estimate == pytest.approx(1)


def test_a_class_that_was_never_tested_leaves_balanced_accuracy_open():
    oof = replace(in_order([1] * 40, [1] * 40, 1), truth=np.r_[np.ones(40, int), 0, 0])
    assert estimate(BUILT_IN["balanced_accuracy"], oof).low < 0.5


def test_f1_without_a_hit_is_as_open_as_the_binomial_behind_it():
    truth = (np.arange(2000) % 10 == 0).astype(int)
    share_of_hits = 1 - 0.025 ** (1 / 200)
    found = estimate(BUILT_IN["f1"], in_order(truth, np.zeros(2000, int), 10))
    assert found.high == pytest.approx(2 * share_of_hits / (1 + share_of_hits), rel=0.05)


def test_recall_allows_for_the_class_shares_that_the_fits_learned():
    """Probabilities near 0.5 change sides with a chance excess of positives."""
    rng = np.random.default_rng(0)
    truth, chance = np.arange(4000) % 2, expit(rng.normal(size=4000))
    oof = in_order(truth, (chance > 0.5).astype(int), 10, np.c_[1 - chance, chance])
    by_rows = spread(BUILT_IN["recall"], replace(oof, is_probability=False)).variance
    # Recall has a variance of 1/4 over 2,000 rows, and a slope of 0.4 in log odds of variance 4/4,000.
    expected = 1 + 0.4**2 * 0.001 / (0.25 / 2000)
    assert spread(BUILT_IN["recall"], oof).variance / by_rows == pytest.approx(expected, rel=0.2)


def test_notes_say_where_the_intervals_may_not_hold():
    def notes(name, oof):
        return " ".join(estimate(BUILT_IN[name], oof).notes)

    normal = simulated("targets", 300, folds=5)
    heavy = replace(normal, predicted=normal.actual + np.random.default_rng(0).standard_t(2, (300, 3)))
    assert notes("rmse", normal) == notes("mae", heavy) == ""
    assert "too narrow" in notes("rmse", heavy) == notes("r2", heavy)
    assert "changes" in notes("mae", replace(normal, forward_in_time=True))
    assert "one group" in notes("mae", replace(normal, clusters=np.zeros(300, int)))
    assert "only 6 groups" in notes("mae", replace(normal, clusters=np.arange(300) % 6))

    oof = with_hits(np.ones(40), 4, confidence=np.full((40, 2), 0.5))
    assert "One fit" in notes("recall", with_hits(np.ones(40), 1))
    assert notes("recall", oof) == ""
    assert "within their own group" in notes("roc_auc", replace(oof, clusters=np.arange(40) // 10))
    assert notes("roc_auc", replace(oof, clusters=np.arange(40) // 5)) == ""


@pytest.mark.parametrize("name", ["recall", "f1", "balanced_accuracy", "roc_auc", "average_precision", "mcc"])
def test_a_perfect_score_on_five_positives_is_uncertain(name):
    truth = (np.arange(1000) % 200 == 0).astype(int)
    found = estimate(BUILT_IN[name], in_order(truth, truth, 5, np.eye(2)[truth]))
    assert found.estimate == pytest.approx(1)
    assert found.low < 0.85


@pytest.mark.parametrize("name", ["mae", "rmse", "r2"])
def test_a_loss_interval_reaches_further_on_the_bad_side(name):
    found = estimate(BUILT_IN[name], simulated("one target"))
    assert (found.high - found.estimate < found.estimate - found.low) == BUILT_IN[name].higher_is_better


def test_auc_averages_over_folds_and_pools_under_leave_one_out():
    by_fold = estimate(AUC, simulated("binary", folds=4))
    assert by_fold.estimate == pytest.approx(by_fold.scores.mean())
    assert by_fold.notes == ()

    oof = simulated("binary", folds=60)
    pooled = estimate(AUC, oof)
    assert pooled.estimate == pytest.approx(sk.roc_auc_score(oof.actual, oof.confidence[:, 1]))
    assert np.isnan(pooled.scores).all()
    assert "biases it downward" in pooled.notes[0]


def test_r2_pools_under_leave_one_out():
    oof = simulated("targets", folds=60)
    found = estimate(BUILT_IN["r2"], oof)
    assert found.estimate == pytest.approx(sk.r2_score(oof.actual, oof.predicted))
    assert np.isnan(found.scores).all()


def test_f1_pools_each_repeat():
    oof = simulated("binary", repeats=2)
    expected = np.mean(
        [sk.f1_score(oof.actual[part], oof.predicted[part]) for part in np.arange(120).reshape(2, 60)]
    )
    assert estimate(BUILT_IN["f1"], oof).estimate == pytest.approx(expected)


def test_weights_count_under_leave_one_out():
    oof = simulated("binary", folds=60, weighted=True)
    expected = sk.accuracy_score(oof.actual, oof.predicted, sample_weight=oof.prediction_weights)
    assert estimate(ACCURACY, oof).estimate == pytest.approx(expected)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("kind", ["binary", "multiclass"])
def test_a_class_of_one_row_gives_no_nan(kind):
    oof = simulated(kind)
    last = len(oof.labels) - 1
    oof = replace(oof, truth=np.r_[last, oof.truth[1:] % last])
    for metric in (each for each in BUILT_IN.values() if oof.task.name in each.tasks):
        found = estimate(metric, oof)
        assert np.isfinite([found.estimate, found.low, found.high, found.baseline]).all(), metric.name


@pytest.mark.parametrize("name", ["roc_auc", "f1", "recall"])
def test_a_score_without_a_tested_positive_claims_nothing(name):
    found = estimate(BUILT_IN[name], in_order([0] * 6, [0] * 6, 1, np.full((6, 2), 0.5)))
    assert np.isnan([found.estimate, found.low, found.high]).all()
    assert "not defined" in found.notes[0]


def test_the_baseline_is_one_constant_for_all_fits():
    assert estimate(ACCURACY, with_hits(np.ones(20), folds=20)).baseline == 0.5
    truth = np.array([0, 0, 0, 1] * 5)
    oof = in_order(truth, truth, 5, np.eye(2)[truth])
    assert estimate(BUILT_IN["log_loss"], oof).baseline == pytest.approx(stats.entropy([0.75, 0.25]))
    targets = np.array([[0.0], [1], [2], [3], [14]])
    assert estimate(BUILT_IN["mae"], in_order(targets, targets, 1)).baseline == pytest.approx(16 / 5)
    assert estimate(BUILT_IN["rmse"], in_order(targets, targets, 1)).baseline == pytest.approx(targets.std())


def test_many_classes_need_no_table_of_rows_by_classes():
    truth = np.arange(20_000) % 500
    oof = in_order(truth, np.roll(truth, 1), 5, np.broadcast_to(1 / 500, (20_000, 500)))
    tracemalloc.start()
    try:
        for name in ("f1", "mcc", "log_loss", "brier"):
            estimate(BUILT_IN[name], oof)
        assert tracemalloc.get_traced_memory()[1] < 20_000 * 500
    finally:
        tracemalloc.stop()


def test_the_level_sets_the_width_and_is_checked():
    oof = simulated("binary")
    assert width(estimate(ACCURACY, oof, 0.8)) < width(estimate(ACCURACY, oof))
    with pytest.raises(InputError, match="between 0 and 1"):
        estimate(ACCURACY, oof, 95)


def test_a_stored_run_keeps_the_intervals_that_it_was_stored_with():
    folder = Path(__file__).parents[1] / "storage" / "format_1" / "run"
    result, stored = fw.load(folder), pd.read_csv(folder / "summary.csv", index_col=0)
    np.testing.assert_allclose(result.summary, stored, rtol=1e-5)
    assert "the larger of the variance over fits, corrected for overlapping training sets" in result.methods
    assert "Clopper-Pearson" in result.methods and "Wilson" not in result.methods
    assert estimate(ACCURACY, result.out_of_fold).low != pytest.approx(stored.low["accuracy"])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("seed", range(30))
def test_any_mixture_of_splits_gives_an_interval_in_range_or_none(seed):
    rng = np.random.default_rng(seed)
    n, kind = int(rng.choice([6, 30, 150])), list(KINDS)[seed % len(KINDS)]
    ties = {"clusters": rng.integers(rng.integers(1, n), size=n), "order": rng.integers(n, size=n)}
    fields = {name: value for name, value in (ties | {"forward_in_time": True}).items() if rng.random() < 0.4}
    sizes = {"folds": int(rng.choice([1, 2, 6])), "repeats": int(rng.choice([1, 2, 7]))}
    a, b = (
        simulated(kind, n, **sizes, seed=seed + side, skill=rng.choice([0.01, 2, 1e3]), **fields)
        for side in (0, 1)
    )
    weights = rng.integers(3, size=n) + np.eye(n)[0] if seed % 3 == 0 else None
    a, b = replace(a, weights=weights), replace(b, weights=weights)
    own = chosen(lambda y, p, sample_weight=None: np.mean(y == p), a) if n > 6 else ACCURACY
    for metric in (each for each in (*BUILT_IN.values(), own) if a.task.name in each.tasks):
        found = estimate(metric, a)
        if np.isnan(found.low):
            assert np.isnan(found.estimate) or "No interval" in found.notes[-1], metric.name
            continue
        lowest, highest = metric.range_for(a, found.estimate)
        assert lowest <= found.low <= found.estimate <= found.high <= highest, metric.name
        assert 0 < width(found) < np.inf, metric.name
        assert not difference(metric, a, b).p_value > 1
