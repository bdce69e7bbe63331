import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.model_selection import GroupKFold, KFold, RepeatedKFold, TimeSeriesSplit

import foldwise as fw
from foldwise.data.dataset import make_dataset
from foldwise.data.raw import gather
from foldwise.splits import make_plan

MODEL = fw.MLP((), optimizer="sgd")


def run(y, X=None, **options):
    X = np.random.default_rng(0).normal(size=(len(y), 2)) if X is None else X
    return fw.cross_validate(MODEL, X, y, **{"epochs": 1, "metrics": "accuracy"} | options)


def all_splits(result):
    """Outer splits, and the inner ones that early stopping would use."""
    plan = result.run.metadata.plan
    inner = [plan.fit(index, stopping_share=0.2) for index in range(len(plan))]
    return result.folds + [(fit.train, fit.stop) for fit in inner]


@settings(max_examples=40)
@given(st.lists(st.integers(6, 60), min_size=2, max_size=5), st.integers(2, 12), st.integers(1, 3))
def test_folds_test_every_row_once_with_classes_in_proportion(counts, folds, repeats):
    y = np.repeat(np.arange(len(counts)), counts)
    result = run(y, cv=folds, repeats=repeats)
    assert len(result.folds) == folds * repeats
    for _, table in result.predictions.groupby("repeat"):
        assert list(table.row) == list(range(len(y)))
        by_class = pd.crosstab(table.fold, table.y_true)
        assert (by_class.max() - by_class.min()).max() <= 1
        assert np.ptp(by_class.sum(axis=1)) <= 1
    for train, test in result.folds:
        assert sorted([*train, *test]) == list(range(len(y)))


@settings(max_examples=40)
@given(st.integers(0, 10**6), st.sampled_from([8, 30, 500]), st.sampled_from([2, 5, 0.3]))
def test_groups_stay_whole_in_outer_and_inner_splits(seed, count, cv):
    rng = np.random.default_rng(seed)
    groups = rng.permutation(np.repeat(np.arange(count), rng.integers(2, 9, count)))
    for train, test in all_splits(run(np.arange(len(groups)) % 3, cv=cv, groups=groups)):
        assert len(train) and len(test)
        assert not set(groups[train]) & set(groups[test])


@settings(max_examples=40)
@given(st.integers(0, 10**6), st.sampled_from([2, 4, 0.3]), st.integers(0, 2))
def test_time_trains_only_on_the_past(seed, cv, gap):
    rng = np.random.default_rng(seed)
    days = rng.permutation(np.repeat(np.arange(50), rng.integers(2, 6, 50)))
    dates = pd.Timestamp("2024-02-01") + pd.to_timedelta(days, "D")
    result = run(np.arange(len(days)) % 2, cv=cv, time=dates, gap=gap)
    assert len(result.folds) == max(int(cv), 1)
    for train, test in all_splits(result):
        assert days[test].min() - days[train].max() == gap + 1
        assert set(test) == set(np.flatnonzero(np.isin(days, days[test])))


def test_one_crowded_time_leaves_no_period_empty():
    time = np.array([0, 1, *[2] * 50, 3, 4])
    assert [set(time[test]) for _, test in run(np.arange(54) % 2, cv=4, time=time).folds] == [
        {1},
        {2},
        {3},
        {4},
    ]


def test_time_and_groups_together_keep_a_tested_group_out_of_the_past():
    rows = np.arange(100)
    for train, test in run(rows % 2, cv=3, time=rows, groups=rows // 8).folds:
        assert train.max() // 8 < test.min() // 8


def test_inner_splits_of_sorted_rows_are_stratified():
    y = np.repeat([0, 1], 50)
    for _, held in all_splits(run(y, cv=5)):
        assert y[held].mean() == 0.5


def test_few_groups_are_balanced_by_class():
    groups = np.repeat(np.arange(20), 6)
    y = groups < 5
    assert [y[test].sum() for _, test in run(y, cv=5, groups=groups).folds] == [6] * 5


@pytest.mark.parametrize(
    ("rows", "options", "fits"),
    [
        (60, {}, 50),
        (5001, {}, 10),
        (60, {"repeats": 2}, 20),
        (60, {"cv": 6}, 6),
        (8, {}, 8),
        (60, {"cv": "loo"}, 60),
        (60, {"cv": "loo", "groups": np.arange(60) // 5}, 12),
        (60, {"time": np.arange(60)}, 10),
    ],
)
def test_number_of_fits(rows, options, fits):
    assert len(run(np.arange(rows) % 2, **options).scores) == fits


def test_a_hold_out_has_the_share_asked_for():
    y = np.repeat([0, 1], [80, 20])
    ((_, test),) = run(y, cv=0.2).folds
    assert list(np.bincount(y[test])) == [16, 4]


@pytest.mark.parametrize(
    "splitter", [RepeatedKFold(n_splits=3, n_repeats=2, random_state=1), TimeSeriesSplit(3)], ids=type
)
def test_a_splitter_is_used_as_given(splitter):
    y = np.arange(30) % 2
    result = run(y, cv=splitter)
    assert [[list(side) for side in pair] for pair in result.folds] == [
        [list(side) for side in pair] for pair in splitter.split(y)
    ]
    assert result.scores.fold.max() == 2


def test_an_unseeded_splitter_follows_the_seed():
    y, splitter = np.arange(30) % 2, KFold(3, shuffle=True)
    assert run(y, cv=splitter).predictions.equals(run(y, cv=splitter).predictions)
    assert splitter.random_state is None


def test_an_earlier_result_lends_its_folds():
    y = np.arange(40) % 2
    earlier = run(y, cv=4, groups=np.arange(40) // 4, seed=5)
    assert list(run(y, cv=earlier).predictions.fold) == list(earlier.predictions.fold)
    with pytest.raises(fw.InputError, match="other targets"):
        run(1 - y, cv=earlier)


def test_indices_count_rows_that_lack_a_target():
    y = np.array([np.nan, 0, 1, 0, np.nan, 1, 0, 1])
    result = run(y, cv=[([0, 1, 2, 3], [4, 5, 6, 7])])
    assert list(result.predictions.row) == [5, 6, 7]
    assert "2 rows without a target" in " ".join(str(result).split())


ROWS = np.arange(20)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cv": [(ROWS[:12], ROWS[10:])]}, "row 10 in both"),
        ({"cv": [(ROWS[:10], [11, 11])]}, "more than once"),
        ({"cv": [(ROWS[:10], [20])]}, "from 0 to 19"),
        ({"cv": [(ROWS, [])]}, "no test rows"),
        ({"cv": iter([])}, "no splits"),
        ({"cv": KFold(2), "groups": ROWS % 4}, "group 0 in both"),
        ({"cv": KFold(2), "time": ROWS}, "not earlier"),
        ({"cv": GroupKFold(2)}, "cannot split"),
        ({"cv": "loo", "time": ROWS}, "future"),
        ({"cv": 3, "repeats": 2, "time": ROWS}, "repeats"),
        ({"cv": KFold(2), "repeats": 2}, "repeats"),
        ({"gap": 2}, "only with time"),
        ({"time": list("abcdefghij") * 2}, "numbers or dates"),
        ({"groups": [None, *ROWS[1:]]}, "no value in row 0"),
        ({"cv": 10, "repeats": 10**6}, "limit"),
        *(({"cv": cv}, "cv must be") for cv in (1, 0, 1.5, True)),
        ({"cv": "five"}, "names a column"),
    ],
)
def test_bad_splits_are_refused(options, message):
    with pytest.raises(fw.InputError, match=message):
        run(ROWS % 2, **options)


@pytest.mark.parametrize("names", [[0, 1, 2], [1, 2, 7], ["a", "b", "c"]])
def test_folds_come_from_a_column_which_is_no_feature(blobs, names, tmp_path):
    X, y = blobs
    codes = np.random.default_rng(0).integers(3, size=150)
    table = pd.DataFrame(X).add_prefix("x").assign(y=y, part=np.array(names)[codes])
    table.to_csv(tmp_path / "table.csv", index=False)
    pairs = [(np.flatnonzero(codes != code), np.flatnonzero(codes == code)) for code in range(3)]
    for data, target in (table, "y"), (tmp_path / "table.csv", None):
        result = fw.cross_validate(fw.MLP((4,)), data, target, cv="part", epochs=1)
        assert [test.tolist() for _, test in result.folds] == [test.tolist() for _, test in pairs]
        assert result.scores.fold.tolist() == ([0, 1, 2] if names[0] == "a" else names)
        assert "MLP 5-4-3" in str(result)
    result.report(tmp_path / "report.html")


def test_a_fold_column_can_mark_rows_that_only_train(blobs):
    def sizes(part, **options):
        table = pd.DataFrame(blobs[0]).assign(part=np.repeat(part, 50), shop=np.arange(150) % 7)
        result = fw.cross_validate(fw.MLP((4,)), table, blobs[1], cv="part", epochs=1, **options)
        return [(len(train), len(test)) for train, test in result.folds]

    assert sizes([-1, 0, 1]) == [(100, 50), (100, 50)]
    assert sizes(["Train", "Train", "test"]) == [(100, 50)]
    assert sizes(["train", "valid", "test"]) == [(50, 50), (50, 50)]
    with pytest.raises(fw.InputError, match="no fold for row 50"):
        sizes([0, np.nan, 1])
    with pytest.raises(fw.InputError, match="does not hold folds"):
        sizes([0, 0, 0])
    with pytest.raises(fw.InputError, match="in both training and test"):
        sizes([0, 1, 2], groups="shop")


def test_plans_are_compared_by_their_targets_groups_and_folds():
    X, y = np.random.default_rng(0).normal(size=(40, 2)), np.arange(40) % 2

    def plan(y=y, groups=None, cv=4, **options):
        return make_plan(make_dataset(gather(X, y, groups), None), cv, **options)

    first = plan()
    reversed_tests = [(first.train_rows(split), split.test[::-1]) for split in first.splits]
    assert first.has_same_folds(plan(cv=reversed_tests))
    fewer_train = [(train[1:], test) for train, test in reversed_tests]
    for other in plan(seed=1), plan(repeats=2), plan(cv=fewer_train):
        assert first.has_same_data(other) and not first.has_same_folds(other)
    for other in plan(y=1 - y), plan(groups=np.arange(40) // 2):
        assert not first.has_same_data(other) and not first.has_same_folds(other)
