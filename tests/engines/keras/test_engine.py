"""Models that train in Keras. `test_backends` runs the `every_backend` tests on the other two."""

import pickle
import random

import keras
import numpy as np
import pandas as pd
import pytest
from keras import callbacks, layers, ops, optimizers

import foldwise as fw
from foldwise.data.preprocessing.inputs import SharedRows

from .helpers import SPARSE, assert_same_weights, chain, outputs, run, run_in_order


class Gated(keras.Model):
    """Neither registered nor configurable, so Keras itself could not copy it."""

    def __init__(self, gate):
        super().__init__()
        self.blocks = {"hidden": [layers.Dense(6), layers.BatchNormalization()]}
        self.finish = lambda x: self.head(gate(x))
        self.head = layers.Dense(3)

    def call(self, inputs):
        x = ops.concatenate([inputs["left"], inputs["right"]], axis=1)
        for layer in self.blocks["hidden"]:
            x = layer(x)
        return self.finish(x)


def from_codes(codes, scores):
    picked = ops.take_along_axis(ops.log_softmax(scores), ops.reshape(ops.cast(codes, "int32"), (-1, 1)), 1)
    return -picked[:, 0]


def untranslated_dropout():
    return layers.AlphaDropout(0.3, noise_shape=(None, 5))


def noisy(optimizer="adam"):
    return chain(untranslated_dropout(), layers.Dense(3, "softmax"), optimizer=optimizer)


def test_on_every_backend_a_fit_is_what_keras_would_train(blobs):
    X, y = blobs
    parts, weights = {"left": X[:, :2], "right": X[:, 2:]}, np.linspace(0.5, 2, len(y))
    model = Gated(ops.tanh)
    model({name: part[:2] for name, part in parts.items()})
    model.compile(
        optimizers.SGD(0.05, momentum=0.9, use_ema=True, ema_momentum=0.5), from_codes, metrics=["acc"]
    )
    result = run_in_order(model, parts, y, 110, sample_weight=weights, epochs=3)
    ours = result.fold_model(0)

    train, test = (
        ({name: part[rows] for name, part in parts.items()}, y[rows], weights[rows])
        for rows in (slice(110), slice(110, None))
    )
    options = {"epochs": 3, "batch_size": 25, "shuffle": False, "verbose": 0}
    history = model.fit(*train[:2], sample_weight=train[2], validation_data=test, **options).history
    assert_same_weights(ours, model, 1e-5)
    for column in "loss", "val_loss":
        np.testing.assert_allclose(result.history[column], history[column], rtol=1e-4)
    expected = np.asarray(ops.convert_to_numpy(ops.softmax(model.predict(test[0], verbose=0))))
    np.testing.assert_allclose(result.predict_proba(test[0]), expected, atol=1e-5)


def test_on_every_backend_no_fit_sees_another_or_changes_the_users_objects(blobs):
    X, y = blobs
    shared_layer, shared_optimizer = layers.Dense(3, "softmax"), optimizers.Adam(0.05)
    model = chain(untranslated_dropout(), shared_layer, optimizer=shared_optimizer)
    before, state = [variable.numpy().copy() for variable in model.variables], random.getstate()
    rows = np.arange(150)
    last = (rows[:100], rows[100:])
    one = run(model, X, y, cv=[(rows[50:], rows[:50]), last])
    other = run(lambda: model, X, y, cv=[(np.r_[:50, 100:150], rows[50:100]), last])
    np.testing.assert_array_equal(outputs(one)[50:], outputs(other)[50:])
    assert not shared_optimizer.built and random.getstate() == state
    for variable, value in zip(model.variables, before, strict=True):
        np.testing.assert_array_equal(variable.numpy(), value)


def test_on_every_backend_callbacks_are_fresh_and_see_only_the_inner_split(blobs, tmp_path):
    X, y = blobs
    start = keras.Input((5,))
    model = keras.Model(start, layers.Dense(3, "softmax")(start))
    model.compile(optimizers.Adam(0.05), SPARSE)
    stopping = callbacks.EarlyStopping(patience=2, min_delta=10, restore_best_weights=True)
    files = [callbacks.CSVLogger(tmp_path / "log.csv"), callbacks.ModelCheckpoint(tmp_path / "model.keras")]
    result = run(model, X, y, cv=2, epochs=9, callbacks=[stopping, *files])
    assert stopping.best_weights is None
    for fold, history in result.history.groupby("fold"):
        log = pd.read_csv(tmp_path / f"repeat-0-fold-{fold}" / "log.csv")
        assert list(log.columns) == ["epoch", "loss", "val_loss"] and len(log) == 3
        np.testing.assert_allclose(log["val_loss"], history["stop_loss"], rtol=1e-5)
        assert not np.allclose(log["val_loss"], history["val_loss"])
    saved = [keras.saving.load_model(path).get_weights()[0] for path in tmp_path.glob("*/model.keras")]
    assert len(saved) == 2 and not np.allclose(*saved)


def test_on_every_backend_a_list_of_inputs_is_augmented_in_training_only(blobs):
    X, y = blobs
    starts, seen = [keras.Input((5,)), keras.Input((1,), dtype="int32")], []
    joined = layers.Concatenate()([starts[0], layers.Flatten()(layers.Embedding(150, 2)(starts[1]))])
    model = keras.Model(starts, layers.Dense(1, "sigmoid")(joined))
    model.compile("adam", "binary_crossentropy")

    def augment(batch, rng):
        seen.extend(batch[1].ravel())
        return [batch[0] + rng.normal(size=batch[0].shape), batch[1]]

    run_in_order(model, [X, np.arange(150)[:, None]], y > 0, 100, augment=augment)
    assert set(seen) == set(range(100))


def test_a_function_gives_the_same_on_one_thread_or_two_and_is_compiled_once(blobs):
    def build():
        keras.backend.clear_session(free_memory=False)
        model = noisy()
        model.weights[0].assign(keras.random.normal((5, 3), stddev=0.1))  # From the global generator.
        return model

    one, two = (run(build, *blobs, n_jobs=jobs) for jobs in (1, 2))
    np.testing.assert_array_equal(outputs(one), outputs(two))
    assert not one.run.metadata.model_info.shared_weights
    assert len({id(outcome.model.predictor.runner) for outcome in two.run.outcomes}) == 1


def test_a_function_whose_models_differ_gets_each_one_trained(blobs):
    rates = []

    def build():
        rates.append(random.choice([0.0, 1.0]))
        scale = rates[-1]
        return chain(layers.Lambda(lambda x: x * scale), layers.Dense(3, "softmax"))

    result = run(build, *blobs, cv=3, seed=1)
    is_constant = result.predictions.groupby("fold")["y_pred"].nunique() == 1
    assert list(is_constant) == [rate == 0 for rate in rates[-3:]] and len(set(rates[-3:])) == 2


def test_the_fits_pickle_small(blobs):
    result = run(noisy(), *blobs, cv=5, repeats=8, epochs=1, batch_size=40)
    models = [outcome.model for outcome in result.run.outcomes]
    stored = pickle.dumps(models)
    assert len(stored) < 2000 * len(models)
    source = SharedRows(blobs[0])
    np.testing.assert_array_equal(
        pickle.loads(stored)[7].predict(source).confidence, models[7].predict(source).confidence
    )


def test_a_recurrent_model_stops_early_and_keeps_its_best_weights(blobs):
    X, y = blobs
    model = chain(
        layers.SimpleRNN(4), layers.Dense(3, "softmax"), shape=(5, 1), optimizer=optimizers.Adam(0.2)
    )
    result = run_in_order(model, X[..., None], y, 118, epochs=60, patience=2)
    history, kept = result.history.set_index("epoch"), result.run.outcomes[0].kept_epoch
    assert kept == history["stop_loss"].idxmin() == len(history) - 2
    probabilities = result.predict_proba(X[118:, :, None])[np.arange(32), y[118:]]
    assert -np.log(probabilities).mean() == pytest.approx(history.loc[kept, "val_loss"], rel=1e-4)


def test_a_custom_training_step_runs(blobs):
    class Idle(keras.Sequential):
        def train_step(self, state, data):
            logs, after = super().train_step(state, data)
            return logs, (state[0], *after[1:])

    model = Idle([keras.Input((5,)), layers.Dense(3, "softmax")])
    model.compile("adam", lambda one_hot, p: -ops.sum(one_hot * ops.log(p), axis=1))
    result = run(model, *blobs)
    assert_same_weights(result.fold_model(0), model, 0)


def test_an_optimiser_that_has_stepped_is_refused_or_starts_afresh(blobs):
    model = noisy(optimizers.Adam(0.02))
    model.fit(*blobs, batch_size=25, verbose=0)
    with pytest.raises(fw.InputError, match="taken 6 steps"):
        run(model, *blobs)
    accepted = run(model, *blobs, pretrained=True)
    model.compile(optimizers.Adam(0.02), SPARSE)
    np.testing.assert_array_equal(outputs(accepted), outputs(run(model, *blobs, pretrained=True)))


@pytest.mark.parametrize(("rescaled", "engine"), [(False, "compiled"), (True, "keras")])
def test_on_every_backend_preprocessing_layers_train_as_in_a_tutorial(blobs, rescaled, engine):
    X, y = blobs[0], blobs[1] % 2
    scaling = layers.Rescaling(0.5) if rescaled else layers.Normalization()
    if not rescaled:
        scaling.adapt(X[:100])
    model = chain(scaling, layers.Dense(1, "sigmoid"), loss="binary_crossentropy", metrics=["accuracy"])
    result = run_in_order(
        model, X, y, 100, class_weight={0: 1.0, 1: 3.0}, engine="framework" if rescaled else "auto"
    )
    assert result.engine == engine
    with pytest.raises(fw.InputError, match=r"rows of shape \(4,\)"):
        run(model, X[:, :4], y)
    ours = result.fold_model(0)
    model.fit(X[:100], y[:100], 25, 2, verbose=0, shuffle=False, class_weight={0: 1.0, 1: 3.0})
    assert_same_weights(ours, model, 1e-5)
    np.testing.assert_allclose(result.predict_proba(X)[:, 1:], model.predict(X, verbose=0), atol=1e-5)


def test_a_run_folder_knows_a_model_built_again_from_one_that_was_edited(blobs, tmp_path):
    def build(factor=2.0, penalty=0.1):
        head = layers.Dense(3, "softmax", kernel_regularizer=keras.regularizers.L2(penalty))
        return chain(layers.Lambda(lambda x: x * factor), head)

    options = {"cv": 2, "epochs": 1, "out": tmp_path / "run"}
    first, again = (run(build, *blobs, **options) for _ in range(2))
    np.testing.assert_array_equal(outputs(first), outputs(again))
    for edited in lambda: build(factor=3.0), lambda: build(penalty=0.2):
        with pytest.raises(fw.InputError, match="layers"):
            run(edited, *blobs, **options)


SCRIPT = """
model = chain(layers.Dense(1), loss=None)
def penalised(y, predicted):
    return ops.square(y - predicted) + ops.sum(model.weights[0] ** 2)
def through_a_helper(y, predicted):
    return penalised(y, predicted)
"""


def test_a_loss_that_reads_a_global_model_reads_the_fits_copy(blobs):
    exec(SCRIPT, script := {"__name__": "script", "chain": chain, "layers": layers, "ops": ops})
    model, X, y = script["model"], blobs[0], blobs[0].sum(axis=1)
    model.compile("sgd", script["through_a_helper"])
    with pytest.raises(fw.InputError, match="variable outside the model"):
        run(model, X, y)
    model.compile("sgd", script["penalised"])
    ours = run_in_order(model, X, y, 100).fold_model(0)
    model.fit(X[:100], y[:100], 25, 2, verbose=0, shuffle=False)
    assert_same_weights(ours, model, 1e-5)


REFUSED = {
    "not compiled": (lambda: keras.Sequential([layers.Dense(3)]), {}),
    "has no loss": (lambda: chain(layers.Dense(3), loss=None), {}),
    "Pass epochs": (noisy, {"epochs": None}),
    "no trainable weights": (lambda: chain(layers.Dense(3, "softmax", trainable=False)), {}),
    "is not there": (noisy, {"device": "cuda:99"}),
    "must be Keras callbacks": (noisy, {"callbacks": [print]}),
}


@pytest.mark.parametrize("message", REFUSED)
def test_refusals(message, blobs):
    build, options = REFUSED[message]
    with pytest.raises(fw.InputError, match=message):
        run(build(), *blobs, **options)


def test_the_cpu_can_be_named_on_every_backend(blobs):
    model = chain(layers.Dense(3, "softmax"))
    named, plain = (run(model, *blobs, cv=2, engine="framework", device=device) for device in ("cpu", None))
    np.testing.assert_allclose(outputs(named), outputs(plain), atol=1e-4)
