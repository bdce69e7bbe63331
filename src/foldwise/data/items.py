"""Rows that stay in the user's own container, and are read from it only when a model asks for them."""

import copy
import functools
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, is_dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from foldwise.data.features import is_sparse
from foldwise.data.torch_datasets import is_torch_dataset

Place = tuple[Any, ...]
"""The keys, indices and attribute names that lead to a part of an item."""

LabelParts = tuple[tuple[Place, str | None], ...]
"""The parts that hold labels, each with the word that replaces it if it is text."""


@dataclass(frozen=True, eq=False)
class Items:
    """Some rows of a container. Like an array, it has a shape and is indexed by row numbers."""

    source: Any
    positions: np.ndarray
    row_shape: tuple[int, ...] = ()
    """Of a row, or of its first input, if all have the same."""
    several: bool = False
    """Whether the source is a list or dict of containers, with one for each input."""
    label_parts: LabelParts = ()
    holds_y: bool = False
    """Whether one of those parts is the target."""
    loader: Mapping[str, Any] | None = None
    """The arguments of the DataLoader that the source came in."""
    digest: str | None = None
    """A hash of the items, which stands for a source that loads them."""

    def __len__(self) -> int:
        return len(self.positions)

    def __getitem__(self, rows: np.ndarray) -> "Items":
        return replace(self, positions=self.positions[rows])

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self), *self.row_shape

    @property
    def size(self) -> int:
        return len(self)

    @property
    def nbytes(self) -> int:
        """The size of the source, if it tells."""
        return int(getattr(self.source, "nbytes", 0))

    def given(self, with_labels: bool = False, training: bool = False) -> Any:
        """The rows in the kind of container that they came in.

        Unless they are `with_labels`, a constant stands wherever an item holds its label, so that the items
        keep their form. A DataLoader shuffles and drops rows only in `training`.
        """
        hidden = () if with_labels else self.label_parts
        if self.several:
            parts = _with_keys(self.source)
            return _like(self.source, {key: _take(part, self.positions, ()) for key, part in parts.items()})
        rows = _take(self.source, self.positions, hidden)
        if self.loader is None:
            return rows
        from torch.utils.data import DataLoader

        return DataLoader(
            rows, **{**self.loader, **({} if training else {"shuffle": False, "drop_last": False})}
        )

    def with_constants(self, constants: Sequence[tuple[Any, Any]]) -> "Items":
        """The rows of a table, with these constants in these columns. The source is not changed."""
        source = self.source
        if hasattr(source, "with_columns"):
            columns = [(source[name], value) for name, value in constants]
            filled = [type(old)(old.name, [value] * len(old)).cast(old.dtype) for old, value in columns]
            return replace(self, source=source.with_columns(filled))
        if isinstance(source, pd.DataFrame):
            source = source.copy()
            for name, value in constants:
                source[name] = pd.Series(value, source.index, source[name].dtype)
            return replace(self, source=source)
        copied = source.tolil(copy=True) if is_sparse(source) else _take(source, np.arange(len(source)), ())
        for column, value in constants:
            copied[:, column] = value
        return replace(self, source=copied.asformat(source.format) if is_sparse(source) else copied)


class Rows(Sequence):
    """Some items of a sequence that loads them as they are asked for."""

    def __init__(self, source: Any, positions: np.ndarray, hidden: LabelParts) -> None:
        self._source, self._positions, self._hidden = source, positions, hidden

    def __len__(self) -> int:
        return len(self._positions)

    def __getitem__(self, index: Any) -> Any:
        if np.ndim(positions := self._positions[index]):
            return type(self)(self._source, positions, self._hidden)
        return without_labels(self._source[int(positions)], self._hidden)


@functools.cache
def _dataset_class() -> type:
    from torch.utils.data import Dataset

    def reduce(rows: Rows) -> tuple:
        return _dataset, (rows._source, rows._positions, rows._hidden)

    return type("Rows", (Rows, Dataset), {"__reduce__": reduce, "__module__": __name__})


def _dataset(source: Any, positions: np.ndarray, hidden: LabelParts) -> Rows:
    """`Rows` that are a torch Dataset too."""
    return _dataset_class()(source, positions, hidden)


def _take(source: Any, positions: np.ndarray, hidden: LabelParts) -> Any:
    if is_torch_dataset(source):
        from torch.utils.data import TensorDataset

        if type(source) is TensorDataset:
            return TensorDataset(*without_labels(tuple(each[positions] for each in source.tensors), hidden))
        return _dataset(source, positions, hidden)
    if isinstance(source, list | tuple | range):
        items = [source[position] for position in positions.tolist()]
        items = [without_labels(item, hidden) for item in items] if hidden else items
        return tuple(items) if isinstance(source, tuple) else items
    if is_sparse(source):
        return source.tocsr()[positions].asformat(source.format)
    if isinstance(source, pd.DataFrame | pd.Series):
        rows = source.take(positions)
    elif type(source).__module__.startswith("tensorflow"):  # Its tensors take no list of rows.
        rows = sys.modules["tensorflow"].gather(source, positions)
    elif isinstance(source, np.ndarray) or hasattr(source, "__dlpack__") or hasattr(source, "to_arrow"):
        rows = source[positions]
    else:
        return Rows(source, positions, hidden)
    if not hidden:
        return rows
    if getattr(rows.dtype, "names", None):
        for (name, *_), word in hidden:
            rows[name] = word or 0
        return rows
    cells = np.fromiter((without_labels(item, hidden) for item in rows), object, len(rows))
    return pd.Series(cells, rows.index, name=rows.name) if isinstance(rows, pd.Series) else cells


def without_labels(item: Any, parts: LabelParts) -> Any:
    """A shallow copy of the item with a constant in each of these parts that it has."""
    for place, word in parts:
        item = _replaced(item, place, word)
    return item


def _replaced(item: Any, place: Place, word: str | None) -> Any:
    if not place:
        return _constant(item, word)
    key, rest = place[0], place[1:]
    if isinstance(item, Mapping | tuple | list):
        parts = _with_keys(item)
        return _like(item, parts | {key: _replaced(parts[key], rest, word)}) if key in parts else item
    if not (isinstance(key, str) and hasattr(item, key)):
        return item
    copied = item.copy() if isinstance(item, pd.Series) else copy.copy(item)
    assign = object.__setattr__ if is_dataclass(item) else setattr
    assign(copied, key, _replaced(getattr(item, key), rest, word))
    return copied


def _constant(label: Any, word: str | None) -> Any:
    """Zeros of the label's type and shape, or the word."""
    if isinstance(label, str | bytes):
        return word or label[:0]
    if isinstance(label, Mapping | tuple | list):
        return _like(label, {key: _constant(part, word) for key, part in _with_keys(label).items()})
    if hasattr(label, "new_zeros"):
        return label.new_zeros(label.shape)
    if isinstance(label, int | float | np.generic):
        return type(label)(0) if type(label).__module__ in ("builtins", "numpy") else 0
    return np.zeros_like(label) if hasattr(label, "shape") else None


def _with_keys(parts: Any) -> dict[Any, Any]:
    return dict(parts if isinstance(parts, Mapping) else enumerate(parts))


def _like(original: Any, parts: dict[Any, Any]) -> Any:
    """These parts in a container of the original's kind."""
    if isinstance(original, Mapping):
        return parts
    return getattr(original, "_make", list if isinstance(original, list) else tuple)(parts.values())


def targets_like(y: Any, values: np.ndarray, positions: np.ndarray | None) -> Any:
    """The targets of these rows in the kind of container that y is."""
    if isinstance(y, pd.Series | pd.DataFrame):
        index = None if positions is None else y.index[positions]
        if isinstance(y, pd.Series):
            return pd.Series(values, index, name=y.name)
        return pd.DataFrame(values, index, y.columns)
    if hasattr(y, "new_tensor"):
        return y.new_tensor(values)
    if hasattr(y, "get_columns"):
        return type(y)(dict(zip(y.columns, values.reshape(len(values), -1).T, strict=True)))
    if hasattr(y, "to_frame") and hasattr(y, "alias"):
        return type(y)(y.name, values.tolist())
    if isinstance(y, list | tuple):
        return values.tolist()
    is_numeric = isinstance(y, np.ndarray) and {y.dtype.kind, values.dtype.kind} <= set("biuf")
    return values.astype(y.dtype) if is_numeric else values
