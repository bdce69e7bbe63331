"""A fit's history, and the rule that every engine follows on when training has diverged."""

import numpy as np

from foldwise.engines.protocol import HISTORY, Watcher
from foldwise.errors import DivergenceError
from foldwise.splits import Fit

ANY_EPOCH_GROWTH = 1000
LAST_EPOCH_GROWTH = 20
WEIGHT_GROWTH = 1e4


def check_losses(fit: Fit, losses: np.ndarray, untrained_loss: float, finished: bool) -> None:
    """Raise DivergenceError if the training losses so far have blown up. A modest spike may pass."""
    limits = np.full(len(losses), ANY_EPOCH_GROWTH)
    limits[-1:] = LAST_EPOCH_GROWTH if finished else ANY_EPOCH_GROWTH
    if (wrong := ~(losses <= limits * max(untrained_loss, 1.0))).any():
        epoch = int(wrong.argmax())
        _fail(fit, epoch + 1, f"its loss went from {untrained_loss:.3g} to {losses[epoch]:.3g}")


def check_weights(fit: Fit, epoch: int, largest_before: float, largest_after: float) -> None:
    """Raise DivergenceError on huge weights, which dead or saturated units hide from the loss."""
    if not largest_after <= WEIGHT_GROWTH * max(largest_before, 1.0):
        _fail(fit, epoch, f"its largest weight went from {largest_before:.3g} to {largest_after:.3g}")


def _fail(fit: Fit, epoch: int, evidence: str) -> None:
    raise DivergenceError(
        f"The fit for {fit} diverged in epoch {epoch}: {evidence}. "
        "Lower the learning rate, or scale the features and targets."
    )


class EpochLog:
    """Keeps the history, reports progress, catches divergence and decides on early stopping."""

    def __init__(
        self, fit: Fit, watcher: Watcher, untrained_loss: float, epochs: int, patience: int | None
    ) -> None:
        self._fit, self._watcher = fit, watcher
        self._untrained_loss, self._patience = untrained_loss, patience
        self._history = np.full((epochs, len(HISTORY)), np.nan)
        self._best = np.inf
        self.epochs = 0
        self.kept_epoch: int | None = None

    @property
    def history(self) -> np.ndarray:
        """A row of `HISTORY` for each epoch so far."""
        return self._history[: self.epochs]

    @property
    def finished(self) -> bool:
        """Whether the epochs or the patience have run out."""
        waited = self.epochs - (self.kept_epoch or 0)
        return self.epochs == len(self._history) or (self._patience is not None and waited >= self._patience)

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
