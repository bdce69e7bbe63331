"""The automatic preprocessing of one fit: imputing, scaling and one-hot encoding, learned on its rows."""

from dataclasses import dataclass

import numpy as np

MOST_SLOTS = 100
"""A column with more categories keeps its commonest ones, and the rest share the last slot."""

BLOCK_VALUES = 1 << 17


@dataclass(frozen=True, eq=False)
class Encoding:
    """Maps a matrix of numbers and category codes to a model's input.

    It is small, and applied a batch at a time, so that all fits can share one copy of the matrix.
    """

    center: np.ndarray
    """The mean of each number, which also stands in for missing ones."""
    scale: np.ndarray
    """One over the standard deviation, or zero for a number that never varied."""
    slots: np.ndarray
    """For each category code, the input that it sets to one, or −1."""
    shape: tuple[int, ...]

    @classmethod
    def learn(
        cls,
        matrix: np.ndarray,
        rows: np.ndarray,
        level_counts: tuple[int, ...],
        shape: tuple[int, ...] | None = None,
        shared_axes: tuple[int, ...] = (),
    ) -> "Encoding":
        """If the numbers are samples of some `shape`, those along `shared_axes` share a mean and scale."""
        numbers = matrix.shape[1] - len(level_counts)
        mean, variance = _moments(matrix[:, :numbers], rows)
        if shape and shared_axes:
            means = mean.reshape(shape)
            shared = means.mean(shared_axes, keepdims=True)
            pooled = (
                shared,
                (variance.reshape(shape) + (means - shared) ** 2).mean(shared_axes, keepdims=True),
            )
            mean, variance = (np.broadcast_to(moment, shape).ravel() for moment in pooled)
        scale = np.divide(1, np.sqrt(np.abs(variance)), out=np.zeros(numbers), where=variance > 1e-70)
        seen = np.bincount(matrix[rows, numbers:].astype(np.intp).ravel(), minlength=sum(level_counts))
        slots, width = [np.empty(0)], numbers
        for counts in np.split(seen, np.cumsum(level_counts))[:-1]:
            slots.append(_assign_slots(counts, first=width))
            width += min(len(counts) - 1, MOST_SLOTS)
        return cls(
            mean.astype("f4"), scale.astype("f4"), np.concatenate(slots).astype("f4"), shape or (width,)
        )

    def apply(self, matrix: np.ndarray) -> np.ndarray:
        numbers = len(self.center)
        encoded = np.zeros((len(matrix), np.prod(self.shape)), np.float32)
        np.multiply(matrix[:, :numbers] - self.center, self.scale, out=encoded[:, :numbers])
        encoded[np.isnan(encoded)] = 0
        slots = self.slots[matrix[:, numbers:].astype(np.intp)].astype(np.intp)
        encoded[np.nonzero(slots >= 0)[0], slots[slots >= 0]] = 1
        return encoded.reshape(len(matrix), *self.shape)


def _moments(matrix: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Means and variances of the known values, a block at a time to spare memory."""
    step = max(1, BLOCK_VALUES // max(matrix.shape[1], 1))
    count, total, squares = np.zeros((3, matrix.shape[1]))
    # Measuring from one of a column's own values leaves a constant column with a variance of exactly zero.
    pivot = matrix[rows[0]].astype(np.float64)
    for first in range(0, len(rows), step):
        block = matrix[rows[first : first + step]].astype(np.float64)
        count += len(block)
        if (gaps := np.isnan(block)).any() or np.isnan(pivot).any():
            pivot = np.where(np.isnan(pivot), np.fmax.reduce(block), pivot)
            count -= gaps.sum(axis=0)
        block -= pivot
        block[gaps] = 0
        total += block.sum(axis=0)
        squares += np.einsum("ij,ij->j", block, block)
    shift = total / np.maximum(count, 1)
    return np.nan_to_num(pivot) + shift, squares / np.maximum(count, 1) - shift**2


def _assign_slots(counts: np.ndarray, first: int) -> np.ndarray:
    """`counts[0]` is for values outside the schema. A category that the fit never saw sets nothing."""
    if len(counts) - 1 <= MOST_SLOTS:
        return np.where(counts > 0, first + np.arange(len(counts)) - 1, -1)
    commonest = np.argsort(-counts, kind="stable")[: MOST_SLOTS - 1]
    commonest = commonest[counts[commonest] > 0]
    slots = np.full(len(counts), first + MOST_SLOTS - 1)
    slots[commonest] = first + np.arange(len(commonest))
    return slots
