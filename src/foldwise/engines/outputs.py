"""A network's outputs: what they are, which losses fit them, and how they become predictions.

A framework's `losses` module names its last layer as an `Ending` and its loss as a `LossType`.
Whether the two go together, and what follows if they do, is decided here.
"""

import math
from collections.abc import Set
from typing import Any, Literal, NamedTuple

import numpy as np

from foldwise.data.target import Target
from foldwise.data.task import Predicts, Task
from foldwise.engines.protocol import Prediction
from foldwise.errors import InputError
from foldwise.graph.training import Loss
from foldwise.graph.training import OutputKind as OutputKind

Ending = Literal["scores", "softmax", "log_softmax", "sigmoid"]
"""What a network ends in. Scores are unbounded: logits, or the values of a regression."""

Family = Literal["categorical", "binary", "margin", "distance", "other"]
"""Cross-entropy over exclusive classes or for each output, a hinge, or an error between values."""

Mismatch = Literal[
    "regression",
    "activated twice",
    "several labels",
    "one output",
    "needs softmax",
    "needs log_softmax",
    "needs probabilities",
    "gives no probabilities",
]
"""Why a loss does not fit. Each framework has its own words for the remedy."""

REFUSED: Set[Mismatch] = {"regression", "one output"}
"""With these nothing can be learned. With the others a model trains as in its framework, with a finding."""

GIVES_PROBABILITIES = "softmax", "sigmoid"
_FOR_CLASSES = frozenset({"categorical", "binary", "margin"})


class LossType(NamedTuple):
    """A loss, as far as it decides which networks and tasks it fits."""

    family: Family
    takes: OutputKind = "probabilities"


def check_width(width: int, target: Target) -> None:
    """Raise InputError unless there is an output for each class, label or target, or one for two classes."""
    if width != target.n_outputs and not (width == 1 and target.is_binary):
        raise InputError(
            f"The model has {width} outputs, but the task ({target.describe()}) needs {target.n_outputs}. "
            "Change its last layer, or pass a function that takes n_outputs and builds the model."
        )


def find_mismatch(loss: LossType, ending: Ending, width: int, target: Target) -> Mismatch | None:
    """The first reason why the loss does not fit this ending, number of outputs and task, if there is one."""
    family, is_activated = loss.family, ending in GIVES_PROBABILITIES
    if not target.task.is_discrete:
        if family not in _FOR_CLASSES:
            return None
        is_for_shares = loss.takes == "probabilities" and is_activated and are_probabilities(target.values)
        return None if is_for_shares else "regression"
    faults: dict[Mismatch, bool] = {
        "one output": family == "categorical" and width == 1,
        "activated twice": loss.takes == "logits"
        and (is_activated or (family, ending) == ("binary", "log_softmax")),
        "several labels": not target.task.is_exclusive and (family == "categorical" or "softmax" in ending),
        "needs softmax": loss == ("categorical", "probabilities") and ending != "softmax",
        "needs log_softmax": loss.takes == "log_probabilities" and ending != "log_softmax",
        "needs probabilities": loss == ("binary", "probabilities") and not is_activated,
        "gives no probabilities": family == "distance" and not is_activated,
    }
    return next((mismatch for mismatch, holds in faults.items() if holds), None)


def predicted_by(families: Set[Family], is_activated: bool) -> Predicts:
    """What a loss made of these families says about the task. A distance may be one between probabilities."""
    if families & _FOR_CLASSES:
        return None if "distance" in families else "classes"
    return "values" if "distance" in families and not is_activated else None


def ending_from_values(values: np.ndarray, tolerance: float) -> Ending:
    """The softmax or log-softmax that every row of (rows, outputs) shows by its sum, or else scores."""
    with np.errstate(invalid="ignore"):
        if (values >= 0).all() and (np.abs(values.sum(axis=1) - 1) < tolerance).all():
            return "softmax"
        return "log_softmax" if (np.abs(np.logaddexp.reduce(values, axis=1)) < tolerance).all() else "scores"


def are_probabilities(values: Any) -> bool:
    """Whether all of an array or tensor lies between 0 and 1."""
    return bool(((values >= 0) & (values <= 1)).all())


def output_kind_of(ending: Ending, loss: LossType) -> OutputKind:
    """What the outputs are. What scores stand for depends on the loss that trains them."""
    if ending != "scores":
        return "log_probabilities" if ending == "log_softmax" else "probabilities"
    if loss.family == "distance" or loss == ("binary", "probabilities"):
        return "indicators"
    return "independent_logits" if loss.family == "binary" else "logits"


def threshold_of(output_kind: OutputKind) -> float:
    """The output above which a label, or the second of two classes, is predicted."""
    if output_kind == "log_probabilities":
        return -math.log(2)
    return 0.5 if output_kind in ("probabilities", "indicators") else 0.0


def describe_doubt(loss: str, reason: str) -> str:
    """The finding on a loss that does not fit its model, for a reason that ends in the remedy."""
    return f"The model was trained as it is written, but its loss {loss} does not fit it: {reason}."


def loss_targets(target: Target, width: int, as_codes: bool, dtype: Any = np.float32) -> np.ndarray:
    """The targets as a loss reads them: a column of class codes, or a value for each output."""
    values = target.values
    if target.soft is not None and not as_codes:
        values = target.soft[:, -width:]
    elif width > 1 and not as_codes:
        values = target.as_columns(values)
    return np.ascontiguousarray(values.reshape(len(values), -1), dtype)


def compiled_output_kind(loss: Loss) -> OutputKind:
    """What a compiled network outputs."""
    return loss.output_kind or ("logits" if loss.name == "softmax" else "independent_logits")


def compiled_targets(loss: Loss, target: Target, width: int) -> np.ndarray:
    """The targets as the kernels read them for this loss. Raises InputError for the wrong `width`."""
    check_width(width, target)
    targets = loss_targets(
        target, width, as_codes=loss.takes_codes or (loss.name == "softmax" and target.soft is None)
    )
    return 1 - targets if loss.flipped else targets


def rows_unlike(width: int) -> int:
    """A size of batch for trying a loss, with which targets of the wrong form cannot broadcast by luck."""
    return 7 if width != 7 else 5


def interpret(outputs: np.ndarray, task: Task, output_kind: OutputKind, flipped: bool = False) -> Prediction:
    """The prediction that raw outputs stand for. If `flipped`, the one output is for the first class."""
    # Column by column in memory, because NumPy is slow to reduce short rows.
    values = np.array(outputs.reshape(len(outputs), -1), np.float64, order="F")
    if not task.is_discrete:
        return Prediction(values)
    if flipped:
        values = 2 * threshold_of(output_kind) - values
    if output_kind == "log_probabilities":
        values = np.exp(values)
    elif output_kind == "logits" and task.is_exclusive and values.shape[1] > 1:
        values -= values.max(axis=1, keepdims=True)
        np.exp(values, out=values)
    elif output_kind != "probabilities":
        values = np.exp(-np.logaddexp(0, threshold_of(output_kind) - values))
    if not task.is_exclusive:
        return Prediction(task.decide(values), values)
    if values.shape[1] == 1:
        values = np.hstack([1 - values, values])
    np.maximum(values, 1e-300, out=values)
    values /= values.sum(axis=1, keepdims=True)
    return Prediction(values.argmax(axis=1), values)
