"""Nothing survives from one fit to the next, or leaks out to the caller."""

import random

import numpy as np
import pandas as pd
import torch


def test_noise_scores_near_chance_on_every_fold(contestant):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(100, 30)), rng.permutation(100) % 2
    result = contestant.run(X, y, hidden=256, rate=0.003, epochs=200, batch_size=75, cv=4)
    assert result.history.groupby("fold").loss.last().max() < 0.05, "the rows should have been memorised"
    assert result.scores.accuracy.max() < 0.8
    assert "no-better-than-baseline" in [finding.code for finding in result.findings]


def test_a_fit_does_not_depend_on_the_fits_before_it(contestant, blobs):
    rows = np.arange(150)
    first, other, last = ((rows[rows % 5 != part], rows[rows % 5 == part]) for part in range(3))
    after_first, after_other = (
        contestant.run(*blobs, stateful=True, cv=[before, last]) for before in (first, other)
    )
    pd.testing.assert_frame_equal(
        *(
            result.predictions.query("fold == 1").reset_index(drop=True)
            for result in (after_first, after_other)
        ),
        check_exact=True,
    )


def test_the_seed_alone_decides_the_result(contestant, blobs):
    def states():
        return (
            random.getstate(),
            np.random.get_state()[1].tolist(),
            np.random.get_state()[2],
            torch.get_rng_state().tolist(),
        )

    before = states()
    one, two, reseeded = (
        contestant.run(*blobs, stateful=True, **options) for options in ({}, {"n_jobs": 2}, {"seed": 1})
    )
    assert states() == before
    pd.testing.assert_frame_equal(one.predictions, two.predictions, check_exact=True)
    assert not np.allclose(one.predictions.proba_0, reseeded.predictions.proba_0)
