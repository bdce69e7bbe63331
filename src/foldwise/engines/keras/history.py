"""The loss and accuracy of an epoch, whatever metrics the model was compiled with."""

from collections.abc import Mapping
from typing import Any

import keras
import numpy as np
from keras import ops

from foldwise.data.task import Task
from foldwise.engines.history import EpochLog
from foldwise.engines.keras import internals
from foldwise.engines.keras.batches import Feed
from foldwise.engines.keras.losses import Contract
from foldwise.engines.outputs import threshold_of
from foldwise.engines.protocol import Watcher
from foldwise.errors import InputError

ACCURACY = "foldwise_accuracy"


class _Accuracy(keras.metrics.Mean):
    def __init__(self, task: Task, contract: Contract) -> None:
        super().__init__(name=ACCURACY)
        self._task, self._contract = task, contract

    def update_state(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> None:
        width = int(np.prod(self._contract.shape))
        outputs = ops.reshape(y_pred, (-1, width))
        truth = ops.reshape(y_true, (-1,) if self._contract.as_codes else (-1, width))
        if self._task.is_exclusive and width > 1:
            truth = truth if self._contract.as_codes else ops.argmax(truth, axis=1)
            right = ops.equal(ops.argmax(outputs, axis=1), ops.cast(truth, "int32"))
        else:
            threshold = threshold_of(self._contract.output_kind)
            right = ops.all(ops.equal(outputs > threshold, truth > 0.5), axis=1)
        super().update_state(ops.cast(right, self.dtype), sample_weight)

    def result(self) -> Any:
        """NaN if a custom training step never updates it."""
        return ops.divide(self.total, self.count)


def add_accuracy(model: Any, task: Task, contract: Contract) -> None:
    """Have a classifier log its accuracy, beside the user's metrics."""
    if task.is_discrete:
        internals.add_weighted_metric(model, _Accuracy(task, contract))


def start_log(feed: Feed, watcher: Watcher, untrained_loss: float) -> EpochLog:
    """An empty log for the feed's fit."""
    assert feed.settings.epochs is not None
    return EpochLog(feed.job.fit, watcher, untrained_loss, feed.settings.epochs, feed.settings.patience)


def figures_of(logs: Mapping[str, Any], prefix: str = "", logged_as: str = "") -> dict[str, float]:
    """The loss and accuracy in Keras's logs whose names start with `logged_as`, named as in `HISTORY`."""
    losses = [name for name in logs if name.startswith(logged_as) and name.endswith("loss")]
    if not losses:
        raise InputError(
            'The model\'s train_step and test_step must report their loss, under the name "loss".'
        )
    loss = logs.get(f"{logged_as}loss", logs[losses[0]])
    return {f"{prefix}loss": float(loss), f"{prefix}accuracy": float(logs.get(logged_as + ACCURACY, np.nan))}
