"""The rules that pair a last layer with a loss, which every framework shares."""

import numpy as np
import pytest

from foldwise.data.target import Target
from foldwise.data.task import CLASSIFICATION, MULTILABEL, REGRESSION
from foldwise.engines.outputs import LossType, compiled_targets, ending_from_values, find_mismatch
from foldwise.graph.training import Loss

CLASSES = Target(CLASSIFICATION, np.array([0, 1, 1]), np.arange(2), "y")
LABELS = Target(MULTILABEL, np.array([[0, 1], [1, 1]]), np.arange(2), "y")
SHARES, VALUES = (Target(REGRESSION, np.array([[0.2], [top]]), np.arange(1), "y") for top in (0.9, 3))


@pytest.mark.parametrize(
    ("loss", "ending", "width", "target", "mismatch"),
    [
        (LossType("categorical", "logits"), "scores", 2, CLASSES, None),
        (LossType("categorical", "logits"), "log_softmax", 2, CLASSES, None),
        (LossType("categorical", "logits"), "softmax", 2, CLASSES, "activated twice"),
        (LossType("categorical", "logits"), "scores", 1, CLASSES, "one output"),
        (LossType("categorical", "logits"), "scores", 2, LABELS, "several labels"),
        (LossType("categorical"), "sigmoid", 2, CLASSES, "needs softmax"),
        (LossType("categorical", "log_probabilities"), "scores", 2, CLASSES, "needs log_softmax"),
        (LossType("binary"), "scores", 2, LABELS, "needs probabilities"),
        (LossType("binary"), "sigmoid", 1, SHARES, None),
        (LossType("binary"), "sigmoid", 1, VALUES, "regression"),
        (LossType("binary", "logits"), "scores", 1, SHARES, "regression"),
        (LossType("margin"), "scores", 1, CLASSES, None),
        (LossType("distance"), "scores", 1, CLASSES, "gives no probabilities"),
        (LossType("distance"), "scores", 1, VALUES, None),
    ],
)
def test_which_losses_fit(loss, ending, width, target, mismatch):
    assert find_mismatch(loss, ending, width, target) == mismatch


def test_a_softmax_shows_in_its_values():
    shares = np.array([[0.25, 0.75], [0.5, 0.5]])
    endings = [ending_from_values(values, 1e-4) for values in (shares, np.log(shares), shares / 2)]
    assert endings == ["softmax", "log_softmax", "scores"]


def test_only_a_softmax_takes_class_codes():
    assert compiled_targets(Loss("softmax"), CLASSES, 2).tolist() == [[0], [1], [1]]
    assert compiled_targets(Loss("sigmoid"), CLASSES, 2).tolist() == [[1, 0], [0, 1], [0, 1]]
    assert compiled_targets(Loss("sigmoid"), CLASSES, 1).tolist() == [[0], [1], [1]]
