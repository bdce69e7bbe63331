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

Backend = Callable[[Trainer, Sequence[int], Watcher], Generator[Outcome]]


@dataclass(eq=False)
class PendingFits:
    """Fits of one trial that are still to be trained."""

    trainer: Trainer
    indices: Sequence[int]
    watcher: Watcher
    keep: Callable[[Outcome], None]
    """Takes each outcome on the thread that trained it, where Ctrl-C cannot cut it short."""
    error: FitError | None = None
    """The first failure, which calls off the rest of this work."""

    def batches(self) -> list[Sequence[int]]:
        size = self.trainer.engine.fits_at_once
        return [self.indices[first : first + size] for first in range(0, len(self.indices), size)]


_cores = functools.cache(joblib.cpu_count)  # It heeds a container's limits, by reading several files.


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
    works: Sequence[PendingFits],
    n_jobs: int | None,
    executor: Any = None,
    tick: Callable[[], None] = lambda: None,
) -> None:
    """Train until each work is done or has its `error`. `tick` is called now and then meanwhile."""
    workers = count_workers(n_jobs, executor)
    works = [work for work in works if work.indices]
    settings = LibrarySettings.of_this_thread()
    if executor is not None:
        from foldwise.execution.cluster import Cluster

        with contextlib.closing(Cluster(executor, settings)) as cluster:
            return _share_out(works, cluster.train, cluster.in_flight, tick)
    for concurrency in dict.fromkeys(work.trainer.engine.concurrency for work in works):
        alike = [work for work in works if work.trainer.engine.concurrency == concurrency]
        # Counting stored fits too gives a resumed run the same threads, and so the same rounding.
        lanes = min(workers, sum(max(len(work.trainer.plan), len(work.indices)) for work in alike))
        if concurrency == "processes" and lanes > 1:
            _share_among_processes(alike, lanes, settings, tick)
        else:
            train = functools.partial(_train_here, settings)
            _share_out(alike, train, lanes if concurrency == "threads" else 1, tick)


def _train_here(
    settings: LibrarySettings, trainer: Trainer, batch: Sequence[int], watcher: Watcher
) -> Generator[Outcome]:
    with settings.applied():
        yield from trainer.run(batch, watcher)


def _share_among_processes(
    works: Sequence[PendingFits], lanes: int, settings: LibrarySettings, tick: Callable[[], None]
) -> None:
    from foldwise.execution.processes import Processes
    from foldwise.execution.serialization import SerializationError

    obstacles: dict[Trainer, SerializationError] = {}
    alone = threading.Lock()

    def train(trainer: Trainer, batch: Sequence[int], watcher: Watcher) -> Generator[Outcome]:
        done = 0
        if trainer not in obstacles:
            try:
                for outcome in processes.train(trainer, batch, watcher):
                    done += 1
                    yield outcome
                return
            except SerializationError as obstacle:
                obstacles[trainer] = obstacle
        with alone:
            watcher.stop_if_halted()
            yield from _train_here(settings, trainer, batch[done:], watcher)

    with contextlib.closing(Processes(max(1, _cores() // lanes), settings)) as processes:
        _share_out(works, train, lanes, tick)
    for obstacle in obstacles.values():
        warnings.warn(
            f"The fits ran one at a time, because the model cannot be sent to another process ({obstacle}).",
            stacklevel=2,
        )


def _share_out(works: Sequence[PendingFits], train: Backend, lanes: int, tick: Callable[[], None]) -> None:
    """Each lane is a thread that takes the next batch until none is left."""
    waiting = deque((work, batch) for work in works for batch in work.batches())

    def halt() -> None:
        for work in works:
            work.watcher.halt[0] = True

    def lane() -> None:
        while True:
            try:
                work, batch = waiting.popleft()
            except IndexError:
                return
            try:
                work.watcher.stop_if_halted()
                # Closed on this thread, where it has changed settings, even if `keep` fails.
                with contextlib.closing(train(work.trainer, batch, work.watcher)) as outcomes:
                    for outcome in outcomes:
                        work.keep(outcome)
            except Halted:
                pass
            except FitError as error:
                work.error = work.error or error
                work.watcher.halt[0] = True
            except BaseException:
                halt()
                raise

    with ThreadPoolExecutor(lanes, thread_name_prefix="foldwise") as pool:
        try:
            futures = [pool.submit(lane) for _ in range(min(lanes, len(waiting)))]
            while wait(futures, SECONDS_BETWEEN_TICKS).not_done:
                tick()
        finally:
            halt()
    for future in futures:
        future.result()
