"""A frozen beginning runs once, and changes no result."""

import keras
import numpy as np
import pytest
from keras import layers, optimizers

from foldwise.engines.frozen import BodyAndHead
from foldwise.engines.keras.frozen import find_cut

from .helpers import KEEPS_TRAINING_ARGUMENT, SPARSE, assert_same_weights, chain, outputs, run, run_in_order

SHAPE = (6, 6, 1)


@pytest.fixture
def images():
    y = np.arange(75) % 3
    return np.random.default_rng(0).normal(y[:, None, None, None] / 4, size=(75, *SHAPE)).astype("float32"), y


def backbone(*extra):
    start = keras.Input(SHAPE)
    x = layers.BatchNormalization()(layers.Conv2D(4, 3)(start))
    x = layers.Add()([x, layers.Conv2D(4, 1, activation="relu")(x)])
    for layer in extra:
        x = layer(x)
    base = keras.Model(start, x)
    base.trainable = False
    return base


def with_head(start, features, *hidden):
    x = layers.GlobalAveragePooling2D()(features)
    for layer in [*hidden, layers.Dense(3, "softmax")]:
        x = layer(x)
    model = keras.Model(start, x)
    model.compile(optimizers.Adam(0.05), SPARSE)
    return model


def nested(base, *hidden, **options):
    start = keras.Input(SHAPE)
    return with_head(start, base(start, **options), *hidden)


def flat(base, *hidden):
    return with_head(base.input, base.output, *hidden)


def is_cached(result):
    return isinstance(result.run.outcomes[0].model.predictor, BodyAndHead)


@pytest.mark.parametrize(
    ("build", "engine"),
    [
        (lambda: nested(backbone(layers.Dropout(0.5 * KEEPS_TRAINING_ARGUMENT)), training=False), "compiled"),
        # Keras may go on telling the head not to train.
        (lambda: nested(backbone(), layers.BatchNormalization(), training=False), "compiled"),
        (lambda: flat(backbone(), layers.LayerNormalization(), layers.Activation("sparse_plus")), "keras"),
    ],
)
def test_the_result_equals_the_uncached_one(build, engine, images):
    keras.utils.set_random_seed(0)
    model = build()
    cached, plain = (run_in_order(model, *images, 50, engine=name) for name in ("auto", "framework"))
    assert is_cached(cached) and not is_cached(plain) and cached.engine == engine
    np.testing.assert_allclose(outputs(cached), outputs(plain), atol=1e-4)
    np.testing.assert_allclose(cached.predict_proba(images[0]), plain.predict_proba(images[0]), atol=1e-4)
    assert_same_weights(cached.fold_model(0), plain.fold_model(0), 1e-4)


def test_pooling_joins_the_body_and_dropout_after_it_stays_out():
    assert find_cut(nested(backbone(), layers.Dropout(0.2))).tensor.shape == (None, 4)


def thawed_statistics():
    base = backbone()
    normalisation = base.layers[2]
    normalisation.trainable = True
    normalisation.gamma.trainable = normalisation.beta.trainable = False
    return nested(base)


@pytest.mark.parametrize(
    "build",
    [
        lambda: nested(backbone(layers.Dropout(0.5))),
        lambda: nested(backbone(layers.RandomFlip())),
        lambda: nested(backbone(layers.AlphaDropout(0.1))),
        lambda: nested(backbone(layers.Lambda(lambda x: x))),
        lambda: nested(backbone(lambda x: layers.Dropout(0.5)(x, training=True)), training=False),
        lambda: nested(keras.Sequential([layers.RandomFlip(), backbone()])),
        lambda: chain(layers.Embedding(9, 2, mask_zero=True, trainable=False), layers.SimpleRNN(3)),
        thawed_statistics,
    ],
)
def test_a_part_that_still_changes_is_never_cached(build):
    assert find_cut(build()) is None


def test_a_functions_body_is_cached_only_if_it_is_always_the_same(images):
    base = backbone()
    same = run(lambda: nested(base), *images)
    assert is_cached(same) and not same.run.metadata.model_info.shared_weights

    def drawn_anew():
        frozen = layers.Dense(4, trainable=False)
        return chain(layers.Flatten(), frozen, layers.Dense(3, "softmax"), shape=SHAPE)

    assert not is_cached(run(drawn_anew, *images))
