"""What is trained is what `Model.fit` would train, under the caller's settings."""

import contextlib

import keras
import numpy as np
import pytest
from keras import callbacks, layers, losses, ops, optimizers

import foldwise as fw

from .helpers import assert_same_weights, chain, outputs, run, run_in_order


def assert_trains_as_fit(model, X, y, rows=60, tolerance=1e-5, batch_size=25, **options):
    result = run_in_order(model, X, y, rows, batch_size=batch_size, **options)
    ours = result.fold_model(0)
    tested = X[rows:], y[rows:]
    history = model.fit(X[:rows], y[:rows], batch_size, 2, 0, validation_data=tested, shuffle=False).history
    assert_same_weights(ours, model, tolerance)
    for column in "loss", "val_loss":
        np.testing.assert_allclose(result.history[column], history[column], rtol=1e-3)
    return result


def test_a_short_last_batch_is_compiled_like_the_others():
    keras.utils.set_random_seed(0)
    X, y = np.random.default_rng(0).normal(size=(120, 16, 16)).astype("float32"), np.arange(120) % 3
    hidden = layers.Dense(16), layers.LayerNormalization(), layers.GlobalMaxPool1D()
    model = chain(*hidden, layers.Dense(3, "softmax"), shape=(16, 16))
    assert_trains_as_fit(model, X, y, batch_size=32, tolerance=1e-4)


class Penalised(layers.Layer):
    def call(self, inputs):
        self.add_loss(0.01 * ops.sum(inputs**2))
        return inputs


def test_the_options_of_compile_hold(blobs):
    optimizer = optimizers.SGD(
        0.01, 0.5, global_clipnorm=20, use_ema=True, ema_momentum=0.5, gradient_accumulation_steps=2
    )
    model = chain(
        layers.Dense(4, activity_regularizer="l2"),
        Penalised(),
        layers.Dense(3, "softmax"),
        optimizer=optimizer,
        loss=losses.SparseCategoricalCrossentropy(reduction="sum"),
        loss_weights=[0.5],
        weighted_metrics=["accuracy"],
        steps_per_execution=2,
    )
    assert_trains_as_fit(model, *blobs, rows=75)


def test_several_steps_to_an_execution_work_with_callbacks(blobs):
    model = chain(layers.Dense(3, "softmax"), optimizer="sgd", steps_per_execution=2)
    assert_trains_as_fit(model, *blobs, rows=100, callbacks=[callbacks.TerminateOnNaN()])


class Counting(layers.Layer):
    def build(self, shape):
        self.total = self.add_weight((), "zeros", trainable=False)

    def call(self, inputs):
        self.total.assign_add(ops.sum(inputs))
        return inputs


def test_on_every_backend_watching_the_test_rows_leaves_no_trace(blobs):
    model = chain(Counting(), layers.Dense(3, "softmax"))
    result = run_in_order(model, *blobs, 100, callbacks=[callbacks.TerminateOnNaN()])
    assert float(result.fold_model(0).layers[0].total) == pytest.approx(2 * blobs[0][:100].sum(), rel=1e-4)


class Squared(keras.Loss):
    def __init__(self, flat):
        super().__init__()
        self.flat = flat

    def call(self, y, predicted):
        return ops.square(y - (predicted[:, 0] if self.flat else predicted))


@pytest.mark.parametrize(("flat", "column"), [(True, False), (False, False), (True, True)])
def test_a_loss_never_broadcasts_targets_against_outputs(flat, column, blobs):
    X, y = blobs[0], blobs[0].sum(axis=1)
    model = chain(layers.Dense(1), optimizer="sgd", loss=Squared(flat))
    ours = run_in_order(model, X, y[:, None] if column else y, 100).fold_model(0)
    model.compile("sgd", "mse")
    assert_same_weights(ours, run_in_order(model, X, y, 100).fold_model(0), 1e-5)


def test_a_loss_for_a_column_of_classes_gets_one(blobs):
    def from_column(y, scores):
        return losses.sparse_categorical_crossentropy(y[:, 0], scores)

    assert_trains_as_fit(
        chain(layers.Dense(3, "softmax"), loss=from_column), blobs[0], blobs[1][:, None], 100
    )


@pytest.mark.parametrize("engine", ["auto", "framework"])
@pytest.mark.parametrize("width", [1, 3])
def test_soft_labels_are_trained_on(width, engine, blobs):
    X, soft = blobs[0], 0.7 * np.eye(3)[blobs[1]] + 0.1
    y, activation, loss = (
        (soft, "softmax", "categorical") if width == 3 else (soft[:, 0], "sigmoid", "binary")
    )
    model = chain(layers.Dense(width, activation), optimizer="sgd", loss=f"{loss}_crossentropy")
    assert assert_trains_as_fit(model, X, y, 100, engine=engine).task == "classification"


def test_soft_labels_with_a_sparse_loss_are_refused(blobs):
    with pytest.raises(fw.InputError, match="soft labels"):
        run(chain(layers.Dense(3, "softmax")), blobs[0], 0.7 * np.eye(3)[blobs[1]] + 0.1)


def test_a_loss_that_would_misread_the_labels_is_refused(blobs):
    X, y = blobs
    for ignored, labels in (-1, y - 1), (0, y + 1):
        loss = losses.SparseCategoricalCrossentropy(ignore_class=ignored)
        with pytest.raises(fw.InputError, match="ignore_class"):
            run(chain(layers.Dense(3, "softmax"), loss=loss), X, labels)


@contextlib.contextmanager
def configured(**settings):
    with contextlib.ExitStack() as restore:
        for name, value in settings.items():
            change = getattr(keras.config, f"set_{name}")
            restore.callback(change, getattr(keras.config, name)())
            change(value)
        yield


def test_settings_reach_worker_processes_and_later_predictions(blobs):
    def build():
        doubled = keras.saving.get_registered_object("doubled")
        last = layers.Lambda(lambda x: ops.softmax(x * keras.config.epsilon()))
        hidden = layers.Reshape((5, 1)), layers.GlobalMaxPool1D(), layers.Activation(doubled)
        return chain(*hidden, layers.Dense(3), last, optimizer="sgd", run_eagerly=True)

    with (
        configured(epsilon=0.1, image_data_format="channels_first"),
        keras.saving.custom_object_scope({"doubled": lambda x: 2 * x}),
    ):
        here, there = (run(build, *blobs, cv=2, epochs=1, batch_size=75, n_jobs=jobs) for jobs in (1, 2))
        expected = here.predict_proba(blobs[0][:9])
    np.testing.assert_allclose(outputs(here), outputs(there), atol=1e-6)
    np.testing.assert_allclose(there.predict_proba(blobs[0][:9]), expected, atol=1e-6)


def test_double_precision_reaches_the_threads(blobs):
    import jax

    with jax.enable_x64(True), configured(floatx="float64", dtype_policy="float64"):
        model = chain(layers.Dense(1), optimizer="sgd", loss="mse")
        X = blobs[0].astype(np.float64) / 3
        assert_trains_as_fit(model, X, X.sum(axis=1), rows=100, tolerance=1e-12, n_jobs=2)


def test_a_limit_on_steps_holds(blobs):
    with configured(max_steps_per_epoch=2), pytest.warns(UserWarning, match="Limiting"):
        model = chain(layers.Dense(3, "softmax"), optimizer="sgd")
        ours = run_in_order(model, *blobs, 100, epochs=1).fold_model(0)
    model.fit(blobs[0][:50], blobs[1][:50], 25, verbose=0, shuffle=False)
    assert_same_weights(ours, model, 1e-5)


def linear():
    return chain(layers.Dense(3, "softmax"), optimizer="sgd")


@pytest.mark.parametrize(
    ("call", "fits"),
    [
        (lambda *data, **given: fw.search(linear, {"epochs": [1, 2]}, *data, nested=True, **given), 9),
        (lambda *data, **given: fw.learning_curve(linear(), *data, shares=[0.5, 1], epochs=1, **given), 2),
        (lambda *data, **given: fw.variability(linear(), *data, draws=3, epochs=1, **given), 3),
    ],
)
def test_every_fit_of_a_call_has_its_own_files(call, fits, blobs, tmp_path):
    split = [(np.arange(120), np.arange(120, 150))]
    call(*blobs, cv=split, batch_size=10, n_jobs=1, callbacks=[callbacks.CSVLogger(tmp_path / "log.csv")])
    assert len(list(tmp_path.rglob("log.csv"))) == fits


def test_no_fit_resumes_from_an_earlier_call(blobs, tmp_path):
    model = linear()
    stopping = callbacks.EarlyStopping("loss", patience=1)
    stopping.set_model(model)
    stopping.best = 0.0
    given = [callbacks.BackupAndRestore(tmp_path, delete_checkpoint=False), stopping]
    first, again = (run_in_order(model, *blobs, 100, epochs=3, callbacks=given) for _ in range(2))
    assert len(again.history) == 3
    np.testing.assert_array_equal(outputs(first), outputs(again))


def test_a_callback_that_acts_on_the_original_model_is_refused(blobs):
    model = linear()
    halving = callbacks.LambdaCallback(on_epoch_end=lambda *_: model.optimizer.learning_rate.assign(0.0))
    holding = type("Holding", (callbacks.Callback,), {})()
    holding.weight = model.weights[0]
    for callback in halving, holding:
        with pytest.raises(fw.InputError, match=r"self\.model"):
            run(model, *blobs, callbacks=[callback])
