"""A fit's model, from whichever engine, as a fitted estimator."""

import copy
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import LabelBinarizer

from foldwise.engines.sklearn.predictor import SklearnPredictor
from foldwise.engines.sklearn.translation import (
    PipelinePredictor,
)
from foldwise.graph.network import Dense


def export(model: Any, trained: Any) -> Any:
    if isinstance(trained, SklearnPredictor):
        return copy.deepcopy(trained.estimator)
    if isinstance(trained, PipelinePredictor):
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
        "identity"
        if not trained.task.is_discrete
        else "softmax"
        if trained.output_kind == "logits"
        else "logistic"
    )
    if trained.task.is_discrete:
        fitted._label_binarizer = LabelBinarizer().fit(
            np.eye(len(labels)) if not trained.task.is_exclusive else labels
        )
        if trained.task.is_exclusive:  # The outputs are in this order, which need not be sorted.
            fitted._label_binarizer.classes_ = labels
        fitted.classes_ = fitted._label_binarizer.classes_
    return fitted
