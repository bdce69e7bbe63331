"""Spreading fits over threads, processes or a cluster."""

import contextlib
import functools
import threading
import warnings
from collections import deque
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass
from typing import Any

import joblib

from foldwise.engines.protocol import Halted, Watcher
from foldwise.errors import FitError, InputError, require_count
from foldwise.execution.library_settings import LibrarySettings
from foldwise.execution.trainer import Outcome, Trainer

SECONDS_BETWEEN_TICKS = 0.1
_cores = functools.cache(joblib.cpu_count)  # It heeds a container's limits, by reading several files.

Backend = Callable[[Trainer, Sequence[int], Watcher], Generator[Outcome]]
"""Trains the fits with these indices, wherever it does that, and yields their outcomes."""


@dataclass(eq=False)
class PendingFits:
    """The fits of one experiment that are still to be trained."""

    trainer: Trainer
    indices: Sequence[int]
    watcher: Watcher
    keep: Callable[[Outcome], None]
    """Takes each outcome on the thread that trained it, where Ctrl-C cannot cut it short."""
    error: FitError | None = None
    """The first failure, which calls off the other fits."""

    def batches(self) -> list[Sequence[int]]:
        """The indices, in groups of the size that the engine trains together."""
        size = self.trainer.engine.fits_at_once
        return [self.indices[first : first + size] for first in range(0, len(self.indices), size)]


def count_workers(n_jobs: int | None, executor: Any = None) -> int:
    """How many fits this machine may train at once."""
    if executor is not None:
        from foldwise.execution.cluster import check_client

        check_client(executor)
        if n_jobs is not None:
            raise InputError("n_jobs does not apply with executor: the cluster's size decides. Leave it out.")
        return 0
    if n_jobs is None or n_jobs == -1:
        return _cores()
    require_count("n_jobs", n_jobs)
    return n_jobs


def run_fits(
    pending: Sequence[PendingFits],
    n_jobs: int | None,
    executor: Any = None,
    tick: Callable[[], None] = lambda: None,
) -> None:
    """Train until each of `pending` is done or has its `error`. `tick` is called now and then meanwhile."""
    workers = count_workers(n_jobs, executor)
    pending = [fits for fits in pending if fits.indices]
    settings = LibrarySettings.of_this_thread()
    if executor is not None:
        from foldwise.execution.cluster import Cluster

        with contextlib.closing(Cluster(executor, settings)) as cluster:
            return _run_on_threads(pending, cluster.train, cluster.in_flight, tick)
    for concurrency in dict.fromkeys(fits.trainer.engine.concurrency for fits in pending):
        alike = [fits for fits in pending if fits.trainer.engine.concurrency == concurrency]
        # Counting stored fits too gives a resumed run the same threads, and so the same rounding.
        at_once = min(workers, sum(max(len(fits.trainer.plan), len(fits.indices)) for fits in alike))
        if concurrency == "processes" and at_once > 1:
            _run_on_processes(alike, at_once, settings, tick)
        else:
            train = functools.partial(_train_here, settings)
            _run_on_threads(alike, train, at_once if concurrency == "threads" else 1, tick)


def _train_here(
    settings: LibrarySettings, trainer: Trainer, batch: Sequence[int], watcher: Watcher
) -> Generator[Outcome]:
    with settings.applied():
        yield from trainer.run(batch, watcher)


def _run_on_processes(
    pending: Sequence[PendingFits], at_once: int, settings: LibrarySettings, tick: Callable[[], None]
) -> None:
    """Train in worker processes. A model that cannot be sent there trains here, with a warning."""
    from foldwise.execution.processes import Processes
    from foldwise.execution.serialization import SerializationError

    errors: dict[Trainer, SerializationError] = {}
    alone = threading.Lock()

    def train(trainer: Trainer, batch: Sequence[int], watcher: Watcher) -> Generator[Outcome]:
        done = 0
        if trainer not in errors:
            try:
                for outcome in processes.train(trainer, batch, watcher):
                    done += 1
                    yield outcome
                return
            except SerializationError as error:
                errors[trainer] = error
        with alone:
            watcher.stop_if_halted()
            yield from _train_here(settings, trainer, batch[done:], watcher)

    with contextlib.closing(Processes(max(1, _cores() // at_once), settings)) as processes:
        _run_on_threads(pending, train, at_once, tick)
    for error in errors.values():
        warnings.warn(
            f"The fits ran one at a time, because the model cannot be sent to another process ({error}).",
            stacklevel=2,
        )


def _run_on_threads(
    pending: Sequence[PendingFits], train: Backend, threads: int, tick: Callable[[], None]
) -> None:
    """Call `train` from so many threads, each of which takes the next batch until none is left."""
    waiting = deque((fits, batch) for fits in pending for batch in fits.batches())

    def halt() -> None:
        for fits in pending:
            fits.watcher.halt[0] = True

    def drain() -> None:
        while True:
            try:
                fits, batch = waiting.popleft()
            except IndexError:
                return
            try:
                fits.watcher.stop_if_halted()
                # Closed on this thread, where it has changed settings, even if `keep` fails.
                with contextlib.closing(train(fits.trainer, batch, fits.watcher)) as outcomes:
                    for outcome in outcomes:
                        fits.keep(outcome)
            except Halted:
                pass
            except FitError as error:
                fits.error = fits.error or error
                fits.watcher.halt[0] = True
            except BaseException:
                halt()
                raise

    with ThreadPoolExecutor(threads, thread_name_prefix="foldwise") as pool:
        try:
            futures = [pool.submit(drain) for _ in range(min(threads, len(waiting)))]
            while wait(futures, SECONDS_BETWEEN_TICKS).not_done:
                tick()
        finally:
            halt()
    for future in futures:
        future.result()
