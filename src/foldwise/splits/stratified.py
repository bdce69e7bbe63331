"""Sharing rows out at random, with classes in proportion and clusters in one piece."""

import numpy as np
import pandas as pd

FEW_CLUSTERS = 200


def assign_folds(
    strata: np.ndarray, clusters: np.ndarray | None, folds: int, rng: np.random.Generator
) -> np.ndarray:
    """Each row's fold. No fold is empty, given at least as many rows or clusters as folds."""
    if clusters is not None:
        clusters = pd.factorize(clusters)[0]
        if clusters.max() < FEW_CLUSTERS:
            return _pack(strata, clusters, np.full(folds, 1 / folds), rng)
    return _queue(strata, clusters, rng) % folds


def hold_out(
    strata: np.ndarray, clusters: np.ndarray | None, share: float, rng: np.random.Generator
) -> np.ndarray:
    """Whether each row is held out. Neither side is empty, given two rows or clusters."""
    if clusters is not None:
        clusters = pd.factorize(clusters)[0]
        if clusters.max() < FEW_CLUSTERS:
            return _pack(strata, clusters, np.array([share, 1 - share]), rng) == 0
    places = _queue(strata, clusters, rng)
    length = places.max() + 1
    wanted = min(max(round(share * length), 1), length - 1)
    # Evenly spaced places in the queue, from a random start.
    return (places * wanted + rng.integers(length)) % length < wanted


def _queue(strata: np.ndarray, clusters: np.ndarray | None, rng: np.random.Generator) -> np.ndarray:
    """Each row's place in a shuffled queue that has like next to like. A cluster takes one place."""
    if clusters is None:
        likeness = strata
    else:
        sizes = np.bincount(clusters)
        likeness = np.zeros(len(sizes), np.int64)
        np.maximum.at(likeness, clusters, strata)
        likeness = likeness * 64 + np.log2(sizes).astype(np.int64)
    order = rng.permutation(len(likeness))
    # Small integers get a radix sort.
    order = order[np.argsort(likeness[order].astype(np.min_scalar_type(likeness.max())), kind="stable")]
    places = np.empty_like(order)
    places[order] = np.arange(len(order))
    return places if clusters is None else places[clusters]


def _pack(
    strata: np.ndarray, clusters: np.ndarray, shares: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Each row's part. The few clusters, largest first, each join the part that most lacks its classes."""
    counts = np.zeros((clusters.max() + 1, strata.max() + 1))
    np.add.at(counts, (clusters, strata), 1)
    sizes = counts.sum(axis=1)
    loads = counts / np.sqrt(np.maximum(counts.sum(axis=0), 1))
    filled, parts = np.zeros((len(shares), counts.shape[1])), np.empty(len(counts), np.int64)
    empty = np.ones(len(shares), bool)
    # Blurring the sizes makes each repeat a different split.
    order = np.argsort(-sizes * rng.lognormal(0, 0.5, len(sizes)))
    for left, cluster in zip(range(len(order), 0, -1), order, strict=True):
        load = loads[cluster]
        crowding = (filled + load / 2) @ load / shares + 1e-9 * filled.sum(axis=1)
        part = np.where(empty | (left > empty.sum()), crowding, np.inf).argmin()
        parts[cluster], empty[part] = part, False
        filled[part] += load
    return parts[clusters]
