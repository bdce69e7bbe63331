"""A fit's model in its own framework, on rows from `transform`, answers as foldwise does."""

import numpy as np
import pandas as pd
import pytest
from engine_cases import ENGINE_CASES
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

import foldwise as fw


def probabilities(family, model, rows):
    if family == "torch":
        import torch

        return model(torch.as_tensor(rows, dtype=torch.float32)).softmax(1).detach().numpy()
    return model.predict_proba(rows) if family == "sklearn" else np.asarray(model(rows))


@pytest.mark.parametrize("case", [each for each in ENGINE_CASES if each.family != "builtin"], ids=str)
@pytest.mark.filterwarnings("ignore:Stochastic Optimizer")
def test_the_refit_and_its_preprocessing_come_back(case, blobs):
    X, y = 3 * blobs[0] + 5, blobs[1]
    result = case.run(X, y, cv=2, epochs=3, refit=True, preprocess=StandardScaler())
    found = probabilities(case.family, result.fold_model("refit"), result.transform(X, "refit"))
    np.testing.assert_allclose(found, result.predict_proba(X), atol=1e-4)
    train = result.folds[1][0]
    np.testing.assert_allclose(result.transform(X, 1), StandardScaler().fit(X[train]).transform(X), atol=1e-5)


def test_transform_encodes_a_table_as_its_fit_did_also_after_loading(blobs, tmp_path, no_drawing):
    X, y = blobs
    table = pd.DataFrame(X, columns=list("abcde")).assign(
        colour=np.array(["red", "blue"])[np.arange(150) % 2]
    )
    result = fw.cross_validate(fw.MLP((4,)), table, y, cv=2, epochs=1, out=tmp_path)
    rows, train = fw.load(tmp_path).transform(table.iloc[:, ::-1], 0), result.folds[0][0]
    assert rows.shape[1] > 5 and np.array_equal(rows, result.transform(table, 0))
    np.testing.assert_allclose(rows[train, :5].std(axis=0), 1, atol=0.05)
    assert not np.allclose(rows, result.transform(table, 1))


def test_a_fit_that_is_not_there_is_refused(blobs):
    result = fw.cross_validate(LogisticRegression(), *blobs, cv=2, n_jobs=1)
    with pytest.raises(fw.InputError, match="no refit"):
        result.fold_model("refit")
    with pytest.raises(fw.InputError, match="no fit 2"):
        result.transform(blobs[0], 2)
