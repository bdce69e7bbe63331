"""Shuffling rows, and fetching a batch of them from the shared data."""

from typing import Any

import numpy as np

from foldwise.data.preprocessing.encoding import BEYOND_REACH
from foldwise.engines.compiled.kernels.fit_records import Loss, Progress, Source
from foldwise.engines.compiled.kernels.jit import inlined, kernel
from foldwise.engines.compiled.kernels.maths import sign
from foldwise.engines.compiled.kernels.matrices import clear_vectors, copy_exactly
from foldwise.engines.compiled.kernels.records import Tensor
from foldwise.engines.compiled.kernels.vectors import (
    LANES,
    Address,
    absolute,
    load,
    load_byte,
    load_one,
    prefetch,
    store,
    store_one,
    where,
)

PREFETCHED = 4 * LANES

# The constants of the SplitMix64 generator.
_INCREMENT, _MIX_1, _MIX_2 = map(np.uint64, (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB))


@inlined
def draw(progress: Progress) -> int:
    """63 random bits."""
    bits = np.uint64(progress.random) + _INCREMENT
    progress.random = np.int64(bits)  # type: ignore[assignment]
    bits = (bits ^ (bits >> np.uint64(30))) * _MIX_1
    bits = (bits ^ (bits >> np.uint64(27))) * _MIX_2
    return np.int64((bits ^ (bits >> np.uint64(31))) >> np.uint64(1))  # type: ignore[return-value]


@kernel
def shuffle(rows: np.ndarray, progress: Progress) -> None:
    """Shuffle in place, by Fisher and Yates's method."""
    for i in range(len(rows) - 1, 0, -1):
        j = (draw(progress) >> 32) * (i + 1) >> 31
        rows[i], rows[j] = rows[j], rows[i]


@inlined
def _read(source: Source, at: int) -> Any:
    return (
        np.float32(load_byte(source.byte_address + at)) if source.is_bytes else load_one(_floats(source) + at)
    )


@inlined
def _floats(source: Source) -> Address:
    return source.byte_address >> 2


@kernel
def prefetch_rows(source: Source, rows: np.ndarray) -> None:
    """Ask the cache for the start of each row, which hides the wait for far rows behind a training step."""
    size = 1 if source.is_bytes else 4
    for row in rows:
        start = (source.byte_address + row * source.width * size) >> 2
        for at in range(start, start + min(source.width + LANES - 1, PREFETCHED), LANES):
            prefetch(at)
        prefetch(source.targets + row * source.target_width)


@kernel
def fetch_inputs(source: Source, batch: Tensor, rows: np.ndarray) -> None:
    """Copy the rows into the batch, and encode them as `Encoding.apply` does."""
    address, stride, width, numbers = batch.address, batch.stride, source.width, source.numbers
    for i, row in enumerate(rows):
        if source.is_bytes:
            for column in range(numbers):
                store_one(address + i * stride + column, _read(source, row * width + column))
        else:
            copy_exactly(address + i * stride, _floats(source) + row * width, numbers)
    center, scale = source.center, source.scale
    if not center:
        return
    for i, row in enumerate(rows):
        out = address + i * stride
        for j in range(0, stride, LANES):
            value, reach = (load(out + j) - load(center + j)) * load(scale + j), load(source.reach + j)
            tamed = where(value == value, sign(value) * reach * BEYOND_REACH, 0.0)
            store(out + j, where(absolute(value) <= reach * reach, value, tamed))
        for column in range(numbers, width):
            slot = int(load_one(source.slots + int(_read(source, row * width + column))))
            if slot >= 0:
                store_one(out + slot, 1.0)


@kernel
def fetch_targets(source: Source, loss: Loss, rows: np.ndarray) -> float:
    """Copy the rows' targets and weights to the loss's buffers, and return their total weight."""
    targets, weights, width = source.targets, source.weights, source.target_width
    clear_vectors(loss.weights, len(rows))
    for column in range(width):
        out = loss.targets + column * loss.capacity
        for i, row in enumerate(rows):
            store_one(out + i, load_one(targets + row * width + column))
    out, summed = loss.weights, 0.0
    for i, row in enumerate(rows):
        weight = load_one(weights + row) if weights else 1.0
        store_one(out + i, weight)
        summed += weight
    return summed
