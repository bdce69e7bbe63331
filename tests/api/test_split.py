"""`split` gives the folds of `cross_validate`, and `from_predictions` takes them back."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score

import foldwise as fw
from benchmarks import dependent_data as simulated


def subjects(rng):
    who = rng.permutation(400) // 10
    X = simulated.frame(rng.normal(size=(40, 10))[who] + 0.35 * rng.normal(size=(400, 10)))
    y = np.where(np.arange(400) % 50 == 7, np.nan, rng.permutation(40)[who] % 2)
    return X.assign(patient=7 * who + 3), y


def series(rng):
    return simulated.slow(rng, 2000, 8), simulated.slow(rng, 2000, 1)[:, 0] > 0


def interpolated(rng):
    from imblearn.over_sampling import SMOTE

    return SMOTE(random_state=0).fit_resample(rng.normal(size=(400, 8)), np.arange(400) % 8 == 0)


def as_lists(folds):
    return [(train.tolist(), test.tolist()) for train, test in folds]


@pytest.mark.parametrize(
    ("make", "code"),
    [(subjects, "possible-groups"), (series, "time-dependence"), (interpolated, "interpolated-rows")],
)
def test_the_folds_are_cross_validates_and_come_back_with_its_numbers(make, code, tmp_path):
    (X, y), options = make(np.random.default_rng(0)), {"cv": 3, "repeats": 2, "seed": 5}
    with pytest.warns(UserWarning) as warned:
        folds = fw.split(X, y, **options, out=tmp_path)
    assert any(str(each.message).startswith(code) for each in warned) and code in str(folds)
    assert len(folds[0][0]) + len(folds[0][1]) < len(y)  # Rows without a target, in a gap, or made up.
    result = fw.cross_validate(fw.MLP((4,)), X, y, epochs=1, **options)
    assert as_lists(folds) == as_lists(result.folds) == as_lists(fw.load(tmp_path))

    table = pd.read_csv(tmp_path / "folds.csv").query("fit == 4")
    assert table.groupby("role").row.agg(list)[["train", "test"]].tolist() == list(as_lists(folds)[4])
    assert set(zip(table.repeat, table.fold, strict=True)) == {(1, 1)}

    answers = [outcome.prediction.confidence for outcome in result.outcomes]
    found = fw.from_predictions(y, answers, fold=fw.load(tmp_path))
    pd.testing.assert_frame_equal(found.summary, result.summary, check_exact=True)
    assert code in [each.code for each in found.findings]
    assert fw.compare([result, found]).pairs.difference.item() == 0
    again = fw.cross_validate(fw.MLP((4,)), X, y, epochs=1, cv=folds, seed=5)
    pd.testing.assert_frame_equal(again.summary, result.summary, check_exact=True)


def test_columns_that_cross_validate_would_hide_are_named(blobs):
    X, y = blobs
    table = pd.DataFrame(X).assign(id=[f"r{row}" for row in range(150)], answer=y * 2)
    with pytest.warns(UserWarning):
        said = {each.code: each.message for each in fw.split(table, y).findings}
    assert "'answer'" in said["target-leak"] and "'id'" in said["identifier-column"]
    assert all("Keep it from your model" in message for message in said.values())


@pytest.mark.filterwarnings("error")
def test_scikit_learn_takes_the_folds_and_plain_data_warn_of_nothing(blobs):
    folds = fw.split(*blobs, cv=3)
    scores = fw.cross_validate(LogisticRegression(), *blobs, cv=3, n_jobs=1).scores.accuracy
    np.testing.assert_allclose(cross_val_score(LogisticRegression(), *blobs, cv=folds), scores)
    assert len(fw.split(*blobs)) == 50 and as_lists(folds[1:]) == as_lists(folds)[1:]


def test_other_rows_and_training_arguments_are_refused(blobs):
    X, y = blobs
    folds = fw.split(X, y, cv=3)
    with pytest.raises(fw.InputError, match="epochs does not apply to split"):
        fw.split(X, y, epochs=3)
    with pytest.raises(fw.InputError, match="target of row 0 is not the one"):
        fw.from_predictions(y[::-1], y, fold=folds)
    with pytest.raises(fw.InputError, match="not made with this groups"):
        fw.from_predictions(y, y, fold=folds, groups=np.arange(150) // 5)
    with pytest.raises(fw.InputError, match="have no prediction, such as row 149"):
        fw.from_predictions(y[:-1], y[:-1], row=np.arange(149), fold=folds)
