"""One rule, for every engine, on when training has blown up."""

import numpy as np

from foldwise.errors import DivergenceError
from foldwise.splits import Fit

ANY_EPOCH_GROWTH = 1000
LAST_EPOCH_GROWTH = 20
WEIGHT_GROWTH = 1e4


def check_losses(fit: Fit, losses: np.ndarray, untrained_loss: float, finished: bool) -> None:
    """`losses` are the training losses so far. A spike is forgiven if it is modest and passes."""
    limits = np.full(len(losses), ANY_EPOCH_GROWTH)
    limits[-1:] = LAST_EPOCH_GROWTH if finished else ANY_EPOCH_GROWTH
    if (wrong := ~(losses <= limits * max(untrained_loss, 1.0))).any():
        epoch = int(wrong.argmax())
        _fail(fit, epoch + 1, f"its loss went from {untrained_loss:.3g} to {losses[epoch]:.3g}")


def check_weights(fit: Fit, epoch: int, largest_before: float, largest_after: float) -> None:
    """Huge weights can hide behind an ordinary loss, once every unit is dead or saturated."""
    if not largest_after <= WEIGHT_GROWTH * max(largest_before, 1.0):
        _fail(fit, epoch, f"its largest weight went from {largest_before:.3g} to {largest_after:.3g}")


def _fail(fit: Fit, epoch: int, evidence: str) -> None:
    raise DivergenceError(
        f"The fit for {fit} diverged in epoch {epoch}: {evidence}. "
        "Lower the learning rate, or scale the features and targets."
    )
