"""A frozen beginning runs once, and changes nothing about the result."""

import cloudpickle
import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

import foldwise as fw


def frozen(*parts):
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(5, 8), *parts, nn.LayerNorm(8)).requires_grad_(False)


def is_cached(result):
    return "the frozen part ran once for all fits" in result.run.metadata.model_info.notes


@pytest.fixture
def against_uncached(loop):
    def run(model, X, y):
        result, whole = loop.run(model, X, y), loop.run(model, X, y, engine="framework")
        assert not is_cached(whole)
        np.testing.assert_allclose(result.history, whole.history, rtol=1e-4)
        np.testing.assert_allclose(result.predict_proba(X), whole.predict_proba(X), atol=1e-5)
        loop.assert_same_weights(result.fold_model(0), whole.fold_model(0))
        return result

    return run


class Wrapper(nn.Module):
    def __init__(self, finish):
        super().__init__()
        self.body, self.hidden, self.out, self.finish = frozen(), nn.Linear(8, 8), nn.Linear(8, 3), finish

    def forward(self, x):
        features = self.body(2 * x + 1).flip(1)
        return self.out(self.finish(self.hidden(features), features))


def in_torch(module):
    """The engines draw different masks for dropout, and this optimiser is torch's alone."""
    return fw.Torch(module, optimizer="adagrad")


def with_instances():
    module = nn.Sequential(frozen(), nn.Linear(8, 3))
    optimizer = torch.optim.SGD(module.parameters(), 0.1, momentum=0.9)
    return fw.Torch(module, optimizer=optimizer, scheduler=torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.5))


def by_name(module):
    groups = [{"params": module.hidden.parameters()}, {"params": module.out.parameters(), "lr": 0.01}]
    return torch.optim.Adagrad(groups, 0.1)


def only_the_head_in_the_optimiser():
    module = nn.Sequential(frozen().requires_grad_(), nn.Linear(8, 3))
    return fw.Torch(module, optimizer=torch.optim.Adam(module[1].parameters()))


def new_head_on_one_body():
    body = frozen()
    return lambda n_outputs: nn.Sequential(body, nn.Linear(8, n_outputs))


@pytest.mark.parametrize(
    ("make", "engine"),
    [
        (lambda: nn.Sequential(frozen(nn.BatchNorm1d(8), nn.Dropout()).eval(), nn.Linear(8, 3)), "compiled"),
        (lambda: nn.Sequential(frozen(), nn.Linear(8, 3), nn.PReLU()), "compiled"),
        (lambda: Wrapper(lambda hidden, features: F.relu(hidden)), "compiled"),
        (with_instances, "compiled"),
        (lambda: fw.Torch(Wrapper(lambda hidden, features: hidden), optimizer=by_name), "torch"),
        (only_the_head_in_the_optimiser, "compiled"),
        (new_head_on_one_body, "compiled"),
    ],
)
def test_cached_equals_uncached(loop, against_uncached, make, engine):
    result = against_uncached(make(), *loop.rows(5))
    assert is_cached(result)
    assert result.engine == engine


@pytest.mark.parametrize("changing", [nn.Dropout, lambda: nn.BatchNorm1d(8)])
def test_the_cut_comes_before_a_part_that_still_changes(loop, against_uncached, changing):
    result = against_uncached(in_torch(nn.Sequential(frozen(changing()), nn.Linear(8, 3))), *loop.rows(5))
    assert result.run.metadata.model_info.model.startswith("48 weights of Sequential, frozen")


class Centred(nn.Module):
    def forward(self, x):
        return x - x.mean(0)


@pytest.mark.parametrize(
    "make",
    [
        lambda: in_torch(nn.Sequential(nn.Dropout(), frozen(), nn.Linear(8, 3))),
        lambda: nn.Sequential(nn.BatchNorm1d(5).requires_grad_(False), frozen(), nn.Linear(8, 3)),
        lambda: nn.Sequential(frozen(Centred()), nn.Linear(8, 3)),
        lambda: nn.Sequential(frozen(), nn.Linear(8, 5), frozen(nn.Dropout()).eval(), nn.Linear(8, 3)),
        lambda: Wrapper(lambda hidden, features: hidden + features),
        lambda: lambda: nn.Sequential(nn.Linear(5, 8).requires_grad_(False), nn.Linear(8, 3)),
    ],
)
def test_what_is_never_cached(loop, against_uncached, make):
    assert not is_cached(against_uncached(make(), *loop.rows(5)))


def test_a_transformers_vision_model(loop, against_uncached):
    import transformers

    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}
    config = transformers.ViTConfig(
        image_size=8, patch_size=4, num_labels=3, hidden_dropout_prob=0.1, **sizes
    )
    model = transformers.ViTForImageClassification(config)
    model.vit.requires_grad_(False).eval()
    X, y = loop.rows(3, 8, 8)
    result = against_uncached(model, X, y)
    assert (is_cached(result), result.engine) == (True, "compiled")
    restored = cloudpickle.loads(cloudpickle.dumps(result))
    np.testing.assert_array_equal(restored.predict_proba(X), result.predict_proba(X))
