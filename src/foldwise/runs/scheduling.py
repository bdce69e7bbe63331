"""Spreading fits over the cores."""

import functools
import queue
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import joblib

from foldwise.engines.protocol import Halted, Watcher
from foldwise.errors import FitError, require_count
from foldwise.runs.trial import Outcome, Trial

SECONDS_BETWEEN_TICKS = 0.1


@dataclass(frozen=True, eq=False)
class Work:
    """Fits of one trial that are still to be trained."""

    trial: Trial
    indices: Sequence[int]
    watcher: Watcher

    def batches(self) -> list[Sequence[int]]:
        size = self.trial.engine.fits_at_once
        return [self.indices[first : first + size] for first in range(0, len(self.indices), size)]


_cores = functools.cache(joblib.cpu_count)  # It heeds a container's limits, by reading several files.


def count_workers(n_jobs: int | None) -> int:
    if n_jobs is None or n_jobs == -1:
        return _cores()
    require_count("n_jobs", n_jobs)
    return n_jobs


def carry_out(
    works: Sequence[Work], n_jobs: int | None, executor: Any = None, tick: Callable[[], None] = lambda: None
) -> Generator[tuple[Work, Outcome | FitError], None, None]:
    """Yield each fit's outcome, or its error, as it ends. `tick` is called now and then in between.

    An error calls off the rest of that work. Closing the iterator calls off everything, and waits for it.
    """
    ended: queue.SimpleQueue[tuple[Work, Outcome | BaseException | None]] = queue.SimpleQueue()

    def run(work: Work, batch: Sequence[int]) -> None:
        try:
            work.watcher.stop_if_halted()
            for outcome in work.trial.run(batch, work.watcher):
                ended.put((work, outcome))
        except Halted:
            pass
        except BaseException as error:
            work.watcher.halt[0] = True
            ended.put((work, error))
        ended.put((work, None))

    alone = any(work.trial.engine.concurrency != "threads" for work in works)
    pool = ThreadPoolExecutor(1 if alone else count_workers(n_jobs), thread_name_prefix="foldwise")
    try:
        running = len([pool.submit(run, work, batch) for work in works for batch in work.batches()])
        while running:
            try:
                work, news = ended.get(timeout=SECONDS_BETWEEN_TICKS)
            except queue.Empty:
                tick()
                continue
            if news is None:
                running -= 1
            elif isinstance(news, Outcome | FitError):
                yield work, news
            else:
                raise news
    finally:
        for work in works:
            work.watcher.halt[0] = True
        pool.shutdown(cancel_futures=True)
