"""Rows that lie on the straight line between two others, as those that SMOTE makes do.

Such rows are left out, so each step here errs towards keeping a row.
"""

from dataclasses import dataclass, replace

import numpy as np

from foldwise.data.features import is_sparse, spaced
from foldwise.splits.dependence.neighbours import BLOCK_VALUES, LEAF_ROWS, Neighbours, nearest, nearest_of_all
from foldwise.splits.dependence.points import centre_and_scale, number_columns
from foldwise.splits.dependence.probe import NEIGHBOURS, Probe

BENDS = np.array([1e-5, 3e-5, 1e-4, 3e-4, 1e-3, 3e-3, 1e-2, 3e-2, 0.1])
"""In radians. How straight a line is depends on how the numbers were rounded."""
FEW_NEIGHBOURS, MOST_NEIGHBOURS, MOST_PAIRS = 10, 640, 1 << 29
FEWEST, LEAST_SHARE, MOST_SHARE = 4, 0.01, 2 / 3
MANY_COLUMNS, MOST_COLUMNS = 5, 32
MOST_ROUNDS, GRID_STEPS = 30, 24
TIMES_CHANCE, TIMES_NEAR_MISSES, UNLIKE_SCALES = 50, 3, 3
BRANCHES, CROWDED = 1.5, 1.5
"""Lines from a row, and rows on a line."""


def find_interpolated(probe: Probe) -> np.ndarray | None:
    """Whether each row is interpolated, if any are."""
    if is_sparse(probe.dataset.matrix) or len(places := _fine_columns(probe)) < 2:
        return None
    numbers = number_columns(probe.dataset)
    scale = centre_and_scale(numbers[probe.rows])[1]
    if scale[places].max() > UNLIKE_SCALES * scale[scale > 0].min():
        probe = replace(probe, standardises=False)  # SMOTE finds its neighbours on the columns' own scales.
    with np.errstate(all="ignore"):
        steps = (
            numbers[probe.neighbours.others[:, :FEW_NEIGHBOURS, None], places]
            - numbers[probe.rows[:, None, None], places]
        )
    columns = _Columns(numbers, places, centre_and_scale(steps.reshape(-1, len(places)))[1])
    if not _tolerance(columns.bends(probe.neighbours)[0], FEWEST / 2):
        return None
    probe = probe.enlarged
    bends, directions = columns.bends(probe.neighbours)
    tolerance = _tolerance(bends, max(FEWEST, LEAST_SHARE * len(bends)), columns.by_chance(probe.neighbours))
    is_between = bends < tolerance
    through, strata = numbers[probe.rows[is_between]][:, places] * columns.scale, probe.strata[probe.rows]
    if not is_between.any() or _are_natural(through[:256], directions[is_between][:256]):
        return None
    # Oversampling spares the commonest class. Whatever has no regard for the target needs more columns.
    counts = np.bincount(strata, minlength=probe.strata.max() + 1)
    shares = np.bincount(strata, is_between, len(counts)) / np.maximum(counts, 1)
    is_spared = (counts >= len(strata) / 20) & (shares <= is_between.mean() / 10)
    if not (is_spared.any() or (len(columns.places) >= MANY_COLUMNS)):
        return None
    found, has_classes = np.zeros(len(probe.dataset), bool), probe.dataset.target.task.is_exclusive
    for is_in in [probe.strata == code for code in np.flatnonzero(~is_spared)] if has_classes else [~found]:
        rows = _peeled(
            probe.points, np.flatnonzero(is_in), columns, tolerance, has_classes and is_spared.any()
        )
        found[rows] = True
    # Real mixtures of a few ingredients lie between each other too, but nearly all of them.
    return found if found.any() and (is_spared.any() or found.mean() <= MOST_SHARE) else None


def _are_natural(through: np.ndarray, directions: np.ndarray) -> bool:
    """Whether the lines are parallel or meet in a point, as with columns in proportion and with dilutions."""
    if (np.abs(directions @ directions.T) > 0.999).mean() > 0.1 + 1 / len(directions):
        return True
    across = np.eye(directions.shape[1]) - directions[:, :, None] * directions[:, None]
    nearest_point = np.linalg.lstsq(across.sum(axis=0), np.einsum("ijk,ik->j", across, through), rcond=None)[
        0
    ]
    misses = np.linalg.norm(np.einsum("ijk,ik->ij", across, through - nearest_point), axis=1)
    return bool(np.median(misses) < 0.05 * np.median(np.linalg.norm(through - nearest_point, axis=1)))


@dataclass(frozen=True, eq=False)
class _Columns:
    """Some of the columns of `numbers`, with factors that make the steps to neighbours alike in each."""

    numbers: np.ndarray
    places: np.ndarray
    scale: np.ndarray

    def bends(
        self, neighbours: Neighbours, count: int = FEW_NEIGHBOURS, shift: float = 0
    ) -> tuple[np.ndarray, np.ndarray]:
        """For each row, the least bend of a path through it between two neighbours, and its direction."""
        rows, others, step = neighbours.rows, neighbours.others[:, :count], max(1, BLOCK_VALUES // count**2)
        blocks = [
            self._bends(rows[i : i + step], others[i : i + step], shift) for i in range(0, len(rows), step)
        ]
        return np.concatenate([bends for bends, _ in blocks]), np.vstack([arrows for _, arrows in blocks])

    def by_chance(self, neighbours: Neighbours, count: int = FEW_NEIGHBOURS) -> np.ndarray:
        """The bends when each row is moved a little, and so off any line that it was on."""
        return self.bends(neighbours, count, shift=0.3)[0]

    def arrows(self, rows: np.ndarray, others: np.ndarray, shift: float = 0) -> tuple[np.ndarray, np.ndarray]:
        """The directions from each row to its others, and the distances."""
        with np.errstate(all="ignore"):
            ours = self.numbers[rows[:, None], self.places].astype(float)
            arrows = (self.numbers[others[..., None], self.places] - ours[:, None]) * self.scale
            if shift:
                size = shift * np.abs(arrows[:, :FEW_NEIGHBOURS]).mean(axis=1)
                arrows += (size * np.random.default_rng(0).normal(size=size.shape))[:, None]
            lengths = np.sqrt(np.einsum("ijk,ijk->ij", arrows, arrows))
            arrows /= lengths[..., None]
        # Rows that differ in one column only are always in line.
        arrows[~np.isfinite(arrows).all(axis=2) | (np.count_nonzero(arrows, axis=2) < 2)] = 0
        return arrows, lengths

    def _bends(self, rows: np.ndarray, others: np.ndarray, shift: float) -> tuple[np.ndarray, np.ndarray]:
        arrows, lengths = self.arrows(rows, others, shift)
        cosines = (arrows @ arrows.transpose(0, 2, 1)).reshape(len(rows), -1)
        each, (one, other) = np.arange(len(rows)), np.divmod(pairs := cosines.argmin(axis=1), others.shape[1])
        bends = np.arccos(np.clip(-cosines[each, pairs], -1, 1))
        if len(self.places) < MANY_COLUMNS:  # Rounded values lie on a grid, whose lines run in whole steps.
            before, after = (np.nan_to_num(lengths[each, end], posinf=0) for end in (one, other))
            ends = before / np.maximum(before + after, 1e-300)
            multiples = ends[:, None] * np.arange(2, GRID_STEPS)
            bends[(np.abs(multiples - multiples.round()) < 1e-4).any(axis=1) & (abs(ends - 0.5) < 0.49)] = (
                np.pi
            )
        return bends, arrows[each, one]


def _fine_columns(probe: Probe) -> np.ndarray:
    """The places of those whose values are fine enough to show a line. Whole numbers may have been cut."""
    numbers = number_columns(probe.dataset)
    places = np.arange(numbers.shape[1])[spaced(max(numbers.shape[1], 1), 8 * MOST_COLUMNS)]
    sample = np.sort(numbers[probe.rows][:, places], axis=0)
    is_fine = ((sample[1:] > sample[:-1]).mean(axis=0) > 0.3) & (sample > np.floor(sample)).any(axis=0)
    places = places[is_fine & (sample[0] > -np.inf) & ~(sample[-1] == np.inf)]
    return places[spaced(max(len(places), 1), MOST_COLUMNS)]


def _under(bends: np.ndarray, limits: np.ndarray = BENDS) -> np.ndarray:
    return np.searchsorted(np.sort(bends), limits)


def _tolerance(bends: np.ndarray, fewest: float, by_chance: np.ndarray | None = None) -> float:
    """The largest bend that many rows are under and few just over, as on a smooth curve; or else 0."""
    under = _under(bends)
    is_clear = under >= np.maximum(fewest, TIMES_NEAR_MISSES * (_under(bends, 4 * BENDS) - under))
    if by_chance is not None:
        is_clear &= under >= TIMES_CHANCE * _under(by_chance)
    return float(BENDS[is_clear].max(initial=0))


def _peeled(
    points: np.ndarray, rows: np.ndarray, columns: _Columns, tolerance: float, spares_a_class: bool
) -> np.ndarray:
    """The interpolated ones among the rows. Taking some away brings the ends of the others' lines near."""
    left, rng, count = rows, np.random.default_rng(0), FEW_NEIGHBOURS
    for _ in range(MOST_ROUNDS if len(rows) > FEWEST else 0):
        leaves = [
            (near.rows, columns.bends(near, count)[0], columns.by_chance(near, count))
            for near in nearest_of_all(points, left, count, rng)
        ]
        left, bends, by_chance = (np.concatenate(parts) for parts in zip(*leaves, strict=True))
        # Chance is judged at four times the bend, where there is enough of it to count.
        fewest = np.maximum(
            LEAST_SHARE * len(rows) * (len(left) == len(rows)),
            TIMES_CHANCE / 4 * _under(by_chance, 4 * BENDS),
        )
        is_between = bends < BENDS[(_under(bends) >= fewest) & (tolerance >= BENDS)].max(initial=0)
        left, share = np.sort(left[~is_between]), is_between.mean()
        if share > (0.001 if len(left) > LEAF_ROWS else 0.1):
            continue
        # A line's ends may be far off, as where SMOTE saw the columns on other scales.
        is_widest = count >= min(len(left), MOST_NEIGHBOURS) or len(left) * (4 * count) ** 2 > MOST_PAIRS
        if len(left) == len(rows) or (is_widest and share <= 0.001):
            break
        count *= 1 if is_widest else 4
    found = np.setdiff1d(rows, left, assume_unique=True)
    if not len(found) or len(left) < FEWEST:
        return rows[:0]
    # The points of a smooth curve are between their neighbours too, but not between the few that are left.
    ends = nearest(points, found[spaced(len(found), 64)], MOST_NEIGHBOURS, among=left)
    if (usual := np.median(columns.bends(ends, MOST_NEIGHBOURS)[0])) >= tolerance:
        return rows[:0]
    # Oversampling fills no line before it has drawn several from each row. Real rows along a track, or in a
    # series of mixtures, fill one.
    starts, tolerance = np.unique(ends.others[:, 0]), min(tolerance, 10 * usual + BENDS[0])
    lines, rows_on_each = _lines_from(starts, points, found, left, columns, tolerance)
    return found if lines >= BRANCHES or (spares_a_class and rows_on_each < CROWDED) else rows[:0]


def _lines_from(
    starts: np.ndarray,
    points: np.ndarray,
    found: np.ndarray,
    left: np.ndarray,
    columns: _Columns,
    tolerance: float,
) -> tuple[float, float]:
    """The mean number of lines from a start to a row that is `left`, and of `found` rows on each."""
    (inner, near), (outer, far) = (
        columns.arrows(starts, nearest(points, starts, count, among=among).others)
        for count, among in ((NEIGHBOURS, found), (MOST_NEIGHBOURS, left))
    )
    cosines, near, far = inner @ outer.transpose(0, 2, 1), near[:, :, None], far[:, None]
    with np.errstate(invalid="ignore"):
        bends = np.nan_to_num(np.arctan2(far * np.sqrt(abs(1 - cosines**2)), far * cosines - near), nan=np.pi)
    is_on_line, ends = (bends.min(axis=2) < tolerance) & inner.any(axis=2), bends.argmin(axis=2)
    counts = [
        (len(set(end[is_on])), is_on.sum())
        for end, is_on in zip(ends, is_on_line, strict=True)
        if is_on.any()
    ]
    lines, rows = np.transpose(counts or [(1, np.inf)])
    return lines.mean(), rows.sum() / lines.sum()
