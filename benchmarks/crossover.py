"""Where a GPU overtakes the compiled engine: the same call with the engine named."""

import math

import numpy as np
import torch
from torch import nn

import foldwise as fw
from benchmarks.architectures import CLASSES, WORKLOADS, Architecture
from benchmarks.timing import print_table, seconds
from foldwise.execution.scheduler import count_workers
from foldwise.graph.shapes import multiplications

ROWS = 6000


def _data(*shape: int) -> tuple[list[np.ndarray], np.ndarray]:
    X = np.random.default_rng(0).standard_normal((ROWS, *shape), np.float32)
    return [X], X.reshape(ROWS, CLASSES, -1).sum(axis=2).argmax(axis=1)


def dense(width: int) -> Architecture:
    def module() -> nn.Module:
        layers = nn.Linear(100, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU()
        return nn.Sequential(*layers, nn.Linear(width, CLASSES))

    def body(layers, x):
        return layers.Dense(width, "relu")(layers.Dense(width, "relu")(x))

    return Architecture(*_data(100), module, body, epochs=10, target=1, batch_size=64)


def convolutional(channels: int) -> Architecture:
    def module() -> nn.Module:
        layers = nn.Conv2d(16, channels, 3), nn.ReLU(), nn.Conv2d(channels, channels, 3), nn.ReLU()
        return nn.Sequential(*layers, nn.Flatten(), nn.Linear(144 * channels, CLASSES))

    def body(layers, x):
        for _ in range(2):
            x = layers.Conv2D(channels, 3, activation="relu")(x)
        return layers.Flatten()(x)

    return Architecture(*_data(16, 16, 16), module, body, epochs=5, target=1, batch_size=64)


def _timed(model: object, w: Architecture, **options: object) -> tuple[str, fw.Result]:
    X, results = w.inputs if len(w.inputs) > 1 else w.inputs[0], []
    options |= {"cv": w.splits(), "batch_size": w.batch_size, "progress": False}
    fw.cross_validate(model, X, w.y, epochs=1, **options | {"cv": w.splits()[:2]})  # Loads the libraries.
    time = seconds(lambda: results.append(fw.cross_validate(model, X, w.y, epochs=w.epochs, **options)))
    return f"{time:.3g} ({results[0].summary.loc['accuracy', 'estimate']:.3f})", results[0]


def main() -> None:
    if not torch.cuda.is_available():
        print("There is no CUDA device, so nothing was measured.\n")
        return
    workloads = {f"`{name}`": make() for name, make in WORKLOADS.items()}
    workloads |= {f"Dense {width}-{width}": dense(width) for width in (256, 512, 1024, 2048)}
    workloads |= {f"Convolutions of {channels}": convolutional(channels) for channels in (16, 32, 64)}
    rows = []
    for name, w in workloads.items():
        on_cpu, result = _timed(w.module, w, engine="compiled", device="cpu")
        work = multiplications(result.outcomes[0].model.predictor.network) * w.batch_size
        on_gpu = [_timed(model, w, engine="framework")[0] for model in (w.module, w.keras_model)]
        rows.append([name, f"{work / 1e6:.{max(0, 1 - int(math.log10(work / 1e6)))}f}", on_cpu, *on_gpu])
    print(f"Warm seconds (accuracy) on {count_workers(None)} cores and one {torch.cuda.get_device_name()}.\n")
    print_table(["Network", "Million multiplications a batch", "Compiled", "torch, GPU", "Keras, GPU"], rows)
