"""Training on a Dask cluster."""

import contextlib
import sys
import threading
import time
import uuid
import warnings
import weakref
from collections import deque
from collections.abc import Generator, Sequence
from concurrent.futures import CancelledError
from typing import Any

import numpy as np

from foldwise.engines.protocol import HISTORY, Halted, Watcher
from foldwise.errors import FitError, InputError
from foldwise.execution.library_settings import LibrarySettings
from foldwise.execution.serialization import (
    Payload,
    PayloadCache,
    SerializationError,
    load_outcome,
    train_on_worker,
)
from foldwise.execution.trainer import Outcome, Trainer
from foldwise.splits import Fit

TOPIC = "foldwise"
POLL_SECONDS = 0.1
SECONDS_BETWEEN_REPORTS = 0.5
FEWEST_IN_FLIGHT, MOST_IN_FLIGHT = 16, 1024

_subscribed: weakref.WeakSet = weakref.WeakSet()
_listeners: dict[str, tuple[dict[int, Fit], Watcher]] = {}
"""On the client: each task's fits, and the watcher of their progress."""
_halted: deque[str] = deque(maxlen=4 * MOST_IN_FLIGHT)
_running: dict[str, Watcher] = {}
"""On a worker: the means to halt each task."""
_training = threading.Lock()
_unpacking = threading.Lock()


def check_client(executor: Any) -> None:
    """Raise InputError unless `executor` is a running, blocking Dask client."""
    distributed = sys.modules.get("distributed")
    if distributed is None or not isinstance(executor, distributed.Client):
        raise InputError(
            f"executor must be a dask.distributed.Client, not {type(executor).__name__}. "
            "To use this machine's cores, leave it out and set n_jobs."
        )
    if executor.asynchronous or executor.status != "running":
        raise InputError("The Dask client is closed or asynchronous. Pass a running, blocking Client.")


class Cluster:
    """One call's tasks on a cluster. `in_flight` threads may call `train` at once."""

    def __init__(self, client: Any, settings: LibrarySettings) -> None:
        self._client, self._settings, self._payloads = client, settings, PayloadCache(self._upload)
        # More tasks than threads keep every worker busy, and let an adaptive cluster see the demand.
        self.in_flight = min(max(2 * sum(client.nthreads().values()), FEWEST_IN_FLIGHT), MOST_IN_FLIGHT)
        if client not in _subscribed:
            client.subscribe_topic(TOPIC, _on_event)
            _subscribed.add(client)

    def train(self, trainer: Trainer, batch: Sequence[int], watcher: Watcher) -> Generator[Outcome]:
        """Train these fits in one task, and yield their outcomes."""
        key = f"foldwise-fit-{uuid.uuid4().hex}"
        fits = {index: trainer.plan.fit(index, trainer.engine.stopping_share) for index in batch}
        _listeners[key] = fits, watcher
        try:
            payloads = self._payloads.of(trainer)
            future = self._client.submit(_train, tuple(batch), self._settings, *payloads, key=key)
            for reply in self._wait_for(future, fits[batch[0]], watcher):
                yield load_outcome(trainer, reply)
        except SerializationError as error:
            raise InputError(
                f"The model cannot be sent to the cluster ({error}). It must pickle, and the workers "
                "need the modules that it comes from, unchanged: install them, or use client.upload_file."
            ) from error
        finally:
            del _listeners[key]

    def close(self) -> None:
        """Free the data on the cluster, which would stay for as long as a traceback refers to it."""
        if self._payloads.handles and self._client.status == "running":
            self._client.cancel(list(self._payloads.handles.values()))

    def _wait_for(self, future: Any, fit: Fit, watcher: Watcher) -> list[bytes | Exception]:
        from distributed import KilledWorker

        ended = threading.Event()
        future.add_done_callback(lambda _: ended.set())
        while not ended.wait(POLL_SECONDS):
            if watcher.halt[0] and not future.done():
                # Cancelling alone would leave a task that has started running to its end.
                future.cancel()
                self._client.run(_halt, future.key, on_error="ignore")
                raise Halted
        try:
            return future.result()
        except KilledWorker as error:
            raise FitError(
                f"Every worker that tried the fit for {fit} died. They may have run out of memory, or the "
                "model crashed them. Read the workers' logs."
            ) from error
        except (CancelledError, ImportError) as error:
            raise FitError(
                f"The cluster dropped the fit for {fit} ({error!r}). Check that the scheduler is up, "
                "and that the workers have the same packages as this machine."
            ) from error

    def _upload(self, pieces: list[np.ndarray]) -> Any:
        """Send it as a task, which the scheduler can run again. Scattered data would die with its worker."""
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            return self._client.submit(Payload, pieces, key=f"foldwise-data-{uuid.uuid4().hex}")


def _on_event(event: tuple[float, Any]) -> None:
    key, index, figures = event[1]
    if listener := _listeners.get(key):
        fits, watcher = listener
        watcher.epochs_done(fits[index], np.frombuffer(figures).reshape(-1, len(HISTORY)))


class _RemoteWatcher(Watcher):
    """Passes a task's progress to the client, as events."""

    def __init__(self, key: str) -> None:
        from distributed import get_worker

        super().__init__()
        self._key, self._worker, self._last = key, get_worker(), time.monotonic()

    def epochs_done(self, fit: Fit, history: np.ndarray) -> None:
        if time.monotonic() - self._last > SECONDS_BETWEEN_REPORTS:
            self._last = time.monotonic()
            self._worker.log_event(TOPIC, (self._key, fit.index, history.astype(float).tobytes()))


def _train(batch: Sequence[int], settings: LibrarySettings, *payloads: Payload) -> list[bytes | Exception]:
    """The task that a worker runs."""
    from distributed import get_worker

    key = str(get_worker().get_current_task())
    _running[key] = watcher = _RemoteWatcher(key)
    if key in _halted:
        watcher.halt[0] = True
    try:
        with _unpacking:
            trainer = Trainer(*(payload.content for payload in payloads))
        with contextlib.nullcontext() if trainer.engine.concurrency == "threads" else _training:
            return [Halted()] if watcher.halt[0] else list(train_on_worker(trainer, batch, watcher, settings))
    except SerializationError as error:
        return [error]
    finally:
        _running.pop(key, None)


def _halt(key: str) -> None:
    _halted.append(key)  # A task that is waiting on this worker may start before it is cancelled.
    if watcher := _running.get(key):
        watcher.halt[0] = True
