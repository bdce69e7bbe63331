"""What the caller has set in NumPy, scikit-learn and torch holds in the fits, and only for that call."""

import warnings

import numpy as np
import pandas as pd
import pytest
import sklearn
import torch
from execution.library_spy import changed_settings, seen_by_fits
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torch import nn

import foldwise as fw


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_settings_reach_the_fits_and_do_not_linger(blobs, n_jobs):
    before = seen_by_fits(blobs, n_jobs=n_jobs)
    with changed_settings() as expected:
        assert seen_by_fits(blobs, n_jobs=n_jobs) == [expected] * 2
    assert seen_by_fits(blobs, n_jobs=n_jobs) == before
    assert all(before[0][name] != value for name, value in expected.items())


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("last", [LogisticRegression(), MLPClassifier(8, learning_rate_init=0.05)], ids=type)
def test_a_model_fitted_on_frames_still_predicts_afterwards(blobs, last):
    X, y = pd.DataFrame(blobs[0]).add_prefix("x"), blobs[1]
    model = make_pipeline(StandardScaler(), make_column_transformer(("passthrough", ["x0", "x1"])), last)
    with sklearn.config_context(transform_output="pandas"):
        result = fw.cross_validate(model, X, y, cv=2, n_jobs=2)
    assert np.mean(result.predict(X) == y) > 0.8
    assert result.fold_model(0).score(X, y) > 0.8
    assert not hasattr(model[0], "_sklearn_output_config")


def test_a_network_learns_under_autocast_and_no_grad(blobs):
    seen = set()

    class Noting(nn.Linear):
        def forward(self, x):
            outputs = super().forward(x)
            seen.update([outputs.dtype] * self.training)
            return outputs

    model = fw.Torch(lambda: Noting(5, 3), optimizer=lambda weights: torch.optim.SGD(weights, 0.1))
    with torch.no_grad(), torch.autocast("cpu", torch.bfloat16):
        result = fw.cross_validate(model, *blobs, cv=2, epochs=10, n_jobs=1)
    assert seen == {torch.bfloat16}
    assert np.mean(result.predict(blobs[0]) == blobs[1]) > 0.85 < result.summary.estimate["accuracy"]


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_a_warning_that_the_caller_made_an_error_fails_the_fit(blobs, n_jobs):
    for action in "ignore", "error":  # A warm worker has shown it once already.
        with warnings.catch_warnings(action=action, category=sklearn.exceptions.ConvergenceWarning):
            try:
                outcome = fw.cross_validate(LogisticRegression(max_iter=1), *blobs, cv=2, n_jobs=n_jobs)
            except fw.FitError as error:
                outcome = error
        assert ("failed with ConvergenceWarning" in str(outcome)) == (action == "error")
