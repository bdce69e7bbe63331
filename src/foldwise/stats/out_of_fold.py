"""What every statistic is computed from."""

from dataclasses import dataclass

import numpy as np

from foldwise.data.task import Task


@dataclass(frozen=True, eq=False)
class OutOfFold:
    """The test predictions of all fits, laid end to end.

    With n rows in the data, P predictions, J fits and k classes, labels or targets:
    """

    task: Task
    truth: np.ndarray
    """Class codes 0..k-1 as (n,), or 0/1 labels or regression targets as (n, k)."""
    labels: np.ndarray
    """(k,) the user's names for the classes, labels or targets. With two classes the second is positive."""
    rows: np.ndarray
    """(P,) the row that each prediction is for."""
    predicted: np.ndarray
    """(P,) or (P, k), in the form of `truth`."""
    confidence: np.ndarray | None
    """(P, k) probabilities or decision values. None for regression, and for models that give neither."""
    is_probability: bool
    """Whether `confidence` holds probabilities."""
    bounds: np.ndarray
    """(J + 1,) fit j made the predictions `bounds[j]:bounds[j + 1]`."""
    repeats: np.ndarray
    """(J,) each fit's repeat, ascending from 0. No row is tested twice in one repeat."""
    train_sizes: np.ndarray
    """(J,) the rows that each fit could learn from."""
    clusters: np.ndarray | None = None
    """(n,) codes of the groups or copies that were kept together; None where rows are independent."""
    weights: np.ndarray | None = None
    """(n,) how much each row counts in a score."""
    forward_in_time: bool = False
    """Whether each fit was tested on the period after its training rows. `rows` is then in time order."""
