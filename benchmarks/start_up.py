"""Whole processes, from start to exit."""

import compileall
import sys
import tempfile
from pathlib import Path

from benchmarks.timing import ROOT, print_table, print_verdicts, process_seconds, verdict

SCIKIT_LEARN_SCRIPT = """
from benchmarks import baselines, workloads
print(baselines.sklearn_mlp(workloads.WORKLOADS["digits"]())())
"""


def main() -> None:
    compileall.compile_dir(ROOT / "src", quiet=1)
    python, foldwise = [sys.executable, "-c"], str(Path(sys.executable).with_name("foldwise"))
    digits = [foldwise, "run", "digits", "--folds", "6", "--hidden", "64,32", "--epochs", "30"]
    with tempfile.TemporaryDirectory() as folder:
        first = process_seconds(digits, folder, repeats=1, NUMBA_CACHE_DIR=folder)
        times = {
            "`python -c 'import numpy'`": process_seconds([*python, "import numpy"], folder),
            "`python -c 'import foldwise'`": process_seconds([*python, "import foldwise"], folder),
            "`foldwise --help`": process_seconds([foldwise, "--help"], folder),
            "A script that runs the scikit-learn baseline on `digits`": process_seconds(
                [*python, SCIKIT_LEARN_SCRIPT], ROOT
            ),
            f"`foldwise {' '.join(digits[1:])}`, report included": process_seconds(
                digits, folder, NUMBA_CACHE_DIR=folder
            ),
        }
    print_table(["Process", "Seconds"], [list(row) for row in times.items()])
    numpy, importing, helping, script, running = times.values()
    print_verdicts(
        [
            verdict("`import foldwise` over `import numpy`", importing / numpy, 3, at_most=True),
            verdict("`foldwise --help` over `import numpy`", helping / numpy, 3, at_most=True),
            verdict("`foldwise run digits` over the scikit-learn script", running / script, 1, at_most=True),
            verdict("Seconds for the first run after installing, which compiles", first, 30, at_most=True),
        ]
    )
