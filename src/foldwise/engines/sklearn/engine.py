"""Any estimator, trained by its own `fit`."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any, Literal

import numpy as np
from sklearn import get_config

from foldwise.data.features import take
from foldwise.data.preprocessing.transformers import check_order, has_own_code
from foldwise.data.target import Target
from foldwise.engines.history import check_losses, check_weights
from foldwise.engines.protocol import HISTORY, Job, ModelInfo, Settings, Trained, Watcher
from foldwise.engines.seeding import seeded
from foldwise.engines.sklearn.copying import fitted_steps, fresh_copy
from foldwise.engines.sklearn.inner_splits import set_inner_splits, splits_its_rows
from foldwise.engines.sklearn.model import (
    all_parts,
    describe,
    final_estimator,
    fit_keyword,
    has_base,
    is_estimator,
    is_skorch_net,
    last_step,
    placed_parts,
)
from foldwise.engines.sklearn.predictor import SklearnPredictor
from foldwise.engines.sklearn.wrappers import TensorForm, separate_checkpoints
from foldwise.engines.source import ModelSource
from foldwise.errors import InputError
from foldwise.splits import Fit

_CONFIDENCE = {"predict_proba": "probabilities", "decision_function": "decision values"}


class SklearnEngine:
    """Fits a fresh copy of the estimator for each job."""

    concurrency: Literal["threads", "processes", "none"] = "processes"
    stopping_share = 0.0
    fits_at_once = 1
    model_bytes = 0

    def __init__(self, source: ModelSource, sample: Job, settings: Settings) -> None:
        self._source, model, target = source, source.example, sample.data.target
        if target.soft is not None:
            _check_soft_labels(model, target)
        self._form = _tensor_form(model, sample)
        self._is_coded = target.task.is_exclusive and not _takes_labels(target.labels, self._form)
        confidence: Any = None
        if target.task.is_discrete:
            confidence = next((kind for method, kind in _CONFIDENCE.items() if hasattr(model, method)), None)
        last = last_step(model)
        is_linear = getattr(last, "activation", None) == "identity" and bool(np.size(last.hidden_layer_sizes))
        notes = [
            f"Any validation split inside {name} ignores groups, copies and time. "
            "That can weaken the model, but does not flatter its score."
            for name in set_inner_splits(fresh_copy(model, 0), sample.fit)
        ]
        self.model_info = ModelInfo(
            "sklearn", describe(model), "", is_linear=is_linear, confidence=confidence, notes=tuple(notes)
        )

    def identity(self) -> dict[str, Any]:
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
        set_inner_splits(estimator, fit)
        separate_checkpoints(estimator, fit)
        # The user's own labels where possible, because an estimator's `class_weight` may name them.
        labels = np.arange(target.n_outputs) if self._is_coded else target.labels
        rows, weights = fit.train, None if data.weights is None else data.weights[fit.train]
        X, y = data.inputs.take(rows), target.values[rows] if self._is_coded else target.as_given(rows)
        if target.soft is not None:  # A row for each class that it may be, weighted by how likely that is.
            places, classes = target.soft[rows].nonzero()
            X, y = take(X, places), labels[classes]
            weights = target.soft[rows[places], classes] * (1 if weights is None else weights[places])
        if self._form:
            X, y = self._form.features(X, is_skorch_net(estimator)), self._form.targets(y)
        groups = None if fit.plan is None or fit.plan.groups is None else fit.plan.groups[rows]
        offered = {fit_keyword(estimator, "sample_weight"): weights, fit_keyword(estimator, "groups"): groups}
        extras = {name: values for name, values in offered.items() if name and values is not None}
        with seeded(fit.seed):
            try:
                estimator.fit(X, y, **extras)
            finally:
                history = _checked_history(fit, last_step(estimator))
            config = {"transform_output": get_config()["transform_output"]}
            model = SklearnPredictor(estimator, target.task, labels, self._form, config)
            _check_transformers(model, job)
            return Trained(model, model.predict(data.inputs, fit.test), history)


def estimator_identity(model: Any) -> dict[str, Any]:
    """The estimator's class and each of its settings, by name, so that a difference can be named."""
    return {"estimator": type(model).__name__, "code": type(model), **fresh_copy(model, None).get_params()}


def _check_transformers(model: SklearnPredictor, job: Job) -> None:
    """Refuse a transformer of the user's own that does not work row by row."""

    def predict(rows: np.ndarray) -> np.ndarray:
        prediction = model.predict(job.data.inputs, rows)
        return prediction.predicted if prediction.confidence is None else prediction.confidence

    parts = [part for part in all_parts(model.estimator) if hasattr(part, "transform")]
    # A dummy may draw the same guesses whatever the rows.
    is_dummy = has_base(final_estimator(model.estimator), "sklearn.DummyClassifier")
    if any(map(has_own_code, parts)) and not is_dummy:
        check_order(predict, job.fit.train)


def _check_soft_labels(model: Any, target: Target) -> None:
    """Refuse all but a lone estimator. Repeated rows would mislead other steps, and leak across a split."""
    is_alone = sum(map(is_estimator, all_parts(model))) == 1 and not splits_its_rows(model)
    if not (target.task.is_exclusive and is_alone and fit_keyword(model, "sample_weight")):
        raise InputError(
            f"{type(model).__name__} cannot be trained on these soft labels. That takes one class for each "
            "row, and a single estimator that takes sample_weight and makes no split of its own. "
            "Give the likeliest classes as y, or use fw.MLP."
        )


def _takes_labels(labels: np.ndarray, form: TensorForm | None) -> bool:
    """Whether `fit` can be given these labels. skorch takes outputs' numbers; others, integers or words."""
    if form is not None:
        are_numbers = labels.dtype.kind in "iu" and labels.min() >= 0
        return form.target_shape is None and are_numbers and form.width != len(labels)
    if labels.dtype.kind == "f":
        return not (labels % 1).any()
    return labels.dtype.kind in "biu" or all(isinstance(label, str) for label in labels)


def _tensor_form(model: Any, sample: Job) -> TensorForm | None:
    """The form of the skorch net that the model ends in, if it does."""
    if not is_skorch_net(net := final_estimator(model)):
        return None
    target, rows = sample.data.target, sample.fit.train[:2]
    before = next(steps for part, steps in placed_parts(model) if part is net)
    is_classes = target.task.is_exclusive
    # A search may complete the net, and a real fault shows again in the fit, which names it.
    with seeded(sample.fit.seed), contextlib.suppress(Exception):
        X = fitted_steps(before, sample)(sample.data.inputs.take(rows))
        return TensorForm.of(fresh_copy(net, 0).initialize(), X, is_classes)
    return TensorForm("float32", None if is_classes else target.as_given(rows).shape[1:], False)


def _checked_history(fit: Fit, estimator: Any) -> np.ndarray:
    """The training losses, which only the dense networks keep, checked for divergence."""
    losses = np.array(getattr(estimator, "loss_curve_", []), float)
    if len(losses):
        check_losses(fit, losses, losses[0] if np.isfinite(losses[0]) else 1.0, finished=True)
        check_weights(fit, len(losses), 1.0, max(np.abs(weights).max() for weights in estimator.coefs_))
    history = np.full((len(losses), len(HISTORY)), np.nan)
    history[:, 0] = losses
    return history
