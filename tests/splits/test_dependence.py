"""The default split respects rows that depend on each other, and leaves other data shuffled."""

from hashlib import sha1

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from sklearn.linear_model import LogisticRegressionCV
from sklearn.model_selection import GroupKFold, KFold, TimeSeriesSplit
from sklearn.neighbors import KNeighborsClassifier

import foldwise as fw
from benchmarks import dependent_data as simulated

CODES = {"possible-groups", "time-dependence", "duplicate-rows", "interpolated-rows"}
LINEAR = fw.MLP((), optimizer="sgd")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def run(X, y, **options):
    return fw.cross_validate(LINEAR, X, y, **{"cv": 4, "epochs": 1} | options)


def memoriser(X, y, **options):
    options = {"cv": 5, "n_jobs": 1, "metrics": "balanced_accuracy"} | options
    return fw.cross_validate(KNeighborsClassifier(1), X, y, **options)


def score(result):
    return result.summary.estimate.iloc[0]


def said(result):
    return {finding.code: finding.message for finding in result.findings if finding.code in CODES}


def subjects(rng, shuffled=True):
    """Ten rows for each of 60 subjects, whose class is noise."""
    who = rng.permutation(600) // 10 if shuffled else np.arange(600) // 10
    X = rng.normal(size=(60, 10))[who] + 0.35 * rng.normal(size=(600, 10))
    return who, simulated.frame(X), rng.permutation(60)[who] % 2


def series(rng, rows=2000):
    return simulated.slow(rng, rows, 8), simulated.slow(rng, rows, 1)[:, 0] > 0


def is_cut(result, codes):
    folds = pd.Series(result.predictions.fold.to_numpy())
    return folds.groupby(np.asarray(codes)[result.predictions.row]).nunique().max() > 1


@pytest.mark.parametrize(
    ("name", "spelled"),
    [
        ("k", lambda who, row: 7 * who + 3),
        ("k", lambda who, row: f"K-{who}"),
        ("patient_id", lambda who, row: who),
        ("file", lambda who, row: f"voice_S{who:02}_{row}.wav"),
        ("file", lambda who, row: f"{row}-K{who}T1"),
        ("k", lambda who, row: sha1(bytes([who])).hexdigest()),
        ("file", lambda who, row: f"{sha1(bytes([who])).hexdigest()}_{row}"),
        ("file", lambda who, row: f"/a/b/c/d/e/f/g/h/i/{who}/{row}.wav"),
        ("file", lambda who, row: f"{'pqrstuvw'[who // 8]}{'pqrstuvw'[who % 8]}{row}"),
    ],
)
def test_subjects_stay_together_under_any_name(rng, name, spelled):
    who, X, y = subjects(rng)
    X[name] = [spelled(each, row) for row, each in enumerate(who)]
    result = run(X, y)
    assert not is_cut(result, who)
    assert result.out_of_fold.n_units == 60
    assert f"{name} (subject)" in dict(result.metadata.account)["Left out"]
    assert list(said(result)) == ["possible-groups"]
    for words in repr(name), "60 values", "skill of", "groups=False", "time=":
        assert words in said(result)["possible-groups"]


def test_an_inferred_subject_reaches_no_model_and_is_not_needed_to_predict(rng):
    who, X, y = subjects(rng)
    result = memoriser(X.assign(k=100 * who), y)
    assert score(result) < 0.65
    assert (result.predict(X) == y).mean() > 0.95


def test_the_index_may_hold_the_subjects_or_the_order(rng):
    who, X, y = subjects(rng)
    result = run(X.set_axis(pd.MultiIndex.from_arrays([who, np.arange(600)], names=["k", "visit"])), y)
    assert not is_cut(result, who)
    assert "the index 'k'" in said(result)["possible-groups"]
    (X, y), rows = series(rng), rng.permutation(2000)
    result = memoriser(simulated.frame(X).iloc[rows], y[rows])
    assert score(result) < 0.7
    assert "close in the index" in said(result)["time-dependence"]


def test_rows_whose_subject_is_missing_join_the_one_they_resemble(rng):
    who, X, y = subjects(rng)
    result = run(X.assign(k=np.where(rng.random(600) < 0.3, np.nan, who)), y)
    assert result.out_of_fold.n_units == 60
    assert (pd.Series(result.metadata.plan.groups) == who).mean() > 0.97


def test_one_named_subject_may_have_most_of_the_rows(rng):
    who, X, y = subjects(rng)
    who = np.where(who < 36, 0, who)
    assert not is_cut(run(X.assign(user_id=who), y), who)


@pytest.mark.parametrize("channels_first", [False, True])
def test_no_fit_trains_on_a_window_that_overlaps_a_tested_one(rng, channels_first):
    signal = rng.normal(size=(4032, 3))
    X = np.stack([signal[start : start + 32] for start in range(0, 4000, 8)])
    result = run(X.transpose(0, 2, 1) if channels_first else X, rng.integers(3, size=100).repeat(5))
    assert "overlapping windows" in said(result)["time-dependence"]
    plan = result.metadata.plan
    assert all(np.abs(plan.train_rows(split)[:, None] - split.test).min() > 3 for split in plan.splits)


def test_a_learning_curve_may_train_on_part_of_one_block(rng):
    X, y = simulated.slow(rng, 400, 8), simulated.slow(rng, 400, 1)[:, 0]
    curve = fw.learning_curve(LINEAR, X, y, cv=2, epochs=1, shares=(0.125, 0.25, 0.5, 1))
    assert said(curve)
    assert (np.diff(curve.table.rows) > 0).all()


def test_real_rows_on_straight_lines_are_not_left_out(rng):
    start, speed = rng.normal(size=(2, 60, 3)).repeat(20, axis=1)
    X = np.c_[start + speed * rng.random((1200, 1)), speed]
    assert len(run(X, X[:, 0] + speed[:, 0]).predictions) == 1200
    assert len(run(*simulated.mixtures(rng, 200)).predictions) == 200


def test_subjects_in_the_names_of_image_files(rng, tmp_path):
    looks = rng.integers(0, 200, (24, 6, 6))
    for row in range(120):
        (folder := tmp_path / "ab"[row % 2]).mkdir(exist_ok=True)
        pixels = looks[row % 24] + rng.integers(0, 55, (6, 6))
        Image.fromarray(pixels.astype(np.uint8)).save(folder / f"{row}_{row % 24}.png")
    result = run(tmp_path, None)
    assert "24 values" in said(result)["possible-groups"]
    assert result.out_of_fold.n_units == 24


def test_a_name_is_a_hint_and_no_evidence(rng):
    who, _, y = subjects(rng)
    X = simulated.frame(rng.normal(size=(600, 4)), patient_id=who)
    assert not is_cut(run(X, np.where(rng.random(600) < 0.2, 1 - y, y)), who)
    assert not said(run(X, rng.integers(2, size=600)))


def test_few_named_subjects_and_subjects_with_few_repeats(rng):
    who = np.arange(600) % 6
    X = simulated.frame(2 * rng.normal(size=(6, 5))[who] + rng.normal(size=(600, 5)), subject=who)
    assert len(run(X, rng.integers(2, size=600), cv=None).scores) == 6
    with pytest.raises(fw.InputError, match=r"only 6.*groups=False"):
        run(X, rng.integers(2, size=600), cv=10)
    who = rng.permutation(30_000) % 25_000
    result = run(
        simulated.frame(rng.normal(size=(30_000, 2)), patient_nbr=who), rng.integers(2, size=25_000)[who]
    )
    assert "25,000 values, with about 1.2 rows each" in said(result)["possible-groups"]


def test_people_who_are_the_classes_are_not_kept_apart(rng):
    who, X, _ = subjects(rng)
    X["file"] = [f"person{each}_{row}" for row, each in enumerate(who)]
    assert not said(run(X, [f"p{each}" for each in who]))


@pytest.mark.parametrize("time", [None, "dates", "numbers", "counter"])
def test_neighbours_in_an_order_are_kept_apart_by_a_gap(rng, time):
    (X, y), steps = series(rng), np.arange(2000)
    rows = steps if time in (None, "counter") else rng.permutation(2000)
    column = {"dates": pd.date_range("2020", periods=2000), "numbers": steps / 4, "counter": steps}
    X = simulated.frame(X, **{"k": column[time]} if time else {}).iloc[rows]
    result = memoriser(X, y[rows], cv=4, repeats=2)
    plan = result.metadata.plan
    assert score(result) < 0.7
    assert "contiguous blocks" in said(result)["time-dependence"]
    assert plan.gap >= 16
    assert result.out_of_fold.n_units <= 100
    fit = plan.fit(0, stopping_share=0.2)
    sides = [(fit.train, fit.test), (fit.train, fit.stop), *plan.inner_folds(fit.train, 0)]
    for train, test in sides + [(plan.train_rows(split), split.test) for split in plan.splits]:
        assert np.abs(rows[train][:, None] - rows[test]).min() > plan.gap
    assert (np.bincount(result.predictions.row) == 2).all()


def test_an_estimators_own_folds_keep_the_gap(rng):
    result = fw.cross_validate(LogisticRegressionCV(Cs=1, cv=3), *series(rng), cv=3, n_jobs=1)
    plan = result.metadata.plan
    rows = plan.train_rows(plan.splits[0])
    for train, test in result.fold_model(0).cv:
        assert np.abs(rows[train][:, None] - rows[test]).min() > plan.gap > 0


def test_a_date_that_lets_the_model_fill_gaps(rng):
    X = simulated.frame(
        rng.normal(size=(600, 3)), day=pd.date_range("2023", periods=60).astype(str).repeat(10)
    )
    result = run(X, rng.normal(size=60).repeat(10))
    assert "time='day'" in said(result)["time-dependence"]
    assert not is_cut(result, X.day)
    assert not said(run(X, rng.normal(size=60).repeat(10), time="day"))


def test_blocks_for_leaving_one_out_and_for_a_hold_out(rng):
    _, X, y = subjects(rng, shuffled=False)
    single, held = memoriser(X[:200], y[:200], cv="loo"), memoriser(X, y, cv=0.25)
    assert len(single.scores) == 200
    assert score(single) < 0.75
    assert 120 <= len(held.predictions) <= 180
    assert (np.diff(np.sort(held.predictions.row)) > 1).sum() < 15


@pytest.mark.parametrize("noise", [0, 1e-6, 0.05])
@pytest.mark.parametrize("rows", [600, 6000])
def test_near_copies_and_repeated_measurements_stay_together(rng, noise, rows):
    origin = rng.permutation(rows) // 3
    X = rng.normal(size=(rows // 3, 20))[origin] + noise * rng.normal(size=(rows, 20))
    result = run(X, rng.normal(size=rows // 3)[origin] + 0.05 * rng.normal(size=rows))
    assert not is_cut(result, origin)
    assert result.out_of_fold.n_units == rows // 3
    assert f"{rows * 2 // 3:,} of {rows:,} rows are near-copies" in said(result)["duplicate-rows"]


def test_oversampled_rows_of_few_values_stay_together(rng):
    X, y = simulated.oversampled_rows(rng, 2000)
    assert score(memoriser(X[:, :6], y)) < 0.6 < 0.9 < score(memoriser(X[:, :6], y, groups=False))


@pytest.mark.parametrize("as_frame", [False, True])
def test_rows_that_smote_made_are_left_out(rng, as_frame):
    imblearn = pytest.importorskip("imblearn.over_sampling")
    X = simulated.frame(rng.normal(size=(500, 4)) * [1, 30, 0.1, 5], count=rng.integers(50, size=500))
    made = imblearn.SMOTE(random_state=0).fit_resample(X if as_frame else X.to_numpy(), np.arange(500) < 60)
    result = memoriser(*made)
    assert sorted(result.predictions.row) == list(range(500))
    assert "380 of 880 rows are interpolated" in said(result)["interpolated-rows"]
    assert len(run(np.asarray(made[0])[:, :1], made[1], cv=result).predictions) == 500
    kept = memoriser(*made, groups=False)
    assert score(result) < 0.6 < 0.75 < score(kept)
    assert "flatters" in said(kept)["interpolated-rows"]
    assert len(run(*made, cv=kept).predictions) == 880


def test_the_users_own_splits_are_kept_with_the_finding(rng):
    who, X, y = subjects(rng)
    for options in {"cv": KFold(5, shuffle=True)}, {"groups": False}:
        for data, code in ((X.assign(k=who), y), "possible-groups"), (series(rng), "time-dependence"):
            result = run(*data, **options)
            assert "flatters" in said(result)[code]
            assert result.out_of_fold.train_sizes.min() >= 0.75 * len(data[1])
    assert not said(run(X.assign(k=who), y, cv=list(GroupKFold(4).split(X, y, who))))
    assert not said(run(*series(rng), cv=TimeSeriesSplit(3)))


def test_shuffling_anyway_keeps_nothing_together(rng):
    X = rng.normal(size=(100, 5)).repeat(3, axis=0)
    assert score(memoriser(X, rng.integers(2, size=100).repeat(3), groups=False)) > 0.9
    with pytest.raises(fw.InputError, match="groups=True"):
        run(X, np.arange(300) % 2, groups=True)


def test_inferred_splits_are_stored_reused_and_reported(rng, tmp_path):
    who, X, y = subjects(rng)
    for index, (data, word) in enumerate([((X.assign(k=who), y), "group"), (series(rng), "block")]):
        first = run(*data, out=tmp_path / str(index))
        loaded = fw.load(tmp_path / str(index))
        second = run(*data, cv=loaded, epochs=2)
        assert (second.out_of_fold.train_sizes == first.out_of_fold.train_sizes).all()
        assert said(second) == said(first)
        assert len(fw.compare({"one": loaded, "two": second}).summary) == 2
        assert f"shade with each {word}" in (tmp_path / str(index) / "report.html").read_text()


@pytest.mark.parametrize(
    "simulate", [each for each in simulated.INDEPENDENT if each is not simulated.mixtures]
)
@settings(max_examples=3, derandomize=True)
@given(seed=st.integers(0, 10**6), rows=st.integers(100, 1500))
def test_independent_rows_stay_shuffled(simulate, seed, rows):
    result = run(*simulate(np.random.default_rng(seed), rows), cv=2)
    assert not said(result)
    assert result.metadata.plan.clusters is None


def test_quantities_are_stratified(rng):
    y = rng.lognormal(size=200)
    result = run(rng.normal(size=(200, 2)), y, cv=5)
    deciles = y.argsort().argsort()[result.predictions.row] // 20
    assert (abs(pd.crosstab(result.predictions.fold.to_numpy(), deciles) - 4) <= 1).all(axis=None)
