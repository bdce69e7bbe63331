"""Findings about outside rows that a run has seen already. A run keeps a hash of each row, not the row."""

import math
from collections.abc import Iterator
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd

from foldwise.checks.finding import Finding, listed
from foldwise.data.dataset import Dataset
from foldwise.data.features import as_array, as_frame, factorize, is_sparse, numbers_of, spaced
from foldwise.data.items import Items
from foldwise.execution.run import Run

MOST_VALUES_HASHED = 4096
"""Of one row. Larger rows that differ do so in an even sample of their values too."""
BLOCK_VALUES = 1 << 16
MOST_ROWS_COPIED, MOST_VALUES_COPIED = 1 << 14, 1 << 22
DEVIATIONS = 3
"""By how many standard deviations matches must exceed those that chance gives."""


def hash_rows(features: Any) -> np.ndarray | None:
    """64 bits for each row, or None for rows that would have to be loaded. Stored runs rely on these."""
    if is_sparse(features):
        rows = features.tocsr()
        sums = np.cumsum(_bits(rows.data) * _factors(rows.shape[1])[rows.indices], dtype=np.uint64)
        return np.diff(np.concatenate([np.zeros(1, np.uint64), sums])[rows.indptr])
    if isinstance(features, Items):
        return _hash_items(features)
    if (frame := as_frame(features)) is not None:
        return _hash_frame(frame)
    if isinstance(features, dict):
        features = [features[name] for name in sorted(features, key=str)]
    if isinstance(features, list | tuple):
        total: Any = np.zeros(1, np.uint64)
        for part in features:
            if (hashes := hash_rows(_plain(part) if isinstance(part, list | tuple) else part)) is None:
                return None
            total = pd.util.hash_array(total + hashes)
        return total
    return _hash_array(as_array(features)) if hasattr(features, "__array__") else None


def _hash_items(items: Items) -> np.ndarray | None:
    """A few at a time, since taking them makes a copy."""
    parts = []
    for block in _blocks(items.shape):
        try:
            rows = items[np.arange(*block.indices(len(items)))].given()
            if isinstance(rows, list | tuple) and not items.several:
                rows = _plain(rows)
            hashes = hash_rows(getattr(rows, "tensors", rows))  # A TensorDataset is in memory.
        except (TypeError, ValueError, RuntimeError):  # Any object may claim to be an array.
            return None
        if hashes is None:
            return None
        parts.append(hashes)
    return np.concatenate(parts)


def _blocks(shape: tuple[int, ...]) -> Iterator[slice]:
    step = max(1, min(MOST_ROWS_COPIED, MOST_VALUES_COPIED // max(math.prod(shape[1:]), 1)))
    return (slice(start, start + step) for start in range(0, shape[0], step))


def _plain(items: Any) -> np.ndarray:
    return np.fromiter(items, object, len(items))


def _hash_array(array: np.ndarray) -> Any:
    if array.dtype.names:
        return hash_rows([array[name] for name in array.dtype.names])
    if not array.flags.c_contiguous and len(blocks := list(_blocks(array.shape))) > 1 and array.ndim > 2:
        return np.concatenate([_hash_array(array[block]) for block in blocks])  # Reshaping copies it.
    values = array.reshape(len(array), -1)
    if values.dtype.kind not in "biuf":
        return _hash_frame(pd.DataFrame(values))
    values = values[:, spaced(max(values.shape[1], 1), MOST_VALUES_HASHED)]
    return _hash_numbers(values, _factors(values.shape[1]))


def _hash_frame(frame: pd.DataFrame) -> np.ndarray | None:
    frame = frame.iloc[:, spaced(max(frame.shape[1], 1), MOST_VALUES_HASHED)].infer_objects()
    factors = _factors(frame.shape[1])
    are_numbers = np.array([dtype.kind in "biuf" for dtype in frame.dtypes], bool)
    total = _hash_numbers(numbers_of(frame.loc[:, are_numbers]), factors[are_numbers])
    for place in np.flatnonzero(~are_numbers):
        cells = frame.iloc[:, place].to_numpy(object)
        try:
            codes, cells = factorize(cells)
        except TypeError:  # Arrays and lists have no hash.
            codes = np.arange(len(cells))
        if None in (texts := [_spelled(cell) for cell in cells]):
            return None
        total += pd.util.hash_array(_plain([*texts, ""]), categorize=False)[codes] * factors[place]
    return total


def _hash_numbers(values: np.ndarray, factors: np.ndarray) -> np.ndarray:
    step = BLOCK_VALUES // max(values.shape[1], 1)
    blocks = (values[start : start + step] for start in range(0, len(values), step))
    return np.concatenate([np.einsum("ij,j->i", _bits(block), factors) for block in blocks])


def _spelled(cell: Any) -> str | None:
    """Text that is equal for equal cells, or None for an object whose contents are unknown."""
    if isinstance(cell, str | PathLike) or pd.api.types.is_scalar(cell):
        return "" if pd.isna(cell) else ascii(str(cell))
    if isinstance(cell, dict | list | tuple):
        parts = [_spelled(part) for part in (cell.values() if isinstance(cell, dict) else cell)]
        return None if None in parts else str(parts)
    return str(_hash_array(as_array(cell).reshape(1, -1))) if hasattr(cell, "__array__") else None


def _bits(values: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore"):
        bits = np.add(values, 0, dtype=np.float32).view(np.uint32)  # Adding zero turns −0 into 0.
    bits ^= bits >> 16
    return bits


def _factors(count: int) -> np.ndarray:
    return pd.util.hash_array(np.arange(1, count + 1, dtype=np.uint64)) | np.uint64(1)


def check_overlap(run: Run, outside: Dataset, hashes: np.ndarray | None) -> Iterator[Finding]:
    """Findings for outside rows, with these hashes, that are no fair test of the run's models."""
    plan, trained = run.metadata.plan, _trained_rows(run)
    if hashes is not None and (known := run.metadata.row_hashes) is not None:
        clusters = trained if plan.clusters is None or plan.order is not None else plan.clusters[trained]
        yield from _copies(outside, hashes, known[trained], clusters)
    if outside.groups is None and not outside.independent:
        if plan.groups is not None:
            yield _ignored("kept groups together", "groups (--group)")
        elif (plan.time is not None or plan.order is not None) and outside.time is None:
            yield _ignored("followed the rows' order", "time (--time) or groups (--group)")
    if plan.groups is not None and (names := run.metadata.group_names) is not None:
        yield from _shared_groups(outside, names[np.unique(plan.groups[trained])])


def _trained_rows(run: Run) -> np.ndarray:
    plan = run.metadata.plan
    trained = np.full(len(plan.target.values), run.refit is not None)
    for split in plan.splits:
        if not trained.all():
            trained[plan.train_rows(split)] = True
    return np.flatnonzero(trained)


def _copies(
    outside: Dataset, hashes: np.ndarray, known: np.ndarray, clusters: np.ndarray
) -> Iterator[Finding]:
    """New rows may match by chance, as often as a training row matches an unrelated one."""
    is_copy = pd.Index(hashes).isin(known)
    if not is_copy.any():
        return
    distinct = pd.DataFrame({"hash": known, "cluster": clusters}).drop_duplicates()["hash"]
    chance, rows = distinct.duplicated(keep=False).mean(), len(hashes)
    variance = rows * chance * (1 - chance) * (1 + 2 * rows / len(distinct))
    if is_copy.sum() > rows * chance + DEVIATIONS * np.sqrt(variance):
        by_chance = f", where chance explains about {rows * chance:,.0f}" if rows * chance >= 0.5 else ""
        yield Finding(
            "training-rows",
            f"{is_copy.sum():,} of {rows:,} rows have the same features as a training row{by_chance}: "
            f"{listed(outside.positions[is_copy])} (counting from 0). That flatters the score. Remove them.",
        )


def _shared_groups(outside: Dataset, known: np.ndarray) -> Iterator[Finding]:
    def spelled(name: Any) -> str:
        text = str(name).strip().removesuffix(".0")
        return text.lstrip("0") if text.isdecimal() else text

    seen = set(map(spelled, known))
    if outside.group_names is not None and (shared := [n for n in outside.group_names if spelled(n) in seen]):
        yield Finding(
            "training-groups",
            f"{len(shared):,} of {len(outside.group_names):,} groups were trained on: {listed(shared)}. That "
            "flatters the score. Remove their rows, or rename groups that only share a name.",
        )


def _ignored(what: str, argument: str) -> Finding:
    return Finding(
        "assumed-independent",
        f"The run's splits {what}, but these rows are scored as independent, so the intervals may be too "
        f"narrow. Pass {argument}, or groups=False (--no-groups) if they are independent.",
    )
