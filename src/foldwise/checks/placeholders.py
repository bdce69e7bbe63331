"""Numbers such as −999 that stand for "not measured"."""

from collections.abc import Iterator

import numpy as np

from foldwise.checks.finding import Finding, column_names
from foldwise.data.dataset import Dataset

SAMPLE_ROWS = 4000
FEWEST_REPEATS = 5
FEWEST_OTHER_VALUES = 10


def placeholders(dataset: Dataset) -> Iterator[Finding]:
    if dataset.schema is None:
        return
    rows, target = slice(None, None, -(-len(dataset) // SAMPLE_ROWS)), dataset.target
    names = [number.name for number in dataset.schema.numbers]
    found = dict(_suspects(dataset.matrix[rows, : len(names)], names))
    if target.task == "regression":
        found = dict(_suspects(target.values[rows], target.labels.tolist())) | found
    for value in dict.fromkeys(found.values()):
        yield Finding(
            "placeholder-value",
            f"{value:g} recurs in {column_names(name for name in found if found[name] == value)}, far from "
            "all other values. If it means missing, empty those cells: as a number it distorts the score.",
        )


def _suspects(table: np.ndarray, names: list) -> Iterator[tuple[object, float]]:
    """A round negative number where the others are about zero or more, or a run of nines far above them."""
    low, high = np.fmin.reduce(table), np.fmax.reduce(table)
    for extremes, looks_odd in (
        (low, (low <= -9) & (low == np.round(low))),
        (high, np.isin(high, [999, 9999, 99999, 999999])),
    ):
        for index in np.flatnonzero(looks_odd):
            column, value = table[:, index], float(extremes[index])
            others = np.unique(column[(column != value) & ~np.isnan(column)])
            if (column == value).sum() < FEWEST_REPEATS or len(others) < FEWEST_OTHER_VALUES:
                continue
            if np.abs(others - value).min() > abs(value) / 2:
                yield names[index], value
