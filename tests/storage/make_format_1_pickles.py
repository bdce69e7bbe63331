"""Makes `format_1/pickled/` with the released commit, 7248aa5. Once released, never make it again."""

import contextlib
import shutil
from pathlib import Path

import numpy as np

import foldwise as fw


def rows():
    steps = np.arange(24)
    X = np.c_[np.sin(steps) + steps % 2, np.cos(3 * steps), steps % 5 / 5].astype(np.float32)
    return X, steps % 2


def in_keras(frozen=False):
    import keras

    @keras.saving.register_keras_serializable("format_1")
    class Gain(keras.layers.Layer):
        def call(self, x):
            return 2 * x

    layers = [keras.layers.Dense(4, "relu", trainable=not frozen), Gain(), keras.layers.Dense(2, "softmax")]
    model = keras.Sequential([keras.Input((3,)), *layers])
    model.compile("adam", "sparse_categorical_crossentropy")
    return model


def in_torch(frozen=False):
    from torch import nn

    return nn.Sequential(nn.Linear(3, 4).requires_grad_(not frozen).eval(), nn.ReLU(), nn.Linear(4, 2))


def calls():
    from sklearn.linear_model import LogisticRegression
    from sklearn.neural_network import MLPClassifier
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    def hits(y_true, y_pred):
        return np.mean(y_true == y_pred)

    own = {"epochs": 1, "engine": "framework"}
    return {
        "transformer": (fw.MLP((2,)), {"epochs": 1, "preprocess": StandardScaler(), "metrics": hits}),
        "estimator": (LogisticRegression(), {"refit": True}),
        "pipeline": (make_pipeline(StandardScaler(), MLPClassifier((2,), max_iter=2)), {}),
        "keras": (in_keras, own),
        "keras-frozen": (in_keras(frozen=True), {"epochs": 1}),
        "torch": (in_torch, own),
        "torch-compiled": (in_torch, {"epochs": 1}),
        "torch-frozen": (in_torch(frozen=True), {"epochs": 1}),
    }


if __name__ == "__main__":
    X, y = rows()
    folder = Path(__file__).with_name("format_1") / "pickled"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    with contextlib.chdir(folder):
        for name, (model, options) in calls().items():
            result = fw.cross_validate(model, X, y, cv=2, n_jobs=1, out=name, **options)
            np.savetxt(f"{name}.txt", result.predict_proba(X))
            shutil.rmtree(Path(name, "tensorboard"), ignore_errors=True)
    for pattern in "report.html", "foldwise.lock", "*.csv":
        for path in list(folder.rglob(pattern)):
            path.unlink()
