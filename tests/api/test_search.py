import json

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import Pipeline
from sklearn.svm import LinearSVC

import foldwise as fw
from foldwise.execution.trainer import Trainer

SGD = fw.MLP((8,), optimizer="sgd")
RATES = {"learning_rate": [1e-5, 0.2, 1e9]}


class Learner(ClassifierMixin, BaseEstimator):
    """Answers with the sign of one column, turned the way that suits the training rows."""

    def __init__(self, column=0):
        self.column = column

    def fit(self, X, y):
        self.classes_ = np.unique(y)
        self.agrees_ = np.mean((X[:, self.column] > 0) == (y == self.classes_[1])) > 0.5
        return self

    def predict(self, X):
        return self.classes_[((X[:, self.column] > 0) == self.agrees_).astype(int)]


@pytest.fixture
def trained(monkeypatch):
    """Every fit that is trained in this process."""
    fits, run = [], Trainer.run

    def recording(trainer, indices, watcher):
        fits.extend(trainer.plan.fit(index) for index in indices)
        return run(trainer, indices, watcher)

    monkeypatch.setattr(Trainer, "run", recording)
    return fits


def test_a_candidate_is_what_cross_validate_would_train_and_a_diverging_one_comes_last(blobs):
    found = fw.search(SGD, RATES | {"epochs": [2, 10]}, *blobs, cv=3)
    assert found.best_params == {"learning_rate": 0.2, "epochs": found.candidates.param_epochs.iloc[0]}
    model = fw.MLP((8,), optimizer="sgd", learning_rate=0.2)
    alone = fw.cross_validate(model, *blobs, cv=3, epochs=found.best_params["epochs"], refit=True)
    assert found.candidates.score.iloc[0] == alone.summary.estimate["accuracy"]
    np.testing.assert_array_equal(found.predict_proba(blobs[0]), alone.predict_proba(blobs[0]))
    assert found.candidates.param_learning_rate.tolist()[-2:] == [1e9, 1e9]
    assert found.candidates.error.iloc[-1].endswith("scale the features and targets.")
    assert any(f.code == "failed-candidate" and "learning_rate=1e+09" in f.message for f in found.findings)
    with pytest.raises(fw.DivergenceError, match="Every candidate failed"):
        fw.search(SGD, {"learning_rate": [1e9]}, *blobs, cv=3, epochs=2)


def test_scores_and_choice_agree_with_scikit_learn(slope):
    space = {"alpha": [1e3, 0.1, 30]}
    found = fw.search(Ridge(), space, *slope, cv=5, metrics="mae", n_jobs=1)
    reference = GridSearchCV(Ridge(), space, cv=found.folds, scoring="neg_mean_absolute_error").fit(*slope)
    assert found.best_params == reference.best_params_
    expected = -reference.cv_results_["mean_test_score"]
    np.testing.assert_allclose(found.candidates.score.sort_index(), expected, rtol=1e-4)
    np.testing.assert_allclose(found.predict(slope[0]), reference.predict(slope[0]), rtol=1e-5)


def test_nested_scores_agree_with_a_grid_search_inside_each_fold(blobs):
    X, y = blobs
    space = {"n_neighbors": [1, 3, 15, 60]}
    found = fw.search(KNeighborsClassifier(), space, X[:135], y[:135], cv=3, nested=True, n_jobs=1)
    plan, scores = found.run.metadata.plan, []
    for fit in map(plan.fit, range(3)):
        inner = plan.inner_folds(fit.train, fit.seed)
        best = GridSearchCV(KNeighborsClassifier(), space, cv=inner).fit(X, y).best_params_
        scores.append(
            KNeighborsClassifier(**best).fit(X[fit.train], y[fit.train]).score(X[fit.test], y[fit.test])
        )
    np.testing.assert_allclose(found.estimates["accuracy"].scores, scores)
    assert "nested cross-validation" in found.methods


@pytest.mark.parametrize("rule", ["groups", "time"])
def test_inner_splits_obey_groups_and_time(blobs, trained, rule):
    codes = np.arange(150) // 5
    found = fw.search(SGD, {"epochs": [1, 2]}, *blobs, cv=3, nested=True, refit=False, **{rule: codes})
    inner = [fit for fit in trained if fit.plan is not found.run.metadata.plan]
    assert len(inner) == 2 * 3 * (3 if rule == "groups" else 1)
    for fit in inner:
        assert {*fit.train, *fit.test} <= set(found.folds[fit.repeat][0])
        assert not set(codes[fit.train]) & set(codes[fit.test])
        assert rule == "groups" or codes[fit.train].max() < codes[fit.test].min()


def test_luck_is_neither_reported_nor_carried_into_a_comparison():
    """Each candidate learns from a column of its own, so what it finds by chance every fold confirms."""
    best, reported, covered = [], [], []
    for seed in range(12):
        X, y = np.random.default_rng(seed).normal(size=(200, 12)), np.arange(200) % 2
        found = fw.search(Learner(), {"column": range(12)}, X, y, cv=3, metrics="accuracy", n_jobs=1)
        estimate, low, high, _ = found.summary.iloc[0]
        best.append(found.candidates.score.iloc[0])
        reported.append(estimate)
        covered.append(low < 0.5 < high)
    assert np.mean(best) > 0.55
    assert np.mean(reported) == pytest.approx(0.5, abs=0.025)
    assert sum(covered) >= 11
    other = fw.cross_validate(Learner(), X, y, cv=found, n_jobs=1)
    assert fw.compare({"search": found, "other": other}).summary.estimate["search"] == estimate


@pytest.mark.parametrize(("cv", "choices"), [(5, 5), (10, 5), ("loo", 7)])
def test_folds_share_a_choice_only_from_rows_that_none_of_them_tests(blobs, trained, cv, choices):
    found = fw.search(Learner(), {"column": [0, 1]}, blobs[0], blobs[1] > 0, cv=cv, refit=False, n_jobs=1)
    inner = [fit for fit in trained if fit.plan is not found.run.metadata.plan]
    assert len(inner) == 2 * 3 * choices
    starts = sorted({fit.repeat for fit in inner})
    for fit in inner:
        end = [*starts, len(found.folds)][starts.index(fit.repeat) + 1]
        assert len(set(found.selection.picks[fit.repeat : end])) == 1
        for train, _ in found.folds[fit.repeat : end]:
            assert {*fit.train, *fit.test} <= set(train)


def test_a_search_is_compared_only_if_nested(blobs):
    def compare(epochs, **options):
        found = fw.search(SGD, {"epochs": epochs}, *blobs, cv=3, **options)
        other = fw.cross_validate(SGD, *blobs, cv=found, epochs=1)
        return fw.compare({"search": found, "other": other})

    with pytest.raises(fw.InputError, match="nested=True"):
        compare([1, 2], nested=False)
    assert compare([1], nested=False).pairs.difference[0] == 0


def test_a_search_scores_groups_with_each_folds_own_pick(blobs):
    groups = np.empty(150, int)
    groups[np.argsort(blobs[1], kind="stable")] = np.arange(150) // 5
    options = {"groups": groups, "score_by": "group", "cv": 3, "n_jobs": 1}
    found = fw.search(LogisticRegression(), {"C": [1e-9, 1]}, *blobs, **options, metrics="log_loss")
    alone = fw.cross_validate(LogisticRegression(), *blobs, **options, metrics="log_loss")
    assert len(found.predictions) == 30
    pd.testing.assert_frame_equal(found.summary, alone.summary)


def test_random_search_is_seeded_and_gives_a_builder_what_it_declares(blobs):
    seen = set()

    def build(input_shape, n_outputs, task, width, rate=0.1):
        seen.add((input_shape, n_outputs, task))
        return fw.MLP((width,), optimizer="adam", learning_rate=rate)

    space = [{"width": stats.randint(2, 20), "rate": stats.loguniform(1e-3, 0.1)}, {"width": [4]}]
    state = np.random.get_state()[1].copy()
    first, again = (fw.search(build, space, *blobs, n_candidates=5, cv=2, epochs=2) for _ in range(2))
    pd.testing.assert_frame_equal(first.candidates, again.candidates)
    assert len(first.candidates) == 5 and seen == {((5,), 3, "classification")}
    np.testing.assert_array_equal(state, np.random.get_state()[1])
    json.dumps(first.to_dict(), allow_nan=False)


def test_a_pipelines_steps_can_be_swapped_and_are_not_changed(blobs):
    steps = [LogisticRegression(), LinearSVC()]
    pipeline = Pipeline([("model", KNeighborsClassifier())])
    found = fw.search(pipeline, {"model": steps, "model__C": [0.01, 2]}, *blobs, cv=3, n_jobs=1, nested=True)
    assert found.summary.estimate["accuracy"] > 0.8 and "log_loss" not in found.summary.index
    assert [step.C for step in steps] == [1, 1] and not hasattr(steps[0], "coef_")


@pytest.mark.parametrize(
    ("builder", "space", "options", "message"),
    [
        (fw.MLP, {"droput": [0]}, {}, "Did you mean 'dropout'"),
        (SGD, [{"dropout": [0]}, {"epoch": [1]}], {}, "Did you mean 'epochs'"),
        (Ridge(), {"alfa": [1]}, {}, "Did you mean 'alpha'"),
        (lambda width: SGD, {"epochs": [1]}, {}, "missing.*width"),
        (lambda task: SGD, {"task": ["regression"]}, {}, "not a setting"),
        (fw.MLP, {"dropout": [0, 2]}, {}, "dropout must be"),
        (fw.MLP, {"epochs": [1, 0]}, {}, "For epochs=0"),
        (LogisticRegression(), {"epochs": [1]}, {}, "For epochs=1"),
        (fw.MLP, {"activation": "relu"}, {}, "list of values"),
        (fw.MLP, {}, {}, "space must be"),
        (fw.MLP, {"dropout": stats.uniform()}, {}, "n_candidates"),
        (fw.MLP, {"epochs": range(1, 10**6)}, {}, "limit"),
        (fw.MLP, {"epochs": [1]}, {"epochs": 2}, "both an argument and in the space"),
        (fw.MLP, {"epochs": [1]}, {"metric": "f1"}, "Did you mean 'metrics'"),
    ],
)
def test_mistakes_are_refused_before_training(blobs, trained, builder, space, options, message):
    with pytest.raises(fw.InputError, match=message):
        fw.search(builder, space, *blobs, **options)
    assert not trained


def test_an_interrupted_search_names_its_own_folder(blobs, tmp_path, monkeypatch, capsys):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(Trainer, "run", interrupt)
    with pytest.raises(KeyboardInterrupt):
        fw.search(SGD, {"epochs": [1]}, *blobs, cv=2, out=tmp_path)
    assert f"stored in {tmp_path}. To go on" in capsys.readouterr().err


def test_a_folder_resumes_loads_and_refuses_another_search(blobs, trained, tmp_path):
    def search(space=None, **options):
        space = space or {"hidden": [(4,), (8, 4)]}
        return fw.search(SGD, space, *blobs, **{"cv": 3, "epochs": 3, "out": tmp_path} | options)

    whole = search()
    (tmp_path / "selection.record").unlink()
    (tmp_path / "candidates/0001/outer/fits/000002.record").unlink()
    with pytest.raises(fw.InputError, match="unfinished"):
        fw.load(tmp_path)
    trained.clear()
    for found in search(), fw.load(tmp_path):
        pd.testing.assert_frame_equal(found.summary, whole.summary)
        pd.testing.assert_frame_equal(found.candidates, whole.candidates)
        np.testing.assert_array_equal(found.predict_proba(blobs[0]), whole.predict_proba(blobs[0]))
        assert str(found) == str(whole) and found.methods == whole.methods
    assert len(trained) == 1
    with pytest.raises(fw.InputError, match="differs in: space"):
        search({"hidden": [(4,), (9, 4)]})
    with pytest.raises(fw.InputError, match="3 there, 4 here"):
        search(epochs=4)
