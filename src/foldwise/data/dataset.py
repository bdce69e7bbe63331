"""The `Dataset`: features and targets, checked and screened."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from foldwise.data.dependence import Dependence
from foldwise.data.features import Features, as_array, count_rows, factorize, take
from foldwise.data.images.loader import ImageLoader
from foldwise.data.items import Items
from foldwise.data.raw import RawData, column_named
from foldwise.data.schema import Schema
from foldwise.data.screening.columns import screen_features
from foldwise.data.screening.duplicates import components, find_copies
from foldwise.data.screening.unusable import Unusable
from foldwise.data.tables import tidy
from foldwise.data.target import Target
from foldwise.data.target_inference import find_placeholders, read_target
from foldwise.data.task import Predicts
from foldwise.errors import InputError

_PERIOD = r"\d{4}(-\d\d|-?Q\d|-?W\d\d)"
"""Months, quarters and weeks that sort as text."""


@dataclass(frozen=True, eq=False)
class Dataset:
    """The rows that have a target, with all that is known of them before any split."""

    features: Features
    """As the user gave them."""
    target: Target
    positions: np.ndarray
    """Each row's position in the user's X."""
    given_rows: int
    """The number of rows in X."""

    matrix: np.ndarray
    """The usable features as flat rows of float32 or bytes. A large sparse matrix stays sparse."""
    table: pd.DataFrame | None
    """The features with their text typed, if they are a table."""
    schema: Schema | None
    """The usable columns, if the features are a table."""
    unusable: tuple[Unusable, ...]
    copies: np.ndarray | None
    """For each row, the first row that it is a copy of, or itself. None if there are no copies."""
    reconstructs: bool
    """Whether the targets are the features, as an autoencoder's are."""
    placeholders: dict[Any, float]
    """By target, the number that was taken to mean unknown."""

    groups: np.ndarray | None
    """Codes into `group_names`."""
    group_names: np.ndarray | None
    time: np.ndarray | None
    """The rank of each row's time among the distinct times."""
    weights: np.ndarray | None
    folds: pd.Series | None
    """The column that `cv` names, with a value for each row of X."""

    from_file: bool
    image_loader: ImageLoader | None
    paths: list[Path] | None
    """The image file of each row of X."""
    notes: tuple[str, ...]

    kept: tuple[Any, ...]
    """The columns that are to be used whatever they look like."""
    independent: bool
    """Whether the user wants the rows shuffled, whatever they look like."""
    index: pd.Index | None = None
    """That of X, if it is a data frame. It may name the subjects or give the order."""
    dependence: Mapping[str, Dependence] = field(default_factory=dict)
    """By kind."""
    items: Items | None = None
    """The rows in the user's own container, if the model takes them so. `features` then stand in for them."""
    given_y: Any = None
    """y in its own container, with a target for each row of X."""

    def __len__(self) -> int:
        return len(self.positions)

    @cached_property
    def all_copies(self) -> np.ndarray | None:
        """Like `copies`, with the near-copies."""
        near = self.dependence["near-copies"].codes if "near-copies" in self.dependence else None
        if near is None or self.copies is None:
            return self.copies if near is None else near
        rows = np.arange(len(self))
        return components(len(self), np.r_[rows, rows], np.r_[self.copies, near])


def make_dataset(
    raw: RawData,
    task: str | None,
    keep: Collection[Any] = (),
    predicts: Predicts = None,
    positive: Any = None,
    left_out: np.ndarray | None = None,
    settled: Sequence[Unusable] = (),
    index: pd.Index | None = None,
) -> Dataset:
    """Read the target, leave out the rows that lack one, and screen the features.

    The columns and targets that `keep` names are used whatever they look like. The rows of X in `left_out`
    and the columns in `settled` are not used.
    """
    rows = count_rows(raw.features)
    if rows == 0:
        raise InputError("X has no rows.")
    if (found := len(next(iter(raw.targets.values())))) != rows:
        raise InputError(f"X has {rows:,} rows but y has {found:,}. Give one target for each row.")
    keep = () if keep is None else keep if pd.api.types.is_list_like(keep) else [keep]

    placeholders = find_placeholders(raw.targets, keep)
    positions, target = read_target(raw, placeholders, keep, task, predicts, positive, left_out)
    features, notes = raw.features, raw.notes
    if len(positions) < rows:
        features = take(features, positions)
    if interpolated := 0 if left_out is None else len(left_out):
        notes += (f"{interpolated:,} interpolated rows were left out.",)
    if unlabelled := rows - len(positions) - interpolated:
        notes += (f"{unlabelled:,} rows without a target were left out.",)

    columns = features if isinstance(features, dict) else getattr(features, "columns", ())
    kept_columns = [name for name in keep if name in columns or str(name) not in raw.targets]
    screening = screen_features(features, target, kept_columns, raw.from_file, settled)

    groups = group_names = time = weights = None
    if raw.groups is not None:
        groups, group_names = factorize(_per_row("groups", raw.groups, rows, positions), sort=True)
    if raw.time is not None:
        time = _ranks(_per_row("time", _as_codes_if_ordered(raw.time), rows, positions))
    if raw.weights is not None:
        weights = as_weights("sample_weight", _per_row("sample_weight", raw.weights, rows, positions))
    return Dataset(
        features=features,
        target=target,
        positions=positions,
        given_rows=rows,
        matrix=screening.matrix,
        table=screening.table,
        schema=screening.schema,
        unusable=screening.unusable,
        copies=find_copies(
            screening.with_texts() if raw.items else screening.matrix, target.values, screening.serial
        ),
        reconstructs=screening.reconstructs,
        placeholders=placeholders,
        groups=groups,
        group_names=group_names,
        time=time,
        weights=weights,
        folds=raw.folds,
        from_file=raw.from_file,
        image_loader=raw.image_loader,
        paths=raw.paths,
        notes=notes + screening.notes,
        kept=() if screening.table is None else tuple(column_named(n, screening.table) for n in kept_columns),
        independent=raw.independent,
        index=index,
        items=raw.items and raw.items[positions],
        given_y=raw.given_y,
    )


def _per_row(name: str, values: Any, rows: int, positions: np.ndarray) -> np.ndarray:
    """An argument with a value for each row of X, checked and cut down to the rows at `positions`."""
    array = as_array(values)
    if array.shape == (rows, 1):
        array = array[:, 0]
    if array.shape != (rows,):
        raise InputError(
            f"{name} needs one value for each of the {rows:,} rows, but has shape {array.shape}."
        )
    array = array[positions]
    if (missing := pd.isna(array)).any():
        raise InputError(
            f"{name} has no value in row {positions[missing.argmax()]}. Fill it in or drop the row."
        )
    return array


def _as_codes_if_ordered(times: Any) -> Any:
    if not getattr(getattr(times, "dtype", None), "ordered", False):
        return times
    codes = pd.Categorical(times).codes
    return np.where(codes < 0, np.nan, codes)


def _ranks(times: np.ndarray) -> np.ndarray:
    column = pd.Series(times).infer_objects()
    if column.dtype.kind == "O":
        column = tidy(column.to_frame("time")).frame["time"]
    are_periods = column.dtype.kind == "O" and column.astype(str).str.fullmatch(_PERIOD).all()
    if not are_periods and (column.dtype.kind not in "iufmM" or column.hasnans):
        raise InputError(
            f"time must hold numbers or dates, which have an order, not values like {times[0]!r}."
        )
    return pd.factorize(column, sort=True)[0]


def as_weights(name: str, values: np.ndarray) -> np.ndarray:
    """The argument `name` as floats, if it holds valid weights."""
    if values.dtype == object:
        values = pd.Series(values).infer_objects().to_numpy()
    are_finite = values.dtype.kind in "biuf" and np.isfinite(values).all()
    if not (are_finite and values.min() >= 0 and values.any()):
        raise InputError(f"{name} must hold finite numbers that are not negative and not all zero.")
    return values.astype(np.float64)
