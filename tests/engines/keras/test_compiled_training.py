"""Clipping, constraints and losses on the compiled engine, against `Model.fit`."""

import keras
import numpy as np
import pytest
from keras import constraints, layers, optimizers

from .helpers import chain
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
