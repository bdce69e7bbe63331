"""A dense network on the compiled engine, alone or at the end of a Pipeline, and the way back from there."""

import contextlib
import copy
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import LabelBinarizer

from foldwise.data.features import is_numeric, is_sparse, refuse_non_finite
from foldwise.data.inputs import Inputs, Preprocessor, Source
from foldwise.data.transforming import has_own_code, transform_all
from foldwise.engines.choosing import ModelSource, Untranslatable
from foldwise.engines.compiled import CompiledEngine
from foldwise.engines.protocol import Engine, Job, Prediction, Predictor, Settings, Trained, Watcher
from foldwise.engines.seeding import seeded
from foldwise.engines.sklearn.engine import TrainedEstimator, describe, estimator_identity, fresh_copy
from foldwise.engines.sklearn.networks import blueprint_of, check_translatable
from foldwise.errors import InputError
from foldwise.models.network import Dense
from foldwise.models.training import Blueprint


def compiled_engine(source: ModelSource, sample: Job, settings: Settings) -> Engine:
    network = _network_of(source.example)
    check_translatable(network)
    if network is not source.example:
        return PipelineEngine(source, sample)
    if is_sparse(sample.data.inputs.source.features) and settings.engine != "compiled":
        raise Untranslatable("its input is a sparse matrix")
    return _network_engine(source, sample)


def _network_of(model: Any) -> Any:
    return model[-1] if type(model) is Pipeline and len(model) > 1 else model


def _network_engine(source: ModelSource, sample: Job) -> Engine:
    def design(job: Job) -> Blueprint:
        return blueprint_of(fresh_copy(_network_of(source.for_job(job)), job.fit.seed), job)

    network = _network_of(source.example)
    return CompiledEngine(
        design, sample, type(network).__name__, shared_weights=network.random_state is not None
    )


@dataclass(frozen=True, eq=False)
class TrainedPipeline:
    transformer: Any
    network: Predictor

    def predict(self, inputs: Inputs, rows: np.ndarray) -> Prediction:
        transformed = Preprocessor(transformer=self.transformer).inputs(Source(inputs.take(rows)))
        return self.network.predict(transformed, np.arange(len(rows)))


class PipelineEngine:
    """scikit-learn fits the steps before the network."""

    def __init__(self, source: ModelSource, sample: Job) -> None:
        self._source, steps = source, source.example[:-1]
        _, transformed = self._transformed(sample)
        if is_sparse(transformed.data.inputs.source.features):
            raise Untranslatable("its Pipeline gives the network a sparse matrix")
        self._network = network = _network_engine(source, transformed)
        self.stopping_share, self.concurrency, self.fits_at_once = (
            network.stopping_share,
            network.concurrency,
            1,
        )
        self.model_bytes = network.model_bytes
        before = ", ".join(describe(step) for _, step in steps.steps)
        self.recipe = replace(network.recipe, model=f"{before}, then {network.recipe.model}")

    def identity(self) -> dict[str, str]:
        return estimator_identity(self._source.example)

    def train(self, jobs: Sequence[Job], watcher: Watcher) -> Iterator[Trained]:
        for transformer, job in map(self._transformed, jobs):
            for trained in self._network.train([job], watcher):
                yield replace(trained, model=TrainedPipeline(transformer, trained.model))

    def _transformed(self, job: Job) -> tuple[Any, Job]:
        transformer, inputs = fresh_copy(self._source.for_job(job)[:-1], job.fit.seed), job.data.inputs
        train, y = job.fit.train, job.data.target.as_given(job.fit.train)
        with seeded(job.fit.seed) if has_own_code(transformer) else contextlib.nullcontext():
            features = transform_all(transformer, inputs.source.features, y, train)
        if not is_numeric(features):
            raise InputError("The Pipeline gives its network columns that are not numbers. Encode them.")
        refuse_non_finite(features, None, allow_nan=False)
        return transformer, Job(job.fit, replace(job.data, inputs=Inputs(Source(features))))


def export(model: Any, trained: Any) -> Any:
    if isinstance(trained, TrainedEstimator):
        return copy.deepcopy(trained.estimator)
    if isinstance(trained, TrainedPipeline):
        name, network = model.steps[-1]
        return Pipeline([*copy.deepcopy(trained.transformer).steps, (name, export(network, trained.network))])
    layers = [layer for layer in trained.network.layers if isinstance(layer, Dense)]
    fitted, labels = clone(model), trained.labels
    fitted.coefs_ = [layer.weights.value.copy() for layer in layers]
    fitted.intercepts_ = [layer.bias.value.copy() for layer in layers if layer.bias]
    fitted.n_layers_, fitted.n_features_in_, fitted.n_outputs_ = (
        len(layers) + 1,
        len(fitted.coefs_[0]),
        len(fitted.intercepts_[-1]),
    )
    fitted.out_activation_ = (
        "identity" if trained.task == "regression" else "softmax" if trained.head == "logits" else "logistic"
    )
    if trained.task != "regression":
        fitted._label_binarizer = LabelBinarizer().fit(
            np.eye(len(labels)) if trained.task == "multilabel" else labels
        )
        if trained.task == "classification":  # The outputs are in this order, which need not be sorted.
            fitted._label_binarizer.classes_ = labels
        fitted.classes_ = fitted._label_binarizer.classes_
    return fitted
