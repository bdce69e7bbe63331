"""Predictions sorted by confidence within each class and segment, and running sums over them."""

import numpy as np

from foldwise.stats.scorer import segment_ids


class Ranking:
    """c columns of P confidences, laid end to end as c × S cells that are each in ascending order.

    The methods take values in that order, on the last axis.
    """

    def __init__(self, confidence: np.ndarray, bounds: np.ndarray) -> None:
        """`confidence` is (c, P)."""
        columns, length = confidence.shape
        self.order, ordered = _sort_segments(confidence, bounds)
        self._starts = (length * np.arange(columns)[:, None] + bounds[:-1]).ravel()
        self._sizes = np.tile(bounds[1:] - bounds[:-1], columns)

        ordered = ordered.ravel()
        equals_previous = np.zeros(len(ordered) + 1, dtype=bool)
        equals_previous[1:-1] = ordered[1:] == ordered[:-1]
        equals_previous[self._starts] = False
        self._tied = tied = np.flatnonzero(equals_previous[:-1] | equals_previous[1:])
        opens, closes = ~equals_previous[tied], ~equals_previous[tied + 1]
        run = np.cumsum(opens) - 1
        self._first_of_tie, self._last_of_tie = tied[opens][run], tied[closes][run]

    def total(self, values: np.ndarray) -> np.ndarray:
        """The sum of each cell."""
        return np.add.reduceat(values, self._starts, axis=-1)

    def expand(self, per_cell: np.ndarray) -> np.ndarray:
        """Each cell's value at all of its places."""
        return per_cell.repeat(self._sizes, axis=-1)

    def below(self, values: np.ndarray, ties: float) -> np.ndarray:
        """At each place, the cell's sum over lower confidences, plus `ties` times that over equal ones."""
        running = values.cumsum(axis=-1)
        running -= self.expand(running[..., self._starts] - values[..., self._starts])
        before_tie = running[..., self._first_of_tie] - values[..., self._first_of_tie]
        through_tie = running[..., self._last_of_tie]
        running -= (1 - ties) * values
        running[..., self._tied] = (1 - ties) * before_tie + ties * through_tie
        return running


def _sort_segments(values: np.ndarray, bounds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The (c, P) order that sorts each segment of each line, and the values in that order.

    Sorting integers that pack segment, value and position is several times faster than `lexsort`.
    """
    columns, length = values.shape
    segments = segment_ids(bounds)
    segment_bits, position_mask = (len(bounds) - 1).bit_length(), (1 << length.bit_length()) - 1
    values = np.ascontiguousarray(values, dtype=np.float64)

    # Setting the sign bit of positive floats and inverting negative ones makes their bits sort as they do.
    bits = values.view(np.int64)
    keys = (bits ^ ((bits >> 63) | np.int64(-(2**63)))).view(np.uint64)
    keys >>= np.uint64(segment_bits)
    keys &= ~np.uint64(position_mask)
    keys |= (segments.astype(np.uint64) << np.uint64(64 - segment_bits)) | np.arange(length, dtype=np.uint64)
    keys.sort(axis=1)
    order = (keys & np.uint64(position_mask)).view(np.int64)
    ordered = values.take(order + length * np.arange(columns)[:, None])

    # Packing drops the last bits of a value, so close ones can come out swapped.
    swapped = ((ordered[:, 1:] < ordered[:, :-1]) & (segments[1:] == segments[:-1])).any(axis=1)
    if swapped.any():
        repair = np.lexsort((ordered[swapped], np.broadcast_to(segments, (swapped.sum(), length))))
        order[swapped] = np.take_along_axis(order[swapped], repair, axis=1)
        ordered[swapped] = np.take_along_axis(ordered[swapped], repair, axis=1)
    return order, ordered
