"""The kernels are compiled differently for each processor, so one that passes proves little of another."""

import os
import subprocess
import sys
from pathlib import Path

import llvmlite.binding
import pytest

PROCESSORS = {
    "haswell": "+avx,+avx2,+fma",
    "skylake-avx512": "+avx,+avx2,+fma,+avx512f,+avx512vl,+avx512dq,+avx512bw",
}


@pytest.mark.parametrize("name", PROCESSORS)
def test_gradients_and_fits_are_right_on(name):
    here = llvmlite.binding.get_host_cpu_features()
    if not all(here.get(feature[1:]) for feature in PROCESSORS[name].split(",")):
        pytest.skip(f"this processor cannot run {name} code")
    if not here.get("avx512f"):
        pytest.skip("the other tests run this processor's only instruction set")
    folder = Path(__file__).parent
    tests = [folder / "test_against_autograd.py", folder.parent / "torch" / "test_graphs.py"]
    tests += folder / "test_recurrent.py", folder.parents[1] / "models" / "test_builtin.py"
    environment = os.environ | {
        "OMP_NUM_THREADS": "1",
        "NUMBA_CPU_NAME": name,
        "NUMBA_CPU_FEATURES": PROCESSORS[name],
    }
    command = [sys.executable, "-m", "pytest", "-qx", "-p", "no:cacheprovider", *tests]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
