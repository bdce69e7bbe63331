"""New rows are brought into the form that a run's own rows had before any fit saw them."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from foldwise.data.features import (
    Features,
    as_dense,
    as_features,
    as_frame,
    as_matrix,
    as_sparse,
    count_rows,
    is_numeric,
    is_sparse,
    refuse_non_finite,
    sample_shape,
)
from foldwise.data.images.loader import ImageLoader, as_torch_images, image_paths, read_path
from foldwise.data.item_reading import is_table, wrap
from foldwise.data.items import Items, LabelParts
from foldwise.data.raw import column_named
from foldwise.data.schema import Schema
from foldwise.data.tables import Table, tidy
from foldwise.data.torch_datasets import is_torch_dataset, read_samples
from foldwise.errors import InputError


@dataclass(frozen=True, eq=False)
class Reader:
    """The form of a run's rows, stored so that new rows can be given the same."""

    shape: Any
    """Of one row: a tuple, or a list or dict of tuples for several inputs."""
    columns: tuple[Any, ...] | None
    """The table's columns, in order, if it had names."""
    encoded: bool
    """Whether rows become a matrix for the automatic preprocessing, or stay as they are."""
    schema: Schema | None
    allow_nan: bool
    blanked: tuple[tuple[Any, Any], ...] = ()
    """Columns that would mislead a model that expects them, and the constant that hides each."""
    image_loader: ImageLoader | None = None
    """How image files are read, if the run's rows were those."""
    torch_images: bool = False
    sparse: bool = False
    """Whether the rows stay a sparse matrix."""
    as_given: bool = False
    """Whether the rows stay in the user's own container."""
    label_parts: LabelParts = ()
    """Where such rows hold their labels."""
    several: bool = False
    """Whether that container is a list or dict of inputs."""

    def read(self, X: Any) -> Features:
        """New rows in any form that X may have, checked and brought into the form of the run's own."""
        if self.as_given:
            return self.blank(self._items(X))
        X = self._load(X)
        features = as_features(X.frame if isinstance(X, Table) else X, isinstance(self.shape, list | dict))
        if count_rows(features) == 0:
            raise InputError("X has no rows.")
        if isinstance(features, pd.DataFrame) and isinstance(X, np.ndarray | list | tuple):
            features = features.to_numpy()  # Its columns have no names, so they are matched by place.
        features = self._align(features if self.sparse else as_dense(features))
        if self.sparse and is_numeric(features):
            features = as_sparse(features)
        if self.encoded:
            features = as_matrix(features) if self.schema is None else _table_matrix(self.schema, features)
        if is_numeric(features):
            refuse_non_finite(features, None, self.allow_nan)
        return self.blank(features)

    @property
    def text_columns(self) -> list[str]:
        """The columns of a file that must stay text, even where they look like numbers."""
        return [str(category.name) for category in self.schema.categories] if self.schema else []

    def hides(self, column: Any) -> bool:
        """Whether the model never sees this unusable column."""
        return self.encoded or column in dict(self.blanked)

    def blank(self, features: Any) -> Features:
        """The features with a constant in each column that is blanked."""
        if not self.blanked:
            return features
        if isinstance(features, Items):
            return features.with_constants(self.blanked)
        features = features.copy()
        if is_sparse(features):
            features.data[np.isin(features.indices, list(dict(self.blanked)))] = 0
            features.eliminate_zeros()
            return features
        for column, constant in self.blanked:
            if isinstance(features, pd.DataFrame):
                features[column] = pd.Series(constant, features.index, features[column].dtype)
            else:
                features[:, column] = constant
        return features

    def _items(self, X: Any) -> Items:
        if isinstance(X, str | PathLike):
            X = read_path(Path(X), text_columns=self.text_columns)
        X = X.frame if isinstance(X, Table) else X
        if self.columns is not None:
            if (frame := as_frame(X)) is None:
                X = self._align(as_features(X, several=False))
            else:
                names = [column_named(name, frame) for name in self.columns if name not in dict(self.blanked)]
                is_whole = all(name in frame for name in self.columns)
                X = X[list(self.columns)] if is_whole else self._align(frame[names])
        items = wrap(X, -1 if self.several else None)
        if len(items) == 0:
            raise InputError("X has no rows.")
        if (
            self.schema
            and self.columns is None
            and is_table(X)
            and (items.row_shape or (1,)) != (self.shape or (1,))
        ):
            raise InputError(f"The run's rows have shape {self.shape}, but these have {items.row_shape}.")
        return replace(items, label_parts=self.label_parts)

    def _load(self, X: Any) -> Any:
        """Read a file, the images that a table names, or a torch dataset."""
        if isinstance(X, str | PathLike):
            X = read_path(Path(X), text_columns=self.text_columns)
        if self.image_loader and (paths := _paths_in(X)):
            images = self.image_loader.read(paths)
            return as_torch_images(images) if self.torch_images else images
        return read_samples(X, shape=self.shape)[0] if is_torch_dataset(X) else X

    def _align(self, features: Features) -> Features:
        """Match named columns by name, and check the shape of anything else."""
        if isinstance(features, pd.DataFrame) and self.columns is not None:
            needed = [c.name for c in self.schema.columns] if self.encoded and self.schema else self.columns
            hidden = dict(self.blanked)
            columns = {
                name: hidden[name] if name in hidden else features[column_named(name, features)]
                for name in needed
            }
            return pd.DataFrame(columns, index=features.index)
        if isinstance(features, dict) and isinstance(self.shape, dict) and set(features) == set(self.shape):
            features = {name: features[name] for name in self.shape}
        if sample_shape(features) != self.shape:
            raise InputError(
                f"The run's rows have shape {self.shape}, but these have {sample_shape(features)}."
            )
        if self.columns is not None and isinstance(features, np.ndarray):
            return pd.DataFrame(features, columns=list(self.columns)).infer_objects()
        if isinstance(features, pd.DataFrame):
            return features.to_numpy()
        return features


def _table_matrix(schema: Schema, features: Features) -> np.ndarray:
    """The schema's matrix, with text typed in the columns that held numbers or dates in training."""
    table = pd.DataFrame(features, copy=False)
    typed = [column.name for column in schema.numbers + schema.dates]
    if not is_numeric(table[typed]):
        table = pd.concat([tidy(table[typed], measured=True).frame, table.drop(columns=typed)], axis=1)
    return schema.matrix(table)


def _paths_in(X: Any) -> list[Path] | None:
    """The image files that a table or a list names."""
    if isinstance(X, list) and X and isinstance(X[0], str | PathLike):
        return [Path(path) for path in X]
    frame, folder = (X.frame, X.folder) if isinstance(X, Table) else (as_frame(X), None)
    if frame is None:
        return None
    if (found := image_paths(frame, folder)) is None:
        raise InputError("The run was trained on images, but no column here names image files that exist.")
    return found[1]


def read_file(reader: Reader, path: Path, file_format: Mapping[str, Any]) -> Table:
    """Read a table file or a folder of images for a run. A file without a header is matched by position."""
    if path.is_dir() and reader.image_loader is None:
        raise InputError(
            f"{path} is a folder, but the run was not trained on image files. Give a table file."
        )
    table = read_path(path, **file_format, text_columns=reader.text_columns)
    expected, found = reader.columns, list(table.frame.columns)
    if table.has_header or expected is None or (len(found) != len(expected) and set(expected) <= set(found)):
        return table
    if len(found) != len(expected):
        raise InputError(
            f"{path} has no header, so its {len(found)} columns cannot be matched with the run's "
            f"{len(expected)}. Add a header, or give exactly the run's feature columns in their order."
        )
    by_place = dict(zip(found, expected, strict=True))
    # Codes such as 007 must be read as text, and only now is it known which columns hold them.
    as_text = [place for place, name in by_place.items() if str(name) in reader.text_columns]
    table = read_path(path, **file_format, text_columns=as_text)
    note = "The file has no header, so its columns were taken in the run's order."
    return replace(table, frame=table.frame.rename(columns=by_place), notes=(*table.notes, note))


def row_names(reader: Reader, X: Any, count: int) -> pd.Index:
    """A frame's own index, the image files as a folder or table lists them, or else positions."""
    if isinstance(X, pd.DataFrame):
        return X.index
    if reader.image_loader and isinstance(X, Table) and (found := image_paths(X.frame, X.folder)):
        return pd.Index(X.frame[found[0]], name="file")
    return pd.RangeIndex(count)
