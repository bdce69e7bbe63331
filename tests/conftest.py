"""Settings and small data sets that all the tests share."""

import os

import numpy as np
import pytest
from guard_pages import guard_pages  # noqa: F401
from hypothesis import HealthCheck, settings

import foldwise as fw

os.environ.setdefault("KERAS_BACKEND", "jax")
# XLA spends longer optimising the tests' tiny programs than running them.
os.environ.setdefault("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture
def blobs():
    """150 rows of three classes that overlap a little."""
    rng = np.random.default_rng(0)
    y = np.arange(150) % 3
    return (rng.normal(size=(150, 5)) + 2.5 * np.eye(3, 5)[y]).astype("float32"), y


@pytest.fixture
def slope():
    """150 rows whose target is a noisy linear function, far from zero."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(150, 4))
    return X, 1000 + 50 * (X @ [1, -2, 0.5, 0] + 0.3 * rng.normal(size=150))


@pytest.fixture
def numbered():
    """60 rows whose first feature is their number, and six folds that test them in order."""
    rows = np.arange(60)
    X = np.column_stack([rows, np.random.default_rng(0).normal(rows % 2)])
    folds = [(rows[rows // 10 != k], rows[rows // 10 == k]) for k in range(6)]
    return {"X": X, "y": rows % 2, "cv": folds, "keep": [0]}


@pytest.fixture
def notes(tmp_path):
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes" / "armed").touch()
    return tmp_path / "notes"


@pytest.fixture
def no_drawing(monkeypatch):
    """Drawing the report takes longer than the small runs that most of these tests store."""
    for kind in fw.Result, fw.Search:
        monkeypatch.setattr(kind, "report", lambda self, path: path.touch())
