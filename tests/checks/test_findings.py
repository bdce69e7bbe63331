"""Leaks that are certain are prevented. Those that only the user can judge are shown."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.model_selection import KFold
from sklearn.neighbors import KNeighborsClassifier

import foldwise as fw

LEAKS = {"duplicate-rows", "target-leak", "possible-groups", "time-dependence", "identifier-column"}


def run(X, y, **options):
    return fw.cross_validate(fw.MLP((8,)), X, y, **{"cv": 3, "epochs": 1} | options)


def messages(result, code):
    return " ".join(finding.message for finding in result.findings if finding.code == code)


def memoriser(X, y, **options):
    return fw.cross_validate(KNeighborsClassifier(1), X, y, **{"cv": 5, "n_jobs": 1} | options)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def noise(rng):
    return pd.DataFrame(rng.normal(size=(300, 3)), columns=list("abc"))


@settings(max_examples=30)
@given(st.integers(0, 10**6), st.integers(30, 600), st.booleans())
def test_clean_data_raises_no_leak_finding_even_when_sorted(seed, rows, regression):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.normal(size=(rows, 4)), columns=list("abcd"))
    frame = frame.assign(age=rng.integers(18, 90, rows), town=rng.choice(list("ABCDEFGHIJKL"), rows))
    y = frame.a + frame.b + rng.normal(size=rows)
    order = np.argsort(y := y if regression else y > 0)
    assert not LEAKS & {finding.code for finding in run(frame.iloc[order], y.iloc[order]).findings}


def test_copies_stay_in_one_fold(rng):
    X, y = np.tile(rng.normal(size=(100, 4)), (3, 1)), np.tile(rng.integers(2, size=100), 3)
    frame = pd.DataFrame(X).assign(name=[f"row{row}" for row in range(300)])
    for result in (
        memoriser(X, y),
        memoriser(frame, y),
        memoriser(X, y, groups=np.arange(300) // 2),
        memoriser(X, y, cv="loo"),
    ):
        assert result.summary.estimate["accuracy"] < 0.65
        assert "200 of 300 rows" in messages(result, "duplicate-rows")
    given_splits = memoriser(X, y, cv=KFold(3))
    assert given_splits.summary.estimate["accuracy"] == 1
    assert "flatters" in messages(given_splits, "duplicate-rows")


def test_natural_repeats_are_not_copies(rng):
    answers = rng.integers(2, size=(500, 3))
    assert not messages(run(answers, rng.integers(2, size=500)), "duplicate-rows")
    # Columns that restate each other make every row look rarer than it is.
    restated = np.repeat(rng.integers(6, size=(500, 4)), 3, axis=1)
    assert not messages(run(restated, rng.integers(2, size=500)), "duplicate-rows")


def test_a_row_that_fills_much_of_the_data_is_not_kept_together(noise, rng):
    y = rng.integers(2, size=300)
    noise.iloc[:100], y[:100] = 0, 0
    assert run(noise, y).predictions.query("row < 100").fold.nunique() == 3


@pytest.mark.parametrize("disguise", [lambda y: np.where(y, "yes", "no"), lambda y: 3 - 7 * y])
def test_the_target_under_another_name_is_left_out(noise, rng, disguise):
    y = rng.integers(2, size=300)
    X = noise.assign(alive=disguise(y))
    for result in run(X, y, epochs=None), memoriser(X, y):
        assert result.summary.estimate["accuracy"] < 0.65
        assert "'alive' gives the answer away" in messages(result, "target-leak")
    assert run(X, y, epochs=None, keep="Alive").summary.estimate["accuracy"] == 1


def test_a_regression_target_among_the_features_is_left_out(noise):
    result = run(noise.to_numpy(), noise.b, epochs=None)
    assert result.summary.estimate["r2"] < 0.1
    assert "column 1 gives the answer away" in messages(result, "target-leak")


def test_columns_that_decide_the_target_are_named(noise):
    assert "linear function of 'a' and 'c'" in messages(run(noise, noise.a + noise.c), "target-leak")
    assert "'b' alone" in messages(run(noise, np.exp(noise.b / 3)), "target-leak")
    assert "'c' alone" in messages(run(noise, noise.c > 1.3), "target-leak")


def test_groups_from_a_part_of_a_name(rng):
    subject = np.arange(240) // 6
    frame = pd.DataFrame(rng.normal(size=(40, 5))[subject] + rng.normal(0, 0.05, (240, 5)))
    frame["name"] = [f"voice_S{subject[row]}_{row % 6}" for row in range(240)]
    y = rng.integers(2, size=40)[subject]
    leaky, grouped = (
        memoriser(frame, y, groups=False),
        memoriser(frame, y, groups=fw.Part("name", r"(S\d+)_")),
    )
    assert "40 values" in messages(leaky, "possible-groups")
    assert leaky.summary.estimate["accuracy"] > 0.95 > 0.7 > grouped.summary.estimate["accuracy"]
    assert not messages(grouped, "possible-groups")
    with pytest.raises(fw.InputError, match="does not match 'voice_S0_0'"):
        run(frame, y, groups=fw.Part("name", "P"))


def test_groups_of_one_row_protect_nothing(noise):
    assert messages(run(noise, np.arange(300) % 2, groups=np.arange(300)), "useless-groups")


def test_overfitting_is_noticed_unless_training_stops_in_time(noise, rng):
    model, y = fw.MLP(optimizer="adam", learning_rate=0.01), rng.integers(2, size=300)
    assert messages(fw.cross_validate(model, noise, y, cv=3, epochs=100), "overfitting")
    assert not messages(fw.cross_validate(model, noise, y, cv=3, epochs=100, patience=30), "overfitting")


def test_a_number_that_stands_for_missing(noise):
    marked = noise.assign(b=noise.b.where(noise.index % 20 > 0, -999), c=noise.c.round() * 10)
    assert "-999 recurs in 'b'," in messages(run(marked, np.arange(300) % 2), "placeholder-value")
    assert "-999 recurs in 'b'," in messages(run(marked, "b"), "placeholder-value")
    assert not messages(run(marked.drop(columns="b"), "a"), "placeholder-value")


def test_an_oversampled_rare_class_stays_together(noise):
    rows = np.concatenate([np.arange(200), 200 + np.arange(200) % 8])
    result = memoriser(noise.iloc[rows], rows >= 200)
    assert result.summary.estimate["accuracy"] < 0.7
    assert "192 of 400 rows" in messages(result, "duplicate-rows")


@pytest.mark.parametrize("drop_first", [False, True])
def test_the_target_in_one_hot_form_is_named(noise, rng, drop_first):
    y = rng.choice(list("wxyz"), 300)
    X = noise.join(pd.get_dummies(y, drop_first=drop_first))
    assert "'x', 'y' and 'z' each mark one class" in messages(run(X, y), "target-leak")
    assert not messages(run(X.drop(columns=["x", "y"]), y), "target-leak")


def test_a_sum_of_small_counts_is_named(noise, rng):
    X = noise.assign(boys=rng.integers(4, size=300), girls=rng.integers(4, size=300))
    assert "linear function of 'boys' and 'girls'" in messages(run(X, X.boys + X.girls), "target-leak")


def test_copies_are_found_among_yes_or_no_columns(rng):
    X, y = rng.integers(2, size=(300, 12)), rng.integers(2, size=300)
    assert not messages(memoriser(X, y), "duplicate-rows")
    assert memoriser(np.tile(X, (2, 1)), np.tile(y, 2)).summary.estimate["accuracy"] < 0.6


@pytest.mark.parametrize("kind", ["text", "codes", "values", "only gaps"])
def test_a_copy_of_the_target_with_gaps_is_left_out(noise, rng, kind):
    y = pd.Series(rng.normal(size=300) if kind == "values" else rng.integers(2, size=300))
    copy = y.map({0: "no", 1: "yes"}) if kind == "text" else y
    gaps = y == 0 if kind == "only gaps" else rng.random(300) < 0.3
    result = run(noise.assign(town=rng.choice(list("AB"), 300), copy=copy.mask(gaps)), y)
    assert messages(result, "target-leak").startswith("'copy' gives the answer away")
    assert "Left out  copy (target)\n" in str(result)


def test_stray_spaces_do_not_cut_a_group(noise):
    names = [f"S{row % 5}" + " " * (row % 2) for row in range(300)]
    assert len(run(noise.assign(name=names), noise.index < 99, groups="name", cv="loo").scores) == 5


def test_one_hot_columns_do_not_make_natural_repeats_look_like_copies(rng):
    X = pd.get_dummies(pd.DataFrame(rng.choice(list("abc"), (500, 6))))
    y = pd.Series(rng.integers(2, size=500))
    assert not messages(run(X, y), "duplicate-rows")
    assert messages(run(pd.concat([X[:150]] * 2), pd.concat([y[:150]] * 2)), "duplicate-rows")
