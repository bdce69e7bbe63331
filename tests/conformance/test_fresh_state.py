"""Nothing survives from one fit to the next, or leaks out to the caller."""

import gc
import random

import numpy as np
import pandas as pd
import pytest
import torch
from engine_cases import glorot

import foldwise as fw
from foldwise.data.preprocessing.inputs import SharedRows


@pytest.mark.not_for("lightning", reason="800 epochs of a Trainer take too long")
def test_noise_scores_near_chance_on_every_fold(case):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(100, 30)), rng.permutation(100) % 2
    result = case.run(X, y, hidden=256, rate=0.003, epochs=200, batch_size=75, cv=4)
    assert result.history.groupby("fold").loss.last().max() < 0.05, "the rows should have been memorised"
    assert result.scores.accuracy.max() < 0.8
    assert "no-better-than-baseline" in [finding.code for finding in result.findings]


def test_a_fit_does_not_depend_on_the_fits_before_it(case, blobs):
    rows = np.arange(150)
    first, other, last = ((rows[rows % 5 != part], rows[rows % 5 == part]) for part in range(3))
    after_first, after_other = (
        case.run(*blobs, stateful=True, cv=[before, last]) for before in (first, other)
    )
    pd.testing.assert_frame_equal(
        *(
            result.predictions.query("fold == 1").reset_index(drop=True)
            for result in (after_first, after_other)
        ),
        check_exact=True,
    )


@pytest.mark.not_for("lightning", reason="each worker takes seconds to import it")
def test_the_seed_alone_decides_the_result(case, blobs):
    def states():
        return (
            random.getstate(),
            np.random.get_state()[1].tolist(),
            np.random.get_state()[2],
            torch.get_rng_state().tolist(),
        )

    before = states()
    one, two, reseeded = (
        case.run(*blobs, stateful=True, **options) for options in ({}, {"n_jobs": 2}, {"seed": 1})
    )
    assert states() == before
    pd.testing.assert_frame_equal(one.predictions, two.predictions, check_exact=True)
    assert not np.allclose(one.predictions.proba_0, reseeded.predictions.proba_0)


@pytest.mark.parametrize("given", ["model", "function that reuses its layers and optimiser"])
def test_slots_schedule_and_statistics_start_anew(assembled, blobs, given):
    parts, rng, rows = assembled.parts, np.random.default_rng(0), np.arange(150)
    layers = parts.batch_norm(5), parts.dense(glorot(rng, 5, 3))
    model = parts.model(5, *layers)
    before = parts.weights(model)
    twice = [(rows[:100], rows[100:125]), (rows[:100], rows[125:])]
    source = model if given == "model" else lambda: parts.rebuilt(model)
    result = assembled.run_model(source, *blobs, cv=twice, shuffle=False)
    first, second = (
        outcome.model.predict(SharedRows(blobs[0])).confidence for outcome in result.run.outcomes
    )
    np.testing.assert_array_equal(first, second)
    assert result.history.loss.iloc[2] < result.history.loss.iloc[0]
    assert parts.weights(model) == before


NOTEBOOK = {
    "keras": """
import keras
class Halved(keras.Layer):
    def call(self, x):
        return x * FACTOR
def build():
    model = keras.Sequential([Halved(), keras.layers.Dense(3, "softmax")])
    model.compile("adam", "categorical_crossentropy")
    return model
""",
    "torch": """
import torch
class Halved(torch.nn.Linear):
    def forward(self, x):
        return super().forward(x * FACTOR)
def build():
    return Halved(5, 3)
""",
    "sklearn": """
from sklearn.tree import ExtraTreeClassifier
class Shallow(ExtraTreeClassifier):
    pass
def build():
    return Shallow(max_depth=int(1 / FACTOR))
""",
}


@pytest.mark.parametrize("family", NOTEBOOK)
def test_a_function_from_a_notebook_runs_on_two_jobs(family, blobs):
    exec(NOTEBOOK[family], cell := {"__name__": "__main__", "FACTOR": 0.5})
    options = {"cv": 2} | (
        {} if family == "sklearn" else {"epochs": 2, "batch_size": 25, "engine": "framework"}
    )
    one, two = (fw.cross_validate(cell["build"], *blobs, n_jobs=jobs, **options) for jobs in (1, 2))
    assert two.engine == family
    pd.testing.assert_frame_equal(one.predictions, two.predictions, check_exact=True)


def test_two_hundred_fits_leave_only_their_results(assembled, blobs):
    import keras

    def count(*kinds):
        gc.collect()
        return sum(issubclass(type(thing), kinds) for thing in gc.get_objects())

    # A torch fit's stored result is its module.
    machinery = keras.Layer, keras.Optimizer, torch.optim.Optimizer
    parts, before = assembled.parts, (count(*machinery), count(torch.nn.Module))
    model = parts.model(5, parts.dense(np.zeros((5, 3))))
    result = assembled.run_model(model, *blobs, cv=5, repeats=40, epochs=1, batch_size=120)
    assert len(result.scores) == 200
    assert count(*machinery) - before[0] < 30
    del result
    assert count(torch.nn.Module) - before[1] < 30
