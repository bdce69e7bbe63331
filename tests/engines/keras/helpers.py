"""What the Keras tests share."""

import keras
import numpy as np

import foldwise as fw

SPARSE = "sparse_categorical_crossentropy"
KEEPS_TRAINING_ARGUMENT = not keras.__version__.startswith("3.13.")


def chain(*layers, shape=(5,), optimizer="adam", loss=SPARSE, **options):
    model = keras.Sequential([keras.Input(shape), *layers])
    model.compile(optimizer, loss, **options)
    return model


def run(model, X, y, **options):
    return fw.cross_validate(model, X, y, **{"cv": 3, "epochs": 2, "batch_size": 25, "n_jobs": 1} | options)


def run_in_order(model, X, y, train_rows, **options):
    """One fit, on the first rows as they come."""
    rows = np.arange(len(y))
    return run(model, X, y, cv=[(rows[:train_rows], rows[train_rows:])], shuffle=False, **options)


def outputs(result):
    return result.predictions.select_dtypes("float").to_numpy()


def assert_same_weights(one, other, tolerance):
    for ours, theirs in zip(one.weights, other.weights, strict=True):
        np.testing.assert_allclose(ours.numpy(), theirs.numpy(), atol=tolerance, err_msg=ours.path)
