"""Row counters reach no model, while measurements and an autoencoder's inputs do."""

import numpy as np
import pandas as pd
import pytest
from engine_cases import ENGINE_CASES
from sklearn.linear_model import LinearRegression
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier

import foldwise as fw

CLASSES = np.repeat([0, 1, 2], 50)


def run(model, X, y, **options):
    return fw.cross_validate(model, X, y, **{"cv": 3, "n_jobs": 1} | options)


def score(result):
    return result.summary.estimate.iloc[0]


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize("shuffled", [False, True])
@pytest.mark.parametrize(
    ("name", "first"), [("oven", 120), (0, 120), ("season", 1940), ("AgeYears", 0), ("lipid", 30)]
)
def test_a_sweep_is_a_measurement(rng, name, first, shuffled):
    values = first + (rng.permutation(80) if shuffled else np.arange(80))
    X, y = pd.DataFrame({name: values, "other": rng.normal(size=80)}), values / 10 + rng.normal(0, 0.3, 80)
    for model in fw.MLP(), LinearRegression():
        assert score(run(model, X.to_numpy() if name == 0 else X, y)) > 0.9


@pytest.mark.parametrize("case", ENGINE_CASES, ids=str)
def test_a_counter_in_an_array_reaches_no_engine(case, rng):
    X = np.column_stack([rng.normal(size=(150, 2)), np.arange(150)])
    result = case.run(X, CLASSES, cv=2, epochs=2)
    assert "Left out  2 (row counter)" in str(result)
    np.testing.assert_array_equal(result.predict_proba(X), result.predict_proba(X * [1, 1, -5]))


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("n", np.arange(150) + 1),
        ("n", np.arange(150) + 1001),
        ("n", np.r_[np.nan, 1, 1, 3:150]),
        ("n", np.arange(150)[::-1]),
        ("Record No.", np.arange(150) + 7001),
        ("patientId", np.arange(150) * 37),
    ],
)
def test_a_counter_reaches_no_estimator_unless_it_is_kept(rng, name, values):
    X = pd.DataFrame({"a": rng.normal(size=150), name: values})
    tree, order = DecisionTreeClassifier(), rng.permutation(150)
    assert score(run(tree, X.iloc[order], CLASSES[order])) < 0.5
    assert score(run(make_pipeline(StandardScaler(), tree), X, CLASSES)) < 0.5
    assert score(run(tree, X, CLASSES, preprocess=StandardScaler())) < 0.5
    assert score(run(tree, X, CLASSES, keep=name)) > 0.9


@pytest.mark.parametrize("step", [1, 5])
@pytest.mark.parametrize(
    "curve",
    [
        lambda x, noise: 3 * x + 2.5,
        lambda x, noise: 3 * x + 0.5 * noise,
        lambda x, noise: np.sin(x / 5),
        lambda x, noise: np.maximum(x - 50.5, 0),
        lambda x, noise: 0.05 * x**2 - 3 * x + 5 * noise,
    ],
)
def test_a_column_that_the_target_follows_smoothly_is_a_measurement(rng, curve, step):
    x = np.arange(100)
    X = np.column_stack([step * x, rng.normal(size=100)])
    model, y = KNeighborsRegressor(2), curve(x, rng.normal(size=100))
    result = run(model, X, y)
    assert result.summary.equals(run(model, X, y, keep=0).summary)
    assert score(result) > 0.8


def test_a_sweep_that_explains_a_part_of_the_target_is_a_measurement(rng):
    X = np.column_stack([np.arange(400), rng.normal(size=400)])
    assert score(run(LinearRegression(), X, X @ [1, 300])) > 0.999


@pytest.mark.parametrize("rows", [30, 1500])
@pytest.mark.parametrize("digits", [0, 6])
def test_a_counter_of_rows_that_were_sorted_by_a_quantity_reaches_no_model(rng, rows, digits):
    X, y = np.column_stack([np.arange(rows), rng.normal(size=rows)]), rng.lognormal(3, 0.5, rows)
    assert score(run(LinearRegression(), X, np.sort(y).round(digits))) < 0.1


@pytest.mark.parametrize(
    ("name", "runs", "shuffled"), [("specimen", 4, False), ("invoice_no", 30, False), ("OrderNo", 4, True)]
)
def test_a_counter_with_gaps_beside_runs_of_classes_is_refused(rng, name, runs, shuffled):
    table = pd.DataFrame({"a": rng.normal(size=300), name: 1000 + np.cumsum(rng.integers(1, 4, 300))})
    table = table.assign(y=np.arange(300) * runs // 300 % 2)
    with pytest.raises(fw.InputError, match=f"'{name}'.*keep.*remove"):
        run(DecisionTreeClassifier(), table.sample(frac=1, random_state=0) if shuffled else table, "y")


def test_what_could_be_a_counter_or_a_measurement_is_refused(rng):
    other, steps = rng.normal(size=150), np.arange(150)
    nearly_sorted, drift = np.roll(CLASSES, 20), np.cumsum(rng.normal(0.5, 1, 150))
    appended = np.r_[np.sort(rng.normal(size=147)), 0, 1, 0]
    for values, y in (steps + 500, nearly_sorted), (steps * 7, CLASSES), (steps, drift), (steps, appended):
        X = pd.DataFrame({"v": values, "other": other})
        with pytest.raises(fw.InputError, match=r"'v'.*keep.*remove"):
            run(fw.MLP(), X, y)
        assert score(run(fw.MLP(), X, y, keep="v")) > 0.85


def test_a_column_that_may_number_the_rows_does_not_hide_copies(rng):
    X = np.column_stack([np.tile(rng.normal(size=(75, 3)), (2, 1)), np.arange(150) + 500])
    assert score(run(DecisionTreeClassifier(), X, np.tile(rng.integers(2, size=75), 2))) < 0.65


@pytest.mark.parametrize("kind", ["all", "most", "some noise", "gaps", "with a counter"])
def test_an_autoencoder_keeps_its_inputs(rng, kind):
    y = rng.normal(size=(150, 6))
    X = y.copy()
    if kind == "with a counter":
        X[:, 0] = y[:, 0] = np.arange(150)
    X[:, 1:] += rng.normal(0, 0.1, (150, 5)) * (kind == "some noise")
    X[(rng.random(X.shape) < 0.05) & (kind == "gaps")] = np.nan
    model = fw.MLP() if kind == "gaps" else LinearRegression()
    result = run(model, X, y[:, :4] if kind == "most" else y)
    assert score(result) > (0.7 if kind == "gaps" else 0.98)
    assert "target-leak" not in {finding.code for finding in result.findings}


def test_several_targets_among_the_features_are_still_a_leak(rng):
    X = rng.normal(size=(150, 16))
    assert score(run(LinearRegression(), X[:, :5], X[:, 3:5])) < 0.1
    assert score(run(LinearRegression(), X, X[:, -3:])) < 0.1
    with pytest.raises(fw.InputError, match=r"reconstruct.*keep"):
        run(LinearRegression(), X, X[:, :6])
    assert score(run(LinearRegression(), X, X[:, :6], keep=range(6))) > 0.99
