"""A model that knows these rows already is refused, and one that is only lucky is not."""

import functools

import numpy as np
import pytest
from engine_cases import TorchParts, glorot
from sklearn.datasets import load_diabetes, load_digits, load_iris, load_wine
from sklearn.frozen import FrozenEstimator
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, scale

import foldwise as fw

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def memorised(rows, classes, hidden):
    """Random labels, and a network that has learned them by heart."""
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(rows, 30)).astype("float32"), rng.permutation(rows) % classes
    network = MLPClassifier(hidden, learning_rate_init=0.02, max_iter=100, random_state=0).fit(X, y)
    assert network.score(X, y) == 1
    return X, y, network


def model_of(parts, matrices):
    layers = [layer for matrix in matrices for layer in (parts.dense(matrix), parts.activation("relu"))]
    loss = "binary" if matrices[-1].shape[1] == 1 else "categorical"
    return parts.model(len(matrices[0]), *layers[:-1], loss=loss)


@pytest.mark.parametrize(("rows", "classes", "hidden"), [(43, 2, (16,)), (43, 3, (64,)), (100, 2, (32, 16))])
def test_weights_that_know_the_targets_are_refused(assembled, rows, classes, hidden):
    X, y, network = memorised(rows, classes, hidden)
    with pytest.raises(fw.InputError, match=r"already trained.*pretrained=True"):
        assembled.run_model(model_of(assembled.parts, network.coefs_), X, y)


def noise(rows):
    rng = np.random.default_rng(0)
    return rng.normal(size=(rows, 30)).astype("float32"), rng.permutation(rows) % 2


def fitted(X, y, epochs, kind=MLPClassifier):
    return (
        kind(hidden_layer_sizes=(64,), batch_size=32, max_iter=epochs, tol=0, random_state=0).fit(X, y).coefs_
    )


@functools.cache
def earlier_training(how):
    """The data, the weights that training left, and any options of the call."""
    if how == "briefly":
        X, y = noise(400)
        return X, y, fitted(X, y, 15), {}
    if how in ("every other row", "the last twentieth"):
        X, y = noise(400 if how == "every other row" else 2000)
        part = slice(None, None, 2) if how == "every other row" else slice(-100, None)
        return X, y, fitted(X[part], y[part], 60), {}
    if how == "other class codes":
        X, y = load_digits(return_X_y=True)
        return X[:400] / 16, y[:400], fitted(X[:400] / 16, (3 * y[:400] + 1) % 10, 10), {}
    X, y = load_wine(return_X_y=True)
    return X, y, fitted(scale(X), y, 30), {"preprocess": StandardScaler()}


@pytest.mark.parametrize(
    "how", ["briefly", "every other row", "the last twentieth", "other class codes", "standardised features"]
)
def test_any_kind_of_earlier_training_is_refused(assembled, how):
    X, y, matrices, options = earlier_training(how)
    with pytest.raises(fw.InputError, match="already trained"):
        assembled.run_model(model_of(assembled.parts, matrices), X, y, **options)


@pytest.mark.parametrize("rescaled", [scale, lambda y: -scale(np.log(y))])
def test_training_on_rescaled_targets_is_refused(rescaled):
    X, y = load_diabetes(return_X_y=True)
    first, last = map((parts := TorchParts()).dense, fitted(scale(X), rescaled(y), 30, MLPRegressor))
    with pytest.raises(fw.InputError, match="already trained"):
        fw.cross_validate(parts.nn.Sequential(first, parts.nn.ReLU(), last), scale(X), y, epochs=1)


def test_a_narrow_network_on_easy_data_is_refused():
    X, y = load_iris(return_X_y=True)
    network = MLPClassifier((16,), batch_size=32, max_iter=300, random_state=0).fit(scale(X), y)
    with pytest.raises(fw.InputError, match="already trained"):
        fw.cross_validate(model_of(TorchParts(), network.coefs_), scale(X), y, epochs=1)


@pytest.mark.parametrize("start", ["identity", "positive"])
def test_an_initialiser_that_happens_to_suit_the_data_passes(start):
    rng, parts = np.random.default_rng(0), TorchParts()
    X = rng.normal(size=(300, 40)).astype("float32")
    weights = np.eye(40, 4) if start == "identity" else rng.uniform(0, 1, (40, 1))
    y = X[:, :4].argmax(axis=1) if start == "identity" else X.sum(axis=1)
    assert len(fw.cross_validate(parts.dense(weights), X, y, cv=2, epochs=1, n_jobs=1).scores) == 2


def test_pretrained_accepts_them_and_a_new_head_needs_no_leave(assembled):
    X, y, network = memorised(100, 3, (64,))
    model = model_of(assembled.parts, network.coefs_)
    assert assembled.run_model(model, X, y, epochs=1, pretrained=True).summary.estimate["accuracy"] > 0.9
    new_head = [network.coefs_[0], glorot(np.random.default_rng(0), 64, 3)]
    assert len(assembled.run_model(model_of(assembled.parts, new_head), X, y, epochs=1).scores) == 2


def test_a_fresh_model_passes_however_easy_the_data(assembled):
    y = np.arange(50) % 2
    X = (np.random.default_rng(0).normal(size=(50, 2)) + 12 * y[:, None] - 6).astype("float32")
    lucky = []
    for rng in map(np.random.default_rng, range(60)):
        matrices = [glorot(rng, 2, 8), glorot(rng, 8, 1)]
        probabilities = 1 / (1 + np.exp(-np.maximum(X @ matrices[0], 0) @ matrices[1][:, 0]))
        lucky.append((np.mean((probabilities - y) ** 2), matrices))
    lucky.sort(key=lambda pair: pair[0])
    assert lucky[0][0] < 0.01 and lucky[9][0] < 0.15, "they should look trained"
    is_slow = str(assembled) == "keras-framework"  # Each model is compiled anew.
    for _, matrices in lucky[: 2 if is_slow else 10]:
        assert len(assembled.run_model(model_of(assembled.parts, matrices), X, y, epochs=1).scores) == 2


def test_a_fitted_estimator_is_cloned_unless_it_is_frozen():
    X, y, network = memorised(100, 2, (16,))
    for engine in "compiled", "framework":
        result = fw.cross_validate(network, X, y, cv=2, n_jobs=1, engine=engine)
        assert result.summary.estimate["accuracy"] < 0.7
    frozen = FrozenEstimator(network)
    for model in frozen, make_pipeline(StandardScaler(), frozen):
        with pytest.raises(fw.InputError, match="pretrained=True"):
            fw.cross_validate(model, X, y)
    accepted = fw.cross_validate(frozen, X, y, cv=2, n_jobs=1, pretrained=True)
    assert accepted.summary.estimate["accuracy"] == 1
