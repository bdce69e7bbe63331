"""Rows as points, in a space where the distance between two says how unlike their features are."""

from collections.abc import Collection
from typing import Any

import numpy as np

from foldwise.data.dataset import Dataset
from foldwise.data.features import is_sparse, spaced

MANY_LEVELS = 10
"""A category with so many may name subjects, so it is left out of the distance."""
MOST_COORDINATES, MOST_VALUES = 128, 1 << 26
FARTHEST = 5
"""In standard deviations."""
SAMPLE_ROWS, BLOCK_VALUES = 256, 1 << 20

_SIGNS = np.array([-1, 1], np.float32)


def points_of(
    dataset: Dataset, without: Collection[Any] = (), standardises: bool = True, shuffled: bool = False
) -> np.ndarray:
    """Standardised numbers and one-hot categories, without dates. Many columns are folded into fewer.

    Unless it `standardises`, there are only the numbers, in their own proportions.
    With `shuffled`, each column is put in an order of its own, which shows how close rows come by chance.
    """
    matrix, schema, rng = dataset.matrix, dataset.schema, np.random.default_rng(0)
    width = int(np.clip(MOST_VALUES // len(dataset), MOST_COORDINATES // 4, MOST_COORDINATES))
    parts = []
    if is_sparse(matrix):
        parts.append(_hashed(matrix, width, rng))
    elif (numbers := number_columns(dataset, without)).size:
        centre, scale = (values.astype(np.float32) for values in centre_and_scale(numbers))
        if scale.any() and not standardises:
            scale[:] = scale[scale > 0].min()
        elif scale.any() and schema is None:  # A pixel that hardly varies would be all noise.
            scale = np.minimum(scale, np.median(scale[scale > 0]))
        parts.append(_scaled(numbers, centre, scale, width, rng))
    if shuffled and parts:
        # Yes-or-no columns move together, since they may be one category.
        sample = parts[0][spaced(len(dataset), SAMPLE_ROWS)]
        varied = ((sample != sample.min(axis=0)) & (sample != sample.max(axis=0))).any(axis=0)
        parts[0][:, varied] = rng.permuted(parts[0][:, varied], axis=0)
    for place, category in enumerate(schema.categories if schema else ()):
        if schema and standardises and len(category.levels) < MANY_LEVELS and category.name not in without:
            codes = matrix[:, place - len(schema.level_counts)]
            codes = (rng.permutation(codes) if shuffled else codes) - sum(schema.level_counts[:place])
            parts.append((codes[:, None] == np.arange(1, len(category.levels) + 1)).astype(np.float32))
    if not parts:  # Every row is then as near as any other.
        return rng.standard_normal((len(dataset), MANY_LEVELS), np.float32)
    points = parts[0] if len(parts) == 1 else np.hstack(parts)
    return _folded(points, width, rng.choice(_SIGNS, points.shape[1]))


def number_columns(dataset: Dataset, without: Collection[Any] = ()) -> np.ndarray:
    """The columns of a dense matrix that hold plain numbers."""
    if (schema := dataset.schema) is None:
        return dataset.matrix
    numbers = dataset.matrix[:, : len(schema.numbers)]
    return numbers[:, [number.name not in without for number in schema.numbers]] if without else numbers


def centre_and_scale(numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each column's mean and one over its standard deviation, in a sample. A constant is scaled to 0."""
    sample = numbers[_sample(len(numbers))].astype(np.float64)
    known = np.isfinite(sample)
    counts = np.maximum(known.sum(axis=0), 1)
    sample[~known] = 0
    centre = sample.sum(axis=0) / counts
    sample = (sample - centre) * known
    spread = np.sqrt(np.einsum("ij,ij->j", sample, sample) / counts)
    return centre, np.divide(1, spread, np.zeros_like(spread), where=spread > 1e-30 + 1e-9 * np.abs(centre))


def _sample(rows: int) -> np.ndarray | slice:
    """Rows from all over the data. An even step could fall in with a cycle."""
    return slice(None) if rows <= SAMPLE_ROWS else np.random.default_rng(0).integers(rows, size=SAMPLE_ROWS)


def _scaled(
    numbers: np.ndarray, centre: np.ndarray, scale: np.ndarray, width: int, rng: np.random.Generator
) -> np.ndarray:
    signs = rng.choice(_SIGNS, len(scale))
    points = np.empty((len(numbers), min(len(scale), width)), np.float32)
    step = max(1, BLOCK_VALUES // len(scale))
    with np.errstate(over="ignore", invalid="ignore"):
        for start in range(0, len(numbers), step):
            block = numbers[start : start + step] - centre
            block *= scale
            block.clip(-FARTHEST, FARTHEST, out=block)
            block[np.isnan(block)] = 0
            points[start : start + step] = _folded(block, width, signs)
    return points


def _folded(values: np.ndarray, width: int, signs: np.ndarray) -> np.ndarray:
    """Columns added up under random signs, which about keeps distances (a count sketch)."""
    if values.shape[1] <= width:
        return values
    whole = values.shape[1] // width * width
    folds = values[:, :whole].reshape(len(values), -1, width)
    folded = np.einsum("ijk,jk->ik", folds, signs[:whole].reshape(-1, width))
    folded[:, : values.shape[1] - whole] += values[:, whole:] * signs[whole:]
    return folded


def _hashed(matrix: Any, width: int, rng: np.random.Generator) -> np.ndarray:
    """The same for a sparse matrix, whose rows are brought to one length as texts usually are."""
    from scipy.sparse import csr_array

    columns = matrix.shape[1]
    signs = rng.choice(_SIGNS, columns)
    sketch = csr_array((signs, np.arange(columns) % width, np.arange(columns + 1)), shape=(columns, width))
    points = np.nan_to_num((matrix @ sketch).toarray().astype(np.float32), posinf=0, neginf=0)
    points /= np.maximum(np.abs(points).max(axis=1, keepdims=True), 1e-30)
    return points / np.maximum(np.linalg.norm(points, axis=1, keepdims=True), 1)
