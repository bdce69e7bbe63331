"""Screening the features: which columns are usable, and those as one matrix."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from foldwise.data.features import Features, as_dense, as_matrix, is_numeric, is_sparse
from foldwise.data.item_reading import hash_columns
from foldwise.data.raw import column_named
from foldwise.data.schema import Schema
from foldwise.data.screening.identifiers import find_identifiers, is_named_like_identifier, numeric_codes
from foldwise.data.screening.target_copies import (
    find_target_copies,
    is_reconstruction,
    judge_target_copies,
    suspect_columns,
)
from foldwise.data.screening.target_inputs import refuse_target_inputs
from foldwise.data.screening.unusable import FEWEST_ROWS, Unusable
from foldwise.data.tables import tidy
from foldwise.data.target import Target
from foldwise.errors import InputError

SMALL_SPARSE_VALUES = 1 << 20
"""A sparse matrix with no more cells is screened as a dense one is."""


@dataclass(frozen=True, eq=False)
class Screening:
    """What screening found. `Dataset` describes the fields that it takes over."""

    matrix: np.ndarray
    unusable: tuple[Unusable, ...] = ()
    serial: tuple[int, ...] = ()
    """The matrix's columns that may only number the rows, and so would hide that some are copies."""
    schema: Schema | None = None
    table: pd.DataFrame | None = None
    reconstructs: bool = False
    notes: tuple[str, ...] = ()

    def with_texts(self) -> np.ndarray:
        """The matrix with numbers for the table's texts and paths, which the user's own code may read."""
        if self.table is None:
            return self.matrix
        texts = [
            column.to_numpy(object)
            for name, column in self.table.items()
            if column.dtype.kind == "O"
            and not is_named_like_identifier(name)
            and max(FEWEST_ROWS, len(column) / 10) < column.nunique() < column.count()
        ]
        return np.hstack([self.matrix, hash_columns(texts)], dtype=np.float32) if texts else self.matrix


def screen_features(
    features: Any, target: Target, keep: Collection[Any], is_typed: bool, settled: Sequence[Unusable] = ()
) -> Screening:
    """Find the unusable columns, other than those in `keep`. Images and several inputs have none.

    `settled` are known to be unusable. Unless the features are typed already, as a file's are, text that
    spells numbers or dates becomes those.
    """
    if is_sparse(features):
        if math.prod(features.shape) > SMALL_SPARSE_VALUES:
            return _screen_sparse(features, target, set(keep))
        features = as_dense(features)
    if not _is_tabular(features):
        if not is_numeric(features):
            raise InputError("Several inputs must all be numeric. Encode the others, or give one data frame.")
        refuse_target_inputs(features, target, keep)
        return Screening(as_matrix(features))
    table = pd.DataFrame(features, copy=False)
    notes: tuple[str, ...] = ()
    if not (is_typed or is_numeric(table)):
        tidied = tidy(table.reset_index(drop=True))
        table, notes = tidied.frame, tidied.notes
    keep = {column_named(name, table) for name in keep}
    screening = _screen_table(table, target, keep, isinstance(features, pd.DataFrame), settled)
    if screening.reconstructs:
        notes += ("The targets are the features themselves, so the task is to reconstruct them.",)
    return replace(screening, notes=notes)


def _is_tabular(features: Features) -> bool:
    return isinstance(features, pd.DataFrame | np.ndarray) and features.ndim <= 2


def _screen_table(
    table: pd.DataFrame, target: Target, keep: Collection[Any], is_frame: bool, settled: Sequence[Unusable]
) -> Screening:
    if table.shape[1] == 0:
        raise InputError("There are no feature columns. Give at least one column besides the target.")

    def encode_without(unusable: list[Unusable]) -> tuple[Schema, np.ndarray]:
        usable = table.drop(columns=[found.column for found in unusable]) if unusable else table
        schema = Schema.of(usable, categories=numeric_codes(usable) if is_frame else frozenset(), keep=keep)
        return schema, schema.matrix(usable)

    # A lone column is the feature, whatever it looks like.
    identifiers, serial = find_identifiers(table, target, is_frame) if table.shape[1] > 1 else ([], [])
    known = {*keep, *(found.column for found in settled)}
    identifiers = [*settled, *(found for found in identifiers if found.column not in known)]
    schema, matrix = encode_without(identifiers)

    copies = find_target_copies(schema, matrix, target)
    if reconstructs := is_reconstruction(copies, table, target):
        unusable = [found for found in identifiers if found.column not in serial]
    else:
        leaks = judge_target_copies(copies, table, target)
        unusable = identifiers + [found for found in leaks if found.column not in keep]
    if unusable != identifiers:
        schema, matrix = encode_without(unusable)
    places = [schema.sources.index(name) for name in serial if name in schema.sources and name not in keep]
    return Screening(matrix, tuple(unusable), tuple(places), schema, table, reconstructs)


def _screen_sparse(features: Any, target: Target, keep: Collection[Any]) -> Screening:
    """Screen a large sparse matrix. Only the few columns that could mislead are made dense."""
    matrix = features.astype(np.float32, copy=False)
    if target.values.shape == features.shape or not len(suspects := suspect_columns(features, target)):
        return Screening(matrix)
    table = pd.DataFrame(as_dense(features[:, suspects]), columns=suspects.tolist(), copy=False)
    schema = Schema.of(table)
    identifiers, serial = find_identifiers(table, target, is_frame=False)
    copies = find_target_copies(schema, schema.matrix(table), target)
    unusable = {found.column: found for found in identifiers + copies if found.column not in keep}
    return Screening(matrix, tuple(unusable.values()), tuple(name for name in serial if name not in keep))
