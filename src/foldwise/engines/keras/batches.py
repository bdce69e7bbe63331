"""A fit's rows as the batches that Keras takes."""

import math
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np

from foldwise.data.features import Features, as_array, map_parts, numbers_of, parts_of, sample_shape
from foldwise.data.preprocessing.inputs import Inputs
from foldwise.engines.protocol import Job, Settings
from foldwise.engines.seeding import call_with
from foldwise.errors import InputError

DEFAULT_BATCH_SIZE = 32
NUMBERS_PER_PASS, MOST_ROWS_PER_PASS = 1 << 17, 512


def arrays_of(features: Features, floatx: str | None = None) -> Any:
    """The features as NumPy arrays, with floats in Keras's precision."""
    floatx = floatx or keras.config.floatx()

    def convert(part: Any) -> np.ndarray:
        values = numbers_of(part)
        return values.astype(floatx, copy=False) if values.dtype.kind == "f" else values

    return map_parts(convert, features)


def dtypes_of(inputs: Inputs) -> list[str]:
    """The type in which each input reaches the model."""
    return [part.dtype.name for part in parts_of(arrays_of(inputs.take(np.arange(1))))]


def row_size(features: Features) -> int:
    """How many numbers one row holds, over all inputs."""
    return sum(math.prod(part.shape[1:]) for part in parts_of(features))


def rows_per_pass(inputs: Inputs, batch_size: int) -> int:
    """How many rows to evaluate at once. Small rows go in larger batches than they train in."""
    size = row_size(inputs.take(np.arange(1)))
    return max(min(batch_size, len(inputs)), min(NUMBERS_PER_PASS // size, MOST_ROWS_PER_PASS, len(inputs)))


def chunks(rows: np.ndarray, size: int) -> list[np.ndarray]:
    """The rows in runs of `size`, of which the last may be shorter."""
    return [rows[first : first + size] for first in range(0, len(rows), size)]


@dataclass(frozen=True, eq=False)
class Feed:
    """One fit's batches, for training and for evaluation."""

    job: Job
    settings: Settings
    targets: np.ndarray
    floatx: str
    is_row_mean: bool
    """Whether the loss is a plain mean over rows, so that the size of a batch does not change it."""

    @property
    def batch_size(self) -> int:
        return self.settings.batch_size or DEFAULT_BATCH_SIZE

    def batch(self, rows: np.ndarray) -> tuple[Any, ...]:
        """Inputs, targets and any weights. Without weights it is a pair, as a `train_step` may expect."""
        data = self.job.data
        pair = arrays_of(data.inputs.take(rows), self.floatx), self.targets[rows]
        return pair if data.weights is None else (*pair, data.weights[rows].astype(self.floatx))

    def order(self, epoch: int) -> np.ndarray:
        """The training rows, in this epoch's order."""
        fit = self.job.fit
        rng = np.random.default_rng([fit.seed, epoch])
        return rng.permutation(fit.train) if self.settings.shuffle else fit.train

    def training_batch(self, rows: np.ndarray, epoch: int) -> tuple[Any, ...]:
        """The batch after `augment`, if there is one."""
        x, *rest = self.batch(rows)
        if self.settings.augment is None:
            return x, *rest
        rng = np.random.default_rng([self.job.fit.seed, epoch, rows[0] + 1])
        changed = arrays_of(map_parts(as_array, call_with(self.settings.augment, x, rng=rng)), self.floatx)
        if sample_shape(changed) != sample_shape(x) or len(parts_of(changed)[0]) != len(rows):
            raise InputError("augment must return a batch of the shape that it was given.")
        return changed, *rest

    def passes(self, rows: np.ndarray) -> list[np.ndarray]:
        """The rows in batches for evaluation, which are larger where that leaves the loss the same."""
        size = self.batch_size
        return chunks(rows, rows_per_pass(self.job.data.inputs, size) if self.is_row_mean else size)

    def rows_for_untrained_loss(self) -> np.ndarray:
        """A sample of training rows. Where it can, it is as large as a test pass, to spare a compilation."""
        fit = self.job.fit
        count = max(len(self.passes(fit.test)[0]) if len(fit.test) else 0, DEFAULT_BATCH_SIZE)
        return fit.train[np.linspace(0, len(fit.train) - 1, count).astype(int)]
