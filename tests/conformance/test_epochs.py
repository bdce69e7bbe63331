"""`on_epoch` gets the history as it comes, and can stop the run."""

import threading

import pandas as pd
import pytest
from engine_cases import ENGINE_CASES, OWN_LOOP_CASES

import foldwise as fw


def assert_is_history(seen, result):
    """Every epoch came once, with its figures, and each fit's in order."""
    table = pd.DataFrame(seen).sort_values("fit", kind="stable", ignore_index=True)
    history = result.history.dropna(axis=1, how="all")
    pd.testing.assert_frame_equal(table.drop(columns="fit"), history, check_like=True, check_exact=True)
    assert table.fit.equals(table.fold + table.repeat * (table.fold.max() + 1))


@pytest.mark.parametrize("case", ENGINE_CASES + OWN_LOOP_CASES, ids=str)
@pytest.mark.filterwarnings("ignore:Stochastic Optimizer")
def test_every_epoch_comes_once_and_in_order_on_the_callers_thread(case, blobs):
    seen, threads = [], set()

    def note(figures):
        seen.append(figures)
        threads.add(threading.current_thread())

    assert_is_history(seen, case.run(*blobs, cv=2, epochs=3, on_epoch=note))
    assert threads == {threading.current_thread()}


def test_stints_on_threads_give_each_epoch_and_inner_fits_and_the_refit_none(blobs, monkeypatch):
    monkeypatch.setattr("foldwise.engines.compiled.engine.FIRST_CALL_WORK", 1e4)
    monkeypatch.setattr("foldwise.engines.compiled.engine.SECONDS_BETWEEN_REPORTS", 1e-4)
    seen, (X, y) = [], blobs
    options = {"cv": 3, "repeats": 2, "epochs": 60, "patience": 20, "threshold": "f1", "refit": True}
    result = fw.cross_validate(fw.MLP((4,)), X, y == 0, n_jobs=3, on_epoch=seen.append, **options)
    assert_is_history(seen, result)
    assert "stop_loss" in seen[0]


@pytest.mark.filterwarnings("ignore:Stochastic Optimizer")
def test_epochs_come_from_worker_processes_and_the_function_stays_here(slope):
    seen, lock = [], threading.Lock()  # A lock cannot be sent anywhere.
    case = next(each for each in ENGINE_CASES if str(each) == "sklearn-framework")
    result = case.run(*slope, cv=2, epochs=3, n_jobs=2, on_epoch=lambda each: lock and seen.append(each))
    assert_is_history(seen, result)


@pytest.mark.parametrize("kind", [OSError, fw.FitError, StopIteration, KeyboardInterrupt])
def test_an_exception_stops_the_run_and_arrives_unchanged(blobs, tmp_path, kind):
    error, calls = kind("enough"), []

    def stop(figures):
        calls.append(figures)
        raise error

    with pytest.raises(kind) as raised:
        fw.cross_validate(fw.MLP((256, 256)), *blobs, cv=4, epochs=100_000, on_epoch=stop, out=tmp_path)
    assert raised.value is error and len(calls) == 1
    assert not list(tmp_path.glob("fits/*"))


def test_a_search_names_each_experiment(blobs):
    seen = []
    space = {"hidden": [(3,), (4,)]}
    fw.search(fw.MLP, space, *blobs, cv=2, epochs=2, nested=False, on_epoch=seen.append)
    assert sorted((each["experiment"], each["fit"], each["epoch"]) for each in seen) == [
        (f"candidate-{candidate}/outer", fit, epoch)
        for candidate in (0, 1)
        for fit in (0, 1)
        for epoch in (1, 2)
    ]


def test_what_is_no_function_is_refused(blobs):
    with pytest.raises(fw.InputError, match="on_epoch must be a function"):
        fw.cross_validate(fw.MLP(), *blobs, on_epoch=[print])
