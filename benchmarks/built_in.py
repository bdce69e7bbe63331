"""The built-in networks beside every baseline."""

from dataclasses import replace

import numpy as np

import foldwise as fw
from benchmarks import baselines
from benchmarks.baselines import Run
from benchmarks.timing import measure, print_table, print_verdicts, seconds, verdict
from benchmarks.workloads import WORKLOADS, Workload, synthetic

# How many times faster than expert JAX, and than the fastest of the other baselines.
TARGETS = {"digits": (2, 15), "table": (1.7, 8), "wide": (1, 2), "conv": (None, 2)}


def foldwise_run(model: object, w: Workload, **options: object) -> Run:
    """The whole public call, with its checks, metrics and intervals."""
    options = {
        "cv": w.splitter(),
        "epochs": w.epochs,
        "batch_size": w.batch_size,
        "preprocess": None,
    } | options

    def run() -> list[float]:
        return [fw.cross_validate(model, w.X, w.y, **options).summary.loc["accuracy", "estimate"]]

    return run


def built_in(w: Workload, **options: object) -> Run:
    kind = fw.CNN if w.X.ndim == 4 else fw.MLP
    model = kind(w.hidden, activation=w.activation, optimizer=w.optimizer)
    return foldwise_run(model, w, task="classification", **options)


def leave_one_out(w: Workload) -> Run:
    return built_in(w, cv="loo")


def ten_times_the_rows(w: Workload) -> Run:
    X, y = synthetic(10 * len(w.X), w.X.shape[1], w.classes)
    return built_in(replace(w, X=X, y=y))


def large_product() -> Run:
    square = np.ones((4096, 4096), np.float32)
    return lambda: [seconds(lambda: square @ square)]


def main() -> None:
    speed = 2 * 4096**3 / measure(large_product).warm
    rivals = {
        "Keras loop, TensorFlow": (baselines.keras_loop, "tensorflow"),
        "Keras loop, JAX": (baselines.keras_loop, "jax"),
        "scikit-learn": (baselines.sklearn_mlp, "jax"),
        "Lean PyTorch": (baselines.torch_loop, "jax"),
        "Expert JAX": (baselines.jax_tuned, "jax"),
    }
    rows, verdicts, ours = [], [], {}
    for name, (over_jax, over_others) in TARGETS.items():
        workload = WORKLOADS[name]()
        timings = {
            rival: measure(entry, name, KERAS_BACKEND=backend)
            for rival, (entry, backend) in rivals.items()
            if workload.X.ndim == 2 or entry in (baselines.keras_loop, baselines.torch_loop)
        }
        timings["foldwise"] = ours[name] = measure(built_in, name)
        cells = [
            f"{t.warm:.3g} ({t.accuracy:.3f})" if t else "" for t in map(timings.get, [*rivals, "foldwise"])
        ]
        rows.append([f"`{name}`", *cells, workload.operations() / speed])
        fastest = min(timings[rival].warm for rival in list(rivals)[:4] if rival in timings)
        verdicts.append(
            verdict(
                f"`{name}`: times faster than the best of the first four",
                fastest / ours[name].warm,
                over_others,
            )
        )
        if over_jax:
            verdicts.append(
                verdict(
                    f"`{name}`: times faster than expert JAX",
                    timings["Expert JAX"].warm / ours[name].warm,
                    over_jax,
                )
            )
    print(f"Warm seconds (accuracy). The floor is at the {speed / 1e9:.0f} GFLOP/s of a large product.\n")
    print_table(["Workload", *rivals, "foldwise", "Floor"], rows)

    digits, loo, large = (
        WORKLOADS["digits"](),
        measure(leave_one_out, "digits"),
        measure(ten_times_the_rows, "table"),
    )
    more_rows = (len(digits.X) - 1) / (digits.folds - 1)
    print_verdicts(
        [
            *verdicts,
            verdict(
                f"Leave-one-out on `digits` ({loo.warm:.3g} s): time per row over 6 folds'",
                loo.warm / more_rows / ours["digits"].warm,
                1.25,
                at_most=True,
            ),
            verdict("Leave-one-out on `digits`: peak GB", loo.megabytes / 1000, 1, at_most=True),
            verdict(
                f"`table` with ten times the rows ({large.megabytes:.0f} MB): times as long",
                large.warm / ours["table"].warm,
                11,
                at_most=True,
            ),
        ]
    )
