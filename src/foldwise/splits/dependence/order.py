"""An order in which neighbouring rows are alike: a date, a number that counts time, or the file's own."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from foldwise.data.dependence import Dependence
from foldwise.data.features import is_sparse, spaced
from foldwise.data.schema import kind_of
from foldwise.data.screening.identifiers import is_named_like_measurement
from foldwise.data.screening.similarity import is_sorted
from foldwise.splits.dependence import hints
from foldwise.splits.dependence.neighbours import Relation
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


def find_order(probe: Probe) -> Dependence | None:
    """The first order that matters, trying the columns before the file's own."""
    for name, ranks, is_hinted in _candidates(probe):
        window = Relation(ranks, int(ranks.max() + 1) // WINDOWS)
        if is_hinted:
            found = _by_features(probe, window, HINTED_DROP) or _by_targets(probe, window)
        else:
            found = _by_features_alone(probe, window)
        if found:
            return Dependence("order", ranks, found[0].shuffled, found[0].apart, name, gap=found[1])
    return None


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
    numbers, runs = _sorted_by(probe, np.argsort(window.codes, kind="stable"))
    probe = replace(probe, without=[*probe.without, *numbers]) if numbers else probe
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


def _candidates(probe: Probe) -> Iterator[tuple[Any, np.ndarray, bool]]:
    """Each order's column, ranks and whether it is hinted: dates, named times, counters, and the file."""
    dataset = probe.dataset
    if (table := dataset.table) is not None and dataset.schema is not None:
        counters = [found.column for found in dataset.unusable if found.kind in ("row counter", "unclear")]
        hinted = [date.name for date in dataset.schema.dates]
        hinted += filter(hints.suggests_time, [*probe.without, *counters])
        for name in dict.fromkeys([*hinted, *counters, *_evenly_spaced(probe)]):
            if name in dataset.kept or (ranks := _ranks(table[name])) is None:
                continue
            if name in hinted or not is_sorted(ranks):  # It would be the file's order.
                yield name, ranks, name in hinted
    yield None, np.arange(len(dataset)), False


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
        values = np.unique(numbers[:, place])
        steps = np.diff(values[np.isfinite(values)])
        is_even = np.isclose(steps, np.median(steps), rtol=0.05).mean() > 0.8
        if is_even and not (hints.suggests_category(name) or is_named_like_measurement(name)):
            yield name


def _is_designed(probe: Probe) -> bool:
    """Whether a few columns have a few levels each, as in an experiment whose rows follow its design."""
    matrix = probe.dataset.matrix
    if is_sparse(matrix) or matrix.shape[1] > DESIGNED_COLUMNS:
        return False
    return all(len(np.unique(column)) <= DESIGNED_LEVELS for column in matrix[probe.enlarged.rows].T)


def _sorted_by(probe: Probe, order: np.ndarray) -> tuple[list[Any], np.ndarray]:
    """The numbers that rise or fall along the order, and a code for each run of a category's value."""
    schema, matrix = probe.dataset.schema, probe.dataset.matrix
    numbers, changes, runs = [], np.zeros(len(order), bool), np.zeros(len(order), np.int64)
    if schema is None:
        return [], runs
    sample = matrix[order[spaced(len(order), 256)]]
    rises, falls = (sample[1:] > sample[:-1]).any(axis=0), (sample[1:] < sample[:-1]).any(axis=0)
    for place, name in enumerate(schema.sources):
        if place < len(schema.numbers) and rises[place] != falls[place]:
            numbers.append(name)
        elif place < len(schema.numbers) and not hints.suggests_category(name):
            continue
        column = matrix[order, place]
        starts = np.r_[False, column[1:] != column[:-1]]
        levels = len(np.unique(column[starts]))
        if starts.sum() <= levels + 1 and (levels < MANY_LEVELS or hints.suggests_category(name)):
            changes |= starts
    runs[order] = changes.cumsum()
    return numbers, runs
