"""Metric names, scorers and functions: each gets what it is written for, and agrees with a direct call."""

import functools
from dataclasses import astuple, replace
from functools import partial
from math import inf

import numpy as np
import pytest
from scipy.stats import pearsonr
from sklearn import metrics as sk
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from stats.examples import chosen, in_order, simulated

from foldwise.data.task import TASKS
from foldwise.errors import InputError
from foldwise.metrics.builtin import BUILT_IN
from foldwise.metrics.custom import Calls, metric
from foldwise.metrics.resolution import default_metrics
from foldwise.stats import estimate, score

pytestmark = pytest.mark.filterwarnings("ignore:::sklearn")


def classes(labels, positive=1, **options):
    oof = simulated("binary" if len(labels) == 2 else "multiclass", folds=1, **options)
    return replace(oof, labels=np.array(labels), positive=positive)


BINARY, FRAUD, AMOUNTS = classes([0, 1]), classes(["fraud", "legit"], 0), simulated("one target", folds=1)
GRADES = classes(["none", "low", "medium", "high"])


def error_rate(y_true, y_pred):
    return np.mean(y_true != y_pred)


def cross_entropy(y_true, y_pred):
    clipped = np.clip(y_pred, 1e-7, 1 - 1e-7)
    return -np.mean(y_true * np.log(clipped) + (1 - y_true) * np.log(1 - clipped))


def wrapped(function):
    return functools.wraps(function)(lambda a, b: function(a, b))


def test_defaults_suit_the_task_and_the_model():
    def names(task, has_confidence=True, is_probability=True):
        found = default_metrics(TASKS[task], has_confidence=has_confidence, is_probability=is_probability)
        return [each.name for each in found]

    assert names("classification") == ["accuracy", "balanced_accuracy", "f1", "roc_auc", "log_loss"]
    assert names("multilabel", is_probability=False) == ["accuracy", "f1", "roc_auc"]
    assert names("multilabel", False, False) == ["accuracy", "f1"]
    assert names("regression", False, False) == ["r2", "mae", "rmse"]


def test_metrics_are_named_by_their_function_or_key():
    wanted = [partial(sk.fbeta_score, beta=2), {"wrong": error_rate}, sk.get_scorer("neg_log_loss")]
    assert [chosen(each, BINARY).name for each in wanted] == ["fbeta_score", "wrong", "neg_log_loss"]


class Running:
    total = 0

    def __call__(self, y_true, y_pred):
        self.total += np.sum(y_true != y_pred)
        return self.total


@pytest.mark.parametrize(
    ("wanted", "oof", "message"),
    [
        ("acuracy", BINARY, "Did you mean 'accuracy'"),
        ("AUC", BINARY, "Did you mean 'roc_auc'"),
        ("r2", BINARY, "does not suit classification"),
        ("neg_log_loss", AMOUNTS, "does not suit regression"),
        ("f1_macro", AMOUNTS, "failed when tried"),
        ("log_loss", replace(BINARY, is_probability=False), "needs probabilities"),
        (cross_entropy, replace(BINARY, confidence=None), "needs probabilities"),
        (sk.hinge_loss, BINARY, "needs decision values"),
        (["f1", "f1"], BINARY, "Two metrics are named 'f1'"),
        ([], BINARY, "No metrics"),
        (3, BINARY, "a scorer or a function"),
        (sk.f1_score, GRADES, "'f1_score' failed.*average"),
        (sk.confusion_matrix, BINARY, "one number"),
        (lambda estimator, X, y: 0, BINARY, "without the estimator"),
        (lambda y, p: np.mean(p - y), AMOUNTS, "higher_is_better"),
        (lambda y, p: np.polyfit(y, p, 1)[0], AMOUNTS, "higher_is_better"),
        (lambda y, p: np.mean(p == 1), BINARY, "higher_is_better"),
        (lambda y, p: np.mean(((y == "legit") - p) ** 2), FRAUD, "higher_is_better"),
        (lambda y, p: np.abs(y - p).mean(), BINARY, "needs="),
        (lambda y, p: 2 * (y * p).sum() / (y + p).sum(), BINARY, "needs="),
        (lambda y, p: np.corrcoef(y, p)[0, 1], BINARY, "needs="),
        (error_rate, classes([0, 1], weighted=True), "ignore the sample weights"),
        (lambda y, p, **_: error_rate(y, p), classes([0, 1], weighted=True), "ignore the sample weights"),
        (metric(Running(), higher_is_better=False), BINARY, "keeps state"),
    ],
)
def test_what_is_unclear_is_refused(wanted, oof, message):
    with pytest.raises(InputError, match=message):
        chosen(wanted, oof)


@pytest.mark.parametrize(
    ("function", "oof", "higher", "limits"),
    [
        (sk.mean_poisson_deviance, AMOUNTS, False, (0, inf)),
        (partial(sk.mean_pinball_loss, alpha=0.9), AMOUNTS, False, (0, inf)),
        (sk.mean_poisson_deviance, replace(AMOUNTS, truth=np.arange(60.0)[:, None] % 3), False, (0, inf)),
        (sk.median_absolute_error, AMOUNTS, False, (0, inf)),
        (sk.explained_variance_score, AMOUNTS, True, (-inf, 1)),
        (lambda y, p: -np.abs(y - p).max(), AMOUNTS, True, (-inf, 0)),
        (lambda y, p: abs(np.mean(y - p)), AMOUNTS, False, (0, inf)),
        (lambda y, p: pearsonr(y, p)[0], AMOUNTS, True, (-1, 1)),
        (metric(lambda y, p: 100 * np.mean(abs(y - p) < 1), name="a_loss"), AMOUNTS, True, (0, 100)),
        (error_rate, GRADES, False, (0, 1)),
        (sk.top_k_accuracy_score, GRADES, True, (0, 1)),
        (partial(sk.fbeta_score, beta=2), FRAUD, True, (0, 1)),
        (cross_entropy, BINARY, False, (0, inf)),
        (sk.hamming_loss, simulated("multilabel"), False, (0, 1)),
        (sk.make_scorer(sk.mean_squared_error), AMOUNTS, False, (0, inf)),
    ],
)
def test_direction_and_range_come_from_trying_the_function(function, oof, higher, limits):
    found = chosen(function, oof)
    assert (found.higher_is_better, found.range) == (higher, limits)


@pytest.mark.parametrize(
    ("function", "oof", "name"),
    [
        (lambda y_true, y_pred: sk.log_loss(y_true, y_pred), BINARY, "log_loss"),
        (cross_entropy, BINARY, "log_loss"),
        (cross_entropy, FRAUD, "log_loss"),
        (wrapped(sk.log_loss), FRAUD, "log_loss"),
        (wrapped(sk.f1_score), FRAUD, "f1"),
        (lambda y, p: sk.log_loss(y, p), GRADES, "log_loss"),
        (lambda y, p: -np.log(p[np.arange(len(y)), y]).mean(), classes([1, 2, 3, 4]), "log_loss"),
        (lambda y, p: np.mean((y - p) ** 2), classes([0, 1], 0), "brier"),
        (lambda y, p: np.mean(((y == 0) - p) ** 2), classes([0, 1], 0), "brier"),
        (lambda y, p: np.mean(((y == "fraud") - p) ** 2), FRAUD, "brier"),
        (metric(lambda y, p: np.mean(((y == "legit") - p) ** 2), higher_is_better=False), FRAUD, "brier"),
        (lambda y, p: sk.roc_auc_score(y, p), FRAUD, "roc_auc"),
        (lambda y, p: sk.roc_auc_score(y, p), classes([1, 2], 0), "roc_auc"),
        (lambda y, p: sk.roc_auc_score(y, p), replace(BINARY, is_probability=False), "roc_auc"),
        (lambda y, p: sk.roc_auc_score(y, p[:, 1]), FRAUD, "roc_auc"),
        (lambda y, p: sk.roc_auc_score(y, p, multi_class="ovr"), GRADES, "roc_auc"),
        (lambda y, p: sk.average_precision_score(y, p), FRAUD, "average_precision"),
        (lambda y, p: np.mean(y == (p > 0.5)), replace(BINARY, confidence=None), "accuracy"),
        (lambda y, p: np.mean(p[y == "fraud"] == "fraud"), FRAUD, "recall"),
        (lambda y, p, **more: sk.recall_score(y, p, **more), classes([0, 1], weighted=True), "recall"),
        (lambda y, p: np.abs(y - p).mean(), simulated("targets"), "mae"),
    ],
)
def test_a_function_agrees_with_the_built_in_that_it_spells_out(function, oof, name):
    found = chosen(function, oof)
    assert found.higher_is_better == BUILT_IN[name].higher_is_better
    assert score(found, oof) == pytest.approx(score(BUILT_IN[name], oof))


@pytest.mark.parametrize("function", [sk.log_loss, sk.brier_score_loss, sk.roc_auc_score, sk.f1_score])
def test_scikit_learns_functions_become_built_ins(function):
    oof, name = classes(["a", "b"], 0, weighted=True), function.__name__.removesuffix("_score_loss")
    assert replace(chosen(function, oof), name="") == replace(BUILT_IN[name.removesuffix("_score")], name="")


@pytest.mark.parametrize("oof", [BINARY, FRAUD, classes([0, 1, 2, 3])])
def test_a_function_that_only_resembles_a_built_in_stays_itself(oof):
    """Kappa equals MCC wherever each class is predicted as often as it occurs."""
    found = score(chosen(sk.cohen_kappa_score, oof), oof)
    assert found == pytest.approx(sk.cohen_kappa_score(oof.actual, oof.predicted))


def test_functions_follow_the_runs_order_of_classes_unless_told_otherwise():
    def value(function, oof):
        return pytest.approx(score(chosen(function, oof), oof))

    kappa, partial_auc = (
        partial(sk.cohen_kappa_score, weights="quadratic"),
        partial(sk.roc_auc_score, max_fpr=0.2),
    )
    assert value(kappa, GRADES) == kappa(GRADES.actual, GRADES.predicted)
    assert value(partial_auc, FRAUD) == partial_auc(FRAUD.actual == 0, FRAUD.confidence[:, 0])
    assert value(lambda y, p: sk.f1_score(y, p > 0.3), BINARY) == sk.f1_score(
        BINARY.actual, BINARY.confidence[:, 1] > 0.3
    )
    legit = sk.make_scorer(sk.average_precision_score, response_method="predict_proba", pos_label="legit")
    assert value(legit, FRAUD) == sk.average_precision_score(FRAUD.actual, FRAUD.confidence[:, 1])


def first_recall(y, p):
    return sk.recall_score(y, p, average=None)[0]


def cost(y, p):
    counts = sk.confusion_matrix(y, p)
    return (np.triu(10 * counts, 1) + np.tril(counts, -1)).sum() / len(y)


@pytest.mark.parametrize("function", [first_recall, cost])
@pytest.mark.parametrize(
    "oof",
    [FRAUD, classes([1, 2], 0), classes([0, 1], 0), classes(["well", "ill"]), classes(list("abcd"))],
    ids=lambda oof: str(oof.labels),
)
def test_a_function_that_goes_by_places_gives_what_it_gives_on_the_users_labels(function, oof):
    right = function(oof.labels[oof.actual], oof.labels[oof.predicted])
    assert score(chosen(function, oof), oof) == pytest.approx(right)


@pytest.mark.parametrize(
    "function",
    [
        first_recall,
        cost,
        lambda y, p: sk.precision_score(y, p, average=None)[1:3].mean(),
        lambda y, p: sk.roc_auc_score(y, p, multi_class="ovr", average=None)[0],
    ],
)
def test_places_are_refused_where_the_classes_have_two_orders(function):
    with pytest.raises(InputError, match="Name the classes"):
        chosen(function, classes(["none", "some", "many", "all"]))


@pytest.mark.parametrize(
    ("function", "oof", "right"),
    [
        (
            lambda y, p: sk.recall_score(y, p, labels=GRADES.labels, average=None)[0],
            GRADES,
            first_recall(GRADES.actual, GRADES.predicted),
        ),
        (
            lambda y, p: sk.cohen_kappa_score(y, p, weights="linear"),
            GRADES,
            sk.cohen_kappa_score(GRADES.actual, GRADES.predicted, weights="linear"),
        ),
        (
            lambda y, p: np.mean((y == 1) & (p == 0)),
            FRAUD,
            np.mean((FRAUD.actual == 0) & (FRAUD.predicted == 1)),
        ),
    ],
)
def test_named_classes_grades_and_codes_are_clear(function, oof, right):
    assert score(chosen(function, oof), oof) == pytest.approx(right)


def replaying(oof):
    """An estimator that gives these predictions."""

    class Replay(RegressorMixin if oof.task.name == "regression" else ClassifierMixin, BaseEstimator):
        classes_ = np.arange(len(oof.labels))

        def predict(self, X):
            return oof.predicted.squeeze()

        def predict_proba(self, X):
            return oof.confidence

    return Replay()


@pytest.mark.parametrize(
    "oof", [BINARY, classes([0, 1, 2, 3]), AMOUNTS], ids=["binary", "classes", "amounts"]
)
def test_every_scorer_name_gives_scikit_learns_value(oof):
    tried = 0
    for name in sk.get_scorer_names():
        is_for_amounts = sk.get_scorer(name)._score_func.__module__.endswith("_regression")
        if name in BUILT_IN or is_for_amounts != (oof.task.name == "regression"):
            continue
        if oof.is_binary and name.endswith(("_micro", "_weighted", "_score")):
            continue
        try:
            right = sk.get_scorer(name)(replaying(oof), None, oof.actual.squeeze())
        except ValueError:
            continue
        found, tried = chosen(name, oof), tried + 1
        assert (found.name, found.higher_is_better, score(found, oof)) == (name, True, pytest.approx(right))
    assert tried >= 10


@pytest.mark.parametrize(("name", "loss"), [("neg_brier_score", "brier"), ("neg_mean_absolute_error", "mae")])
def test_a_negated_loss_mirrors_the_loss(name, loss):
    oof = simulated("binary" if loss == "brier" else "one target")
    value, low, high, baseline = astuple(estimate(BUILT_IN[loss], oof))[:4]
    assert astuple(estimate(chosen(name, oof), oof))[:4] == pytest.approx((-value, -high, -low, -baseline))


def test_a_function_is_pooled_over_folds_of_one_class():
    truth = np.arange(120) // 10 % 2
    oof = in_order(truth, np.where(np.arange(120) % 17, truth, 1 - truth), 12)
    found = estimate(chosen(sk.cohen_kappa_score, oof), oof)
    assert found.estimate == pytest.approx(sk.cohen_kappa_score(truth, oof.predicted))
    assert found.low < found.estimate < found.high <= 1


def test_a_pooled_function_allows_for_the_spread_over_fits():
    truth = np.arange(200) % 2
    oof = in_order(truth, np.where(np.arange(200) < 40, 1 - truth, truth), 5)
    found = estimate(chosen(error_rate, oof), oof)
    built_in = estimate(chosen("accuracy", oof), oof)
    assert (found.low, found.high) == pytest.approx((1 - built_in.high, 1 - built_in.low), abs=0.02)
    assert found.high > 0.7


def test_half_samples_find_the_sampling_error_of_rows_and_of_groups():
    oof = simulated("binary", n=400, folds=1)
    errors = chosen(error_rate, oof)
    found = estimate(errors, oof)
    expected = 1.96 * np.sqrt(found.estimate * (1 - found.estimate) / 400 * (1 + 1 / 4))
    assert (found.high - found.low) / 2 == pytest.approx(expected, rel=0.2)

    grouped = simulated("binary", n=400, folds=1, clusters=np.zeros(400, dtype=int))
    grouped.clusters[oof.rows[np.argsort(oof.actual == oof.predicted)]] = np.arange(400) // 20
    assert estimate(errors, grouped).high - found.estimate > 3 * expected


def test_a_range_bounds_the_interval_but_never_changes_the_score():
    perfect = simulated("binary", skill=99)
    found = estimate(chosen(error_rate, perfect), perfect)
    assert found.low == 0 < found.high
    too_narrow = chosen(metric(error_rate, range=(0, 0.01)), BINARY)
    assert estimate(too_narrow, BINARY).estimate == pytest.approx(error_rate(BINARY.actual, BINARY.predicted))


def test_what_the_first_format_read_from_names_is_tried_again():
    def stored(function, oof):
        scorer = partial(Calls, function, "old", "predictions", False)
        return chosen(
            replace(chosen(function, oof), scorer=scorer, higher_is_better=True, needs="predictions"), oof
        )

    assert not stored(sk.mean_poisson_deviance, AMOUNTS).higher_is_better
    assert stored(cross_entropy, BINARY).needs == "probabilities"
