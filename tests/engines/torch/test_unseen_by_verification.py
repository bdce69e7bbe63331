"""What a step on a few rows cannot show: other batch sizes, rare values, and a module that is built again."""

import math
import random

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

import foldwise as fw

from .test_graphs import SGD, Net, assert_compiles, weights


def in_chunks(module, x):
    return torch.cat([module.n(chunk) for chunk in x.chunk(math.ceil(len(x) / 21))])


def unless_alone(module, x):
    return module.n(x) if len(x) > 1 else x


@pytest.mark.parametrize(
    ("body", "norm", "batch_size"),
    [
        (unless_alone, nn.LayerNorm, 6),
        (unless_alone, nn.BatchNorm1d, 1),
        (lambda m, x: x * (2 if len(x) > 1 else 1), nn.Identity, 6),
        (in_chunks, nn.BatchNorm1d, 21),
        (lambda m, x: x * (1 + len(x) // 20), nn.Identity, 20),
        (lambda m, x: x * torch.tensor(1 + len(x) // 20), nn.Identity, 20),
    ],
)
def test_a_path_that_only_an_odd_batch_takes(loop, body, norm, batch_size):
    result = loop.run(Net(body, n=norm(4)), *loop.rows(4), batch_size=batch_size)
    assert result.engine == "torch" and "size of the batch" in " ".join(str(result).split())


def test_whole_numbers_that_floats_cannot_tell_apart(loop):
    X = 2**30 + np.c_[np.zeros(60, int), np.arange(60) % 2 * 1000]
    X[1, 1] = 2**30 + 1
    module = Net(lambda m, x: m.e((x[:, 0] == x[:, 1]).long()), e=nn.Embedding(2, 3))
    assert "too large for float32" in " ".join(str(loop.run(module, X, np.arange(60) % 3)).split())


def test_a_rare_negative_index_counts_from_the_end(loop):
    X = np.arange(60)[:, None] % 5
    X[[1, 50]] = -2
    assert_compiles(loop, Net(lambda m, x: m.t[x] * m.s[x][..., None], t=weights(5, 3), s=weights(5)), X)


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
@pytest.mark.parametrize(
    ("steps", "padded", "engine"),
    [(1, np.arange(0, 60, 2), "compiled"), (5, np.arange(0, 60, 2), "torch"), (5, [1, 50], "torch")],
)
def test_an_encoder_that_zeroes_padded_steps_only_to_predict(loop, steps, padded, engine):
    X = np.random.default_rng(0).integers(1, 9, (60, 5))
    X[padded, 3:] = 0
    module = Net(
        lambda m, x: m.a(m.e(x), src_key_padding_mask=x == 0)[:, :steps],
        e=nn.Embedding(9, 4),
        a=nn.TransformerEncoder(nn.TransformerEncoderLayer(4, 2, 5, 0.0, batch_first=True), 2),
    )
    if engine == "compiled":
        assert_compiles(loop, module, X)
    else:
        assert loop.run(module, X, np.arange(60) % 3).engine == "torch"


class Drawn(nn.Module):
    """Its constants differ each time that it is built."""

    def __init__(self):
        super().__init__()
        self.head, self.order = nn.Linear(6, 3), random.sample(range(6), 6)
        self.shift = torch.from_numpy(np.random.default_rng().random(6, "f4"))
        self.scale = np.random.default_rng().random(6)

    def forward(self, x):
        return self.head(x[:, self.order] * x.new_tensor(self.scale) / np.sqrt(2) + self.shift)


def test_constants_that_a_fit_drew_come_back(loop, tmp_path):
    X, y = loop.rows(6)
    fw.cross_validate(fw.Torch(Drawn), X, y, cv=2, epochs=2, engine="compiled", out=tmp_path)
    result = fw.cross_validate(Drawn, X, y, cv=2, epochs=2, engine="compiled")
    theirs = [result.fold_model(fit)(torch.tensor(X)).softmax(1).detach().numpy() for fit in (0, 1)]
    np.testing.assert_allclose(result.predict_proba(X), np.mean(theirs, 0), atol=1e-6)
    assert fw.load(tmp_path).predict_proba(X).shape == (60, 3)


@pytest.mark.parametrize(
    "body",
    [
        lambda m, x: x * m.count.add_(0.01),
        lambda m, x: x * (np.random.default_rng().random() < 0.999),
    ],
)
def test_a_plain_tensor_or_numpy_that_varies_stays_in_torch(loop, body):
    assert loop.run(Net(body, count=torch.ones(1)), *loop.rows(4)).engine == "torch"


def from_zeros(module, x):
    state = torch.zeros(len(x), 2)
    for step in x.unbind(1):
        state = (module.a(step) + module.b(state)).tanh()
    return state


BODIES = {  # Each takes (rows, 3, 2), whose sizes are those of the traced batches.
    "state of zeros": lambda: Net(from_zeros, a=nn.Linear(2, 2), b=nn.Linear(2, 2)),
    "positions": lambda: Net(lambda m, x: x * m.e(torch.arange(3).expand(len(x), 3)), e=nn.Embedding(3, 2)),
    "learned query": lambda: Net(
        lambda m, x: m.a(m.q.expand(len(x), 2, 2), x, x)[0],
        q=weights(1, 2),
        a=nn.MultiheadAttention(2, 1, batch_first=True),
    ),
    "distances": lambda: Net(
        lambda m, x: F.cosine_similarity(x, m.w, dim=2) + F.pairwise_distance(x, m.w), w=weights(3, 2)
    ),
    "contractions": lambda: Net(
        lambda m, x: torch.addmm(m.b(x[:, 0], x[:, 1]), torch.tensordot(x, m.t, ([2, 1], [0, 1])), m.w),
        b=nn.Bilinear(2, 2, 3),
        t=weights(2, 3, 2),
        w=weights(2, 3),
    ),
    "resampled": lambda: Net(lambda m, x: F.celu(F.interpolate(x.softmax(axis=1).cosh() - 1.1, 5), 0.5)),
}


@pytest.mark.parametrize("name", BODIES)
def test_more_kinds_of_operation(loop, name):
    assert_compiles(loop, BODIES[name](), loop.rows(3, 2)[0])


def indexed_loss(outputs, y):
    logs, smoothed = outputs.log_softmax(1), torch.full_like(outputs, 0.1).scatter_(1, y[:, None], 0.8)
    return -(logs[range(len(y)), y] * torch.tensor([0.2, 0.5, 1])[y] + (smoothed * logs).sum(1)).mean()


def test_a_loss_that_indexes_by_its_targets(loop):
    loop.assert_agrees(fw.Torch(nn.Linear(4, 3), indexed_loss, SGD), *loop.rows(4), "compiled")


RARE_VALUES = {  # Each takes whole numbers, which are 0 or 41 only in rows that are not compared.
    "quotient": lambda m, x: m.e((x.float() / 41).long()) + m.e(x),
    "infinite mask": lambda m, x: m.e(x).masked_fill(x[..., None] == 0, -math.inf).logsumexp(1),
    "large mask": lambda m, x: m.e(x).masked_fill(x[..., None] == 0, -1e9).logsumexp(1),
    "running sum": lambda m, x: m.e(x).masked_fill(x[..., None] == 0, -math.inf).cumsum(1).exp(),
    "all masked": lambda m, x: m.e(x).masked_fill(x[..., None] == 0, -math.inf).softmax(2).nan_to_num(0.5),
    "at a bound": lambda m, x: m.e(x).clamp(min=m.e(torch.zeros_like(x)).detach()),
}


@pytest.mark.parametrize("name", RARE_VALUES)
def test_rare_values(loop, name):
    X = np.random.default_rng(0).integers(1, 9, (60, 3))
    X[[1, 3, 50], 1:] = 0, 41
    assert_compiles(loop, Net(RARE_VALUES[name], e=nn.Embedding(42, 2)), X)


@pytest.mark.parametrize("need_weights", [False, True])
def test_attention_whose_keys_are_all_padding(loop, need_weights):
    X = np.random.default_rng(0).integers(1, 9, (60, 3))
    X[1] = 0
    module = Net(
        lambda m, x: m.a(*[m.e(x)] * 3, x == 0, need_weights)[0],
        e=nn.Embedding(9, 2),
        a=nn.MultiheadAttention(2, 1, batch_first=True),
    )
    if not need_weights:
        return assert_compiles(loop, module, X)
    for engine in "compiled", "framework":
        with pytest.raises(fw.DivergenceError):
            loop.run(module, X, np.arange(60) % 3, engine=engine)


def test_a_loss_on_saturated_probabilities(loop):
    X, y = loop.rows(1)[0], np.arange(60, dtype="f4")[:, None] % 2
    X[[1, 3, 4, 6], 0] = -35, -200, 40, 200
    module = nn.Sequential(nn.Linear(1, 1), nn.Sigmoid())
    nn.init.ones_(module[0].weight)
    loop.assert_agrees(fw.Torch(module, lambda p, y: F.binary_cross_entropy(p, y), SGD), X, y, "compiled")


def test_a_weight_that_only_scales_noise_is_trained(loop):
    def sampled(module, x):
        return x + module.spread * torch.randn_like(x) if module.training else x

    X = loop.rows(3)[0]
    model = fw.Torch(Net(sampled, spread=nn.Parameter(torch.ones(3))), nn.MSELoss(), SGD)
    for engine in "compiled", "framework":
        assert loop.run(model, X, 2 * X, engine=engine, epochs=40).fold_model(0).spread.abs().max() < 0.3
