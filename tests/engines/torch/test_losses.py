"""A loss gets targets in the shape and coding that it was written for, and never learns from test rows."""

from functools import partial

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

import foldwise as fw

SGD = partial(torch.optim.SGD, lr=0.1)


def assert_trains_on(loop, module, loss, y, seen, their_loss=None, **options):
    """As a plain loop does that is given the targets `seen`."""
    X = loop.rows(5)[0]
    result = loop.run(fw.Torch(module, loss, SGD), X, y, **options)
    expected = loop.train(fw.Torch(module, their_loss or loss, SGD), X, seen)[0]
    loop.assert_same_weights(result.fold_model(0), expected)
    return result, expected(torch.tensor(X)).detach()


def in_order(outputs, y):
    """Along the last axis, as a Cox loss sorts its rows."""
    return (outputs.flatten()[y.argsort().flatten()].cumsum(0) ** 2).mean() / 50


@pytest.mark.parametrize("shape", [(60,), (60, 1)])
def test_values_keep_their_shape(loop, shape):
    y = loop.rows(5)[0].sum(1).reshape(shape)
    assert_trains_on(loop, nn.Linear(5, 1), in_order, y, y)


def test_flat_outputs_stay_flat(loop):
    y, module = loop.rows(5)[0].sum(1), nn.Sequential(nn.Linear(5, 1), nn.Flatten(0))
    assert_trains_on(loop, module, lambda outputs, y: -outputs.softmax(-1) @ y, y, y)


@pytest.mark.parametrize(
    "loss",
    [
        lambda outputs, y: F.cross_entropy(outputs, y[:, 0].long()),
        lambda outputs, y: -(y * outputs.log_softmax(1)).sum(1).mean(),
    ],
)
def test_a_column_of_classes(loop, loss):
    y = loop.rows(5)[1]
    assert_trains_on(loop, nn.Linear(5, 3), loss, y[:, None], y, F.cross_entropy)


@pytest.mark.parametrize("loss", [nn.SoftMarginLoss(), lambda outputs, y: F.relu(1 - y * outputs).mean()])
def test_a_margin_loss_gets_signs(loop, loss):
    y = np.sign(loop.rows(5)[0][:, 0])
    assert_trains_on(loop, nn.Linear(5, 1), loss, y, y[:, None])


@pytest.mark.parametrize("weights", [None, np.ones(60)])
@pytest.mark.parametrize(("first", "ignored", "code"), [(0, 1, 1), (1, 1, 0), (1, 0, -100)])
def test_ignore_index_names_a_label(loop, first, ignored, code, weights):
    y, loss = loop.rows(5)[1], nn.CrossEntropyLoss(ignore_index=ignored)
    theirs = nn.CrossEntropyLoss(ignore_index=code)
    assert_trains_on(loop, nn.Linear(5, 3), loss, y + first, y, theirs, sample_weight=weights)
    assert loss.ignore_index == ignored


@pytest.mark.parametrize(
    ("loss", "labels"),
    [
        (nn.CrossEntropyLoss(ignore_index=255), [0, 1, 255]),
        (partial(F.cross_entropy, ignore_index=0), [1, 2, 3]),
    ],
)
def test_an_ignore_index_that_cannot_be_kept_is_refused(loop, loss, labels):
    X, y = loop.rows(5)
    with pytest.raises(fw.InputError, match="ignore_index"):
        loop.run(fw.Torch(nn.Linear(5, 3), loss), X, np.take(labels, y))


def test_pos_weight_weighs_the_positive_class(loop):
    X, loss = loop.rows(5)[0], nn.BCEWithLogitsLoss(pos_weight=torch.tensor([4.0]))
    fraud = (X[:, :1] > 0.7).astype("float32")
    y = np.where(fraud[:, 0], "fraud", "legit")
    result, logits = assert_trains_on(loop, nn.Linear(5, 1), loss, y, fraud, positive="fraud")
    np.testing.assert_allclose(result.predict_proba(X)[:, :1], logits.sigmoid(), atol=1e-5)


@pytest.mark.parametrize("engine", ["auto", "framework"])
@pytest.mark.parametrize("ending", [nn.Identity(), nn.Softmax(1), nn.LogSoftmax(1)])
def test_soft_labels_are_trained_on(loop, engine, ending):
    X, module = loop.rows(5)[0], nn.Linear(5, 3)
    y = torch.tensor(X[:, :3]).softmax(1).numpy()
    model = fw.Torch(nn.Sequential(module, ending), optimizer=SGD)
    result = loop.run(model, X, y, task="classification", engine=engine)
    loop.assert_same_weights(
        result.fold_model(0), loop.train(fw.Torch(module, F.cross_entropy, SGD), X, y)[0]
    )
    assert result.engine == ("compiled" if engine == "auto" else "torch")


def test_the_task_follows_from_a_loss_of_your_own(loop):
    X, y = loop.rows(5)
    assert loop.run(fw.Torch(nn.Linear(5, 1), lambda o, y: 2 * F.l1_loss(o, y)), X, y).task == "regression"
    focal = fw.Torch(lambda n_outputs: nn.Linear(5, n_outputs), lambda o, y: F.cross_entropy(o, y) ** 2)
    assert loop.run(focal, X, y + 0.5).task == "classification"


class Balancing(nn.Module):
    def __init__(self):
        super().__init__()
        self.counts = torch.ones(3)

    def forward(self, outputs, y):
        self.counts += y.bincount(minlength=3)
        return F.cross_entropy(outputs, y, 1 / self.counts)


def test_a_loss_that_keeps_count_never_counts_test_labels(loop):
    (X, y), model = loop.rows(5), fw.Torch(nn.Linear(5, 3), Balancing(), SGD)
    one, other = (loop.run(model, X, each) for each in (y, np.where(np.arange(60) < 43, y, 0)))
    np.testing.assert_array_equal(one.predict_proba(X), other.predict_proba(X))


def test_a_default_of_float64(loop):
    X = np.random.default_rng(0).normal(size=(60, 5))
    y = X[:, :1] * np.pi
    torch.set_default_dtype(torch.float64)
    try:
        model = fw.Torch(nn.Linear(5, 1), nn.MSELoss(), SGD)
        ours, theirs = loop.run(model, X, y).fold_model(0), loop.train(model, X, y)[0]
    finally:
        torch.set_default_dtype(torch.float32)
    torch.testing.assert_close(ours.weight, theirs.weight, rtol=1e-12, atol=1e-12)


@pytest.mark.parametrize(
    ("loss", "back"),
    [
        (nn.PoissonNLLLoss(), torch.exp),
        (lambda outputs, y: (outputs.exp() - y * outputs).mean(), torch.exp),
        (lambda outputs, y: F.l1_loss(outputs, y.log1p()), torch.expm1),
        (lambda outputs, y: F.mse_loss(outputs.sigmoid(), y), torch.sigmoid),
        (nn.KLDivLoss(reduction="batchmean"), torch.exp),
        (lambda outputs, y: F.gaussian_nll_loss(outputs, y, torch.ones_like(y)), torch.clone),
        (lambda outputs, y: F.mse_loss(outputs, y) + 0.4 * outputs.square().mean(), torch.clone),
    ],
)
def test_predictions_are_in_the_units_of_the_targets(loop, loss, back):
    y = np.random.default_rng(1).dirichlet([2, 2], 60).astype("float32")
    module = nn.Sequential(nn.Linear(5, 2), *[nn.LogSoftmax(1)] * isinstance(loss, nn.KLDivLoss))
    result, outputs = assert_trains_on(loop, module, loss, y, y, task="regression")
    expected = back(outputs).numpy()
    np.testing.assert_allclose(result.predict(loop.rows(5)[0]), expected, atol=1e-4)
    assert result.summary.estimate["mae"] == pytest.approx(np.abs(expected - y)[43:].mean(), abs=1e-4)


class Named(nn.Linear):
    def forward(self, x):
        return {"logits": super().forward(x), "size": self.weight.norm()}


@pytest.mark.parametrize("logits_of", [lambda given: given["logits"], lambda given: given])
def test_a_loss_gets_a_returned_mapping_or_its_logits(loop, logits_of):
    module, (X, y) = Named(5, 3), loop.rows(5)
    own = loop.run(fw.Torch(module, lambda given, y: F.cross_entropy(logits_of(given), y)), X, y)
    loop.assert_same_weights(own.fold_model(0), loop.run(module, X, y, engine="framework").fold_model(0))
