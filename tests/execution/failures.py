"""Models that fail, die or hang on request, and ways to watch runs in other processes."""

import _thread
import contextlib
import multiprocessing
import os
import signal
import subprocess
import sys
import textwrap
import threading
import time
from pathlib import Path

import psutil
import pytest
from sklearn.naive_bayes import GaussianNB

import foldwise as fw

PATIENCE_SECONDS = 90


class Fickle(GaussianNB):
    """Notes each fit's process in `notes`. While `notes/armed` exists, the fit that tests `row` misbehaves.

    The first feature must be the row's number.
    """

    def __init__(self, notes="", mishap="", row=0):
        super().__init__()
        self.notes, self.mishap, self.row = notes, mishap, row

    def fit(self, X, y):
        notes = Path(self.notes)
        with (notes / "fits").open("a") as log:
            print(os.getpid(), file=log)
        if self.row not in X[:, 0] and (notes / "armed").exists():
            (notes / "struck").touch()
            if self.mishap == "raise":
                raise RuntimeError("as requested")
            if self.mishap == "hang":
                time.sleep(10 * PATIENCE_SECONDS)
            if self.mishap == "die once":
                (notes / "armed").unlink()
            os.kill(os.getpid(), signal.SIGKILL)
        return super().fit(X, y)


def network_or_killer(width, notes):
    """Without a width, a model that kills its process in the fit that tests row 35."""
    return fw.MLP((width,), optimizer="adam") if width else Fickle(notes, "die", 35)


class CountsArrivals(GaussianNB):
    """A stand-in transformer that notes each process that unpickles it with the data.

    It is not fitted until so many `processes` have, so that a quick worker cannot take every fit.
    """

    def __init__(self, notes="", processes=0):
        self.notes, self.processes = notes, processes

    def __setstate__(self, state):
        vars(self).update(state)
        if "fitted_" not in state:
            with Path(self.notes, "arrivals").open("a") as log:
                print(os.getpid(), file=log)

    def fit_transform(self, X, y=None):
        if multiprocessing.parent_process():
            wait_until(lambda: len(set(noted(Path(self.notes, "arrivals")))) >= self.processes)
        self.fitted_ = True
        return X

    def transform(self, X):
        return X


def noted(path):
    return [int(line) for line in path.read_text().split()] if path.exists() else []


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        assert time.monotonic() < deadline, "It never happened."
        time.sleep(0.01)


def interrupt_once_curves_appear(folder, X, y, **options):
    """These fits would run for hours, so returning shows that progress was heard and halting obeyed."""
    seen = []

    def watch():
        try:
            wait_until(lambda: list(folder.rglob("events.*")))
            seen.append(True)
        finally:
            _thread.interrupt_main()

    model, handler = fw.MLP(hidden=(512, 512), optimizer="sgd"), signal.getsignal(signal.SIGINT)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            threading.Thread(target=watch, daemon=True).start()
            fw.cross_validate(model, X, y, cv=2, epochs=10**6, out=folder, **options)
    finally:
        signal.signal(signal.SIGINT, handler)
    assert seen


def fit_files(folder):
    """What changes if a file is written again."""
    return {p.name: [p.stat().st_ino, p.stat().st_mtime_ns] for p in Path(folder).glob("fits/0*.record")}


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def is_gone(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


@contextlib.contextmanager
def script(folder, source):
    """Run a script that has no main guard, in a process group of its own."""
    (folder / "script.py").write_text(
        "import signal\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"  # A background job inherits SIG_IGN.
        "import numpy as np, foldwise as fw\n"
        "X, y = np.arange(120.0).reshape(60, 2) / 2, np.arange(60) % 2\n" + textwrap.dedent(source)
    )
    process = subprocess.Popen(
        [sys.executable, "script.py"],
        cwd=folder,
        env=os.environ | {"PYTHONPATH": os.pathsep.join([str(Path(__file__).parents[1]), *sys.path])},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )
    with process:
        try:
            yield process
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
