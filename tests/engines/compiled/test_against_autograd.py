"""The kernels against torch's autograd and optimisers in float64, on seeded random networks."""

from typing import get_args

import numpy as np
import pytest
import torch
from torch.nn import functional as F

from foldwise.data.preprocessing.inputs import Inputs, Preprocessor, SharedRows
from foldwise.data.preprocessing.preparation import FitData
from foldwise.data.target import Target
from foldwise.data.task import TASKS
from foldwise.engines.compiled import CompiledEngine
from foldwise.engines.protocol import Job, Watcher
from foldwise.graph import network as net
from foldwise.graph.schedules import SCHEDULES
from foldwise.graph.shapes import shape_after
from foldwise.graph.training import Loss, ModelSpec, Optimizer, Training
from foldwise.splits import Fit

pytestmark = pytest.mark.usefixtures("guard_pages")

ROWS, TESTED = 45, 8
ACTIVATIONS = {name: getattr(F, name, None) for name in get_args(net.ActivationName)} | {
    "gelu_tanh": lambda x: F.gelu(x, approximate="tanh"),
    "leaky_relu": lambda x: F.leaky_relu(x, 0.3),
    "elu": lambda x: F.elu(x, 0.3),
}


def parameter(rng, *shape, **options):
    return net.Parameter((rng.normal(size=shape) / np.sqrt(np.prod(shape[:-1]))).astype("float32"), **options)


def random_extras(rng, units):
    if rng.random() < 0.3:
        statistics = [
            net.Parameter(rng.uniform(0.5, 1.5, units).astype("float32"), trainable=False) for _ in "mv"
        ]
        yield net.BatchNorm(
            parameter(rng, units), parameter(rng, units), *statistics, 0.8, 0.01, True, rng.random() < 0.3
        )
    if rng.random() < 0.9:
        yield net.Activation(rng.choice([*ACTIVATIONS, "relu", "relu", "relu"]), 0.3)


def random_network(rng, outputs, images=False, **options):
    layers, width = [], int(rng.choice([1, 3, 16, 21, 150]))
    shape = (width,)
    if images:
        shape = height, across, depth = int(rng.choice([1, 7, 10])), 11, int(rng.choice([1, 3, 16]))
        for channels in rng.choice([4, 16, 19], rng.integers(1, 3)):
            size = tuple(int(rng.integers(1, min(side, 4) + 1)) for side in (height, across))
            pads = [tuple(int(rng.integers(side)) for side in size) for _ in "ba"]
            window = net.Window(size, tuple(rng.choice([1, 1, 2], 2).tolist()), *pads)
            layers += [net.Conv(parameter(rng, *size, depth, channels), parameter(rng, channels), window)]
            layers += random_extras(rng, channels)
            height, across, depth = shape_after(layers, shape)
            size = tuple(min(side, int(rng.choice([2, 2, 3]))) for side in (height, across))
            pad = tuple(int(rng.integers(side // 2 + 1)) for side in size)
            window = net.Window(size, tuple(rng.integers(1, 3, 2).tolist()), pad, pad)
            layers.append(net.Pool(rng.choice(["max", "average"]), window))
            height, across, depth = shape_after(layers, shape)
        width = height * across * depth
        layers += [net.Flatten(), *random_extras(rng, width)]
    for units in rng.choice([2, 16, 33, 48, 70, 256], rng.integers(3)):
        weights = parameter(rng, width, units, trainable=rng.random() < 0.9, **options)
        extras = list(random_extras(rng, units))
        # Just before BatchNorm a bias has no gradient, and Adam would blow its rounding noise up.
        has_bias = rng.random() < 0.8 and not (extras and isinstance(extras[0], net.BatchNorm))
        layers += [net.Dense(weights, parameter(rng, units) if has_bias else None), *extras]
        width = units
    layers.append(net.Dense(parameter(rng, width, outputs, **options), parameter(rng, outputs)))
    return net.Network(shape, tuple(layers), channels_first=images)


def forward(network, tensors, x, training):
    for layer in network.layers:
        own = {name: tensors[p] for name, p in net.weights_of(layer).items()}
        match layer:
            case net.Dense():
                x = x @ own["weights"] + own.get("bias", 0)
            case net.Conv(window=w):
                x = F.pad(x, (w.pad_before[1], w.pad_after[1], w.pad_before[0], w.pad_after[0]))
                x = F.conv2d(x, own["weights"].permute(3, 2, 0, 1).contiguous(), own["bias"], w.stride)
            case net.Pool(kind="max", window=w):
                x = F.max_pool2d(x, w.size, w.stride, w.pad_before)
            case net.Pool(window=w):
                x = F.avg_pool2d(x, w.size, w.stride, w.pad_before, count_include_pad=False)
            case net.BatchNorm():
                learns = training and not layer.frozen
                x = F.batch_norm(
                    x, own["mean"], own["variance"], own["scale"], own["shift"], learns, 0.2, 0.01
                )
            case net.Activation():
                x = ACTIVATIONS[layer.name](x)
            case net.Flatten():
                x = x.permute(0, 2, 3, 1).flatten(1)
    return x


def reference_loss(loss, outputs, y, weights):
    if loss.name == "softmax":
        each = F.cross_entropy(outputs, y, reduction="none", label_smoothing=loss.label_smoothing)
    else:
        functions = {
            "sigmoid": F.binary_cross_entropy_with_logits,
            "squared": F.mse_loss,
            "absolute": F.l1_loss,
        }
        each = functions.get(loss.name, F.huber_loss)(outputs, y.double(), reduction="none").mean(1)
    return (each * weights).sum() / (weights.sum() if loss.divide_by_weights else len(y))


def assert_trains_like_torch(rng, network, training, make_optimizer):
    k, shape = network.layers[-1].bias.value.size, network.input_shape
    X = rng.normal(size=(ROWS, shape[-1], *shape[:-1])).astype("float32")
    task, y = {
        "softmax": ("classification", rng.integers(k, size=ROWS)),
        "sigmoid": ("multilabel", rng.integers(2, size=(ROWS, k))),
    }.get(training.loss.name, ("regression", rng.normal(size=(ROWS, k))))
    weights, rows = rng.uniform(0.2, 2, ROWS), np.arange(ROWS)
    fit = Fit(0, 0, 0, 0, rows[TESTED:], rows[:0], rows[:TESTED])
    job = Job(
        fit,
        FitData(Inputs(SharedRows(X)), Target(TASKS[task], y, np.arange(k), "y"), weights, Preprocessor()),
    )
    (trained,) = CompiledEngine(lambda _: ModelSpec(network, training), job, "", True).train([job], Watcher())

    tensors = {
        p: torch.tensor(p.value, dtype=torch.float64, requires_grad=bool(p.trainable))
        for p in network.parameters()
    }
    optimizer = make_optimizer(
        [{"params": t, "weight_decay": p.decay} for p, t in tensors.items() if p.trainable]
    )
    X, y, weights = torch.tensor(X).double(), torch.tensor(y), torch.tensor(weights)

    def loss_of(batch, learning):
        penalty = sum(p.l1 * t.abs().sum() + p.l2 * (t**2).sum() for p, t in tensors.items() if p.trainable)
        return (
            reference_loss(
                training.loss, forward(network, tensors, X[batch], learning), y[batch], weights[batch]
            )
            + penalty
        )

    batches = torch.tensor(fit.train).split(training.batch_size)
    for step, batch in enumerate(batches * training.epochs):
        factor = training.schedule(np.array(step), len(batches), training.epochs) if training.schedule else 1
        for group in optimizer.param_groups:
            group["lr"] = training.optimizer.learning_rate * float(factor)
        optimizer.zero_grad()
        loss_of(batch, True).backward()
        optimizer.step()
    for before, after in zip(network.parameters(), trained.model.network.parameters(), strict=True):
        change = tensors[before].detach().numpy() - before.value
        np.testing.assert_allclose(
            after.value - before.value, change, atol=1e-6 + 2e-4 * np.abs(change).max()
        )
    assert trained.history[-1, 2] == pytest.approx(loss_of(fit.test, False).item(), rel=1e-4)


@pytest.mark.parametrize("seed", range(120))
def test_one_step_of_sgd_is_the_gradient(seed):
    rng = np.random.default_rng(seed)
    name = ("softmax", "sigmoid", "squared", "absolute", "huber")[seed % 5]
    loss = Loss(name, label_smoothing=0.1 * (seed % 10 == 0), divide_by_weights=seed % 3 == 0)
    network = random_network(rng, int(rng.choice([2, 5, 20])), images=seed % 2 == 1)
    training = Training(loss, Optimizer("sgd", 0.02), epochs=1, batch_size=100, shuffle=False)
    assert_trains_like_torch(rng, network, training, torch.optim.SGD)


OPTIMIZERS = {
    "sgd": (Optimizer("sgd", 0.01), torch.optim.SGD),
    "momentum": (Optimizer("sgd", 0.003, 0.8), lambda p: torch.optim.SGD(p, momentum=0.8)),
    "nesterov": (
        Optimizer("sgd", 0.003, 0.8, nesterov=True),
        lambda p: torch.optim.SGD(p, momentum=0.8, nesterov=True),
    ),
    "adam": (Optimizer("adam", 0.002, 0.9, epsilon=1e-3), lambda p: torch.optim.Adam(p, eps=1e-3)),
    "adamw": (Optimizer("adam", 0.002, 0.9, epsilon=1e-3), lambda p: torch.optim.AdamW(p, eps=1e-3)),
    "rmsprop": (
        Optimizer("rmsprop", 2e-4, 0.5, 0.99, 1e-3),
        lambda p: torch.optim.RMSprop(p, eps=1e-3, momentum=0.5),
    ),
}


@pytest.mark.parametrize("schedule", SCHEDULES)
@pytest.mark.parametrize("name", OPTIMIZERS)
def test_many_steps_with_partial_batches_and_penalties(name, schedule):
    rng = np.random.default_rng([*name.encode(), *schedule.encode()])
    optimizer, make_optimizer = OPTIMIZERS[name]
    optimizer = Optimizer(**vars(optimizer) | {"decoupled_decay": name == "adamw"})
    penalties = {"l1": 1e-5, "l2": 1e-3, "decay": 0.05} if len(schedule) % 2 or rng.random() < 0.5 else {}
    training = Training(Loss("softmax"), optimizer, 4, 10, SCHEDULES[schedule], shuffle=False)
    assert_trains_like_torch(rng, random_network(rng, 3, **penalties), training, make_optimizer)
