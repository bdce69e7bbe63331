"""One pass over any sequence: where its items hold their labels, and numbers that stand in for them.

Screening and the probe for dependent rows work on those numbers. Small items of one shape are their own
numbers. Any others get hashes, which show copies and nothing else.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd

from foldwise.data import torch_datasets as datasets
from foldwise.data.features import as_array, as_frame, factorize, holds_several_inputs, is_sparse
from foldwise.data.items import Items, Place
from foldwise.errors import InputError

Hasher = Callable[[Any], str]

MOST_VALUES = 1 << 25
"""Of one part of all the items. A larger part is only hashed."""
LONGEST_WORD, MOST_PARTS, DEEPEST = 200, 16, 3
FEWEST_ROWS = 20
"""With fewer, a part could match the targets by chance."""
HASH_COLUMNS = 3

_NUMBERS = int, float, np.number, np.bool_
_ATOMS = str, bytes, PathLike, type(None), *_NUMBERS


@dataclass(frozen=True, eq=False)
class Reading:
    items: Items
    numbers: Any
    """What stands in for the items: X in a form that `as_features` takes."""
    y: Any


def is_table(X: Any) -> bool:
    """Whether X is a frame, or an array that screening can read as it is."""
    if as_frame(X) is not None or is_sparse(X) or hasattr(X, "detach"):
        return True
    kind = getattr(getattr(X, "dtype", None), "kind", None)
    is_in_memory = isinstance(X, np.ndarray | pd.Series) or hasattr(X, "__dlpack__")
    return is_in_memory and (kind in (None, *"biuf") or X.ndim == 2)


def wrap(X: Any, rows: int | None = None) -> Items:
    """All of X, unread. The number of `rows`, if it is known, tells a list of inputs from one of rows."""
    loader = None
    if datasets.is_torch_dataset(X):
        X, loader = datasets.unwrapped(X)
    if isinstance(X, set | frozenset) or not (hasattr(X, "__getitem__") or is_sparse(X)) or _count(X) is None:
        raise InputError(
            f"X must have a length and be indexable by row, which a {type(X).__name__} is not. Make it a "
            "list."
        )
    if not (several := holds_several_inputs(X, _count(X) if rows is None else rows)):
        return Items(X, np.arange(_count(X)), tuple(getattr(X, "shape", ()))[1:], loader=loader)
    lengths = {key: _count(part) for key, part in (X.items() if isinstance(X, Mapping) else enumerate(X))}
    if len(set(lengths.values())) != 1 or None in lengths.values():
        listed = ", ".join(f"input {name!r} has {length}" for name, length in lengths.items())
        raise InputError(f"Every input needs the same number of rows, but {listed or 'X is empty'}.")
    return Items(X, np.arange(next(iter(lengths.values()))), several=several)


def _count(X: Any) -> Any:
    shape = getattr(X, "shape", None)
    if shape is not None:
        return shape[0] if len(shape) else None
    return len(X) if hasattr(X, "__len__") else None


def read_items(X: Any, y: Any, hasher: Hasher) -> Reading:
    """Read any X that is no table. Without y, or with the name of a key, the items' labels are y."""
    given = None if y is None or isinstance(y, str | int) else as_array(y)
    items = wrap(X, None if given is None or given.ndim == 0 else len(given))
    if len(items) == 0:
        raise InputError("X has no rows.")
    if given is not None and given.shape[:1] != (len(items),):
        return Reading(items, np.zeros(len(items)), y)  # The lengths are reported later.
    if items.several:
        return _read_inputs(items, y, given, hasher)
    source = _by_position(items.source)
    if datasets.is_torch_dataset(source):
        datasets.refuse_random_transforms(
            source, hasher, "Take the random transform out, and apply it where the training rows are used."
        )
    first = dict(_leaves(source[0]))
    columns, hashes = _columns(source, len(items), first, given, hasher)
    own = _own_label(source[0], first, columns, y) if given is None else None
    if own is not None:
        given = y = columns[own]
    if given is None:
        return Reading(items, np.zeros(len(items)), y)

    same = [place for place, column in columns.items() if place == own or _holds(column, given)]
    same = [] if len(same) == len(first) else same  # An autoencoder's input is its target.
    named = [place for place in first if _named(place, datasets.LABEL_NAMES)]
    if not (same or named):
        _refuse_unclear_end(source, columns)
    hidden = list(dict.fromkeys([*same, *(place for place in named if len(first) > 1)]))
    inputs = [place for place in first if place not in hidden and not _only_numbers_rows(place, columns)]
    for place in inputs:
        _refuse_target_column(f"item{list(place)}" if place else "item", columns.get(place), given)
    items = replace(
        items,
        row_shape=columns[inputs[0]].shape[1:] if inputs and inputs[0] in columns else _shape(first, inputs),
        label_parts=tuple((place, _first_word(columns.get(place))) for place in hidden),
        holds_y=bool(same),
        digest=hasher([hashes, list(columns.items())]),
    )
    return Reading(items, [_numbers([columns.get(place) for place in inputs], hashes)], y)


def _read_inputs(items: Items, y: Any, given: np.ndarray | None, hasher: Hasher) -> Reading:
    source, numbers = items.source, {}
    for key, part in source.items() if isinstance(source, Mapping) else enumerate(source):
        if is_table(part) and (array := as_array(part)).dtype.kind in "biuf":
            numbers[key] = array
            if given is not None:
                _refuse_target_column(f"row of input {key!r}", array, given)
            continue
        rows = _by_position(part) if (frame := as_frame(part)) is None else frame.to_dict("records")
        first = dict(_leaves(rows[0]))
        columns, hashes = _columns(rows, len(items), first, None, hasher)
        for place, column in columns.items():
            if place and (
                _named(place, datasets.LABEL_NAMES) or (given is not None and _holds(column, given))
            ):
                raise InputError(
                    f"The part {place[-1]!r} of input {key!r} holds the targets, so the model would be given "
                    "the answers for test rows too. Take it out of X."
                )
        numbers[key] = _numbers([columns.get(place) for place in first], hashes)
    return Reading(items, numbers, y)


def _by_position(source: Any) -> Any:
    return source.to_numpy(object) if isinstance(source, pd.Series) else source


def _leaves(item: Any, place: Place = ()) -> Iterator[tuple[Place, Any]]:
    """The parts of an item that have no parts themselves. An object comes before its plain attributes."""
    if isinstance(item, _ATOMS) or len(place) == DEEPEST:
        yield place, item
    elif isinstance(item, Mapping):
        for key, part in item.items():
            yield from _leaves(part, (*place, key))
    elif isinstance(item, np.void) and item.dtype.names:
        yield from (((*place, name), item[name]) for name in item.dtype.names)
    elif isinstance(item, tuple | list):
        is_vector = isinstance(item, list) and all(isinstance(part, _NUMBERS) for part in item)
        if is_vector or not 0 < len(item) <= MOST_PARTS:
            yield place, item
        else:
            for index, part in enumerate(item):
                yield from _leaves(part, (*place, index))
    else:
        yield place, item
        if isinstance(item, pd.Series) or not hasattr(item, "__array__"):
            held = item.to_dict() if isinstance(item, pd.Series) else getattr(item, "__dict__", {})
            plain = [name for name, part in held.items() if isinstance(part, _ATOMS) and str(name)[:1] != "_"]
            for name in dict.fromkeys([*datasets.TARGET_NAMES, *filter(str.isidentifier, map(str, plain))]):
                if (part := getattr(item, name, None)) is not None and not callable(part):
                    yield (*place, name), part


def _columns(
    source: Any, count: int, first: dict[Place, Any], y: np.ndarray | None, hasher: Hasher
) -> tuple[dict[Place, np.ndarray], np.ndarray]:
    """The small parts that all the items have in one shape, and a hash of all but each item's scalars."""
    if (
        list(first) == [()]
        and isinstance(source, list | tuple | np.ndarray)
        and {*map(type, source)} == {str}
    ):
        return {(): np.array(source, object)}, np.zeros(count, np.uint64)
    scalars: dict[Place, list] = {place: [] for place, part in first.items() if _scalar(part) is not None}
    arrays: dict[Place, list] = {}
    for place, part in first.items():
        if place not in scalars and (array := _array(part)) is not None:
            may_be_y = place == _last(first) or _named(place) if y is None else array.size == y[0].size
            if may_be_y or array.size * count <= MOST_VALUES:
                arrays[place] = []
    hashes = np.zeros(count, np.uint64)
    for row in range(count):
        leaves = dict(_leaves(source[row]))
        for place, column in scalars.items():
            column.append(value := _scalar(leaves.get(place)))
            if value is not None:
                del leaves[place]
        for place, column in list(arrays.items()):
            array = _array(leaves.get(place))
            if array is None or (column and array.shape != column[0].shape):
                del arrays[place]
            else:
                column.append(array.copy())  # A view could keep a large buffer alive.
        hashes[row] = int(hasher(list(leaves.items()))[:16], 16) if leaves else 0
    columns = {place: np.stack(column) for place, column in arrays.items()}
    columns |= {
        place: pd.Series(column, dtype=object).infer_objects().to_numpy() for place, column in scalars.items()
    }
    return {place: columns[place] for place in first if place in columns}, hashes


def _scalar(part: Any) -> Any:
    if isinstance(part, str):
        return part if len(part) <= LONGEST_WORD else None
    if isinstance(part, _NUMBERS):
        return part
    return part.item() if getattr(part, "shape", None) == () and hasattr(part, "item") else None


def _array(part: Any) -> np.ndarray | None:
    if is_sparse(part) or not (hasattr(part, "shape") or isinstance(part, list | tuple)):
        return None
    try:
        array = as_array(part)
    except (TypeError, ValueError):  # Ragged, or of a type that NumPy lacks.
        return None
    return array if array.dtype.kind in "biuf" and array.size else None


def _shape(first: dict[Place, Any], inputs: list[Place]) -> tuple[int, ...]:
    return tuple(getattr(first[inputs[0]], "shape", ())) if inputs else ()


def _last(first: dict[Place, Any]) -> Place:
    return list(first)[-1] if first else ()


def _named(place: Place, names: tuple[str, ...] = datasets.TARGET_NAMES) -> bool:
    return bool(place) and str(place[-1]).lower() in names


def _own_label(
    item: Any, first: dict[Place, Any], columns: dict[Place, np.ndarray], key: Any
) -> Place | None:
    """The part that `key` names, or else the one that holds the label by its name or place."""
    by_name = {str(place[-1]).lower(): place for place in first if place}
    by_name |= {name.lower(): (index,) for index, name in enumerate(getattr(item, "_fields", ()))}
    if key is not None:
        found = (key,) if (key,) in first else by_name.get(str(key).lower())
        if found is None:
            raise InputError(f"y is {key!r}, but the items of X have no such part. Give the targets as y.")
    else:
        found = next((by_name[name] for name in datasets.TARGET_NAMES if name in by_name), None)
    if found is None and isinstance(item, tuple | list) and len(first) > 1:
        parts = {index: columns.get((index,), np.empty((1, 0))) for index in range(len(item))}
        parts[-1] = parts.pop(len(item) - 1)
        datasets.refuse_weight_at_end(item, parts)
        found = (len(item) - 1 - (len(item) > 2 and datasets.counts_rows(parts[-1])),)
    if found is not None and found not in columns:
        raise InputError(
            f"The part {found[-1]!r} of the items is not a label, a value or a row of values of one length. "
            "Give the targets as y."
        )
    return found


def _holds(column: np.ndarray, y: np.ndarray) -> bool:
    """Whether the column is the targets or one of them."""
    if column.shape == y.shape and np.array_equal(column, y):
        return True
    each = list(y.T) if y.ndim == 2 and column[0:1].size == 1 else []
    varied = (truth for truth in (y, *each) if (truth != truth[0]).any())
    return len(y) >= FEWEST_ROWS and any(datasets.is_same(column, truth) for truth in varied)


def _refuse_unclear_end(source: Any, columns: dict[Place, np.ndarray]) -> None:
    item = source[0]
    if datasets.is_torch_dataset(source) and isinstance(item, tuple | list) and len(item) > 1:
        last = columns.get((len(item) - 1,))
        if last is not None and last.ndim == 1 and not datasets.counts_rows(last):
            raise InputError(
                "The last part of each sample is not y, so it is unclear whether it is a label or an input. "
                "End each sample in its label, or return a dict with the label under 'label'."
            )


def _refuse_target_column(row: str, column: np.ndarray | None, y: np.ndarray) -> None:
    """Refuse a row of numbers that has the target among them."""
    if column is None or column.ndim != 2 or column.shape[1] == 1 or y[0:1].size > 1 or len(y) < FEWEST_ROWS:
        return
    some, truth = np.linspace(0, len(y) - 1, 64, dtype=int), y.ravel()
    # Only a column that is equal wherever the targets are can hold them.
    _, earliest, which = np.unique(factorize(truth[some])[0], return_index=True, return_inverse=True)
    for index in np.flatnonzero((column[some] == column[some[earliest][which]]).all(axis=0)):
        if np.ptp(column[:, index] * 1.0) and _holds(column[:, index], truth):
            raise InputError(
                f"Value {index} of each {row} of X is the target, so "
                "the model would be given the answers for test rows too. Take it out of X."
            )


def _only_numbers_rows(place: Place, columns: dict[Place, np.ndarray]) -> bool:
    """Whether the part is an index or an identifier, which would hide that two items are copies."""
    is_named = bool(place) and str(place[-1]).lower() in ("id", "idx", "index", "uid")
    return bool(place) and place in columns and (is_named or datasets.counts_rows(columns[place]))


def _first_word(column: np.ndarray | None) -> str | None:
    is_text = column is not None and column.dtype.kind not in "biuf"
    return min((word for word in column if isinstance(word, str)), default=None) if is_text else None  # type: ignore[union-attr]


def _numbers(inputs: list[np.ndarray | None], hashes: np.ndarray) -> np.ndarray:
    columns = [column for column in inputs if column is not None]
    if inputs and len(columns) == len(inputs) and all(column.dtype.kind in "biuf" for column in columns):
        return np.hstack([column.reshape(len(column), -1) for column in columns], dtype=np.float32)
    return hash_columns([hashes, *(column for column in columns if column.ndim == 1)])


def hash_columns(columns: list[np.ndarray]) -> np.ndarray:
    """A few columns of noise, which is equal in the rows where all these columns are."""
    codes = np.zeros(len(columns[0]), np.int64)
    for column in columns:
        codes = pd.factorize(codes * (len(codes) + 1) + factorize(column)[0] + 1)[0]
    return np.random.default_rng(0).random((codes.max() + 1, HASH_COLUMNS), np.float32)[codes]


def with_plain_cells(frame: pd.DataFrame, hasher: Hasher) -> pd.DataFrame:
    """The frame with a hash in place of each cell that is an array, a path or another object."""
    hashed = {}
    for name, column in frame.items():
        if column.dtype == object and not all(map(pd.api.types.is_scalar, column.dropna().head(100))):
            hashed[name] = column.map(hasher)
    return pd.DataFrame({name: hashed.get(name, frame[name]) for name in frame}) if hashed else frame
