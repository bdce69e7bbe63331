"""Predictions that were made elsewhere score as `cross_validate`'s own, and false ones are refused."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import accuracy_score, log_loss, roc_auc_score

import foldwise as fw

N = 120
RNG = np.random.default_rng(0)
X = RNG.normal(size=(N, 4))
NOISY = X + RNG.normal(size=(N, 4))
GROUPS = np.array([f"p{code:02}" for code in RNG.permutation(N) // 4])
WEIGHTS, TIME = RNG.uniform(0.5, 2, N), RNG.permutation(N) // 2
TARGETS = {
    "binary": np.where(NOISY[:, 0] > 0.3, "cat", "dog"),
    "by group": np.unique(GROUPS, return_inverse=True)[1] % 3 == 0,
    "classes": NOISY[:, :3].argmax(axis=1) * 10,
    "labels": pd.DataFrame((NOISY[:, :3] > 0).astype(int), columns=["c", "a", "b"]),
    "value": 100 + NOISY[:, 0],
    "values": NOISY[:, :2],
}
CASES = [
    ("binary", {"repeats": 2}),
    ("binary", {"positive": "dog", "metrics": ["f1", "average_precision", "f1_macro"], "threshold": 0.3}),
    ("binary", {"cv": 0.3}),
    ("binary", {"cv": 0.3, "repeats": 3}),
    ("by group", {"groups": GROUPS, "score_by": "group", "repeats": 2, "sample_weight": WEIGHTS}),
    ("classes", {"groups": GROUPS, "repeats": 2}),
    ("classes", {"time": TIME}),
    ("labels", {"sample_weight": WEIGHTS, "threshold": 0.4}),
    ("value", {"time": TIME, "gap": 2, "sample_weight": WEIGHTS}),
    ("value", {"time": TIME, "groups": TIME // 7, "score_by": "group"}),
    ("values", {"groups": GROUPS, "repeats": 2, "metrics": ["mae", "r2"]}),
]
PER_ROW = "groups", "time", "sample_weight"


def assert_same(found, result):
    for table in "summary", "scores", "predictions":
        pd.testing.assert_frame_equal(getattr(found, table), getattr(result, table), check_exact=True)
    assert [(a.tolist(), b.tolist()) for a, b in found.folds] == [
        (a.tolist(), b.tolist()) for a, b in result.folds
    ]


def answers_of(result):
    return [
        each.prediction.predicted if each.prediction.confidence is None else each.prediction.confidence
        for each in result.outcomes
    ]


@pytest.mark.parametrize(("target", "options"), CASES)
def test_equal_predictions_and_folds_give_equal_numbers(target, options):
    y, options = TARGETS[target], {"cv": 3} | options
    result = fw.cross_validate(fw.MLP((8,)), X, y, epochs=5, **options)
    scoring = {name: value for name, value in options.items() if name not in ("cv", "repeats")}

    # As a table in any order, with a line for each row and repeat.
    lines = pd.concat(
        pd.DataFrame(answers).assign(row=test, repeat=fit.repeat, fold=fit.fold)
        for answers, (_, test), fit in zip(
            answers_of(result), result.folds, result.scores.itertuples(), strict=True
        )
    )
    everything = pd.MultiIndex.from_product([lines.repeat.unique(), range(N)], names=["repeat", "row"])
    lines = (
        lines.set_index(["repeat", "row"]).reindex(everything).reset_index().sample(frac=1, random_state=0)
    )
    rows, answers = lines.row.to_numpy(), lines.drop(columns=["repeat", "row", "fold"]).to_numpy()
    found = fw.from_predictions(
        y.iloc[rows].set_axis(lines.index) if target == "labels" else y[rows],
        answers,
        fold=lines.fold.fillna(-1),
        repeat=lines.repeat,
        row=rows,
        **{name: value[rows] if name in PER_ROW else value for name, value in scoring.items()},
    )
    assert_same(found, result)
    training = {"still-improving", "overfitting"}
    assert found.findings == [each for each in result.findings if each.code not in training]
    assert fw.compare([result, found]).pairs.difference.item() == 0

    # As a list with each fit's, on the folds of a result or on plain pairs.
    assert_same(fw.from_predictions(y, answers_of(result), fold=result, **scoring | {"gap": 0}), result)
    if "gap" not in options and "repeats" not in options:
        assert_same(fw.from_predictions(y, answers_of(result), fold=iter(result.folds), **scoring), result)


def test_a_stored_result_loads_reports_and_compares_but_cannot_predict(tmp_path):
    y = TARGETS["classes"]
    result = fw.cross_validate(LogisticRegression(), X, y, cv=3, n_jobs=1)
    table = result.predictions
    call = {"y": table.y_true, "predictions": table.filter(like="proba_").iloc[:, ::-1], "fold": table.fold}
    found = fw.from_predictions(**call, out=tmp_path)
    loaded = fw.load(tmp_path)
    assert isinstance(loaded, fw.Result) and str(loaded) == str(found)
    assert_same(loaded, result)
    page = (tmp_path / "report.html").read_text()
    assert "trained elsewhere" in page and "Score of each fit" in page and "seed" not in found.methods
    assert fw.compare([result, tmp_path]).pairs.difference.item() == 0
    for use in loaded.predict, loaded.predict_proba, loaded.evaluate, lambda _: loaded.fold_model(0):
        with pytest.raises(fw.InputError, match="only predictions"):
            use(X)
    with pytest.raises(fw.InputError, match="differs in: predictions"):
        fw.from_predictions(**call | {"predictions": table.y_pred}, out=tmp_path)
    assert str(fw.load(tmp_path)) == str(found)


def test_one_test_set_gets_the_binomial_interval_and_says_so(tmp_path):
    from scipy.stats import binomtest

    y = np.arange(200) % 2
    chance = np.where(np.arange(200) < 160, 0.1 + 0.8 * y, 0.5)  # Ties must not widen it.
    found = fw.from_predictions(y, chance, metrics=["accuracy", "recall"])
    for name, hits, trials in ("accuracy", 180, 200), ("recall", 80, 100):
        exact = binomtest(hits, trials).proportion_ci()
        np.testing.assert_allclose(found.summary.loc[name][:3], [hits / trials, *exact], atol=0.008)
    page = found.report(tmp_path / "report.html").read_text()
    assert "weights that were tested" in page and "Test of y" in page and "The split" not in page
    assert "those weights" in found.methods
    with pytest.raises(fw.InputError, match="training rows it does not know"):
        fw.cross_validate(fw.MLP(), chance, y, cv=found)


@settings(max_examples=15)
@given(
    st.sampled_from([["no", "yes"], [False, True], [2, 10, 33], ["b", "a", "ab"], [1.0, 2.0, 3.0]]),
    st.sampled_from(["array", "frame", "prefixed", "labels"]),
    st.randoms(use_true_random=False),
)
def test_columns_find_their_classes(classes, form, random):
    rng = np.random.default_rng(random.getrandbits(32))
    classes = np.array(sorted(classes))
    y, chances = classes[np.arange(60) % len(classes)], rng.dirichlet(np.ones(len(classes)), 60)
    order = np.arange(len(classes)) if form == "array" else rng.permutation(len(classes))
    names = [f"p({name}" for name in classes[order]] if form == "prefixed" else classes[order].tolist()
    given = (
        pd.DataFrame(chances[:, order], columns=names) if form in ("frame", "prefixed") else chances[:, order]
    )
    found = fw.from_predictions(y, given, labels=names if form == "labels" else None).summary.estimate
    assert found["log_loss"] == pytest.approx(log_loss(y, chances))
    assert found["accuracy"] == pytest.approx(accuracy_score(y, classes[chances.argmax(axis=1)]))


def test_one_column_is_labels_values_or_the_positive_classs_probability():
    y, chance = TARGETS["binary"], 1 / (1 + np.exp(-X[:, 0]))
    auc = roc_auc_score(y == "cat", chance)
    for found in (
        fw.from_predictions(y, chance, positive="cat"),
        fw.from_predictions(y, pd.Series(1 - chance, name="proba_dog")),
        fw.from_predictions(y == "cat", chance.tolist()),
    ):
        assert found.summary.estimate["roc_auc"] == pytest.approx(auc)
    guesses = np.where(chance > 0.5, "cat", "dog")
    hard = fw.from_predictions(y, guesses).summary.estimate
    assert hard["accuracy"] == pytest.approx((y == guesses).mean()) and "roc_auc" not in hard
    counts = np.arange(N) % 5
    assert fw.from_predictions(counts, counts + 0.25).summary.estimate["mae"] == 0.25


def test_rows_may_have_names_lack_a_target_or_lack_a_class():
    y = pd.Series(["a", "b", None] * 20)
    chances = np.array([[0.2, 0.7, 0.1], [0.1, 0.2, 0.7], [np.nan] * 3] * 20)
    names = [f"scan{row:02}" for row in range(60)]
    found = fw.from_predictions(y, chances, labels=["c", "a", "b"], row=names, fold=["x", "y"] * 30)
    assert list(found.labels) == ["a", "b", "c"] and found.summary.estimate["accuracy"] == 1
    assert found.predictions.row[:3].tolist() == ["scan00", "scan01", "scan03"]
    assert "20 rows without a target" in str(found)


Y, FOLD, ROW = np.arange(40) % 2, np.arange(40) // 10, np.arange(40)
P = 0.2 + 0.6 * Y
TWICE = {"y": np.tile(Y, 2), "predictions": np.tile(P, 2), "fold": np.tile(FOLD, 2), "row": np.tile(ROW, 2)}
REPEATED = TWICE | {"repeat": np.arange(80) // 40}
PAIRS = [(ROW[k != FOLD], ROW[k == FOLD]) for k in range(4)]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (TWICE, "Row 0 is tested twice"),
        (REPEATED | {"row": np.r_[ROW, 0, ROW[:-1]]}, "Row 0 is tested twice in repeat 1"),
        (REPEATED | {"row": None}, "row .* must say which row"),
        (REPEATED | {"y": np.r_[Y, 1 - Y]}, "Row 0 has the target 0 in one repeat and 1 in another"),
        (REPEATED | {"groups": np.r_[FOLD, FOLD + 4]}, "Row 0 has groups 0 in one repeat"),
        ({name: values[:70] for name, values in REPEATED.items()}, "Row 30 has no prediction in .* repeat 1"),
        (REPEATED | {"fold": None}, "one more model on the same test set"),
        ({"groups": ROW // 4}, "Group 2 is in both fold 0 and fold 1"),
        ({"groups": ROW % 20, "fold": np.where(ROW < 20, -1, 0)}, "in both the training rows and fold 0"),
        ({"groups": ROW // 4, "fold": PAIRS}, "group 2 in both training and test"),
        ({"time": ROW % 10}, "overlap in time"),
        ({"time": ROW, "fold": np.where(ROW < 20, 0, -1)}, "Row 20 only trains"),
        ({"gap": 1}, "gap applies only with time"),
        ({"predictions": 4 * P - 2}, "not probabilities"),
        ({"predictions": np.c_[P, P]}, "sums to"),
        ({"predictions": np.c_[P, 1 - P, 0 * P]}, "needs a column for each class"),
        ({"predictions": pd.DataFrame({"a": P, "b": 1 - P})}, "do not name each class"),
        ({"predictions": P[:-1]}, "40 targets, but there are 39 predictions"),
        ({"predictions": np.where(ROW == 13, np.nan, P)}, "no prediction, such as row 13"),
        ({"predictions": Y + 1}, "holds 2, but the classes are 0, 1"),
        ({"predictions": np.where(Y, "yes", "no")}, "the classes are 0, 1"),
        ({"predictions": np.where(Y, np.inf, 0.5), "y": ROW / 7}, "infinity"),
        ({"y": np.where(Y, "abnormal", "normal")}, "unclear whether .* abnormal or of normal"),
        ({"y": np.array(["a", "b", "c", "d"])[FOLD]}, "one column of fractions"),
        (
            {"y": pd.Categorical.from_codes(Y, ["low", "high"], True), "predictions": np.c_[1 - P, P]},
            "ordered",
        ),
        ({"y": pd.Series(Y), "predictions": pd.Series(P)[::-1]}, "in another order"),
        ({"fold": FOLD[1:]}, "fold needs one value for each"),
        ({"fold": np.where(ROW == 5, np.nan, FOLD)}, "fold has no value in line 5"),
        ({"fold": np.full(40, -1)}, "No row is in a fold"),
        ({"fold": PAIRS[:3]}, "Row 30 has a prediction, but these folds do not test it"),
        ({"fold": PAIRS, "predictions": [P[:10]] * 3}, "4 fits, but predictions has 3"),
        ({"fold": PAIRS, "predictions": [P[:10]] * 3 + [P[:9]]}, "Fit 3 has 10 test rows, but 9"),
        ({"fold": PAIRS * 2}, "2 repeats, but the predictions 1"),
        ({"cv": PAIRS, "fold": ROW % 4}, "come from other splits"),
        ({"cv": 4}, "cv must be"),
        ({"threshold": "f1"}, "would flatter"),
        ({"threshold": 0.3, "predictions": Y}, "needs probabilities"),
        ({"metrics": "roc_auc", "predictions": Y}, "needs"),
        ({"score_by": "group"}, "needs groups"),
    ],
)
def test_what_would_give_a_false_score_is_refused(changes, message):
    with pytest.raises(fw.InputError, match=message):
        fw.from_predictions(**{"y": Y, "predictions": P, "fold": FOLD} | changes)
