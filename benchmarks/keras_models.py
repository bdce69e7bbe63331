"""Keras models: translated, left to Keras, and with a frozen backbone."""

from dataclasses import replace

import numpy as np

from benchmarks import baselines
from benchmarks.baselines import Run
from benchmarks.built_in import built_in, foldwise_run
from benchmarks.timing import measure, print_table, print_verdicts, verdict
from benchmarks.workloads import Workload

IMAGES, IMAGE_SIZE = 640, 299


def translated(w: Workload) -> Run:
    return foldwise_run(baselines.keras_model(w), w, engine="compiled")


def untranslated(w: Workload) -> Run:
    return foldwise_run(baselines.keras_model(w), w, engine="framework")


def _recurrent(w: Workload) -> tuple[object, Workload]:
    """An LSTM that reads each digit row by row."""
    import keras

    layers = [keras.Input((8, 8)), keras.layers.LSTM(32), keras.layers.Dense(w.classes, "softmax")]
    model = keras.Sequential(layers)
    model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
    return model, replace(w, X=w.X.reshape(-1, 8, 8))


def recurrent(w: Workload) -> Run:
    return foldwise_run(*_recurrent(w), engine="framework")


def recurrent_loop(w: Workload) -> Run:
    model, w = _recurrent(w)
    return baselines.keras_loop(w, model)


def _inception() -> tuple[object, Workload]:
    """Random weights take as long as trained ones."""
    import keras

    shape = (IMAGE_SIZE, IMAGE_SIZE, 3)
    base = keras.applications.InceptionV3(include_top=False, weights=None, input_shape=shape)
    base.trainable = False
    head = [keras.layers.GlobalAveragePooling2D(), keras.layers.Dense(10, "softmax")]
    model = keras.Sequential([keras.Input(shape), base, *head])
    model.compile("adam", "sparse_categorical_crossentropy")
    X = np.random.default_rng(0).random((IMAGES, *shape), np.float32)
    return model, Workload(X, np.arange(IMAGES) % 10, (), folds=10, epochs=10, batch_size=32)


def frozen_backbone() -> Run:
    return foldwise_run(*_inception())


def forward_pass() -> Run:
    model, w = _inception()
    return lambda: [float(np.mean(model.predict(w.X, w.batch_size, verbose=0).argmax(axis=1) == w.y))]


def main() -> None:
    rows, verdicts = [], []

    def compare(what: str, call: str, entries: tuple, workload: str | None, backend: str = "jax") -> float:
        """How many times as long the rival takes."""
        ours, rival = (measure(entry, workload, KERAS_BACKEND=backend) for entry in entries)
        rows.append([what, call, *(f"{getattr(t, call):.3g} ({t.accuracy:.3f})" for t in (rival, ours))])
        return getattr(rival, call) / getattr(ours, call)

    what = "Translated, `table`, against the built-in model"
    ratio = compare(what, "warm", (translated, built_in), "table")
    verdicts.append(verdict(f"{what}: times as long", 1 / ratio, 1.5, at_most=True))

    what = "Translated, `digits`, against the Keras loop on TensorFlow"
    ratio = compare(what, "warm", (translated, baselines.keras_loop), "digits", "tensorflow")
    verdicts.append(verdict(f"{what}: times faster", ratio, 100))

    for kind, entries, workload, target in (
        ("dense", (untranslated, baselines.keras_loop), "digits", 3),
        ("dense", (untranslated, baselines.keras_loop), "table", 3),
        ("recurrent", (recurrent, recurrent_loop), "digits", 3),
        ("convolutional", (untranslated, baselines.keras_loop), "conv", 1),
    ):
        what = f"Untranslated {kind}, `{workload}`, against the Keras loop on JAX"
        verdicts.append(verdict(f"{what}: times faster", compare(what, "first", entries, workload), target))

    what = f"Frozen InceptionV3, {IMAGES} images, 10 folds, against one forward pass"
    ratio = compare(what, "first", (frozen_backbone, forward_pass), None)
    verdicts.append(verdict(f"{what}: times as long", 1 / ratio, 1.5, at_most=True))

    print("Seconds (accuracy).\n")
    print_table(["Work", "Call", "Rival", "foldwise"], rows)
    print_verdicts(verdicts)
