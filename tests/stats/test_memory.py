"""Intervals where neighbours are alike: they hold, or they are not given."""

import json
from dataclasses import replace

import numpy as np
import pytest
from scipy.signal import lfilter
from sklearn.linear_model import Ridge
from stats.examples import chosen, in_order

import foldwise as fw
from foldwise.metrics.builtin import BUILT_IN
from foldwise.stats import difference, estimate

MAE = BUILT_IN["mae"]


def series(memory, n, seed):
    """Standard normal values, of which consecutive ones correlate by `memory`."""
    shocks = np.random.default_rng(seed).normal(size=(n, 1))
    shocks[1:] *= np.sqrt(1 - memory**2)
    return lfilter([1], [1, -memory], shocks, axis=0)


def with_errors(errors, along, seed=0):
    """Forward in time, or in 20 blocks of an order that is not the file's."""
    rng, n = np.random.default_rng(seed), len(errors)
    signal = 2 * rng.normal(size=errors.shape)
    if along == "time":
        return in_order(signal + errors, signal, 5, forward_in_time=True)
    order = rng.permutation(n)
    return in_order(signal + errors[order], signal, 5, order=order, clusters=order * 20 // n)


@pytest.mark.parametrize("along", ["time", "order"])
@pytest.mark.parametrize(("memory", "least_given"), [(0, 1), (0.9, 0.9), (0.98, 0), (0.999, 0)])
def test_an_interval_holds_or_is_not_given(along, memory, least_given):
    found = [estimate(MAE, with_errors(series(memory, 1000, seed), along)) for seed in range(100)]
    low, high = np.array([(each.low, each.high) for each in found]).T
    truth = np.sqrt(2 / np.pi)
    assert np.mean((truth < low) | (high < truth)) <= 0.07
    assert np.mean(~np.isnan(low)) >= least_given
    assert all(np.isnan(each.low) == ("No interval" in "".join(each.notes)) for each in found)


def test_memory_widens_a_functions_interval_as_it_does_a_built_in_one():
    oof = with_errors(series(0.9, 2000, 0), "time")
    own = chosen(lambda y, p: np.mean(np.abs(y - p)), oof)
    built_in, function, as_independent = (
        found.high - found.low
        for found in (
            estimate(MAE, oof),
            estimate(own, oof),
            estimate(MAE, with_errors(series(0, 2000, 0), "time")),
        )
    )
    assert function == pytest.approx(built_in, rel=0.25)
    assert built_in > 2 * as_independent


def test_a_file_that_is_sorted_by_class_has_no_memory():
    truth = np.arange(400) // 200
    predicted = np.where(np.random.default_rng(0).random(400) < 0.2, 1 - truth, truth)
    oof = in_order(truth, predicted, 1, order=np.arange(400), clusters=np.arange(400) // 10)
    found = estimate(BUILT_IN["accuracy"], oof)
    assert found.high - found.low < 0.13


def test_one_spell_of_a_class_is_one_event():
    truth = np.isin(np.arange(630), np.arange(300, 310)).astype(int)
    assert np.isnan(estimate(BUILT_IN["accuracy"], in_order(truth, 0 * truth, 5, forward_in_time=True)).low)


def test_a_difference_needs_an_interval_on_both_sides():
    quick = with_errors(series(0, 500, 0), "time")
    slow = replace(quick, predicted=quick.predicted + np.linspace(-3, 3, 500)[:, None])
    found = difference(MAE, quick, slow)
    assert found.difference < 0
    assert np.isnan([found.low, found.high, found.p_value, found.better]).all()


def test_every_view_copes_without_an_interval(tmp_path):
    X, time = np.random.default_rng(0).normal(size=(200, 2)), np.arange(200)
    y, options = X[:, 0] + time / 10, {"time": time, "cv": 3, "n_jobs": 1}
    result = fw.cross_validate(Ridge(), X, y, **options, out=tmp_path / "run")
    found = fw.search(Ridge(), {"alpha": [1, 100]}, X, y, **options)
    comparison = fw.compare([result, found])
    others = (
        fw.search(Ridge(), {"alpha": [1, 100]}, X, y, **options, nested=False),
        fw.learning_curve(Ridge(), X, y, shares=[0.5, 1], **options),
    )
    assert result.summary[["low", "high"]].isna().all(axis=None)
    assert result.to_dict()["summary"]["mae"]["low"] is None
    assert "no-better-than-baseline" in [finding.code for finding in result.findings]
    assert found.summary.last_value["mae"] == result.summary.last_value["mae"]
    for each in fw.load(tmp_path / "run"), found, comparison, *others:
        json.dumps(each.to_dict(), allow_nan=False)
        text = f"{each} {each.methods}"
        assert "No interval is given" in text or each is others[1]
        assert not any(flaw in text for flaw in ("nan", "- to -", "interval -", "(-;"))
    for each in found, comparison:
        assert "- to -" not in each.report(tmp_path / "report.html").read_text()
