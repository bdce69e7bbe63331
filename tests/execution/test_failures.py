import errno
import json
import os
import signal
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest
from execution.failures import (
    PATIENCE_SECONDS,
    Fickle,
    fit_files,
    is_gone,
    network_or_killer,
    noted,
    script,
    wait_until,
)
from sklearn.naive_bayes import GaussianNB

import foldwise as fw

pytestmark = pytest.mark.usefixtures("no_drawing")


def assert_unbroken(result, numbered):
    unbroken = fw.cross_validate(GaussianNB(), **numbered, n_jobs=1)
    pd.testing.assert_frame_equal(result.predictions, unbroken.predictions, check_exact=True)


def test_twenty_kills_lose_nothing(tmp_path):
    """Forking from one warm process spares twenty start-ups."""
    source = """
        import json, os, random, time
        from execution.failures import fit_files, wait_until

        def run(out):
            return fw.cross_validate(fw.MLP(hidden=(32,)), X, y, cv=10, repeats=8, epochs=150, out=out)

        run("unbroken")
        random.seed(0)
        for fits in [0] * 4 + sorted(random.sample(range(1, 80), 13)) + [80] * 3:
            if not (child := os.fork()):
                run("killed")
                time.sleep(600)
            wait_until(lambda: len(fit_files("killed")) >= fits)
            time.sleep(random.uniform(0, 0.2 if fits == 80 else 0.01))
            os.kill(child, signal.SIGKILL)
            print(json.dumps([os.waitpid(child, 0)[1], fit_files("killed")]), flush=True)
        run("killed")
    """
    with script(tmp_path, source) as process:
        output, errors = process.communicate(timeout=3 * PATIENCE_SECONDS)
    assert process.returncode == 0 and "damaged" not in errors, errors
    statuses, stored = zip(*map(json.loads, output.splitlines()), strict=True)
    assert statuses == (signal.SIGKILL,) * 20
    assert any(0 < len(files) < 80 for files in stored)
    for earlier, later in pairwise([*stored, fit_files(tmp_path / "killed")]):
        assert earlier.items() <= later.items()
    for name in "summary.csv", "history.csv", "predictions.csv":
        assert (tmp_path / "killed" / name).read_text() == (tmp_path / "unbroken" / name).read_text()
    curves = [
        {path.relative_to(folder): path.stat().st_size for path in folder.rglob("events.*")}
        for folder in (tmp_path / "killed", tmp_path / "unbroken")
    ]
    assert curves[0] == curves[1]
    assert not list((tmp_path / "killed").rglob("partial-*"))


def test_a_killed_search_goes_on_and_ends_as_an_unbroken_one(tmp_path, notes):
    space = [{"width": [2, 8], "epochs": [5]}, {"width": [0]}]
    space = [grid | {"notes": [str(notes)]} for grid in space]
    source = f"""
        from execution.failures import network_or_killer
        fw.search(network_or_killer, {space}, X, y, cv=3, nested=True, n_jobs=1, out="search")
    """
    with script(tmp_path, source) as process:
        errors = process.communicate(timeout=PATIENCE_SECONDS)[1]
    assert process.returncode == -signal.SIGKILL, errors
    kept = {folder: fit_files(folder) for folder in tmp_path.glob("search/candidates/*/*")}
    assert 2 * (3 + 9) <= sum(map(len, kept.values())) < 3 * (3 + 9)
    with pytest.raises(fw.InputError, match="unfinished"):
        fw.load(tmp_path / "search")

    (notes / "armed").unlink()
    X, y = np.arange(120.0).reshape(60, 2) / 2, np.arange(60) % 2
    resumed, unbroken = (
        fw.search(network_or_killer, space, X, y, cv=3, nested=True, n_jobs=1, out=out)
        for out in (tmp_path / "search", None)
    )
    assert all(files.items() <= fit_files(folder).items() for folder, files in kept.items())
    assert resumed.to_dict() == unbroken.to_dict() == fw.load(tmp_path / "search").to_dict()


def test_a_search_may_have_more_candidates_than_open_files(tmp_path):
    source = """
        import resource
        resource.setrlimit(resource.RLIMIT_NOFILE, (32, 32))
        fw.Search.report = lambda self, path: path.touch()
        space = {"epochs": range(1, 41)}
        print(len(fw.search(fw.MLP((2,), optimizer="sgd"), space, X, y, cv=2, out="search").candidates))
    """
    with script(tmp_path, source) as process:
        output, errors = process.communicate(timeout=PATIENCE_SECONDS)
    assert output == "40\n", errors


def test_ctrl_c_stops_the_compiled_engine(tmp_path):
    source = """
        X, y = np.random.default_rng(0).normal(size=(4000, 50)), np.arange(4000) % 2
        fw.cross_validate(fw.MLP(hidden=(256, 256), optimizer="sgd"), X, y, cv=4, epochs=10**6, out="run")
    """
    with script(tmp_path, source) as process:
        wait_until(lambda: list(tmp_path.rglob("events.*")))
        os.killpg(process.pid, signal.SIGINT)
        errors = process.communicate(timeout=PATIENCE_SECONDS)[1]
    assert "Interrupted. 0 of 4 fits are stored" in errors


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL], ids=["ctrl-c", "kill"])
def test_ending_the_parent_leaves_no_worker_and_no_lock(tmp_path, notes, how):
    source = f"""
        from execution.failures import Fickle
        fw.cross_validate(Fickle({str(notes)!r}, "hang"), X, y, cv=6, keep=[0], n_jobs=2, out="run")
    """
    X, y, run = np.arange(120.0).reshape(60, 2) / 2, np.arange(60) % 2, tmp_path / "run"
    call = {
        "model": Fickle(str(notes), "hang"),
        "X": X,
        "y": y,
        "cv": 6,
        "keep": [0],
        "n_jobs": 1,
        "out": run,
    }
    with script(tmp_path, source) as process:
        wait_until(lambda: (notes / "struck").exists() and len(fit_files(run)) == 5)
        (notes / "armed").unlink()
        with pytest.raises(fw.InputError, match="Another run is writing"):
            fw.cross_validate(**call)
        family = psutil.Process(process.pid).children(recursive=True)
        assert set(noted(notes / "fits")) - {process.pid, os.getpid()} <= {child.pid for child in family}
        mapped = {m.path for child in family for m in child.memory_maps() if m.path.endswith("payload")}
        (os.killpg if how == signal.SIGINT else os.kill)(process.pid, how)
        errors = process.communicate(timeout=PATIENCE_SECONDS)[1]
    wait_until(lambda: all(map(is_gone, family)))
    assert not any(Path(path).exists() for path in mapped)
    if how == signal.SIGINT:
        assert "Interrupted. 5 of 6 fits are stored" in errors and errors.count("KeyboardInterrupt") == 1
    kept = fit_files(run)
    assert_unbroken(fw.cross_validate(**call), {"X": X, "y": y, "cv": 6, "keep": [0]})
    assert kept.items() <= fit_files(run).items()


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
@pytest.mark.parametrize("file", ["fits/000004.record", "result.record", "predictions.csv"])
def test_a_full_disk(tmp_path, numbered, file):
    call = numbered | {"model": GaussianNB(), "n_jobs": 1, "out": tmp_path}
    fw.cross_validate(**call)
    for name in "fits/000004.record", "fits/000005.record", "result.record":
        (tmp_path / name).unlink()
    (tmp_path / file).with_name(f"partial-{Path(file).name}").symlink_to("/dev/full")
    with pytest.raises(OSError, match=r"No space left.*Free some space.* of 6 fits are stored") as failure:
        fw.cross_validate(**call)
    assert failure.value.errno == errno.ENOSPC
    kept = fit_files(tmp_path)
    assert len(kept) == (4 if file.startswith("fits") else 6)
    assert_unbroken(fw.cross_validate(**call), numbered)
    assert kept.items() <= fit_files(tmp_path).items()


@pytest.mark.filterwarnings("ignore:.*is damaged, so its fit is trained again")
@pytest.mark.parametrize("harm", [lambda b: b[:-9], lambda b: b"", lambda b: b[:-1] + bytes([b[-1] ^ 1])])
@pytest.mark.parametrize("file", ["fits/000003.record", "setup.record", "result.record", "foldwise.json"])
def test_a_damaged_file_costs_at_most_its_own_fit(tmp_path, numbered, file, harm):
    call = numbered | {"model": GaussianNB(), "n_jobs": 1, "out": tmp_path}
    fw.cross_validate(**call)
    kept = {name: stamp for name, stamp in fit_files(tmp_path).items() if name != Path(file).name}
    (tmp_path / file).write_bytes(harm((tmp_path / file).read_bytes()))
    if file != "foldwise.json":  # It has a spare.
        with pytest.raises(fw.InputError, match=f"{file} is missing, cut short or altered"):
            fw.load(tmp_path)
    fw.cross_validate(**call)
    assert kept.items() <= fit_files(tmp_path).items()
    assert_unbroken(fw.load(tmp_path), numbered)


def test_a_worker_that_dies_once_costs_only_time(notes, numbered):
    result = fw.cross_validate(Fickle(str(notes), "die once", 35), **numbered, n_jobs=2)
    assert (notes / "struck").exists()
    assert_unbroken(result, numbered)


def test_a_fit_that_always_kills_its_worker_is_named(tmp_path, notes, numbered):
    call = numbered | {"model": Fickle(str(notes), "die", 59), "n_jobs": 2, "out": tmp_path / "run"}
    with pytest.raises(
        fw.FitError, match=r"died twice in the fit for repeat 0, fold 5 \(signal 9"
    ) as failure:
        fw.cross_validate(**call)
    assert len(failure.value.outcomes) == len(fit_files(tmp_path / "run")) >= 4
    (notes / "armed").unlink()
    assert_unbroken(fw.cross_validate(**call), numbered)


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_a_fit_that_raises_is_named_and_the_finished_ones_are_kept(notes, numbered, n_jobs):
    with pytest.raises(fw.FitError, match="fold 5 failed with RuntimeError: as requested") as failure:
        fw.cross_validate(Fickle(str(notes), "raise", 59), **numbered, n_jobs=n_jobs)
    assert len(failure.value.outcomes) >= 6 - n_jobs
    unbroken = fw.cross_validate(GaussianNB(), **numbered, n_jobs=1).run.outcomes
    for outcome in failure.value.outcomes:
        np.testing.assert_array_equal(
            outcome.prediction.confidence, unbroken[outcome.index].prediction.confidence
        )
    assert f"{os.sep}failures.py" in str(failure.getrepr(style="native"))
