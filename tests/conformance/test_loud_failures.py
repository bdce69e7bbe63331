"""What is wrong is said, and never scored."""

import numpy as np
import pandas as pd
import pytest
from sklearn.base import BaseEstimator, TransformerMixin

import foldwise as fw


@pytest.mark.parametrize(("value", "shown"), [(np.nan, "NaN"), (np.inf, "inf")])
@pytest.mark.not_for("custom", reason="it may impute")
def test_a_value_that_nothing_imputes_is_named(case, blobs, value, shown):
    X, y = blobs
    X[17, 2] = value
    with pytest.raises(fw.InputError, match=f"{shown} in row 17, column 2"):
        case.run(X, y, preprocess=None)


def test_data_that_cannot_be_split_or_learned_is_refused(case, blobs):
    X, y = blobs
    for features, targets, options, message in (
        (X[:0], y[:0], {}, "no rows"),
        (X, y * 0, {}, "only one class"),
        (X, y[1:], {}, "150 rows but y has 149"),
        (X[:6], y[:6], {"cv": 7}, "at least 7 rows"),
        (X, y, {"groups": y == 0}, "at least 3 groups"),
        ([X, X[1:]], y, {}, "input 0 has 150, input 1 has 149"),
    ):
        with pytest.raises(fw.InputError, match=message):
            case.run(features, targets, **options)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    ("kind", "rate", "quantity"),
    [("sgd", 50.0, True), ("adam", 1e5, False)],
    ids=["to NaN", "to huge weights"],
)
def test_divergence_names_the_fit_and_epoch(case, blobs, kind, rate, quantity):
    X, y = blobs
    with pytest.raises(fw.FitError, match=r"repeat 0, fold 0 diverged in epoch \d"):
        case.run(X, X.sum(axis=1) if quantity else y, kind=kind, rate=rate)


def test_a_model_that_does_not_fit_the_data_or_its_loss_is_refused(assembled, blobs):
    (X, y), parts = blobs, assembled.parts
    for shape, endings, loss, message in (
        ((5, 4), [], "categorical", "has 4 outputs.* needs 2"),
        ((4, 2), [], "categorical", r"cannot take rows of shape \(5,\)"),
        ((5, 1), [], "categorical", "does not fit"),
    ):
        model = parts.model(
            shape[0], parts.dense(np.zeros(shape)), *map(parts.activation, endings), loss=loss
        )
        with pytest.raises(fw.InputError, match=message):
            assembled.run_model(model, X, y == 0)


@pytest.mark.parametrize(
    ("width", "ending", "loss"), [(2, "softmax", "categorical"), (1, "sigmoid", "binary")]
)
def test_a_loss_on_logits_after_an_activation_trains_with_a_finding(assembled, blobs, width, ending, loss):
    (X, y), parts = blobs, assembled.parts
    for endings in [ending], []:
        model = parts.model(5, parts.dense(np.zeros((5, width))), *map(parts.activation, endings), loss=loss)
        codes = [finding.code for finding in assembled.run_model(model, X, y == 0).findings]
        assert ("doubtful-loss" in codes) == bool(endings)


class NeedsRows(TransformerMixin, BaseEstimator):
    def fit(self, X, y=None):
        if len(X) < 75:
            raise RuntimeError("too few rows")
        self.is_fitted_ = True
        return self

    def transform(self, X):
        return X


def test_a_fit_that_raises_is_named_and_the_finished_ones_are_kept(case, blobs):
    rows = np.arange(150)
    cv = [(rows[:75], rows[75:100]), (rows[:50], rows[100:])]
    with pytest.raises(fw.FitError, match=r"fold 1 failed.*too few rows") as raised:
        case.run(*blobs, cv=cv, epochs=1, preprocess=NeedsRows())
    assert [outcome.index for outcome in raised.value.outcomes] == [0]


def test_a_run_folder_takes_only_the_run_that_it_holds(case, blobs, tmp_path):
    def contents():
        return {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}

    (X, y), options = blobs, {"cv": 2, "epochs": 1, "out": tmp_path / "run"}
    first, again = (case.run(X, y, **options) for _ in range(2))
    pd.testing.assert_frame_equal(first.predictions, again.predictions, check_exact=True)
    before = contents()
    for features, changes in (X + 1, {}), (X, {"rate": 0.03}), (X, {"epochs": 2}):
        with pytest.raises(fw.InputError, match=r"another run|differ"):
            case.run(features, y, **options | changes)
    assert contents() == before
