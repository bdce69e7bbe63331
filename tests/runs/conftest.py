import numpy as np
import pytest

import foldwise as fw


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
