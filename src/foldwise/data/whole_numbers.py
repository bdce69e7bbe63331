"""Whether a target's whole numbers are amounts or class codes.

How many different values there are grows with the rows, so it cannot decide. What does is whether
neighbouring values have like rows: those aged 40 resemble those aged 41, but class 40 is unlike class 41.
Each bound on a share allows for chance, so that a smaller sample turns an answer into a question and not
into the other answer.
"""

from typing import Any

import numpy as np
import pandas as pd
from scipy.special import bdtr, bdtrc, chdtrc, fdtrc

from foldwise.data.features import parts_of, random_rows, take
from foldwise.data.task import UnclearTask

GRADES, TOP_GRADE, FEW_VALUES = 5, 10, 20
"""How many values a short rating scale has, where a long one ends, and the most values that count as few."""
OFF_SCALE = 0.075
"""The share of rows, the commonest value's aside, that may lie outside a short scale."""
RARE_TOP = 0.1
"""The highest value is rare if it has less than this share of its rows and the commonest value's."""
MOST_ROWS, MOST_COLUMNS = 5000, 256
BY_CHANCE = 1e-3
ORDERED, UNORDERED = 0.6, 0.4
"""Bounds on the share of the differences between values that lies between bands of neighbouring ones.

It is 0 for values in a random order.
"""


def is_quantity(name: str, y: np.ndarray, features: Any, rows: np.ndarray) -> bool:
    """Whether the targets `y` of these `rows` are amounts. Raises UnclearTask if nothing tells."""
    codes, values = pd.factorize(y.astype(float), sort=True)
    counts = np.bincount(codes)
    is_few, has_gaps = len(values) <= FEW_VALUES, np.ptp(values) > 2 * len(values)
    unclear = UnclearTask(
        f"The target {name} holds {len(values):,} different whole numbers, and nothing shows whether they "
        'are amounts or class codes. Pass task="regression" or task="classification" (--task).'
    )
    # Amounts such as claims are zero in most rows, so the commonest value is set aside.
    if has_gaps and len(values) - 1 > 0.75 * (len(y) - counts.max()):
        if len(values) > GRADES:
            return True
        raise unclear
    if is_scale := _is_scale(values, counts):
        return False
    if len(values) > len(y) / 2:
        if is_scale is None:
            raise unclear
        return True
    ordered = _neighbours_are_alike(codes, features, rows)
    # Several rows of one subject share an age and look alike, just as a class's do.
    if ordered is False and not _is_bell_shaped(counts):
        return False
    if ordered:
        if is_scale is None:
            raise unclear
        return True
    # The features do not tell, which leaves the values' own frequencies.
    if (values % 1).any():
        return True
    if np.ptp(counts) <= 1 < counts.min():
        return False
    if is_few:
        if not has_gaps and _has_dip(np.delete(counts, counts.argmax())):
            return False
    elif _is_smooth(counts) or (has_gaps and _is_uneven(counts)) or (counts == 1).mean() > 0.25:
        return True
    raise unclear


def lies_apart(codes: np.ndarray, features: Any, rows: np.ndarray) -> bool:
    """Whether the rows of the first of three classes are unlike any mixture of the other two."""
    sample = np.sort(random_rows(len(rows), MOST_ROWS))
    table, codes = _standardised(take(features, rows[sample])), codes[sample]
    if not (counts := np.bincount(codes, minlength=3)).all() or len(codes) <= 3:
        return False
    means = np.array([table[codes == code].mean(axis=0) for code in range(3)])
    noise = ((table - means[codes]) ** 2).sum(axis=0) / (len(codes) - 3)
    steps = (means[0] - means[1:]) / np.sqrt(np.outer(1 / counts[0] + 1 / counts[1:], noise + 1e-12))
    beyond = np.abs(steps).min(axis=0)[steps[0] * steps[1] > 0]
    return bool((fdtrc(1, len(codes) - 3, beyond**2) < 10 * BY_CHANCE / max(table.shape[1], 1)).any())


def _is_scale(values: np.ndarray, counts: np.ndarray) -> bool | None:
    """Whether these are a few grades or codes, unlike counts, which tail off. None if the rows are too few.

    A short scale has nearly all its rows in a few values. A long one's top grade is not rare.
    """
    if len(values) <= GRADES:
        return True
    common = np.sort(counts)[::-1]
    answers = [_is_under(common[GRADES:].sum(), common[1:].sum(), OFF_SCALE)]
    if np.ptp(values) <= TOP_GRADE >= values[-1]:
        # In a few rows the last count of a tail is often not small, so it takes more to trust it.
        is_common = _is_under(common[0], common[0] + counts[-1], 1 - RARE_TOP, risk=0.01)
        answers.append(np.ptp(counts) <= 1 < counts.min() or is_common)
    if any(answers) and len(values) <= FEW_VALUES:
        return True
    return None if any(answers) or None in answers else False


def _is_under(count: int, total: int, share: float, risk: float = 0.05) -> bool | None:
    """Whether `count` of `total` is clearly under this share or clearly over it, else None."""
    if bdtr(count, total, share) < risk:
        return True
    return False if bdtrc(count - 1, total, share) < 0.05 else None


def _neighbours_are_alike(codes: np.ndarray, features: Any, rows: np.ndarray) -> bool | None:
    """Whether neighbouring values have like rows, or None if the features do not tell.

    This is an analysis of variance of each column: between bands of values, and between the values in a band.
    """
    sample = np.sort(random_rows(len(rows), MOST_ROWS))
    table = _standardised(take(features, rows[sample]))
    # Copies of a row would make any value look like a class of its own.
    distinct = ~pd.DataFrame(np.column_stack([table, codes[sample]])).duplicated().to_numpy()
    table, codes = table[distinct], np.unique(codes[sample[distinct]], return_inverse=True)[1]
    if len(codes) < 1.5 * codes.max() + 2:
        return None
    table -= table.mean(axis=0)
    counts = np.bincount(codes)
    middles = (np.cumsum(counts) - counts / 2) / len(codes)
    bands = np.unique((middles * np.clip(len(counts) // 6, 3, 8)).astype(int), return_inverse=True)[1][codes]
    by_band, by_value, total = _explained(table, bands), _explained(table, codes), (table**2).sum(axis=0)

    def stands_out(squares: np.ndarray, freedom: int, left: np.ndarray, freedom_left: int) -> np.ndarray:
        ratio = np.maximum(squares, 0) * freedom_left / (np.maximum(left, 1e-9) * max(freedom, 1))
        return fdtrc(freedom, freedom_left, ratio) < BY_CHANCE / max(table.shape[1], 1)

    n, k, b = len(codes), len(counts), bands.max() + 1
    between = stands_out(by_band, b - 1, total - by_band, n - b)
    within = stands_out(by_value - by_band, k - b, total - by_value, n - k)
    if not (between | within).any():
        return None
    noise = (total - by_value) / max(n - k, 1)
    shares = np.divide(
        by_band - (b - 1) * noise, by_value - (k - 1) * noise, out=np.ones(len(total)), where=within
    )
    # A common class fills a band alone, so that bands differ even where the order means nothing.
    own = counts[codes] / np.bincount(bands)[bands]
    by_chance = 1 - (1 - own.mean()) / (1 - counts @ counts / n**2)
    share = (np.median(shares[between | within]) - by_chance) / max(1 - by_chance, 1e-9)
    return True if share > ORDERED else False if share < UNORDERED else None


def _standardised(features: Any) -> np.ndarray:
    """Some of the columns as centred ranks, without those that only follow the order of the rows."""
    frames = []
    for part in parts_of(features):
        flat = part if part.ndim == 2 else part.reshape(part.shape[0], -1)
        some = np.unique(np.linspace(0, flat.shape[1] - 1, min(flat.shape[1], MOST_COLUMNS), dtype=int))
        flat = flat.iloc[:, some] if isinstance(flat, pd.DataFrame) else flat[:, some]
        frames.append(pd.DataFrame(flat.toarray() if hasattr(flat, "toarray") else flat))
    columns = [
        column.to_numpy(float, na_value=np.nan)
        if column.dtype.kind in "biuf"
        else pd.factorize(column.astype(str), sort=True)[0]
        for frame in frames
        for _, column in frame.items()
    ]
    ranks = pd.DataFrame(np.array(columns).T).rank(pct=True)
    ranks = (ranks - ranks.mean()).fillna(0).to_numpy()
    # A few unusual values could share a target by chance, which the F test would not allow for.
    varies = (ranks != np.median(ranks, axis=0)).sum(axis=0) >= min(30, len(ranks) / 4)
    return ranks[:, varies & (np.diff(ranks, axis=0) < 0).any(axis=0)]


def _explained(table: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """Each column's sum of squares between the codes."""
    counts = np.bincount(codes)
    sums = np.add.reduceat(table[np.argsort(codes, kind="stable")], np.cumsum(counts) - counts)
    return (sums**2 / counts[:, None]).sum(axis=0)


def _is_uneven(counts: np.ndarray) -> bool:
    return bool(chdtrc(len(counts) - 1, len(counts) * counts.var() / counts.mean()) < BY_CHANCE)


def _is_smooth(counts: np.ndarray) -> bool:
    """Whether the values are unequally common, but each about as common as the next."""
    return _is_uneven(counts) and bool((np.diff(counts) ** 2).mean() < 1.2 * counts.var())


def _has_dip(counts: np.ndarray) -> bool:
    """Whether some value is much rarer than one below it and one above, as few amounts are."""
    around = np.minimum(np.maximum.accumulate(counts), np.maximum.accumulate(counts[::-1])[::-1])
    return bool((around - counts > 3 * np.sqrt(around + counts)).any())


def _is_bell_shaped(counts: np.ndarray) -> bool:
    """Whether the values at both ends are much rarer than those between."""
    low, *middle, high = (part.mean() for part in np.array_split(counts, 5))
    return bool(np.mean(middle) > 1.5 * max(low, high)) and _is_smooth(counts)
