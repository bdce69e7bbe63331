"""What a fit learns does not depend on its test rows."""

import numpy as np
import pandas as pd
import pytest
from engine_cases import EngineCase
from sklearn.preprocessing import StandardScaler

import foldwise as fw

TRAIN, TEST = np.arange(120), np.arange(120, 150)


@pytest.mark.not_for("custom", "lightning", reason="their own code weights the rows")
def test_early_stopping_and_class_weights_ignore_the_test_labels(case, blobs):
    X, y = blobs
    relabelled = np.concatenate([y[TRAIN], np.zeros(30, int)])
    options = {"cv": [(TRAIN, TEST)], "epochs": 300, "patience": 3, "rate": 0.1, "class_weight": "balanced"}
    honest, tampered = (case.run(X, labels, **options) for labels in (y, relabelled))
    assert 3 < len(honest.history) < 300
    pd.testing.assert_frame_equal(
        *(r.predictions.drop(columns="y_true") for r in (honest, tampered)), check_exact=True
    )


@pytest.mark.not_for("custom", reason="it prepares its own rows")
@pytest.mark.not_for("lightning", reason="slow, and no different from torch")
def test_preprocessing_ignores_the_test_rows(case, slope):
    X, y = slope
    frame = pd.DataFrame(X).assign(kind=np.array(["a", "b", "c"])[np.arange(150) % 3])
    frame.iloc[::7, 0] = np.nan
    y = (y - 1000) / 100
    shifted, shifted_y = frame.copy(), y.copy()
    shifted.iloc[130:, :4] += 5
    shifted_y[130:] += 3
    for preprocess, columns in ("auto", frame.columns), (StandardScaler(), [1, 2, 3]):
        results = [
            case.run(features[columns], targets, cv=[(TRAIN, TEST)], preprocess=preprocess)
            for features, targets in ((frame, y), (shifted, shifted_y))
        ]
        np.testing.assert_array_equal(*(result.predictions.y_pred[:10] for result in results))


def test_augmentation_sees_training_rows_only(network, blobs):
    X, y = blobs
    marked, seen = np.column_stack([X, np.arange(150, dtype="float32") / 256]), []

    def augment(batch):
        seen.extend(np.asarray(batch)[:, -1] * 256)
        return batch * 0

    result = network.run(marked, y, cv=[(TRAIN, TEST)], epochs=2, augment=augment, preprocess=None)
    assert set(seen) == set(TRAIN)
    assert len(seen) >= 2 * len(TRAIN)
    assert result.history.loss.min() > 1, "it should have trained on the blanked rows"
    assert result.predictions.proba_0.std() > 1e-3, "and have been tested on the real ones"


@pytest.mark.parametrize("family", ["keras", "torch"])
def test_the_targets_among_several_inputs_are_refused(family, blobs):
    (X, y), case = blobs, EngineCase(family, "framework")
    model, values = case.parts.two_inputs(None), np.random.default_rng(0).normal(size=(150, 2))
    for part, targets in [
        (values[:, 0] * 3 + 1, values[:, 0]),
        (values, values),
        (values[:, 1:], values),
        (np.eye(3)[y], y),
        (2 - y, y),
    ]:
        for inputs, name in ([X, part], 1), ({"hint": part, "x": X}, "'hint'"):
            with pytest.raises(fw.InputError, match=f"input {name} of X holds the targets"):
                fw.cross_validate(lambda: model, inputs, targets, epochs=1)


def test_a_conditional_autoencoder_may_be_given_its_targets(blobs):
    from torch import nn

    class Conditional(nn.Linear):
        def forward(self, x, condition):
            return x + 0.01 * super().forward(condition[:, None].float())

    X, y = blobs
    result = fw.cross_validate(lambda: Conditional(1, 5), [X, y], X, cv=2, epochs=1, n_jobs=1)
    assert result.summary.estimate["r2"] > 0.99


def test_a_built_in_model_takes_an_input_that_is_the_target_only_if_kept(blobs):
    X, y = blobs
    with pytest.raises(fw.InputError, match="input 'y' of X holds the targets"):
        fw.cross_validate(fw.MLP(), {"x": X, "y": y}, y)
    result = fw.cross_validate(fw.MLP(), {"x": X, "y": y}, y, cv=2, keep="y")
    assert result.summary.estimate["accuracy"] > 0.9
