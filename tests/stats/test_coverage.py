"""The coverage study's own parts, and a small run of it on real networks."""

import numpy as np
import pytest

from benchmarks.coverage import populations, usual
from benchmarks.coverage.intervals import cells
from benchmarks.coverage.settings import HALVES, Setting
from benchmarks.coverage.training import trials
from foldwise.metrics.builtin import BUILT_IN


def test_the_truth_is_measured_on_new_rows():
    """Half of the columns explain at most 0.59 of a variance of 1.67."""
    pair = trials(Setting(populations.SHORT_MEMORY_REGRESSION, 2000, HALVES), 0, 0)["hold-out"]
    assert [trial.on_new_rows["r2"] for trial in pair] == pytest.approx([0.35, 0.35], abs=0.05)


def test_a_table_gives_new_rows_that_are_not_in_the_data_set(tmp_path):
    (tmp_path / "t.csv").write_text("x,y\n" + "".join(f"{row % 50},{'ab'[row % 2]}\n" for row in range(100)))
    sample, new = populations.read_table(tmp_path / "t.csv").draw(20, np.random.default_rng(0))
    assert sorted([*sample.X[:, 0], *new.X[:, 0]]) == list(range(50))


def test_the_usual_interval_matches_the_reference():
    scores = np.array([0.80, 0.85, np.nan, 0.90, 0.75, 0.95])
    assert usual.t_interval(scores) == pytest.approx((0.85, 0.098162), abs=1e-6)


def test_intervals_on_real_networks_hold_and_are_sharp(monkeypatch):
    monkeypatch.setattr(Setting, "designs", ["5 × 1"])
    metrics = [BUILT_IN["accuracy"], BUILT_IN["roc_auc"]]
    for module in "intervals", "training":
        monkeypatch.setattr(f"benchmarks.coverage.{module}.metrics_of", lambda *_: metrics)
    setting = Setting(populations.BALANCED, 200, HALVES)
    found = list(cells(setting, [trials(setting, 0, index) for index in range(60)]))
    assert min(cell["coverage"] for cell in found) >= 0.9
    assert np.mean([cell["width"] for cell in found]) < 1.4
