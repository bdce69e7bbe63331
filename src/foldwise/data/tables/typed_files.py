"""Read the formats that store their own types: Parquet, JSON Lines and NumPy."""

import glob
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from foldwise.data.tables import database, names
from foldwise.data.tables.table import RawTable
from foldwise.data.tables.text import TextFile
from foldwise.errors import InputError

_TARGET_ARRAYS = ("y", "target", "targets", "label", "labels")


def read_parquet(path: Path) -> RawTable:
    """Read a Parquet file, without the row index that pandas saves."""
    import duckdb

    try:
        with database.connect() as connection:
            query = "SELECT * FROM read_parquet(?, hive_partitioning = false)"
            # DuckDB takes every path for a pattern.
            frame = connection.execute(query, [glob.escape(str(path.resolve()))]).df()
    except duckdb.Error as error:
        cause = str(error).splitlines()[0]
        raise InputError(f"{path} cannot be read as Parquet ({cause}). Write it again.") from error
    index = [name for name in frame.columns if name.startswith("__index_level_")]
    notes = ("The row index that pandas saved was skipped.",) if index else ()
    columns = [column for name, column in frame.items() if name not in index]
    return RawTable(list(frame.columns.drop(index)), columns, np.arange(1, len(frame) + 1), notes=notes)


def read_json_lines(path: Path, encoding: str | None) -> RawTable:
    """Read one object from each line. Nested objects give columns such as `at.city`."""
    with (file := TextFile.at(path, encoding)).open() as text:
        records = {number: _record(line, number) for number, line in enumerate(text, start=1) if line.strip()}
    if len(records) == 1 and path.name.lower().endswith(".json"):
        raise InputError(
            f"{path} is one JSON object, not a row on each line. "
            'Write it with to_json(orient="records", lines=True).'
        )
    header = list(dict.fromkeys(key for record in records.values() for key in record))
    columns = [pd.Series([record.get(key) for record in records.values()], dtype=object) for key in header]
    return RawTable(header, columns, np.array(list(records)), "line", file.notes)


def _record(line: str, number: int) -> dict[str, Any]:
    remedy = 'JSON Lines has one whole object, such as {"age": 31}, on each line.'
    try:
        record = json.loads(line)
    except json.JSONDecodeError as error:
        raise InputError(f"The text in line {number} is not valid JSON ({error.msg}). {remedy}") from error
    if not isinstance(record, dict):
        raise InputError(f"The value in line {number} is not an object. {remedy}")
    return dict(_flattened(record))


def _flattened(record: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in record.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def read_numpy(path: Path) -> RawTable:
    """Read the arrays of a .npy or .npz file as columns side by side. Nothing is unpickled."""
    arrays = _load_arrays(path)
    shapes = names.listed([f"{name or path.name} {array.shape}" for name, array in arrays.items()])
    if any(array.ndim not in (1, 2) for array in arrays.values()) or len(set(map(len, arrays.values()))) != 1:
        raise InputError(
            f"{path} is not a table: it holds {shapes}. Save arrays of one or two dimensions with the same "
            "number of rows, or pass the arrays to foldwise.cross_validate."
        )
    named: list[tuple[str, np.ndarray]] = []
    # The target goes last, where it is looked for by default.
    for name, array in sorted(arrays.items(), key=lambda item: item[0].lower() in _TARGET_ARRAYS):
        if array.dtype.names:
            named += [(field, array[field]) for field in array.dtype.names]
        elif array.ndim == 1 or array.shape[1] == 1:
            named.append((name, array.ravel()))
        else:
            named += [(name and f"{name}{number}", column) for number, column in enumerate(array.T, start=1)]
    header = [name for name, _ in named]
    columns = [
        pd.Series(column.astype(object) if column.dtype.kind in "SU" else column) for _, column in named
    ]
    return RawTable(header if any(header) else None, columns, np.arange(1, len(array) + 1))


def _load_arrays(path: Path) -> dict[str, np.ndarray]:
    try:
        with path.open("rb") as stream:
            loaded = np.load(stream, allow_pickle=False)
            return {"": loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
    except ValueError as error:
        raise InputError(
            f"{path} is damaged or holds Python objects, which could run code when loaded. "
            "Save arrays of numbers or fixed-width text with numpy.save."
        ) from error
