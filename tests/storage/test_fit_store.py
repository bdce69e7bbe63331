"""With a folder, models beyond a small budget stay on disk."""

import gc
import shutil
import threading
import tracemalloc

import numpy as np
import pytest
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier

import foldwise as fw

pytestmark = pytest.mark.usefixtures("no_drawing")


@pytest.fixture
def no_room(monkeypatch):
    monkeypatch.setattr("foldwise.storage.fit_store.MOST_BYTES_HELD", 0)


def bytes_kept(make):
    gc.collect()
    tracemalloc.start()
    try:
        kept = make()
        gc.collect()
        return tracemalloc.get_traced_memory()[0], kept
    finally:
        tracemalloc.stop()


def test_memory_does_not_grow_with_the_fits(blobs, tmp_path, monkeypatch):
    monkeypatch.setattr("foldwise.storage.fit_store.MOST_BYTES_HELD", 2_500_000)

    def run(folds, out):
        return fw.cross_validate(fw.MLP((512, 512)), *blobs, cv=folds, epochs=1, out=out)

    run(2, tmp_path / "warm-up")
    in_memory, expected = bytes_kept(lambda: run(30, None))
    assert in_memory > 30e6
    for make in (
        lambda: run(30, tmp_path / "run"),
        lambda: run(30, tmp_path / "run"),
        lambda: fw.load(tmp_path / "run"),
    ):
        size, result = bytes_kept(make)
        assert size < 5e6
        np.testing.assert_array_equal(result.predict_proba(blobs[0]), expected.predict_proba(blobs[0]))


def test_a_run_whose_models_would_not_fit_in_memory_is_taken_with_a_folder(blobs, tmp_path, monkeypatch):
    monkeypatch.setattr("foldwise.execution.memory.machine_bytes", lambda: 20e6)
    call = {"model": fw.MLP((512, 512)), "X": blobs[0], "y": blobs[1], "cv": 20, "epochs": 1, "n_jobs": 1}
    with pytest.raises(fw.InputError, match="Store them with out"):
        fw.cross_validate(**call)
    assert len(fw.cross_validate(**call, out=tmp_path).scores) == 20


def test_pickles_that_this_call_wrote_are_trusted_until_they_change(blobs, tmp_path, no_room):
    call = {"X": blobs[0], "y": blobs[1], "cv": 2, "n_jobs": 1}
    result = fw.cross_validate(KNeighborsClassifier(), **call, out=tmp_path / "a")
    expected = fw.cross_validate(KNeighborsClassifier(), **call).predict_proba(blobs[0])
    np.testing.assert_array_equal(result.predict_proba(blobs[0]), expected)
    assert result.fold_model(1).n_samples_fit_ == 75
    fw.cross_validate(GaussianNB(), **call, out=tmp_path / "b")
    shutil.copy(tmp_path / "b/fits/000000.record", tmp_path / "a/fits")
    with pytest.raises(fw.InputError, match="moved or changed"):
        result.predict(blobs[0])


def test_small_models_and_those_that_cannot_be_stored_outlive_the_folder(blobs, tmp_path, request):
    class Locked(GaussianNB):
        def fit(self, X, y):
            self.lock_ = threading.Lock()
            return super().fit(X, y)

    small = fw.cross_validate(GaussianNB(), *blobs, cv=2, n_jobs=1, out=tmp_path / "a")
    request.getfixturevalue("no_room")
    locked = fw.cross_validate(Locked(), *blobs, cv=2, n_jobs=1, out=tmp_path / "b")
    shutil.rmtree(tmp_path)
    np.testing.assert_array_equal(small.predict_proba(blobs[0]), locked.predict_proba(blobs[0]))
