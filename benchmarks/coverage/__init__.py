"""How often the intervals hold the truth, and how often comparisons raise a false alarm."""

from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd

from benchmarks.coverage import tables
from benchmarks.coverage.comparisons import EQUALS, UNEQUALS
from benchmarks.coverage.intervals import SETTINGS, cells


def main(seed: int = 0, cache: Path | None = None, only: str = "") -> None:
    settings = [setting for setting in SETTINGS if only in str(setting)]
    with TemporaryDirectory() as temporary:
        folder = cache or Path(temporary)
        folder.mkdir(parents=True, exist_ok=True)
        found = pd.DataFrame(cell for setting in settings for cell in cells(setting, seed, folder))
        found.to_csv(folder / "cells.csv", index=False)
    if settings:
        tables.print_coverage(found)

    for contests, show in (EQUALS, tables.print_false_alarms), (UNEQUALS, tables.print_power):
        if chosen := [contest for contest in contests if only in str(contest.setting)]:
            show(pd.DataFrame(verdict for contest in chosen for verdict in contest.verdicts(seed)))
