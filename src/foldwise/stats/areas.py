"""Areas under the ROC and precision-recall curves, for each class against the rest."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from foldwise.stats.out_of_fold import OutOfFold
from foldwise.stats.ranking import Ranking
from foldwise.stats.scorer import divide, mean_of_defined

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
            classes, ranking = (
                np.arange(start, stop)[:, None],
                Ranking(oof.confidence[:, start:stop].T, bounds),
            )
            if oof.task == "multilabel":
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
            return (
                own + ranking.below(reach, ties=1) + by_negative
            ) * per_positive, by_negative * per_positive

        return area, slopes

    return Area(oof, formula, undefined_is_zero=not oof.is_multiclass)
