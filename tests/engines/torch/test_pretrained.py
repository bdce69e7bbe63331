"""A model that has learned the rows is refused, whatever is put around it."""

import copy

import numpy as np
import pytest
import torch
from torch import nn

import foldwise as fw

X = np.random.default_rng(0).normal(size=(200, 30)).astype("float32")
Y = np.arange(200) % 2


def new():
    return nn.Sequential(nn.Linear(30, 64), nn.ReLU(), nn.Linear(64, 2))


@pytest.fixture(scope="module")
def trained():
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        optimizer = torch.optim.Adam((module := new()).parameters(), 0.01)
    for _ in range(60):
        nn.functional.cross_entropy(module(torch.tensor(X)), torch.tensor(Y)).backward()
        optimizer.step()
        optimizer.zero_grad()
    return module


class Tempered(nn.Module):
    def __init__(self, module):
        super().__init__()
        self.module, self.scale = module.requires_grad_(False), nn.Parameter(torch.zeros(1))

    def forward(self, x):
        return self.module(x) * self.scale


def with_frozen_end(module):
    module[2].requires_grad_(False)
    return module


WRAPPERS = [
    Tempered,
    with_frozen_end,
    lambda module: nn.Sequential(module, nn.Linear(2, 2)),
    lambda module: lambda: nn.Sequential(module.requires_grad_(False), nn.Linear(2, 8), nn.Linear(8, 2)),
]


@pytest.mark.parametrize("wrap", WRAPPERS)
def test_only_the_trained_one_is_refused(trained, wrap):
    options = {"cv": 2, "epochs": 1, "n_jobs": 1}
    fw.cross_validate(wrap(new()), X, Y, **options)
    with pytest.raises(fw.InputError, match="pretrained=True"):
        fw.cross_validate(wrap(copy.deepcopy(trained)), X, Y, **options)
