"""Timing things in processes of their own, so that no framework's threads or backend disturb another's."""

import json
import os
import statistics
import subprocess
import sys
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

import numpy as np

from benchmarks.workloads import WORKLOADS

ROOT = Path(__file__).parent.parent
SECONDS_OF_REPEATS = 3

# The two OpenBLAS variables would hold the baselines to old kernels; the third slows every start-up.
_HANDICAPS = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE", "PYTHONDONTWRITEBYTECODE")


@dataclass(frozen=True)
class Timing:
    first: float
    warm: float
    """The median of the later calls; the first call's time if that was too slow to repeat."""
    accuracy: float
    megabytes: float


def environment(**variables: str) -> dict[str, str]:
    kept = {name: value for name, value in os.environ.items() if name not in _HANDICAPS}
    return kept | {"KERAS_BACKEND": "jax", "TF_CPP_MIN_LOG_LEVEL": "3"} | variables


def measure(entry: Callable, workload: str | None = None, **variables: str) -> Timing:
    """Time, in a new process, the function that `entry` returns when given the workload, if there is one."""
    command = [sys.executable, "-m", __name__, entry.__module__, entry.__name__, workload or ""]
    done = subprocess.run(command, env=environment(**variables), cwd=ROOT, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stderr)
    return Timing(*json.loads(done.stdout.splitlines()[-1]))


def process_seconds(command: list[str], folder: str | Path, repeats: int = 5, **variables: str) -> float:
    """The median time of a whole process."""
    options = {"env": environment(**variables), "cwd": folder, "check": True, "capture_output": True}
    return statistics.median(seconds(lambda: subprocess.run(command, **options)) for _ in range(repeats))


def seconds(run: Callable[[], object]) -> float:
    start = time.perf_counter()
    run()
    return time.perf_counter() - start


def peak_megabytes() -> float:
    """Linux carries `ru_maxrss` over from the parent process, so read the process's own figure."""
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return int(status["VmHWM"].split()[0]) / 1000


def print_table(header: list[str], rows: list[list[object]]) -> None:
    """As Markdown, for the performance page."""
    for row in header, ["---"] * len(header), *rows:
        print(
            "| " + " | ".join(f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in row) + " |"
        )
    print(flush=True)


def verdict(what: str, ratio: float, target: float, at_most: bool = False) -> list[object]:
    is_met = ratio <= target if at_most else ratio >= target
    return [what, f"{ratio:.3g}", f"{'≤' if at_most else '≥'} {target:g}", "met" if is_met else "**missed**"]


def print_verdicts(rows: list[list[object]]) -> None:
    print_table(["Measure", "Measured", "Target", ""], rows)


if __name__ == "__main__":
    warnings.filterwarnings("ignore")
    module, name, workload = sys.argv[1:]
    section = import_module(module)
    workloads = getattr(section, "WORKLOADS", WORKLOADS)
    run = getattr(section, name)(*([workloads[workload]()] if workload else []))
    accuracies: list[float] = []
    first, later = seconds(lambda: accuracies.extend(run())), []
    megabytes = peak_megabytes()
    while first < 30 and sum(later) < SECONDS_OF_REPEATS:
        later.append(seconds(run))
    print(json.dumps([first, statistics.median(later or [first]), float(np.mean(accuracies)), megabytes]))
