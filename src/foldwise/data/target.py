"""`y` becomes a task, and targets in one form for each task."""

import contextlib
from dataclasses import dataclass
from typing import Any, get_args

import numpy as np
import pandas as pd

from foldwise.data.features import as_array, as_frame
from foldwise.data.tables import cells, tidy
from foldwise.data.task import Predicts, Task
from foldwise.errors import InputError, require_choice

ALWAYS_CLASSES = 20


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
        if self.task == "classification":
            return f"classification, {count} classes" + (
                f" (positive: {self.labels[self.positive]})" if count == 2 else ""
            )
        if self.task == "multilabel":
            return f"multi-label classification, {count} labels"
        return "regression" + (f", {count} targets" if count > 1 else "")


def target_columns(y: Any) -> dict[Any, Any]:
    """The columns of `y` by name; nameless ones are numbered."""
    if (frame := as_frame(y)) is not None:
        return {name: _values_of(column) for name, column in frame.items()}
    if isinstance(getattr(y, "dtype", None), pd.api.extensions.ExtensionDtype):
        return {getattr(y, "name", None) or "y": _values_of(pd.Series(y))}
    # NumPy would turn a list's NaN among words into the word "nan".
    array = pd.Series(y).to_numpy() if isinstance(y, list) and y and np.ndim(y[0]) == 0 else as_array(y)
    if array.ndim not in (1, 2) or 0 in array.shape[1:]:
        raise InputError(
            f"y must hold a value or a row of values for each row of X, not shape {array.shape}."
        )
    if array.ndim == 1 or array.shape[1] == 1:
        return {getattr(y, "name", None) or "y": array.ravel()}
    return dict(enumerate(array.T))


def _values_of(column: pd.Series) -> Any:
    if isinstance(column.dtype, pd.CategoricalDtype):
        return column.array
    # As objects, whole numbers with gaps do not turn into floats.
    return column.to_numpy(object if column.dtype.kind in "iu" and column.hasnans else None)


def tidy_labels(column: Any) -> Any:
    """Missing marks become missing, and labels that differ only by stray spaces become the first of them."""
    if not isinstance(column, np.ndarray) or pd.api.types.infer_dtype(column) != "string":
        return column
    codes, labels = pd.factorize(column)
    words = [cells.cleaned(label) for label in labels]
    spellings: dict[str, Any] = dict.fromkeys(cells.marks_among_words(words))
    tidied = [spellings.setdefault(word, label) for word, label in zip(words, labels, strict=True)]
    return np.array([*tidied, None], object)[codes]


def _typed(column: Any, task: str | None) -> np.ndarray:
    """Numbers that are held as text or as objects become numbers, unless they could be class codes."""
    array = np.asarray(column)
    if array.dtype.kind not in "OU":
        return array
    if not pd.api.types.is_hashable(array[0]):
        raise InputError("y holds lists or records. For several labels, give a column of 0 and 1 for each.")
    series = pd.Series(array).infer_objects()
    wants_values = task == "regression"
    if series.dtype.kind == "O" and (wants_values or (task is None and series.nunique() > ALWAYS_CLASSES)):
        with contextlib.suppress(InputError):
            typed = tidy(series.to_frame()).frame[0]
            is_quantity = typed.dtype.kind in "iuf" and not typed.hasnans
            if is_quantity and (wants_values or (typed % 1).any() or typed.nunique() > len(typed) / 2):
                return typed.to_numpy()
    return series.to_numpy()


def make_target(columns: dict[Any, Any], task: str | None, predicts: Predicts) -> Target:
    """From columns with no missing values."""
    if task is not None:
        require_choice("task", task, get_args(Task))
    names = np.array(list(columns))
    if task is None and predicts:
        task = "regression" if predicts == "values" else "classification" if len(columns) == 1 else None
    if task is None and [type(column) for column in columns.values()] == [pd.Categorical]:
        task = "classification"
    arrays = [_typed(column, task) for column in columns.values()]
    name = "y" if len(names) > 1 and names.dtype.kind == "i" else ", ".join(map(str, names))
    is_numeric = all(array.dtype.kind in "biuf" for array in arrays)
    if is_numeric and not all(np.isfinite(array).all() for array in arrays):
        raise InputError(f"The target {name} holds infinity. Correct those rows or leave them out.")
    if len(arrays) == 1 and task in (None, "classification"):
        codes, labels = pd.factorize(arrays[0], sort=True)
        if task or not is_numeric or _are_classes(labels, np.bincount(codes)):
            return _classes(codes, labels, name)
    if not is_numeric:
        raise InputError(
            f"The target {name} is not numeric, so it cannot be "
            + ("a regression target." if len(arrays) == 1 else "several targets. Code each label as 0 or 1.")
        )
    values = np.stack(arrays, axis=1).astype(np.float64)
    is_binary = bool(((values == 0) | (values == 1)).all())
    if task in (None, "classification") and is_binary and (values.sum(axis=1) == 1).all():
        return _classes(values.argmax(axis=1), names, name)
    if (values == values[0]).all():
        raise InputError(f"The target {name} is the same in every row, so there is nothing to predict.")
    if task in (None, "multilabel") and is_binary and len(arrays) > 1:
        return Target("multilabel", values.astype(np.int64), names, name)
    if task not in (None, "regression") or (task is None and predicts == "classes"):
        raise InputError(
            f"The target {name} cannot be used for {task or 'classification'}. "
            "Give one column of classes, one-hot rows, or two or more columns of 0 and 1 for several labels."
        )
    return Target("regression", values, names, name)


def _are_classes(labels: np.ndarray, counts: np.ndarray) -> bool:
    """Class codes are evenly filled or run without a gap. Counts and ages thin out into a ragged tail."""
    if labels.dtype.kind == "f" and (labels != np.round(labels)).any():
        return False
    if len(labels) <= ALWAYS_CLASSES:
        return True
    even = counts.mean() >= 5 and counts.min() >= max(2, counts.mean() / 10)
    gapless = labels[0] in (0, 1) and labels[-1] - labels[0] == len(labels) - 1
    return bool(even or (gapless and len(labels) ** 2 <= counts.sum()))


def _classes(codes: np.ndarray, labels: np.ndarray, name: str) -> Target:
    if (codes == codes[0]).all():
        raise InputError(
            f"The target {name} has only one class, {labels[codes[0]]}, so there is nothing to tell apart."
        )
    if len(labels) > max(len(codes) / 2, ALWAYS_CLASSES) or len(labels) == len(codes):
        raise InputError(
            f"The target {name} has {len(labels):,} different values in {len(codes):,} rows, too many to be "
            "classes. Choose another target or, for a quantity, set the task to regression."
        )
    return Target("classification", codes.astype(np.int64), labels, name)
