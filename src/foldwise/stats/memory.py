"""How far neighbours are alike, in time or along another order.

A series is summed in `OutOfFold.stretches` and written as cosine waves. Without memory all waves have the
same variance, that of the series' total. With memory the slow waves have more, and only they tell it.
"""

from math import inf
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from foldwise.metrics.arrays import divide, sum_of_squares
from foldwise.metrics.out_of_fold import OutOfFold

# Forward in time the estimate is biased too, as each fit is tested right after the rows that it learned.
FEWEST_IN_TIME, FEWEST_IN_BLOCKS = 8, 4


class Memory(NamedTuple):
    stretches: float = inf
    """About how many independent stretches the errors hold."""
    independent_rows: float = inf
    """How many independent rows would tell the mean error as well."""
    needed: int = 0
    """The fewest stretches on which an interval holds."""

    @property
    def allows_an_interval(self) -> bool:
        return self.stretches >= self.needed


_known: WeakKeyDictionary[OutOfFold, Memory] = WeakKeyDictionary()


def memory_of(oof: OutOfFold) -> Memory:
    """The memory of the signed errors. Forward in time, that of the targets counts as much.

    There each fit has seen the latest rows, so its errors look freer of a slow swing than the data are.
    """
    if oof.stretches is None:
        return Memory()
    if oof not in _known:
        answers = oof.answers
        truths = [oof.truth_column(column) for column in range(answers.shape[1])]
        errors = [truth - answers[:, column] for column, truth in enumerate(truths)]
        variance, stretches = long_run_variance(oof, oof.rows, *errors)
        if oof.forward_in_time:
            stretches = min(stretches, (stretches + long_run_variance(oof, oof.rows, *truths)[1]) / 2)
        if oof.forward_in_time and oof.task.is_exclusive:
            # One short spell of a class looks like noise, but is a single event.
            is_unusual = oof.actual != np.bincount(oof.actual).argmax()
            stretches = min(stretches, len(np.unique(oof.stretches[oof.rows[is_unusual]])))
        by_row = sum(sum_of_squares(np.bincount(oof.rows, _centred(oof, oof.rows, each))) for each in errors)
        needed = FEWEST_IN_TIME if oof.forward_in_time else FEWEST_IN_BLOCKS
        _known[oof] = Memory(stretches, oof.n_tested * by_row / variance if variance else inf, needed)
    return _known[oof]


def long_run_variance(oof: OutOfFold, rows: np.ndarray, *series: np.ndarray) -> tuple[float, float]:
    """The variance of a series' total, from the slowest waves that hold half its power; and their number."""
    assert oof.stretches is not None
    count, places = int(oof.stretches.max()) + 1, oof.stretches[rows]
    sums = np.array([np.bincount(places, _centred(oof, rows, each), count) for each in series])
    waves = np.cos(np.pi / count * np.outer(np.arange(count) + 0.5, np.arange(count)))
    power = np.cumsum(np.sum(np.einsum("ib,bw->iw", sums, waves) ** 2, axis=0))
    if power[-1] <= 1e-20 * sum(map(sum_of_squares, series)):
        return 0.0, inf
    slowest = float(np.interp(power[-1] / 2, power, np.arange(count)))
    return float(power[-1] / slowest), slowest


def _centred(oof: OutOfFold, rows: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Less their mean. Outside time, less their class's, as a file that is sorted by class has no swing."""
    if oof.forward_in_time or not oof.task.is_exclusive:
        return values - values.mean()
    classes = oof.truth[rows]
    return values - divide(np.bincount(classes, values), np.bincount(classes))[classes]
