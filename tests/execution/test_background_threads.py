"""Other threads that draw random numbers, as Dask's do, leave a fit's numbers as they are."""

import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from execution.builders import keras_model, torch_model

import foldwise as fw


def draw():
    return random.sample(range(10**9), 10), random.uniform(0, 1)


@pytest.fixture
def background():
    """Runs a function on a thread that was there before the fits, and waits for it."""
    with ThreadPoolExecutor(1) as thread:
        thread.submit(int).result()
        yield lambda function: thread.submit(function).result()


def test_keras_starts_from_the_same_weights(blobs, background):
    def disturbed():
        background(draw)
        return keras_model()

    results = [fw.cross_validate(model, *blobs, cv=2, epochs=1) for model in (keras_model, disturbed)]
    np.testing.assert_array_equal(*(each.out_of_fold.confidence for each in results))

    random.seed(0)
    expected = draw()
    random.seed(0)
    assert background(draw) == expected


@pytest.mark.parametrize("model", [fw.MLP(), torch_model])
def test_augment_draws_the_same_numbers(blobs, background, model):
    def confidence(meanwhile):
        def augment(x):
            background(meanwhile)
            return x + random.random()

        return fw.cross_validate(
            model, *blobs, cv=2, epochs=1, n_jobs=1, augment=augment
        ).out_of_fold.confidence

    np.testing.assert_array_equal(confidence(draw), confidence(int))
