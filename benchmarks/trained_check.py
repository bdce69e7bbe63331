"""How often the check for trained models refuses new networks, and trained ones. The networks are in NumPy.

python benchmarks/trained_check.py [NEW MODELS PER CASE] [TRAINED MODELS PER CASE]
"""

import sys
from itertools import pairwise
from types import SimpleNamespace

import numpy as np
from sklearn import datasets
from sklearn.preprocessing import scale

from foldwise.data.target import Target
from foldwise.data.task import TASKS
from foldwise.engines.outputs import interpret
from foldwise.engines.pretrained import refuse_if_trained
from foldwise.errors import InputError

HIDDEN = [(16,), (128,), (32, 16), (64, 64)]


def tables():
    rng, halves = np.random.default_rng(1000), np.arange(200) % 2
    yield "noise", rng.normal(size=(400, 30)), rng.permutation(400) % 2
    yield "two far blobs", rng.normal(size=(200, 2)) + 12 * halves[:, None] - 6, halves
    for name in "wine", "digits", "diabetes":
        X, y = getattr(datasets, f"load_{name}")(return_X_y=True)
        yield name, scale(X), y


def new_layers(sizes, rng):
    return [(rng.uniform(-1, 1, (a, b)) * np.sqrt(6 / (a + b)), np.zeros(b)) for a, b in pairwise(sizes)]


def activations(layers, X):
    values = [X]
    for weights, bias in layers:
        values.append((np.maximum(values[-1], 0) if len(values) > 1 else X) @ weights + bias)
    return values


def train(layers, X, y, epochs, rng):
    """Adam at 0.001 in batches of 32, in place."""
    parameters = [array for layer in layers for array in layer]
    moments, step = [np.zeros((2, *array.shape)) for array in parameters], 0
    for _ in range(epochs):
        for rows in np.array_split(rng.permutation(len(X)), -(-len(X) // 32)):
            *inputs, outputs = activations(layers, X[rows])
            if y.dtype.kind == "f":
                error = outputs - y[rows, None]
            else:
                error = interpret(outputs, TASKS["classification"], "logits").confidence
                error[np.arange(len(rows)), y[rows]] -= 1
            gradients, step = [], step + 1
            for depth, values in reversed(list(enumerate(inputs))):
                gradients[:0] = (np.maximum(values, 0) if depth else values).T @ error, error.sum(axis=0)
                error = error @ layers[depth][0].T * (values > 0)
            for array, gradient, (mean, square) in zip(parameters, gradients, moments, strict=True):
                mean += 0.1 * (gradient - mean)
                square += 0.001 * (gradient**2 - square)
                array -= 1e-3 * mean / (1 - 0.9**step) / (np.sqrt(square / (1 - 0.999**step)) + 1e-8)
    return layers


def judge(layers, X, target):
    """Whether the network is refused, and after how many forward passes."""
    passes = []

    def predict(rows, drawn):
        passes.append(len(rows) / len(X))
        varied = [(drawn.get(place, weights), bias) for place, (weights, bias) in enumerate(layers)]
        return interpret(activations(varied, X[rows])[-1], target.task, "logits")

    job = SimpleNamespace(data=SimpleNamespace(target=target))
    try:
        refuse_if_trained(predict, [weights for weights, _ in layers], job)
    except InputError:
        return True, sum(passes)
    return False, sum(passes)


def rates(X, y, new, trained):
    rng, is_values = np.random.default_rng(0), y.dtype.kind == "f"
    labels = np.arange(1 if is_values else y.max() + 1)
    target = Target(
        *((TASKS["regression"], y[:, None]) if is_values else (TASKS["classification"], y)), labels, "y"
    )
    shapes = [(X.shape[1], *hidden, len(labels)) for hidden in HIDDEN]
    usual, shuffled = scale(y) if is_values else y, rng.permutation(len(y))
    recoded = np.log(y) if is_values else (y + 1) % len(labels)
    trainings = {
        "40 epochs": (shuffled, usual, 40),
        "10 epochs": (shuffled, usual, 10),
        "log y or other codes": (shuffled, recoded, 40),
        "a random half": (shuffled[: len(y) // 2], usual, 80),
        "a random fifth": (shuffled[: len(y) // 5], usual, 150),
    }
    for name, (rows, values, epochs) in trainings.items():
        networks = [
            train(new_layers(shape, rng), X[rows], values[rows], epochs, rng) for shape in shapes * trained
        ]
        yield name, [judge(layers, X, target) for layers in networks]
    yield "new", [judge(new_layers(shape, rng), X, target) for shape in shapes * new]
    heads = (
        [*layers[:-1], *new_layers(layers[-1][0].shape, rng)] for layers in networks[: len(shapes)] * new
    )
    yield "new head", [judge(layers, X, target) for layers in heads]


if __name__ == "__main__":
    new, trained = (int(count) // len(HIDDEN) for count in sys.argv[1:] or (500, 12))
    for table, X, y in tables():
        for name, verdicts in rates(X, y, new, trained):
            refused, passes = np.transpose(verdicts)
            print(
                f"{table:14} {name:21} refused {refused.sum():4.0f} of {len(refused):4}, "
                f"passes: median {np.median(passes):.0f}, mean {passes.mean():.1f}",
                flush=True,
            )
