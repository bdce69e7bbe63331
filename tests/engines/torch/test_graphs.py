"""Modules that are more than chains train on the compiled engine as they do in torch."""

import copy
import random
from functools import partial

import numpy as np
import pytest
import torch
from torch import nn, optim
from torch.nn import functional as F

import foldwise as fw

pytestmark = pytest.mark.usefixtures("guard_pages")

SGD = partial(optim.SGD, lr=0.03, momentum=0.5, weight_decay=0.01)


class Net(nn.Module):
    """`body(self, x)` between a first layer, which gives it a gradient to pass on, and a head."""

    def __init__(self, body, **parts):
        super().__init__()
        self.body, self.gain, self.head = body, nn.Parameter(torch.tensor(1.1)), nn.LazyLinear(3)
        for name, part in parts.items():
            setattr(self, name, part)

    def forward(self, x):
        x = x * self.gain if x.is_floating_point() else x
        return self.head(self.body(self, x).flatten(1))


def weights(*shape):
    return nn.Parameter(torch.randn(*shape) / 2)


def assert_compiles(loop, module, X):
    module.eval()(torch.as_tensor(X))
    model = fw.Torch(module.train(), nn.CrossEntropyLoss(), SGD)
    loop.assert_agrees(model, X, np.arange(60) % 3, "compiled", choice="compiled")


def assigned(x):
    out = x.new_zeros(len(x), 3, 19)
    out[:, 0], out[:, 2, 3:] = x[:, 1].tanh(), 0.5
    out += x[:, :3]
    return out


def unrolled(module, x):
    state = x.new_zeros(len(x), 5), x.new_zeros(len(x), 5)
    for step in x.unbind(1):
        state = module.cell(step, state)
    return module.gru(state[0], state[1])


def frozen(module, x):
    with torch.no_grad():
        features = module.a(x).tanh()
    return features * x


SEQUENCES = {  # Each takes (rows, 5, 19).
    "skip": lambda: Net(lambda m, x: x + m.a(x + m.a(x).relu()).relu(), a=nn.Linear(19, 19)),
    "tied": lambda: Net(lambda m, x: m.a(x).tanh() @ m.a.weight, a=nn.Linear(19, 7)),
    "arithmetic": lambda: Net(lambda m, x: (2 - x * x) / (x.abs() + 1) - 3 / (x**4 + 2) + (-x).exp().log1p()),
    "roots": lambda: Net(
        lambda m, x: (x * x + 1).sqrt() + (x.abs() + 1) ** -0.7 + (x**2 + 1).rsqrt() - x**3 / 9
    ),
    "extremes": lambda: Net(
        lambda m, x: torch.max(x, x.flip(1) / 2) + x.clamp(-0.3, 0.8) - x.minimum(m.w), w=weights(19)
    ),
    "choices": lambda: Net(
        lambda m, x: torch.where((x > 0) & ~(x >= 1), x, x * x).masked_fill(x < -1, 0.5) + x.long()
    ),
    "detached": lambda: Net(lambda m, x: x * x.detach().sigmoid()),
    "without gradient": lambda: Net(frozen, a=nn.Linear(19, 19)),
    "sums": lambda: Net(
        lambda m, x: x.sum(1, keepdim=True) / 9 * x.mean(2, True) + x.mean((1, 2))[:, None, None]
    ),
    "maxima": lambda: Net(
        lambda m, x: torch.cat([x.max(1).values, x.amax(2), x.min(2)[0], x.amin((1, 2))[:, None]], 1)
    ),
    "ties": lambda: Net(
        lambda m, x: torch.cat(
            [(x * 0 + m.w).amax(1), (x * 0 + m.w).max(1)[0], (x * 0 + m.v).amax(2), (x * 0 + m.v).max(2)[0]],
            1,
        ),
        w=nn.Parameter(torch.ones(5, 19)),
        v=nn.Parameter(torch.ones(5, 19)),
    ),
    "moments": lambda: Net(
        lambda m, x: torch.cat([x.std(1), x.var(2, unbiased=False), x.norm(dim=2), x.logsumexp(1)], 1) / 3
    ),
    "normalize": lambda: Net(lambda m, x: F.normalize(x, dim=-1) + x.cumsum(1) / 3),
    "periodic": lambda: Net(lambda m, x: torch.sin(3 * x + m.w) * (x + 40).cos(), w=weights(19)),
    "transposed": lambda: Net(
        lambda m, x: torch.cat([m.a(x), m.b(x)], 2),
        a=nn.ConvTranspose1d(5, 2, 4, 3, 2, 1, dilation=2),
        b=nn.ConvTranspose1d(5, 2, 1, 2, 1, bias=False),
    ),
    "unread direction": lambda: Net(
        lambda m, x: m.r(x)[1][0], r=nn.GRU(19, 3, 2, batch_first=True, bidirectional=True)
    ),
    "first state with a gradient": lambda: Net(
        lambda m, x: m.r(x, torch.ones(1, len(x), 3).requires_grad_().detach())[0],
        r=nn.GRU(19, 3, batch_first=True),
    ),
    "softmax": lambda: Net(lambda m, x: x.softmax(1) + F.log_softmax(x, -1) / 5 + x.softmax(2)),
    "full masks": lambda: Net(lambda m, x: x * (x + (x[..., :1] > 0) * torch.finfo().min).softmax(2)),
    "moves": lambda: Net(
        lambda m, x: torch.stack([x.roll(2, 2), x[:, [3, 0, 0, 1, 4]], x.mT.reshape(x.shape)], 2)[..., ::3]
    ),
    "pads": lambda: Net(lambda m, x: F.pad(x, (2, 1), value=0.5) * F.pad(x, (1, 2), "reflect")),
    "assignment": lambda: Net(lambda m, x: assigned(x)),
    "rows of steps": lambda: Net(
        lambda m, x: m.n(m.a(x.reshape(-1, 19))).view(len(x), -1),
        a=nn.Linear(19, 4, False),
        n=nn.BatchNorm1d(4),
    ),
    "class token": lambda: Net(
        lambda m, x: m.a(torch.cat([m.t.expand(len(x), -1, -1), x], 1) + m.p),
        t=weights(1, 1, 19),
        p=weights(6, 19),
        a=nn.Linear(19, 2),
    ),
    "products": lambda: Net(
        lambda m, x: (
            (x @ x.mT / 19) @ x[..., :17] + torch.einsum("bti,tio->bto", x, m.w) / 3 + (m.m @ x)[..., 2:]
        ),
        w=weights(5, 19, 17),
        m=weights(5, 5),
    ),
    "layer norm": lambda: Net(
        lambda m, x: m.a(x) * m.b(x) + m.c(x),
        a=nn.LayerNorm(19),
        b=nn.LayerNorm((5, 19), bias=False),
        c=nn.RMSNorm(19),
    ),
    "activations": lambda: Net(
        lambda m, x: m.a(x) + F.hardswish(3 * x) / 3 + F.softsign(x) + F.logsigmoid(x) + F.relu6(4 * x) / 4,
        a=nn.PReLU(5),
    ),
    "weight norm": lambda: Net(
        lambda m, x: m.c(m.a(x)),
        a=nn.utils.parametrizations.weight_norm(nn.Linear(19, 7)),
        c=nn.utils.parametrizations.weight_norm(nn.Conv1d(5, 3, 2)),
    ),
    "dilated": lambda: Net(lambda m, x: m.a(x), a=nn.Conv1d(5, 7, 3, padding="same", dilation=3)),
    "lstm": lambda: Net(lambda m, x: m.r(x)[0], r=nn.LSTM(19, 7, 2, batch_first=True, bidirectional=True)),
    "last states": lambda: Net(
        lambda m, x: torch.cat([*m.r(x.transpose(0, 1))[1][0], m.r(x.transpose(0, 1))[1][1][-1]], 1),
        r=nn.LSTM(19, 17, bidirectional=True),
    ),
    "gru": lambda: Net(
        lambda m, x: m.s(x, m.r(x)[1])[0][:, -1],
        r=nn.GRU(19, 33, 2, batch_first=True),
        s=nn.GRU(19, 33, 2, False, True),
    ),
    "rnn": lambda: Net(
        lambda m, x: m.r(m.s(x)[0])[0],
        s=nn.RNN(19, 16, batch_first=True),
        r=nn.RNN(16, 3, 1, "relu", batch_first=True),
    ),
    "cells": lambda: Net(unrolled, cell=nn.LSTMCell(19, 5), gru=nn.GRUCell(5, 5)),
    "attention": lambda: Net(
        lambda m, x: m.a(x[..., :18], x[:, :3], x[:, 2:])[0] + m.a(x[..., 1:], x, x)[1].mean(2, True),
        a=nn.MultiheadAttention(18, 3, kdim=19, vdim=19, batch_first=True),
    ),
    "causal": lambda: Net(
        lambda m, x: (
            F.scaled_dot_product_attention(x, x, x, is_causal=True)
            + F.scaled_dot_product_attention(x, x, x, x[..., :5] > 0)
        )
    ),
    "encoder": lambda: Net(
        lambda m, x: m.e(x, torch.ones(5, 5).triu(3).bool(), (x[..., 0] > 0.5) & (torch.arange(5) > 0)),
        e=nn.TransformerEncoderLayer(19, 1, 21, 0.0, "gelu", batch_first=True, norm_first=True),
    ),
}
IMAGES = {  # Each takes (rows, 6, 7, 9).
    "depthwise": lambda: Net(
        lambda m, x: m.a(x), a=nn.Conv2d(6, 6, (2, 3), (1, 2), (1, 3), (2, 2), groups=6)
    ),
    "grouped": lambda: Net(
        lambda m, x: m.b(m.a(x)), a=nn.Conv2d(6, 42, 3, groups=6), b=nn.Conv2d(42, 4, 2, dilation=2, groups=2)
    ),
    "residual": lambda: Net(
        lambda m, x: F.max_pool2d(x, 2) + F.avg_pool2d(F.relu(x + m.n(m.a(x)), True), 2),
        a=nn.Conv2d(6, 6, 3, 1, 1, bias=False),
        n=nn.BatchNorm2d(6),
    ),
    "two paths": lambda: Net(
        lambda m, x: m.n(torch.cat([m.a(x), m.b(x), x], 1).relu()) / 3,
        a=nn.Conv2d(6, 3, 1),
        b=nn.Conv2d(6, 17, 3, padding=1),
        n=nn.GroupNorm(2, 26),
    ),
    "gate": lambda: Net(
        lambda m, x: x * m.a(F.adaptive_avg_pool2d(x, 1)).sigmoid() + m.n(x),
        a=nn.Conv2d(6, 6, 1),
        n=nn.InstanceNorm2d(6, affine=True),
    ),
    "decoder": lambda: Net(
        lambda m, x: (
            m.a(x) * F.interpolate(x[:, :2], (14, 9), mode="bilinear", align_corners=True)
            + F.interpolate(x[:, 4:], scale_factor=(2, 1), mode="bicubic")
        ),
        a=nn.ConvTranspose2d(6, 2, (3, 5), (2, 1), (1, 2), (1, 0)),
    ),
    "adaptive": lambda: Net(lambda m, x: F.adaptive_avg_pool2d(x, (3, 4)) + F.adaptive_max_pool2d(x, (3, 4))),
    "pools": lambda: Net(
        lambda m, x: (
            F.max_pool2d(x, 2, ceil_mode=True) + F.avg_pool2d(x, 3, 2, 1) + F.avg_pool2d(x, 2, ceil_mode=True)
        )
    ),
}


@pytest.mark.parametrize("name", SEQUENCES | IMAGES)
def test_each_kind_of_operation(loop, name):
    X, _ = loop.rows(5, 19) if name in SEQUENCES else loop.rows(6, 7, 9)
    assert_compiles(loop, (SEQUENCES | IMAGES)[name](), X)


def last_word(module, tokens):
    states = module.r(module.e(tokens))[0]
    return states[torch.arange(len(tokens)), (tokens != 0).sum(1) - 1] + module.e.weight[tokens[:, 0]]


def test_words_with_padding(loop):
    tokens = np.random.default_rng(0).integers(1, 9, (60, 6)) * (np.arange(6) <= np.arange(60)[:, None] % 6)
    module = Net(last_word, e=nn.Embedding(9, 17, padding_idx=0), r=nn.GRU(17, 17, batch_first=True))
    assert_compiles(loop, module, tokens)


def test_bags_of_words(loop):
    tokens = np.random.default_rng(0).integers(1, 9, (60, 5)) * (np.arange(5) < np.arange(60)[:, None] % 6)
    bags = {"a": nn.EmbeddingBag(9, 4, padding_idx=0), "b": nn.EmbeddingBag(9, 4, mode="sum")}
    assert_compiles(loop, Net(lambda m, x: m.a(x) + m.b(x), **bags), tokens)


class Showing(nn.Module):
    def __init__(self, reads=lambda module: 0):
        super().__init__()
        self.head, self.shown, self.reads = nn.Linear(4, 3), None, reads

    def forward(self, x):
        y = self.head(x) + self.reads(self)
        self.shown, self.logits = y.detach().mean(), y
        return y


@pytest.mark.parametrize(
    ("reads", "engine"),
    [
        (lambda module: 0, "compiled"),
        (lambda module: 0 if module.shown is None else module.shown, "torch"),
        (lambda module: vars(module)["".join("show") + "n"] or 0, "torch"),
    ],
)
def test_an_attribute_may_be_stored_if_nothing_reads_it(loop, reads, engine):
    model = fw.Torch(Showing(reads), nn.CrossEntropyLoss(), SGD)
    if engine == "compiled":
        loop.assert_agrees(model, *loop.rows(4), engine)
    else:
        with pytest.raises(fw.InputError, match="can reach"):
            loop.run(model, *loop.rows(4), engine="compiled")


class RandomGraph(nn.Module):
    """Each step reads one or two earlier values of (rows, 4, width), so that many fan out."""

    def __init__(self, rng, width):
        super().__init__()
        makers = [
            lambda: nn.Linear(width, width),
            lambda: nn.LayerNorm(width, 0.1),
            lambda: nn.Conv1d(
                4, 4, 3, padding="same", groups=rng.choice([1, 2, 4]), dilation=rng.choice([1, 2])
            ),
            lambda: nn.BatchNorm1d(4, 0.1),
            lambda: nn.MaxPool1d(3, 1, 1),
            lambda: nn.Softmax(rng.choice([1, 2])),
            lambda: rng.choice([nn.GRU, nn.LSTM, nn.RNN])(width, width, batch_first=True),
            nn.ReLU,
            nn.ReLU,
            nn.Sigmoid,
        ]
        self.parts = nn.ModuleList([nn.Linear(width, width), *(rng.choice(makers)() for _ in range(6))])
        self.plan = [(0, 0, 0, 0)]
        self.plan += [
            (rng.randrange(7), rng.randint(1, i), rng.randint(0, i), rng.randrange(7)) for i in range(1, 12)
        ]
        self.head = nn.Linear(12 * width, 3)

    def forward(self, x):
        values = [x]
        for part, first, second, join in self.plan:
            a, b = self.parts[part](values[first]), values[second]
            a = a[0] if isinstance(a, tuple) else a
            if join == 1:
                a = (a + b) / 2
            elif join == 2:
                a = a * b.mean(1, keepdim=True).tanh()
            elif join == 3:
                a = torch.cat([a[..., 1:], b[..., :1]], -1)
            elif join == 4:
                a = (a @ b.mT).softmax(-1) @ b
            values.append(a)
        return self.head(torch.cat(values[-3:], 1).flatten(1))


@pytest.mark.parametrize("seed", range(24))
def test_random_graphs(loop, seed):
    width = (3, 16, 21, 35)[seed % 4]
    assert_compiles(loop, RandomGraph(random.Random(seed), width), loop.rows(4, width)[0])


class Wide(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.head = nn.Embedding(7, 3), nn.Linear(8, 3)
        self.register_buffer("order", torch.randperm(5))
        self.register_buffer("shift", torch.randn(5), persistent=False)

    def forward(self, numbers, code):
        return self.head(torch.cat([numbers[:, self.order] + self.shift, self.table(code)], 1))


def test_several_inputs_are_stored_without_pickles_and_come_back(loop, tmp_path):
    numbers, y = loop.rows(5)
    X = {"code": np.arange(60) % 7, "numbers": numbers}
    result = fw.cross_validate(Wide, X, y, cv=2, epochs=2, engine="compiled", out=tmp_path)
    stored = fw.load(tmp_path)
    np.testing.assert_array_equal(stored.predict_proba(X), result.predict_proba(X))
    tensors = {name: torch.tensor(part) for name, part in X.items()}
    theirs = [result.fold_model(fit)(**tensors).softmax(1).detach().numpy() for fit in (0, 1)]
    np.testing.assert_allclose(result.predict_proba(X), np.mean(theirs, 0), atol=1e-6)
    with pytest.raises(fw.InputError, match="outside the model's embedding table"):
        result.predict(X | {"code": X["code"] + 1})


class Noisy(nn.Module):
    def forward(self, x):
        return x + 3 * torch.randn_like(x) if self.training else x


@pytest.mark.parametrize(
    "drop", [nn.Dropout1d(0.4), nn.Dropout(0.4), nn.Dropout2d(0.4), nn.AlphaDropout(0.4), Noisy()]
)
@pytest.mark.filterwarnings("ignore:dropout2d")
def test_dropout_has_torchs_rate_and_pattern(drop):
    """With no learning, the training loss is the mean square of what dropout makes of ones."""
    module = Net(lambda m, x: m.drop(x).mean(2), drop=drop)
    module.head = nn.Linear(1, 1)
    X, y = (
        np.ones((4000, 1, 8), "f4") + np.arange(4000, dtype="f4")[:, None, None] / 1e6,
        np.arange(4000) / 1e6,
    )
    with torch.no_grad():
        module.head.weight.fill_(1), module.head.bias.zero_()
        expected = copy.deepcopy(module)(torch.tensor(X)).square().mean().item()
    model = fw.Torch(module, nn.MSELoss(), partial(optim.SGD, lr=1e-12))
    options = {"cv": 2, "epochs": 2, "engine": "compiled", "pretrained": True, "task": "regression"}
    result = fw.cross_validate(model, X, y, **options)
    assert result.history["loss"].mean() == pytest.approx(expected, rel=0.05)


@pytest.mark.parametrize(
    ("width", "choice", "engine"),
    [(8, "auto", "compiled"), (600, "auto", "torch"), (600, "compiled", "compiled")],
)
def test_a_large_network_is_left_to_a_gpu(loop, monkeypatch, width, choice, engine):
    monkeypatch.setattr(
        "foldwise.engines.torch.translation.model.choose_device", lambda _: torch.device("cuda")
    )
    module = nn.Sequential(nn.Linear(5, width), nn.Linear(width, width), nn.Linear(width, 3))
    result = loop.run(module, *loop.rows(5), device=None, engine=choice, epochs=1, batch_size=1000)
    assert result.engine == engine
