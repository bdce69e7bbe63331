"""The rows that were most confidently wrong, and small pictures of them."""

import math
import os
from typing import NamedTuple

import numpy as np

from foldwise.data.dataset import Dataset
from foldwise.data.images.decoding import read_images
from foldwise.data.preprocessing.preparation import pixel_axes
from foldwise.metrics.out_of_fold import OutOfFold

MOST_ROWS = 20
LONGEST_SIDE = 96


class WrongRows(NamedTuple):
    """The worst rows, worst first. A row that was tested more than once has its worst prediction."""

    rows: np.ndarray
    predictions: np.ndarray
    """Places in the out-of-fold predictions."""
    outputs: np.ndarray
    """The label or target that was furthest off."""
    times_wrong: np.ndarray
    times_tested: np.ndarray


def worst_rows(oof: OutOfFold) -> WrongRows:
    """Rank rows by their mean error over repeats, so that a steady mistake comes before a fluke."""
    by_output = _wrongness(oof)
    wrongness, tested = by_output.max(axis=1), np.bincount(oof.rows)
    mean = np.bincount(oof.rows, wrongness) / np.maximum(tested, 1)
    rows = np.argsort(-mean, kind="stable")[:MOST_ROWS]
    rows = rows[mean[rows] > 0]
    places = [np.flatnonzero(oof.rows == row) for row in rows]
    worst = np.array([own[wrongness[own].argmax()] for own in places], np.intp)
    times_wrong = np.array([np.count_nonzero(wrongness[own]) for own in places], np.intp)
    return WrongRows(rows, worst, by_output[worst].argmax(axis=1), times_wrong, tested[rows])


def _wrongness(oof: OutOfFold) -> np.ndarray:
    """(predictions, labels or targets or 1): zero where right, and more the surer or larger the error."""
    if not oof.task.is_discrete:
        spread = oof.truth.std(axis=0)
        return np.abs(oof.predicted - oof.actual) / np.where(spread > 0, spread, 1)
    is_wrong = (oof.predicted != oof.actual).reshape(len(oof.rows), -1)
    if oof.confidence is None:
        return is_wrong.astype(float)
    if not oof.task.is_exclusive:
        margin = np.abs(oof.confidence - (0.5 if oof.is_probability else 0))
    else:
        chosen, true = (
            np.take_along_axis(oof.confidence, codes[:, None], axis=1)
            for codes in (oof.predicted, oof.actual)
        )
        margin = chosen - true
    return is_wrong * np.maximum(margin.astype(float), 1e-9)  # A tie that was lost is still a mistake.


def thumbnails(dataset: Dataset, oof: OutOfFold) -> dict[int, np.ndarray]:
    """Grey or RGB pictures of the worst rows, by position in X. Nothing, unless the samples are images."""
    features = dataset.features
    has_pixels = isinstance(features, np.ndarray) and features.ndim in (3, 4)
    if not (has_pixels or dataset.paths) or len(rows := worst_rows(oof).rows) == 0:
        return {}
    positions = dataset.positions[rows].tolist()
    if dataset.paths and not has_pixels:  # A backbone has turned the pixels into features.
        images = read_images(
            [dataset.paths[position] for position in positions], (LONGEST_SIDE, LONGEST_SIDE, 3)
        )
    else:
        images = _as_bytes(_shrunk(np.asarray(features)[rows]))
    return dict(zip(positions, images, strict=True))


def file_names(dataset: Dataset, oof: OutOfFold) -> dict[int, str]:
    """The worst rows' image files, by position in X, from the folder that holds all the images."""
    if not dataset.paths:
        return {}
    root = os.path.commonpath([folder.absolute() for folder in {path.parent for path in dataset.paths}])
    positions = dataset.positions[worst_rows(oof).rows].tolist()
    return {place: dataset.paths[place].absolute().relative_to(root).as_posix() for place in positions}


def _shrunk(images: np.ndarray) -> np.ndarray:
    """The images at thumbnail size, with channels last, and either three of them or none."""
    axes = [1 + axis for axis in pixel_axes(images.shape[1:], sequences=False)]
    images = np.moveaxis(images, axes, [1, 2])
    step = math.ceil(max(images.shape[1:3]) / LONGEST_SIDE)
    images = images[:, ::step, ::step]
    if images.ndim == 3:
        return images
    return images[..., :3] if images.shape[3] in (3, 4) else images.mean(axis=3)


def _as_bytes(images: np.ndarray) -> np.ndarray:
    """The pixels stretched to 0–255, as they may run to 1, 16 or 255, or be standardised."""
    values = np.nan_to_num(images.astype(np.float64))
    values -= values.min()
    return (values * (255 / (values.max() or 1))).round().astype(np.uint8)
