"""Stacked fits against separate ones, in float64: on the CPU, and on a GPU if there is one."""

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

import foldwise as fw
from foldwise.engines.torch import engine, stacking

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=needs_gpu)])
def both_ways(request, monkeypatch):
    """Trains the fits one at a time and stacked. Returns the stacked result and the sizes of its stacks."""
    sizes, train_stack = [], engine.train_stack

    def counted(leader, members, *rest):
        trained = train_stack(leader, members, *rest)
        sizes.append(len(members))
        return trained

    def run(model, X, y, **options):
        options = {"cv": 4, "epochs": 3, "batch_size": 16, "n_jobs": 1, "device": request.param} | options
        results = []
        for room in 0, 10**9:
            monkeypatch.setattr(stacking, "free_bytes", lambda device, room=room: room)
            results.append(fw.cross_validate(model, X, y, engine="framework", **options))
        for table in "history", "predictions":
            separate, stacked = (getattr(result, table) for result in results)
            pd.testing.assert_frame_equal(separate, stacked, rtol=1e-7, atol=1e-9)
        np.testing.assert_allclose(results[0].predict(X), results[1].predict(X), rtol=1e-7)
        return results[1], sizes

    monkeypatch.setattr(engine, "train_stack", counted)
    return run


def dense(input_shape, n_outputs):
    layers = nn.Linear(input_shape[0], 8, bias=False), nn.BatchNorm1d(8), nn.Tanh(), nn.Linear(8, n_outputs)
    return nn.Sequential(*layers).double()


def test_unequal_folds_stop_early_each_in_its_own_epoch(both_ways, blobs):
    model = fw.Torch(dense, optimizer=lambda parameters: torch.optim.AdamW(parameters, 0.2))
    result, sizes = both_ways(model, *blobs, epochs=12, patience=2, class_weight="balanced", batch_size=20)
    assert sizes == [4]
    assert len({len(train) for train, _ in result.folds}) > 1
    assert result.history.groupby("fold").size().nunique() > 1


def test_each_fit_of_a_stack_is_clipped_by_its_own_norm(both_ways, blobs):
    _, sizes = both_ways(fw.Torch(dense, optimizer="sgd", clip_norm=0.3, clip_value=0.1), *blobs)
    assert sizes == [4]


def test_fits_with_other_numbers_of_steps_form_other_stacks(both_ways, slope):
    X, y = slope
    folds = [(np.arange(rows), np.arange(rows, rows + 20 + rows % 7)) for rows in (33, 60, 30, 55, 100)]
    model = fw.Torch(
        dense,
        nn.HuberLoss(reduction="sum"),
        lambda parameters: torch.optim.SGD(parameters, 0.01, momentum=0.9),
        lambda optimizer, total_steps: torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.01, total_steps),
        "batch",
    )
    _, sizes = both_ways(model, X, (y - 1000) / 100, cv=folds, sample_weight=1 + np.arange(150) % 3)
    assert sizes == [2, 2]


def test_convolutions(both_ways):
    rng = np.random.default_rng(0)
    layers = nn.Conv2d(2, 3, 3, bias=False), nn.BatchNorm2d(3), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten()
    model = nn.Sequential(*layers, nn.Linear(12, 1), nn.Sigmoid()).double()
    assert both_ways(model, rng.normal(size=(70, 2, 6, 6)), np.arange(70) % 2)[1] == [4]


def test_each_fit_keeps_its_own_preprocessing(both_ways, blobs):
    X, y = blobs
    frame = pd.DataFrame(X).assign(colour=np.random.default_rng(0).choice(["red", "blue"], len(y)))
    assert both_ways(dense, frame, y, cv=3)[1] == [3]


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm, self.out = nn.LSTM(1, 3, batch_first=True), nn.Linear(3, 3)

    def forward(self, x):
        return self.out(self.lstm(x[..., None])[0][:, -1])


class Projected(nn.Linear):
    def __init__(self):
        super().__init__(5, 3)
        self.projection = torch.randn(5, 5).double()

    def forward(self, x):
        return super().forward(x @ self.projection.to(x.device))


@pytest.mark.parametrize("kind", [Recurrent, Projected])
def test_what_cannot_be_stacked_trains_one_by_one(both_ways, blobs, kind):
    assert both_ways(lambda: kind().double(), *blobs, cv=2, epochs=1)[1] == []


def test_a_stack_that_runs_out_of_memory_is_halved(both_ways, blobs, monkeypatch):
    train_stack = engine.train_stack

    def cramped(leader, members, *rest):
        if len(members) > 2:
            raise torch.OutOfMemoryError
        return train_stack(leader, members, *rest)

    monkeypatch.setattr(engine, "train_stack", cramped)
    assert both_ways(dense, *blobs, batch_size=20)[1] == [2, 2]


class Waiting(nn.Linear):
    def forward(self, x):
        return super().forward(x * torch.tensor([2.0]).to(x))


def test_a_module_that_waits_for_the_device(both_ways, blobs):
    assert both_ways(Waiting(5, 3).double(), *blobs, cv=3)[1] == [3]


@needs_gpu
def test_a_gpu_is_used_unasked_and_its_generator_is_left_alone(blobs):
    def model():
        return nn.Sequential(nn.Linear(5, 64), nn.PReLU(), nn.Dropout(0.3), nn.Linear(64, 3))

    state = torch.cuda.get_rng_state()
    first, second = (fw.cross_validate(model, *blobs, cv=3, epochs=20, batch_size=16) for _ in range(2))
    assert torch.equal(state, torch.cuda.get_rng_state())
    assert "cuda" in repr(first) and "stacked" in repr(first)
    assert first.summary.loc["accuracy", "estimate"] > 0.85
    pd.testing.assert_frame_equal(first.predictions, second.predictions)


@needs_gpu
def test_a_frozen_body_runs_on_the_gpu(blobs):
    body = nn.Sequential(nn.Linear(5, 16), nn.LayerNorm(16)).requires_grad_(False)
    model = nn.Sequential(body, nn.Dropout(0.0), nn.Linear(16, 3))
    options = {"cv": 3, "epochs": 3, "shuffle": False}
    cached = fw.cross_validate(model, *blobs, **options)
    whole = fw.cross_validate(model, *blobs, **options, engine="framework", device="cuda")
    assert (cached.engine, whole.engine) == ("compiled", "torch")
    np.testing.assert_allclose(cached.predict_proba(blobs[0]), whole.predict_proba(blobs[0]), atol=1e-4)
