"""A wrong translation goes to Keras, and a right one is not taken for wrong."""

from dataclasses import replace

import keras
import numpy as np
import pytest
from keras import layers

import foldwise as fw
from foldwise.engines.keras.translation import model as translation
from foldwise.engines.keras.translation import verification
from foldwise.engines.keras.translation.network import variables_of
from foldwise.graph import network as net

from .helpers import chain, run


def normalising(**options):
    hidden = [layers.Dense(6, bias_regularizer="l2"), layers.BatchNormalization(), layers.ReLU()]
    return chain(*hidden, layers.Dropout(0.5), layers.Dense(3, "softmax"), **options)


def changing(kind, **changes):
    def change(spec):
        changed = (replace(x, **changes) if isinstance(x, kind) else x for x in spec.network.layers)
        return replace(spec, network=replace(spec.network, layers=tuple(changed)))

    return change


def scaling_the_loss(spec):
    return replace(spec, training=replace(spec.training, loss=replace(spec.training.loss, scale=1.01)))


def constraining_a_bias(spec):
    *body, last = spec.network.layers
    last = replace(last, bias=replace(last.bias, constraint=net.Constraint("non_negative")))
    return replace(spec, network=replace(spec.network, layers=(*body, last)))


MISTAKES = {
    "predictions": changing(net.Activation, name="leaky_relu", alpha=0.05),
    "loss": scaling_the_loss,
    "gradients": constraining_a_bias,
    # Its effect is far smaller than the gradients.
    "running statistics": changing(net.BatchNorm, momentum=0.989),
}


@pytest.mark.parametrize("figure", MISTAKES)
def test_a_wrong_translation_is_caught(figure, blobs, monkeypatch):
    def wrong(*arguments):
        translated = right(*arguments)
        spec = MISTAKES[figure](translated.spec)
        return replace(translated, spec=spec, variables=variables_of(spec.network, translated.model))

    right = translation.join
    monkeypatch.setattr(translation, "join", wrong)
    monkeypatch.setattr(verification, "_VERIFIED", set())
    with pytest.raises(fw.InputError, match=f"on a few rows its {figure}"):
        run(normalising(), *blobs, engine="compiled")


def test_an_outline_is_verified_once_on_every_backend(blobs, monkeypatch):
    made, real = [], verification._Reference
    monkeypatch.setattr(verification, "_Reference", lambda *given: made.append(1) or real(*given))
    monkeypatch.setattr(verification, "_VERIFIED", set())
    model = normalising(optimizer="sgd")
    for each in normalising, model:
        assert run(each, *blobs).engine == "compiled"
    assert len(made) == 1 and model.layers[3].rate == 0.5
    run(chain(layers.Dense(3, "softmax")), *blobs)
    assert len(made) == 2


def test_a_maximum_that_quick_compilation_misses_raises_no_alarm():
    body = [layers.Conv2D(6, 2, activation="tanh"), layers.GroupNormalization(2), layers.GlobalMaxPooling2D()]
    model = chain(*body, layers.Dense(3, "softmax"), shape=(7, 6, 3))
    assert run(model, np.random.default_rng(0).random((60, 7, 6, 3)), np.arange(60) % 3).engine == "compiled"


def test_rounding_raises_no_alarm():
    """Ties in pooling, kinks at blank pixels, a bias before BatchNorm, and a mean far above the spread."""
    rng = np.random.default_rng(0)
    X = (rng.random((60, 12, 2)) < 0.1) * [1.0, 0.05] + [0, 40]
    keras.utils.set_random_seed(0)
    body = [layers.BatchNormalization(), layers.Conv1D(5, 3), layers.BatchNormalization(), layers.LeakyReLU()]
    pools = [layers.MaxPooling1D(), layers.GlobalMaxPooling1D()]
    model = chain(*body, *pools, layers.Dense(3, "softmax"), shape=(12, 2))
    assert run(model, X, np.arange(60) % 3).engine == "compiled"
