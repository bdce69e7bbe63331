"""Losses without a fused kernel train on the compiled engine as they do in Keras, or stay in Keras."""

import keras
import numpy as np
import pytest
from keras import layers, losses, ops, optimizers

from .helpers import assert_same_weights, chain, outputs, run, run_in_order

X = np.random.default_rng(0).normal(size=(60, 5)).astype("float32")
CLASSES, VALUES = np.arange(60) % 3, X[:, :2] ** 2


def focal(y, p):
    p = ops.clip(p, 1e-6, 1 - 1e-6)
    return -ops.mean(y * (1 - p) ** 2 * ops.log(p) + 0.5 * (1 - y) * p**2 * ops.log(1 - p))


def on_codes(y, p):
    return losses.sparse_categorical_crossentropy(y, p) + 0.1 * ops.sum(p * p, axis=-1)


def soft_f1(y, p):
    return 1 - ops.mean(2 * ops.sum(y * p, 0) / (ops.sum(y + p, 0) + 1))


class Pinball(keras.Loss):
    def call(self, y, predicted):
        return ops.maximum(0.8 * (y - predicted), 0.2 * (predicted - y))


LOSSES = {
    "focal": (focal, 1, "sigmoid", CLASSES % 2),
    "codes": (on_codes, 3, "softmax", CLASSES),
    "class": (Pinball(reduction="sum"), 2, None, VALUES),
    "log_cosh": ("log_cosh", 1, None, VALUES[:, 0]),
    "root of the mean": (lambda y, p: ops.sqrt(ops.mean((y - p) ** 2)), 2, None, VALUES),
    "soft F1": (soft_f1, 2, "sigmoid", (X[:, :2] > 0).astype(int)),
    "stock focal": (losses.CategoricalFocalCrossentropy(), 3, "softmax", CLASSES),
}


def model_with(loss, width, activation):
    keras.utils.set_random_seed(0)
    return chain(layers.Dense(width, activation), optimizer=optimizers.SGD(0.02), loss=loss)


@pytest.mark.parametrize("name", LOSSES)
def test_a_loss_trains_and_is_reported_as_in_keras(name):
    *parts, y = LOSSES[name]
    model, weights = (
        model_with(*parts),
        1 + CLASSES / 2 if name in ("codes", "log_cosh", "stock focal") else None,
    )
    ours, theirs = (
        run_in_order(model, X, y, 45, engine=engine, epochs=4, batch_size=10, sample_weight=weights)
        for engine in ("compiled", "framework")
    )
    assert_same_weights(ours.fold_model(0), theirs.fold_model(0), 1e-5)
    np.testing.assert_allclose(outputs(ours), outputs(theirs), atol=1e-5)
    np.testing.assert_allclose(*(each.history[["loss", "val_loss"]] for each in (ours, theirs)), rtol=1e-4)


@pytest.mark.parametrize(
    ("loss", "weights", "reason"),
    [
        (lambda y, p: ops.max(ops.abs(y - p)), None, "mixes the rows"),
        (lambda y, p: ops.square(y - p) * (y.shape[0] > 1), None, "depends on the batch size"),
        (lambda y, p: ops.mean((y - p) ** 2), 1 + CLASSES, "one number for a batch"),
    ],
)
def test_a_loss_that_is_not_one_of_rows_runs_in_keras(loss, weights, reason):
    result = run_in_order(model_with(loss, 2, None), X, VALUES, 50, epochs=1, sample_weight=weights)
    assert result.engine == "keras"
    assert reason in dict(result.run.metadata.account)["Engine"]


def test_each_fit_trains_with_its_own_loss():
    def build():
        factor = 1 + np.random.rand()
        return chain(layers.Dense(2), optimizer="sgd", loss=lambda y, p: factor * ops.square(y - p))

    ours, theirs = (run(build, X, VALUES, engine=e, shuffle=False, cv=2) for e in ("compiled", "framework"))
    np.testing.assert_allclose(outputs(ours), outputs(theirs), atol=1e-5)
