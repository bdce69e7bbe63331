"""The targets, in one form for each task."""

from dataclasses import dataclass

import numpy as np

from foldwise.data.task import Task


@dataclass(frozen=True, eq=False)
class Target:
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

    @property
    def n_outputs(self) -> int:
        return len(self.labels)

    def decode(self, values: np.ndarray) -> np.ndarray:
        """Coded targets or predictions in the user's own terms."""
        if self.task == "classification":
            return self.labels[values]
        return values[:, 0] if self.n_outputs == 1 else values

    def as_given(self, rows: np.ndarray) -> np.ndarray:
        """These rows' targets in the user's own labels and shape."""
        decoded = self.decode(self.values[rows])
        return decoded[:, None] if self.is_column else decoded

    def describe(self) -> str:
        count = self.n_outputs
        soft = "" if self.soft is None else ", trained on soft labels and scored by the likeliest"
        if self.task == "classification":
            positive = f" (positive: {self.labels[self.positive]})" if count == 2 else ""
            return f"classification, {count} classes{positive}{soft}"
        if self.task == "multilabel":
            return f"multi-label classification, {count} labels{soft}"
        return "regression" + (f", {count} targets" if count > 1 else "")
