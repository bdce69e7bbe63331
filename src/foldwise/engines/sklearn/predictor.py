"""A fitted estimator, and its predictions in the form of the targets."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn import config_context

from foldwise.data.preprocessing.inputs import Inputs
from foldwise.data.task import Task
from foldwise.engines.protocol import Prediction
from foldwise.engines.sklearn.model import final_estimator, is_skorch_net
from foldwise.engines.sklearn.wrappers import TensorForm
from foldwise.errors import InputError


@dataclass(frozen=True, eq=False)
class SklearnPredictor:
    """One fit's estimator."""

    estimator: Any
    task: Task
    labels: np.ndarray
    """What the estimator calls each class."""
    form: TensorForm | None = None
    config: dict[str, Any] | None = None
    """scikit-learn's settings during the fit."""

    def predict(self, inputs: Inputs, rows: np.ndarray) -> Prediction:
        X = inputs.take(rows)
        if self.form:
            X = self.form.features(X, is_skorch_net(self.estimator))
        with config_context(**self.config or {}):
            if not self.task.is_discrete:
                values = np.asarray(self.estimator.predict(X), np.float64).reshape(len(rows), -1)
                return Prediction(self._with_width(values, len(self.labels)))
            confidence = self._confidence(X)
            if not self.task.is_exclusive:
                if self.form and confidence is not None:  # A skorch net's own `predict` picks one label.
                    return Prediction(self.task.decide(confidence), confidence)
                chosen = _dense(self.estimator.predict(X))
                return Prediction(self._with_width(chosen, len(self.labels)).astype(int), confidence)
            predicted = np.asarray(self.estimator.predict(X)).ravel()
        if self.form and confidence is not None and not np.isin(predicted, self.labels).all():
            return Prediction(confidence.argmax(axis=1), confidence)  # The net has outputs to spare.
        return Prediction(self._codes(predicted), confidence)

    def _codes(self, labels: np.ndarray) -> np.ndarray:
        code_of = {label: code for code, label in enumerate(self.labels.tolist())}
        return np.array([code_of[label] for label in labels.tolist()], np.int64)

    def _with_width(self, outputs: np.ndarray, width: int) -> np.ndarray:
        if outputs.shape[1:] != (width,):
            raise InputError(
                f"{type(self.estimator).__name__} gives outputs of shape {outputs.shape[1:]} for each row, "
                f"but the targets need {width}. Give it one output for each class, label or target."
            )
        return outputs

    def _confidence(self, X: Any) -> np.ndarray | None:
        """A column for every class or label, even one that this fit never saw."""
        if hasattr(self.estimator, "predict_proba"):
            known, lowest = self._probabilities(X), 0.0
        elif hasattr(self.estimator, "decision_function"):
            with _one_column_per_class(final_estimator(self.estimator)):
                known = np.asarray(self.estimator.decision_function(X), np.float64)
            known = np.column_stack([-known, known]) if known.size == len(known) else known
            lowest = known.min() - 1
        else:
            return None
        if not self.task.is_exclusive:
            return self._with_width(known, len(self.labels))
        if self.form and known.shape[1] > self.labels.max():  # A label is the number of its output.
            known = known[:, self.labels.astype(int)]
            return known / known.sum(axis=1, keepdims=True)
        confidence, classes = np.full((len(known), len(self.labels)), lowest), self.estimator.classes_
        # After a fit on one class, some estimators still give two columns.
        known = known[:, :1] if len(classes) == 1 else self._with_width(known, len(classes))
        confidence[:, self._codes(np.asarray(classes))] = known
        return confidence

    def _probabilities(self, X: Any) -> np.ndarray:
        given = self.estimator.predict_proba(X)
        if isinstance(given, list):
            # A table for each label, with a column for each value that the fit saw it take.
            tables = zip(given, self.estimator.classes_, strict=True)
            return np.column_stack([table[:, values == 1].sum(axis=1) for table, values in tables])
        probabilities = _dense(given).astype(np.float64)
        if probabilities.ndim == 3:  # skorch gives both sides of each sigmoid.
            probabilities = probabilities[:, 1]
        if probabilities.min() < -1e-6 or probabilities.max() > 1 + 1e-6:
            raise InputError(
                f"The predict_proba of {type(self.estimator).__name__} gives values outside 0 to 1. "
                "For a skorch net, set predict_nonlinearity to what turns its outputs into probabilities."
            )
        return probabilities


def _dense(values: Any) -> np.ndarray:
    return np.asarray(values.toarray() if hasattr(values, "toarray") else values)


@contextlib.contextmanager
def _one_column_per_class(estimator: Any) -> Iterator[None]:
    """Have a support vector machine give a decision value for each class, not for each pair."""
    with contextlib.ExitStack() as restore:
        if vars(estimator).get("decision_function_shape") == "ovo":
            restore.callback(setattr, estimator, "decision_function_shape", "ovo")
            estimator.decision_function_shape = "ovr"
        yield
