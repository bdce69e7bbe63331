"""The rows that were most confidently wrong, and small pictures of them."""

from typing import Any, NamedTuple

import numpy as np

from foldwise.data.preparation import pixel_axes
from foldwise.stats import OutOfFold

MOST_ROWS = 20
LONGEST_SIDE = 96


class WrongRows(NamedTuple):
    """Worst first. A row that was tested more than once is represented by its worst prediction."""

    rows: np.ndarray
    predictions: np.ndarray
    """Places in the out-of-fold predictions."""
    outputs: np.ndarray
    """The label or target that was furthest off."""
    times_wrong: np.ndarray
    times_tested: np.ndarray


def worst_rows(oof: OutOfFold) -> WrongRows:
    """Ranked by the mean over repeats, so that a row which is always wrong comes before a fluke."""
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
    if oof.task == "regression":
        spread = oof.truth.std(axis=0)
        return np.abs(oof.predicted - oof.actual) / np.where(spread > 0, spread, 1)
    is_wrong = (oof.predicted != oof.actual).reshape(len(oof.rows), -1)
    if oof.confidence is None:
        return is_wrong.astype(float)
    if oof.task == "multilabel":
        margin = np.abs(oof.confidence - (0.5 if oof.is_probability else 0))
    else:
        chosen, true = (
            np.take_along_axis(oof.confidence, codes[:, None], axis=1)
            for codes in (oof.predicted, oof.actual)
        )
        margin = chosen - true
    return is_wrong * np.maximum(margin.astype(float), 1e-9)  # A tie that was lost is still a mistake.


def thumbnails(features: Any, oof: OutOfFold, positions: np.ndarray) -> dict[int, np.ndarray]:
    """Grey or RGB pictures of the worst rows, by position in X. Nothing, unless the samples are images."""
    if not isinstance(features, np.ndarray) or features.ndim not in (3, 4):
        return {}
    rows = worst_rows(oof).rows
    if len(rows) == 0:
        return {}
    axes = [1 + axis for axis in pixel_axes(features.shape[1:], sequences=False)]
    images = np.moveaxis(features[rows], axes, [1, 2])
    step = -(-max(images.shape[1:3]) // LONGEST_SIDE)
    images = images[:, ::step, ::step]
    if images.ndim == 4:
        images = images[..., :3] if images.shape[3] in (3, 4) else images.mean(axis=3)
    return dict(zip(positions[rows].tolist(), _as_bytes(images), strict=True))


def _as_bytes(images: np.ndarray) -> np.ndarray:
    """Stretched to the full range, as pixels may run to 1, 16 or 255, or be standardised."""
    values = np.nan_to_num(images.astype(np.float64))
    values -= values.min()
    return (values * (255 / (values.max() or 1))).round().astype(np.uint8)
