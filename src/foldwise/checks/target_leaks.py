"""Columns that predict the target too well. Only the user knows whether they would be known in time."""

from collections.abc import Iterator

import numpy as np

from foldwise.checks.finding import Finding, column_names
from foldwise.data.dataset import Dataset
from foldwise.data.features import random_rows
from foldwise.data.screening.similarity import ENOUGH_CHANGES, likeness

GLANCE_ROWS, SAMPLE_ROWS = 128, 4000
WORTH_A_LOOK, SUSPICIOUS = 0.7, 0.97
MOST_TERMS, UNEXPLAINED = 4, 4e-6

_REMEDY = "If that is not known at the time of predicting, the score is too good: remove it (--drop)."


def possible_leaks(dataset: Dataset) -> Iterator[Finding]:
    """Findings for columns that decide the target alone, sum to it, or are its one-hot form."""
    is_too_small = len(dataset) < 2 * ENOUGH_CHANGES or not dataset.matrix.size
    if dataset.schema is None or dataset.reconstructs or is_too_small:
        return
    rows, sources = random_rows(len(dataset), SAMPLE_ROWS), dataset.schema.sources
    numbers, target = dataset.matrix[rows, : len(dataset.schema.numbers)], dataset.target
    alone, together = [], []
    for y in target.series:
        alone += [sources[index] for index in _decisive_columns(dataset.matrix, y, rows)]
        if not target.task.is_discrete:
            together += [sources[index] for index in _terms_of_sum(numbers, y[rows])]
    if target.task.is_exclusive and target.n_outputs > 2:
        classes = target.values[rows]
        if marks := [sources[index] for index in _class_marks(numbers, classes)]:
            yield _leak(f"{column_names(marks)} each mark one class, and together spell out the target.")
        elif target.labels.dtype.kind in "iuf":  # Small counts are taken for classes.
            together += [sources[index] for index in _terms_of_sum(numbers, target.labels[classes] * 1.0)]
    if together:
        terms = column_names(dict.fromkeys(together))
        yield _leak(f"The target is a linear function of {terms}, with nothing left over.")
    for name in dict.fromkeys(alone):
        if name not in together:
            yield _leak(f"{column_names([name])} alone all but decides the target.")


def _leak(evidence: str) -> Finding:
    return Finding("target-leak", f"{evidence} {_REMEDY}")


def _decisive_columns(matrix: np.ndarray, y: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """The columns by which sorting puts like targets side by side."""

    def neighbour_likeness(rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        ordered = y[rows][matrix[np.ix_(rows, columns)].T.argsort(axis=1)]
        return likeness(ordered[:, :-1], ordered[:, 1:], y[rows], forced=True)

    columns, glance = np.arange(matrix.shape[1]), rows[:GLANCE_ROWS]
    if y.dtype.kind == "f":
        # Ranks, or a column that merely singled out a few extreme targets would pass.
        y = np.searchsorted(np.sort(y[rows]), y).astype(float)
    else:
        # As many rows of the commonest class as of the others, so that a glance sees rare classes too.
        usual = y[rows] == np.bincount(y[rows]).argmax()
        others = np.flatnonzero(~usual)[:GLANCE_ROWS]
        picked = np.concatenate([others, np.flatnonzero(usual)[: len(others) // 2 + ENOUGH_CHANGES]])
        glance = np.random.default_rng(0).permutation(rows[picked])
    columns = columns[neighbour_likeness(glance, columns) > WORTH_A_LOOK]
    return columns[neighbour_likeness(rows, columns) > SUSPICIOUS] if len(columns) else columns


def _class_marks(numbers: np.ndarray, classes: np.ndarray) -> list[int]:
    """The columns, if any, that are the target in one-hot form, perhaps without one of its classes."""
    marks, counts = {}, np.bincount(classes)
    for index in np.flatnonzero(np.isin(numbers.sum(axis=0), counts[counts > 0])):
        marked = classes[numbers[:, index].argmax()]
        if np.array_equal(numbers[:, index], classes == marked):
            marks[marked] = int(index)
    return list(marks.values()) if len(marks) >= max(2, len(counts.nonzero()[0]) - 1) else []


def _terms_of_sum(numbers: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The few columns, if any, of which the target is an exact linear function.

    Columns are taken greedily, each time the one that best explains what is left.
    """
    numbers, y = numbers[:GLANCE_ROWS], y[:GLANCE_ROWS]
    known = np.isfinite(numbers)
    columns = np.flatnonzero(known.mean(axis=0) > 0.9)
    complete = known[:, columns].all(axis=1)
    if len(columns) == 0 or complete.sum() < ENOUGH_CHANGES:
        return columns[:0]
    table = np.column_stack([numbers[complete][:, columns], y[complete]])
    table -= table.mean(axis=0)
    table /= np.maximum(np.sqrt(np.einsum("ij,ij->j", table, table)), 1e-30)
    left, taken = table.copy(), []
    for _ in range(min(MOST_TERMS + 1, len(columns))):  # One early choice may prove needless.
        sizes = np.einsum("ij,ij->j", left, left) + 1e-12
        taken.append(best := (np.einsum("ij,i->j", left, left[:, -1]) ** 2 / sizes)[:-1].argmax())
        left -= np.outer(left[:, best], np.einsum("ij,i->j", left, left[:, best]) / sizes[best])
    if (left[:, -1] ** 2).sum() > UNEXPLAINED:
        return columns[:0]
    slopes = np.linalg.lstsq(table[:, taken], table[:, -1], rcond=1e-6)[0]
    terms = np.unique(columns[taken][np.abs(slopes) > 0.01])
    return terms if len(terms) <= MOST_TERMS else columns[:0]
