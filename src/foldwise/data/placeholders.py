"""Numbers such as −999 that stand for "not measured"."""

import numpy as np

FEWEST_REPEATS = 5
FEWEST_OTHER_VALUES = 10
NINES = (999, 9999, 99999, 999999)


def may_hold_placeholder(low: np.ndarray, high: np.ndarray | float) -> np.ndarray:
    """Whether columns with these extremes are worth reading."""
    return ((low <= -9) & (low == np.round(low))) | np.isin(high, NINES)


def find_placeholder(values: np.ndarray) -> float | None:
    """A whole negative number or a run of nines far from all the other values.

    It must recur, unless it is −999 or the like.
    """
    low, high = np.fmin.reduce(values), np.fmax.reduce(values)
    for mark, is_odd in (low, may_hold_placeholder(low, np.nan)), (high, high in NINES):
        if is_odd and np.count_nonzero(values == mark) >= (1 if -mark in NINES else FEWEST_REPEATS):
            others = values[(values != mark) & ~np.isnan(values)]
            is_far = len(others) and np.abs(others - float(mark)).min() > abs(float(mark)) / 2
            if is_far and len(np.unique(others[:10_000])) >= FEWEST_OTHER_VALUES:
                return float(mark)
    return None


def find_unknown_mark(y: np.ndarray) -> float | None:
    """A target's placeholder. Among class codes too, −999 and torch's −100 can mean nothing else."""
    low = np.fmin.reduce(y)
    if low in (-100, -99, *np.negative(NINES)):
        others = y[y > low]
        if len(others) and 0 <= others.min() < others.max():
            return float(low)
    mark = find_placeholder(y)
    # A loss of 10 or a price of 999 may well recur.
    return mark if mark is not None and mark <= -99 else None


def find_doubtful_mark(y: np.ndarray) -> float | None:
    """A value of the target that may mean unknown or be real.

    That is the only negative one, unless it is the thin end of a tail, or nines far above the others.
    """
    low, high = float(y.min()), float(y.max())
    has_nines = low >= 0 and high in (99, *NINES)
    if not (has_nines or (low < 0 and low.is_integer())):
        return None
    values, counts = np.unique(y, return_counts=True)
    if len(values) < 3 or values[1] < 0:
        return None
    if has_nines:
        return high if values[-2] < high / 5 else None
    is_few = len(values) <= FEWEST_OTHER_VALUES
    if counts[0] < 3:
        return low if low == -1 and (is_few or values[1] > (high - values[1]) / 4) else None
    return None if not is_few and values[1] == 0 and counts[0] <= min(counts[1] + 2, 9) else low
