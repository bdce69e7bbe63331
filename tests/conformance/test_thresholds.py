"""`threshold` on every engine."""

import numpy as np
import pandas as pd
from engine_cases import EngineCase
from sklearn.metrics import f1_score

import foldwise as fw

TRAIN, TEST = np.arange(120), np.arange(120, 150)
OPTIONS = {"cv": [(TRAIN, TEST)], "epochs": 2, "batch_size": 40, "positive": 1}


def test_a_threshold_changes_only_the_decisions_and_is_stored(case, blobs, tmp_path, no_drawing):
    X, y = blobs[0], (blobs[1] == 2).astype(int)
    plain = case.run(X, y, **OPTIONS)
    result = case.run(X, y, threshold="f1", out=tmp_path, **OPTIONS)
    chances = result.predictions.proba_1
    np.testing.assert_array_equal(chances, plain.predictions.proba_1)
    assert 0 < result.threshold < 1
    assert result.threshold != 0.5
    np.testing.assert_array_equal(result.predictions.y_pred, chances >= result.threshold)
    assert result.summary.estimate["f1"] == f1_score(y[TEST], chances >= result.threshold)

    assert fw.load(tmp_path).threshold == result.threshold, "which takes no trust"
    rows = np.random.default_rng(0).normal(1, 2, (30, 5)).astype("float32")
    loaded = fw.load(tmp_path, trust=True)
    np.testing.assert_array_equal(loaded.predict(rows), result.predict_proba(rows)[:, 1] >= result.threshold)


def test_the_choice_ignores_the_test_labels_also_with_early_stopping(blobs):
    X, y = blobs[0], (blobs[1] == 2).astype(int)
    options = OPTIONS | {"threshold": "mcc", "patience": 2, "epochs": 20, "class_weight": "balanced"}
    honest, tampered = (
        EngineCase("builtin", "compiled").run(X, labels, **options)
        for labels in (y, np.r_[y[TRAIN], 1 - y[TEST]])
    )
    assert honest.threshold == tampered.threshold
    pd.testing.assert_frame_equal(*(r.predictions.drop(columns="y_true") for r in (honest, tampered)))
