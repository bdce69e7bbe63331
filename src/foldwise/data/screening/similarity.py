"""How alike the targets of neighbouring rows are: the one measure behind the leak checks."""

import numpy as np

ENOUGH_CHANGES = 20
"""With fewer changes of class to be expected, a lack of them is no evidence."""


def likeness(
    before: np.ndarray, after: np.ndarray, population: np.ndarray, forced: bool = False
) -> np.ndarray:
    """1 if paired targets, along the last axis, are always equal, and 0 if no more alike than random pairs.

    Floats are quantities and integers are classes. `forced` excuses the changes of class that any chain
    through all the rows must make.
    """
    if population.dtype.kind == "f":
        by_chance = 2 * population.var()
        if not by_chance:
            return np.zeros(before.shape[:-1])
        return 1 - ((before - after) ** 2).mean(axis=-1) / by_chance
    shares = np.bincount(population) / len(population)
    excused = np.count_nonzero(shares) - 1 if forced else 0
    by_chance = (1 - shares @ shares) * before.shape[-1] - excused
    if by_chance < ENOUGH_CHANGES:
        return np.zeros(before.shape[:-1])
    return 1 - ((before != after).sum(axis=-1) - excused) / by_chance


def is_sorted(values: np.ndarray) -> bool:
    """Whether the values never fall, or never rise."""
    steps = np.diff(values)
    return bool((steps >= 0).all() or (steps <= 0).all())
