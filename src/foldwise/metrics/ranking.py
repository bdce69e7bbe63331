"""Areas under the ROC and precision-recall curves, for each class against the rest."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from foldwise.metrics.arrays import divide, mean_of_defined, segment_ids
from foldwise.metrics.out_of_fold import OutOfFold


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


AreaAndSlopes = tuple[np.ndarray, Callable[[], tuple[np.ndarray, np.ndarray]]]
"""Each cell's area, and on demand its derivatives by a positive and by a negative weight at each place."""

# Classes and draws are taken this many values at a time, which bounds memory and stays in the cache.
_BLOCK = 2**15


@dataclass(frozen=True)
class Area:
    """A `Scorer` for the mean area of the classes that have one."""

    oof: OutOfFold
    formula: Callable[[Ranking, np.ndarray, np.ndarray], AreaAndSlopes]
    undefined_is_zero: bool = False

    def scores(self, bounds: np.ndarray) -> np.ndarray:
        blocks = [self._areas(*block, self.oof.prediction_weights)[0] for block in self._blocks(bounds)]
        return self._macro(np.concatenate(blocks), bounds)

    def linearise(self, bounds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        weights, blocks = self.oof.prediction_weights, []
        influence = np.zeros(len(weights))
        for ranking, is_positive in self._blocks(bounds):
            areas, slopes = self._areas(ranking, is_positive, weights)
            blocks.append(areas)
            influence += np.bincount(ranking.order.ravel(), np.where(is_positive, *slopes()), len(weights))
        areas = np.concatenate(blocks)
        counted = (~np.isnan(areas) | self.undefined_is_zero).reshape(-1, len(bounds) - 1).sum(axis=0)
        return self._macro(areas, bounds), influence * weights * divide(1.0, counted).repeat(np.diff(bounds))

    def resample(self, bounds: np.ndarray, counts: np.ndarray) -> np.ndarray:
        weights, blocks = counts[:, self.oof.rows] * self.oof.prediction_weights, []
        for ranking, is_positive in self._blocks(bounds):
            step = max(1, _BLOCK // len(is_positive))
            batches = (weights[start : start + step] for start in range(0, len(weights), step))
            blocks.append(np.concatenate([self._areas(ranking, is_positive, batch)[0] for batch in batches]))
        return self._macro(np.concatenate(blocks, axis=-1), bounds)

    def _blocks(self, bounds: np.ndarray) -> Iterator[tuple[Ranking, np.ndarray]]:
        """A few classes at a time: their ranking, and which of its places hold a row of the class."""
        oof = self.oof
        assert oof.confidence is not None
        step = max(1, _BLOCK // len(oof.rows))
        first, end = (oof.positive, oof.positive + 1) if oof.is_binary else (0, len(oof.labels))
        for start in range(first, end, step):
            stop = min(start + step, end)
            classes = np.arange(start, stop)[:, None]
            ranking = Ranking(oof.confidence[:, start:stop].T, bounds)
            if not oof.task.is_exclusive:
                yield ranking, (oof.actual[ranking.order, classes] != 0).ravel()
            else:
                yield ranking, (oof.actual.take(ranking.order) == classes).ravel()

    def _areas(self, ranking: Ranking, is_positive: np.ndarray, weights: np.ndarray) -> AreaAndSlopes:
        ordered = weights.take(ranking.order.ravel(), axis=-1)
        positive = ordered * is_positive
        return self.formula(ranking, positive, ordered - positive)

    def _macro(self, areas: np.ndarray, bounds: np.ndarray) -> np.ndarray:
        by_class = areas.reshape(*areas.shape[:-1], -1, len(bounds) - 1).swapaxes(-1, -2)
        return mean_of_defined(np.nan_to_num(by_class) if self.undefined_is_zero else by_class)


def roc_auc(oof: OutOfFold) -> Area:
    """The chance that a positive row outranks a negative one, with ties counted as half."""

    def formula(ranking: Ranking, positive: np.ndarray, negative: np.ndarray) -> AreaAndSlopes:
        n_positive, n_negative = ranking.total(positive), ranking.total(negative)
        pairs = n_positive * n_negative
        beaten = ranking.below(negative, ties=0.5)
        area = divide(ranking.total(positive * beaten), pairs, np.nan)

        def slopes() -> tuple[np.ndarray, np.ndarray]:
            known, per_pair = np.where(pairs > 0, area, 0), ranking.expand(divide(1.0, pairs))
            by_positive = beaten - ranking.expand(known * n_negative)
            by_negative = ranking.expand((1 - known) * n_positive) - ranking.below(positive, ties=0.5)
            return by_positive * per_pair, by_negative * per_pair

        return area, slopes

    return Area(oof, formula)


def average_precision(oof: OutOfFold) -> Area:
    """The mean, over positive rows, of the precision among the rows with at least their confidence.

    As in scikit-learn, a label without positive rows counts as 0, while an absent class is left out.
    """

    def formula(ranking: Ranking, positive: np.ndarray, negative: np.ndarray) -> AreaAndSlopes:
        def at_least(values: np.ndarray) -> np.ndarray:
            return ranking.expand(ranking.total(values)) - ranking.below(values, ties=0)

        n_positive, chosen = ranking.total(positive), at_least(positive + negative)
        precision = divide(at_least(positive), chosen)
        area = divide(ranking.total(positive * precision), n_positive, np.nan)

        def slopes() -> tuple[np.ndarray, np.ndarray]:
            # A row also moves the precision of every positive row at or below it.
            reach, per_positive = divide(positive, chosen), ranking.expand(divide(1.0, n_positive))
            by_negative = -ranking.below(reach * precision, ties=1)
            own = precision - ranking.expand(np.nan_to_num(area))
            by_positive = own + ranking.below(reach, ties=1) + by_negative
            return by_positive * per_positive, by_negative * per_positive

        return area, slopes

    return Area(oof, formula, undefined_is_zero=not oof.is_multiclass)
