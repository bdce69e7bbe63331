"""The user's own losses train on the compiled engine as they do in torch, or stay in torch."""

import itertools
from functools import partial

import numpy as np
import pytest
import torch
from torch import nn, optim
from torch.nn import functional as F

import foldwise as fw

pytestmark = pytest.mark.usefixtures("guard_pages")

SGD = partial(optim.SGD, lr=0.02)


class Focal(nn.Module):
    def __init__(self):
        super().__init__()
        self.alpha = torch.tensor([0.5, 1, 2])

    def forward(self, logits, y):
        each = F.cross_entropy(logits, y, reduction="none")
        return (self.alpha.gather(0, y) * (1 - torch.exp(-each)) ** 2 * each).mean()


def margin(scores, y):
    violations = F.relu(1 + scores - scores.gather(1, y.unsqueeze(1)))
    return (violations * (1 - F.one_hot(y, 3))).sum() / len(y)


def pinball(outputs, y):
    return torch.max(0.8 * (y - outputs), 0.2 * (outputs - y)).mean()


def correlation(outputs, y):
    a, b = outputs - outputs.mean(), y - y.mean()
    return F.mse_loss(outputs, y) - (a * b).sum() / ((a * a).sum() * (b * b).sum() + 0.1).sqrt()


def dice(logits, y):
    p, y = logits.sigmoid().view(-1), y.view(-1)
    return F.binary_cross_entropy(p, y) + 1 - (2 * (p * y).sum() + 1) / (p.sum() + y.sum() + 1)


LOSSES = {
    "focal": (Focal(), 3, (), "classes"),
    "margin": (margin, 3, (), "classes"),
    "two terms": (
        lambda p, y: 0.7 * F.nll_loss(p, y) + 0.3 * -p.mean() + 1,
        3,
        [nn.LogSoftmax(1)],
        "classes",
    ),
    "smoothed": (lambda x, y: F.cross_entropy(x, y, label_smoothing=0.2), 3, (), "classes"),
    "logits": (
        lambda x, y: F.binary_cross_entropy_with_logits(x, y, pos_weight=torch.ones(4) * 2),
        4,
        (),
        "labels",
    ),
    "probabilities": (
        lambda p, y: F.binary_cross_entropy(p, y) + F.mse_loss(p, y),
        1,
        [nn.Sigmoid()],
        "labels",
    ),
    "pinball": (pinball, 2, (), "values"),
    "distances": (
        lambda x, y: F.huber_loss(x, y) + F.l1_loss(x, y) - F.smooth_l1_loss(x, y, beta=0.3) / 2,
        1,
        (),
        "values",
    ),
    "summed": (lambda x, y: (x - y).square().sum() / 10, 2, (), "values"),
    "root of the mean": (lambda x, y: (F.mse_loss(x, y) + 1e-6).sqrt(), 1, (), "values"),
    "by column": (lambda x, y: ((x - y) ** 2).mean(0).sqrt().mean(), 5, (), "values"),
    "correlation": (correlation, 1, (), "values"),
    "dice": (dice, 4, (), "labels"),
    "class weights": (lambda x, y: F.cross_entropy(x, y, torch.tensor([1.0, 2, 4])), 3, (), "classes"),
}


def model_and_rows(loop, loss, width, ending, kind):
    X, y = loop.rows(5)
    y = {"classes": y, "labels": (X[:, :width] > 0).astype("float32"), "values": X[:, :width] ** 2}[kind]
    return fw.Torch(nn.Sequential(nn.Linear(5, 6), nn.Tanh(), nn.Linear(6, width), *ending), loss, SGD), X, y


@pytest.mark.parametrize("name", LOSSES)
def test_a_loss_trains_and_is_reported_as_in_torch(loop, name):
    model, X, y = model_and_rows(loop, *LOSSES[name])
    ours, theirs = (loop.run(model, X, y, engine=engine) for engine in ("compiled", "framework"))
    loop.assert_same_weights(ours.fold_model(0), loop.train(model, X, y)[0])
    np.testing.assert_allclose(ours.history, theirs.history, rtol=2e-4)
    np.testing.assert_allclose(ours.predictions, theirs.predictions, atol=1e-5)


def test_rows_can_be_weighted(loop):
    model, X, y = model_and_rows(loop, lambda x, y: (x - y).abs() ** 1.5, 2, (), "values")
    weights = np.arange(60.0) % 4
    ours, theirs = (loop.run(model, X, y, engine=e, sample_weight=weights) for e in ("compiled", "framework"))
    loop.assert_same_weights(ours.fold_model(0), theirs.fold_model(0))


def test_weighted_rows_keep_a_loss_that_mixes_them_in_torch(loop):
    model, X, y = model_and_rows(loop, lambda x, y: (x - y).square() / y.mean(), 2, (), "values")
    assert loop.run(model, X, y, sample_weight=1 + np.arange(60) % 4, epochs=1).engine == "torch"


def test_each_fit_trains_with_its_own_loss(loop):
    def build():
        power = 2 + torch.initial_seed() % 1000 / 1000
        return fw.Torch(nn.Linear(5, 2), lambda x, y: (x - y).abs().pow(power).mean(), SGD)

    X = loop.rows(5)[0]
    run = partial(fw.cross_validate, build, X, X[:, :2] ** 2, cv=3, epochs=1, shuffle=False, n_jobs=1)
    np.testing.assert_allclose(run(engine="compiled").history, run(engine="framework").history, rtol=2e-4)


STEPS = itertools.count()
OBSTACLES = {
    "max mixes the rows": lambda x, y: (x - y).abs().max(),
    "batch of one row": lambda x, y: F.mse_loss(x, y) * (0.5 if len(y) > 1 else 0),
    "another path": lambda x, y: F.mse_loss(x, y) if len(y) > 1 else F.l1_loss(x, y),
    "size of the batch": lambda x, y: (x - y).square().sum() / len(y) ** 0.5,
    "loss uses randn_like": lambda x, y: F.mse_loss(x, y + torch.randn_like(y)),
    "reach STEPS": lambda x, y: F.mse_loss(x, y) * (1 + next(STEPS) // 10**6),
    "loss uses getitem": lambda x, y: (x - y)[y > 0.1].square().mean(),
}


@pytest.mark.parametrize("reason", OBSTACLES)
def test_a_loss_that_is_not_one_of_rows_runs_in_torch(loop, reason):
    result = loop.run(*model_and_rows(loop, OBSTACLES[reason], 2, (), "values"), epochs=1)
    assert result.engine == "torch"
    assert reason in dict(result.run.metadata.account)["Engine"]
