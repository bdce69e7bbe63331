import functools

import numpy as np
import pandas as pd
import pytest
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.datasets import load_digits
from sklearn.linear_model import RidgeClassifier

import foldwise as fw

AWKWARD = [
    "<b>x</b>",
    "$5 & $6",
    "=SUM(A1)",
    "[red]",
    "long " * 60 + "name",
    "猫と犬",
    "_bell\x07",
    r"$\frac$",
]


class NearestMean(ClassifierMixin, BaseEstimator):
    """Has neither a history nor any confidence."""

    def fit(self, X, y):
        self.classes_ = np.unique(y)
        self.means_ = np.array([X[y == label].mean(axis=0) for label in self.classes_])
        return self

    def predict(self, X):
        return self.classes_[np.linalg.norm(X[:, None] - self.means_, axis=2).argmin(axis=1)]


def _run(kind):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(240, 4))
    signal = X + 0.6 * rng.normal(size=X.shape)
    yes_no, three, amount = (
        np.where(signal[:, 0] > 0, "yes", "no"),
        signal[:, :3].argmax(axis=1),
        50 * signal[:, 0],
    )
    small = functools.partial(fw.cross_validate, fw.MLP((16,)), epochs=12, cv=4)
    if kind == "images":
        digits = load_digits()
        return small(digits.images[:400], digits.target[:400])
    if kind == "awkward":
        names = np.array(AWKWARD)
        y = pd.Series(names[np.hstack([signal, -signal]).argmax(axis=1)], name="<i>y</i>")
        return small(pd.DataFrame(X, columns=AWKWARD[:4]), y, groups=names[np.arange(240) % 8])
    return {
        "binary": lambda: small(X, yes_no, repeats=2),
        "multiclass": lambda: small(X, three),
        "multilabel": lambda: small(X, pd.DataFrame(signal > 0, columns=AWKWARD[:4])),
        "regression": lambda: small(X, amount),
        "targets": lambda: small(X, pd.DataFrame(signal[:, :2] * [1e-5, 1e6], columns=AWKWARD[:2])),
        "decision values": lambda: fw.cross_validate(RidgeClassifier(), X, three, cv=4, n_jobs=1),
        "no confidence": lambda: fw.cross_validate(NearestMean(), X, three, cv=4, n_jobs=1),
        "groups": lambda: small(X, amount, groups=np.arange(240) % 30),
        "time": lambda: small(X, amount, time=np.arange(240)[::-1], gap=10),
        "hold-out": lambda: small(X, yes_no, cv=0.25, epochs=1),
        "leave-one-out": lambda: small(X[:40], amount[:40], cv="loo"),
        "early stopping": lambda: small(X, three, epochs=200, patience=2),
        "weights": lambda: small(X, yes_no, sample_weight=rng.uniform(size=240).round(1)),
    }[kind]()


@pytest.fixture(scope="session")
def result_of():
    """A small finished run of the named kind."""
    return functools.cache(_run)


@pytest.fixture
def awkward_labels():
    return AWKWARD
