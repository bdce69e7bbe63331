"""Whatever the user passed as data, taken apart into features, targets and per-row values."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from foldwise.data.features import Features, as_array, as_features, as_frame, factorize, holds_several_inputs
from foldwise.data.images.loader import ImageLoader, image_paths, read_path
from foldwise.data.item_reading import Hasher, is_table, read_items, with_plain_cells, wrap
from foldwise.data.items import Items
from foldwise.data.tables import Table, cells, find_column
from foldwise.data.torch_datasets import is_torch_dataset, read_samples
from foldwise.errors import InputError

_WITH_TEXT = "string", "mixed", "mixed-integer"


@dataclass(frozen=True, eq=False)
class RawData:
    """The user's arguments with files read and column names resolved. Their values are not checked yet."""

    features: Features
    targets: dict[Any, np.ndarray]
    """The columns of y by name."""
    target_is_guessed: bool
    """Whether a file's last column was taken, as no target was named."""
    target_is_column: bool
    """Whether y came with the shape (n, 1)."""
    groups: Any
    time: Any
    weights: Any
    folds: pd.Series | None
    from_file: bool
    notes: tuple[str, ...]
    image_loader: ImageLoader | None = None
    """How the features were made, if from image files."""
    paths: list[Path] | None = None
    independent: bool = False
    """Whether `groups=False` asks for the rows to be shuffled, whatever they look like."""
    items: Items | None = None
    """X in its own container, if the model takes it so. `features` then only stand in for it."""
    given_y: Any = None
    """y in its own container."""


@dataclass(frozen=True)
class Part:
    """The part of a column's values that a regular expression's first group, or whole match, picks out."""

    column: str
    pattern: str

    def of(self, values: pd.Series) -> pd.Series:
        """That part of each value."""
        try:
            pattern = re.compile(self.pattern)
        except re.error as error:
            raise InputError(f"{self.pattern!r} is not a regular expression: {error}.") from error
        parts = {}
        for value in values.dropna().unique():
            if (match := pattern.search(str(value))) is None:
                raise InputError(f"The pattern {self.pattern!r} does not match {value!r} in {self.column!r}.")
            parts[value] = match[min(pattern.groups, 1)]
        return values.map(parts)


def gather(
    X: Any,
    y: Any,
    groups: Any = None,
    time: Any = None,
    weights: Any = None,
    image_loader: ImageLoader | None = None,
    fold_column: str | None = None,
    hasher: Hasher | None = None,
) -> RawData:
    """Take the user's data apart. With a table, arguments may name columns, which then are no features.

    With a `hasher`, X may be any sequence, and is kept as it is for the model.
    """
    if groups is True:
        raise InputError("groups=True names no groups. Leave it out to have them inferred, or name a column.")
    if independent := groups is False:
        groups = None
    if isinstance(X, str | PathLike):
        X = read_path(Path(X))
    from_file, folder, image_loader = isinstance(X, Table), None, image_loader or ImageLoader()
    notes: tuple[str, ...] = ()
    items, reads_images = None, from_file or hasher is None or image_loader.size or image_loader.backbone
    if from_file:
        X, notes, folder = X.frame, X.notes, X.folder
    elif hasher and not is_table(X):
        reading = read_items(X, y, hasher)
        notes += _note_on_order(X, {"y": y, "groups": groups, "time": time, "sample_weight": weights})
        items, X, y = reading.items, reading.numbers, reading.y
    elif is_torch_dataset(X):
        X, labels = read_samples(X, y)
        y = labels if y is None else y
    if is_guessed := from_file and y is None:
        y = X.columns.drop([] if fold_column is None else [column_named(fold_column, X)])[-1]
        if list(X.columns) != ["path", "class"]:
            notes += (f"No target was named, so it is the last column, {y}.",)
    if y is None:
        raise InputError("y is missing. Give the targets, or the name of their column.")
    notes += _note_on_order(X, {"y": y, "groups": groups, "time": time, "sample_weight": weights})

    frame = as_frame(X)
    columns, is_column = _Columns(frame), tuple(getattr(y, "shape", ()))[1:] == (1,)
    given, y = y, columns.resolve_targets(y)
    groups, time, weights, folds = map(columns.resolve, (groups, time, weights, fold_column))
    targets, images, given_y = _target_columns(y), None, y
    if hasher and items is None:
        items = wrap(without_columns(X, columns.used))
    if y is not given:  # It named columns.
        given_y = y.iloc[:, 0] if isinstance(given, str | int) else y
        given_y = given_y.set_axis(X.index) if isinstance(X, pd.DataFrame) else given_y.to_numpy()
    if frame is not None:
        if not from_file and isinstance(groups, pd.Series):
            groups = tidy_labels(groups.to_numpy())
        X = frame.drop(columns=columns.used)
        if reads_images:
            images = image_paths(
                frame.drop(columns=[name for name in targets if name in columns.used]), folder
            )
        if hasher and not images:
            X = with_plain_cells(X, hasher)
    if not images and (image_loader.size or image_loader.backbone):
        raise InputError(
            "image_size and backbone need image files: a folder, or a table with a column of paths."
        )
    features = as_features(X, holds_several_inputs(X, len(next(iter(targets.values())))))
    raw = RawData(features, targets, is_guessed, is_column, groups, time, weights, folds, from_file, notes)
    raw = replace(raw, independent=independent, items=None if images else items, given_y=given_y)
    return _with_images(raw, image_loader, *images) if images else raw


def without_columns(X: Any, names: list[Any]) -> Any:
    """A pandas or Polars frame less these columns."""
    names = list(dict.fromkeys(names))
    return X if not names else X.drop(columns=names) if isinstance(X, pd.DataFrame) else X.drop(names)


def column_named(name: Any, frame: pd.DataFrame) -> Any:
    """The label of the column that `name` means, exactly or else as text."""
    if name in frame.columns and not isinstance(frame.columns.get_loc(name), slice | np.ndarray):
        return name
    by_text = {str(column): column for column in frame.columns}
    return by_text[find_column(str(name), list(by_text))]


class _Columns:
    """Resolves the arguments that name columns of X, and records which columns they use."""

    def __init__(self, frame: pd.DataFrame | None) -> None:
        self._frame = frame
        self.used: list[Any] = []

    def resolve(self, value: Any) -> Any:
        if not isinstance(value, str | int | Part):
            return value
        if self._frame is None:
            raise InputError(f"{value!r} names a column, but X is not a table.")
        name = column_named(value.column if isinstance(value, Part) else value, self._frame)
        self.used.append(name)
        return value.of(self._frame[name]) if isinstance(value, Part) else self._frame[name]

    def resolve_targets(self, y: Any) -> Any:
        if isinstance(y, str | int):
            return self.resolve(y).to_frame()
        if self._frame is not None and _are_names(y, self._frame):
            return pd.concat(map(self.resolve, y), axis=1)
        return y


def _are_names(y: Any, frame: pd.DataFrame) -> bool:
    if not isinstance(y, Sequence) or not y or not all(isinstance(name, str) for name in y):
        return False
    # A list of the wrong length that names nothing is a list of labels, and is reported as that.
    return len(y) != len(frame) and len(y) < frame.shape[1] and len(set(y)) == len(y)


def _with_images(raw: RawData, loader: ImageLoader, column: Any, paths: list[Path]) -> RawData:
    """The data with the images that one column names as its only features."""
    notes = raw.notes
    if others := [str(name) for name in raw.features if name != column]:
        notes += (f"Only the images are used, not {', '.join(others)}.",)
    loader = loader.settled_for(paths)
    features = loader.read(paths)
    if len(features) > 1 and all(np.array_equal(row, features[0]) for row in features):
        raise InputError(
            "All the images look the same at 8 bits and on white. "
            "Brighten dim 16-bit images, and give white shapes an opaque background."
        )
    raw = replace(raw, features=features, from_file=True, target_is_guessed=False, notes=notes)
    return replace(raw, image_loader=loader.without_cache(), paths=paths)


def _target_columns(y: Any) -> dict[Any, Any]:
    """The columns of `y` by name; nameless ones are numbered."""
    if (frame := as_frame(y)) is not None:
        return {name: _values_of(column) for name, column in frame.items()}
    if isinstance(getattr(y, "dtype", None), pd.api.extensions.ExtensionDtype):
        return {getattr(y, "name", None) or "y": _values_of(pd.Series(y))}
    # NumPy would turn a list's NaN among words into the word "nan".
    if isinstance(y, list) and y and np.ndim(y[0]) == 0:
        y = np.array(y, object) if isinstance(y[0], str) else pd.Series(y).to_numpy()
    array = as_array(y)
    if array.ndim not in (1, 2) or 0 in array.shape[1:]:
        raise InputError(
            f"y must hold a value or a row of values for each row of X, not shape {array.shape}."
        )
    if array.ndim == 1 or array.shape[1] == 1:
        return {getattr(y, "name", None) or "y": array.ravel()}
    return dict(enumerate(array.T))


def _values_of(column: pd.Series) -> Any:
    if isinstance(column.dtype, pd.CategoricalDtype):
        return column.array
    # As objects, whole numbers with gaps do not turn into floats.
    return column.to_numpy(object if column.dtype.kind in "iu" and column.hasnans else None)


def tidy_labels(column: Any) -> Any:
    """Missing marks become missing, and labels that differ only by stray spaces become the first of them."""
    if isinstance(column, pd.Categorical):
        return column.remove_categories(column.categories[pd.isna(tidy_labels(column.categories.to_numpy()))])
    if not isinstance(column, np.ndarray) or pd.api.types.infer_dtype(column) not in _WITH_TEXT:
        return column
    try:
        codes, labels = factorize(column.astype(object, copy=False))
    except TypeError:  # Lists and records are refused later.
        return column
    words = {label: cells.cleaned(label) for label in labels if isinstance(label, str)}
    if {"!", ","} & {*words.values()}:  # Beside other punctuation, "?" and " " are characters.
        return column
    spellings: dict[str, Any] = dict.fromkeys(cells.marks_among_words(list(words.values())))
    tidied = [spellings.setdefault(words[label], label) if label in words else label for label in labels]
    return np.fromiter([*tidied, None], object)[codes]


def _note_on_order(X: Any, others: dict[str, Any]) -> tuple[str, ...]:
    """A note for each argument whose index is X's in another order, as pandas would align the two."""
    if not isinstance(X, pd.DataFrame | pd.Series):
        return ()
    return tuple(
        f"The index of {name} has the labels of X's in another order; rows are matched by position."
        for name, other in others.items()
        if isinstance(other, pd.DataFrame | pd.Series)
        and len(other) == len(X)
        and not other.index.equals(X.index)
        and other.index.nlevels == X.index.nlevels
        and other.index.isin(X.index).all()
    )
