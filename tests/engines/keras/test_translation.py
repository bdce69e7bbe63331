"""The compiled engine against `Model.fit`, from the same weights and batches."""

import itertools

import keras
import numpy as np
import pytest
from keras import layers, losses, optimizers, regularizers
from keras.optimizers import schedules

import foldwise as fw
from foldwise.engines.keras.translation.training import translate_schedule

from .helpers import KEEPS_TRAINING_ARGUMENT, SPARSE, assert_same_weights, chain, run, run_in_order

ROWS, TRAIN_ROWS, BATCH, EPOCHS = 60, 40, 10, 5


def excluding_biases():
    optimizer = optimizers.AdamW(0.01, weight_decay=0.5)
    optimizer.exclude_from_weight_decay(var_names=["bias"])
    return optimizer


OPTIMIZERS = [
    lambda: optimizers.SGD(0.05),
    lambda: optimizers.SGD(schedules.ExponentialDecay(0.05, 4, 0.6), momentum=0.8, weight_decay=0.1),
    lambda: optimizers.SGD(schedules.PiecewiseConstantDecay([6], [0.03, 0.01]), momentum=0.7, nesterov=True),
    lambda: optimizers.Adam(0.01),
    lambda: optimizers.Adam(0.01, beta_1=0.7, beta_2=0.9, epsilon=0.01, weight_decay=0.2),
    lambda: optimizers.AdamW(schedules.CosineDecay(0.0, 12, 0.1, warmup_target=0.02, warmup_steps=4)),
    excluding_biases,
    lambda: optimizers.RMSprop(0.005),
    lambda: optimizers.RMSprop(schedules.PolynomialDecay(0.01, 9), rho=0.7, momentum=0.5, epsilon=0.001),
]
# The task, the number of outputs, the last activation and the loss.
HEADS = [
    ("classes", 3, "softmax", SPARSE),
    ("values", 2, None, "mse"),
    ("one-hot", 3, None, losses.CategoricalCrossentropy(from_logits=True, label_smoothing=0.2)),
    ("classes", 1, "sigmoid", losses.BinaryCrossentropy(label_smoothing=0.1)),
    ("labels", 3, None, losses.BinaryCrossentropy(from_logits=True, reduction="mean_with_sample_weight")),
    ("values", 1, "tanh", losses.Huber(0.4)),
    ("values", 1, None, "mae"),
]
NAMED = ["relu", "leaky_relu", "elu", "selu", "gelu", "silu", "mish", "tanh", "sigmoid", "softplus", "linear"]
BENDS = [*NAMED, lambda: layers.ReLU(negative_slope=0.1), layers.LeakyReLU, lambda: layers.ELU(0.5)]


def bend(index):
    choice = BENDS[index % len(BENDS)]
    return layers.Activation(choice) if isinstance(choice, str) else choice()


def penalty(rng):
    return [None, regularizers.L1(0.003), regularizers.L2(0.02), regularizers.L1L2(0.002, 0.01)][
        rng.integers(4)
    ]


def dense_layers(seed, rng):
    """No bias stands before a BatchNorm, where its gradient would be rounding noise."""
    penalties = {"kernel_regularizer": penalty(rng), "bias_regularizer": penalty(rng)}
    first = [layers.Dense(6, bias_initializer="random_normal", **penalties), bend(2 * seed)]
    second = [layers.Dense(6, use_bias=False, kernel_regularizer=penalty(rng), trainable=seed % 4 != 3)]
    if seed % 3:
        options = {"center": seed % 5 != 2, "scale": seed % 5 != 4, "trainable": seed != 5}
        second.append(layers.BatchNormalization(momentum=0.8, gamma_regularizer=penalty(rng), **options))
    return [
        keras.Sequential(first) if seed % 2 else keras.Sequential([*first, layers.Flatten()]),
        *second,
        bend(2 * seed + 1),
    ]


def convolutional_layers(seed, rng):
    rank = f"{1 + seed % 2}D"
    padding = ["causal", "same", "same", "valid", "valid", "same"][seed]
    pool = getattr(layers, ["Max", "Average"][seed // 2 % 2] + "Pooling" + rank)
    ending = ["Flatten", f"GlobalMaxPooling{rank}", f"GlobalAveragePooling{rank}"][seed % 3]
    convolution = getattr(layers, f"Conv{rank}")
    is_padded = seed > 1 and (seed > 3 or keras.backend.backend() != "torch")
    return [
        convolution(4, 2 + int(rng.integers(3)), 1 + seed // 2 % 2, padding, use_bias=False),
        *([layers.BatchNormalization(momentum=0.7)] if seed % 3 == 1 else []),
        bend(7 * (seed % 2)),
        pool(2 + seed // 4, 2, "same" if is_padded else "valid"),
        convolution(3, 2, padding="same", activation="tanh", kernel_regularizer=penalty(rng)),
        getattr(layers, ending)(),
    ]


def assert_agreement(model, X, y, kind, weights=None):
    options = {"epochs": EPOCHS, "batch_size": BATCH, "sample_weight": weights}
    result = run_in_order(
        model, X, y, TRAIN_ROWS, engine="compiled", pretrained=kind == "saturated", **options
    )
    ours = result.fold_model(0)
    options["sample_weight"] = None if weights is None else weights[:TRAIN_ROWS]
    before = model.get_weights()
    history = model.fit(X[:TRAIN_ROWS], y[:TRAIN_ROWS], shuffle=False, verbose=0, **options).history
    assert max(np.abs(a - b).max() for a, b in zip(before, model.get_weights(), strict=True)) > 0.01
    assert_same_weights(ours, model, 5e-5)
    np.testing.assert_allclose(
        result.history["loss"], history["loss"], rtol=0.03 if weights is not None else 1e-4
    )


def check_random_model(seed, shape, make_layers):
    rng = np.random.default_rng(seed)
    keras.utils.set_random_seed(seed)
    kind, width, activation, loss = HEADS[(seed + len(shape) - 1) % len(HEADS)]
    X, codes = rng.normal(size=(ROWS, *shape)).astype("float32"), np.arange(ROWS) % max(width, 2)
    y = {
        "classes": codes,
        "one-hot": np.eye(3)[codes],
        "labels": rng.integers(2, size=(ROWS, width)),
        "values": rng.normal(size=(ROWS, width)),
    }[kind]
    output = start = keras.Input(shape)
    for layer in [*make_layers(seed, rng), layers.Dense(width, activation)]:
        output = layer(output)
    model = keras.Model(start, output)
    model.compile(OPTIMIZERS[seed % len(OPTIMIZERS)](), loss)
    assert_agreement(model, X, y, kind, rng.uniform(0.5, 2, ROWS) if seed % 4 == 0 else None)


@pytest.mark.parametrize("seed", range(len(OPTIMIZERS)))
def test_dense_networks_train_as_in_keras(seed):
    check_random_model(seed, (5,), dense_layers)


@pytest.mark.parametrize("seed", range(6))
def test_convolutional_networks_train_as_in_keras(seed):
    check_random_model(seed, (10, 9, 2) if seed % 2 else (13, 2), convolutional_layers)


def test_probabilities_are_clipped_as_the_backend_clips_them():
    keras.utils.set_random_seed(0)
    X = 30 * np.random.default_rng(0).normal(size=(ROWS, 5)).astype("float32")
    model = chain(layers.Dense(3, "softmax"), optimizer=optimizers.SGD(0.001))
    assert_agreement(model, X, np.arange(ROWS) % 3, "saturated")


@pytest.mark.parametrize(
    "schedule",
    [
        schedules.ExponentialDecay(0.1, 7, 0.5, staircase=True),
        schedules.InverseTimeDecay(0.1, 7, 0.5),
        schedules.InverseTimeDecay(0.1, 7, 2, staircase=True),
        schedules.PiecewiseConstantDecay([3, 10], [0.1, 0.3, 0.01]),
        schedules.PolynomialDecay(0.1, 8, 0.01, power=2, cycle=True),
        schedules.CosineDecay(0.1, 20, alpha=0.2),
    ],
    ids=lambda schedule: schedule.name,
)
def test_schedules_give_the_rates_that_keras_gives(schedule):
    rate, factors = translate_schedule(schedule)
    expected = [float(schedule(step)) for step in range(30)]
    np.testing.assert_allclose(rate * factors(np.arange(30), 10, 3), expected, rtol=1e-5)


def with_layers(*hidden):
    return chain(*hidden, layers.Dense(3, "softmax"))


def compiled_with(**options):
    return chain(layers.Dense(3, "softmax"), **options)


def functional(connect):
    start = keras.Input((5,))
    model = keras.Model(start, layers.Dense(3, "softmax")(connect(start)))
    model.compile("adam", SPARSE)
    return model


def patched(model, name, of=lambda model: model):
    setattr(of(model), name, lambda *arguments: arguments[0])
    return model


TURNED_BACK = {
    "Discretization layer": lambda: with_layers(layers.Discretization([0.0])),
    "constraint on": lambda: with_layers(layers.Dense(5, kernel_constraint=keras.constraints.Constraint())),
    "activity regulariser": lambda: with_layers(layers.Dense(5, activity_regularizer="l2")),
    "other than L1 and L2": lambda: with_layers(layers.Dense(5, kernel_regularizer="orthogonal_regularizer")),
    "weights of exactly 0": lambda: with_layers(layers.Dense(5, bias_regularizer="l1")),
    "mixed_float16": lambda: with_layers(layers.Dense(5, dtype="mixed_float16")),
    "called with training": lambda: functional(lambda x: layers.Dropout(0.5)(x, training=True)),
    "own train_step": lambda: patched(with_layers(), "train_step"),
    "own call": lambda: patched(with_layers(layers.Dense(5)), "call", lambda model: model.layers[0]),
    "amsgrad": lambda: compiled_with(optimizer=optimizers.Adam(amsgrad=True)),
    "use_ema": lambda: compiled_with(optimizer=optimizers.AdamW(use_ema=True)),
    "centered": lambda: compiled_with(optimizer=optimizers.RMSprop(centered=True)),
    "accumulation": lambda: compiled_with(optimizer=optimizers.Adam(gradient_accumulation_steps=2)),
    "Nadam": lambda: compiled_with(optimizer="nadam"),
    "Restarts": lambda: compiled_with(optimizer=optimizers.SGD(schedules.CosineDecayRestarts(0.1, 5))),
    "in its loss, it applies the operation Tan": lambda: compiled_with(
        loss=lambda y, p: keras.ops.tan(losses.sparse_categorical_crossentropy(y, p))
    ),
    "ignore_class": lambda: compiled_with(loss=losses.SparseCategoricalCrossentropy(ignore_class=0)),
}


@pytest.mark.parametrize("reason", TURNED_BACK)
def test_what_is_not_on_the_allow_list_is_turned_back(reason, blobs):
    if reason == "called with training" and not KEEPS_TRAINING_ARGUMENT:
        pytest.skip("this Keras overrules the argument")
    with pytest.raises(fw.InputError, match=f"compiled engine cannot run.*{reason}"):
        run(TURNED_BACK[reason](), *blobs, engine="compiled")


def test_a_later_fit_that_cannot_be_translated_trains_in_keras(blobs, caplog):
    def builder():
        calls = itertools.count()
        return lambda: with_layers(layers.Dense(5, None if next(calls) < 3 else keras.ops.arctan))

    result = run(builder(), *blobs)
    assert result.engine == "compiled" and caplog.text.count("because it applies the operation Arctan") == 1
    assert result.fold_model(2).layers[0].activation is keras.ops.arctan
    assert result.history["loss"].notna().all() and len(result.predictions) == 150
    with pytest.raises(fw.FitError, match=r"fold 2.*Arctan"):
        run(builder(), *blobs, engine="compiled")


def test_an_unbuilt_model_with_dropout_is_translated_and_left_unbuilt(blobs):
    model = keras.Sequential(
        [layers.Dense(6, "relu"), layers.Dropout(0.25), layers.Dense(3), layers.Softmax()]
    )
    model.compile(optimizers.Adam(0.03), SPARSE)
    result = run(model, *blobs, epochs=10)
    assert result.engine == "compiled" and "dropout 0.25" in str(result) and not model.built
    assert result.summary.loc["accuracy", "estimate"] > 0.8
