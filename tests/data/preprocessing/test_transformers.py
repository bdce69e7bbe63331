"""Transformers keep each row in its place."""

import numpy as np
import pandas as pd
import pytest
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.decomposition import NMF, PCA
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import cross_val_predict
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, TargetEncoder, scale
from sklearn.random_projection import GaussianRandomProjection
from sklearn.tree import DecisionTreeClassifier

import foldwise as fw

from .helpers import assert_the_seed_reaches, probabilities, run


class OnlyInFit(TransformerMixin, BaseEstimator):
    def __init__(self, change):
        self.change = change

    def fit(self, X, y):
        self.fitted_ = True
        return self

    def fit_transform(self, X, y):
        self.fit(X, y)
        return self.change(X)

    def transform(self, X):
        return X


CHANGES = {
    "drops": lambda X: X[X[:, 0] < 1],
    "adds": lambda X: np.vstack([X, X[:1]]),
    "sorts": lambda X: X[X[:, 0].argsort()],
    "reverses": lambda X: X[::-1],
    "shuffles": lambda X: X[np.random.permutation(len(X))],
    "draws": lambda X: X[np.random.randint(len(X), size=len(X))],
    "moves a few": lambda X: X[(X[:, 0] > 2).argsort(kind="stable")],
}
FAULTY = {
    **{name: FunctionTransformer(change) for name, change in CHANGES.items()},
    **{f"{name} in fit": OnlyInFit(change) for name, change in CHANGES.items()},
    "scales by the batch": FunctionTransformer(scale),
}


@pytest.mark.parametrize("name", FAULTY)
def test_a_transformer_that_does_not_work_row_by_row_is_refused(rare, name):
    with pytest.raises(fw.InputError, match="rows"):
        run(LogisticRegression(), *rare, preprocess=FAULTY[name])
    with pytest.raises(fw.InputError, match="rows"):
        run(make_pipeline(FAULTY[name], MLPClassifier(max_iter=2)), *rare)


@pytest.mark.parametrize(
    "change", [lambda X: X[X[:, 0] < 50], lambda X: X[(X[:, 0] > 50).argsort(kind="stable")]]
)
def test_new_rows_must_keep_their_places_too(rare, change):
    new = rare[0][:6].copy()
    new[1, 0] = 99
    for result in (
        run(LogisticRegression(), *rare, preprocess=FunctionTransformer(change)),
        run(make_pipeline(FunctionTransformer(change), MLPClassifier(max_iter=2)), *rare),
    ):
        assert len(result.predict(rare[0][:6])) == 6
        with pytest.raises(fw.InputError, match="rows"):
            result.predict(new)


@pytest.mark.parametrize("name", ["sorts", "reverses", "shuffles", "moves a few"])
def test_any_pipeline_that_reorders_rows_is_refused(rare, name):
    with pytest.raises(fw.InputError, match="reorders rows"):
        run(make_pipeline(FAULTY[name], LogisticRegression()), *rare)


@pytest.mark.parametrize(
    "change", [lambda X: pd.DataFrame(X).rank(pct=True), scale, lambda X: X - X.mean(axis=0)]
)
@pytest.mark.parametrize(
    "model", [LogisticRegression(), DecisionTreeClassifier(), LinearRegression()], ids=str
)
def test_any_pipeline_that_depends_on_the_batch_is_refused(rare, change, model):
    pipeline = make_pipeline(FunctionTransformer(change), model)
    with pytest.raises(fw.InputError, match="another batch"):
        run(pipeline, rare[0], 1 * (rare[1] == rare[1][0]))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("model", [LogisticRegression(), DecisionTreeClassifier(random_state=0)], ids=str)
def test_a_pipeline_with_an_iterative_step_gives_what_it_gives_in_scikit_learn(rare, model):
    pipeline = make_pipeline(FunctionTransformer(np.abs), NMF(2, init="nndsvda", random_state=0), model)
    result = run(pipeline, *rare)
    expected = cross_val_predict(pipeline, *rare, cv=result.folds, method="predict_proba")
    np.testing.assert_allclose(probabilities(result), expected, atol=1e-6)


def test_columns_that_depend_on_the_batch_are_refused(rare):
    frame = pd.DataFrame({"town": np.arange(200) % 90}).astype("str").radd("t")
    with pytest.raises(fw.InputError, match="rows"):
        run(LogisticRegression(), frame, rare[1], preprocess=FunctionTransformer(pd.get_dummies))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "step", [TargetEncoder(random_state=0), PCA(3), NMF(2, init="nndsvda", random_state=0)], ids=str
)
def test_sound_transformers_give_what_they_give_in_scikit_learn(rare, step):
    steps = make_pipeline(FunctionTransformer(lambda X: np.abs(4 * X).round()), step)
    result = run(LogisticRegression(), *rare, preprocess=steps)
    model = make_pipeline(steps, LogisticRegression())
    expected = cross_val_predict(model, *rare, cv=result.folds, method="predict_proba")
    np.testing.assert_allclose(probabilities(result), expected, atol=1e-6)


def test_the_seed_reaches_preprocess(rare):
    assert_the_seed_reaches(GaussianRandomProjection(2), rare)


def test_a_model_must_give_a_value_for_each_target(rare):
    class FirstOnly(LinearRegression):
        def predict(self, X):
            return super().predict(X)[:, 0]

    with pytest.raises(fw.InputError, match="shape"):
        run(FirstOnly(), rare[0][:, :2], rare[0][:, 2:])
