"""Near-copies: rows that are much closer to each other than to any other row."""

import numpy as np

from foldwise.data.dependence import Dependence
from foldwise.data.screening.duplicates import components
from foldwise.splits.dependence import hints
from foldwise.splits.dependence.neighbours import LEAF_ROWS, Neighbours, nearest, nearest_of_all
from foldwise.splits.dependence.points import points_of
from foldwise.splits.dependence.probe import NEIGHBOURS, Drop, Probe

JUMPS = {1.5: 0.12, 4: 0.02, 50: 0.02}
"""How many times as far the next row must be, and the drop that is needed then.

With few columns, small jumps are common by chance.
"""
FAINT_JUMP = 1.25
"""Too small to show that there are near-copies, but it finds more of them once that is known."""
TIMES_CHANCE = 2
DROP_AMONG_COPIES = 0.25
FEWEST_CLUSTERS = 40
"""Loose clusters so large that fewer would hold all the rows are kinds of row, as new rows will have too."""
MOST_TREES = 20


def find_near_copies(probe: Probe) -> Dependence | None:
    """Near-copies, if there are more than by chance and the probe gains by them."""
    counts = _counts(probe.neighbours, min(JUMPS), len(probe.dataset) // 10)
    if not probe.errors(probe.neighbours.others[np.arange(len(counts)), counts])[counts > 0].any():
        return None
    limits = _limits(probe)
    likely = (jump for jump in JUMPS if _drop(probe, jump, limits)[0].exceeds(JUMPS[jump] / 2, 1))
    if not (drops := {jump: drop for jump in likely if (drop := _test(probe.enlarged, jump, limits))}):
        return None
    if min(JUMPS) in drops and (drop := _test(probe.enlarged, FAINT_JUMP, limits)):
        drops[FAINT_JUMP] = drop
    # A small jump also joins some rows by chance, so it has to earn its place.
    most = max(drop.size for drop in drops.values())
    jump = max(jump for jump, drop in drops.items() if drop.size >= 0.95 * most)
    return Dependence("near-copies", _first_copies(probe, jump, limits), *drops[jump][:2])


def _limits(probe: Probe) -> np.ndarray:
    """The most near-copies that each row can have. Half of its class or town are only rows of a kind."""
    dataset = probe.dataset
    limits = np.full(len(dataset), len(dataset) // 10)
    kinds = [probe.strata] if dataset.target.task.is_discrete else []
    for place, name in enumerate(dataset.schema.sources if dataset.schema else ()):
        if hints.suggests_category(name):
            kinds.append(np.unique(dataset.matrix[:, place], return_inverse=True)[1])
    for codes in kinds:
        limits = np.minimum(limits, (np.bincount(codes)[codes] - 1) // 2)
    return limits


def _counts(neighbours: Neighbours, jump: float, limits: np.ndarray | int) -> np.ndarray:
    """How many of each row's neighbours come before the last jump in their distance."""
    distances = neighbours.distances
    counts = np.arange(1, distances.shape[1])
    jumps = (distances[:, 1:] >= jump**2 * distances[:, :-1]) & np.isfinite(distances[:, 1:])
    most = limits if isinstance(limits, int) else limits[neighbours.rows, None]
    return (counts * (jumps & (counts <= most))).max(axis=1, initial=0)


def _drop(probe: Probe, jump: float, limits: np.ndarray) -> tuple[Drop, float]:
    """The drop without near-copies, and the share of rows that have any."""
    counts = _counts(probe.neighbours, jump, limits)
    beyond = probe.neighbours.others[np.arange(len(counts)), counts]
    return probe.drop(probe.errors(probe.closest), probe.errors(beyond)), float((counts > 0).mean())


def _test(probe: Probe, jump: float, limits: np.ndarray) -> Drop | None:
    drop, share = _drop(probe, jump, limits)
    if not drop.exceeds(max(JUMPS[max(jump, min(JUMPS))], DROP_AMONG_COPIES * share)):
        return None
    counts = _counts(probe.neighbours, jump, limits)
    if jump < max(JUMPS) and (np.median(counts[counts > 0]) + 1) * FEWEST_CLUSTERS > len(limits):
        return None
    by_chance = nearest(points_of(probe.dataset, probe.without, shuffled=True), probe.rows, NEIGHBOURS)
    # A row that is equal to all its neighbours shows no jump, but repeats by chance all the more.
    repeats = by_chance.distances[:, -1] <= by_chance.distances[:, 0]
    return drop if share >= TIMES_CHANCE * ((_counts(by_chance, jump, limits) > 0) | repeats).mean() else None


def _first_copies(probe: Probe, jump: float, limits: np.ndarray) -> np.ndarray:
    """For each row, the first that a chain of near-copies leads to."""
    rows, rng = np.arange(len(limits)), np.random.default_rng(0)
    first = rows
    for _ in range(MOST_TREES if len(rows) > LEAF_ROWS else 1):
        links = [(rows, first)]
        for found in nearest_of_all(probe.points, rows, NEIGHBOURS, rng, probe.hidden):
            counts = _counts(found, jump, limits)
            links.append(
                (found.rows.repeat(counts), found.others[np.arange(found.others.shape[1]) < counts[:, None]])
            )
        before, first = (first != rows).sum(), components(len(rows), *np.hstack(links))
        if (first != rows).sum() <= 1.002 * before:
            break
    # A long chain is a dense region, and would wreck the folds.
    return np.where(np.bincount(first)[first] > max(len(rows) / 10, NEIGHBOURS), rows, first)
