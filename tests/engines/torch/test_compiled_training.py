"""Schedulers, groups, clipping and losses on the compiled engine, against torch."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn, optim
from torch.optim import lr_scheduler as schedulers

import foldwise as fw


def small():
    return nn.Sequential(nn.Linear(5, 7), nn.Tanh(), nn.Linear(7, 3))


def grouped(kind, **options):
    def make(parameters):
        first, *rest = parameters
        return kind(
            [{"params": [first], "lr": 0.003, "weight_decay": 0.2}, {"params": rest}], 0.03, **options
        )

    return make


@pytest.mark.parametrize(
    ("optimizer", "scheduler", "step"),
    [
        (grouped(optim.SGD), None, None),
        (grouped(optim.AdamW), partial(schedulers.CosineAnnealingLR, T_max=4, eta_min=0.002), "epoch"),
        (grouped(optim.Adam), partial(schedulers.OneCycleLR, max_lr=[0.01, 0.05], total_steps=24), "batch"),
        (optim.SGD, partial(schedulers.CyclicLR, base_lr=0.01, max_lr=0.1, step_size_up=5), "batch"),
        (optim.RMSprop, partial(schedulers.OneCycleLR, max_lr=0.01, total_steps=24), "batch"),
    ],
)
def test_rates_by_group_and_cycling_momentum(loop, optimizer, scheduler, step):
    model = fw.Torch(small(), nn.CrossEntropyLoss(), optimizer, scheduler, step)
    loop.assert_agrees(model, *loop.rows(5), "compiled")


@pytest.mark.parametrize(
    "options",
    [
        {"patience": 1, "cooldown": 2, "min_lr": [0.001, 0.0]},
        {"patience": 0, "mode": "max", "eps": 0.002},
        {"patience": 2, "threshold": 0.05, "threshold_mode": "abs"},
    ],
)
def test_the_rate_falls_on_plateaus_as_in_torch(loop, options):
    scheduler = partial(schedulers.ReduceLROnPlateau, factor=0.5, **options)
    model, rows = fw.Torch(small(), optimizer=grouped(optim.Adam), scheduler=scheduler), loop.rows(5)
    ours, theirs = (loop.run(model, *rows, epochs=14, engine=engine) for engine in ("compiled", "framework"))
    loop.assert_same_weights(ours.fold_model(0), theirs.fold_model(0))
    steady = loop.run(fw.Torch(model.module, optimizer=model.optimizer), *rows, epochs=14, patience=14)
    assert not np.allclose(steady.history["loss"], ours.history["loss"], rtol=1e-3)


@pytest.mark.parametrize("engine", ["compiled", "torch"])
@pytest.mark.parametrize(
    "limits", [{"clip_norm": 0.4}, {"clip_value": 0.03}, {"clip_norm": 0.2, "clip_value": 0.05}]
)
@pytest.mark.parametrize("optimizer", [partial(optim.SGD, lr=0.3), grouped(optim.Adam, eps=0.01)])
def test_gradients_are_clipped_before_the_decay(loop, optimizer, limits, engine):
    model = fw.Torch(small(), nn.CrossEntropyLoss(), optimizer, **limits)
    loop.assert_agrees(model, *loop.rows(5), engine, choice="auto" if engine == "compiled" else "framework")


def test_sparse_gradients_are_clipped_as_dense_ones_are(loop):
    def trained(sparse):
        torch.manual_seed(0)
        module = nn.Sequential(nn.Embedding(4, 2, sparse=sparse), nn.Flatten(), nn.Linear(10, 3))
        model = fw.Torch(module, optimizer=partial(optim.SGD, lr=0.5), clip_norm=0.1, clip_value=0.02)
        return loop.run(model, codes, np.arange(60) % 3, engine="framework").fold_model(0)

    codes = np.random.default_rng(0).integers(4, size=(60, 5))
    loop.assert_same_weights(trained(True), trained(False))


@pytest.mark.parametrize("limit", [0, -1.0, "1", True, float("nan")])
def test_a_limit_must_be_a_positive_number(limit):
    with pytest.raises(fw.InputError, match="clip_norm must be a positive number"):
        fw.Torch(small(), clip_norm=limit)


class Branching(nn.Module):
    """Odd widths, and layers whose padding could leak into a norm."""

    def __init__(self):
        super().__init__()
        self.rnn, self.norm, self.conv = (
            nn.GRU(3, 5, batch_first=True),
            nn.LayerNorm(5),
            nn.Conv1d(4, 4, 2, groups=4),
        )
        self.gate, self.head = nn.Parameter(torch.randn(5)), nn.Linear(13, 3)

    def forward(self, x):
        last = self.norm(self.rnn(x)[0][:, -1].sigmoid() * self.gate.exp()).softmax(1)
        return self.head(torch.cat([last + self.gate, self.conv(x).flatten(1).sigmoid()], 1))


def test_the_norm_of_a_graph_counts_each_weight_once(loop):
    model = fw.Torch(Branching(), nn.CrossEntropyLoss(), partial(optim.SGD, lr=1.0), clip_norm=0.05)
    loop.assert_agrees(model, *loop.rows(4, 3), "compiled")


@pytest.mark.parametrize("engine", ["compiled", "framework"])
def test_fits_with_another_limit_are_not_reused(loop, engine, tmp_path):
    module = small()
    loop.run(fw.Torch(module, clip_norm=1.0), *loop.rows(5), engine=engine, out=tmp_path)
    with pytest.raises(fw.InputError, match="clip_norm"):
        loop.run(fw.Torch(module, clip_norm=2.0), *loop.rows(5), engine=engine, out=tmp_path)


WEIGHTS = torch.tensor([0.5, 1.0, 3.0])
# The outputs, the last layer, the loss, the kind of target, and whether they are doubtful together.
HEADS = {
    "class weights": (3, nn.Identity(), nn.CrossEntropyLoss(WEIGHTS, label_smoothing=0.1), "classes", False),
    "summed": (3, nn.LogSoftmax(1), nn.NLLLoss(WEIGHTS, reduction="sum"), "classes", False),
    "soft": (3, nn.Identity(), nn.CrossEntropyLoss(WEIGHTS, label_smoothing=0.1), "soft", False),
    "labels": (
        3,
        nn.Identity(),
        nn.BCEWithLogitsLoss(1 / WEIGHTS, reduction="sum", pos_weight=WEIGHTS),
        "labels",
        False,
    ),
    "rare first class": (
        1,
        nn.Identity(),
        nn.BCEWithLogitsLoss(pos_weight=torch.tensor(2.0)),
        "words",
        False,
    ),
    "summed values": (3, nn.Identity(), nn.SmoothL1Loss(reduction="sum", beta=0.5), "values", False),
    "squared on a softmax": (3, nn.Softmax(1), nn.MSELoss(), "classes", False),
    "squared on scores": (3, nn.Identity(), nn.MSELoss(), "classes", True),
    "softmax twice": (3, nn.Softmax(1), nn.CrossEntropyLoss(), "classes", True),
    "sigmoid twice": (1, nn.Sigmoid(), nn.BCEWithLogitsLoss(), "words", True),
}


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("head", HEADS)
def test_losses_train_score_and_predict_as_in_torch(loop, head, weighted, tmp_path):
    width, last, loss, kind, is_doubtful = HEADS[head]
    (X, codes), rng = loop.rows(5), np.random.default_rng(1)
    y = {
        "classes": codes,
        "soft": 0.7 * np.eye(3)[codes] + 0.1,
        "labels": rng.integers(2, size=(60, 3)),
        "words": np.where(codes, "ok", "fraud"),
        "values": rng.normal(size=(60, 3)),
    }[kind]
    model = fw.Torch(nn.Sequential(nn.Linear(5, width), last), loss, partial(optim.SGD, lr=0.05))
    options = {"sample_weight": rng.uniform(0.5, 2, 60) if weighted else None}
    options["task"] = "classification" if kind == "classes" else None
    ours = loop.run(model, X, y, engine="compiled", out=tmp_path, **options)
    theirs = loop.run(model, X, y, engine="framework", **options)
    loop.assert_same_weights(ours.fold_model(0), theirs.fold_model(0))
    pd.testing.assert_frame_equal(ours.history, theirs.history, rtol=1e-4)
    pd.testing.assert_frame_equal(ours.predictions, theirs.predictions, atol=1e-5)
    if kind == "words":
        np.testing.assert_allclose(fw.load(tmp_path).predict_proba(X), theirs.predict_proba(X), atol=1e-5)
    for result in ours, theirs:
        assert ("doubtful-loss" in [finding.code for finding in result.findings]) == is_doubtful


def test_every_obstacle_is_named(loop):
    model = fw.Torch(small().double(), nn.CrossEntropyLoss(ignore_index=0), "adagrad")
    with pytest.raises(fw.InputError, match=r"float64 weights.*; the loss .*; .*Adagrad"):
        loop.run(model, *loop.rows(5), engine="compiled")


def test_a_categorical_loss_on_several_labels_trains_as_in_torch_with_a_finding(loop):
    y = np.random.default_rng(0).integers(2, size=(60, 3)).astype("float32")
    model = fw.Torch(small(), nn.CrossEntropyLoss(), partial(optim.SGD, lr=0.1))
    assert "BCEWithLogitsLoss" in str(loop.assert_agrees(model, loop.rows(5)[0], y, "compiled").findings)
