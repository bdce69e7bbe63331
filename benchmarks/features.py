"""Every step of a run on a CSV file, at three sizes."""

import subprocess
import sys
import tempfile
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd

from benchmarks.timing import ROOT, environment, print_table, seconds

SIZES = (10_000, 100_000, 1_000_000)
# Runs a command, then tells its peak memory.
WATCHED = """
import atexit, sys
from benchmarks.timing import peak_megabytes
from foldwise.cli import main
atexit.register(lambda: print(peak_megabytes(), file=sys.stderr))
main()
"""


def write_table(rows: int, path: Path) -> None:
    """50 columns: an identifier, 44 numbers (one with gaps), 3 categories, a date and the target."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((rows, 44)).round(4)
    frame = pd.DataFrame(X, columns=[f"x{index}" for index in range(44)])
    frame["x0"] = frame["x0"].where(rng.random(rows) > 0.1)
    frame["id"] = rng.permutation(rows)
    for levels in 3, 12, 40:
        frame[f"kind{levels}"] = pd.Categorical.from_codes(
            rng.integers(levels, size=rows), [f"k{i}" for i in range(levels)]
        )
    frame["day"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(1500, size=rows), "D")
    frame["label"] = np.where(X[:, 1] * X[:, 2] + X[:, 3] + rng.standard_normal(rows) > 0, "yes", "no")
    duckdb.from_df(frame).write_csv(str(path))


def command(*words: object) -> str:
    def run() -> None:
        done = subprocess.run(
            [sys.executable, "-c", WATCHED, *map(str, words)],
            env=environment(),
            cwd=ROOT,
            check=True,
            capture_output=True,
            text=True,
        )
        peaks.append(float(done.stderr.split()[-1]))

    peaks: list[float] = []
    return f"{seconds(run):.3g} s, {peaks[0]:,.0f} MB"


def steps(rows: int, folder: Path) -> dict[str, str]:
    import foldwise as fw

    write_table(rows, data := folder / "data.csv")
    quick = ("--folds", 4, "--hidden", 16, "--epochs", 1)
    table = fw.read_table(data)
    options = {"cv": 4, "epochs": 1}
    result = fw.cross_validate(fw.MLP((16,)), table, **options)
    calls = {
        "`fw.read_table`": lambda: fw.read_table(data),
        "`fw.cross_validate`, 4 folds of one epoch": lambda: fw.cross_validate(
            fw.MLP((16,)), table, **options
        ),
        "`Result.report`": lambda: result.report(folder / "report.html"),
        "`Result.predict` on every row": lambda: result.predict(table),
        "`fw.compare`": lambda: fw.compare({"a": result, "b": result}).pairs,
    }
    return {name: f"{seconds(call):.3g} s" for name, call in calls.items()} | {
        "`foldwise run`, all defaults": command("run", data, "--out", folder / "default"),
        "`foldwise run`, 4 folds of one epoch": command("run", data, *quick, "--out", folder / "a"),
        "`foldwise run --model linear`, 4 folds": command(
            "run", data, "--folds", 4, "--model", "linear", "--out", folder / "b"
        ),
        "`foldwise compare`": command("compare", folder / "a", folder / "b"),
        "`foldwise report`": command("report", folder / "a"),
        "`foldwise predict` on every row": command(
            "predict", folder / "a", data, "--out", folder / "new.csv"
        ),
    }


def main() -> None:
    columns = []
    for rows in SIZES:
        with tempfile.TemporaryDirectory() as folder:
            columns.append(steps(rows, Path(folder)))
    print_table(
        ["Step", *(f"{rows:,} rows" for rows in SIZES)],
        [[name, *(c[name] for c in columns)] for name in columns[0]],
    )
