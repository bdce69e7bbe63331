"""The kinds of prediction problem. Each knows the form of its targets, and what follows from that.

`values` are targets or predictions: (n,) class codes if the task `is_exclusive`, and otherwise (n, k).
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, Literal

import numpy as np

from foldwise.errors import InputError

Predicts = Literal["classes", "values"] | None
"""What a model's own loss or type says about the task, if anything."""
MOST_BINS, FEWEST_IN_BIN = 10, 10


class UnclearTask(InputError):
    """The targets can be read in two ways, and the user has to say which."""


@dataclass(frozen=True)
class Task(ABC):
    """A kind of prediction problem."""

    name: ClassVar[str]
    """As the user gives it."""
    output: ClassVar[str]
    """What one of the k outputs is called."""
    is_discrete: ClassVar[bool]
    """Whether each output is true or false of a row, and so has a probability."""
    is_exclusive: ClassVar[bool] = False
    """Whether exactly one output is true of each row."""
    default_metrics: ClassVar[tuple[str, ...]]
    row_metric: ClassVar[str]
    """A metric that has a value for any set of rows."""
    default_loss: ClassVar[Literal["softmax", "sigmoid", "squared"]]

    def __str__(self) -> str:
        return self.name

    @abstractmethod
    def describe(self, n_outputs: int) -> str:
        """The task in words."""

    @abstractmethod
    def decide(self, scores: np.ndarray) -> np.ndarray:
        """The values that (n, k) probabilities or estimates come to."""

    @abstractmethod
    def strata(self, values: np.ndarray) -> np.ndarray:
        """A code for each row, which splits keep in proportion."""

    @abstractmethod
    def baseline(
        self, values: np.ndarray, weights: np.ndarray, n_outputs: int
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """One answer for every row, and its (k,) probabilities if the task has any."""

    def as_columns(self, values: np.ndarray, n_outputs: int) -> np.ndarray:
        """The values as (n, k), with a column for each output."""
        return values

    def decode(self, values: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """The values in the user's own labels and shape."""
        return values[:, 0] if len(labels) == 1 else values


class Classification(Task):
    """One class for each row."""

    name, output = "classification", "class"
    is_discrete = is_exclusive = True
    default_metrics = "accuracy", "balanced_accuracy", "f1", "roc_auc", "log_loss"
    row_metric, default_loss = "accuracy", "softmax"

    def describe(self, n_outputs: int) -> str:
        return f"classification, {n_outputs} classes"

    def decide(self, scores: np.ndarray) -> np.ndarray:
        return scores.argmax(axis=1)

    def strata(self, values: np.ndarray) -> np.ndarray:
        return values

    def baseline(
        self, values: np.ndarray, weights: np.ndarray, n_outputs: int
    ) -> tuple[np.ndarray, np.ndarray]:
        shares = np.bincount(values, weights, n_outputs) / weights.sum()
        return np.array(shares.argmax()), shares

    def as_columns(self, values: np.ndarray, n_outputs: int) -> np.ndarray:
        return values[:, None] == np.arange(n_outputs)

    def decode(self, values: np.ndarray, labels: np.ndarray) -> np.ndarray:
        return labels[values]


class Multilabel(Task):
    """Any number of labels for each row."""

    name, output = "multilabel", "label"
    is_discrete = True
    default_metrics = "accuracy", "f1", "roc_auc", "log_loss"
    row_metric, default_loss = "accuracy", "sigmoid"

    def describe(self, n_outputs: int) -> str:
        return f"multi-label classification, {n_outputs} labels"

    def decide(self, scores: np.ndarray) -> np.ndarray:
        return (scores > 0.5).astype(np.int64)

    def strata(self, values: np.ndarray) -> np.ndarray:
        """Each row's rarest label."""
        rarest = np.where(values, values.sum(axis=0), len(values) + 1).argmin(axis=1)
        return np.where(values.any(axis=1), rarest + 1, 0)

    def baseline(
        self, values: np.ndarray, weights: np.ndarray, n_outputs: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """The commonest set of labels. Each label's majority could give a set that no row has."""
        packed = np.ascontiguousarray(np.packbits(values != 0, axis=1))
        sets = packed.view(f"V{packed.shape[1]}")[:, 0]
        _, first, which = np.unique(sets, return_index=True, return_inverse=True)
        return values[first[np.bincount(which, weights).argmax()]], np.average(values, 0, weights)


class Regression(Task):
    """One or more quantities for each row."""

    name, output = "regression", "target"
    is_discrete = False
    default_metrics = "r2", "mae", "rmse"
    row_metric, default_loss = "mae", "squared"

    def describe(self, n_outputs: int) -> str:
        return "regression" + (f", {n_outputs} targets" if n_outputs > 1 else "")

    def decide(self, scores: np.ndarray) -> np.ndarray:
        return scores

    def strata(self, values: np.ndarray) -> np.ndarray:
        """The quantile bin of each row's first target."""
        bins = min(MOST_BINS, len(values) // FEWEST_IN_BIN)
        sample = np.sort(values[:: len(values) // 10_000 + 1, 0])
        return np.searchsorted(np.unique(sample[np.arange(1, bins) * len(sample) // bins]), values[:, 0])

    def baseline(self, values: np.ndarray, weights: np.ndarray, n_outputs: int) -> tuple[np.ndarray, None]:
        return np.average(values, 0, weights), None


CLASSIFICATION, MULTILABEL, REGRESSION = Classification(), Multilabel(), Regression()
TASKS: dict[str, Task] = {task.name: task for task in (CLASSIFICATION, MULTILABEL, REGRESSION)}
