"""Shapes that the kernels were not tuned on, and processors without AVX-512."""

from benchmarks import baselines
from benchmarks.built_in import built_in, large_product
from benchmarks.timing import measure, print_table
from benchmarks.workloads import UNUSUAL, WORKLOADS

AVX2 = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma,+bmi,+bmi2"}


def main() -> None:
    speed = 2 * 4096**3 / measure(large_product).warm
    rows = []
    for name, make in UNUSUAL.items():
        ours, theirs = measure(built_in, name).warm, measure(baselines.jax_tuned, name).warm
        rows.append([name, theirs, ours, theirs / ours, make().operations() / speed])
    print_table(["Workload", "Expert JAX", "foldwise", "Times faster", "Floor"], rows)
    names = [name for name in WORKLOADS if name not in UNUSUAL]
    print_table(
        ["", *names], [["Seconds with AVX2 only", *(measure(built_in, name, **AVX2).warm for name in names)]]
    )
