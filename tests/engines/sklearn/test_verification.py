"""A wrong translation goes to its framework."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn.neural_network import MLPClassifier, MLPRegressor

import foldwise as fw
from foldwise.engines.sklearn import translation, verification
from foldwise.graph import network as net


def reason_of(result):
    return dict(result.run.metadata.account)["Engine"]


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("kind", [MLPClassifier, MLPRegressor])
def test_a_wrong_penalty_leaves_the_model_to_scikit_learn(kind, blobs, monkeypatch):
    X, y = blobs
    model, right = kind(hidden_layer_sizes=(4,), alpha=0.5, max_iter=2), translation.translate

    def wrong(*arguments):
        spec = right(*arguments)
        layer, *rest = spec.network.layers
        layer = net.Dense(replace(layer.weights, l2=2 * layer.weights.l2), layer.bias)
        return replace(spec, network=replace(spec.network, layers=(layer, *rest)))

    y = y if kind is MLPClassifier else np.column_stack([X[:, 0] * X[:, 1], y])
    assert fw.cross_validate(model, X, y, cv=2, n_jobs=1).engine == "compiled"
    monkeypatch.setattr(verification, "_VERIFIED", set())
    monkeypatch.setattr(translation, "translate", wrong)
    result = fw.cross_validate(model, X, y, cv=2, n_jobs=1)
    assert result.engine == "sklearn" and "differed from the framework's" in reason_of(result)
