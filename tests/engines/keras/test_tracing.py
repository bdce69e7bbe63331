"""What tracing a Keras model honours, and what it turns back."""

import itertools

import keras
import numpy as np
import pytest
from keras import layers as L
from keras import ops
from sklearn.datasets import load_digits

import foldwise as fw
from foldwise.engines.keras.translation import network as translation
from foldwise.engines.protocol import Untranslatable
from foldwise.graph import network as net
from foldwise.graph.shapes import values_of

from .helpers import SPARSE, assert_same_weights, chain, outputs, run


def connected(connect, shape=(5,)):
    start = keras.Input(shape)
    model = keras.Model(start, L.Dense(3, "softmax")(L.Flatten()(connect(start))))
    model.compile("adam", SPARSE)
    return model


def network_of(model):
    return translation.translate_network(model, model.input.shape[1:], ["float32"]).network


class Custom(L.Layer):
    def __init__(self, function):
        super().__init__()
        self.function, self.calls, self.seeds = function, 0, keras.random.SeedGenerator(0)
        self.total, self.dropout = self.add_weight((), "zeros", trainable=False), L.Dropout(0.3)

    def call(self, x, training=False):
        return self.function(self, x, training)

    def compute_output_shape(self, shape):
        return shape


def counting(layer, x, training):
    layer.calls += 1
    return x * (2 if layer.calls > 100 else 1)


def remembering(layer, x, training):
    earlier, layer.last = getattr(layer, "last", None), x
    return x if earlier is None else x + earlier


def counting_outside():
    calls = []
    return lambda layer, x, training: calls.append(1) or x * (2 if len(calls) > 100 else 1)


def custom(function):
    return lambda: connected(Custom(function))


def masked(*layers):
    return lambda: connected(keras.Sequential([L.Masking(), *layers]), (5, 2))


UNTRACED = "more than keras.ops can trace"
TURNED_BACK = {
    "attribute": (custom(counting), "changes a Python value"),
    "closure": (custom(counting_outside()), "changes a Python value"),
    "rare draw": (custom(lambda _, x, __: 0 * x if np.random.rand() < 1e-3 else x), "draws random"),
    "Keras's draw": (
        custom(lambda _, x, __: 0 * x if keras.random.uniform(()) < 1e-3 else x),
        "draws random",
    ),
    "own seeds": (
        custom(lambda layer, x, _: x + keras.random.normal((5,), seed=layer.seeds)),
        "seed_generator",
    ),
    "assignment": (custom(lambda layer, x, _: x + layer.total.assign_add(1.0)), UNTRACED),
    "add_loss": (custom(lambda layer, x, _: layer.add_loss(ops.square(layer.total)) or x), UNTRACED),
    "training": (custom(lambda _, x, training: 2 * x if training else x), "depends on training"),
    "batch size": (custom(lambda _, x, __: x / ops.shape(x)[0]), "on the batch size"),
    "large batch": (custom(lambda _, x, __: x * (1 + x.shape[0] // 30)), "on the batch size"),
    "one row": (custom(lambda _, x, __: ops.tanh(x) if x.shape[0] > 1 else x), "on the batch size"),
    "large batch to predict": (
        custom(lambda _, x, training: x if training or x.shape[0] < 30 else -x),
        "on the batch size",
    ),
    "earlier tensor": (custom(remembering), "earlier call stored|" + UNTRACED),
    "always dropping": (custom(lambda layer, x, _: layer.dropout(x, training=True)), "even to predict"),
    "mean of the batch": (lambda: connected(lambda x: x - ops.mean(x, 0)), "mixes the rows"),
    "another row": (lambda: connected(lambda x: ops.roll(x, 1, 0) + x), "mixes the rows"),
    "float16": (lambda: connected(lambda x: ops.cast(x, "float16")), "to float16"),
    "reset before": (masked(L.GRU(2, reset_after=False)), "sets reset_after"),
    "old GRU": (masked(L.GRU(2, reset_after=False)), "sets reset_after"),
    "gates": (masked(L.GRU(2, recurrent_activation="hard_sigmoid")), "not a sigmoid"),
    "masked statistics": (masked(L.BatchNormalization()), "leaves steps out"),
}


@pytest.mark.parametrize("case", TURNED_BACK)
def test_what_would_train_otherwise_is_turned_back(case):
    build, reason = TURNED_BACK[case]
    with pytest.raises(Untranslatable, match=reason):
        network_of(build())


def test_every_obstacle_is_named(blobs):
    class Own(keras.Sequential):
        def compute_loss(self, *args, **kwargs):
            return 2 * super().compute_loss(*args, **kwargs)

    model = connected(lambda x: Own([L.Dense(2)])(ops.tan(L.Discretization([0.0])(x) * x)))
    model.compile("nadam", SPARSE)
    with pytest.raises(fw.InputError, match=r"Discretization layer; .* Tan; .* own compute_loss; .* Nadam"):
        run(model, *blobs, engine="compiled")


def test_dropout_is_where_keras_has_it():
    """Keras is compared without dropout at run time, so nothing else would show a mistake here."""
    ones = np.ones((64, 3, 4), "float32")
    for connect in [
        L.SpatialDropout1D(0.5),
        L.Dropout(0.5, noise_shape=(None, None, 1)),
        L.TimeDistributed(L.Dropout(0.5)),
        Custom(lambda layer, x, training: layer.dropout(x) if training else x),
        lambda x: L.Dropout(0.5)(L.Dropout(0.0)(x, training=False)),
        L.SimpleRNN(4, "relu", False, "identity", "zeros", dropout=0.5, return_sequences=True),
    ]:
        model = connected(connect, (3, 4))
        dropped = (
            ops.convert_to_numpy(keras.Model(model.input, model.layers[-1].input)(ones, training=True)) == 0
        )
        draws = np.unique(dropped[:, dropped.any(0)], axis=1).shape[1]
        network = network_of(model)
        pairs = zip(network.layers, values_of(network)[1:], strict=True)
        assert sum(np.prod(y.shape) for layer, y in pairs if isinstance(layer, net.Dropout)) == draws


def test_an_activation_is_not_taken_for_another_of_its_name():
    for function, name in (ops.gelu, "gelu_tanh"), (keras.activations.gelu, "gelu"):
        assert net.Activation(name) in network_of(connected(L.Dense(2, function))).layers


def test_attention_drops_its_weights():
    network = network_of(connected(lambda x: L.MultiHeadAttention(2, 3, dropout=0.25)(x, x), (5, 2)))
    after_softmax = network.layers[network.layers.index(net.Softmax()) + 1]
    assert after_softmax == net.Dropout(0.25)


class TwoInputs(keras.Model):
    def __init__(self, slope=0.1):
        super().__init__()
        self.slope, self.table, self.rnn, self.head = slope, L.Embedding(4, 3), L.GRU(3), L.Dense(3)
        self.compile("adam", SPARSE)

    def call(self, inputs):
        x = ops.concatenate([self.rnn(self.table(inputs["codes"])), inputs["numbers"]], 1)
        for _ in range(4):
            x = ops.leaky_relu(ops.tanh(x) - x, self.slope) + x
        return ops.softmax(self.head(x))


@pytest.fixture
def two_inputs(blobs):
    return {"numbers": blobs[0], "codes": np.arange(2 * len(blobs[1])).reshape(-1, 2) % 4}, blobs[1]


def test_an_unbuilt_subclass_is_stored_resumed_and_given_back(two_inputs, tmp_path, monkeypatch):
    traced, real = [], translation.translate_network
    monkeypatch.setattr(translation, "translate_network", lambda *given: traced.append(1) or real(*given))
    result = run(TwoInputs, *two_inputs, out=tmp_path)
    assert result.engine == "compiled" and len(traced) == 1
    model, X = result.fold_model(2), two_inputs[0]
    each = [ops.convert_to_numpy(result.fold_model(index)(X)) for index in range(3)]
    np.testing.assert_allclose(np.mean(each, 0), result.predict_proba(X), atol=1e-5)
    assert_same_weights(fw.load(tmp_path).fold_model(2, like=TwoInputs()), model, 0)
    np.testing.assert_array_equal(outputs(run(TwoInputs, *two_inputs, out=tmp_path)), outputs(result))
    with pytest.raises(fw.InputError, match="do not fit the model"):
        result.fold_model(0, like=chain(L.Dense(3)))
    # Reading only the later models' weights gives what tracing each gives.
    monkeypatch.setattr(translation, "_is_worth_keeping", lambda *_: False)
    np.testing.assert_array_equal(outputs(run(TwoInputs, *two_inputs)), outputs(result))


def test_a_later_model_with_another_setting_is_traced_again(two_inputs):
    calls = itertools.count()
    result = run(lambda: TwoInputs(0.1 if next(calls) < 3 else 0.7), *two_inputs)
    networks = [outcome.model.predictor.network for outcome in result.run.outcomes]
    assert [net.Activation("leaky_relu", 0.7) in each.layers for each in networks] == [False, False, True]


def test_a_mixture_of_probabilities_is_left_to_keras(blobs):
    model = connected(L.Identity())
    model = keras.Model(model.input, L.Average()([model.output, L.Dense(3, "softmax")(model.input)]))
    model.compile("adam", SPARSE)
    with pytest.raises(fw.InputError, match=r"compiled engine cannot run.*does not pair"):
        run(model, *blobs, engine="compiled")


def test_a_trained_graph_is_refused():
    X, y = (part[:400] for part in load_digits(return_X_y=True))
    model = connected(lambda x: x / 16 + L.Dense(64, "tanh")(L.LayerNormalization()(x)), (64,))
    trained = run(model, X, y % 3, epochs=40).fold_model(0)
    with pytest.raises(fw.InputError, match="already trained"):
        run(trained, X, y % 3, engine="compiled")


@pytest.mark.parametrize(
    "make",
    [
        lambda: L.GaussianNoise(0.9),
        lambda: L.GaussianDropout(0.6),
        lambda: L.AlphaDropout(0.3),
        lambda: L.LSTM(2, "relu", kernel_initializer="ones", dropout=0.3, recurrent_dropout=0.6),
        lambda: L.SimpleRNN(
            2, "relu", kernel_initializer="ones", recurrent_initializer="ones", recurrent_dropout=0.4
        ),
    ],
)
def test_noise_and_recurrent_dropout_spread_the_outputs_as_in_keras(make):
    """With no learning, the training loss is the mean size of the outputs under the noise."""
    keras.utils.set_random_seed(0)
    last = L.Dense(1, kernel_initializer="ones", bias_initializer=keras.initializers.Constant(-3))
    model = keras.Sequential([keras.Input((3, 1)), make(), L.Flatten(), last])
    model.compile(keras.optimizers.SGD(0.0), "mae")
    X, y = 1 + np.arange(60_000, dtype="float32").reshape(-1, 3, 1) / 1e7, np.arange(20_000) / 1e7
    options = {"engine": "compiled", "pretrained": True, "task": "regression"}
    result = fw.cross_validate(model, X, y, cv=2, epochs=1, **options)
    expected = np.abs(ops.convert_to_numpy(model(X, training=True))).mean()
    assert result.history["loss"].mean() == pytest.approx(expected, rel=0.03)
    assert result.history["val_loss"].mean() != pytest.approx(expected, rel=0.06)
