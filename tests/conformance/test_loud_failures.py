"""What is wrong is said, and never scored."""

import numpy as np
import pytest

import foldwise as fw


@pytest.mark.parametrize(("value", "shown"), [(np.nan, "NaN"), (np.inf, "inf")])
def test_a_value_that_nothing_imputes_is_named(contestant, blobs, value, shown):
    X, y = blobs
    X[17, 2] = value
    with pytest.raises(fw.InputError, match=f"{shown} in row 17, column 2"):
        contestant.run(X, y, preprocess=None)


def test_data_that_cannot_be_split_or_learned_is_refused(contestant, blobs):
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
            contestant.run(features, targets, **options)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    ("kind", "rate", "quantity"),
    [("sgd", 50.0, True), ("adam", 1e5, False)],
    ids=["to NaN", "to huge weights"],
)
def test_divergence_names_the_fit_and_epoch(contestant, blobs, kind, rate, quantity):
    X, y = blobs
    with pytest.raises(fw.FitError, match=r"repeat 0, fold 0 diverged in epoch \d"):
        contestant.run(X, X.sum(axis=1) if quantity else y, kind=kind, rate=rate)
