"""How targets and columns are understood."""

from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import KFold, PredefinedSplit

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
        (pd.Categorical(np.arange(600) % 3 / 2), "classification"),
        ((np.arange(600) % 30).astype(str), "classification"),
        (pd.Categorical(list("abc") * 200), "classification"),
        (pd.array([True, False, None] * 200), "classification"),
        (pd.get_dummies(list("abc") * 200), "classification"),
        (RNG.integers(2, size=(600, 3)), "multilabel"),
        (RNG.normal(size=(600, 2)), "regression"),
        (np.arange(600)[:, None] % 2, "classification"),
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
    result = run(customers, "left", cv=5, epochs=None)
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


def test_text_and_files_give_the_same_result_as_a_typed_frame(customers, tmp_path):
    customers.to_csv(tmp_path / "customers.csv", index=False)
    expected = run(customers, "left").predictions
    as_text = customers.assign(
        spend=customers.spend.map(repr).replace("nan", " "), joined=customers.joined.astype(str)
    )
    for X in as_text, tmp_path / "customers.csv":
        pd.testing.assert_frame_equal(run(X, "Left").predictions, expected)


def test_a_polars_frame_gives_the_same_result_as_a_pandas_one(customers):
    import polars as pl

    expected = run(customers, "left").predictions
    pd.testing.assert_frame_equal(run(pl.from_pandas(customers), "Left").predictions, expected)


def test_large_numbers_keep_their_small_differences():
    X = 1.7e12 + RNG.normal(size=(200, 1))
    assert run(X, X[:, 0] > 1.7e12, epochs=None).summary.estimate["accuracy"] > 0.9


def test_many_categories_keep_the_commonest_of_each_fit():
    codes = np.concatenate([np.arange(1000) % 10, 10 + np.arange(1000) % 400])
    result = run(pd.DataFrame({"shop": [f"shop {code}" for code in codes]}), codes < 5, epochs=None)
    assert "MLP 100-8-2" in words(result)
    assert result.summary.estimate["accuracy"] == 1


def test_a_tensor_may_hold_the_targets():
    import torch

    X = np.random.default_rng(0).normal(size=(600, 2))
    assert run(X, torch.arange(600)[:, None] % 2).task == "classification"


def test_a_torch_dataset_is_read_like_arrays(blobs):
    import torch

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


def test_a_frames_labels_are_read_like_a_files(customers):
    marked = customers.plan.mask(customers.index < 10, "?").mask(customers.index >= 190, customers.plan + " ")
    result = run(customers.assign(plan=marked), "plan")
    assert result.predictions.y_true.tolist() == customers.plan[10:].tolist()


@pytest.mark.parametrize("store", [lambda value: f"${value:.2f}", lambda value: Decimal(f"{value:.2f}")])
def test_quantities_held_as_text_are_a_regression_target(customers, store):
    prices = np.arange(200) % 40 * 1.25
    result = run(customers, [store(price) for price in prices])
    assert result.task == "regression"
    assert result.predictions.y_true.tolist() == prices.tolist()


def test_numbered_columns_can_be_named_and_are_screened(blobs):
    X, y = blobs
    frame = pd.DataFrame(np.column_stack([X, np.arange(150), y]))
    assert run(frame, 6).predictions.y_pred.tolist() == run(X, y).predictions.y_pred.tolist()


def test_arrays_in_unusual_forms_give_the_same_result(blobs):
    X, y = blobs
    expected = run(X, y).predictions
    assert run(pd.Series(list(X)), y.astype(">i8")).predictions.equals(expected)
    masked, gappy = np.ma.masked_greater(X, 3), np.where(X > 3, np.nan, X)
    assert run(masked, y).predictions.equals(run(gappy, y).predictions)
    with pytest.raises(fw.InputError, match="list of records"):
        run(pd.DataFrame(X).to_dict("records"), y)
    with pytest.raises(fw.InputError, match="holds lists"):
        run(X, pd.Series([["a"], ["a", "b"]] * 75))


def test_features_are_not_mistaken_for_codes_or_free_text():
    jobs = [f"works in trade number {job}" for job in [*np.arange(390) % 5, *range(5, 15)]]
    frame = pd.DataFrame({"Id": RNG.normal(size=400), "job": jobs, "tags": [["a"], ["a", "b"]] * 200})
    assert "1 number and 2 category columns" in words(run(frame, RNG.integers(2, size=400)))


def test_an_index_in_another_order_is_pointed_out(customers):
    X = customers[["spend", "plan"]]
    assert "matched by position" in words(run(X[::-1], customers.left))
    assert "matched by position" not in words(run(X[::-1], customers.left[::-1]))


@pytest.mark.parametrize(
    ("trained", "new"),
    [
        (["a", "b", "?"], ["a", "b", "?"]),
        (["'a'", "'b'", "'c'"], ["'a'", "'b'", "'c'"]),
        (["001", "002", "010"], [1, 2, 10]),
        (["true", "false", "maybe"], [True, False, "maybe"]),
        (["EU", "NA", "AS"], ["EU", None, "AS"]),
    ],
)
def test_categories_are_recognised_however_new_rows_store_them(trained, new):
    frame = pd.DataFrame({"kind": trained * 20, "size": 1.0})
    result = run(frame, [0, 1, 2] * 20, keep="kind", epochs=None)
    new_rows = pd.DataFrame({"kind": new, "size": 1.0})
    for rows in new_rows, new_rows.to_numpy():
        assert np.diag(result.predict_proba(rows)).min() > 0.8


def test_dates_and_numbers_are_not_taken_for_each_other(customers):
    result = run(customers, "left")
    with pytest.raises(fw.InputError, match="'joined' held dates in training, but row 0 has '20200101'"):
        result.predict(customers.assign(joined=20200101))
    with pytest.raises(fw.InputError, match="'spend' held numbers"):
        result.predict(customers.assign(spend=customers.joined))


@pytest.mark.parametrize(
    "time",
    [
        np.repeat(["2023-11", "2023-12", "2024-01"], 50),
        pd.Categorical(np.repeat(["May", "June", "July"], 50), ["May", "June", "July"], ordered=True),
        np.repeat([[1], [2], [3]], 50, axis=0),
    ],
)
def test_times_in_other_forms_keep_their_order(blobs, time):
    assert run(*blobs, time=time).predictions.groupby("fold").row.min().tolist() == [50, 100]


def test_a_guessed_target_that_cannot_be_one_says_so(customers, tmp_path):
    customers.assign(source="web").to_csv(tmp_path / "customers.csv", index=False)
    with pytest.raises(fw.InputError, match=r"only one class.*last column.*--target"):
        run(tmp_path / "customers.csv", None)


def test_predefined_folds_count_rows_without_a_target(blobs):
    X, y = blobs
    result = run(X, np.where(np.arange(150) < 5, np.nan, y), cv=PredefinedSplit(np.arange(150) // 75))
    assert result.predictions.groupby("fold").row.min().tolist() == [5, 75]
    with pytest.raises(fw.InputError, match="Call it"):
        run(X, y, cv=KFold)


def test_the_baseline_for_several_labels_is_their_commonest_set():
    y = np.repeat([[1, 0, 0], [0, 1, 1], [0, 1, 0], [0, 0, 1]], [40, 20, 20, 20], axis=0)
    result = run(RNG.normal(size=(100, 2)), y)
    assert result.summary.baseline["accuracy"] == pytest.approx(0.4)


def test_a_loader_brings_its_batch_size_and_new_samples_keep_their_labels_out(blobs):
    import torch

    X, y = map(torch.tensor, blobs)
    loader = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(X, y), 7)
    assert run(loader, None).predictions.equals(run(*blobs, batch_size=7).predictions)
    assert "batches of 9" in words(run(loader, None, batch_size=9))
    samples = torch.utils.data.StackDataset(x=X, answer=y)
    result = run(samples, y)
    assert np.array_equal(result.predict(samples), result.predict({"x": X}))
