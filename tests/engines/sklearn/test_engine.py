import numpy as np
import pandas as pd
import pytest
from sklearn import config_context
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_val_predict
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.semi_supervised import SelfTrainingClassifier
from sklearn.svm import SVC
from sklearn.utils.validation import has_fit_parameter

import foldwise as fw

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
TRAIN, TEST = np.arange(113), np.arange(113, 150)


def outputs(model, X):
    return model.predict_proba(X) if hasattr(model, "predict_proba") else model.predict(X)


@pytest.mark.parametrize("seed", range(60))
def test_a_translated_network_ends_with_the_weights_of_its_own_fit(blobs, seed):
    rng, (X, y) = np.random.default_rng(seed), blobs
    y = [y, y == 1, (X[:, :3] > 1).astype(int), X[:, 0] * X[:, 1] / 3, X[:, :2] * X[:, 2:4] / 3][seed % 5]
    weights = rng.uniform(0.5, 2, 150) if seed % 3 == 0 else None
    may_stop = weights is None and seed % 5 != 4
    model = (MLPClassifier if seed % 5 < 3 else MLPRegressor)(
        hidden_layer_sizes=rng.integers(2, 40, rng.integers(3)).tolist(),
        activation=rng.choice(["identity", "logistic", "tanh", "relu"]),
        solver=rng.choice(["sgd", "adam"]),
        alpha=rng.choice([0, 1e-4, 0.5]),
        batch_size=["auto", 16, 50][rng.integers(3)],
        learning_rate=rng.choice(["constant", "invscaling"]),
        learning_rate_init=0.01,
        power_t=0.2,
        momentum=rng.choice([0, 0.7]),
        nesterovs_momentum=bool(rng.integers(2)),
        beta_1=rng.choice([0.5, 0.9]),
        epsilon=rng.choice([1e-8, 1e-3]),
        max_iter=25,
        tol=0.02,
        n_iter_no_change=2 if may_stop else 25,
        shuffle=False,
        random_state=seed,
    )
    if weights is not None and not has_fit_parameter(model, "sample_weight"):
        pytest.skip("scikit-learn's networks take weights from 1.7 on")
    result = fw.cross_validate(model, X, y, cv=[(TRAIN, TEST)], sample_weight=weights, engine="compiled")
    own = clone(model).fit(*(each[TRAIN] for each in (X.astype(float), y, weights) if each is not None))
    translated = result.fold_model(0)
    assert len(result.history) == own.n_iter_
    for ours, theirs in zip(
        translated.coefs_ + translated.intercepts_, own.coefs_ + own.intercepts_, strict=True
    ):
        np.testing.assert_allclose(ours, theirs, atol=1e-4)
    np.testing.assert_allclose(outputs(translated, X), outputs(own, X), atol=2e-4)
    np.testing.assert_allclose(result.predict(X), own.predict(X), atol=2e-4)


def test_a_pipeline_that_ends_in_a_network_is_compiled(blobs):
    X, y = blobs
    frame = pd.DataFrame(X * 100, columns=list("abcde")).assign(kind=np.where(X[:, 0] > 1, "high", "low"))
    steps = make_column_transformer((OneHotEncoder(), ["kind"]), remainder=StandardScaler())
    model = make_pipeline(steps, MLPClassifier((8,), max_iter=30, shuffle=False, random_state=0))
    result = fw.cross_validate(model, frame, y, cv=3)
    expected = cross_val_predict(model, frame, y, cv=result.folds, method="predict_proba")
    assert result.engine == "compiled"
    np.testing.assert_allclose(result.predictions.filter(like="proba"), expected, atol=1e-4)
    test = result.folds[1][1]
    np.testing.assert_allclose(
        result.fold_model(1).predict_proba(frame.iloc[test]), expected[test], atol=1e-4
    )


class Tweaked(MLPClassifier):
    pass


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        (MLPClassifier(solver="lbfgs", max_iter=3), "its solver is lbfgs"),
        (MLPClassifier(solver="sgd", learning_rate="adaptive", max_iter=3), "adaptive"),
        (Tweaked(max_iter=3), "Tweaked is not one of"),
    ],
)
def test_other_networks_stay_in_scikit_learn(blobs, model, reason):
    result = fw.cross_validate(model, *blobs, cv=2, n_jobs=1)
    assert result.engine == "sklearn"
    assert reason in " ".join(str(result).split())
    with pytest.raises(fw.InputError, match=reason):
        fw.cross_validate(model, *blobs, engine="compiled")


@pytest.mark.parametrize(
    "model",
    [LogisticRegression(class_weight={"b": 5}), SVC(), RandomForestClassifier(5, random_state=0)],
    ids=str,
)
def test_estimators_predict_as_in_scikit_learns_own_loop(blobs, model):
    X, y = blobs[0], np.array(list("abc"))[blobs[1]]
    result = fw.cross_validate(model, X, y, cv=3, n_jobs=1)
    assert list(result.predictions.y_pred) == list(cross_val_predict(model, X, y, cv=result.folds))
    assert ("log_loss" in result.summary.index) == hasattr(model, "predict_proba")
    assert result.summary.estimate["roc_auc"] > 0.9
    assert not hasattr(model, "classes_")


def test_a_forest_gives_a_probability_for_each_label(blobs):
    X = blobs[0]
    result = fw.cross_validate(RandomForestClassifier(10), X, (X[:, :3] > 1).astype(int), cv=2, n_jobs=1)
    assert result.summary.estimate["roc_auc"] > 0.9


def test_a_pipeline_gets_raw_text():
    texts = [f"{'good' if row % 2 else 'bad'} film number {row}" for row in range(40)]
    model = make_pipeline(CountVectorizer(), LogisticRegression())
    result = fw.cross_validate(model, texts, np.arange(40) % 2, cv=2, n_jobs=1)
    assert list(result.predict(["good", "bad"])) == [1, 0]


def test_missing_values_reach_an_estimator_that_takes_them(blobs):
    X, y = blobs
    X[::9, 4] = np.nan
    assert (
        fw.cross_validate(HistGradientBoostingClassifier(max_iter=5), X, y, cv=2, n_jobs=1).summary.estimate[
            "accuracy"
        ]
        > 0.6
    )
    with pytest.raises(fw.InputError, match="NaN in row 0, column 4"):
        fw.cross_validate(LogisticRegression(), X, y)


def test_a_regressor_settles_that_whole_numbers_are_quantities(blobs):
    assert fw.cross_validate(Ridge(), *blobs, cv=2, n_jobs=1).task == "regression"
    assert fw.cross_validate(lambda: Ridge(), *blobs, cv=2, n_jobs=1).task == "regression"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"epochs": 3}, "epochs does not apply"),
        ({"task": "regression"}, "not a regressor"),
        ({"class_weight": "balanced"}, "cannot be trained with"),
    ],
)
def test_what_cannot_apply_is_refused(blobs, options, message):
    with pytest.raises(fw.InputError, match=message):
        fw.cross_validate(KNeighborsClassifier(), *blobs, **options)


def test_a_search_gets_the_groups_and_weights_of_its_training_rows(blobs):
    (X, y), groups, weights = blobs, np.arange(150) // 10, np.linspace(0.1, 2, 150)
    pipeline = make_pipeline(StandardScaler(), LogisticRegression())
    search = GridSearchCV(pipeline, {"logisticregression__C": [0.01, 1]}, cv=GroupKFold(3))
    with pytest.raises(fw.InputError, match="needs groups"):
        fw.cross_validate(search, X, y)
    result = fw.cross_validate(search, X, y, cv=2, groups=groups, sample_weight=weights, n_jobs=1)
    train, ours = result.folds[0][0], result.fold_model(0)
    search.fit(X[train], y[train], groups=groups[train], logisticregression__sample_weight=weights[train])
    np.testing.assert_allclose(ours.cv_results_["mean_test_score"], search.cv_results_["mean_test_score"])
    np.testing.assert_allclose(ours.predict_proba(X), search.predict_proba(X), atol=1e-5)


@pytest.mark.parametrize("classes", [3, 4])
def test_decision_values_of_pairs_of_classes_become_one_for_each_class(classes):
    y = np.arange(120) % classes
    X = np.random.default_rng(0).normal(size=(120, 4)) + 2.5 * np.eye(4)[y]

    def area(model):
        return fw.cross_validate(model, X, y, cv=2, n_jobs=1, metrics="roc_auc").summary.estimate.iloc[0]

    pairs, expected = SVC(decision_function_shape="ovo"), area(SVC())
    search = GridSearchCV(make_pipeline(SVC()), {"svc__decision_function_shape": ["ovo"]}, cv=2)
    assert area(pairs) == area(search) == expected > 0.9


@pytest.mark.parametrize("model", [LogisticRegression(), SVC()], ids=str)
@pytest.mark.parametrize(
    "names", [["low", "mid", "high"], pd.interval_range(0, 3), [2.5, 0.5, 1.5]], ids=type
)
def test_classes_in_any_order_and_of_any_type_keep_their_columns(blobs, model, names):
    X, y = blobs
    ours, plain = (
        fw.cross_validate(model, X, labels, cv=[(TRAIN, TEST)], metrics=["roc_auc", "accuracy"]).summary
        for labels in (pd.Series(pd.Categorical.from_codes(y, names, ordered=True)), y)
    )
    np.testing.assert_allclose(ours.estimate, plain.estimate, atol=2e-3)


def test_a_search_left_to_split_as_it_likes_obeys_groups_and_time(blobs):
    search, rows = make_pipeline(StandardScaler(), GridSearchCV(SVC(), {"C": [1]}, cv=3)), np.arange(150)
    for name, values in {"groups": rows % 25, "time": rows[::-1] // 2}.items():
        result = fw.cross_validate(search, *blobs, cv=2, n_jobs=1, **{name: values})
        splits, values = result.fold_model(1)[-1].cv, values[result.folds[1][0]]
        assert len(splits) == 3
        for train, test in splits:
            assert set(values[train]).isdisjoint(values[test])
            assert name == "groups" or values[train].max() < values[test].min()
    boosted = HistGradientBoostingClassifier(max_iter=2, early_stopping=True)
    assert "ignores groups" in str(
        fw.cross_validate(boosted, *blobs, cv=2, n_jobs=1, groups=rows % 25).run.metadata
    )


def test_weights_and_groups_follow_metadata_routing(blobs):
    (X, y), groups, weights = blobs, np.arange(150) // 10, np.linspace(0.1, 2, 150)
    with config_context(enable_metadata_routing=True):
        with pytest.raises(fw.InputError, match="set_fit_request"):
            fw.cross_validate(make_pipeline(LogisticRegression()), X, y, sample_weight=weights)
        asking = (
            LogisticRegression().set_fit_request(sample_weight=True).set_score_request(sample_weight=False)
        )
        model = make_pipeline(GridSearchCV(asking, {"max_iter": [100]}, cv=GroupKFold(2)))
        result = fw.cross_validate(model, X, y, cv=2, groups=groups, sample_weight=weights, n_jobs=1)
    train = result.folds[0][0]
    own = LogisticRegression().fit(X[train], y[train], weights[train])
    np.testing.assert_allclose(result.fold_model(0).predict_proba(X), own.predict_proba(X), atol=1e-5)


def test_unlabelled_rows_are_not_scored_as_a_class(blobs):
    with pytest.raises(fw.InputError, match="unlabelled"):
        fw.cross_validate(SelfTrainingClassifier(LogisticRegression()), blobs[0], blobs[1] - 1)


def test_soft_labels_are_learned_or_refused(blobs):
    X = blobs[0]
    soft = np.exp(X[:, :3] / 2) / np.exp(X[:, :3] / 2).sum(axis=1, keepdims=True)
    result = fw.cross_validate(LogisticRegression(tol=1e-6), X, soft, cv=2, n_jobs=1)
    np.testing.assert_allclose(result.predict_proba(X), soft, atol=0.04)
    with pytest.raises(fw.InputError, match="soft labels"):
        fw.cross_validate(KNeighborsClassifier(), X, soft)
