"""Reading what the user's model gives for some rows: labels, values or probabilities. Nothing is guessed."""

import contextlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from foldwise.data.features import as_array, as_frame
from foldwise.data.target import Target
from foldwise.data.task import Task
from foldwise.engines.protocol import Prediction
from foldwise.errors import InputError

TOLERANCE = 0.02
"""Of a sum of probabilities. Half precision is off by this much."""


def column_order(target: Target, is_one_hot: bool) -> np.ndarray:
    """The class codes in the order of the columns of probabilities: y's own columns, or else sorted."""
    if target.task.is_exclusive and not is_one_hot:
        with contextlib.suppress(TypeError):
            return np.argsort(target.labels, kind="stable")
    return np.arange(target.n_outputs)


@dataclass(frozen=True, eq=False)
class Answers:
    """What one fit's answers must be like."""

    task: Task
    labels: np.ndarray
    order: np.ndarray
    """See `column_order`."""
    seen: np.ndarray
    """Those of `order` that the fit had training rows of."""
    positive: int

    def read(self, given: Any, rows: int, classes: Any = None, is_probability: bool = False) -> Prediction:
        """The prediction that `given` stands for. `classes` are the model's own names for its columns."""
        if isinstance(given, list) and is_probability and not self.task.is_exclusive:
            given = _of_each_label(given, classes)
        if (frame := as_frame(given)) is not None and self._codes(frame.columns) is not None:
            given, classes = frame[list(self.labels)] if not self.task.is_exclusive else frame, frame.columns
        values = _as_rows(given, rows)
        if self.task.is_exclusive:
            return self._classes(values, classes, is_probability)
        values = values.reshape(rows, -1)
        if values.shape[1] != len(self.labels) or values.dtype.kind not in "biuf":
            raise InputError(
                f"The trained model gives {values.shape[1]} {values.dtype} values for each row, but the task "
                f"({self.task.describe(len(self.labels))}) needs {len(self.labels)} numbers."
            )
        values = values.astype(np.float64)
        if not self.task.is_discrete:
            return Prediction(values)
        if not is_probability and np.isin(values, (0, 1)).all():
            return Prediction(values.astype(np.int64))
        return Prediction(self.task.decide(_probabilities(values, "a sigmoid")), values.clip(0, 1))

    def _classes(self, values: np.ndarray, classes: Any, is_probability: bool) -> Prediction:
        if values.ndim > 2:
            raise InputError(
                f"The trained model gives the shape {values.shape}, not (rows,) or (rows, classes)."
            )
        if values.ndim == 1 or values.shape[1] == 1:
            values = values.ravel()
            if not is_probability and (codes := self._codes(values)) is not None:
                return Prediction(codes)
            if is_probability and len(self.seen) == 1:
                return self._spread(values[:, None].astype(np.float64), self.seen)
            return self._spread(self._both_classes(values), self.order)
        if values.dtype.kind not in "biuf":
            raise InputError(f"The trained model gives {values.shape[1]} labels for each row, but y has one.")
        prediction = self._spread(values.astype(np.float64), self._columns(values.shape[1], classes))
        return prediction if is_probability or values.dtype.kind == "f" else Prediction(prediction.predicted)

    def _codes(self, values: Any) -> np.ndarray | None:
        """The codes of these labels, or None if one is no label."""
        code_of = {label: code for code, label in enumerate(self.labels.tolist())}
        with contextlib.suppress(KeyError, TypeError):
            return np.array([code_of[value] for value in np.asarray(values).tolist()], np.int64)
        return None

    def _both_classes(self, values: np.ndarray) -> np.ndarray:
        """Two columns for one number in each row, which is the second class's probability."""
        labels = self.labels[self.order].tolist()
        is_fraction = values.dtype.kind == "f" and not np.array_equal(values, np.round(values))
        if len(labels) != 2 or not (
            is_fraction or (values.dtype.kind == "f" and np.isin(values, (0, 1)).all())
        ):
            stranger = next((value for value in values.tolist() if value not in labels), values[0])
            raise InputError(
                f"The trained model gives {stranger!r}, which is none of the classes {_listed(labels)}. Have "
                "it give labels as they are in y, not their codes, or a column of probabilities for each "
                "class."
            )
        if self.positive != self.order[1] and labels not in ([0, 1], [-1, 1]):
            raise InputError(
                f"The trained model gives one probability for each row, which could be of {labels[0]!r}, the "
                f"positive class, or of {labels[1]!r}, the second. Give a column for each, in the order "
                f"{labels}."
            )
        values = _probabilities(values.astype(np.float64), "a sigmoid")
        return np.column_stack([1 - values, values])

    def _columns(self, width: int, classes: Any) -> np.ndarray:
        """The code of each column's class."""
        if classes is not None and len(classes) == width:
            if (codes := self._codes(classes)) is not None and len(set(codes.tolist())) == width:
                return codes
            # A model that was trained on codes names those, and they count the classes in sorted order.
            if not np.array_equal(classes, np.arange(width)):
                raise InputError(
                    f"The trained model's classes_ are {_listed(list(classes))}, but those of y are "
                    f"{_listed(self.labels[self.order].tolist())}. Train it on y as it is given."
                )
        if width in (len(self.order), len(self.seen)):
            return self.order if width == len(self.order) else self.seen
        fewer = (
            f", or for the {len(self.seen)} among this fit's rows" if len(self.seen) < len(self.order) else ""
        )
        raise InputError(
            f"The trained model gives {width} columns. Give one for each of the {len(self.order)} classes"
            f"{fewer}, in sorted order. The training function gets `classes` and `n_outputs` if it declares "
            "them."
        )

    def _spread(self, values: np.ndarray, codes: np.ndarray) -> Prediction:
        """Probabilities of these classes, with zeros for the others."""
        sums = _probabilities(values, "a softmax").sum(axis=1, keepdims=True)
        if (np.abs(sums - 1) > TOLERANCE).any():
            raise InputError(
                f"The trained model's probabilities sum to {sums[np.nanargmax(np.abs(sums - 1)), 0]:.3g} in "
                "a row, not to 1. Apply a softmax over the classes, or give labels."
            )
        confidence = np.zeros((len(values), len(self.labels)))
        confidence[:, codes] = values.clip(0, 1) / sums
        return Prediction(codes[values.argmax(axis=1)], confidence)


def _as_rows(given: Any, rows: int) -> np.ndarray:
    if given is None or isinstance(given, Mapping | str) or hasattr(given, "_fields"):
        raise InputError(
            f"The trained model gives a {type(given).__name__}. It must give an array of labels, values or "
            "probabilities, with one row for each row that it is asked about."
        )
    if hasattr(given, "detach") and given.is_floating_point():
        given = given.detach().double()  # NumPy has no bfloat16.
    elif isinstance(given, list | tuple) and given and hasattr(given[0], "detach"):
        given = [as_array(each) for each in given]
    try:
        values = as_array(given)
    except InputError:
        raise InputError(
            "The trained model gives pieces of unequal length. Join its batches into one array."
        ) from None
    if values.ndim == 0 and rows == 1:  # A `squeeze` has taken the axis of the rows too.
        return values[None]
    if rows == 1 and values.ndim == 1 and len(values) > 1:
        return values[None]
    if values.shape[:1] != (rows,):
        raise InputError(
            f"The trained model gives the shape {values.shape} for {rows:,} rows. It must answer for each "
            "row, in order: join its batches, and do not let a DataLoader drop the last one."
        )
    if values.dtype == object and values.ndim == 1:
        return pd.Series(values).infer_objects().to_numpy()
    return values


def _probabilities(values: np.ndarray, remedy: str) -> np.ndarray:
    """The values, unless they cannot be probabilities. NaN and infinity are reported as divergence."""
    if not np.isfinite(values).all():
        return np.full(values.shape, np.nan)
    if values.min() < -1e-6 or values.max() > 1 + 1e-6:
        raise InputError(
            f"The trained model gives numbers from {values.min():.3g} to {values.max():.3g}, which are not "
            f'probabilities. If they are logits, apply {remedy}. If y is a quantity, pass task="regression".'
        )
    return values


def _of_each_label(tables: list[Any], classes: Any) -> Any:
    """scikit-learn gives a table for each label, with a column for each value that the fit saw it take."""
    if not all(np.ndim(table) == 2 for table in tables):
        return tables
    values = classes if isinstance(classes, list) else [np.arange(2)] * len(tables)
    return np.column_stack(
        [table[:, each == 1].sum(axis=1) for table, each in zip(tables, values, strict=True)]
    )


def _listed(labels: list[Any]) -> str:
    return str(labels) if len(labels) <= 8 else f"{str(labels[:8])[:-1]}, ...]"
