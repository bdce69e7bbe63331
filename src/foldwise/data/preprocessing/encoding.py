"""The automatic preprocessing of one fit: imputing, scaling and one-hot encoding, learned on its rows."""

import math
from dataclasses import dataclass

import numpy as np

MOST_SLOTS = 100
"""A column with more categories keeps its commonest ones, and the rest share the last slot."""

BLOCK_VALUES = 1 << 17

LEAST_REACH, BEYOND_REACH = 3.0, 1.5
FEW_WILD, MOST_WILD = 0.002, 0.03
"""Shares of a column's values at one end. Up to the first may be wild, or the second if no target follows."""
FEWEST_TAME = 16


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
    reach: np.ndarray | None = None
    """How many standard deviations out each number's ordinary values go.

    A value beyond the square of that is wild, and is brought in to `BEYOND_REACH` times it. The square
    leaves a long tail its room.
    """

    @property
    def reaches(self) -> np.ndarray:
        """`reach`, or infinity for an encoding that was stored without one."""
        return np.full(len(self.center), np.inf, np.float32) if self.reach is None else self.reach

    @classmethod
    def learn(
        cls,
        matrix: np.ndarray,
        rows: np.ndarray,
        level_counts: tuple[int, ...],
        shape: tuple[int, ...] | None = None,
        shared_axes: tuple[int, ...] = (),
        amounts: np.ndarray | None = None,
    ) -> "Encoding":
        """Learn from these rows. In samples of some `shape`, numbers along `shared_axes` are scaled alike.

        `amounts` are a regression's targets, for each row of the matrix. Only those of `rows` are read.
        """
        numbers = matrix.shape[1] - len(level_counts)
        # The columns that share a mean and scale, as (positions, channels).
        members = np.arange(numbers)[None]
        if shape and shared_axes:
            members = np.moveaxis(members.reshape(shape), shared_axes, range(len(shared_axes)))
            members = members.reshape(math.prod(shape[axis] for axis in shared_axes), -1)
        mean, scale, reach = figures = np.empty((3, numbers), np.float32)
        figures[:, members] = _standardisation(matrix[:, :numbers], rows, members, amounts)[:, None]
        seen = np.bincount(matrix[rows, numbers:].astype(np.intp).ravel(), minlength=sum(level_counts))
        slots, width = [np.empty(0)], numbers
        for counts in np.split(seen, np.cumsum(level_counts))[:-1]:
            slots.append(_assign_slots(counts, first=width))
            width += min(len(counts) - 1, MOST_SLOTS)
        return cls(mean, scale, np.concatenate(slots).astype("f4"), shape or (width,), reach)

    def apply(self, matrix: np.ndarray) -> np.ndarray:
        """These rows of the matrix as a model's input."""
        numbers = len(self.center)
        encoded = np.zeros((len(matrix), np.prod(self.shape)), np.float32)
        values, reach = encoded[:, :numbers], self.reaches
        with np.errstate(over="ignore", invalid="ignore"):
            np.multiply(matrix[:, :numbers] - self.center, self.scale, out=values)
            if (odd := ~(np.abs(values) <= reach * reach)).any():
                values[odd] = np.nan_to_num(np.sign(values[odd]) * reach[odd.nonzero()[1]] * BEYOND_REACH)
        slots = self.slots[matrix[:, numbers:].astype(np.intp)].astype(np.intp)
        encoded[np.nonzero(slots >= 0)[0], slots[slots >= 0]] = 1
        return encoded.reshape(len(matrix), *self.shape)


def _standardisation(
    matrix: np.ndarray, rows: np.ndarray, members: np.ndarray, amounts: np.ndarray | None
) -> np.ndarray:
    """Each channel's mean, scale and reach, from its values other than the wild ones."""
    means, variances, lows, highs = (figure[members] for figure in _moments(matrix, rows))
    mean = means.mean(axis=0)
    variance = (variances + (means - mean) ** 2).mean(axis=0)
    farthest = np.fmax(np.fmax.reduce(highs) - mean, mean - np.fmin.reduce(lows))

    # Wild values inflate the variance, yet they still stand out against it.
    count = len(rows) * len(members)
    is_suspect = farthest**2 > min(36, count / 5) * variance
    suspects = np.flatnonzero(is_suspect & (count > FEWEST_TAME) & (matrix.dtype.kind == "f"))
    step = max(1, BLOCK_VALUES // count)
    for first in range(0, len(suspects), step):
        channels = suspects[first : first + step]
        values = matrix[np.ix_(rows, members[:, channels].ravel())].reshape(count, -1).T
        ordered = np.sort(values)
        few, most = (max(2, int(share * count)) for share in (FEW_WILD, MOST_WILD))
        wild = _find_wild(ordered, most)
        if amounts is not None:
            for line in np.flatnonzero(wild.any(axis=1)):
                if _stand_out(amounts[rows], np.isin(values[line], ordered[line, wild[line]])):
                    wild[line] = False
        wild |= _find_wild(ordered, few)
        if (found := wild.any(axis=1)).any():
            channels, tame = channels[found], np.where(wild, np.nan, ordered)[found]
            mean[channels], variance[channels] = np.nanmean(tame, 1, float), np.nanvar(tame, 1, float)
            farthest[channels] = np.nanmax(np.abs(tame - mean[channels, None]), axis=1)
    scale = np.divide(1, np.sqrt(np.abs(variance)), out=np.zeros(len(mean)), where=variance > 1e-70)
    return np.stack([mean, scale, np.fmax(farthest * scale, LEAST_REACH)])


def _stand_out(amounts: np.ndarray, chosen: np.ndarray) -> bool:
    """Whether the chosen rows' targets lie far from the others, so that their far values are real."""
    center = np.median(amounts[~chosen], axis=0)
    distance = np.median(np.abs(amounts[chosen] - center), axis=0)
    return bool((distance > LEAST_REACH * amounts[~chosen].std(axis=0)).any())


def _find_wild(values: np.ndarray, ends: int) -> np.ndarray:
    """Marks those of each sorted line's `ends` lowest and highest that lie beyond the reach squared."""
    known = np.count_nonzero(~np.isnan(values), axis=1, keepdims=True)
    wild = np.zeros(values.shape, bool)
    top = np.take_along_axis(values, np.maximum(known - 1 - np.arange(ends + 1), 0), 1).astype(float)
    bottom = values[:, : ends + 1].astype(float)
    # It takes a gap as wide as the inner values' range, which rules out most lines cheaply.
    inner, gap = top[:, -1] - bottom[:, -1], np.hstack([np.diff(bottom), -np.diff(top)]).max(axis=1)
    # A column that is constant but for a few values, such as a rare flag, has no scale to judge them by.
    if (lines := (gap >= inner) & (inner > 0) & (known[:, 0] > FEWEST_TAME)).any():
        wild[lines] = _beyond_jump(values[lines], known[lines], ends)
    return wild


def _beyond_jump(values: np.ndarray, known: np.ndarray, ends: int) -> np.ndarray:
    places = np.arange(values.shape[1])
    is_inner = (places >= ends) & (places < known - ends)
    with np.errstate(invalid="ignore", divide="ignore"):
        count = is_inner.sum(axis=1, keepdims=True)
        distances = np.abs(values - np.sum(values, 1, float, keepdims=True, where=is_inner) / count)
        distances /= np.sqrt(np.sum(distances**2, 1, keepdims=True, where=is_inner) / count)
    inner_reach = np.max(distances, 1, keepdims=True, where=is_inner, initial=LEAST_REACH)
    outer = np.hstack([distances[:, :ends], np.take_along_axis(distances, known - 1 - places[:ends], 1)])
    outer = np.sort(np.hstack([inner_reach, np.fmax(outer, inner_reach)]))
    is_jump = outer[:, 1:] > outer[:, :-1] ** 2
    nearest_wild = np.min(outer[:, 1:], 1, keepdims=True, where=is_jump, initial=np.inf)
    return (distances >= nearest_wild) & np.isfinite(nearest_wild)


def _moments(matrix: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, ...]:
    """Means, variances, minima and maxima of the known values, a block at a time to spare memory."""
    step = max(1, BLOCK_VALUES // max(matrix.shape[1], 1))
    count, total, squares = np.zeros((3, matrix.shape[1]))
    # Measuring from one of a column's own values leaves a constant column with a variance of exactly zero.
    pivot = low = high = matrix[rows[0]].astype(np.float64)
    for first in range(0, len(rows), step):
        block = matrix[rows[first : first + step]]
        low, high = np.fmin(low, np.fmin.reduce(block)), np.fmax(high, np.fmax.reduce(block))
        block = block.astype(np.float64)
        count += len(block)
        if (gaps := np.isnan(block)).any() or np.isnan(pivot).any():
            pivot = np.where(np.isnan(pivot), np.fmax.reduce(block), pivot)
            count -= gaps.sum(axis=0)
        block -= pivot
        block[gaps] = 0
        total += block.sum(axis=0)
        squares += np.einsum("ij,ij->j", block, block)
    shift = total / np.maximum(count, 1)
    return np.nan_to_num(pivot) + shift, squares / np.maximum(count, 1) - shift**2, low, high


def _assign_slots(counts: np.ndarray, first: int) -> np.ndarray:
    """`counts[0]` is for values outside the schema. A category that the fit never saw sets nothing."""
    if len(counts) - 1 <= MOST_SLOTS:
        return np.where(counts > 0, first + np.arange(len(counts)) - 1, -1)
    commonest = np.argsort(-counts, kind="stable")[: MOST_SLOTS - 1]
    commonest = commonest[counts[commonest] > 0]
    slots = np.full(len(counts), first + MOST_SLOTS - 1)
    slots[commonest] = first + np.arange(len(commonest))
    return slots
