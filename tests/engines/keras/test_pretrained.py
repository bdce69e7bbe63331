"""Earlier training is found behind new layers too."""

import keras
import numpy as np
import pytest
from keras import layers

import foldwise as fw

from .helpers import SPARSE, chain, run


def network():
    return chain(layers.Dense(64, "relu"), layers.Dense(2), shape=(30,), loss=None)


@pytest.fixture(scope="module")
def memorised():
    keras.utils.set_random_seed(0)
    X, y = np.random.default_rng(0).normal(size=(200, 30)).astype("float32"), np.arange(200) % 2
    model = network()
    model.compile(keras.optimizers.Adam(0.02), keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    model.fit(X, y, 200, 60, verbose=0)
    return model.get_weights(), X, y


class Tempered(keras.Model):
    def __init__(self, inner):
        super().__init__()
        self.inner, self.temperature = inner, self.add_weight((), "ones")
        self.compile("adam", SPARSE)

    def call(self, inputs):
        return keras.ops.softmax(self.inner(inputs) / self.temperature)


WRAPPERS = {
    "nested": lambda inner: chain(inner, layers.Dense(2, "softmax"), shape=(30,)),
    "its layers": lambda inner: chain(
        *inner.layers, layers.BatchNormalization(), layers.Softmax(), shape=(30,)
    ),
    "subclass": Tempered,
}


@pytest.mark.parametrize("name", WRAPPERS)
def test_a_frozen_part_that_knows_the_targets_is_refused(name, memorised):
    weights, X, y = memorised
    inner = network()
    inner.trainable = False
    if name == "nested":
        run(WRAPPERS[name](inner), X, y, cv=2, epochs=1)
    inner.set_weights(weights)
    with pytest.raises(fw.InputError, match="pretrained=True"):
        run(lambda: WRAPPERS[name](inner), X, y)


@pytest.mark.parametrize("change", ["lora", "new layer", "frozen last layer"])
def test_a_trained_model_is_refused_after_a_small_change(change, memorised):
    weights, X, y = memorised
    (inner := network()).set_weights(weights)
    for layer in inner.layers if change == "lora" else ():
        layer.enable_lora(2)
    if change == "frozen last layer":
        inner.layers[-1].trainable = False
    ending = layers.Dense(2, "softmax") if change == "new layer" else layers.Softmax()
    with pytest.raises(fw.InputError, match="already trained"):
        run(chain(*inner.layers, ending, shape=(30,)), X, y)
