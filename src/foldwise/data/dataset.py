"""Features and targets, checked and understood."""

import math
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from foldwise.data.duplicates import find_copies
from foldwise.data.features import (
    Features,
    as_array,
    as_dense,
    as_matrix,
    count_rows,
    is_numeric,
    is_sparse,
    take,
)
from foldwise.data.images.loader import ImageLoader
from foldwise.data.raw import RawData, column_named
from foldwise.data.schema import Schema
from foldwise.data.screening import (
    Unusable,
    find_target_copies,
    judge_target_copies,
    numeric_codes,
    screen_columns,
    suspect_columns,
)
from foldwise.data.tables import tidy
from foldwise.data.target import Target
from foldwise.data.target_inference import read_target, without_placeholders
from foldwise.data.task import Predicts
from foldwise.errors import InputError

SMALL_SPARSE_VALUES = 1 << 20
"""A sparse matrix with no more cells is checked as a dense one is."""

_PERIOD = r"\d{4}(-\d\d|-?Q\d|-?W\d\d)"
"""Months, quarters and weeks that sort as text."""


@dataclass(frozen=True, eq=False)
class Dataset:
    """Holds only the rows that have a target."""

    features: Features
    target: Target
    positions: np.ndarray
    """Each row's position in the user's X."""
    given_rows: int
    schema: Schema | None
    """The usable columns, if the features are a table."""
    matrix: np.ndarray
    """The usable features as flat rows of float32 or bytes. A large sparse matrix stays sparse."""
    unusable: tuple[Unusable, ...] = ()
    copies: np.ndarray | None = None
    """For each row, the first row that it is a copy of, or itself."""
    groups: np.ndarray | None = None
    """Codes into `group_names`."""
    group_names: np.ndarray | None = None
    time: np.ndarray | None = None
    """The rank of each row's time among the distinct times."""
    weights: np.ndarray | None = None
    folds: pd.Series | None = None
    """The column that `cv` names, with a value for each row of X."""
    from_file: bool = False
    notes: tuple[str, ...] = ()
    image_loader: ImageLoader | None = None
    paths: list[Path] | None = None
    """The image file of each row of X."""
    table: pd.DataFrame | None = None
    """The features with their text typed, if they are a table."""
    reconstructs: bool = False
    """Whether the targets are the features, as an autoencoder's are."""
    placeholders: dict[Any, float] = field(default_factory=dict)
    """By target, the number that was taken to mean unknown."""

    def __len__(self) -> int:
        return len(self.positions)


def make_dataset(
    raw: RawData,
    task: str | None,
    keep: Collection[Any] = (),
    predicts: Predicts = None,
    positive: Any = None,
) -> Dataset:
    """Columns in `keep` are used whatever they look like."""
    rows = count_rows(raw.features)
    if rows == 0:
        raise InputError("X has no rows.")
    if (found := len(next(iter(raw.targets.values())))) != rows:
        raise InputError(f"X has {rows:,} rows but y has {found:,}. Give one target for each row.")
    raw = without_placeholders(raw, keep := _as_names(keep))
    columns_given = getattr(raw.features, "columns", ())
    keep = [name for name in keep if name in columns_given or str(name) not in raw.targets]
    positions, target = read_target(raw, task, predicts, positive)
    features, notes = raw.features, raw.notes
    if len(positions) < rows:
        features = take(features, positions)
        notes += (f"{rows - len(positions):,} rows without a target were left out.",)

    schema = table = None
    columns = _Columns()
    cells: Any = features
    if is_sparse(features) and math.prod(cells.shape) <= SMALL_SPARSE_VALUES:
        cells = as_dense(features)
    if isinstance(cells, pd.DataFrame) or (isinstance(cells, np.ndarray) and cells.ndim <= 2):
        table = pd.DataFrame(cells, copy=False)
        if not raw.from_file and not is_numeric(table):
            tidied = tidy(table.reset_index(drop=True))
            table, notes = tidied.frame, notes + tidied.notes
        is_frame = isinstance(features, pd.DataFrame)
        keep = {column_named(name, table) for name in keep}
        schema, matrix, columns = _understand(table, target, keep, is_frame)
    elif is_sparse(features):
        matrix, columns = _understand_sparse(features, target, set(keep))
    elif is_numeric(features):
        matrix = as_matrix(features)
    else:
        raise InputError("Several inputs must all be numeric. Encode the others, or give one data frame.")

    if columns.reconstructs:
        notes += ("The targets are the features themselves, so the task is to reconstruct them.",)

    groups = group_names = time = None
    if raw.groups is not None:
        groups, group_names = pd.factorize(_per_row("groups", raw.groups, rows, positions), sort=True)
    if raw.time is not None:
        time = _ranks(_per_row("time", raw.time, rows, positions))
    return Dataset(
        features=features,
        target=target,
        positions=positions,
        given_rows=rows,
        schema=schema,
        matrix=matrix,
        unusable=columns.unusable,
        copies=find_copies(matrix, target.values, columns.serial),
        groups=groups,
        group_names=group_names,
        time=time,
        weights=None
        if raw.weights is None
        else as_weights("sample_weight", _per_row("sample_weight", raw.weights, rows, positions)),
        folds=raw.folds,
        from_file=raw.from_file,
        notes=notes,
        image_loader=raw.image_loader,
        paths=raw.paths,
        table=table,
        reconstructs=columns.reconstructs,
        placeholders=raw.placeholders,
    )


@dataclass(frozen=True)
class _Columns:
    """What screening found."""

    unusable: tuple[Unusable, ...] = ()
    serial: tuple[int, ...] = ()
    """The matrix's columns that may only number the rows, and so would hide that some are copies."""
    reconstructs: bool = False


def _understand(
    table: pd.DataFrame, target: Target, keep: Collection[Any], is_frame: bool
) -> tuple[Schema, np.ndarray, _Columns]:
    if table.shape[1] == 0:
        raise InputError("There are no feature columns. Give at least one column besides the target.")

    def code(unusable: list[Unusable]) -> tuple[Schema, np.ndarray]:
        usable = table.drop(columns=[found.column for found in unusable]) if unusable else table
        schema = Schema.of(usable, categories=numeric_codes(usable) if is_frame else frozenset(), keep=keep)
        return schema, schema.matrix(usable)

    # A lone column is the feature, whatever it looks like.
    screened, serial = screen_columns(table, target, is_frame) if table.shape[1] > 1 else ([], [])
    unusable = [found for found in screened if found.column not in keep]
    schema, matrix = code(unusable)
    leaks = judge_target_copies(find_target_copies(schema, matrix, target), table, target)
    if leaks is None and any(found.column in serial for found in unusable):
        unusable = [found for found in unusable if found.column not in serial]
        schema, matrix = code(unusable)
    elif more := [found for found in leaks or () if found.column not in keep]:
        unusable += more
        schema, matrix = code(unusable)
    places = [schema.sources.index(name) for name in serial if name in schema.sources and name not in keep]
    return schema, matrix, _Columns(tuple(unusable), tuple(places), leaks is None)


def _understand_sparse(features: Any, target: Target, keep: Collection[Any]) -> tuple[Any, _Columns]:
    """Only the few columns that could mislead are made dense."""
    matrix = features.astype(np.float32, copy=False)
    if target.values.shape == features.shape or not len(suspects := suspect_columns(features, target)):
        return matrix, _Columns()
    table = pd.DataFrame(as_dense(features[:, suspects]), columns=suspects.tolist(), copy=False)
    schema = Schema.of(table)
    screened, serial = screen_columns(table, target, is_frame=False)
    found = {
        each.column: each for each in screened + find_target_copies(schema, schema.matrix(table), target)
    }
    unusable = tuple(each for name, each in found.items() if name not in keep)
    return matrix, _Columns(unusable, tuple(name for name in serial if name not in keep))


def _as_names(keep: Any) -> Collection[Any]:
    return () if keep is None else keep if pd.api.types.is_list_like(keep) else [keep]


def _per_row(name: str, values: Any, rows: int, positions: np.ndarray) -> np.ndarray:
    if name == "time" and getattr(getattr(values, "dtype", None), "ordered", False):
        codes = pd.Categorical(values).codes
        values = np.where(codes < 0, np.nan, codes)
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


def _ranks(times: np.ndarray) -> np.ndarray:
    column = pd.Series(times).infer_objects()
    if column.dtype.kind == "O":
        column = tidy(column.to_frame("time")).frame["time"]
    if column.dtype.kind == "O" and column.astype(str).str.fullmatch(_PERIOD).all():
        return pd.factorize(column, sort=True)[0]
    if column.dtype.kind not in "iufmM" or column.hasnans:
        raise InputError(
            f"time must hold numbers or dates, which have an order, not values like {times[0]!r}."
        )
    return pd.factorize(column, sort=True)[0]


def as_weights(name: str, values: np.ndarray) -> np.ndarray:
    if values.dtype == object:
        values = pd.Series(values).infer_objects().to_numpy()
    if (
        values.dtype.kind not in "biuf"
        or not np.isfinite(values).all()
        or values.min() < 0
        or not values.any()
    ):
        raise InputError(f"{name} must hold finite numbers that are not negative and not all zero.")
    return values.astype(np.float64)
