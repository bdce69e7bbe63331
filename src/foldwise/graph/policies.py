"""What is decided or recorded after each epoch, as plain data. Nothing here can see the test fold."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

STOPPING_SHARE = 0.15
"""The part of the training rows that is usually set aside to decide on."""

Measure = Callable[[np.ndarray, np.ndarray, np.ndarray | None], float]
"""(the network's outputs, the targets as its loss reads them, the rows' weights) → a number."""


@dataclass(frozen=True)
class Figure:
    """A number that describes an epoch. That of the training rows is gathered while they are trained on."""

    measure: Literal["loss", "accuracy", "rate"] | Measure = "loss"
    rows: Literal["train", "stop"] = "stop"


@dataclass(frozen=True)
class Monitor:
    """A figure, and what counts as an improvement in it."""

    figure: Figure = Figure()
    maximize: bool = False
    min_gain: float = 0.0
    relative: bool = False
    """Whether `min_gain` is a share of the best value."""
    single: bool = False
    """Whether values are compared in float32, which decides a gain of just about `min_gain`."""

    def improves(self, value: float, best: float | None) -> bool:
        """Whether the value beats `best` by more than `min_gain`. Anything beats None."""
        if best is None:
            return True
        gain = self.min_gain if self.maximize else -self.min_gain
        if self.single:
            value, best = float(np.float32(float(np.float32(value)) - gain)), float(np.float32(best))
        else:
            best = best * (1 + gain) if self.relative else best + gain
        return value > best if self.maximize else value < best


@dataclass(frozen=True)
class Stopping:
    """Stop once `patience` epochs in a row have not improved."""

    patience: int
    monitor: Monitor = Monitor()
    restore_best: bool = True
    keeps_small_gains: bool = True
    """Whether a gain below `min_gain` still makes a new best, though the wait goes on."""
    baseline: float | None = None
    """Only an improvement on this, too, ends the wait."""
    start: int = 0
    """How many epochs pass unwatched."""


@dataclass(frozen=True)
class Plateau:
    """Multiply the learning rates by `factor` once `patience` epochs in a row have not improved."""

    patience: int
    monitor: Monitor
    factor: float
    cooldown: int
    """How many epochs after that do not count."""
    floors: tuple[float, ...]
    """The lowest rate for each group."""
    least_change: float = 0.0


@dataclass(frozen=True)
class RateRule:
    """Set the learning rate before each epoch."""

    rate_for: Callable[[int, float], float]
    """(the epoch counted from 0, the rate so far) → its rate."""


@dataclass(frozen=True, eq=False)
class Snapshot:
    """A fit after an epoch. Each sequence has an array for each of the network's parameters."""

    values: Sequence[np.ndarray]
    means: Sequence[np.ndarray]
    """The optimiser's m."""
    squares: Sequence[np.ndarray]
    """The optimiser's v."""
    steps: int
    rate: float


@dataclass(frozen=True, eq=False)
class Checkpoint:
    """Save the fit after each epoch or, with a monitor, after each that improves."""

    path: str
    """A format string, which is given `epoch`, counted from 1, and the `figures`."""
    figures: dict[str, Figure]
    write: Callable[[str, Snapshot], None]
    monitor: Monitor | None = None
    threshold: float | None = None
    """What the first epoch to be saved must improve on."""


@dataclass(frozen=True, eq=False)
class Log:
    """Write a CSV file with a line for each epoch: its number from 0, and the figures, or NA for None."""

    path: str
    figures: dict[str, Figure | None]
    separator: str = ","
    append: bool = False


Policy = Stopping | Plateau | RateRule | Checkpoint | Log
