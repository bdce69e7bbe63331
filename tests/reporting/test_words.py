"""The terminal summary and the methods paragraph."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from rich.cells import cell_len
from sklearn.model_selection import KFold

import foldwise as fw
from foldwise.reporting.text import interval_texts


def test_an_interval_near_one_is_not_rounded_to_perfection():
    assert interval_texts(0.9998, 0.9996, 0.9999) == ["0.9998", "0.9996 to 0.9999"]
    assert interval_texts(0.9412, 0.92, 0.96, 0.1) == ["0.941", "0.920 to 0.960", "0.100"]


@given(st.floats(-1e9, 1e9).filter(lambda value: abs(value) > 1e-9), st.floats(1e-6, 2))
def test_the_ends_of_an_interval_read_differently(value, share):
    low, high = interval_texts(value, value - abs(value) * share, value + abs(value) * share)[1].split(" to ")
    assert float(low) < float(high)


@pytest.mark.parametrize("kind", ["awkward", "targets", "multilabel", "leave-one-out"])
def test_the_summary_fits_a_terminal(result_of, kind):
    lines = str(result_of(kind)).splitlines()
    assert all(line.isprintable() and len(line) <= 80 for line in lines)


def test_wide_letters_count_double_in_a_terminal(blobs):
    X, y = blobs
    result = fw.cross_validate(fw.MLP((4,)), X, np.array(["犬", "猫" * 70])[y % 2], cv=2, epochs=1)
    assert max(map(cell_len, str(result).splitlines())) <= 80
    assert str(result).count("猫") == 70


@pytest.mark.parametrize(
    ("kind", "said", "unsaid"),
    [
        ("binary", ["240 rows", "4 stratified folds × 2 repeats", "12 epochs", "Wilson"], ["group", "Early"]),
        ("groups", ["30 groups", "gamma"], ["Wilson"]),
        ("time", ["only on rows from before", "blocks of time"], ["group"]),
        ("hold-out", ["25% hold-out", "1 fit,"], ["between fits"]),
        ("early stopping", ["inner split"], []),
        ("decision values", ["RidgeClassifier", "scikit-learn 1."], ["Imputation", "log loss"]),
    ],
)
def test_methods_tell_what_was_run(result_of, kind, said, unsaid):
    methods = result_of(kind).methods
    always = [
        "training recipe",
        f"foldwise {fw.__version__}",
        f"{result_of(kind).summary['low'].iloc[0]:.3f}",
    ]
    assert [phrase for phrase in said + always if phrase not in methods] == []
    assert [phrase for phrase in unsaid if phrase in methods] == []


def test_methods_claim_that_copies_stayed_together_only_if_they_did(blobs):
    X, y = (np.concatenate([part, part[:20]]) for part in blobs)
    together, apart = (fw.cross_validate(fw.MLP((4,)), X, y, cv=cv, epochs=1) for cv in (3, KFold(3)))
    assert "20 sets of copies" in together.methods and "each set whole" in together.methods
    assert "20 sets of copies" in apart.methods and "each set whole" not in apart.methods
