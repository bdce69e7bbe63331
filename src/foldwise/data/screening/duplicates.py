"""Rows that are copies of each other, as opposed to alike by chance.

A model scores perfectly on a test row whose copy it trained on, so copies must stay in one fold.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from foldwise.data.features import is_sparse, spaced

UNLIKELY, LIKELY = 0.01, 0.5
"""A row is copied if fewer repeats of it are to be expected than the first, and never above the second."""
TIMES_CHANCE = 3
"""Repeats that are this much commoner than chance would make them are mostly copies."""

MOST_USUAL_ROWS = 2
BLOCK_VALUES = 1 << 18
GLANCE_COLUMNS = 8
MOST_COLUMNS_WEIGHED = 2000
WIDEST_NATURAL = 64
ONE_HOT_SAMPLE_ROWS = 2000
SKETCH_COLUMNS = 16


def find_copies(matrix: np.ndarray, targets: np.ndarray, ignored: Sequence[int] = ()) -> np.ndarray | None:
    """For each row the first row that it is a copy of, or itself. None if no row is copied."""
    if 0 < len(ignored) < matrix.shape[1]:
        matrix = matrix[:, np.delete(np.arange(matrix.shape[1]), list(ignored))]
    if matrix.size == 0:
        return None
    if is_sparse(matrix):
        matrix = _sketch(matrix)
    with np.errstate(over="ignore"):
        targets = targets.reshape(len(matrix), -1).astype(np.float32)
    first = _first_equal_rows(matrix, targets)
    sizes = np.bincount(first, minlength=len(first))
    distinct, repeated = np.flatnonzero(sizes), np.flatnonzero(sizes > 1)
    # A row that fills half a fold is a usual value, such as "nothing measured", and would wreck the folds.
    # Several such rows are a rare class that was oversampled.
    is_heavy = sizes[repeated] > max(len(first) / 20, 10 * np.median(sizes[distinct]))
    if is_heavy.sum() <= MOST_USUAL_ROWS:
        repeated = repeated[~is_heavy]
    if len(repeated) == 0:
        return None
    columns = [*targets.T, *_without_one_hot(matrix[:, spaced(matrix.shape[1], MOST_COLUMNS_WEIGHED)])]
    copied = repeated[_are_unlikely(columns, distinct, repeated, len(first))]
    if len(copied) == 0 or len(repeated) <= TIMES_CHANCE * _expected_repeats(columns, distinct):
        return None
    return np.where(np.isin(first, copied), first, np.arange(len(first)))


def components(count: int, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """For each of `count` things, the lowest that a chain of links from `first` to `second` leads to."""
    from scipy.sparse import coo_array, csgraph

    links = coo_array((np.ones(len(first), bool), (first, second)), shape=(count, count))
    labels = csgraph.connected_components(links, directed=False)[1]
    return np.unique(labels, return_index=True)[1][labels]


def _sketch(matrix: Any) -> np.ndarray:
    """A few dense columns, in which a row's first, second, ... stored values are codes of place and value.

    For one-hot columns these are the categories again.
    """
    matrix = matrix.copy()
    matrix.eliminate_zeros()
    matrix.sort_indices()
    counts = np.diff(matrix.indptr)
    width = min(SKETCH_COLUMNS, 1 + 2 * int(counts.mean()), max(1, counts.max()))
    rows = np.repeat(np.arange(len(counts)), counts)
    cells = rows * width + (np.arange(len(rows)) - matrix.indptr[rows]) % width
    pairs = matrix.indices.astype(np.uint64) << np.uint64(32) | matrix.data.view(np.uint32)
    codes = pd.util.hash_array(pairs) >> np.uint64(40)  # As many bits as float32 holds.
    sums = np.bincount(cells, codes.astype(float), minlength=len(counts) * width)
    return (sums % (1 << 24)).astype(np.float32).reshape(-1, width)


def _hash(values: np.ndarray, salt: int) -> np.ndarray:
    """64 bits for each row: a random linear combination of its values' bits."""
    bits = (values + np.float32(0)).view(np.uint32)  # Adding zero turns −0 into 0.
    factors = np.random.default_rng(salt).integers(1 << 64, size=values.shape[1], dtype=np.uint64)
    return np.einsum("ij,j->i", bits ^ (bits >> 16), factors | np.uint64(1))


def _first_equal_rows(matrix: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """For each row, the first with the same features and targets."""
    first = np.arange(len(matrix))
    hashes = _hash(targets, salt=0)
    # A few columns tell most rows apart, which saves reading the rest.
    glance = hashes + _hash(matrix[:, spaced(matrix.shape[1], GLANCE_COLUMNS)], salt=1)
    suspects = np.flatnonzero(pd.Index(glance).duplicated(keep=False))
    step = max(1, BLOCK_VALUES // matrix.shape[1])
    for start in range(0, len(suspects), step):
        rows = suspects[start : start + step]
        hashes[rows] += _hash(matrix[rows], salt=1)
    _, earliest, which = np.unique(hashes[suspects], return_index=True, return_inverse=True)
    first[suspects] = suspects[earliest][which]
    return first


def _without_one_hot(matrix: np.ndarray) -> Iterator[np.ndarray]:
    """The columns, with each run of one-hot ones as a single code. Apart they would make rows look rare."""
    sample = matrix[spaced(len(matrix), ONE_HOT_SAMPLE_ROWS)]
    is_binary = ((sample == 0) | (sample == 1)).all(axis=0)
    start = 0
    while start < matrix.shape[1]:
        end, is_set = start + 1, sample[:, start] == 1
        while end < len(is_binary) and is_binary[start] and is_binary[end] and not sample[is_set, end].any():
            end, is_set = end + 1, is_set | (sample[:, end] == 1)
        codes = np.arange(1, end - start + 1, dtype=np.float32)
        yield matrix[:, start] if len(codes) == 1 else matrix[:, start:end] @ codes
        start = end


def _are_unlikely(
    columns: list[np.ndarray], distinct: np.ndarray, repeated: np.ndarray, rows: int
) -> np.ndarray:
    """Whether each repeated row would hardly recur if its values were drawn from their columns one by one."""
    expected = np.full(len(repeated), float(rows))
    # Where many rows recur, a row's recurring needs to be less of a surprise.
    recurring, rows_each = len(repeated) / len(distinct), rows / len(distinct)
    limit = np.clip(recurring * rows_each / TIMES_CHANCE, UNLIKELY, LIKELY)
    among_distinct = np.searchsorted(distinct, repeated)
    for column in columns:
        codes = pd.factorize(column[distinct], use_na_sentinel=False)[0]
        expected *= np.bincount(codes)[codes[among_distinct]] / len(distinct)
        if expected.max() < limit:
            break
    return expected < limit


def _expected_repeats(columns: list[np.ndarray], distinct: np.ndarray) -> float:
    """How many rows should repeat by chance, judging by the pairs that miss in just one column.

    Related columns make repeats far likelier than their separate frequencies suggest. They make near
    misses likelier in the same measure, whereas copying makes no near misses.
    """
    if len(columns) > WIDEST_NATURAL:
        return 0.0

    def hash_of(index: int) -> np.ndarray:
        return _hash(columns[index][distinct, None], salt=index)

    whole = sum(map(hash_of, range(len(columns))))
    expected = 0.0
    for index in range(len(columns)):
        own = hash_of(index)
        alike = np.bincount(pd.factorize(whole - own)[0])
        if near_misses := (alike * (alike - 1) // 2).sum():
            agreement = ((np.bincount(pd.factorize(own)[0]) / len(distinct)) ** 2).sum()
            expected = max(expected, near_misses * min(agreement / (1 - agreement), 1.0))
    return expected
