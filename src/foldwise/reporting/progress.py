"""A progress bar on standard error. It appears only on a terminal, and only once a run has proved slow."""

import sys
import time
from typing import Any

PATIENCE_SECONDS = 0.5


class ProgressBar:
    def __init__(self, wanted: bool = True) -> None:
        self._wanted, self._fits, self._stored = wanted, 0, 0
        self._finished: set[Any] = set()
        self._under_way: dict[Any, float] = {}
        self._due = (
            time.monotonic() + PATIENCE_SECONDS if wanted and sys.stderr and sys.stderr.isatty() else None
        )
        self._display: Any = None

    def expect(self, fits: int, stored: int = 0) -> None:
        """Count in some more fits, of which `stored` need no training."""
        self._fits, self._stored = self._fits + fits, self._stored + stored

    def advance(self, fit: Any, share: float) -> None:
        """Note how far one fit has come. Any thread may call this."""
        if fit not in self._finished:  # News from a cluster may come late.
            self._under_way[fit] = share

    def finish(self, fit: Any) -> None:
        """Note that one fit is done. Any thread may call this."""
        self._finished.add(fit)
        self._under_way.pop(fit, None)

    def say(self, message: str) -> None:
        if self._wanted and sys.stderr:
            print(message, file=sys.stderr)

    def draw(self) -> None:
        if self._due is None or time.monotonic() < self._due:
            return
        if self._display is None:
            from rich import console, progress

            columns = (
                progress.TextColumn("{task.description}"),
                progress.BarColumn(),
                progress.TaskProgressColumn(),
            )
            left = progress.TimeRemainingColumn(), progress.TextColumn("left")
            terminal = console.Console(stderr=True)
            self._display = progress.Progress(
                *columns, *left, console=terminal, transient=True, redirect_stdout=False
            )
            self._display.add_task("", total=self._fits, completed=self._stored)
            self._display.start()
        finished = self._stored + len(self._finished)
        done = finished + sum(list(self._under_way.values()))
        self._display.update(0, completed=done, description=f"{finished:,} of {self._fits:,} fits")

    def close(self) -> None:
        if self._display is not None:
            self._display.stop()
