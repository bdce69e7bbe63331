"""Schedulers, groups, clipping and losses on the compiled engine, against torch."""

from functools import partial

import numpy as np
import pytest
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
