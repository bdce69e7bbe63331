"""How often the intervals hold the truth, how wide they are, and what comparisons and searches find."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pandas as pd

from benchmarks.coverage import tables as printing
from benchmarks.coverage.cache import cached
from benchmarks.coverage.intervals import cells
from benchmarks.coverage.searches import searches
from benchmarks.coverage.settings import settings
from benchmarks.coverage.training import trials

DATA_SETS = 150


def main(
    seed: int = 0,
    data_sets: int = DATA_SETS,
    cache: Path | None = None,
    only: str = "",
    tables: Path | None = None,
) -> None:
    with TemporaryDirectory() as temporary:
        folder = cache or Path(temporary)
        folder.mkdir(parents=True, exist_ok=True)

        def simulated(name: object, simulate: Callable[[int, int], Any], count: int = data_sets) -> list[Any]:
            name = f"{name}, seed {seed}, {count} data sets"
            return cached(folder, name, lambda: [simulate(seed, index) for index in range(count)])

        if chosen := [each for each in settings(tables) if only in str(each)]:
            found = pd.DataFrame(
                cell for each in chosen for cell in cells(each, simulated(each, partial(trials, each)))
            )
            found.to_csv(folder / "cells.csv", index=False)
            printing.print_cells(found)
        if only in "searches":
            printing.print_searches(
                pd.DataFrame(line for each in simulated("searches", searches, 3 * data_sets) for line in each)
            )
