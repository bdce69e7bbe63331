"""The loop that a torch user would write, for foldwise to agree with."""

import copy
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import foldwise as fw
from foldwise.engines.torch.environment import isolated

TRAIN, TEST = np.arange(43), np.arange(43, 60)
EPOCHS, BATCH_SIZE = 4, 8


def train_plainly(model: fw.Torch, X, y, weights=None):
    """The trained module and each epoch's losses on the training and test rows."""
    module, X, y = copy.deepcopy(model.module), torch.as_tensor(X), torch.as_tensor(y)
    optimizer, history = model.optimizer(module.parameters()), []
    scheduler = model.scheduler and model.scheduler(optimizer)

    def loss_of(rows):
        if weights is None:
            return model.loss(module(X[rows]), y[rows])
        by_row = type(model.loss)(reduction="none")(module(X[rows]), y[rows]).reshape(len(rows), -1).mean(1)
        return (by_row * torch.tensor(weights[rows] / weights[TRAIN].mean())).mean()

    for _ in range(EPOCHS):
        module.train()
        total = 0.0
        for rows in np.split(TRAIN, range(BATCH_SIZE, len(TRAIN), BATCH_SIZE)):
            optimizer.zero_grad()
            loss = loss_of(rows)
            loss.backward()
            if model.clip_value:
                torch.nn.utils.clip_grad_value_(module.parameters(), model.clip_value)
            if model.clip_norm:
                torch.nn.utils.clip_grad_norm_(module.parameters(), model.clip_norm)
            optimizer.step()
            total += loss.item() * len(rows)
            if model.scheduler_step == "batch":
                scheduler.step()
        if scheduler and model.scheduler_step == "epoch":
            scheduler.step()
        module.eval()
        history.append([total / len(TRAIN), loss_of(TEST).item()])
    return module, history


def run_once(model, X, y, **options):
    options = {"epochs": EPOCHS, "batch_size": BATCH_SIZE, "shuffle": False, "device": "cpu"} | options
    return fw.cross_validate(model, X, y, cv=[(TRAIN, TEST)], n_jobs=1, **options)


def assert_same_weights(ours, theirs):
    for (name, a), b in zip(ours.state_dict().items(), theirs.state_dict().values(), strict=True):
        if a.is_floating_point():
            torch.testing.assert_close(
                a, b, rtol=2e-4, atol=2e-5, msg=lambda text, name=name: f"{name}: {text}"
            )


def assert_agrees(model, X, y, engine, weights=None, choice="auto"):
    result = run_once(model, X, y, sample_weight=weights, engine=choice)
    assert result.engine == engine, result
    with isolated(0):  # Several threads would only wait for each other.
        module, history = train_plainly(model, X, y, weights)
    np.testing.assert_allclose(result.history[["loss", "val_loss"]], history, rtol=2e-4)
    assert_same_weights(result.fold_model(0), module)
    return result


def rows_of(*shape, classes=3):
    X = np.random.default_rng(0).normal(size=(60, *shape)).astype("float32")
    return X, np.arange(60) % classes


@pytest.fixture(autouse=True)
def seeded_weights():
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        yield


@pytest.fixture
def loop():
    return SimpleNamespace(
        rows=rows_of,
        run=run_once,
        train=train_plainly,
        assert_agrees=assert_agrees,
        assert_same_weights=assert_same_weights,
    )
