"""Clipping, constraints and losses on the compiled engine, against `Model.fit`."""

import keras
import numpy as np
import pytest
from keras import constraints, layers, losses, optimizers

from .helpers import assert_same_weights, chain, outputs, run_in_order
from .test_translation import ROWS, assert_agreement


def rows_of(*shape):
    return np.random.default_rng(0).normal(size=(ROWS, *shape)).astype("float32"), np.arange(ROWS) % 3


@pytest.mark.parametrize(
    "make_optimizer",
    [
        lambda: optimizers.SGD(0.3, clipnorm=0.2),
        lambda: optimizers.Adam(0.03, epsilon=0.01, global_clipnorm=0.7, weight_decay=0.1),
        lambda: optimizers.SGD(0.1, 0.5, clipvalue=0.03),
    ],
)
def test_gradients_are_clipped_with_their_penalties(make_optimizer):
    keras.utils.set_random_seed(0)
    hidden = layers.Dense(19, "sigmoid", kernel_regularizer=keras.regularizers.L2(0.05))
    assert_agreement(chain(hidden, layers.Dense(3, "softmax"), optimizer=make_optimizer()), *rows_of(5), "")


def test_constraints_hold_along_any_axes():
    def conv(width, rule, **options):
        return layers.Conv2D(
            width, (2, 3), padding="same", activation="tanh", kernel_constraint=rule, **options
        )

    keras.utils.set_random_seed(0)
    body = [
        conv(17, constraints.MaxNorm(0.2), bias_constraint=constraints.NonNeg()),
        conv(3, constraints.MaxNorm(1.0, [0, 1, 2])),
        conv(18, constraints.MinMaxNorm(0.5, 0.6, 0.3, [1, 3])),
        conv(2, constraints.UnitNorm(None)),
        layers.Flatten(),
        layers.Dense(
            20, kernel_constraint=constraints.UnitNorm(-1), bias_constraint=constraints.MaxNorm(0.01)
        ),
        layers.Dense(3, "softmax", kernel_constraint="max_norm"),
    ]
    assert_agreement(chain(*body, shape=(3, 4, 2), optimizer=optimizers.SGD(0.05)), *rows_of(3, 4, 2), "")


SUMMED = losses.CategoricalCrossentropy(label_smoothing=0.2, reduction="sum")
# The outputs, the last activation, the loss, its weight, and whether they are doubtful together.
HEADS = {
    "summed and smoothed": (3, "softmax", SUMMED, [0.2], False),
    "squared on a sigmoid": (1, "sigmoid", "mse", 3.0, False),
    "binary on a softmax": (3, "softmax", "binary_crossentropy", None, False),
    "softmax twice": (3, "softmax", losses.SparseCategoricalCrossentropy(from_logits=True), None, True),
    "categorical on sigmoids": (3, "sigmoid", "categorical_crossentropy", None, True),
    "squared on scores": (1, None, losses.MeanSquaredError("mean_with_sample_weight"), None, True),
}


@pytest.mark.parametrize("head", HEADS)
def test_losses_train_score_and_predict_as_in_keras(head):
    width, activation, loss, factor, is_doubtful = HEADS[head]
    keras.utils.set_random_seed(0)
    last = layers.Dense(width, activation, kernel_regularizer="l2")
    model = chain(last, optimizer=optimizers.SGD(0.1), loss=loss, loss_weights=factor)
    X, y = rows_of(5)
    options = {"task": "classification", "sample_weight": 1 + y / 2, "epochs": 4, "batch_size": 20}
    ours, theirs = (
        run_in_order(model, X, y if width > 1 else y % 2, 40, engine=engine, **options)
        for engine in ("compiled", "framework")
    )
    assert_same_weights(ours.fold_model(0), theirs.fold_model(0), 2e-5)
    np.testing.assert_allclose(outputs(ours), outputs(theirs), atol=2e-5)
    np.testing.assert_allclose(ours.history, theirs.history, rtol=1e-4)
    for result in ours, theirs:
        assert ("doubtful-loss" in [finding.code for finding in result.findings]) == is_doubtful
    if head == "squared on scores":
        assert (ours.predict(X) == (ours.fold_model(0).predict_on_batch(X)[:, 0] > 0.5)).all()


def test_each_smoothed_probability_is_clipped():
    keras.utils.set_random_seed(0)
    X, y = rows_of(5)
    loss = losses.CategoricalCrossentropy(label_smoothing=0.3)
    model = chain(layers.Dense(3, "softmax"), optimizer=optimizers.SGD(0.001), loss=loss)
    assert_agreement(model, 30 * X, np.eye(3)[y], "saturated")


def test_a_graph_is_clipped_constrained_and_saved_as_in_keras(tmp_path):
    keras.utils.set_random_seed(0)
    x = start = keras.Input((4,))
    x = layers.Embedding(6, 5, embeddings_constraint=constraints.MaxNorm(0.1, 1))(x)
    x = layers.LayerNormalization()(x + layers.MultiHeadAttention(2, 3, use_bias=False)(x, x))
    x = layers.GRU(3, kernel_constraint=constraints.MaxNorm(0.5))(x)
    model = keras.Model(start, layers.Dense(3, "softmax")(x))
    model.compile(optimizers.SGD(0.1, 0.5, clipnorm=0.05), "sparse_categorical_crossentropy")
    X, y = np.random.default_rng(0).integers(6, size=(ROWS, 4)), np.arange(ROWS) % 3
    saving = keras.callbacks.ModelCheckpoint(tmp_path / "a.keras")
    run_in_order(model, X, y, 40, batch_size=10, callbacks=[saving], engine="compiled")
    model.fit(X[:40], y[:40], 10, 2, verbose=0, shuffle=False)
    loaded = keras.saving.load_model(tmp_path / "repeat-0-fold-0" / "a.keras")
    assert_same_weights(loaded, model, 5e-5)
    for ours, theirs in zip(loaded.optimizer.variables, model.optimizer.variables, strict=True):
        np.testing.assert_allclose(ours.numpy(), theirs.numpy(), atol=1e-5, err_msg=ours.path)
