"""Prints the tables of the performance page: `python -m benchmarks [SECTION ...]`."""

import sys
from importlib import import_module

SECTIONS = (
    "built_in",
    "shapes",
    "keras_models",
    "torch_models",
    "graphs",
    "searching",
    "start_up",
    "features",
    "gpu",
    "crossover",
)

for name in sys.argv[1:] or SECTIONS:
    section = import_module(f"benchmarks.{name}")
    print(f"## {section.__doc__.splitlines()[0]}\n", flush=True)
    section.main()
