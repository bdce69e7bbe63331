"""Sparse input stays sparse for whatever takes it, and is checked as dense input is."""

import tracemalloc

import numpy as np
import pytest
from engine_cases import ENGINE_CASES
from scipy import sparse
from sklearn.decomposition import TruncatedSVD
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_predict
from sklearn.naive_bayes import GaussianNB, MultinomialNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.tree import DecisionTreeClassifier

import foldwise as fw

ROWS = 1200


def run(model, X, y, **options):
    return fw.cross_validate(model, X, y, **{"cv": 2, "n_jobs": 1} | options)


def accuracy(result):
    return result.summary.estimate["accuracy"]


def codes(result):
    return {finding.code for finding in result.findings}


def counts(columns, rows=ROWS):
    """Six words in each row, drawn from all, and with 64-bit indices."""
    rng = np.random.default_rng(0)
    places = np.arange(rows).repeat(6), rng.integers(columns, size=6 * rows)
    return sparse.coo_array((np.ones(6 * rows), places), (rows, columns)), rng.integers(2, size=rows)


@pytest.mark.parametrize(
    ("model", "preprocess"),
    [
        (MultinomialNB(), "auto"),
        (DecisionTreeClassifier(max_depth=2, random_state=0), "auto"),
        (make_pipeline(TruncatedSVD(2, random_state=0), GaussianNB()), "auto"),
        (MultinomialNB(), TfidfTransformer()),
        (MultinomialNB(), "resampler"),
    ],
    ids=str,
)
def test_memory_follows_the_stored_values(model, preprocess, tmp_path):
    if preprocess == "resampler":
        from imblearn.over_sampling import RandomOverSampler

        preprocess = RandomOverSampler(random_state=0)
    X, y = counts(50_000)
    run(model, *counts(9, rows=40), preprocess=preprocess, out=tmp_path / "a")  # Imports take memory.
    tracemalloc.start()
    result = run(model, X, y, preprocess=preprocess, out=tmp_path / "run")
    predicted = fw.load(tmp_path / "run", trust=True).predict_proba(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 60e6  # An eighth of the dense matrix.
    np.testing.assert_allclose(result.predict_proba(X.tocsr()[:3].toarray()), predicted[:3])


def test_a_transformers_sparse_output_gives_what_scikit_learn_gives():
    rng = np.random.default_rng(0)
    X, y = rng.integers(9, size=(200, 8)), rng.integers(2, size=200)

    class Strict(LogisticRegression):
        def fit(self, X, y):
            assert sparse.issparse(X)
            return super().fit(X, y)

    result = run(Strict(), X, y, preprocess=OneHotEncoder(), n_jobs=2)
    model = make_pipeline(OneHotEncoder(), LogisticRegression())
    expected = cross_val_predict(model, X, y, cv=result.folds, method="predict_proba")
    np.testing.assert_allclose(
        result.predictions.sort_values("row").filter(like="proba"), expected, atol=1e-6
    )


@pytest.mark.parametrize("case", [c for c in ENGINE_CASES if c.engine == "compiled"], ids=str)
def test_networks_get_the_dense_rows(case):
    X, y = counts(30, rows=60)
    result = case.run(X, y, cv=2, epochs=1)
    assert result.predictions.equals(case.run(X.toarray(), y, cv=2, epochs=1).predictions)
    np.testing.assert_array_equal(result.predict_proba(X), result.predict_proba(X.toarray()))


def test_what_needs_dense_rows_gets_them_up_to_a_limit():
    X, y = counts(1000)
    for model in GaussianNB(), make_pipeline(StandardScaler(), LogisticRegression()):
        assert len(run(model, X, y).predict(X)) == ROWS
    with pytest.raises(fw.InputError, match=r"limit is 4 GB.*TruncatedSVD"):
        run(fw.MLP(), *counts(1_000_000))


def test_leaks_are_prevented_in_a_large_sparse_matrix():
    X, y = counts(2000)
    assert not codes(run(MultinomialNB(), X, y)) & {"duplicate-rows", "target-leak"}
    copied = run(KNeighborsClassifier(1), sparse.vstack([X, X]), np.tile(y, 2))
    assert accuracy(copied) < 0.56
    for column, targets in (3.0 * y, y), (np.arange(ROWS), np.sort(y)):
        leaky = sparse.hstack([X, sparse.coo_array(column[:, None])])
        assert accuracy(run(DecisionTreeClassifier(max_depth=2), leaky, targets)) < 0.56
        assert accuracy(run(fw.MLP((4,)), leaky, targets, epochs=3)) < 0.56
        assert accuracy(run(DecisionTreeClassifier(max_depth=2), leaky, targets, keep=2000)) > 0.99


def test_natural_repeats_in_one_hot_columns_are_no_copies():
    rng = np.random.default_rng(0)
    X = OneHotEncoder().fit_transform(rng.integers(30, size=(20_000, 2)))
    assert "duplicate-rows" not in codes(run(MultinomialNB(), X, rng.integers(2, size=20_000)))


def test_a_missing_value_is_named():
    X, y = counts(2000)
    X = X.tolil()
    X[70, 1234] = np.nan
    with pytest.raises(fw.InputError, match="NaN in row 70, column 1234"):
        run(MultinomialNB(), X, y)
