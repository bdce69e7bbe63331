"""The jobs of an array fill one folder with `only`. examples/job_array.py runs them as processes."""

import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import pytest

import foldwise as fw

pytestmark = pytest.mark.usefixtures("no_drawing")


@pytest.fixture
def call(blobs, tmp_path):
    def call(**options):
        options = {"cv": 6, "epochs": 3, "out": tmp_path / "run"} | options
        return fw.cross_validate(fw.MLP((4,)), *blobs, **options)

    return call


def files_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_jobs_that_start_at_once_give_the_numbers_of_one_call(call, blobs, tmp_path):
    whole, gate = call(out=None, refit=True), threading.Barrier(5)

    def job(only):
        gate.wait()
        return call(only=only, refit=True)

    with ThreadPoolExecutor(5) as pool:
        list(pool.map(job, [0, [1], (2, 2), range(3, 5), "refit"]))
    state = call(only=[], refit=True)
    assert (state.folder, state.fits, state.missing) == (tmp_path / "run", 7, [5])
    assert "6 of 7 fits are stored" in str(state)
    with pytest.raises(fw.InputError, match="has 5 of 6 fits") as unfinished:
        fw.load(state.folder)
    assert "only" not in str(unfinished.value).rpartition("folder:")[2]

    trained = []
    result = call(refit=True, on_epoch=trained.append)
    assert {each["fit"] for each in trained} == {5}
    for table in "summary", "history", "predictions":
        pd.testing.assert_frame_equal(getattr(result, table), getattr(whole, table), check_exact=True)
    assert (result.predict_proba(blobs[0]) == whole.predict_proba(blobs[0])).all()


def test_a_fit_has_one_writer_and_scoring_waits_for_the_jobs(call):
    def meanwhile(figures):
        if figures["epoch"] == 1:
            for only in [3], [2, 3], None:
                with pytest.raises(fw.InputError, match="a job has taken on fit 3"):
                    call(only=only)
            assert 2 not in call(only=[2]).missing

    def while_scoring(figures):
        with pytest.raises(fw.InputError, match="Another run is writing"):
            call(only=[0])

    assert call(only=[3], on_epoch=meanwhile).missing == [0, 1, 4, 5]
    assert call(on_epoch=while_scoring).summary.equals(call(out=None).summary)


def test_a_job_with_other_settings_changes_nothing(call, tmp_path):
    call(only=[0])
    before = files_in(tmp_path)
    with pytest.raises(fw.InputError, match=r"epochs \(3 there, 4 here\)"):
        call(only=[1], epochs=4)
    assert files_in(tmp_path) == before


def test_a_late_job_leaves_the_scores_as_they_are(blobs, tmp_path):
    X, y = blobs
    options = {"cv": 2, "epochs": 2, "out": tmp_path}
    result = fw.cross_validate(fw.MLP((4,)), X, y == 0, **options)
    assert fw.cross_validate(fw.MLP((4,)), X, y == 0, **options, positive=False, only=1).missing == []
    assert str(fw.load(tmp_path)) == str(result)


def test_a_job_that_is_killed_while_writing_blocks_nobody(call, tmp_path):
    call(only=[0])
    script = (
        "import os, sys, pathlib; from foldwise.storage.jobs import reserve\n"
        "with reserve(folder := pathlib.Path(sys.argv[1]), [1]):\n"
        "    (folder / 'fits/partial-000001.record').write_bytes(b'foldwise'); os._exit(9)"
    )
    assert subprocess.run([sys.executable, "-c", script, tmp_path / "run"]).returncode == 9
    assert list(tmp_path.glob("run/jobs/*.json"))
    assert call(only=[1]).missing == [2, 3, 4, 5]
    assert not [*tmp_path.rglob("partial-*"), *tmp_path.glob("run/jobs/*.json")]
    assert call().summary.equals(call(out=None).summary)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"only": [6]}, "There is no fit 6. They run from 0 to 5"),
        ({"only": [-1]}, "only must be a whole number"),
        ({"only": "3"}, "only must be a whole number"),
        ({"only": ["refit"]}, "no refit"),
        ({"only": [0], "out": None}, "only needs out"),
    ],
)
def test_a_wrong_only_is_refused_before_anything_is_written(call, tmp_path, options, message):
    with pytest.raises(fw.InputError, match=message):
        call(**options)
    assert not list(tmp_path.iterdir())


def test_a_search_takes_no_only(blobs, tmp_path):
    with pytest.raises(fw.InputError, match="only does not apply to search"):
        fw.search(fw.MLP, {"hidden": [(3,), (4,)]}, *blobs, only=[0], out=tmp_path)
