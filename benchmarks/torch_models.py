"""Torch modules, translated and in torch itself."""

from dataclasses import replace

import numpy as np

import foldwise as fw
from benchmarks import baselines
from benchmarks.baselines import Run
from benchmarks.built_in import built_in, foldwise_run
from benchmarks.timing import measure, print_table, print_verdicts, verdict
from benchmarks.workloads import Workload

NAMES = "digits", "table", "conv"


def _module_run(w: Workload, engine: str) -> Run:
    model = fw.Torch(lambda: baselines.torch_model(w), optimizer=w.optimizer)
    channels_first = replace(w, X=np.ascontiguousarray(np.moveaxis(w.X, -1, 1)))
    return foldwise_run(model, channels_first, engine=engine, device="cpu")


def translated(w: Workload) -> Run:
    return _module_run(w, "compiled")


def untranslated(w: Workload) -> Run:
    return _module_run(w, "framework")


def main() -> None:
    entries = {
        "Built-in": built_in,
        "Translated": translated,
        "Lean PyTorch": baselines.torch_loop,
        "Untranslated": untranslated,
    }
    timings = {name: [measure(entry, name) for entry in entries.values()] for name in NAMES}
    print("Warm seconds (accuracy).\n")
    rows = [[f"`{name}`", *(f"{t.warm:.3g} ({t.accuracy:.3f})" for t in timings[name])] for name in NAMES]
    print_table(["Workload", *entries], rows)

    keras = measure(baselines.keras_loop, "digits", KERAS_BACKEND="tensorflow")
    over_built_in = timings["table"][1].warm / timings["table"][0].warm
    over_keras = keras.warm / timings["digits"][1].warm
    verdicts = [
        verdict("Translated `table`: time over the built-in model's", over_built_in, 1.5, at_most=True),
        verdict("Translated `digits`: times faster than the Keras loop on TensorFlow", over_keras, 100),
    ]
    for name, (*_, lean, ours) in timings.items():
        what = f"Untranslated `{name}`: time over lean PyTorch's"
        verdicts.append(verdict(what, ours.warm / lean.warm, 1, at_most=True))
    print_verdicts(verdicts)
