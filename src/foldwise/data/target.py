"""The targets, in one form for each task."""

from dataclasses import dataclass

import numpy as np

from foldwise.data.task import Task


@dataclass(frozen=True, eq=False)
class Target:
    """What is to be predicted: the task, each row's coded targets, and the user's names for them."""

    task: Task
    values: np.ndarray
    """Class codes as (n,), or 0/1 labels or regression targets as (n, k)."""
    labels: np.ndarray
    """(k,) the user's names for the classes, labels or targets."""
    name: str
    positive: int = 1
    """With two classes, the code of the one that precision, recall and F1 are about."""
    soft: np.ndarray | None = None
    """(n, k) the probabilities to train on, if the labels are soft. `values` then holds the likeliest."""
    is_column: bool = False
    """Whether y came with the shape (n, 1)."""
    is_ordered: bool = False
    """Whether y came as an ordered category."""

    @property
    def n_outputs(self) -> int:
        return len(self.labels)

    @property
    def is_binary(self) -> bool:
        return self.task.is_exclusive and self.n_outputs == 2

    @property
    def series(self) -> np.ndarray:
        """A line of n values for each label or quantity, or one line of class codes."""
        return self.values.reshape(len(self.values), -1).T

    def decode(self, values: np.ndarray) -> np.ndarray:
        """Coded targets or predictions in the user's own terms."""
        return self.task.decode(values, self.labels)

    def as_columns(self, values: np.ndarray) -> np.ndarray:
        """Coded targets or predictions with a column for each output."""
        return self.task.as_columns(values, self.n_outputs)

    def as_given(self, rows: np.ndarray) -> np.ndarray:
        """These rows' targets in the user's own labels and shape."""
        decoded = self.decode(self.values[rows])
        return decoded[:, None] if self.is_column else decoded

    def strata(self, rows: np.ndarray) -> np.ndarray:
        """A code for each of these rows, which splits keep in proportion."""
        return self.task.strata(self.values[rows])

    def describe(self) -> str:
        """The task in words, with the positive class."""
        positive = f" (positive: {self.labels[self.positive]})" if self.is_binary else ""
        soft = "" if self.soft is None else ", trained on soft labels and scored by the likeliest"
        return self.task.describe(self.n_outputs) + positive + soft
