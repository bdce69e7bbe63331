"""Paired differences, Holm's adjustment and the correction for selection."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats
from stats.examples import chosen, simulated, with_hits

from foldwise.errors import InputError
from foldwise.metrics.builtin import BUILT_IN
from foldwise.stats import correct_selection, difference, estimate, holm, score
from foldwise.stats.comparison import student_difference
from foldwise.stats.variance import Spread

ACCURACY = BUILT_IN["accuracy"]


def test_the_chances_match_the_reference():
    found = student_difference(0.01, Spread((0.01 / 0.750) ** 2, 99), tie=0.01, higher_is_better=True)
    assert found.p_value / 2 == pytest.approx(0.227, abs=1e-3)
    assert (found.low, found.high) == pytest.approx((-0.01645, 0.03645), abs=1e-4)
    assert (found.worse, found.equal, found.better) == pytest.approx((0.068, 0.432, 0.500), abs=5e-4)


def test_a_difference_is_the_t_test_on_paired_rows_with_an_allowance_for_training():
    a, b = np.arange(400) % 10 > 0, np.arange(400) % 8 > 1
    found = difference(ACCURACY, with_hits(a, 5), with_hits(b, 5))
    plain = stats.ttest_rel(a * 1.0, b * 1.0).confidence_interval()
    assert found.high - found.low == pytest.approx(np.sqrt(1.25) * (plain.high - plain.low))


def test_a_difference_counts_groups_and_the_weaker_models_signal():
    clusters = np.arange(50).repeat(4)
    a, b = (with_hits(right, 10, clusters=clusters) for right in (np.ones(200), clusters % 5 > 0))
    variance = np.var(np.arange(50) % 5 > 0, ddof=1) / 50 * (1 + 10 / (50 * 0.6**2))
    found = difference(ACCURACY, a, b)
    assert found.high - found.difference == pytest.approx(stats.t.ppf(0.975, 49) * np.sqrt(variance))


@pytest.mark.parametrize("wanted", ["accuracy", lambda y, p: np.mean(y != p)])
def test_classifiers_that_never_disagree(wanted):
    oof = simulated("binary", n=200)
    found = difference(chosen(wanted, oof), oof, oof)
    assert (found.p_value, found.low, found.high) == pytest.approx((1, -3.7 / 200, 3.7 / 200))


@pytest.mark.parametrize(
    "each",
    [*BUILT_IN.values(), chosen(lambda y, p: np.mean(y != p), simulated("binary"))],
    ids=lambda each: each.name,
)
def test_the_better_model_wins_in_either_direction(each):
    kind = "binary" if "classification" in each.tasks else "one target"
    good, bad = simulated(kind, 300, 10, skill=3), simulated(kind, 300, 10, skill=0.5, seed=1)
    found, mirrored = difference(each, good, bad), difference(each, bad, good)
    assert found.difference == pytest.approx(score(each, good) - score(each, bad))
    assert found.p_value < 0.01
    assert found.better == pytest.approx(mirrored.worse)
    assert found.better > 0.99


def test_the_default_tie_of_an_unbounded_score_is_relative():
    good, bad = simulated("one target", skill=3), simulated("one target", skill=1)
    assert difference(BUILT_IN["mae"], bad, good).tie == pytest.approx(0.01 * score(BUILT_IN["mae"], good))
    assert difference(BUILT_IN["mae"], bad, good, tie=50).equal > 0.99


def test_unpaired_results_are_refused():
    oof = simulated("binary")
    with pytest.raises(InputError, match="different folds"):
        difference(ACCURACY, oof, replace(oof, rows=oof.rows[::-1]))
    with pytest.raises(InputError, match="different targets"):
        difference(ACCURACY, oof, replace(oof, truth=1 - oof.truth))


def test_holm():
    np.testing.assert_allclose(holm([0.04, 0.01, 0.6, 0.011, 0.7]), [0.12, 0.05, 1, 0.05, 1])
    np.testing.assert_allclose(holm([0.04, np.nan, 0.01]), [0.04, np.nan, 0.02])


def test_the_best_of_many_guessers_is_corrected_to_chance():
    plain, corrected = [], []
    for run in range(20):
        guessers = [simulated("binary", 200, seed=100 * run + seed, skill=0) for seed in range(30)]
        plain.append(max(score(ACCURACY, each) for each in guessers))
        corrected.append(correct_selection(ACCURACY, [ACCURACY], guessers, run)["accuracy"].estimate)
    assert np.mean(plain) > 0.56
    assert np.mean(corrected) == pytest.approx(0.5, abs=0.015)


@pytest.mark.parametrize("choose_by", ["accuracy", "log_loss", "roc_auc"])
def test_a_clear_winner_keeps_its_scores(choose_by):
    metrics = [BUILT_IN[name] for name in ("accuracy", "f1", "roc_auc", "log_loss")]
    candidates = [simulated("multiclass", 300, repeats=2, skill=skill) for skill in (0, 2, 0.5)]
    corrected = correct_selection(BUILT_IN[choose_by], metrics, candidates, seed=0)
    for each in metrics:
        found, plain = corrected[each.name], estimate(each, candidates[1])
        assert found.estimate == pytest.approx(plain.estimate, abs=0.01)
        assert found.high - found.low >= 0.99 * (plain.high - plain.low)
        np.testing.assert_array_equal(found.scores, plain.scores)


def test_the_correction_follows_its_seed():
    candidates = [simulated("binary", seed=seed) for seed in range(4)]
    first, again, other = (
        correct_selection(ACCURACY, [ACCURACY], candidates, seed)["accuracy"].estimate for seed in (0, 0, 1)
    )
    assert first == again != other
