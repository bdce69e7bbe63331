"""The compiled engine trains what torch would have trained, or steps aside."""

import itertools
import random
import subprocess
import sys
from functools import partial

import numpy as np
import pytest
import torch
from torch import nn, optim
from torch.nn import functional as F
from torch.optim import lr_scheduler as schedulers

import foldwise as fw
from foldwise.engines.torch.translation.layers import LAYERS
from foldwise.engines.torch.translation.replay import HANDLERS

ACTIVATIONS = [
    *(nn.ReLU, nn.Tanh, nn.Sigmoid, nn.SELU, nn.SiLU, nn.Mish, nn.GELU, nn.Softplus, nn.Identity),
    *(partial(nn.ReLU, True), partial(nn.LeakyReLU, 0.2), partial(nn.ELU, 0.7), partial(nn.GELU, "tanh")),
]
SGD = partial(optim.SGD, lr=0.05)
OPTIMIZERS = [
    SGD,
    partial(SGD, momentum=0.9, weight_decay=0.05),
    partial(SGD, momentum=0.8, nesterov=True),
    partial(optim.Adam, lr=0.003),
    partial(optim.Adam, lr=0.003, betas=(0.7, 0.9), eps=1e-3, weight_decay=0.1),
    partial(optim.Adam, lr=0.003, weight_decay=0.5, decoupled_weight_decay=True),
    partial(optim.AdamW, lr=0.003, weight_decay=0.5),
    partial(optim.RMSprop, lr=0.001),
    partial(optim.RMSprop, lr=0.001, alpha=0.8, eps=1e-3, momentum=0.5, weight_decay=0.1),
]


def random_dense(rng):
    """A bias just before BatchNorm has only rounding for a gradient, so there is none."""
    parts = []
    for _ in range(rng.randint(0, 2)):
        normalises, width = rng.random() < 0.4, rng.randint(2, 20)
        parts.append(nn.LazyLinear(width, bias=not normalises and rng.random() < 0.8))
        if normalises:
            parts.append(nn.BatchNorm1d(width, 1e-2, rng.choice([0.1, 0.4]), affine=rng.random() < 0.7))
        parts += [rng.choice(ACTIVATIONS)(), nn.Dropout(0.0)]
    return [*parts, nn.LazyLinear(3)]


def random_convolutions(rng, axes):
    def kind(name):
        return getattr(nn, f"{name}{axes}d")

    parts = []
    for _ in range(rng.randint(1, 2)):
        normalises, channels = rng.random() < 0.4, rng.randint(1, 5)
        options = rng.choice([{"padding": "same"}, {"padding": "valid"}, {"padding": 2, "stride": 2}])
        size = tuple(rng.randint(1, 3) for _ in range(axes))
        parts.append(kind("LazyConv")(channels, size, bias=not normalises, **options))
        parts += [kind("BatchNorm")(channels)] * normalises + [rng.choice(ACTIVATIONS)()]
        pools = kind("MaxPool")(2), kind("MaxPool")(3, 2, 1), kind("AvgPool")(2, 1), nn.Identity()
        parts.append(rng.choice([*pools, kind("AvgPool")(3, 2, 1, count_include_pad=False)]))
    return [
        *parts,
        rng.choice([kind("AdaptiveAvgPool")(1), kind("AdaptiveMaxPool")(1), *[nn.Identity()] * 3]),
    ]


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("seed", range(54))
def test_random_architectures_with_every_optimiser(loop, seed):
    rng, axes = random.Random(seed), seed // len(OPTIMIZERS) % 3
    X, y = loop.rows(*[(7,), (3, 15), (2, 14, 13)][axes])
    body = [*random_convolutions(rng, axes), nn.Flatten()] if axes else []
    module = nn.Sequential(*body, *random_dense(rng))
    module.eval()(torch.tensor(X))
    # A shift that BatchNorm cancels further on has only rounding for a gradient, which Adam magnifies.
    optimizer = OPTIMIZERS[seed % len(OPTIMIZERS)]
    if optimizer.func is not optim.SGD and any("BatchNorm" in type(part).__name__ for part in module):
        optimizer = partial(optimizer, eps=1e-3)
    loop.assert_agrees(fw.Torch(module, nn.CrossEntropyLoss(), optimizer), X, y, "compiled")


def small(outputs=3, *ending):
    return nn.Sequential(nn.Linear(5, 6), nn.Tanh(), nn.Linear(6, outputs), *ending)


LOSSES = {
    "smoothed": (nn.CrossEntropyLoss(label_smoothing=0.2), 3, (), "classes"),
    "log-probabilities": (nn.NLLLoss(), 3, [nn.LogSoftmax(1)], "classes"),
    "one logit": (nn.BCEWithLogitsLoss(), 1, (), "labels"),
    "one sigmoid": (nn.BCELoss(), 1, [nn.Sigmoid()], "labels"),
    "labels": (nn.BCEWithLogitsLoss(), 4, (), "labels"),
    "squared": (nn.MSELoss(), 2, [nn.Sigmoid()], "values"),
    "absolute": (nn.L1Loss(), 1, (), "values"),
    "huber": (nn.HuberLoss(delta=0.4), 2, (), "values"),
    "smooth": (nn.SmoothL1Loss(beta=0.4), 2, (), "values"),
}


@pytest.mark.parametrize("engine", ["compiled", "torch"])
@pytest.mark.parametrize("name", LOSSES)
def test_losses(loop, name, engine):
    (X, y), (loss, width, ending, kind) = loop.rows(5), LOSSES[name]
    y = {"classes": y, "labels": (X[:, :width] > 0).astype("float32"), "values": X[:, :width] ** 2}[kind]
    model, choice = fw.Torch(small(width, *ending), loss, SGD), {"torch": "framework"}.get(engine, engine)
    loop.assert_agrees(model, X, y, engine, choice=choice)
    if name not in ("smoothed", "huber", "smooth"):
        loop.assert_agrees(model, X, y, engine, np.arange(60.0) % 4, choice=choice)


def warm_up_then_decay(optimizer):
    phases = [schedulers.LinearLR(optimizer, 0.1, total_iters=5), schedulers.ExponentialLR(optimizer, 0.9)]
    return schedulers.SequentialLR(optimizer, phases, [5])


@pytest.mark.parametrize(
    ("scheduler", "step"),
    [
        (partial(schedulers.StepLR, step_size=2, gamma=0.3), "epoch"),
        (partial(schedulers.CosineAnnealingLR, T_max=4), "epoch"),
        (lambda optimizer: schedulers.LambdaLR(optimizer, lambda step: step / 10), "batch"),
        (warm_up_then_decay, "batch"),
        (
            lambda optimizer: schedulers.OneCycleLR(optimizer, 0.1, 24, cycle_momentum=False),
            "batch",
        ),
        (lambda optimizer: schedulers.OneCycleLR(optimizer, 0.1, 24), "batch"),
    ],
)
def test_schedulers(loop, scheduler, step):
    model = fw.Torch(small(), nn.CrossEntropyLoss(), partial(SGD, momentum=0.9), scheduler, step)
    loop.assert_agrees(model, *loop.rows(5), "compiled")


def test_groups_of_parameters_and_frozen_layers(loop):
    def optimizer(parameters):
        first, second, _, *rest = parameters
        return optim.AdamW([{"params": [first], "weight_decay": 0.9}, {"params": [second, *rest]}], 0.01)

    module = nn.Sequential(small(6), small()[1:])
    module[0][2].bias.requires_grad_(False)
    loop.assert_agrees(fw.Torch(module, nn.CrossEntropyLoss(), optimizer), *loop.rows(5), "compiled")


norm = np.random.default_rng()  # A global that shares only its name with a layer is no obstacle.


class ByHand(nn.Module):
    def __init__(self, arrange):
        super().__init__()
        self.out, self.norm, self.conv = nn.Linear(12, 3), nn.BatchNorm1d(12), nn.Conv2d(2, 3, 3, bias=False)
        self.arrange, self.unused = arrange, nn.Linear(2, 2)

    def forward(self, x):
        x = F.max_pool2d(torch.tanh(self.conv(self.arrange(x))), 2)
        return F.log_softmax(self.out(self.norm(x.reshape(x.size(0), -1)).relu()), dim=1)


@pytest.mark.parametrize(
    ("shape", "arrange"),
    [((72,), lambda x: x.view(-1, 2, 6, 6)), ((6, 6, 2), lambda x: x.permute(0, 3, 1, 2))],
)
def test_a_hand_written_forward(loop, shape, arrange):
    loop.assert_agrees(fw.Torch(ByHand(arrange), nn.NLLLoss(), SGD), *loop.rows(*shape), "compiled")


def test_dropout_keeps_its_rate(loop):
    model = nn.Sequential(nn.Dropout(0.25), nn.Linear(5, 3))
    assert "dropout 0.25" in repr(loop.run(model, *loop.rows(5), engine="compiled"))


class Between(nn.Module):
    def __init__(self, middle):
        super().__init__()
        self.first, self.second, self.middle, self.calls = nn.Linear(5, 5), nn.Linear(5, 3), middle, 0
        self.sizes = []

    def forward(self, x):
        return self.second(self.middle(self, self.first(x)))


class Reversed(torch.autograd.Function):
    forward = staticmethod(lambda context, x: x.view_as(x))
    backward = staticmethod(lambda context, gradient: -gradient)


def count_calls(module, x):
    module.calls += 1
    return x.relu() if module.calls > 100 else x


def hooked(attach):
    attach(module := small())
    return module


COUNTER = itertools.count()
OBSTACLES = {
    "uses atan; the module uses erf": lambda: Between(lambda module, x: (x.atan() + x).erf()),
    "interpolate with other options": lambda: Between(
        lambda _, x: F.interpolate(x.repeat(1, 40)[:, None], x.shape[1], mode="linear")[:, 0]
    ),
    "mean mixes the rows": lambda: Between(lambda module, x: x - x.mean(0)),
    "add mixes the rows": lambda: Between(lambda module, x: x + x.flip(0)),
    "getitem mixes the rows": lambda: Between(lambda module, x: x + x[0]),
    "output mixes the rows": lambda: Between(lambda module, x: x.flip(0)),
    "on the size of the batch": lambda: Between(lambda module, x: x / len(x)),
    "uses item": lambda: Between(lambda module, x: x.relu() if x.max().item() > 99 else x),
    "indices of a maximum": lambda: Between(lambda module, x: x + x.max(1, True)[1]),
    "another view": lambda: Between(lambda module, x: (x[:, :2].mul_(2), x)[1]),
    "changes its weights": lambda: Between(lambda module, x: (module.second.bias.data.mul_(0.9), x)[1]),
    "Sequential has a hook": lambda: hooked(lambda m: m.register_forward_hook(lambda *call: 2 * call[2])),
    "a parameter has a hook": lambda: hooked(lambda m: m[0].weight.register_hook(torch.zeros_like)),
    "float64": lambda: small().double(),
    "layers depend on its mode": lambda: Between(lambda module, x: x + torch.randn_like(x)),
    "more with noise": lambda: Between(lambda m, x: x * torch.randn_like(x).exp() if m.training else x),
    "its mode": lambda: Between(lambda module, x: F.dropout(x, 0.2)),
    "size of the batch": lambda: Between(lambda module, x: x.relu() if len(x) > 4 else x),
    "reach COUNTER": lambda: Between(lambda module, x: x.relu() if next(COUNTER) % 999 == 998 else x),
    "reach random": lambda: Between(lambda module, x: x.relu() if random.random() < 1e-3 else x),
    "reach calls": lambda: Between(count_calls),
    "state outside its tensors": lambda: Between(lambda module, x: module.sizes.append(len(x)) or x),
    "a gradient of its own": lambda: Between(lambda module, x: Reversed.apply(x)),
    "batch_norm with other options": lambda: nn.Sequential(
        nn.BatchNorm1d(5, track_running_stats=False), small()
    ),
    "amsgrad": lambda: fw.Torch(small(), optimizer=partial(optim.Adam, amsgrad=True)),
    "dampening": lambda: fw.Torch(small(), optimizer=partial(SGD, momentum=0.9, dampening=0.5)),
    "centered": lambda: fw.Torch(small(), optimizer=partial(optim.RMSprop, centered=True)),
    "Adagrad": lambda: fw.Torch(small(), optimizer="adagrad"),
    "cross_entropy with other options": lambda: fw.Torch(small(), nn.CrossEntropyLoss(ignore_index=0)),
}


@pytest.mark.parametrize("reason", OBSTACLES)
def test_what_is_not_on_the_allow_list_runs_in_torch(loop, reason):
    result = loop.run(OBSTACLES[reason](), *loop.rows(5), epochs=1)
    assert result.engine == "torch"
    assert reason in dict(result.run.metadata.account)["Engine"]


def test_a_later_fit_that_cannot_be_translated_trains_in_torch(blobs, tmp_path, caplog):
    first_seed = []

    def build():
        if torch.initial_seed() not in first_seed and len(first_seed) < 2:
            first_seed.append(torch.initial_seed())
        return small() if torch.initial_seed() in first_seed else Between(lambda module, x: x.atan())

    run = partial(fw.cross_validate, build, *blobs, cv=3, epochs=2, n_jobs=1)
    ours, theirs = run(out=tmp_path), run(engine="framework")
    assert ours.engine == "compiled" and caplog.text.count("because the module uses atan") == 2
    torch.testing.assert_close(ours.fold_model(2).state_dict(), theirs.fold_model(2).state_dict())
    np.testing.assert_array_equal(fw.load(tmp_path, trust=True).predict(blobs[0]), ours.predict(blobs[0]))
    with pytest.raises(fw.FitError, match=r"fold 1.*uses atan"):
        run(engine="compiled")


@pytest.mark.parametrize("mistake", ["activation", "mode"])
def test_verification_catches_a_wrong_translation(loop, monkeypatch, mistake):
    def always_frozen(*arguments, **options):
        return LAYERS[F.batch_norm](*arguments, **options | {"training": False})

    if mistake == "activation":
        monkeypatch.setitem(HANDLERS, torch.tanh, HANDLERS[torch.relu])
    else:
        monkeypatch.setitem(HANDLERS, F.batch_norm, always_frozen)
    with pytest.raises(fw.InputError, match="on a few rows its"):
        loop.run(nn.Sequential(nn.BatchNorm1d(5), small()), *loop.rows(5), engine="compiled")


def test_importing_the_package_loads_no_kernels():
    kernels = "foldwise.engines.compiled.kernels"
    source = f"import sys, foldwise.engines.torch; sys.exit({kernels!r} in sys.modules)"
    subprocess.run([sys.executable, "-c", source], check=True)


def test_a_saturated_sigmoid_stops_learning_as_in_torch(loop):
    X, _ = loop.rows(5)
    X[:40:5] *= 1000
    module = nn.Sequential(nn.Linear(5, 1), nn.Sigmoid())
    model = fw.Torch(module, nn.BCELoss(), partial(SGD, lr=1e-4))
    loop.assert_agrees(model, X, (np.arange(60)[:, None] % 2).astype("float32"), "compiled")
