"""Scores by group, thresholds, the last known value and the table for a paper."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics as sk
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.linear_model import LinearRegression, LogisticRegression, RidgeClassifier
from sklearn.model_selection import GroupKFold
from sklearn.multiclass import OutputCodeClassifier
from sklearn.naive_bayes import GaussianNB

import foldwise as fw
from foldwise.reporting import paper
from foldwise.stats import Estimate

pytestmark = pytest.mark.usefixtures("no_drawing_unless_asked")


@pytest.fixture
def no_drawing_unless_asked(request):
    if "report" not in request.node.name:
        request.getfixturevalue("no_drawing")


class Echo(ClassifierMixin, BaseEstimator):
    """Gives its first columns as the probabilities, so that the right threshold can be worked out."""

    def fit(self, X, y):
        self.classes_, self.width_ = np.unique(y), y.shape[1] if y.ndim == 2 else None
        return self

    def predict_proba(self, X):
        return X[:, : self.width_] if self.width_ else np.c_[1 - X[:, 0], X[:, 0]]

    def predict(self, X):
        chances = self.predict_proba(X)
        return (chances > 0.5).astype(int) if self.width_ else self.classes_[chances.argmax(axis=1)]


def run(model, X, y, **options):
    return fw.cross_validate(model, X, y, **{"cv": 3, "n_jobs": 1, "preprocess": None} | options)


@pytest.fixture
def patients():
    """40 patients of 1 to 7 rows, in no order. The first column is a timid probability of being ill."""
    rng = np.random.default_rng(0)
    who = rng.permutation(np.arange(40).repeat(rng.integers(1, 8, 40)))
    ill = (who % 3 == 0).astype(int)
    chance = 1 / (1 + np.exp(1.5 - 1.5 * ill - rng.normal(size=len(who))))
    return np.c_[chance, rng.normal(size=len(who))], ill, np.array([f"p{each:02}" for each in who])


def test_groups_score_as_rows_that_hold_their_means(patients):
    X, y, who = patients
    weights = np.random.default_rng(0).uniform(0.5, 2, len(y))
    metrics = ["accuracy", "sensitivity", "specificity", "roc_auc", "log_loss", "f1_weighted"]
    result = run(Echo(), X, y, groups=who, score_by="group", repeats=2, metrics=metrics)
    means = pd.DataFrame(X).assign(y=y).groupby(who).mean()
    folds = [[means.index.get_indexer(np.unique(who[side])) for side in fold] for fold in result.folds]
    expected = run(Echo(), means[[0, 1]].to_numpy(), means.y.astype(int), cv=folds, metrics=metrics)
    pd.testing.assert_frame_equal(result.scores, expected.scores)
    by_size = ["accuracy", "roc_auc", "log_loss"]
    sizes = result.predictions.groupby(["repeat", "fold"]).size()
    np.testing.assert_allclose(
        result.summary.estimate[by_size], np.average(expected.scores[by_size], axis=0, weights=sizes)
    )
    pooled = ["sensitivity", "specificity"]
    pd.testing.assert_frame_equal(result.summary.loc[pooled], expected.summary.loc[pooled], atol=0.02)
    assert len(result.predictions) == 80
    assert len(result.row_predictions) == 2 * len(y)
    np.testing.assert_allclose(result.predictions.proba_1, means[0][result.predictions.group])

    weighted = run(LogisticRegression(), X, y, groups=who, score_by="group", sample_weight=weights)
    rows, groups = weighted.row_predictions, weighted.predictions.set_index("group").sort_index()
    sums = pd.DataFrame({"top": rows.proba_1 * weights, "bottom": weights}).groupby(who).mean()
    np.testing.assert_allclose(groups.proba_1, sums.top / sums.bottom)
    expected = sk.balanced_accuracy_score(groups.y_true, groups.y_pred, sample_weight=sums.bottom)
    assert weighted.summary.estimate["balanced_accuracy"] == pytest.approx(expected)


def test_each_group_counts_once_however_few_a_fold_holds():
    who = np.arange(40).repeat([300, 250] + [6] * 38)
    ill = who % 2
    chance = np.where(ill == (who >= 2), 0.8, 0.2)  # Only the two large groups are wrong.
    X = np.c_[chance, np.arange(len(who))]
    options = {"groups": who, "score_by": "group", "metrics": ["accuracy", "brier"]}
    uneven = run(Echo(), X, ill, cv=GroupKFold(5), **options)
    assert uneven.predictions.groupby("fold").size().min() == 1
    np.testing.assert_allclose(uneven.summary.estimate, [38 / 40, (38 * 0.04 + 2 * 0.64) / 40])
    assert uneven.summary.low["accuracy"] > 0.7


@pytest.mark.parametrize("score_by", ["row", "group"])
def test_a_users_recall_rests_on_the_ill_patients_as_the_built_in_does(score_by):
    def found(y_true, y_pred):
        return np.mean(y_pred[y_true == 1] == 1)

    def right(y_true, y_pred):
        return np.mean(y_true == y_pred)

    who = np.arange(40).repeat(10)
    ill = (who < 6).astype(int)
    X, metrics = np.c_[0.1 + 0.8 * ill, np.arange(400)], ["recall", found, right]
    lows = run(Echo(), X, ill, groups=who, score_by=score_by, metrics=metrics).summary.low
    np.testing.assert_allclose(lows, 0.025 ** (1 / np.array([6, 6, 40])))


def test_a_groups_quantity_is_its_mean(patients):
    X, _, who = patients
    y = X[:, 0] + np.random.default_rng(1).normal(size=len(X))
    result = run(LinearRegression(), X, y, groups=who, score_by="group")
    means = result.row_predictions.groupby(who)[["y_true", "y_pred"]].mean()
    np.testing.assert_allclose(result.predictions.set_index("group").sort_index()[means.columns], means)
    assert result.summary.estimate["r2"] == pytest.approx(sk.r2_score(means.y_true, means.y_pred))
    assert "mean target" in result.methods


def test_rows_vote_without_confidence_and_decision_values_are_averaged(patients):
    X, y, who = patients
    options = {"groups": who, "score_by": "group"}
    voted = run(OutputCodeClassifier(GaussianNB(), code_size=4), X, y, **options)
    shares = voted.row_predictions.groupby(who).y_pred.mean()
    assert shares.between(0.1, 0.9).any()
    np.testing.assert_array_equal(voted.predictions.y_pred, shares[voted.predictions.group] > 0.5)
    ranked = run(RidgeClassifier(), X, y, **options)
    means = ranked.row_predictions.groupby(who).score_1.mean()
    np.testing.assert_array_equal(ranked.predictions.y_pred, means[ranked.predictions.group] > 0)


def test_groups_that_copies_join_are_scored_apart_and_resampled_together(patients):
    X, y, who = patients
    twins = np.r_[X, X], np.r_[y, y]
    result = run(Echo(), *twins, groups=np.r_[who, np.char.add(who, "b")], score_by="group")
    assert len(result.predictions) == 80
    assert result.out_of_fold.n_units == 40


def test_a_group_is_scored_in_each_period_that_tests_it():
    rng, time = np.random.default_rng(0), np.arange(80)
    y = rng.normal(size=80)
    result = run(
        LinearRegression(), rng.normal(size=(80, 2)), y, groups=time // 7, time=time, score_by="group"
    )
    lines = result.predictions.query("group == 5")
    assert lines.fold.tolist() == [0, 1]
    np.testing.assert_allclose(lines.y_true, [y[35:40].mean(), y[40:42].mean()])
    starts = np.union1d([20, 40, 60], np.arange(21, 80, 7))
    errors = np.abs(result.predictions.y_true - y[starts - 1])
    assert result.summary.last_value["mae"] == pytest.approx(errors.mean())


def test_scoring_by_group_is_refused_where_it_has_no_meaning(patients):
    X, y, who = patients
    with pytest.raises(fw.InputError, match="needs groups"):
        run(Echo(), X, y, score_by="group")
    with pytest.raises(fw.InputError, match=r"rows of group p\d\d disagree"):
        run(Echo(), X, np.roll(y, 1), groups=who, score_by="group")
    with pytest.raises(fw.InputError, match="score_by must be one of row, group"):
        run(Echo(), X, y, groups=who, score_by="patient")
    own, others = np.flatnonzero(who == who[0]), np.flatnonzero(who != who[0])
    with pytest.raises(fw.InputError, match="different parts of one group"):
        run(
            LinearRegression(),
            X,
            X[:, 1] ** 2,
            groups=who,
            score_by="group",
            cv=[(others, own), (others, own[:1])],
        )


def test_stored_fits_are_scored_anew_by_group_and_compared_so(patients, tmp_path):
    X, y, who = patients
    by_row = run(Echo(), X, y, groups=who, threshold=0.3, out=tmp_path)
    written = (tmp_path / "fits" / "000000.record").stat().st_mtime_ns
    by_group = run(Echo(), X, y, groups=who, threshold=0.3, score_by="group", out=tmp_path)
    assert (tmp_path / "fits" / "000000.record").stat().st_mtime_ns == written
    pd.testing.assert_frame_equal(fw.load(tmp_path).predictions, by_group.predictions)
    assert len(pd.read_csv(tmp_path / "row_predictions.csv")) == len(y)
    np.testing.assert_array_equal(by_group.predictions.y_pred, by_group.predictions.proba_1 >= 0.3)

    comparison = fw.compare({"rows": by_row, "groups": tmp_path})
    assert comparison.summary.estimate.tolist() == [by_group.summary.estimate.iloc[0]] * 2
    assert by_row.summary.estimate.iloc[0] != by_group.summary.estimate.iloc[0]
    assert "For rows, each group's predictions are averaged" in comparison.methods
    with pytest.raises(fw.InputError, match=r"threshold \(0.3 there, 0.4 here\)"):
        run(Echo(), X, y, groups=who, threshold=0.4, out=tmp_path)


def test_a_learning_curve_scores_groups_at_their_thresholds(patients):
    X, y, who = patients
    options = {"groups": who, "score_by": "group", "threshold": "f1", "metrics": "f1", "cv": 3, "n_jobs": 1}
    curve = fw.learning_curve(GaussianNB(), X, y, shares=(0.5, 1), **options)
    assert curve.table.estimate[1] == fw.cross_validate(GaussianNB(), X, y, **options).summary.estimate["f1"]


def test_the_report_shows_groups_and_thresholds(patients, tmp_path):
    X, y, who = patients
    result = run(Echo(), X, y, groups=who, score_by="group", threshold="f1")
    assert result.table("confusion").to_numpy().sum() == result.table("classes").groups.sum() == 40
    assert result.table("split").test_groups.sum() == 40
    wrong = result.predictions.query("y_true != y_pred").group
    assert set(result.table("mistakes").group) == set(wrong)
    assert result.table("thresholds").threshold.tolist() == result.thresholds.threshold.tolist()
    page = result.report(tmp_path / "report.html").read_text()
    assert "Threshold of each fit" in page
    assert "The scores are of 40 groups" in page


def cost(y_true, y_pred):
    return np.mean(5 * (y_true > y_pred) + (y_true < y_pred))


@pytest.mark.parametrize("score_by", ["row", "group"])
@pytest.mark.parametrize(
    ("name", "gain", "positive"),
    [
        ("f1", sk.f1_score, 1),
        ("f1", lambda *both: sk.f1_score(*both, pos_label=0), 0),
        ("cohen_kappa", sk.cohen_kappa_score, 1),
        ("cost", lambda *both: -cost(*both), 1),
    ],
)
def test_no_threshold_does_better_on_the_training_rows(patients, name, gain, positive, score_by):
    X, y, who = patients
    metrics = [fw.metric(cost, needs="predictions")]
    options = {"threshold": name, "score_by": score_by, "positive": positive, "metrics": metrics}
    result = run(Echo(), X, y, groups=who, cv=0.5, **options)
    train = result.folds[0][0]
    seen = pd.DataFrame({"chance": X[train, 0] if positive else 1 - X[train, 0], "y": y[train]})
    chance, truth = (seen.groupby(who[train]).mean() if score_by == "group" else seen).to_numpy().T

    def gain_at(threshold):
        return gain(truth, np.where(chance >= threshold, positive, 1 - positive))

    assert gain_at(result.threshold) == pytest.approx(max(map(gain_at, chance)))


def test_new_groups_are_predicted_as_tested_ones_were(patients):
    X, y, who = patients
    frame = pd.DataFrame(X, columns=["a", "b"]).assign(who=who)
    result = run(GaussianNB(), frame, y, groups="who", cv=0.5, score_by="group", threshold=0.3)
    table = result.predict_table(frame, groups="who").loc[result.predictions.group]
    np.testing.assert_allclose(table.proba_1, result.predictions.proba_1)
    np.testing.assert_array_equal(table.prediction, result.predictions.y_pred)
    for groups, message in (who[1:], "one value for each"), (np.where(y, who, None), "no value in row"):
        with pytest.raises(fw.InputError, match=message):
            result.predict_table(frame, groups=groups)


def test_each_label_gets_its_own_threshold():
    rng = np.random.default_rng(0)
    X = rng.random((120, 2))
    y = (X > [0.2, 0.8]).astype(int)
    result = run(Echo(), X, y, threshold="balanced_accuracy", refit=True)
    np.testing.assert_allclose(result.thresholds.iloc[:, 2:], [[0.2, 0.8]] * 3, atol=0.04)
    np.testing.assert_array_equal(result.predict(X), y)


@pytest.mark.parametrize("refit", [False, True])
def test_predict_decides_at_the_refits_threshold_or_the_mean(patients, refit, tmp_path):
    X, y, _ = patients
    labels = np.array(["well", "ill"])[y]
    result = run(GaussianNB(), X, labels, threshold="balanced_accuracy", refit=refit, out=tmp_path)
    assert (result.threshold == pytest.approx(result.thresholds.threshold.mean())) != refit
    chances = result.predict_proba(X)[:, result.labels.tolist().index("ill")]
    expected = np.where(chances >= result.threshold, "ill", "well")
    assert ((chances > 0.5) != (expected == "ill")).any()
    resumed = run(GaussianNB(), X, labels, threshold="balanced_accuracy", refit=refit, out=tmp_path)
    assert resumed.threshold == result.threshold
    for each in result, fw.load(tmp_path, trust=True):
        np.testing.assert_array_equal(each.predict(X), expected)
        np.testing.assert_array_equal(each.predict_table(X).prediction, expected)
    json.dumps(result.to_dict(), allow_nan=False)


@pytest.mark.parametrize("kind", ["groups", "time"])
def test_inner_splits_obey_groups_and_time_and_never_see_the_test_rows(kind):
    seen, rows = [], np.arange(90)

    class Spy(Echo):
        def fit(self, X, y):
            self.rows_ = X[:, 1]
            return super().fit(X, y)

        def predict_proba(self, X):
            seen.append((self.rows_, X[:, 1]))
            return super().predict_proba(X)

    X = np.c_[np.random.default_rng(0).random(90), rows]
    options = {"groups": rows // 3} if kind == "groups" else {"time": rows, "gap": 2}
    result = run(Spy(), X, rows % 2, cv=0.3, threshold="f1", **options)
    test = result.folds[0][1]
    inner = [(train, tested) for train, tested in seen if len(train) < len(result.folds[0][0])]
    assert inner
    for train, tested in inner:
        assert not np.isin(np.r_[train, tested], test).any()
        assert (
            not np.isin(train // 3, tested // 3).any() if kind == "groups" else train.max() < tested.min() - 2
        )


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"threshold": 1}, "between 0 and 1"),
        ({"threshold": True}, "between 0 and 1"),
        ({"threshold": "roc_auc"}, "No threshold changes roc_auc"),
        ({"threshold": "sensitivity"}, "only one kind of error"),
        ({"threshold": "specificity"}, "only one kind of error"),
        ({"threshold": "precision"}, "only one kind of error"),
        ({"threshold": "f2"}, "no metric 'f2'"),
        ({"y": np.arange(30) % 3}, "parts two classes"),
        ({"y": np.sqrt(np.arange(30)), "model": LinearRegression()}, "parts two classes"),
        ({"model": RidgeClassifier()}, "needs probabilities"),
        ({"y": np.arange(30) % 15 == 0, "cv": 2}, "too few rows, groups or times of some class"),
        (
            {
                "y": np.eye(2, dtype=int)[np.arange(30) % 2] | (np.arange(30) < 9)[:, None],
                "threshold": "f1_micro",
            },
            "own threshold",
        ),
    ],
)
def test_a_threshold_is_refused_where_it_has_no_meaning(changes, message):
    given = {"model": Echo(), "X": np.random.default_rng(0).random((30, 2)), "y": np.arange(30) % 2}
    with pytest.raises(fw.InputError, match=message):
        run(**given | {"threshold": "f1"} | changes)


@pytest.mark.parametrize("gap", [0, 3])
@pytest.mark.parametrize("has_groups", [False, True])
def test_the_last_value_is_the_latest_known_before_the_gap(gap, has_groups, tmp_path):
    rng = np.random.default_rng(gap)
    time = rng.permutation(np.arange(60).repeat(2))
    groups, y = (time + rng.integers(4, size=120)) // 8, time / 5 + rng.normal(size=120)
    options = {"time": time * 10, "gap": gap, "groups": groups if has_groups else None}
    result = run(LinearRegression(), rng.normal(size=(120, 2)), y, out=tmp_path, **options)

    def last_known(row):
        known = time < time[row] - gap
        if has_groups and (own := known & (groups == groups[row])).any():
            known = own
        return y[known & (time == time[known].max())].mean()

    rows = result.predictions.row
    expected = sk.r2_score(y[rows], list(map(last_known, rows)))
    assert fw.load(tmp_path).summary.last_value["r2"] == pytest.approx(expected)
    assert fw.compare([result, result], "r2").summary.last_value.tolist() == pytest.approx([expected] * 2)
    for text in str(result), result._repr_html_(), result.methods:
        assert "last value" in text
        assert f"{expected:.2f}" in text or f"{expected:.3f}" in text
    assert "does not beat it on R²" in " ".join(str(result).split())


def test_the_last_class_has_no_probabilities():
    time = np.arange(80)
    result = run(GaussianNB(), np.random.default_rng(0).random((80, 2)), time // 5 % 2, time=time)
    assert result.summary.last_value["accuracy"] == pytest.approx(0.8)
    assert result.summary.last_value[["roc_auc", "log_loss"]].isna().all()


def test_kappa_follows_an_ordered_category_and_scorers_agree(blobs):
    X, codes = blobs
    grades = ["low", "medium", "high"]
    metrics = {
        "kappa": "quadratic_kappa",
        "object": sk.make_scorer(sk.cohen_kappa_score, weights="quadratic"),
        "name": "jaccard_macro",
    }
    result = run(GaussianNB(), X, pd.Categorical.from_codes(codes, grades, ordered=True), metrics=metrics)
    both = result.predictions.y_true, result.predictions.y_pred
    kappa = sk.cohen_kappa_score(*both, labels=grades, weights="quadratic")
    assert kappa != pytest.approx(sk.cohen_kappa_score(*both, weights="quadratic"))
    expected = [kappa, kappa, sk.jaccard_score(*both, average="macro")]
    np.testing.assert_allclose(result.summary.estimate, expected)


def test_sensitivity_and_specificity_trade_places_with_the_positive_class(patients):
    X, y, _ = patients
    one, zero = (run(Echo(), X, y, metrics=["sensitivity", "specificity"], positive=each) for each in (1, 0))
    assert one.summary.estimate["specificity"] == pytest.approx(np.mean(X[y == 0, 0] < 0.5))
    figures = ["estimate", "low", "high"]
    np.testing.assert_allclose(one.summary[figures], zero.summary[figures][::-1])


def test_the_table_has_every_model_and_metric_with_names_as_text(patients):
    X, y, _ = patients
    first = run(Echo(), X, y, metrics={"accuracy": "accuracy", "50%_loss": "log_loss"})
    second = run(RidgeClassifier(), X, y, cv=first, metrics=["mcc"])
    comparison = fw.compare({"a|b <i>": first, "[x] \\input{y} & z\n": second})
    table = comparison.table
    assert table.columns.tolist() == ["accuracy", "50%_loss", "mcc"]
    assert table.iloc[0, 0] == "{:.3f} ({:.3f} to {:.3f})".format(*first.summary.loc["accuracy"])
    assert table.iloc[1, 2].startswith(f"{second.summary.estimate['mcc']:.3f} (")
    assert table.iloc[1, 1] == "-"
    markdown, latex = comparison.to_markdown().splitlines(), comparison.to_latex().splitlines()
    assert markdown[0] == r"| Model | accuracy | 50%\_loss | MCC |"
    assert markdown[2] == rf"| a\|b \<i\> | {' | '.join(table.iloc[0])} |"
    assert latex[2] == r"Model & accuracy & 50\%\_loss & MCC \\"
    assert latex[5].startswith(r"{[}x{]} \textbackslash{}input\{y\} \& z\textbackslash{}n & 0.")


def test_latex_spells_out_greek_and_keeps_hyphens_apart():
    table = pd.DataFrame({"mae": ["1"]}, ["λ≥1 Δ ω a---b"])
    assert r"$\lambda$$\geq$1 $\Delta$ $\omega$ a-{}-{}-b & 1" in paper.latex(table)


def test_a_cell_says_when_there_is_no_interval():
    assert paper.cell(Estimate(0.5, np.nan, np.nan, 0, np.zeros(1))) == "0.500 (no interval)"


def test_a_difference_without_an_interval_is_left_open(patients, tmp_path):
    X, y, _ = patients
    comparison = fw.compare({"a": run(Echo(), X, y), "b": run(GaussianNB(), X, y)})
    comparison.pairs[["low", "high", "p_value", "worse", "tie", "better"]] = np.nan
    assert "cannot tell" in comparison.verdict
    assert "no interval holds" in comparison.verdict
    assert "nan" not in str(comparison)
    assert "t test" not in comparison.methods
    assert comparison.report(tmp_path / "page.html").exists()


def test_kappa_refuses_words_without_an_order(blobs):
    X, codes = blobs
    grades = np.array(["mild", "moderate", "severe"])
    with pytest.raises(fw.InputError, match="classes in order"):
        run(GaussianNB(), X, grades[codes], metrics="quadratic_kappa")
    ordered, numbered = (
        run(GaussianNB(), X, y, metrics="quadratic_kappa")
        for y in (pd.Categorical(grades[codes], ordered=True), codes)
    )
    pd.testing.assert_frame_equal(ordered.summary, numbered.summary)


def test_a_search_scores_groups_at_the_thresholds_of_its_picks(patients, tmp_path):
    X, y, who = patients
    options = {"groups": who, "score_by": "group", "threshold": "f1", "cv": 3, "n_jobs": 1}
    values = [1e-9, 10.0]
    found = fw.search(GaussianNB(), {"var_smoothing": values}, X, y, nested=True, out=tmp_path, **options)
    plain = [fw.cross_validate(GaussianNB(var_smoothing=each), X, y, **options) for each in values]
    picks = enumerate(found.selection.picks)
    expected = pd.concat(plain[pick].predictions.query(f"fold == {fold}") for fold, pick in picks)
    loaded = fw.load(tmp_path)
    pd.testing.assert_frame_equal(loaded.predictions, expected.sort_index())
    assert loaded.threshold == found.threshold != 0.5
    comparison = fw.compare({"search": loaded, "plain": plain[0]})
    assert comparison.summary.estimate["search"] == found.summary.estimate.iloc[0]
    assert "on new groups" in " ".join(str(found).split())


def test_a_search_in_time_shows_the_last_value(slope):
    X, y = slope
    options = {"time": np.arange(150), "cv": 3, "n_jobs": 1}
    found = fw.search(LinearRegression(), {"positive": [False, True]}, X, y, **options)
    plain = fw.cross_validate(LinearRegression(), X, y, **options)
    pd.testing.assert_series_equal(found.summary.last_value, plain.summary.last_value)
    assert "last value" in str(found)
