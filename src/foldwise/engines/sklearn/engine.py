"""Any estimator, trained by its own `fit`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from sklearn.base import clone
from sklearn.model_selection._search import BaseSearchCV
from sklearn.model_selection._split import GroupsConsumerMixin
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import has_fit_parameter

from foldwise.data.inputs import Inputs
from foldwise.data.task import Task
from foldwise.engines.choosing import ModelSource
from foldwise.engines.divergence import check_losses, check_weights
from foldwise.engines.fingerprints import fingerprint
from foldwise.engines.protocol import HISTORY, Job, Prediction, Recipe, Trained, Watcher
from foldwise.engines.seeding import seeded
from foldwise.splits import Fit


def fresh_copy(model: Any, seed: int) -> Any:
    """Untrained, and with the fit's seed wherever the user left `random_state` open."""
    copy = clone(model)
    left_open = [
        name for name, value in copy.get_params().items() if name.endswith("random_state") and value is None
    ]
    copy.set_params(**dict.fromkeys(left_open, seed))  # A FrozenEstimator's returns nothing.
    return copy


def weight_argument(model: Any) -> str | None:
    """The keyword by which `fit` takes weights, if it does."""
    if isinstance(model, Pipeline):
        name, last = model.steps[-1]
        return (inner := weight_argument(last)) and f"{name}__{inner}"
    if isinstance(model, BaseSearchCV):
        return weight_argument(model.estimator)
    return "sample_weight" if has_fit_parameter(model, "sample_weight") else None


def groups_argument(model: Any) -> str | None:
    """The keyword by which `fit` takes groups, if it is a search whose splitter needs them."""
    if isinstance(model, Pipeline):
        name, last = model.steps[-1]
        return (inner := groups_argument(last)) and f"{name}__{inner}"
    return "groups" if isinstance(model, BaseSearchCV) and isinstance(model.cv, GroupsConsumerMixin) else None


def describe(model: Any) -> str:
    return " ".join(repr(model).split())


@dataclass(frozen=True, eq=False)
class TrainedEstimator:
    estimator: Any
    task: Task
    labels: np.ndarray

    def predict(self, inputs: Inputs, rows: np.ndarray) -> Prediction:
        X = inputs.take(rows)
        predicted = np.asarray(self.estimator.predict(X))
        if self.task == "regression":
            return Prediction(predicted.reshape(len(rows), -1).astype(np.float64))
        if self.task == "multilabel":
            return Prediction(predicted.astype(np.int64), self._label_confidence(X))
        return Prediction(self._codes(predicted.ravel()), self._class_confidence(X))

    def _codes(self, labels: np.ndarray) -> np.ndarray:
        code_of = {label: code for code, label in enumerate(self.labels.tolist())}
        return np.array([code_of[label] for label in labels.tolist()], np.int64)

    def _class_confidence(self, X: Any) -> np.ndarray | None:
        """A column for every class, even one that this fit never saw."""
        if hasattr(self.estimator, "predict_proba"):
            known, lowest = np.asarray(self.estimator.predict_proba(X), np.float64), 0.0
        elif hasattr(self.estimator, "decision_function"):
            known = self.estimator.decision_function(X)
            known = np.column_stack([-known, known]) if known.ndim == 1 else known
            lowest = known.min() - 1
        else:
            return None
        confidence = np.full((len(known), len(self.labels)), lowest)
        confidence[:, self._codes(self.estimator.classes_)] = known[:, : len(self.estimator.classes_)]
        return confidence

    def _label_confidence(self, X: Any) -> np.ndarray | None:
        if not hasattr(self.estimator, "predict_proba"):
            return (
                self.estimator.decision_function(X) if hasattr(self.estimator, "decision_function") else None
            )
        probabilities = self.estimator.predict_proba(X)
        if not isinstance(probabilities, list):
            return np.asarray(probabilities, np.float64)
        # A table for each label, with a column for each value that the fit saw it take.
        tables = zip(probabilities, self.estimator.classes_, strict=True)
        return np.column_stack([table[:, values == 1].sum(axis=1) for table, values in tables])


class SklearnEngine:
    concurrency: Literal["threads", "processes", "none"] = "processes"
    stopping_share = 0.0
    fits_at_once = 1
    model_bytes = 0

    def __init__(self, source: ModelSource, sample: Job) -> None:
        self._source, model = source, source.example
        confidence: Literal["probabilities", "decision values"] | None = None
        if sample.data.target.task != "regression":
            if hasattr(model, "predict_proba"):
                confidence = "probabilities"
            elif hasattr(model, "decision_function"):
                confidence = "decision values"
        last = _last_step(model)
        is_linear = getattr(last, "activation", None) == "identity" and bool(np.size(last.hidden_layer_sizes))
        self.recipe = Recipe("sklearn", describe(model), "", is_linear=is_linear, confidence=confidence)

    def identity(self) -> dict[str, str]:
        return estimator_identity(self._source.example)

    def train(self, jobs: Sequence[Job], watcher: Watcher) -> Iterator[Trained]:
        for job in jobs:
            watcher.stop_if_halted()
            trained = self._train(job)
            if len(trained.history):
                watcher.epochs_done(job.fit, trained.history)
            yield trained

    def _train(self, job: Job) -> Trained:
        fit, data, target = job.fit, job.data, job.data.target
        estimator = fresh_copy(self._source.for_job(job), fit.seed)
        offered = {
            weight_argument(estimator): data.weights,
            groups_argument(estimator): fit.plan.groups if fit.plan else None,
        }
        extras = {name: values[fit.train] for name, values in offered.items() if name and values is not None}
        with seeded(fit.seed):
            try:
                # The user's own labels, because an estimator's `class_weight` may name them.
                estimator.fit(data.inputs.take(fit.train), target.decode(target.values[fit.train]), **extras)
            finally:
                history = _checked_history(fit, _last_step(estimator))
            model = TrainedEstimator(estimator, target.task, target.labels)
            return Trained(model, model.predict(data.inputs, fit.test), history)


def estimator_identity(model: Any) -> dict[str, str]:
    """Each setting by name, so that a difference can be named."""
    settings = {"estimator": type(model).__name__, "code": fingerprint(type(model))}
    for name, value in clone(model).get_params().items():
        settings[name] = repr(value) if isinstance(value, str | int | float | None) else fingerprint(value)
    return settings


def _last_step(model: Any) -> Any:
    return _last_step(model[-1]) if isinstance(model, Pipeline) else model


def _checked_history(fit: Fit, estimator: Any) -> np.ndarray:
    """Only the dense networks keep a history, and only of their training loss."""
    losses = np.array(getattr(estimator, "loss_curve_", []), float)
    if len(losses):
        check_losses(fit, losses, losses[0] if np.isfinite(losses[0]) else 1.0, finished=True)
        check_weights(fit, len(losses), 1.0, max(np.abs(weights).max() for weights in estimator.coefs_))
    history = np.full((len(losses), len(HISTORY)), np.nan)
    history[:, 0] = losses
    return history
