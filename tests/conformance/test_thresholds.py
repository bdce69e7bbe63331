"""`threshold` on every engine."""

import numpy as np
from engine_cases import EngineCase
from sklearn.metrics import f1_score

import foldwise as fw

TRAIN, TEST = np.arange(120), np.arange(120, 150)
OPTIONS = {"cv": [(TRAIN, TEST)], "epochs": 2, "batch_size": 40, "positive": 1}


def test_a_threshold_ignores_the_test_labels_and_is_stored(case, blobs, tmp_path, no_drawing):
    X, y = blobs[0], (blobs[1] == 2).astype(int)
    result = case.run(X, y, threshold="f1", out=tmp_path, **OPTIONS)
    tampered = case.run(X, np.r_[y[TRAIN], 1 - y[TEST]], threshold="f1", **OPTIONS)
    assert result.threshold == tampered.threshold != 0.5
    decided = result.predictions.proba_1 >= result.threshold
    for each in result, tampered:
        np.testing.assert_array_equal(each.predictions.y_pred, decided)
    np.testing.assert_allclose(result.summary.estimate["f1"], f1_score(y[TEST], decided))

    assert fw.load(tmp_path).threshold == result.threshold, "which takes no trust"
    rows = np.random.default_rng(0).normal(1, 2, (30, 5)).astype("float32")
    loaded = fw.load(tmp_path, trust=True)
    np.testing.assert_array_equal(loaded.predict(rows), result.predict_proba(rows)[:, 1] >= result.threshold)


def test_choosing_changes_no_probability_also_with_early_stopping(blobs):
    X, y = blobs[0], (blobs[1] == 2).astype(int)
    options = OPTIONS | {"patience": 2, "epochs": 20, "class_weight": "balanced"}
    plain, chosen = (
        EngineCase("builtin", "compiled").run(X, y, threshold=each, **options) for each in (None, "mcc")
    )
    np.testing.assert_array_equal(plain.predictions.proba_1, chosen.predictions.proba_1)
