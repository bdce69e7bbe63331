"""`on_epoch`: each fit's figures, from the training threads to the user's function on the caller's thread."""

import threading
from collections import deque
from collections.abc import Callable
from typing import Any

import numpy as np

from foldwise.engines.protocol import HISTORY
from foldwise.execution.trainer import Trainer


class EpochQueue:
    """Hands on every epoch once and in order, however often and however late a history is reported.

    Loggers keep their state for each thread, so the function is called only by `deliver`.
    """

    def __init__(self, on_epoch: Callable[[dict[str, Any]], object] | None) -> None:
        self._on_epoch, self._lock = on_epoch, threading.Lock()
        self._seen: dict[tuple[Trainer, int], int] = {}
        self._waiting: deque[tuple[Trainer, int, int, np.ndarray]] = deque()
        self.error: BaseException | None = None
        """What the function raised."""

    def extend(self, trainer: Trainer, index: int, history: np.ndarray) -> None:
        """Queue what is new in a fit's history so far. Any thread may call this."""
        if self._on_epoch is None:
            return
        with self._lock:
            if len(history) > (seen := self._seen.get((trainer, index), 0)):
                self._waiting.append((trainer, index, seen, history[seen:].copy()))
                self._seen[trainer, index] = len(history)

    def deliver(self) -> None:
        """Call the function with each epoch that is waiting."""
        for _ in range(len(self._waiting)):
            trainer, index, seen, history = self._waiting.popleft()
            plan = trainer.plan
            if index == len(plan) or plan.train_size(split := plan.splits[index]) == len(plan.target.values):
                continue  # A refit has no test rows, and no place in the history.
            fit: dict[str, Any] = {"experiment": trainer.label} if trainer.label else {}
            fit |= {"fit": index, "repeat": split.repeat, "fold": split.fold}
            names = [name for name in HISTORY if plan.target.task.is_discrete or "accuracy" not in name]
            for epoch, line in enumerate(history[:, list(map(HISTORY.index, names))].tolist(), seen + 1):
                figures = {name: value for name, value in zip(names, line, strict=True) if value == value}
                self._call(fit | {"epoch": epoch} | figures)

    def _call(self, figures: dict[str, Any]) -> None:
        assert self._on_epoch is not None
        try:
            self._on_epoch(figures)
        except BaseException as error:
            self.error = error
            raise
