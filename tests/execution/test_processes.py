import os
import threading
import warnings

import numpy as np
import pandas as pd
import psutil
import pytest
from execution.failures import (
    PATIENCE_SECONDS,
    CountsArrivals,
    Fickle,
    interrupt_once_curves_appear,
    noted,
    script,
)
from sklearn.naive_bayes import GaussianNB

import foldwise as fw
from foldwise.engines.compiled import CompiledEngine


def test_workers_stay_warm_and_get_the_data_once(tmp_path, numbered):
    call = numbered | {"model": Fickle(str(tmp_path)), "preprocess": CountsArrivals(str(tmp_path))}
    alone = fw.cross_validate(**call, n_jobs=1)
    assert set(noted(tmp_path / "fits")) == {os.getpid()} and not noted(tmp_path / "arrivals")
    for _ in range(2):
        pd.testing.assert_frame_equal(fw.cross_validate(**call, n_jobs=2).predictions, alone.predictions)
    arrivals = noted(tmp_path / "arrivals")
    assert len(set(arrivals)) == 2 and max(map(arrivals.count, arrivals)) <= 2


def test_workers_share_memory_and_cores():
    class Spy(GaussianNB):
        def fit(self, X, y):
            import threadpoolctl

            self.threads_ = max(pool["num_threads"] for pool in threadpoolctl.threadpool_info())
            self.mapped_ = sum(m.size for m in psutil.Process().memory_maps() if m.path.endswith("payload"))
            warnings.warn("heard", RuntimeWarning, stacklevel=1)
            return super().fit(X, y)

    X = np.random.default_rng(0).normal(size=(2000, 100))
    with pytest.warns(RuntimeWarning, match="heard"):
        result = fw.cross_validate(Spy(), X, np.arange(2000) % 2, cv=2, n_jobs=2)
    for outcome in result.run.outcomes:
        spy = outcome.model.predictor.estimator
        assert spy.threads_ <= max(1, os.cpu_count() // 2) and spy.mapped_ >= X.nbytes


def test_progress_and_halting_cross_to_workers(tmp_path, monkeypatch, blobs):
    monkeypatch.setattr(CompiledEngine, "concurrency", "processes")
    interrupt_once_curves_appear(tmp_path, *blobs, n_jobs=2)


def test_a_script_needs_no_main_guard_and_sees_its_edits(tmp_path):
    source = """
        import importlib, pathlib, sys, warnings
        from sklearn.dummy import DummyClassifier
        warnings.simplefilter("error", UserWarning)
        sys.dont_write_bytecode = True

        pathlib.Path("mine.py").write_text("def answer(): return 0")
        import mine

        def build():
            return DummyClassifier(strategy="constant", constant=mine.answer())

        print(fw.cross_validate(build, X, y, cv=2, n_jobs=2).predictions.y_pred.unique())
        pathlib.Path("mine.py").write_text("def answer(): return  1")
        importlib.reload(mine)
        print(fw.cross_validate(build, X, y, cv=2, n_jobs=2).predictions.y_pred.unique())
    """
    with script(tmp_path, source) as process:
        assert process.communicate(timeout=PATIENCE_SECONDS) == ("[0]\n[1]\n", "")


def test_a_model_that_cannot_be_pickled_still_trains(tmp_path, numbered, no_drawing):
    class Locked(GaussianNB):
        lock = threading.Lock()

    with pytest.warns(UserWarning, match="one at a time.*lock"):
        result = fw.cross_validate(Locked(), **numbered, n_jobs=2, out=tmp_path)
    loaded = fw.load(tmp_path, trust=True)
    pd.testing.assert_frame_equal(loaded.summary, result.summary)
    with pytest.raises(fw.InputError, match="could not be pickled"):
        loaded.predict(numbered["X"])


def test_workers_train_the_model_as_it_is_now(tmp_path):
    (tmp_path / "choices.py").write_text("answer = 0")
    source = """
        import os, warnings
        from sklearn.dummy import DummyClassifier
        import choices

        offset = 0

        class Constant(DummyClassifier):
            def fit(self, X, y):
                self.constant = offset + int(os.environ.get("OFFSET", 0)) + choices.answer
                return super().fit(X, y)

        def show():
            with warnings.catch_warnings(record=True) as heard:
                result = fw.cross_validate(Constant(strategy="constant"), X, y, cv=2, n_jobs=2)
            print(result.predictions.y_pred.unique(), ["choices.answer" in str(w.message) for w in heard])

        show()
        offset = 1
        show()
        os.environ["OFFSET"] = "-1"
        show()
        choices.answer = 1
        show()
    """
    with script(tmp_path, source) as process:
        printed = process.communicate(timeout=PATIENCE_SECONDS)
    assert printed == ("[0] []\n[1] []\n[0] []\n[1] [True]\n", "")
