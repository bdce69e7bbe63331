"""Estimators that take a kernel or distances in place of features."""

import numpy as np
import pytest
from sklearn.decomposition import KernelPCA
from sklearn.model_selection import GridSearchCV, cross_val_predict
from sklearn.neighbors import KNeighborsClassifier, KNeighborsTransformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import KernelCenterer
from sklearn.svm import SVC

import foldwise as fw

KERNEL = SVC(kernel="precomputed")
DISTANCES = KNeighborsClassifier(metric="precomputed")


@pytest.mark.parametrize(
    ("model", "preprocess"),
    [
        (KERNEL, "auto"),
        (DISTANCES, None),
        (GridSearchCV(KERNEL, {"C": [1, 2]}), "auto"),
        (make_pipeline("passthrough", KernelCenterer(), KERNEL), "auto"),
        (fw.MLP(), KernelPCA(2, kernel="precomputed")),
    ],
)
def test_a_precomputed_matrix_is_refused(blobs, model, preprocess):
    X, y = blobs
    with pytest.raises(fw.InputError, match="precomputed kernel or distances"):
        fw.cross_validate(model, X @ X.T, y, preprocess=preprocess, cv=2, n_jobs=1)


def test_an_earlier_step_may_compute_it(blobs):
    step = KNeighborsTransformer(n_neighbors=6)
    pipeline = make_pipeline(step, DISTANCES)
    for model, preprocess in (pipeline, "auto"), (DISTANCES, step):
        result = fw.cross_validate(model, *blobs, preprocess=preprocess, cv=2, n_jobs=1)
        expected = cross_val_predict(pipeline, *blobs, cv=result.folds)
        np.testing.assert_array_equal(result.predictions.y_pred, expected[result.predictions.row])
