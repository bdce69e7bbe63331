"""The bookkeeping of a fit whose epochs are driven from Python."""

import numpy as np

from foldwise.engines.divergence import check_losses
from foldwise.engines.protocol import HISTORY, Watcher
from foldwise.splits import Fit


class EpochLog:
    """Keeps the history, reports progress, catches divergence and decides on early stopping."""

    def __init__(
        self, fit: Fit, watcher: Watcher, untrained_loss: float, epochs: int, patience: int | None
    ) -> None:
        self._fit, self._watcher, self._untrained_loss, self._patience = (
            fit,
            watcher,
            untrained_loss,
            patience,
        )
        self._history = np.full((epochs, len(HISTORY)), np.nan)
        self._best = np.inf
        self.epochs = 0
        self.kept_epoch: int | None = None

    @property
    def history(self) -> np.ndarray:
        return self._history[: self.epochs]

    @property
    def finished(self) -> bool:
        out_of_patience = (
            self._patience is not None and self.epochs - (self.kept_epoch or 0) >= self._patience
        )
        return out_of_patience or self.epochs == len(self._history)

    def add(self, **figures: float) -> bool:
        """Note an epoch's figures, named as in `HISTORY`. True means: these are the weights to keep."""
        self._watcher.stop_if_halted()
        for name, value in figures.items():
            self._history[self.epochs, HISTORY.index(name)] = value
        self.epochs += 1
        is_best = self._patience is not None and figures["stop_loss"] < self._best
        if is_best:
            self._best, self.kept_epoch = figures["stop_loss"], self.epochs
        check_losses(self._fit, self.history[:, 0], self._untrained_loss, self.finished)
        self._watcher.epochs_done(self._fit, self.history)
        return is_best
