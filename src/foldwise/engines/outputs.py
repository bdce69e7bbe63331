"""A network's raw outputs become predictions."""

from typing import Literal

import numpy as np

from foldwise.data.target import Target
from foldwise.data.task import Task
from foldwise.engines.protocol import Prediction
from foldwise.errors import InputError

OutputKind = Literal["logits", "independent_logits", "probabilities", "log_probabilities"]
"""What a classifier outputs. Independent logits each pass through a sigmoid, not through one softmax."""


def check_width(width: int, target: Target) -> None:
    """Two classes may share one output."""
    if width != target.n_outputs and not (width == 1 and target.is_binary):
        raise InputError(
            f"The model has {width} outputs, but the task ({target.describe()}) needs {target.n_outputs}. "
            "Change its last layer, or pass a function that takes n_outputs and builds the model."
        )


def interpret(outputs: np.ndarray, task: Task, output_kind: OutputKind) -> Prediction:
    # Column by column in memory, because NumPy is slow to reduce short rows.
    values = np.array(outputs.reshape(len(outputs), -1), np.float64, order="F")
    if not task.is_discrete:
        return Prediction(values)
    if output_kind == "log_probabilities":
        values = np.exp(values)
    elif output_kind == "logits" and task.is_exclusive and values.shape[1] > 1:
        values -= values.max(axis=1, keepdims=True)
        np.exp(values, out=values)
    elif output_kind != "probabilities":
        values = np.exp(-np.logaddexp(0, -values))
    if not task.is_exclusive:
        return Prediction(task.decide(values), values)
    if values.shape[1] == 1:
        values = np.hstack([1 - values, values])
    np.maximum(values, 1e-300, out=values)
    values /= values.sum(axis=1, keepdims=True)
    return Prediction(values.argmax(axis=1), values)


def loss_targets(target: Target, width: int, as_codes: bool) -> np.ndarray:
    """The targets as a loss reads them: a column of class codes, or a value for each output."""
    if target.soft is not None and not as_codes:
        return np.ascontiguousarray(target.soft[:, -width:], np.float32)
    if target.task.is_exclusive and width > 1 and not as_codes:
        return (target.values[:, None] == np.arange(width)).astype(np.float32)
    return np.ascontiguousarray(target.values.reshape(len(target.values), -1), np.float32)


def squared_errors(prediction: Prediction, target: Target, rows: np.ndarray) -> np.ndarray:
    """For each row, of the values or, for classes and labels, of the probabilities."""
    truth = target.as_columns(target.values[rows])
    guess = prediction.predicted if prediction.confidence is None else prediction.confidence
    return ((guess - truth) ** 2).sum(axis=1)
