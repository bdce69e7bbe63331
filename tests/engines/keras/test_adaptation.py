"""Layers that were adapted to all rows learn again from each fit's training rows."""

import pickle

import keras
import numpy as np
import pytest
from keras import layers

import foldwise as fw

from .helpers import SPARSE, assert_same_weights, chain, outputs, run, run_in_order

TRAIN_ROWS = 100


@pytest.fixture
def shifted(blobs):
    """The test rows lie apart, so that their share in any statistic shows."""
    X = 3 * blobs[0] + 10
    X[TRAIN_ROWS:] += 4
    return X, blobs[1]


def adapted(layer, data):
    layer.adapt(data)
    return layer


def frozen(*inner):
    body = keras.Sequential([keras.Input((5,)), *inner])
    body.trainable = False
    return body


def behind_frozen_dense(X):
    body = frozen(layers.Dense(4))
    return [body, adapted(layers.Normalization(), keras.ops.convert_to_numpy(body(X)))]


# The layers before the last, adapted to the given rows, and the engine that takes them.
BEGINNINGS = {
    "first": (lambda X: [adapted(layers.Normalization(), X)], "compiled"),
    "over all axes": (lambda X: [adapted(layers.Normalization(axis=None), X)], "compiled"),
    "in a frozen body": (lambda X: [frozen(adapted(layers.Normalization(), X), layers.Dense(4))], "compiled"),
    "behind a frozen body": (behind_frozen_dense, "compiled"),
    "behind a layer": (
        lambda X: [layers.Rescaling(0.01), adapted(layers.Normalization(), X / 100)],
        "compiled",
    ),
    "along a middle axis": (
        lambda X: [
            layers.Reshape((5, 1)),
            adapted(layers.Normalization(axis=1), X[..., None]),
            layers.Flatten(),
        ],
        "compiled",
    ),
    "bins": (
        lambda X: [adapted(layers.Discretization(num_bins=4), X), layers.Embedding(4, 2), layers.Flatten()],
        "keras",
    ),
}


@pytest.mark.parametrize("name", BEGINNINGS)
def test_a_fit_is_that_of_a_model_adapted_to_its_training_rows(name, shifted):
    (X, y), (beginning, engine) = shifted, BEGINNINGS[name]

    def build(rows):
        keras.utils.set_random_seed(0)
        return chain(*beginning(rows), layers.Dense(3, "softmax"), optimizer="sgd")

    leaky, right = build(X), build(X[:TRAIN_ROWS])
    before = leaky.get_weights()
    result = run_in_order(leaky, X, y, TRAIN_ROWS)
    assert result.engine == engine and "adapted again" in " ".join(result.run.metadata.model_info.notes)
    np.testing.assert_equal(leaky.get_weights(), before)
    right.fit(X[:TRAIN_ROWS], y[:TRAIN_ROWS], 25, 2, verbose=0, shuffle=False)
    ours, expected = result.fold_model(0), keras.ops.convert_to_numpy(right(X))
    assert_same_weights(ours, right, 1e-4)
    np.testing.assert_allclose(keras.ops.convert_to_numpy(ours(X)), expected, atol=1e-4)
    np.testing.assert_allclose(result.predict_proba(X), expected, atol=1e-4)


@pytest.mark.parametrize("engine", ["compiled", "framework"])
def test_on_every_backend_each_fit_has_its_own_statistics(engine, shifted):
    X, y = shifted

    def build():
        return chain(adapted(layers.Normalization(), X[:120]), layers.Dense(3, "softmax"))

    result = run(build, X, y, cv=2, engine=engine)
    for fold, tested in result.predictions.groupby("fold"):
        rows, model = np.delete(X, tested["row"], axis=0), result.fold_model(fold)
        scaled = keras.ops.convert_to_numpy(model.layers[0](rows))
        np.testing.assert_allclose([scaled.mean(0), scaled.std(0) - 1], 0, atol=1e-4)
        scores = keras.ops.convert_to_numpy(model(X[tested["row"]]))
        np.testing.assert_allclose(outputs(result)[tested.index], scores, atol=1e-5)
    if engine == "framework":
        models = pickle.loads(pickle.dumps([outcome.model.predictor for outcome in result.run.outcomes]))
        assert models[0].runner is models[1].runner


def test_a_layer_that_restores_the_targets_units_learns_the_training_targets(shifted):
    X, y = shifted[0], 100 * shifted[0][:, :1]
    model = chain(layers.Dense(1), adapted(layers.Normalization(invert=True), y), loss="mae")
    mean = run_in_order(model, X, y, TRAIN_ROWS).fold_model(0).layers[-1].mean
    np.testing.assert_allclose(mean, [[y[:TRAIN_ROWS].mean()]], rtol=1e-5)


@pytest.mark.parametrize(
    ("make", "pretrained", "stays"),
    [
        (lambda X: layers.Normalization(mean=X.mean(0), variance=X.var(0)), False, True),
        (lambda X: layers.Normalization(), False, True),
        (lambda X: adapted(layers.Normalization(), 30 * X), False, True),
        (lambda X: adapted(layers.Normalization(), X + 1), True, True),
        (lambda X: adapted(layers.Normalization(), X), True, False),
    ],
)
def test_constants_and_the_statistics_of_other_data_stay(make, pretrained, stays, shifted):
    model = chain(make(shifted[0]), layers.Dense(3, "softmax"))
    ours = run_in_order(model, *shifted, TRAIN_ROWS, pretrained=pretrained).fold_model(0)
    assert np.array_equal(ours.layers[0](shifted[0]), model.layers[0](shifted[0])) == stays


@pytest.mark.skipif(keras.backend.backend() != "tensorflow", reason="lookups train only there")
def test_on_tensorflow_a_vocabulary_loses_the_values_that_only_test_rows_have(blobs):
    codes = np.r_[np.arange(TRAIN_ROWS) % 3, np.full(50, 7)][:, None]
    start = keras.Input((1,), dtype="int32")
    lookup = adapted(layers.IntegerLookup(output_mode="one_hot"), codes)
    model = keras.Model(start, layers.Dense(3, "softmax")(lookup(start)))
    model.compile("sgd", SPARSE)
    ours = run_in_order(model, codes, blobs[1], TRAIN_ROWS, epochs=1).fold_model(0)
    assert list(np.argmax(ours.layers[1](np.array([[7], [0], [2], [1]])), axis=1)) == [0, 1, 2, 3]
    assert lookup.get_vocabulary()[1] == 7


def test_a_custom_adapt_is_refused(blobs):
    class Centred(layers.Layer):
        def adapt(self, data):
            self.mean = data.mean(axis=0)

        def call(self, inputs):
            return inputs - self.mean

    with pytest.raises(fw.InputError, match="cannot be adapted again"):
        run(chain(adapted(Centred(), blobs[0]), layers.Dense(3, "softmax")), *blobs)
