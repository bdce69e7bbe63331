"""Resamplers see training rows only."""

import numpy as np
import pandas as pd
import pytest
from engine_cases import ENGINE_CASES
from imblearn import FunctionSampler
from imblearn.over_sampling import SMOTE, SMOTENC, RandomOverSampler
from imblearn.pipeline import make_pipeline as resampling_pipeline
from imblearn.under_sampling import RandomUnderSampler
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_val_predict
from sklearn.preprocessing import StandardScaler

import foldwise as fw

from .helpers import assert_the_seed_reaches, probabilities, run


def test_the_seed_reaches_preprocess(rare):
    assert_the_seed_reaches(SMOTE(), rare)


@pytest.mark.parametrize(
    "steps",
    [
        [SMOTE(random_state=0)],
        [RandomUnderSampler(sampling_strategy=0.5, random_state=0)],
        [StandardScaler(), SMOTE(random_state=0), PCA(3)],
        [StandardScaler(), RandomOverSampler(random_state=0)],
    ],
    ids=str,
)
def test_resampling_gives_what_imbalanced_learn_gives(rare, steps, tmp_path):
    preprocess = resampling_pipeline(*steps) if len(steps) > 1 else steps[0]
    result = run(LogisticRegression(), *rare, preprocess=preprocess, refit=True, out=tmp_path / "run")
    model = resampling_pipeline(*steps, LogisticRegression())
    expected = cross_val_predict(model, *rare, cv=result.folds, method="predict_proba")
    np.testing.assert_allclose(probabilities(result), expected, atol=1e-6)
    np.testing.assert_allclose(
        fw.load(tmp_path / "run", trust=True).predict_proba(rare[0]),
        model.fit(*rare).predict_proba(rare[0]),
        atol=1e-6,
    )


@pytest.mark.parametrize("case", ENGINE_CASES, ids=str)
def test_every_engine_trains_on_the_resampled_rows_and_tests_on_real_ones(case):
    X = np.random.default_rng(0).normal(size=(120, 3))
    y = X[:, 0] > 0
    flip = FunctionSampler(func=lambda X, y: (np.vstack([X, X[y]]), ~np.concatenate([y, y[y]])))
    result = case.run(X, y, preprocess=flip, cv=2, rate=0.05)
    assert result.predictions.sort_values("row").y_true.tolist() == y.tolist()
    assert result.summary.estimate["accuracy"] < 0.2
    assert (result.predict(X) == y).mean() < 0.2


@pytest.mark.parametrize(("options", "sizes"), [({}, {150, 100}), ({"patience": 2}, None)])
def test_inner_splits_are_made_before_resampling(rare, options, sizes):
    seen = []

    def spy(X, y):
        seen.append(len(y))
        return SMOTE(random_state=0).fit_resample(X, y)

    result = run(
        fw.MLP(),
        *rare,
        cv=[(np.arange(150), np.arange(150, 200))],
        preprocess=FunctionSampler(func=spy),
        **options,
    )
    assert len(result.predictions) == 50
    assert set(seen) == sizes if sizes else 100 < seen[-1] < 150


def test_a_bare_resampler_leaves_the_automatic_preparation(rare):
    X, y = rare
    frame = pd.DataFrame(1e6 * X).assign(
        town=np.where(y == "rare", "A", np.tile(list("BCD") * 3 + ["A"], 20))
    )
    frame.loc[::7, 0] = np.nan
    result = run(fw.MLP(), frame, y, preprocess=SMOTE(), epochs=30)
    assert result.summary.estimate["accuracy"] > 0.85
    assert (result.predict(frame)[y == "rare"] == "rare").mean() > 0.9
    with pytest.raises(fw.InputError, match="encoder"):
        run(fw.MLP(), frame, y, preprocess=SMOTENC(["town"]))


def test_weights_and_groups_follow_their_rows_or_are_refused(rare):
    X, y = rare
    weights, sampler = np.random.default_rng(0).random(200), RandomOverSampler(random_state=0)
    result = run(LogisticRegression(), X, y, preprocess=sampler, sample_weight=weights)
    train = result.folds[0][0]
    rows = sampler.fit_resample(train[:, None], y[train])[0][:, 0]
    expected = LogisticRegression().fit(X[rows], y[rows], weights[rows])
    np.testing.assert_allclose(result.fold_model(0).coef_, expected.coef_, atol=1e-6)
    with pytest.raises(fw.InputError, match="sample_weight"):
        run(LogisticRegression(), X, y, preprocess=SMOTE(), sample_weight=weights)
    search, groups = GridSearchCV(LogisticRegression(), {"C": [1]}, cv=GroupKFold(2)), np.arange(200) // 8
    assert len(run(search, X, y, preprocess=sampler, groups=groups).predictions) == 200
    with pytest.raises(fw.InputError, match="groups"):
        run(search, X, y, preprocess=SMOTE(), groups=groups)
