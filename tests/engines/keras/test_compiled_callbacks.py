"""Stock callbacks on the compiled engine, against the same callbacks in Keras."""

import copy
from types import SimpleNamespace

import cloudpickle
import keras
import numpy as np
import pandas as pd
import pytest
from keras import callbacks, layers, losses, metrics, optimizers

import foldwise as fw
from foldwise.engines.compiled import CompiledEngine
from foldwise.engines.keras.losses import Contract
from foldwise.engines.keras.translation import checkpoints
from foldwise.engines.keras.translation.metrics import compiled_metrics, translate_metric

from .helpers import assert_same_weights, chain, run, run_in_order

FOLDER = "repeat-0-fold-0"


@pytest.fixture(scope="module")
def noisy():
    """Rows on which a network soon overfits."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(120, 5)).astype("float32")
    return X, (X[:, 0] + rng.normal(size=120) > 0).astype(int)


def classifier(optimizer, **options):
    keras.utils.set_random_seed(0)
    hidden = layers.Dense(20, "tanh"), layers.BatchNormalization(momentum=0.5)
    loss = "binary_crossentropy"
    return chain(*hidden, layers.Dense(1, "sigmoid"), optimizer=optimizer, loss=loss, **options)


def files_in(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file())


def usual(folder):
    return [
        callbacks.ReduceLROnPlateau(factor=0.5, patience=2, cooldown=2, min_lr=0.004),
        callbacks.ModelCheckpoint(folder / "best.keras", "val_auc", save_best_only=True),
        callbacks.ModelCheckpoint(folder / "{epoch}-{loss:.1f}.weights.h5", "loss", 0, True, True),
        callbacks.EarlyStopping(patience=6, restore_best_weights=True),
        callbacks.TerminateOnNaN(),
        callbacks.CSVLogger(folder / "log.csv"),
    ]


def unvalidated(folder):
    return [
        callbacks.CSVLogger(folder / "log.csv", ";"),
        callbacks.LearningRateScheduler(lambda epoch, rate: rate * 0.8 if epoch > 1 else rate),
        callbacks.EarlyStopping("accuracy", min_delta=0.02, patience=3),
        callbacks.ModelCheckpoint(folder / "last.keras"),
    ]


@pytest.mark.parametrize(
    ("make", "optimizer"), [(usual, optimizers.Adam(0.02)), (unvalidated, optimizers.SGD(0.05, 0.8))]
)
def test_callbacks_do_what_they_do_in_keras(make, optimizer, noisy, tmp_path):
    model = classifier(
        optimizer, metrics=["accuracy", metrics.AUC(name="auc")], weighted_metrics=["accuracy"]
    )
    options = {"epochs": 30, "batch_size": 17 if make is usual else 20, "sample_weight": 1 + noisy[1] / 2}
    ours, theirs = (
        run_in_order(model, *noisy, 100, callbacks=make(tmp_path / engine), engine=engine, **options)
        for engine in ("compiled", "framework")
    )
    assert 3 < len(ours.history) == len(theirs.history) < 30
    assert ours.run.outcomes[0].kept_epoch == theirs.run.outcomes[0].kept_epoch
    assert_same_weights(ours.fold_model(0), theirs.fold_model(0), 1e-4)
    assert files_in(tmp_path / "compiled") == files_in(tmp_path / "framework")
    for name in files_in(tmp_path / "compiled"):
        paths = tmp_path / "compiled" / name, tmp_path / "framework" / name
        if name.endswith(".csv"):
            logs = [pd.read_csv(path, sep=None, engine="python") for path in paths]
            pd.testing.assert_frame_equal(*logs, atol=1e-4)
            assert make is unvalidated or logs[0]["learning_rate"].nunique() > 1
        elif name.endswith(".keras"):
            one, other = map(keras.saving.load_model, paths)
            assert_same_weights(one, other, 1e-4)
            for a, b in zip(one.optimizer.variables, other.optimizer.variables, strict=True):
                np.testing.assert_allclose(a.numpy(), b.numpy(), rtol=1e-2, atol=1e-5, err_msg=a.path)


@pytest.mark.parametrize("name", ["a.weights.h5", "a.h5", "large.keras"])
def test_each_fit_leaves_its_own_weights_on_every_backend(name, noisy, tmp_path, monkeypatch):
    if "large" in name:
        monkeypatch.setattr(checkpoints, "LARGEST_FORM", 0)
    monkeypatch.setattr(checkpoints, "_recent_forms", [])
    saving = callbacks.ModelCheckpoint(
        tmp_path / name, save_best_only=True, save_weights_only="weights" in name
    )
    given = [saving, callbacks.EarlyStopping(patience=20, restore_best_weights=True)]
    result = run(lambda: classifier("rmsprop"), *noisy, cv=2, epochs=9, callbacks=given, engine="compiled")
    assert [bool(form.offsets) for form in checkpoints._recent_forms] == ["large" not in name]
    for fold in range(2):
        path = tmp_path / f"repeat-0-fold-{fold}" / name
        loaded = classifier("rmsprop") if "weights" in name else keras.saving.load_model(path, compile=False)
        loaded.optimizer = None
        loaded.load_weights(path)
        assert_same_weights(loaded, result.fold_model(fold), 0)


@pytest.mark.parametrize("seed", range(24))
def test_any_settings_decide_as_keras_would_on_the_same_figures(seed, noisy, tmp_path):
    rng = np.random.default_rng(seed)

    def settings(most_patience):
        monitor = rng.choice(["val_loss", "loss", "val_accuracy"] if seed % 2 else ["val_loss"])
        mode = "max" if "accuracy" in monitor else "min"
        delta, patience = float(rng.choice([0, 0.01, 1 / 15])), int(rng.integers(most_patience))
        return {"monitor": str(monitor), "mode": mode, "min_delta": delta, "patience": patience}

    floor, baseline = float(rng.choice([0, 0.02])), rng.choice([None, 0.6])
    reducing = callbacks.ReduceLROnPlateau(factor=0.7, cooldown=seed % 4, min_lr=floor, **settings(4))
    options = {"baseline": baseline, "start_from_epoch": seed % 3 * 2, "restore_best_weights": True}
    stopping = callbacks.EarlyStopping(**settings(12), **options)
    model = classifier(optimizers.SGD(0.1, 0.9), metrics=["accuracy"] if seed % 2 else [])
    given = [reducing, stopping, callbacks.CSVLogger(tmp_path / "log.csv")]
    given.append(
        callbacks.ModelCheckpoint(
            tmp_path / "a.weights.h5", save_weights_only=True, monitor="val_loss", save_best_only=True
        )
    )
    result = run_in_order(model, *noisy, 100, epochs=25, callbacks=given, engine="compiled")

    stub = SimpleNamespace(optimizer=SimpleNamespace(learning_rate=0.1), stop_training=False)
    stub.get_weights = list
    replayed = copy.deepcopy(given[:2])
    for callback in replayed:
        callback.set_model(stub)
        callback.on_train_begin()
    log = pd.read_csv(tmp_path / FOLDER / "log.csv", float_precision="round_trip")
    for epoch, logs in enumerate(log.to_dict("records")):
        assert not stub.stop_training and logs["learning_rate"] == pytest.approx(stub.optimizer.learning_rate)
        for callback in replayed:
            callback.on_epoch_end(epoch, logs)
    assert stub.stop_training or len(log) == 25
    assert result.run.outcomes[0].kept_epoch == replayed[1].best_epoch + 1


def test_the_test_fold_steers_no_callback(noisy):
    X, y = noisy
    given = [callbacks.ReduceLROnPlateau(patience=1), callbacks.EarlyStopping(patience=4)]
    one, other = (
        run_in_order(classifier("sgd"), X, labels, 100, epochs=40, callbacks=given, engine="compiled")
        for labels in (y, np.concatenate([y[:100], 1 - y[100:]]))
    )
    np.testing.assert_array_equal(one.history["loss"], other.history["loss"])
    assert "callbacks see 15% of the training rows" in " ".join(str(one).split())


def test_a_checkpoint_can_be_written_by_a_worker(noisy, tmp_path, monkeypatch):
    def after_pickling(engine, *arguments):
        return train(cloudpickle.loads(cloudpickle.dumps(engine)), *arguments)

    train = CompiledEngine.train
    monkeypatch.setattr(CompiledEngine, "train", after_pickling)
    given = [callbacks.ModelCheckpoint(tmp_path / "a.keras", "val_accuracy", save_best_only=True)]
    run(classifier("adam", metrics=["accuracy"]), *noisy, callbacks=given, engine="compiled")
    assert keras.saving.load_model(tmp_path / FOLDER / "a.keras").optimizer.iterations.numpy() > 0


def test_a_log_is_appended_to(noisy, tmp_path):
    for _ in range(2):
        run_in_order(
            classifier("sgd"), *noisy, 100, callbacks=[callbacks.CSVLogger(tmp_path / "a", append=True)]
        )
    assert pd.read_csv(tmp_path / FOLDER / "a")["epoch"].tolist() == [0, 1, 0, 1]


def on_columns():
    return [
        *(
            "mae",
            "mse",
            "mape",
            "precision",
            "recall",
            "AUC",
            "binary_crossentropy",
            "binary_accuracy",
            "acc",
        ),
        *(
            metrics.RootMeanSquaredError(),
            metrics.R2Score(),
            metrics.TrueNegatives(),
            metrics.FalseNegatives(),
        ),
        *(metrics.TruePositives(0.2), metrics.FalsePositives(), metrics.Precision(0.3, class_id=1, name="p")),
        *(metrics.AUC(20, "PR", name="pr"), metrics.AUC(multi_label=True, from_logits=True, name="each")),
        *(metrics.F1Score(average, name=average) for average in ("micro", "macro", "weighted")),
        *(metrics.TopKCategoricalAccuracy(2), metrics.CategoricalCrossentropy(from_logits=True)),
        losses.mean_absolute_error,
    ]


def on_codes():
    return ["accuracy", "sparse_categorical_crossentropy", metrics.SparseTopKCategoricalAccuracy(2)]


@pytest.mark.parametrize("make", [on_columns, on_codes])
def test_metrics_have_the_values_that_keras_gives(make):
    rng = np.random.default_rng(0)
    codes, weights = rng.integers(3, size=40), rng.uniform(0, 2, 40).astype("float32")
    logits = (rng.normal(size=(40, 3)) + np.eye(3)[codes]).astype("float32")
    y = codes if make is on_codes else np.eye(3, dtype="float32")[codes]
    contract = Contract((3,), "probabilities", make is on_codes)
    model = chain(layers.Dense(3, "softmax"), weighted_metrics=make())
    for name, (metric, weighted) in compiled_metrics(model, contract).items():
        ours = translate_metric(metric, weighted, contract, "softmax")(logits, codes[:, None], weights)
        metric.update_state(y, keras.ops.softmax(logits), sample_weight=weights)
        assert ours == pytest.approx(float(metric.result()), rel=1e-4), name


def test_every_obstacle_is_named(blobs, tmp_path):
    given = [
        callbacks.LambdaCallback(),
        callbacks.ModelCheckpoint(tmp_path / "a.keras", save_freq=3),
        callbacks.ReduceLROnPlateau(),
    ]
    optimizer = optimizers.Nadam(optimizers.schedules.CosineDecayRestarts(0.1, 5))
    loss = losses.SparseCategoricalCrossentropy(ignore_class=0)
    model = chain(layers.Dense(3, "softmax", activity_regularizer="l2"), optimizer=optimizer, loss=loss)
    named = "activity.*; .*ignore_class; .*Nadam; .*Restarts; .*LambdaCallback.*; .*save_freq; .*sets a rate"
    with pytest.raises(fw.InputError, match=named):
        run(model, *blobs, callbacks=given, engine="compiled")


@pytest.mark.parametrize(("monitor", "reason"), [("val_acc", "not among"), ("val_mine", "only Keras can")])
def test_a_figure_that_only_keras_has_is_an_obstacle(monitor, reason, blobs):
    def mine(y, p):
        return p[:, 0]

    model = chain(layers.Dense(3, "softmax"), metrics=["accuracy", mine])
    assert run(model, *blobs, callbacks=[callbacks.EarlyStopping("val_accuracy")]).engine == "compiled"
    with pytest.raises(fw.InputError, match=reason):
        run(model, *blobs, callbacks=[callbacks.EarlyStopping(monitor, mode="max")], engine="compiled")
