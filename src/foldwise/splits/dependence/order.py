"""An order in which neighbouring rows are alike: a date, a number that counts time, or the file's own."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from foldwise.data.dependence import Dependence
from foldwise.data.features import is_sparse, spaced
from foldwise.data.schema import kind_of
from foldwise.data.screening.identifiers import is_named_like_measurement
from foldwise.data.screening.similarity import is_sorted
from foldwise.splits.dependence import hints
from foldwise.splits.dependence.neighbours import Relation
from foldwise.splits.dependence.overlap import overlap
from foldwise.splits.dependence.points import MANY_LEVELS, number_columns
from foldwise.splits.dependence.probe import SURE, Drop, Probe

WINDOWS = 25
"""The rows on each side of a row that may depend on it are one in so many."""
EXCESS, DROP, HINTED_DROP, TARGETS_DROP = 0.15, 0.2, 0.08, 0.3
TIMES_THE_ERROR = 4
"""A third of the drop is enough if it multiplies the error by this."""
GAP_LEAVES = 0.1
"""The share of the drop that rows beyond the gap may still account for."""
FEWEST_STEPS = 30
DESIGNED_LEVELS, DESIGNED_COLUMNS = 20, 32


class _Candidate(NamedTuple):
    column: Any
    ranks: np.ndarray
    is_hinted: bool = False
    in_index: bool = False


def find_order(probe: Probe) -> Dependence | None:
    """The first order that matters, trying the columns before the file's own."""
    if windows := _overlapping_windows(probe):
        return windows
    for name, ranks, is_hinted, in_index in _candidates(probe):
        window = Relation(ranks, int(ranks.max() + 1) // WINDOWS)
        if is_hinted:
            found = _by_features(probe, window, HINTED_DROP) or _by_targets(probe, window)
        else:
            found = _by_features_alone(probe, window)
        if found:
            return Dependence(
                "order", ranks, found[0].shuffled, found[0].apart, name, gap=found[1], in_index=in_index
            )
    return None


def _overlapping_windows(probe: Probe) -> Dependence | None:
    """The file's order, if its rows overlap and have like targets. A shift hides that from the distances."""
    ranks = np.arange(len(probe.dataset))
    window = Relation(ranks, len(ranks) // WINDOWS)
    if not (reach := overlap(probe.dataset.matrix, window.reach)):
        return None
    probe = probe.enlarged
    following = np.where(probe.rows < ranks[-1], probe.rows + 1, probe.rows - 1)
    drop = probe.drop(probe.errors(following), probe.errors(probe.closest_apart(window)))
    tests = _by_features(probe, window, HINTED_DROP), _by_targets(probe, window)
    if not (drop.exceeds(HINTED_DROP) or any(tests)):
        return None
    gap = max([reach, *(found[1] for found in tests if found)])
    drop = max([drop, *(found[0] for found in tests if found)], key=lambda each: each.size)
    return Dependence("order", ranks, *drop[:2], gap=gap, overlaps=True)


def _matters(drop: Drop, least: float, sure: float = SURE) -> bool:
    multiplies = 1 - drop.apart >= TIMES_THE_ERROR * (1 - drop.shuffled)
    return drop.exceeds(least / 3 if multiplies else least, sure)


def _may_matter(probe: Probe, window: Relation, least: float) -> bool:
    if probe.excess(window) < EXCESS:
        return False
    drop = probe.drop_without(window)
    return drop.size + 2 * drop.standard_error >= least or _matters(drop, least, sure=1)


def _by_features(
    probe: Probe, window: Relation, least: float, runs: np.ndarray | int = 0
) -> tuple[Drop, int] | None:
    """The drop and the gap, if the features show which rows are close in the order, and that helps."""
    if not _may_matter(probe, window, least):
        return None
    strata, probe = probe.strata + runs * (probe.strata.max() + 1), probe.enlarged
    if not _matters(drop := probe.drop_without(window, strata), least):
        return None
    return drop, _gap(probe, window, drop, lambda gap: probe.closest_apart(Relation(window.codes, gap)))


def _by_features_alone(probe: Probe, window: Relation) -> tuple[Drop, int] | None:
    """The same where nothing suggests time. Rows that are sorted by a feature are alike, and no more."""
    if not _may_matter(probe, window, DROP) or _is_designed(probe):
        return None
    order = np.argsort(window.codes, kind="stable")
    if _are_figures(probe, order):
        return None
    keys, runs = _sorted_by(probe, order)
    probe = replace(probe, without=[*probe.without, *keys]) if keys else probe
    return _by_features(probe, window, DROP, runs)


def _by_targets(probe: Probe, window: Relation) -> tuple[Drop, int] | None:
    """The same for a model that is given the time itself, and takes the target of the next row in time."""
    ranks, is_in_order, probe = window.codes, is_sorted(window.codes), probe.enlarged
    rows = np.arange(len(ranks)) if is_in_order else np.random.default_rng(0).permutation(len(ranks))
    order = rows[np.argsort(ranks[rows], kind="stable")]
    times, after = ranks[order], np.argsort(order)[probe.rows] + 1

    def beyond(gap: int) -> np.ndarray:
        later = np.searchsorted(times, ranks[probe.rows] + gap, "right")
        earlier = np.searchsorted(times, ranks[probe.rows] - gap, "left") - 1
        return order[np.where(later < len(order), later, earlier)]

    following, far = order[np.where(after < len(order), after, after - 2)], beyond(window.reach)
    following = np.where(probe.may_use(probe.rows, following), following, far)
    if not (drop := probe.drop(probe.errors(following), probe.errors(far))).exceeds(TARGETS_DROP):
        return None
    # Unless the rows are a log, a date may only mark a kind of row, which the other features show as well.
    if not is_in_order:
        for_lookalikes = probe.errors(following, probe.closest_apart(window))
        if not probe.drop(probe.errors(following), for_lookalikes).exceeds(TARGETS_DROP):
            return None
    return drop, _gap(probe, window, drop, beyond)


def _gap(probe: Probe, window: Relation, drop: Drop, beyond: Callable[[int], np.ndarray]) -> int:
    """The shortest gap that takes away nearly all the drop. `beyond` gives the rows that then predict."""
    gap, far = 0, probe.errors(beyond(window.reach))
    while gap < window.reach and probe.drop(probe.errors(beyond(gap)), far).size > GAP_LEAVES * drop.size:
        gap = max(1, 2 * gap)
    return min(gap, window.reach)


def _candidates(probe: Probe) -> Iterator[_Candidate]:
    """Dates, named times, counters, the index, and the file's order."""
    dataset = probe.dataset
    if (table := dataset.table) is not None and dataset.schema is not None:
        counters = [found.column for found in dataset.unusable if found.kind in ("row counter", "unclear")]
        hinted = [date.name for date in dataset.schema.dates]
        hinted += filter(hints.suggests_time, [*probe.without, *counters])
        for name in dict.fromkeys([*hinted, *counters, *_evenly_spaced(probe)]):
            if name in dataset.kept or (ranks := _ranks(table[name])) is None:
                continue
            if name in hinted or not is_sorted(ranks):  # It would be the file's order.
                yield _Candidate(name, ranks, name in hinted)
    # Shuffling a data frame leaves its first order in the index.
    for level in probe.index_levels:
        is_hinted = kind_of(level.dtype) == "date" or hints.suggests_time(level.name)
        if (ranks := _ranks(level)) is not None and (is_hinted or not is_sorted(ranks)):
            yield _Candidate(level.name, ranks, is_hinted, in_index=True)
    yield _Candidate(None, np.arange(len(dataset)))


def _ranks(times: pd.Series) -> np.ndarray | None:
    """None if the times are too few. A row without one is taken to be from that of the row before."""
    if (kind := kind_of(times.dtype)) == "category":
        return None
    ranks = pd.factorize(times, sort=True)[0]
    fewest = MANY_LEVELS if kind == "date" else FEWEST_STEPS
    if ranks.max() + 1 < fewest or np.bincount(ranks + 1).max() > len(ranks) / 4:
        return None
    return (
        ranks if ranks.min() >= 0 else pd.Series(ranks).where(ranks >= 0).ffill().bfill().to_numpy(np.int64)
    )


def _evenly_spaced(probe: Probe) -> Iterator[Any]:
    """The few columns in which nearest neighbours are by far the closest, if they count in even steps."""
    numbers = number_columns(probe.dataset, probe.without)
    if numbers.shape[1] < 2:
        return
    ours, theirs = numbers[probe.rows], numbers[probe.closest]
    with np.errstate(all="ignore"):
        near, far = (
            np.sort(abs(ours - rows), axis=0)[len(ours) // 2] for rows in (theirs, theirs[probe.mixed])
        )
        ratios = near / far
    for place in np.argsort(ratios)[:3]:
        name = probe.numbers[place]
        if not ratios[place] < 1 / WINDOWS or len(np.unique(ours[:, place])) < FEWEST_STEPS:
            continue
        values, counts = np.unique(numbers[np.isfinite(numbers[:, place]), place], return_counts=True)
        steps = np.diff(values)
        # A rounded measurement has even steps too, but is more common at some than at others.
        is_even = (
            np.isclose(steps, np.median(steps), rtol=0.05).mean() > 0.8 and counts.std() < counts.mean() / 2
        )
        if is_even and not (hints.suggests_category(name) or is_named_like_measurement(name)):
            yield name


def _is_designed(probe: Probe) -> bool:
    """Whether a few columns have a few levels each, as in an experiment whose rows follow its design."""
    matrix = probe.dataset.matrix
    if is_sparse(matrix) or matrix.shape[1] > DESIGNED_COLUMNS:
        return False
    return all(len(np.unique(column)) <= DESIGNED_LEVELS for column in matrix[probe.enlarged.rows].T)


def _are_figures(probe: Probe, order: np.ndarray) -> bool:
    """Whether one class after another is drawn in a plane, as rings and spirals are."""
    if not probe.dataset.target.task.is_exclusive or probe.dataset.matrix.shape[1] > 2:
        return False
    return bool(np.count_nonzero(np.diff(probe.strata[order])) <= probe.strata.max())


def _sorted_by(probe: Probe, order: np.ndarray) -> tuple[list[Any], np.ndarray]:
    """The columns that the rows may be sorted by, and a code for each run of a category's value."""
    schema, matrix = probe.dataset.schema, probe.dataset.matrix
    keys, changes, runs = [], np.zeros(len(order), bool), np.zeros(len(order), np.int64)
    if schema is None:
        return [], runs
    places = np.arange(len(order) - 1)[spaced(len(order) - 1, 256)]
    sample, following = matrix[order[places]], matrix[order[places + 1]]
    rises, falls = (sample[1:] > sample[:-1]).any(axis=0), (sample[1:] < sample[:-1]).any(axis=0)
    # A second or third key has few values, in long runs.
    are_few = (np.diff(np.sort(sample, axis=0), axis=0) != 0).sum(axis=0) + 1 < MANY_LEVELS
    by_chance = (sample != np.random.default_rng(0).permutation(sample)).mean(axis=0)
    are_keys = are_few & ((sample != following).mean(axis=0) < by_chance / 3)
    for place, name in enumerate(schema.sources):
        is_number = place < len(schema.numbers)
        if (is_number and rises[place] != falls[place]) or (are_keys[place] and are_keys.mean() <= 0.5):
            keys.append(name)
        elif is_number and not hints.suggests_category(name):
            continue
        column = matrix[order, place]
        starts = np.r_[False, column[1:] != column[:-1]]
        levels = len(np.unique(column[starts]))
        if starts.sum() <= levels + 1 and (levels < MANY_LEVELS or hints.suggests_category(name)):
            changes |= starts
    runs[order] = changes.cumsum()
    return keys, runs
