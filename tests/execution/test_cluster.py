import json
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster, get_task_stream
from execution.builders import keras_graph, keras_model, torch_graph, torch_model
from execution.failures import CountsArrivals, Fickle, interrupt_once_curves_appear, noted, wait_until
from execution.library_spy import Spy, changed_settings, current_settings, seen_by_fits
from sklearn.naive_bayes import GaussianNB
from typer.testing import CliRunner

import foldwise as fw
from foldwise.cli import app
from foldwise.engines.protocol import Halted
from foldwise.execution import cluster

pytestmark = pytest.mark.usefixtures("no_drawing")


@pytest.fixture(scope="module")
def client():
    local = LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        # The scheduler serves health checks over HTTP even without a dashboard. Any free port will do.
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        worker_dashboard_address=None,
    )
    with local, Client(local, set_as_default=False) as client:
        yield client


MODELS = {
    "compiled": (fw.MLP(), {"epochs": 3}),
    "sklearn": (GaussianNB(), {}),
    "keras": (keras_model, {"epochs": 2, "engine": "framework"}),
    "torch": (torch_model, {"epochs": 2, "engine": "framework"}),
}


def test_every_listener_is_local(client):
    import psutil

    family = [psutil.Process(), *psutil.Process().children(recursive=True)]
    sockets = [s for process in family if process.status() != "zombie" for s in process.net_connections()]
    assert {socket.laddr.ip for socket in sockets if socket.status == "LISTEN"} == {"127.0.0.1"}


def test_a_killed_worker_costs_only_time_and_data_is_sent_once(client, notes, numbered):
    call = numbered | {"model": Fickle(str(notes), "die once", 35), "preprocess": CountsArrivals(str(notes))}
    result = fw.cross_validate(**call, executor=client)
    assert (notes / "struck").exists()
    arrivals = noted(notes / "arrivals")
    assert 2 <= len(arrivals) == len(set(arrivals))
    pd.testing.assert_frame_equal(result.predictions, fw.cross_validate(**call, n_jobs=1).predictions)


@pytest.mark.parametrize("engine", MODELS)
def test_numbers_equal_a_local_runs(client, tmp_path, blobs, engine):
    model, options = MODELS[engine]
    local = fw.cross_validate(model, *blobs, cv=2, n_jobs=1, **options)
    seen = []
    remote = fw.cross_validate(
        model, *blobs, cv=2, executor=client, out=tmp_path, on_epoch=seen.append, **options
    )
    assert [each["loss"] for each in sorted(seen, key=lambda each: each["fit"])] == list(local.history.loss)
    assert remote.engine == engine
    pd.testing.assert_frame_equal(remote.predictions, local.predictions, check_exact=True)
    pd.testing.assert_frame_equal(remote.history, local.history, check_exact=True)
    loaded = fw.load(tmp_path, trust=True)
    np.testing.assert_array_equal(loaded.predict_proba(blobs[0]), local.predict_proba(blobs[0]))


def test_an_exception_from_on_epoch_stops_the_workers(client, blobs, tmp_path):
    with pytest.raises(ZeroDivisionError):
        options = {"cv": 2, "epochs": 100_000, "out": tmp_path, "on_epoch": lambda figures: 1 / 0}
        fw.cross_validate(fw.MLP((256, 256)), *blobs, executor=client, **options)
    assert not list(tmp_path.glob("fits/*"))


def test_a_nested_search_gives_the_same_numbers(client, blobs):
    model, space = fw.MLP((8,), optimizer="sgd"), {"learning_rate": [1e-5, 0.2, 1e9]}
    remote, local = (
        fw.search(model, space, *blobs, cv=3, epochs=3, nested=True, executor=executor)
        for executor in (client, None)
    )
    pd.testing.assert_frame_equal(remote.summary, local.summary)
    pd.testing.assert_series_equal(remote.candidates.score, local.candidates.score)
    np.testing.assert_array_equal(remote.predict_proba(blobs[0]), local.predict_proba(blobs[0]))


def test_the_command_line_searches_there(client, tmp_path):
    search = "search digits --folds 2 --hidden 4 --try epochs=1/2 --no-nested --json --out"
    with get_task_stream(client) as stream:
        remote = CliRunner().invoke(app, f"{search} {tmp_path / 'a'} --cluster {client.scheduler.address}")
    assert sum("foldwise-fit" in task["key"] for task in stream.data) == 2 * 2 + 1
    local = CliRunner().invoke(app, f"{search} {tmp_path / 'b'}")
    assert json.loads(remote.stdout) == json.loads(local.stdout)


def test_a_fit_that_raises_is_named(client, notes, numbered):
    with pytest.raises(fw.FitError, match="fold 5 failed with RuntimeError: as requested"):
        fw.cross_validate(Fickle(str(notes), "raise", 59), **numbered, executor=client)


def test_progress_is_live_and_ctrl_c_frees_the_cluster(client, tmp_path, blobs):
    interrupt_once_curves_appear(tmp_path, *blobs, executor=client)
    wait_until(lambda: not any(client.run(lambda dask_worker: len(dask_worker.state.tasks)).values()))


def test_a_task_that_starts_after_it_was_halted_does_not_train(client, blobs, monkeypatch):
    submit = client.submit

    def halted_first(function, *arguments, key):
        if key.startswith("foldwise-fit"):
            client.run(cluster._halt, key)
        return submit(function, *arguments, key=key)

    monkeypatch.setattr(client, "submit", halted_first)
    pending = []
    monkeypatch.setattr(cluster, "load_outcome", lambda trainer, reply: pending.append(reply) or 1 / 0)
    with pytest.raises(ZeroDivisionError):
        fw.cross_validate(fw.MLP(), *blobs, cv=2, epochs=1, executor=client)
    assert {type(reply) for reply in pending} == {Halted}


def test_other_executors_are_refused(client, tmp_path, blobs):
    with pytest.raises(fw.InputError, match=r"must be a dask\.distributed\.Client, not ThreadPoolExecutor"):
        fw.cross_validate(fw.MLP(), *blobs, executor=ThreadPoolExecutor(), out=tmp_path / "run")
    with pytest.raises(fw.InputError, match="n_jobs does not apply"):
        fw.cross_validate(fw.MLP(), *blobs, executor=client, n_jobs=2, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_the_callers_settings_reach_the_workers_and_do_not_linger(client, blobs):
    with changed_settings() as expected:
        assert seen_by_fits(blobs, executor=client) == [expected] * 2
    assert seen_by_fits(blobs, executor=client) == [current_settings()] * 2


def test_workers_whose_modules_differ_are_refused(client, blobs, monkeypatch):
    monkeypatch.setattr(Spy, "fit", lambda self, X, y: GaussianNB.fit(self, -X, y))
    with pytest.raises(fw.InputError, match=r"library_spy\.Spy, or a value that it uses"):
        fw.cross_validate(Spy(), *blobs, cv=2, executor=client)
    monkeypatch.setattr(torch_model, "__kwdefaults__", {"edited": True})
    with pytest.raises(fw.InputError, match=r"builders\.torch_model"):
        fw.cross_validate(torch_model, *blobs, cv=2, epochs=1, engine="framework", executor=client)


@pytest.mark.parametrize("builder", [keras_graph, torch_graph])
def test_a_graph_runs_there_and_is_stored_and_resumed(client, tmp_path, blobs, builder):
    call = {"cv": 2, "epochs": 2, "engine": "compiled"}
    local = fw.cross_validate(builder, *blobs, **call)
    fw.cross_validate(builder, *blobs, **call, executor=client, out=tmp_path)
    np.testing.assert_array_equal(fw.load(tmp_path).predict_proba(blobs[0]), local.predict_proba(blobs[0]))
    kept, lost = sorted((tmp_path / "fits").iterdir())
    written = kept.stat().st_mtime_ns
    lost.unlink()
    resumed = fw.cross_validate(builder, *blobs, **call, out=tmp_path)
    pd.testing.assert_frame_equal(resumed.predictions, local.predictions, check_exact=True)
    assert kept.stat().st_mtime_ns == written
    with pytest.raises(fw.InputError, match="differs in"):
        fw.cross_validate(partial(builder, 3.0), *blobs, **call, out=tmp_path)


def test_thresholds_are_the_same_on_processes_and_on_the_cluster(client, blobs):
    X, y = blobs[0], blobs[1] == 2
    options = {"cv": 2, "threshold": "f1", "refit": True, "groups": np.arange(150) % 30, "score_by": "group"}
    here, *elsewhere = (
        fw.cross_validate(GaussianNB(), X, y, **options, **where)
        for where in ({"n_jobs": 1}, {"n_jobs": 2}, {"executor": client})
    )
    for result in elsewhere:
        pd.testing.assert_frame_equal(result.thresholds, here.thresholds)
        assert result.threshold == here.threshold != 0.5
