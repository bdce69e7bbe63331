"""A fit's model, from whichever engine, as a fitted estimator."""

import copy
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import LabelBinarizer

from foldwise.engines.sklearn.predictor import SklearnPredictor
from foldwise.engines.sklearn.translation import PipelinePredictor
from foldwise.graph.network import Dense


def export(model: Any, trained: Any) -> Any:
    """A fitted estimator like `model`. A network from the compiled engine gets what `fit` would have set."""
    if isinstance(trained, SklearnPredictor):
        return copy.deepcopy(trained.estimator)
    if isinstance(trained, PipelinePredictor):
        name, network = model.steps[-1]
        return Pipeline([*copy.deepcopy(trained.transformer).steps, (name, export(network, trained.network))])
    layers: list[Any] = [layer for layer in trained.network.layers if isinstance(layer, Dense)]
    fitted, task, labels = clone(model), trained.task, trained.labels
    fitted.coefs_ = [layer.weights.value.copy() for layer in layers]
    fitted.intercepts_ = [layer.bias.value.copy() for layer in layers if layer.bias]
    fitted.n_layers_ = len(layers) + 1
    fitted.n_features_in_, fitted.n_outputs_ = len(fitted.coefs_[0]), len(fitted.intercepts_[-1])
    fitted.out_activation_ = "identity"
    if task.is_discrete:
        fitted.out_activation_ = "softmax" if trained.output_kind == "logits" else "logistic"
        fitted._label_binarizer = LabelBinarizer().fit(labels if task.is_exclusive else np.eye(len(labels)))
        if task.is_exclusive:  # The outputs are in this order, which need not be sorted.
            fitted._label_binarizer.classes_ = labels
        fitted.classes_ = fitted._label_binarizer.classes_
    return fitted
