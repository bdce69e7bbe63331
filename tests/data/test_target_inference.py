"""What y means: the task, soft and unknown labels, the order of classes and the positive one."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.datasets import load_diabetes, load_digits, load_iris
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.neural_network import MLPClassifier

import foldwise as fw


def run(X, y, model=None, **options):
    return fw.cross_validate(model or fw.MLP((8,)), X, y, **{"cv": 2, "epochs": 1} | options)


def task_of(model, X, y):
    return fw.cross_validate(model, X, y, cv=2, n_jobs=1).task


QUANTITIES = {
    "ages": lambda rng, rows: rng.integers(18, 80, rows),
    "days": lambda rng, rows: rng.integers(0, 30, rows),
    "marks": lambda rng, rows: rng.integers(1, 16, rows),
    "counts": lambda rng, rows: rng.poisson(9, rows),
    "prices": lambda rng, rows: 50 * rng.integers(4, 40, rows),
}


@settings(max_examples=40)
@given(st.sampled_from(list(QUANTITIES)), st.sampled_from([60, 250, 4000]), st.integers(0, 99), st.booleans())
def test_amounts_are_quantities_at_any_size(kind, rows, seed, as_text):
    rng = np.random.default_rng(seed)
    y = QUANTITIES[kind](rng, rows)
    X = np.c_[y / y.std() + 0.4 * rng.normal(size=rows), rng.normal(size=(rows, 6))]
    assert run(X, y.astype(str) if as_text else y).task == "regression"


@settings(max_examples=30)
@given(st.sampled_from([12, 40]), st.sampled_from([6, 100]), st.sampled_from([0, 3]), st.integers(0, 99))
def test_codes_are_classes_at_any_size_however_uneven(classes, rows_each, skew, seed):
    rng = np.random.default_rng(seed)
    shares = np.exp(-skew * np.arange(classes) / classes)
    codes = np.sort(rng.choice(classes, classes * rows_each, p=shares / shares.sum()))
    X = pd.DataFrame(rng.normal(size=(classes, 8))[codes] + 0.5 * rng.normal(size=(len(codes), 8)))
    assert run(X.assign(row=np.arange(len(X))), 100 + codes).task == "classification"


SHAPES = {
    "rare counts": (lambda rng, x: rng.poisson(np.exp(0.5 * x - 0.7)), "classification"),
    "counts": (lambda rng, x: rng.poisson(np.exp(0.5 + 0.5 * x)), "regression"),
    "larger counts": (lambda rng, x: rng.poisson(np.exp(1.5 + 0.3 * x)), "regression"),
    "claims": (lambda rng, x: (x > np.quantile(x, 0.96)) * rng.integers(500, 20000, len(x)), "regression"),
    "prices": (lambda rng, x: 1000 * (20 + 3 * x).round(), "regression"),
    "quality": (lambda rng, x: (5.6 + 0.8 * x).round(), "classification"),
    "0 to 10": (lambda rng, x: (6 + 2.4 * x).round().clip(0, 10), "classification"),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_fewer_rows_may_raise_a_question_but_never_change_the_task(shape):
    rng, (make, task) = np.random.default_rng(0), SHAPES[shape]
    tasks = []
    for rows in 60, 100, 150, 400, 4000:
        X = rng.normal(size=(rows, 4))
        try:
            tasks.append(run(X, make(rng, X[:, 0])).task)
        except fw.InputError as error:
            tasks.append("ask" if "task=" in str(error) else error)
    assert set(tasks) <= {task, "ask"}
    assert tasks[-1] == task


def test_a_small_table_of_prices_or_claims_is_a_regression():
    rng = np.random.default_rng(0)
    for shape, rows in ("prices", 30), ("claims", 400):
        X = rng.normal(size=(rows, 4))
        assert run(X, SHAPES[shape][0](rng, X[:, 0])).task == "regression"


@pytest.mark.parametrize(
    ("load", "task"),
    [(load_iris, "classification"), (load_digits, "classification"), (load_diabetes, "regression")],
)
def test_well_known_data_keep_their_task(load, task):
    assert run(*load(return_X_y=True)).task == task


def test_where_nothing_tells_the_user_is_asked_unless_the_model_or_metrics_do():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(900, 3)), rng.integers(30, size=900)
    with pytest.raises(fw.InputError, match=r"30 different whole numbers.*task="):
        run(X, y)
    with pytest.raises(fw.InputError, match="task="):
        run(X, y, lambda: fw.MLP())
    assert task_of(Ridge(), X, y) == task_of(lambda: Ridge(), X, y) == run(X, y, metrics="mae").task
    assert task_of(Ridge(), X, y) == "regression"
    assert task_of(lambda: LogisticRegression(), X, y) == "classification"
    assert run(y[:, None] + X, y, metrics="accuracy").task == "classification"


@pytest.mark.parametrize(
    ("y", "positive"),
    [
        (["fraud"] * 10 + ["legit"] * 50, "fraud"),
        (["yes"] * 50 + ["no"] * 10, "yes"),
        (["Positive"] * 50 + ["unaffected"] * 10, "Positive"),
        ([1] * 50 + [-1] * 10, 1),
        ([1.0] * 50 + [2.0] * 10, 1.0),
        ([True] * 50 + [False] * 10, True),
        (["a", "b"] * 30, "b"),
        *(
            ([yes] * 50 + [no] * 10, yes)
            for no, yes in [
                ("not spam", "spam"),
                ("benign", "tumour"),
                ("F", "T"),
                ("absent", "present"),
                ("NonSmoker", "Smoker"),
                ("no-events", "relapse"),
                ("normal", "not normal"),
                (0, 4),
            ]
        ),
        (["F"] * 10 + ["M"] * 50, "F"),
        (["north"] * 10 + ["south"] * 50, "north"),
        (pd.Categorical(["grave"] * 50 + ["mild"] * 10, ["mild", "grave"], ordered=True), "grave"),
    ],
)
def test_the_positive_class(y, positive):
    X = np.random.default_rng(0).normal(size=(60, 2))
    result = run(X, y)
    assert f"(positive: {positive})" in str(result)
    (other,) = set(y) - {positive}
    for spelling in other, str(other):
        named = run(X, y, positive=spelling)
        assert f"(positive: {other})" in str(named)
        assert named.predictions.equals(result.predictions)


def test_a_positive_class_that_cannot_be_is_refused(blobs):
    X, y = blobs
    with pytest.raises(fw.InputError, match="applies to two classes"):
        run(X, y, positive=1)
    with pytest.raises(fw.InputError, match=r"one of the classes \[False, True\]"):
        run(X, y > 0, positive="maybe")


def test_ordered_categories_keep_their_order(blobs):
    X, codes = blobs
    y = pd.Categorical.from_codes(codes, ["low", "medium", "high", "never seen"], ordered=True)
    for targets in y, pd.Series(y):
        result = run(X, targets)
        assert result.labels.tolist() == ["low", "medium", "high"]
        assert np.array_equal(result.predict_proba(X), run(X, codes).predict_proba(X))


@pytest.mark.parametrize("task", ["classification", "multilabel"])
def test_soft_labels_are_what_is_learned(blobs, task):
    X, y = blobs
    soft = 0.1 + 0.7 * np.eye(3)[y]
    result = run(X + 9 * np.eye(3, 5)[y], soft, fw.MLP((8,), optimizer="adam"), task=task, epochs=400)
    assert np.abs(result.predict_proba(X + 9 * np.eye(3, 5)[y]) - soft).mean() < 0.03
    assert result.summary.estimate["accuracy"] == 1
    assert result.history.val_accuracy.iloc[-1] == 1
    assert "soft labels" in " ".join(str(result).split())


def test_one_column_of_probabilities_is_a_soft_label(blobs):
    X, _ = blobs
    soft = 1 / (1 + np.exp(-X[:, 0]))
    result = run(X, soft, fw.MLP((8,), optimizer="adam"), task="classification", epochs=300)
    assert np.abs(result.predict_proba(X)[:, 1] - soft).mean() < 0.04
    assert result.predictions.y_true.tolist() == (soft > 0.5).tolist()


def test_rows_that_sum_to_one_may_be_labels_or_shares(blobs):
    shares = np.random.default_rng(0).dirichlet([1, 1, 1], 150)
    with pytest.raises(fw.InputError, match=r"soft labels.*shares"):
        run(blobs[0], shares)
    assert task_of(Ridge(), blobs[0], shares) == "regression"


@pytest.mark.parametrize("mark", [-100, -999, np.nan])
def test_rows_with_an_unknown_target_are_left_out(blobs, slope, mark):
    for X, y in blobs, slope:
        result = run(X, np.where(np.arange(150) < 30, mark, y))
        assert result.summary.equals(run(X[30:], y[30:]).summary)


def test_unknown_labels_are_not_taken_for_classes_or_values(blobs):
    X, y = blobs
    unknown = np.random.default_rng(0).random((150, 3)) < 0.3
    with pytest.raises(fw.InputError, match="-1 among labels"):
        run(X, np.where(unknown, -1, X[:, :3] > 0))
    with pytest.raises(fw.InputError, match="some of their targets but not all"):
        run(X, np.where(unknown, np.nan, X[:, :3] > 0))
    with pytest.raises(fw.InputError, match="-1 among values from 0 to 2"):
        run(X, np.where(unknown[:, 0], -1, y))
    assert run(X, np.where(unknown[:, 0], -1, y), task="classification").labels.tolist() == [-1, 0, 1, 2]
    assert run(X, y - 1).labels.tolist() == [-1, 0, 1]


@pytest.mark.parametrize("form", [np.array, list, pd.Series, pd.Categorical])
@pytest.mark.parametrize("labels", [["no", "yes"], [0, 1]])
def test_a_mark_among_labels_is_no_class(blobs, form, labels):
    X, codes = blobs
    y = form(["?"] * 30 + [labels[code % 2] for code in codes[30:]])
    assert run(X, y).summary.equals(run(X[30:], codes[30:] % 2).summary)
    assert len(run(X, y, keep="y").labels) == 3


def test_a_question_mark_beside_other_punctuation_is_a_class(blobs):
    assert run(blobs[0], ["?", "!", " "] * 50).labels.tolist() == [" ", "!", "?"]


@pytest.mark.parametrize("mark", [-1, -9, 999])
@pytest.mark.parametrize("kind", ["0 and 1", "text", "ages", "counts", "fractions"])
def test_a_number_that_may_mean_unknown_is_refused_unless_kept(kind, mark):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 3))
    amounts = {"ages": (45 + 9 * X[:, 0]).round(), "counts": rng.poisson(3, 300), "fractions": X[:, 0] ** 2}
    y = np.where(rng.random(300) < 0.15, mark, amounts.get(kind, X[:, 0] > 0))
    y = y.astype(str) if kind == "text" else y
    for model in fw.MLP((8,)), Ridge() if kind in amounts else LogisticRegression():
        with pytest.raises(fw.InputError, match=f"holds {mark} among values.*unknown.*keep='y'"):
            task_of(model, X, y)
    assert len(fw.cross_validate(model, X, y, cv=2, n_jobs=1, keep="y").predictions) == 300


def test_a_scale_or_a_tail_may_end_at_minus_one():
    X = np.random.default_rng(0).normal(size=(300, 3))
    assert run(X, np.digitize(X[:, 0], [-0.5, 0.5]) - 1).labels.tolist() == [-1, 0, 1]
    assert task_of(Ridge(), X, 2 * np.digitize(X[:, 0], [-0.5, 0.5]) - 2) == "regression"
    tail = np.r_[[-1] * 3, [0] * 7, np.arange(290) % 29 + 1]
    assert task_of(Ridge(), X, tail) == "regression"


@pytest.mark.parametrize("count", [1, 3])
def test_a_few_placeholders_in_a_target_are_left_out(slope, count):
    X, y = slope
    result = run(X, np.where(np.arange(150) < count, -9999, y))
    assert result.summary.equals(run(X[count:], y[count:]).summary)


@pytest.mark.parametrize("noise", [0, 0.2], ids=["copies", "visits"])
def test_an_age_is_a_quantity_though_each_subject_has_several_rows(noise):
    rng = np.random.default_rng(0)
    subject = np.arange(1200) % 300
    X = rng.normal(size=(300, 8))
    age = (54 + 9 * (0.4 * X[:, 0] + rng.normal(size=300))).round()
    assert run(X[subject] + noise * rng.normal(size=(1200, 8)), age[subject]).task == "regression"


@pytest.mark.parametrize("count", [2, 3])
def test_a_fold_model_answers_in_the_classes_own_order(blobs, count):
    X, codes = blobs
    y = pd.Categorical.from_codes(codes % count, ["low", "high", "extreme"], ordered=True)
    result = fw.cross_validate(MLPClassifier((4,), max_iter=3), X, y, cv=2)
    own = result.predictions.query("fold == 0")
    assert result.fold_model(0).predict(X[own.row]).tolist() == own.y_pred.tolist()


def test_labels_may_be_any_text(blobs):
    assert run(blobs[0], ["a\udc80", "a\0b", "a\0c"] * 50).labels.tolist() == ["a\0b", "a\0c", "a\udc80"]
    frame = pd.DataFrame(blobs[0]).assign(y=pd.Series(["a\udc80", "a\udc81", "b"] * 50, dtype=object))
    assert run(frame, "y").labels.tolist() == ["a\udc80", "a\udc81", "b"]
