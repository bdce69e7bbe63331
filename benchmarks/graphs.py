"""Callbacks, branches, recurrent layers and attention, from both frameworks."""

import time
from unittest import mock

import joblib
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

import foldwise as fw
from benchmarks.architectures import WORKLOADS, Architecture
from benchmarks.baselines import CORES, Run
from benchmarks.built_in import large_product
from benchmarks.timing import measure, print_table, print_verdicts, verdict
from foldwise.engines.compiled.workspace import TrainingWorkspace


def _foldwise_run(model: object, w: Architecture, **options: object) -> Run:
    X = w.inputs if len(w.inputs) > 1 else w.inputs[0]
    options |= {"cv": w.splits(), "epochs": w.epochs, "batch_size": w.batch_size, "engine": "compiled"}
    return lambda: [fw.cross_validate(model, X, w.y, **options).summary.loc["accuracy", "estimate"]]


def from_torch(w: Architecture) -> Run:
    return _foldwise_run(w.module, w)


def from_keras(w: Architecture) -> Run:
    return _foldwise_run(w.keras_model, w, callbacks=w.keras_callbacks())


def in_kernels(w: Architecture) -> Run:
    """Gives, in place of an accuracy, the seconds that each core spends in the training kernels."""
    run, train, spent = from_torch(w), TrainingWorkspace.train, []

    def timed(*arguments) -> None:
        start = time.thread_time()
        train(*arguments)
        spent.append(time.thread_time() - start)

    def kernel_seconds() -> list[float]:
        with mock.patch.object(TrainingWorkspace, "train", timed):
            run()
        return [sum(spent) / CORES]

    run()
    return kernel_seconds


def keras_builds(w: Architecture) -> Run:
    """Only Keras building a model for each fit, which Python does on one core at a time."""
    return lambda: [len([w.keras_model() for _ in w.splits()])]


def torch_loop(w: Architecture) -> Run:
    """A lean PyTorch loop without a DataLoader, one process per core."""

    def fit(train, test) -> float:
        inputs, y, model = list(map(torch.tensor, w.inputs)), torch.tensor(w.y), w.module()
        optimizer = torch.optim.Adam(model.parameters(), fused=True)
        for _ in range(w.epochs):
            model.train()
            for batch in torch.tensor(train)[torch.randperm(len(train))].split(w.batch_size):
                optimizer.zero_grad()
                torch.nn.functional.cross_entropy(model(*[x[batch] for x in inputs]), y[batch]).backward()
                optimizer.step()
            model.eval()
            with torch.no_grad():
                accuracy = (model(*[x[test] for x in inputs]).argmax(1) == y[test]).float().mean().item()
        return accuracy

    return lambda: joblib.Parallel(CORES)(joblib.delayed(fit)(*split) for split in w.splits())


def operations(w: Architecture) -> float:
    """Floating-point operations in the matrix products, with a backward pass counted as two forward ones."""
    # The counter does not look into fused kernels.
    with (
        torch.backends.mkldnn.flags(False, allow_tf32=None),
        sdpa_kernel(SDPBackend.MATH),
        FlopCounterMode(display=False) as counter,
    ):
        w.module()(*[torch.tensor(x[:2]) for x in w.inputs])
    passes = sum(3 * len(train) + len(test) for train, test in w.splits())
    return counter.get_total_flops() / 2 * passes * w.epochs


def main() -> None:
    speed, rows, verdicts = 2 * 4096**3 / measure(large_product).warm, [], []
    for name, make in WORKLOADS.items():
        w, timings = make(), [measure(entry, name) for entry in (torch_loop, from_torch, from_keras)]
        bounds = operations(w) / speed, measure(in_kernels, name).accuracy, measure(keras_builds, name).warm
        rows.append([f"`{name}`", *(f"{t.warm:.3g} ({t.accuracy:.3f})" for t in timings), *bounds])
        for framework, ours in zip(("torch", "Keras"), timings[1:], strict=True):
            what = f"`{name}` from {framework}: times faster than lean PyTorch"
            verdicts.append(verdict(what, timings[0].warm / ours.warm, w.target))
    print(f"Warm seconds (accuracy). The floor is at the {speed / 1e9:.0f} GFLOP/s of a large product.\n")
    rivals = "Lean PyTorch", "foldwise, torch", "foldwise, Keras"
    print_table(["Workload", *rivals, "Floor", "Kernels", "Keras's builds"], rows)
    print_verdicts(verdicts)
