"""Resamplers such as imbalanced-learn's, which add or remove training rows."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from foldwise.data.features import Features, as_array, as_features, count_rows
from foldwise.data.preprocessing.transformers import fit_rows, seeded_clone, stack_rows, transform_rows
from foldwise.data.target import Target
from foldwise.errors import InputError


@dataclass(frozen=True, eq=False)
class Resampled:
    """The new training rows, followed by the held-out rows."""

    features: Features
    target: Target
    origins: np.ndarray | None
    """The row of the data that each is, unless a resampler made rows up or did not say."""
    transformers: tuple[Any, ...]
    """The fitted steps that new rows go through."""


def is_resampler(step: Any) -> bool:
    """Whether a step has imbalanced-learn's `fit_resample`."""
    return hasattr(step, "fit_resample")


def resample(
    steps: list[Any], rows: Features, held: Features, target: Target, origins: np.ndarray, seed: int
) -> Resampled:
    """Run the steps on the training `rows`, and only their transformers on the `held` rows.

    `origins` gives the row of the data that each is, first for `rows` and then for `held`.
    """
    train, held_out = np.split(origins, [count_rows(rows)])
    picked: np.ndarray | None = train
    values, transformers = target.values[train], []
    for step in (seeded_clone(step, seed) for step in steps):
        if is_resampler(step):
            rows, values = _resampled(step, rows, values, target)
            kept = getattr(step, "sample_indices_", ())
            picked = picked[kept] if picked is not None and len(kept) == len(values) else None
            if picked is not None and not np.array_equal(target.values[picked], values):
                picked = None
        else:
            rows = fit_rows(step, rows, replace(target, values=values).as_given(np.arange(len(values))))
            held = transform_rows(step, held) if len(held_out) else held
            transformers.append(step)
    known = None if picked is None else np.concatenate([picked, held_out])
    soft = None if target.soft is None else target.soft[require_origins(known, "soft labels")]
    return Resampled(
        stack_rows(rows, held) if len(held_out) else rows,
        replace(target, values=np.concatenate([values, target.values[held_out]]), soft=soft),
        known,
        tuple(transformers),
    )


def require_origins(origins: np.ndarray | None, needed: str) -> np.ndarray:
    """The origins, without which resampled rows cannot be given what is `needed`."""
    if origins is None:
        raise InputError(
            f"The rows that this resampler makes have no {needed}. Leave that out, or use a resampler that "
            "only picks rows, such as RandomOverSampler or RandomUnderSampler."
        )
    return origins


def _resampled(resampler: Any, rows: Any, values: np.ndarray, target: Target) -> tuple[Features, np.ndarray]:
    # imbalanced-learn takes flat rows only.
    is_reshaped = isinstance(rows, np.ndarray) and rows.ndim != 2
    X, y = resampler.fit_resample(rows.reshape(len(rows), -1) if is_reshaped else rows, target.decode(values))
    features = as_array(X).reshape(-1, *rows.shape[1:]) if is_reshaped else as_features(X, several=False)
    if isinstance(rows, np.ndarray) and isinstance(features, pd.DataFrame):
        features = features.to_numpy()
    y = as_array(y)
    if not 0 < len(y) == count_rows(features):
        raise InputError(
            f"{type(resampler).__name__} gives {count_rows(features):,} rows and {len(y):,} targets. "
            "It must give some rows, and one target for each."
        )
    if not target.task.is_exclusive:
        return features, y.reshape(len(y), *values.shape[1:]).astype(values.dtype)
    codes = pd.Index(target.labels).get_indexer(pd.Index(y.ravel()))
    if (codes < 0).any():
        raise InputError(f"{type(resampler).__name__} gives rows whose labels are not among the classes.")
    return features, codes.astype(np.int64)
