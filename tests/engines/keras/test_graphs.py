"""Models that are more than a chain, on the compiled engine against `Model.fit`.

JAX compiles each model slowly, so each has many kinds of layer side by side.
"""

import sys

import keras
import numpy as np
import pytest
from keras import layers as L
from keras import ops, optimizers

import foldwise as fw
from foldwise.data.features import take

from .helpers import SPARSE, assert_same_weights, run_in_order

pytestmark = pytest.mark.usefixtures("guard_pages")

ROWS, TRAIN_ROWS, BATCH, EPOCHS = 42, 33, 11, 5
CLASSES = np.arange(ROWS) % 3


def floats(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=(ROWS, *shape)).astype("float32")


def tokens(length):
    """With zeros before, between and after the words."""
    rng = np.random.default_rng(1)
    words = rng.integers(1, 9, (ROWS, length)) * (rng.random((ROWS, length)) < 0.65)
    words[:, 2] = 1 + CLASSES
    return words


def ready(model, rate=0.02):
    model.compile(optimizers.SGD(rate, momentum=0.5), SPARSE)
    return model


def joined(inputs, *branches, rate=0.02):
    """A model in which each branch has a say."""
    flat = [L.Flatten()(ops.copy(branch)) for branch in branches]
    return ready(keras.Model(inputs, L.Dense(3, "softmax")(L.Concatenate()(flat))), rate)


def assert_trains_as_in_keras(model, X, tolerance=3e-5):
    options = {"epochs": EPOCHS, "batch_size": BATCH}
    result = run_in_order(model, X, CLASSES, TRAIN_ROWS, engine="compiled", **options)
    ours, before = result.fold_model(0), model.get_weights()
    rows = np.arange(ROWS)
    history = model.fit(take(X, rows[:TRAIN_ROWS]), CLASSES[:TRAIN_ROWS], shuffle=False, verbose=0, **options)
    np.testing.assert_allclose(result.history["loss"], history.history["loss"], rtol=1e-4)
    assert_same_weights(ours, model, tolerance)
    assert max(np.abs(a - b).max() for a, b in zip(before, model.get_weights(), strict=True)) > 0.01
    return result


@pytest.fixture(autouse=True)
def _seeded_and_quick():
    """JAX would spend most of these tests on optimising programs that run a few times."""
    keras.utils.set_random_seed(0)
    if jax := sys.modules.get("jax"):
        jax.config.update("jax_disable_most_optimizations", True)
    yield
    if jax:
        jax.config.update("jax_disable_most_optimizations", False)


def test_inputs_branches_and_shared_layers():
    numbers, codes = keras.Input((7,), name="numbers"), keras.Input((3,), dtype="int32", name="codes")
    single = keras.Input((1,), name="single")
    shared, table = L.Dense(7, "tanh"), L.Embedding(9, 5)
    a, b = keras.Input((7,)), keras.Input((5,))
    inner = keras.Model({"b": b, "a": a}, [L.Dense(5)(a) * b, L.BatchNormalization()(a)])
    x = shared(shared(numbers) + numbers)
    y, z = inner({"a": x, "b": table(codes[:, 1])})
    merges = L.Add, L.Subtract, L.Multiply, L.Average, L.Maximum, L.Minimum
    steps = table(codes)
    model = joined(
        [numbers, codes, single],
        *(merge()([x, z]) for merge in merges),
        L.Multiply()([steps, y]),
        L.Dot((2, 1), normalize=True)([steps, y]),
        L.Dot(1)([x, z]),
        L.PReLU(keras.initializers.Constant(0.2))(L.LayerNormalization()(x)),
        L.RMSNormalization()(z),
        L.UnitNormalization()(z),
        L.Softmax(1)(L.EinsumDense("abc,cde->abde", (3, 2, 3), bias_axes="de")(steps)),
        L.EinsumDense("abc,bd->adc", (2, 5), "softmax", bias_axes="c")(steps),
        L.Normalization(-1, [1, 2, 3], [4, 1, 2], invert=True)(L.Dense(3, "relu6")(steps)),
        L.ReLU(0.4, 0.1, 0.1)(L.Rescaling([1, 2, 3, 4, 5], 0.1)(y)),
        *(L.Activation(name)(3 * y) for name in ("hard_sigmoid", "hard_silu", "softsign", "log_softmax")),
        L.Permute((2, 1))(L.RepeatVector(2)(y * single)),
        ops.one_hot(codes[:, 0], 9),
        table(codes - 4),  # Negative indices count from the end.
        rate=0.005,
    )
    # Neither X's order nor the alphabet is that of the inputs. Keras cuts the fractions off the codes.
    X = {"single": floats(seed=3), "codes": tokens(3) + 0.6, "numbers": floats(7)}
    assert_trains_as_in_keras(model, X)


def test_convolutions():
    image = keras.Input((7, 6, 3))
    x = L.Conv2D(6, (2, 3), padding="same", dilation_rate=2, activation="tanh")(image)
    line = L.Reshape((14, -1))(x)
    model = joined(
        image,
        L.Conv2D(9, 3, 2, groups=3)(L.ZeroPadding2D(((1, 0), (0, 2)))(x)),
        L.GlobalAveragePooling2D(keepdims=True)(L.DepthwiseConv2D(3, 2, "same", depth_multiplier=3)(x)),
        L.GroupNormalization(2)(L.DepthwiseConv2D(2, dilation_rate=(4, 3))(x)),
        L.GlobalMaxPooling2D()(L.Conv2D(3, 1)(x)),
        L.MaxPooling2D(3)(L.SeparableConv2D(5, 2, depth_multiplier=2)(L.UpSampling2D((1, 2))(x))),
        L.BatchNormalization(axis=1)(L.Cropping2D(((3, 1), (4, 0)))(x)),
        L.Conv1D(3, 3, padding="causal", dilation_rate=3)(L.Cropping1D((2, 3))(line)),
        L.SeparableConv1D(3, 3, 3, "same")(L.UpSampling1D()(L.ZeroPadding1D((0, 1))(line))),
        L.AveragePooling1D(7, data_format="channels_first")(L.DepthwiseConv1D(4, 5)(line)),
        L.TimeDistributed(keras.Sequential([L.Conv1D(2, 3), L.MaxPooling1D(4), L.Flatten()]))(x),
        L.TimeDistributed(L.BatchNormalization(momentum=0.7))(L.TimeDistributed(L.Dense(2))(line[:, :3])),
        L.LayerNormalization((1, 3))(x[:, :2, ::3]),
        rate=0.004,
    )
    assert_trains_as_in_keras(model, floats(7, 6, 3))


def test_recurrent_layers():
    steps = keras.Input((5, 3))
    first, *state = L.LSTM(5, return_sequences=True, return_state=True)(steps)
    both = L.Bidirectional(L.GRU(3, return_sequences=True, return_state=True), "ave")(first)
    model = joined(
        steps,
        *both,
        L.LSTM(5, "relu", go_backwards=True, return_sequences=True)(both[0], initial_state=state),
        L.Bidirectional(L.SimpleRNN(17, use_bias=False))(first),
    )
    assert_trains_as_in_keras(model, floats(5, 3))


def test_masks_in_recurrent_layers():
    words, steps = keras.Input((6,), dtype="int32"), keras.Input((6, 2))
    x, y = L.Embedding(9, 5, mask_zero=True)(words), L.Dense(5)(L.Masking(-1)(steps))
    model = joined(
        [words, steps],
        L.GlobalAveragePooling1D()(L.GRU(3, return_sequences=True)(L.Add()([x, y]))),
        L.Bidirectional(L.LSTM(3, return_sequences=True))(L.LayerNormalization()(x)),
        L.SimpleRNN(3, go_backwards=True)(L.Concatenate()([x, y])),
        L.GlobalAveragePooling1D()(L.Multiply()([x, y])),
        L.GlobalAveragePooling1D()(x + y),  # An operator drops the mask.
    )
    X = [tokens(6), np.where(tokens(6)[::-1, :, None] > 0, floats(6, 2), -1)]
    assert_trains_as_in_keras(model, X)


def test_attention():
    words, steps = keras.Input((6,), dtype="int32"), keras.Input((4, 5))
    x, y = (L.Embedding(9, 5, "random_normal", mask_zero=True)(words) for _ in range(2))
    allowed = ops.not_equal(words, 0)[:, None, :]
    masked, scores = L.MultiHeadAttention(3, 2, 3)(x, x, return_attention_scores=True, use_causal_mask=True)
    model = joined(
        [words, steps],
        L.GlobalAveragePooling1D()(masked),
        scores,
        L.Attention(use_scale=True)([y, y], use_causal_mask=True),
        L.AdditiveAttention()([steps, L.Dense(5)(y)]),
        L.MultiHeadAttention(2, 3, output_shape=3)(steps, 9 * x, attention_mask=allowed),
        L.MultiHeadAttention(1, 4, use_bias=False)(steps, steps, use_causal_mask=True),
        L.MultiHeadAttention(2, 2)(*[L.Dense(3)(y)] * 2) if keras.backend.backend() != "torch" else steps,
    )
    assert_trains_as_in_keras(model, [np.where(tokens(6) == 8, -1, tokens(6)), floats(4, 5)])


class Gate(L.Layer):
    """Computes with its weights alone, too."""

    def build(self, shape):
        self.pair = [self.add_weight((shape[-1], 3), "random_normal") for _ in range(2)]
        self.strength = self.add_weight((), "ones")

    def call(self, x, mask=None):
        matrix = self.pair[0] @ ops.transpose(ops.tanh(self.pair[1]))
        y = ops.exp(-self.strength) * ops.sigmoid(ops.matmul(x, matrix))
        return y * ops.cast(mask, x.dtype)[..., None]

    def compute_mask(self, x, mask=None):
        return ops.flip(mask, 1)


class Doubled(L.Dense):
    def call(self, inputs):
        return 2 * super().call(inputs)


class Reader(keras.Model):
    def __init__(self):
        super().__init__()
        self.words, self.places = L.Embedding(9, 5, mask_zero=True), L.Embedding(7, 5)
        self.gate, self.pool, self.norm = Gate(), L.GlobalAveragePooling1D(), L.BatchNormalization()
        self.start = self.add_weight((1, 1, 5), "random_normal")
        self.hidden = keras.Sequential([Doubled(5, lambda x: x * ops.sigmoid(x)), L.Dropout(0.5)])
        self.head = L.Dense(3)

    def call(self, inputs, training=False):
        words, batch = inputs["words"], ops.shape(inputs["words"])[0]
        x = self.words(words)
        pooled = self.pool(self.gate(x))
        x = ops.concatenate([ops.broadcast_to(self.start, (batch, 1, 5)), x], 1) + self.places(ops.arange(7))
        x = ops.mean(ops.reshape(ops.reshape(x, (batch * 7, 5)), (batch, 7, 5)), 1) + pooled
        blanks = ops.sum(ops.cast(words == 0, "float32"), 1, keepdims=True)
        x = self.norm(x * inputs["numbers"] + blanks / 6, training=training)
        x = self.head(self.hidden(x, training=False) @ ops.transpose(self.hidden.layers[0].kernel))
        return ops.softmax(x)


def test_subclasses_and_custom_layers():
    model, X = ready(Reader()), {"words": tokens(6), "numbers": floats(5)}
    model(X)
    assert_trains_as_in_keras(model, X)


OPERATIONS = [
    lambda x, y: x * y - 0.3,
    lambda x, y: x / (1.5 + ops.abs(y)),
    lambda x, y: ops.where(x > y, x, 0.5 * y),
    lambda x, y: ops.minimum(ops.maximum(x, -0.3), y + 1) + ops.clip(y, -0.5, 0.7),
    lambda x, y: ops.log1p(ops.square(x)) * ops.rsqrt(1 + y**2) + ops.sqrt(ops.exp(-ops.abs(y))),
    lambda x, y: ops.softmax(ops.matmul(x, ops.swapaxes(y, 1, 2))) @ y,
    lambda x, y: ops.einsum("bij,bkj,bkl->bil", ops.tanh(x), ops.tanh(y), x) / 9,
    lambda x, y: x - ops.mean(y, 1, keepdims=True) + ops.max(y, (1, 2), keepdims=True) / 2,
    lambda x, y: ops.std(x, -1, keepdims=True) * y - ops.min(x, 2)[..., None] + ops.logsumexp(y, 1)[:, None],
    lambda x, y: ops.concatenate([ops.roll(x, 1, 2)[:, :1], ops.flip(y, 1)[:, 1:]], 1),
    lambda x, y: ops.reshape(ops.transpose(x, (0, 2, 1)), (-1, 3, 5)) + ops.stop_gradient(y),
    lambda x, y: ops.pad(x, ((0, 0), (1, 0), (0, 2)), constant_values=0.5)[:, :3, 2:] * ops.gelu(y),
    lambda x, y: ops.stack(ops.unstack(x, axis=1)[::-1], 1) * ops.tile(ops.split(y, 3, 1)[1], (1, 3, 1)),
    lambda x, y: ops.take(x, np.array([4, 0, 0, 2, 1]), 2) * np.arange(5, dtype="float32") / 4 + ops.elu(y),
    lambda x, y: ops.normalize(x) + ops.divide_no_nan(y, ops.relu(ops.sign(x))) + ops.layer_normalization(y),
    lambda x, y: ops.cast((x > 0) & ~(y >= 0.2), "float32") + ops.dot(y, np.tri(5, dtype="float32")) / 3,
    lambda x, y: L.Lambda(lambda pair: pair[0] * ops.silu(pair[1]))([x, y]),
    lambda x, y: L.Dense(5, "tanh")(L.Concatenate()([x, y])),
]


@pytest.mark.parametrize("seed", range(2))
def test_random_graphs_of_operations(seed):
    rng, start = np.random.default_rng(seed), keras.Input((3, 5))
    values = [L.Dense(5)(start), L.Dense(5, "tanh")(start)]
    for index in rng.permutation(len(OPERATIONS)):
        first, second = rng.choice(len(values), 2, replace=False)
        values.append(ops.tanh(OPERATIONS[index](values[first], values[second])) + 0.1 * start)
    assert_trains_as_in_keras(joined(start, *values), floats(3, 5, seed=seed))


class LearnedQuery(L.Layer):
    def build(self, shape):
        self.query = self.add_weight(shape=(1, 2, shape[-1]), initializer="normal")

    def call(self, x):
        queries = ops.tile(self.query, [ops.shape(x)[0], 1, 1])
        return ops.softmax(ops.tanh(queries) @ ops.swapaxes(x, 1, 2)) @ x


def test_weights_that_are_repeated_for_each_row():
    x = keras.Input((3, 2))
    assert_trains_as_in_keras(joined(x, LearnedQuery()(x)), floats(3, 2))


def test_whole_numbers_that_floats_cannot_tell_apart():
    X = 2**30 + np.c_[np.zeros(ROWS, int), np.arange(ROWS) % 2 * 1000]
    X[1, 1] = 2**30 + 1
    x = keras.Input((2,), dtype="int32")
    model = joined(x, ops.cast(ops.equal(x[:, :1], x[:, 1:]), "float32"))
    with pytest.raises(fw.InputError, match="too large for float32"):
        run_in_order(model, X, CLASSES, TRAIN_ROWS, engine="compiled")


def test_a_regression_that_ends_in_a_sum_under_a_loss_of_its_own():
    x, X, y = keras.Input((4,)), floats(4), floats(1, seed=1)
    model = keras.Model(x, L.Add()([L.Dense(1)(x), L.Dense(1, "tanh")(x)]))
    model.compile("sgd", lambda y, p: ops.mean(ops.maximum(0.9 * (y - p), 0.1 * (p - y)), -1))
    result = run_in_order(model, X, y, TRAIN_ROWS, engine="compiled", batch_size=BATCH)
    model.fit(X[:TRAIN_ROWS], y[:TRAIN_ROWS], BATCH, epochs=2, shuffle=False, verbose=0)
    assert_same_weights(result.fold_model(0), model, 3e-5)


class Periodic(L.Layer):
    def build(self, shape):
        self.rates = self.add_weight(shape[-1:])

    def call(self, x):
        self.angles = ops.cumsum(x * self.rates, 1)
        return ops.sin(self.angles) * ops.cos(x)


def test_decoders_and_periodic_features():
    start = keras.Input((4, 3, 2))
    x = L.Conv2D(2, 1)(start)
    steps = L.Reshape((6, 4))(x)
    model = joined(
        start,
        L.Conv2DTranspose(2, (3, 4), (2, 2), "same")(x),
        L.Conv2DTranspose(1, 2, (3, 1))(x),
        L.Conv1DTranspose(2, 2, padding="same", dilation_rate=3)(steps),
        L.UpSampling2D((2, 3), interpolation="bilinear")(x),
        L.Resizing(3, 5, "bicubic")(x),
        Periodic()(steps),
    )
    assert_trains_as_in_keras(model, floats(4, 3, 2))
