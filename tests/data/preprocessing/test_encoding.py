"""One wild value spoils neither its own fold nor the fits that train on it."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge

import foldwise as fw


def r2(model, X, y):
    return fw.cross_validate(model, X, y, cv=5, n_jobs=1).summary.estimate["r2"]


@pytest.mark.parametrize("wild", [40, -1e6, 3e38])
@pytest.mark.parametrize("column", [0, 3])
@pytest.mark.parametrize("model", [fw.MLP((16,)), Ridge()], ids=["compiled", "sklearn"])
def test_a_wild_value_in_a_telling_or_an_idle_column(model, column, wild):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(500, 4))
    y = X[:, 0] + 0.2 * rng.normal(size=500)
    X[7, column], X[9, column] = wild, np.nan
    assert r2(model, pd.DataFrame(X).assign(site=rng.choice(["a", "b"], 500)), y) > 0.87


@pytest.mark.parametrize(("count", "size"), [(4, 1e6), (4, -100), (9, 1e6)])
@pytest.mark.parametrize("model", [fw.MLP((16,)), Ridge()], ids=["compiled", "sklearn"])
def test_several_wild_values(model, count, size):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(500, 4))
    y = X[:, 0] + 0.2 * rng.normal(size=500)
    X[:count, 0] = size * rng.uniform(0.5, 3, count)
    assert r2(model, pd.DataFrame(X).assign(site=rng.choice(["a", "b"], 500)), y) > 0.55


def test_far_values_that_the_target_follows_are_not_wild():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"area": rng.normal(100, 20, 1000), "site": rng.choice(["a", "b"], 1000)})
    table.loc[:14, "area"] = rng.uniform(5000, 9000, 15)
    assert r2(Ridge(0.01), table, table.area + rng.normal(size=1000)) > 0.999


def test_a_wild_value_in_a_sequence():
    rng = np.random.default_rng(0)
    y = rng.normal(size=300)
    X = y[:, None, None] + 0.3 * rng.normal(size=(300, 8, 2))
    X[7, 3, 0], X[11, 5, 1] = 1e7, -1e7
    assert r2(fw.CNN((8,), dimensions=1, dropout=0.0), X, y) > 0.9


@pytest.mark.parametrize("seed", range(4))
def test_a_long_tail_and_a_rare_flag_are_not_wild(seed):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame({"income": rng.lognormal(0, 1.5, 2000), "flag": np.arange(2000) % 250 == 0})
    y = table.income + 50 * table.flag + 0.1 * rng.normal(size=2000)
    assert r2(Ridge(0.01), table.assign(site=rng.choice(["a", "b"], 2000)), y) > 0.999


def test_rare_spikes_can_still_mark_a_class():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(12000, 3)), np.arange(12000) % 600 == 0
    X[y, 0] = rng.uniform(500, 900, y.sum())
    result = fw.cross_validate(fw.MLP((16,)), X, y, cv=3, metrics="average_precision")
    assert result.summary.estimate.iloc[0] > 0.95


def test_a_placeholder_is_a_gap_unless_its_column_is_kept():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(300, 2)), columns=["a", "b"]).assign(y=lambda t: t.a + t.b)
    marked, gappy = (table.mask(np.arange(900).reshape(300, 3) % 29 == 0, mark) for mark in (-200, np.nan))
    found, clean, kept = (
        fw.cross_validate(fw.MLP((8,)), data, "y", cv=2, epochs=2, keep=keep)
        for data, keep in [(marked, ()), (gappy, ()), (marked, ["a", "y"])]
    )
    assert found.predictions.equals(clean.predictions)
    assert np.array_equal(found.predict(marked), clean.predict(gappy))
    assert kept.predictions.y_true.min() == -200
    assert [f.message[:18] for f in kept.findings if f.code == "placeholder-value"] == ["-200 recurs in 'b'"]
