"""Worker processes on this machine. They stay warm from one call to the next.

Each has its own pipe, so a death costs only that worker's fit, and one fit can be stopped alone.
"""

import contextlib
import math
import multiprocessing
import os
import shutil
import signal
import sys
import sysconfig
import tempfile
import threading
import time
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from joblib.externals.loky.backend import get_context, resource_tracker

from foldwise.engines.protocol import Halted, Watcher
from foldwise.errors import FitError
from foldwise.execution.library_settings import LibrarySettings
from foldwise.execution.serialization import (
    CodeDiffers,
    MappedPayload,
    PayloadCache,
    SerializationError,
    load_outcome,
)
from foldwise.execution.trainer import Outcome, Trainer
from foldwise.execution.worker import serve

POLL_SECONDS = 0.05
SECONDS_TO_HALT = 0.5
"""A worker that is asked to stop and takes longer than this is killed."""

_THREAD_LIMITS = ("OMP", "OPENBLAS", "MKL", "BLIS", "NUMEXPR", "NUMBA")
_IGNORED_VARIABLES = ("PYTEST_CURRENT_TEST",)
_SHARED_MEMORY = Path("/dev/shm")


class _Died(Exception):
    """A worker's pipe has closed."""


class _Worker:
    """A worker process, and this end of its pipe."""

    def __init__(self, environment: tuple) -> None:
        threads = str(environment[0])
        limits = {f"{library}_NUM_THREADS": threads for library in _THREAD_LIMITS}
        limits |= {"VECLIB_MAXIMUM_THREADS": threads, "TF_NUM_INTRAOP_THREADS": threads}
        self.environment, self.started, self.is_busy = environment, time.time(), False
        self.pipe, far_end = multiprocessing.Pipe()
        # Unlike the standard library's, loky's processes do not run the user's script again.
        self.process = get_context("loky").Process(target=serve, args=(far_end,), env=limits, daemon=True)
        with _starting:
            self.process.start()
        far_end.close()

    def ask(self, request: Any, watcher: Watcher) -> Iterator[tuple[str, Any]]:
        """Send a request, and yield the worker's messages until it is done."""
        self.is_busy, deadline = True, math.inf
        try:
            self.pipe.send(("train", request))
            while time.monotonic() < deadline:
                if watcher.halt[0] and deadline == math.inf:
                    self.pipe.send(("halt", None))
                    deadline = time.monotonic() + SECONDS_TO_HALT
                if self.pipe.poll(POLL_SECONDS):
                    kind, content = self.pipe.recv()
                    if kind == "done":
                        self.is_busy = False
                        return
                    yield kind, content
        except (EOFError, OSError) as error:
            raise _Died from error
        raise Halted

    def end(self) -> str:
        """Make sure that it is gone, and say how it went."""
        self.process.join(POLL_SECONDS)
        if self.process.is_alive():
            os.kill(self.process.pid, getattr(signal, "SIGKILL", signal.SIGTERM))
        self.process.join()
        self.pipe.close()
        code = self.process.exitcode or 0
        return f"exit code {code}" if code >= 0 else f"signal {-code}, {signal.strsignal(-code)}"


_starting = threading.Lock()
_warm: list[_Worker] = []
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_warm.clear)


class Processes:
    """The workers of one call. Each thread that calls `train` gets one to itself."""

    def __init__(self, threads_each: int, library_settings: LibrarySettings) -> None:
        variables = {name: value for name, value in os.environ.items() if name not in _IGNORED_VARIABLES}
        self._environment = threads_each, Path.cwd(), tuple(sys.path), variables
        """What a warm worker must have been started with."""
        self._library_settings = library_settings
        self._payloads, self._cleanup = PayloadCache(self._write), contextlib.ExitStack()
        self._warned: dict = {}
        self._idle: list[_Worker] = []
        edited = _last_edit()
        with _starting:
            while _warm:
                worker = _warm.pop()
                if worker.environment == self._environment and worker.started > edited:
                    self._idle.append(worker)
                else:
                    worker.end()

    def train(self, trainer: Trainer, batch: Sequence[int], watcher: Watcher) -> Iterator[Outcome]:
        """Yield these fits' outcomes. A fit whose worker dies gets one more try, on a new worker."""
        left = list(batch)
        for attempt in range(2):
            worker = self._take_worker(may_be_warm=not attempt)
            try:
                for outcome in self._train_on(worker, trainer, left.copy(), watcher):
                    left.remove(outcome.index)
                    yield outcome
                return
            except CodeDiffers:  # Earlier fits may have changed its modules.
                worker.is_busy = True
                if attempt:
                    raise
            except _Died:
                if not left:
                    return
            finally:
                if worker.is_busy:
                    ending = worker.end()
                else:
                    self._idle.append(worker)
            watcher.stop_if_halted()
        raise FitError(
            f"The worker process died twice in the fit for {trainer.plan.fit(left[0])} ({ending}). It may "
            "have run out of memory, or the model crashed it. Lower n_jobs; n_jobs=1 trains in this process."
        )

    def close(self) -> None:
        """Remove the call's data, and keep its workers warm for the next call."""
        for worker in self._idle:
            with contextlib.suppress(ConnectionError):
                worker.pipe.send(("forget", None))
        _warm.extend(self._idle)
        self._cleanup.close()

    def _train_on(
        self, worker: _Worker, trainer: Trainer, batch: list[int], watcher: Watcher
    ) -> Iterator[Outcome]:
        fits = {index: trainer.plan.fit(index, trainer.engine.stopping_share) for index in batch}
        failure = None
        request = self._payloads.of(trainer), batch, self._library_settings
        for kind, content in worker.ask(request, watcher):
            if kind == "epochs":
                watcher.epochs_done(fits[content[0]], content[1])
            elif kind == "warning":
                text, category, filename, line = content
                try:
                    warnings.warn_explicit(text, category, filename, line, registry=self._warned)
                except Warning as error:  # The caller's filters make it one.
                    reason = f"{category.__name__}: {text}"
                    raise FitError(f"The fit for {fits[batch[0]]} failed with {reason}") from error
            elif isinstance(content, Exception):
                failure = content
            else:
                yield load_outcome(trainer, content)
        if failure is not None:
            raise failure

    def _take_worker(self, may_be_warm: bool) -> _Worker:
        with contextlib.suppress(IndexError):
            while not ((worker := self._idle.pop()).process.is_alive() and may_be_warm):
                worker.end()
            return worker
        if multiprocessing.current_process().daemon:
            raise SerializationError("this is a daemonic process, which may not start others")
        return _Worker(self._environment)

    def _write(self, pieces: list[np.ndarray]) -> MappedPayload:
        return MappedPayload.write(pieces, self._cleanup.enter_context(_scratch_file(sum(map(len, pieces)))))


@contextlib.contextmanager
def _scratch_file(size: int) -> Iterator[Path]:
    """A temporary path, in memory if there is room. loky's tracker removes it if this process is killed."""
    has_room = os.access(_SHARED_MEMORY, os.W_OK) and shutil.disk_usage(_SHARED_MEMORY).free > 2 * size
    folder = tempfile.mkdtemp(prefix="foldwise-", dir=_SHARED_MEMORY if has_room else None)
    resource_tracker.register(folder, "folder")
    try:
        yield Path(folder, "payload")
    finally:
        shutil.rmtree(folder, ignore_errors=True)
        resource_tracker.unregister(folder, "folder")


def _last_edit() -> float:
    """When the user last changed a module. An older worker would go on training the old model."""
    installed = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
    latest = 0.0
    for module in list(sys.modules.values()):
        file = getattr(module, "__dict__", {}).get("__file__")
        if isinstance(file, str) and not file.startswith(installed):
            with contextlib.suppress(OSError):
                latest = max(latest, Path(file).stat().st_mtime)
    return latest
