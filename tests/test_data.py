"""How targets and columns are understood."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
from sklearn.linear_model import LogisticRegression

import foldwise as fw

RNG = np.random.default_rng(0)


def run(X, y, **options):
    return fw.cross_validate(fw.MLP((8,)), X, y, **{"cv": 2, "epochs": 1} | options)


def words(result):
    return " ".join(str(result).split())


@pytest.mark.parametrize(
    ("y", "task"),
    [
        (np.arange(600) % 20 * 5.0, "classification"),
        (np.arange(600) % 60 + 1000, "classification"),
        (RNG.poisson(RNG.gamma(2, 10, 600)), "regression"),
        (RNG.normal(45, 12, 600).round(), "regression"),
        (np.arange(600) % 3 / 2, "regression"),
        (pd.Categorical(list("abc") * 200), "classification"),
        (pd.array([True, False, None] * 200), "classification"),
        (pd.get_dummies(list("abc") * 200), "classification"),
        (RNG.integers(2, size=(600, 3)), "multilabel"),
        (RNG.normal(size=(600, 2)), "regression"),
        (torch.arange(600)[:, None] % 2, "classification"),
    ],
)
def test_the_task_is_inferred(y, task):
    assert run(RNG.normal(size=(600, 2)), y).task == task


@pytest.mark.parametrize(
    ("y", "options", "message"),
    [
        (["a", "b"] * 20, {"task": "regression"}, "not numeric"),
        ([f"id{row}" for row in range(40)], {}, "too many to be classes"),
        ([0.5] * 40, {}, "same in every row"),
        ([np.inf, *range(39)], {}, "infinity"),
        ([0, 1] * 20, {"task": "multilabel"}, "cannot be used"),
        ([None] * 40, {}, "has a target"),
        (None, {}, "y is missing"),
    ],
)
def test_bad_targets_are_refused(y, options, message):
    with pytest.raises(fw.InputError, match=message):
        run(RNG.normal(size=(40, 2)), y, **options)


@pytest.fixture
def customers():
    rng, rows = np.random.default_rng(1), np.arange(200)
    plan = rng.choice(["basic", "plus", "pro"], 200)
    return pd.DataFrame(
        {
            "row": rows + 1,
            "customer": [f"C{number}" for number in rng.permutation(9000)[:200]],
            "comment": [f"called us about order number {row}" for row in rows],
            "country": "NO",
            "plan": plan,
            "spend": np.where(rows % 10, rng.normal(50, 9, 200), np.nan),
            "active": rng.random(200) < 0.5,
            "joined": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(900, size=200), "D"),
            "left": (plan == "basic") ^ (rng.random(200) < 0.1),
        }
    )


def test_a_table_needs_no_cleaning(customers):
    result = run(customers, "left", epochs=None)
    assert "2 number, 1 date and 1 category columns (1 with gaps)" in words(result)
    assert "row (row counter); customer (identifier); comment (free text); country (constant)" in words(
        result
    )
    assert result.summary.estimate["accuracy"] > 0.8
    new = customers[["joined", "active", "spend", "plan"]].head(2).assign(plan=["basic", "never seen"])
    assert result.predict(new)[0]
    assert np.isfinite(result.predict_proba(new)).all()
    with pytest.raises(fw.InputError, match="spend"):
        result.predict(new.drop(columns="spend"))


def test_polars_text_and_files_give_the_same_result_as_a_typed_frame(customers, tmp_path):
    customers.to_csv(tmp_path / "customers.csv", index=False)
    expected = run(customers, "left").predictions
    as_text = customers.assign(
        spend=customers.spend.map(repr).replace("nan", " "), joined=customers.joined.astype(str)
    )
    for X in pl.from_pandas(customers), as_text, tmp_path / "customers.csv":
        pd.testing.assert_frame_equal(run(X, "Left").predictions, expected)


def test_large_numbers_keep_their_small_differences():
    X = 1.7e12 + RNG.normal(size=(200, 1))
    assert run(X, X[:, 0] > 1.7e12, epochs=None).summary.estimate["accuracy"] > 0.9


def test_many_categories_keep_the_commonest_of_each_fit():
    codes = np.concatenate([np.arange(1000) % 10, 10 + np.arange(1000) % 400])
    result = run(pd.DataFrame({"shop": [f"shop {code}" for code in codes]}), codes < 5, epochs=None)
    assert "MLP 100-8-2" in words(result)
    assert result.summary.estimate["accuracy"] == 1


def test_a_torch_dataset_is_read_like_arrays(blobs):
    X, y = map(torch.tensor, blobs)
    assert run(torch.utils.data.TensorDataset(X, y), None).predictions.equals(run(*blobs).predictions)

    class Jittered(torch.utils.data.TensorDataset):
        def __getitem__(self, row):
            return X[row] + torch.rand(5), y[row]

    with pytest.raises(fw.InputError, match="augment="):
        run(Jittered(X, y), None)


def test_a_users_model_gets_numbers_unchanged_and_other_tables_prepared(customers, blobs):
    def fitted_width(X, y):
        return fw.cross_validate(LogisticRegression(), X, y, cv=2, n_jobs=1).fold_model(0).n_features_in_

    assert fitted_width(pd.DataFrame(blobs[0]).assign(row=np.arange(150)).rename(columns=str), blobs[1]) == 6
    assert fitted_width(customers[["plan", "spend", "left"]], "left") == 3 + 1 + 1


def test_the_users_data_is_left_alone(customers):
    before = customers.copy()
    run(customers.assign(gone=customers.left), "left", groups="row")
    pd.testing.assert_frame_equal(customers, before)
