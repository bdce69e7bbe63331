"""Data as people have it gives the result that clean arrays give."""

import numpy as np
import pandas as pd
import pytest
from engine_cases import EngineCase, glorot


def probabilities(result):
    return result.predictions.filter(like="proba_").to_numpy()


@pytest.mark.not_for("lightning", reason="slow, and no different from torch")
def test_any_spelling_of_the_data_gives_the_same_result(case, blobs):
    X, y = blobs
    clean = case.run(X, y, cv=2)
    assert clean.summary.estimate["accuracy"] > 0.8
    index = np.random.default_rng(0).permutation(150)
    for labels, features, targets in (
        (np.arange(3), X.astype("float64"), np.eye(3)[y]),
        (np.array([1, 2, 3]), X, y + 1),
        (
            np.array(["ant", "bee", "cat"]),
            pd.DataFrame(X, index),
            pd.Series(np.array(["ant", "bee", "cat"])[y], index),
        ),
    ):
        result = case.run(features, targets, cv=2)
        np.testing.assert_allclose(probabilities(result), probabilities(clean), atol=1e-4)
        assert list(result.predictions.y_pred) == list(labels[clean.predictions.y_pred])
        assert list(result.predict(features)) == list(labels[clean.predict(X)])


@pytest.mark.parametrize("labels", [[False, True], [-1, 1]], ids=str)
@pytest.mark.not_for("lightning", reason="slow, and no different from torch")
def test_two_classes_keep_their_labels(case, blobs, labels):
    X, y = blobs
    result = case.run(X, np.array(labels)[(y == 0).astype(int)], cv=2, epochs=10)
    assert result.summary.estimate["roc_auc"] > 0.9
    assert result.predictions.y_pred.unique().dtype == np.array(labels).dtype
    assert (result.predictions[f"proba_{labels[1]}"] > 0.5).equals(result.predictions.y_pred == labels[1])


def test_several_labels_are_not_taken_for_one_hot(case, blobs):
    X, _ = blobs
    result = case.run(X, (X[:, :3] > 0.8).astype(int), cv=2, epochs=15)
    assert result.task == "multilabel"
    assert result.summary.estimate["roc_auc"] > 0.9
    assert result.predict(X[:4]).shape == (4, 3)


def test_several_regression_targets(case, blobs):
    X, _ = blobs
    result = case.run(X, X[:, :2] + X[:, 2:4], cv=2, epochs=25)
    assert result.summary.estimate["r2"] > 0.8
    assert result.predict(X[:4]).shape == (4, 2)


@pytest.mark.not_for("lightning", reason="slow, and no different from torch")
def test_a_class_of_one_row(case, blobs):
    X, y = blobs
    result = case.run(X, np.where(np.arange(150) == 7, -5, y), cv=2)
    assert result.summary.notna().all(axis=None)
    np.testing.assert_allclose(probabilities(result).sum(axis=1), 1, atol=1e-5)
    assert (result.labels[probabilities(result).argmax(axis=1)] == result.predictions.y_true).mean() > 0.8
    assert "rare-class" in [finding.code for finding in result.findings]


@pytest.mark.not_for("lightning", reason="slow, and no different from torch")
def test_leave_one_out_pools_its_predictions(case, blobs):
    from sklearn.metrics import roc_auc_score

    X, y = blobs
    result = case.run(X[:9], y[:9] == 0, cv="loo", epochs=2, batch_size=8)
    assert len(result.scores) == 9
    assert result.summary.estimate["roc_auc"] == pytest.approx(
        roc_auc_score(y[:9] == 0, result.predictions.proba_True)
    )


@pytest.mark.parametrize(
    "batch_size", [33, 1000], ids=["last batch of one row", "batch larger than the data"]
)
def test_awkward_batches_with_batch_norm(network, blobs, batch_size):
    result = network.run(*blobs, stateful=True, batch_size=batch_size, epochs=15)
    assert list(result.predictions.row) == list(range(150))
    assert result.summary.estimate["accuracy"] > 0.7


@pytest.mark.not_for("custom", "lightning", reason="their own code weights the rows")
def test_weights_steer_training(case, blobs):
    X, y = blobs
    result = case.run(X, y, cv=2, epochs=15, class_weight={0: 1e-3})
    assert (result.predictions.y_pred == 0).mean() < 0.1


@pytest.mark.parametrize(("units", "ending"), [(1, "sigmoid"), (2, "softmax"), (2, "log_softmax")])
def test_every_ending_scores_as_its_logits_do(assembled, blobs, units, ending):
    (X, y), parts = blobs, assembled.parts
    last, loss = (
        parts.dense(glorot(np.random.default_rng(0), 5, units)),
        "binary" if units == 1 else "categorical",
    )
    ended = parts.model(5, last, parts.activation(ending), loss=loss, from_logits=ending == "log_softmax")
    # Keras's log-softmax is not translated.
    runner = (
        EngineCase("keras", "framework")
        if (assembled.family, ending) == ("keras", "log_softmax")
        else assembled
    )
    of_logits = assembled.run_model(parts.model(5, last, loss=loss), X, y == 0, epochs=25, shuffle=False)
    result = runner.run_model(ended, X, y == 0, epochs=25, shuffle=False)
    assert result.summary.estimate["roc_auc"] > 0.9
    np.testing.assert_allclose(probabilities(result), probabilities(of_logits), atol=1e-4)


@pytest.mark.parametrize("names", [None, ("left", "right")], ids=["list", "dict"])
@pytest.mark.parametrize("family", ["keras", "torch"])
def test_two_inputs_are_each_sliced_by_row(family, names, blobs):
    case, columns = EngineCase(family, "framework"), [blobs[0][:, 3:4], blobs[0][:, 4:]]
    X = dict(zip(names, columns, strict=True)) if names else columns
    result = case.run_model(case.parts.two_inputs(names), X, (columns[0] - columns[1])[:, 0], epochs=8)
    assert result.summary.estimate["r2"] > 0.999
