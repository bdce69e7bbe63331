"""The built-in networks, from end to end."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_digits, make_moons
from sklearn.model_selection import KFold

import foldwise as fw
from foldwise.data.preprocessing.inputs import Inputs, SharedRows


def test_a_linear_network_on_the_digits():
    X, y = load_digits(return_X_y=True)
    model = fw.MLP((64, 32), activation="linear", optimizer="sgd", same_init=True)
    folds = KFold(6, shuffle=True, random_state=42)
    result = fw.cross_validate(model, X / 16, y, cv=folds, epochs=30, batch_size=32, preprocess=None)
    accuracy = result.summary.loc["accuracy"]
    assert accuracy.low < accuracy.estimate < accuracy.high
    assert accuracy.estimate == pytest.approx(0.94, abs=0.012)
    assert accuracy.baseline == pytest.approx(183 / 1797)
    assert list(result.history) == ["repeat", "fold", "epoch", "loss", "val_loss", "accuracy", "val_accuracy"]
    last = result.history.query("epoch == 30")
    np.testing.assert_allclose(last.val_accuracy, result.scores.accuracy, rtol=1e-6)
    np.testing.assert_allclose(last.val_loss, result.scores.log_loss, rtol=1e-4)
    assert {finding.code for finding in result.findings} == {"linear-network", "still-improving"}
    assert "starts from the same weights" in str(result)
    assert max(map(len, str(result).splitlines())) <= 80


@pytest.mark.parametrize("same_init", [False, True])
def test_same_init_decides_whether_fits_share_their_start(blobs, same_init):
    result = fw.cross_validate(
        fw.MLP(dropout=0, learning_rate=0, same_init=same_init), *blobs, cv=2, epochs=1, preprocess=None
    )
    assert (
        np.array_equal(*(result.fold_model(index).network.layers[0].weights.value for index in range(2)))
        == same_init
    )


def test_the_default_network_learns_a_curve_and_a_line(slope):
    X, y = make_moons(600, noise=0.1, random_state=0)
    assert fw.cross_validate(fw.MLP(), X, y, cv=3).summary.estimate["accuracy"] > 0.96
    result = fw.cross_validate(fw.MLP(), *slope, cv=3)
    assert result.summary.estimate["r2"] > 0.96
    np.testing.assert_allclose(result.predict(slope[0]), slope[1], atol=60)


def test_early_stopping_goes_back_to_the_best_epoch(blobs):
    model = fw.MLP(optimizer="adam", learning_rate=0.02)
    result = fw.cross_validate(model, *blobs, cv=3, epochs=500, patience=4)
    for fold, curve in result.history.groupby("fold"):
        best = curve.loc[curve.stop_loss.idxmin()]
        assert len(curve) == best.epoch + 4
        assert result.scores.log_loss[fold] == pytest.approx(best.val_loss, rel=1e-4)


def test_dropout_keeps_the_expected_activation():
    # With no learning and a target of almost zero, the loss is the mean square of a lone unit's output.
    X, y = np.ones((4000, 1)), np.random.default_rng(0).normal(0, 1e-6, 4000)
    model = fw.MLP((1,), activation="linear", dropout=0.25, optimizer="sgd", learning_rate=0)
    history = fw.cross_validate(model, X, y, cv=0.2, epochs=3, preprocess=None).history
    np.testing.assert_allclose(history.loss / history.val_loss, 1 / 0.75, rtol=0.04)
    assert history.loss.nunique() == 3


def test_the_unit_of_sample_weights_does_not_matter(blobs):
    weights = np.random.default_rng(0).uniform(size=150)
    small, large = (
        fw.cross_validate(fw.MLP(optimizer="sgd"), *blobs, cv=2, epochs=3, sample_weight=weights * unit)
        for unit in (1, 1024)
    )
    pd.testing.assert_frame_equal(small.summary, large.summary)


def test_training_and_predicting_encode_a_table_alike(slope):
    X, y = slope
    frame = pd.DataFrame(X, columns=list("abcd")).assign(kind=np.arange(150) % 4).astype({"kind": "category"})
    frame.loc[::5, "b"] = np.nan
    result = fw.cross_validate(fw.MLP(), frame, y, cv=0.3, epochs=2)
    model, rows = result.run.outcomes[0].model, result.predictions.row.to_numpy()
    encoded = model.preprocessor.encoding.apply(result.run.metadata.reader.read(frame)[rows])
    np.testing.assert_allclose(result.predict(frame.iloc[rows]), result.predictions.y_pred, rtol=1e-6)
    by_numpy = model.in_own_units(model.predictor.predict(Inputs(SharedRows(encoded)), np.arange(len(rows))))
    np.testing.assert_allclose(by_numpy.predicted[:, 0], result.predictions.y_pred, rtol=1e-6)


def test_several_inputs_are_joined(blobs):
    X, y = blobs
    whole = fw.cross_validate(fw.MLP(), X, y, cv=2, epochs=2)
    parts = fw.cross_validate(fw.MLP(), {"left": X[:, :2], "right": X[:, 2:]}, y, cv=2, epochs=2)
    assert whole.predictions.equals(parts.predictions)
    np.testing.assert_array_equal(
        parts.predict_proba({"right": X[:, 2:], "left": X[:, :2]}), whole.predict_proba(X)
    )


def bars(rows=120, side=9):
    """Bytes with a bright line that runs across or down, anywhere."""
    rng, y = np.random.default_rng(0), np.arange(rows) % 2
    images = rng.integers(0, 80, (rows, side, side, 3), np.uint8)
    for image, down in zip(images, y, strict=True):
        (image.swapaxes(0, 1) if down else image)[rng.integers(side)] = 255
    return images, y


def test_a_cnn_takes_channels_first_or_last_and_bytes_or_floats():
    images, y = bars()
    last, first = (
        fw.cross_validate(fw.CNN((8,)), X, y, cv=2, epochs=40)
        for X in (images, images.transpose(0, 3, 1, 2).astype("float32"))
    )
    assert last.summary.estimate["accuracy"] > 0.95
    np.testing.assert_allclose(first.predictions.proba_1, last.predictions.proba_1, atol=1e-4)


def test_a_cnn_along_sequences():
    rng, y = np.random.default_rng(0), np.arange(200) % 2
    X = np.sin(np.arange(30) * (0.3 + y[:, None]) + rng.uniform(0, 6, (200, 1)))
    assert (
        fw.cross_validate(fw.CNN((8,), dimensions=1), X, y, cv=2, epochs=20).summary.estimate["accuracy"]
        > 0.95
    )


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (lambda: fw.MLP((0,)), {}, "width in hidden"),
        (lambda: fw.MLP(activation="rleu"), {}, "one of linear, relu"),
        (lambda: fw.MLP(dropout=1), {}, "below 1"),
        (lambda: fw.MLP(learning_rate=float("nan")), {}, "learning_rate"),
        (lambda: fw.MLP(nesterov=True), {}, "momentum"),
        (lambda: fw.MLP(loss="huber"), {"task": "classification"}, "for regression"),
        (lambda: fw.MLP((10**5, 10**5)), {}, "weights"),
        (fw.CNN, {}, "rows that are images"),
        (fw.MLP, {"epochs": 0}, "epochs must be"),
        (fw.MLP, {"engine": "framework"}, "does not apply"),
        (fw.MLP, {"metrics": "acuracy"}, "accuracy"),
        (fw.MLP, {"class_weight": {7: 1}}, "among the classes"),
        (fw.MLP, {"sample_weight": -np.ones(150)}, "not negative"),
        (fw.MLP, {"preprocess": "standard"}, "preprocess must be"),
        (fw.MLP, {"n_jobs": 0}, "n_jobs"),
        (lambda: "mlp", {}, "model must be"),
    ],
)
def test_bad_settings_are_refused(blobs, model, options, message):
    with pytest.raises(fw.InputError, match=message):
        fw.cross_validate(model(), *blobs, **options)


def test_importing_loads_nothing_heavy():
    code = (
        "import sys, foldwise.cli; print(sorted({'numpy', 'pandas', 'numba', 'sklearn'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"
