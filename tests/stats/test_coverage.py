"""The coverage study's own parts, and a small run of it on real networks."""

import numpy as np
import pytest

from benchmarks.coverage import populations, training, usual
from benchmarks.coverage.intervals import SETTINGS, cells

SMALL = [setting for setting in SETTINGS if setting.n == 50 and setting.design != "10 × 5"]


@pytest.mark.parametrize("setting", SMALL, ids=str)
def test_the_truth_is_measured_at_the_size_of_a_fit(setting):
    result = training.cross_validate(next(setting.data_sets(0)), **training.DESIGNS[setting.design])
    sizes = [len(train) for train, _ in result.folds]
    assert np.mean(sizes) == pytest.approx(np.mean(setting.train_sizes), abs=0.5)


@pytest.mark.parametrize(
    "population", [populations.BALANCED, populations.THREE_CLASSES, populations.REGRESSION]
)
def test_the_truth_is_scored_as_a_result_is(population):
    result = training.cross_validate(population.sample(200, np.random.default_rng(0)), cv=0.5)
    oof = result.run.out_of_fold
    if population.cuts:
        expected = training.class_scores(oof.actual, oof.confidence)
    else:
        expected = training.regression_scores(oof.actual, oof.predicted)
    assert result.summary["estimate"].to_dict() == pytest.approx(expected, rel=1e-5)


def test_the_usual_interval_matches_the_reference():
    scores = np.array([0.80, 0.85, np.nan, 0.90, 0.75, 0.95])
    assert usual.t_interval(scores) == pytest.approx((0.85, 0.098162), abs=1e-6)


def test_intervals_on_real_networks_cover_more_than_the_usual_ones(monkeypatch, tmp_path):
    monkeypatch.setattr(training, "DATA_SETS", 100)
    monkeypatch.setattr(training, "TRAININGS", 50)
    found = list(cells(training.Setting(populations.GROUPED, 50, "10 × 1"), 0, tmp_path))
    assert np.mean([cell["usual"] for cell in found]) < 0.9 < min(cell["coverage"] for cell in found)
