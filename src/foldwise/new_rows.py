"""A file of new rows, read so that its columns line up with a run's."""

from collections.abc import Mapping
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from foldwise.data.features import Features, count_rows
from foldwise.data.reading import Reader
from foldwise.data.tables import Table, read_table
from foldwise.errors import InputError


def read_file(reader: Reader, path: Path, file_format: Mapping[str, Any]) -> Table | Path:
    """A file without a header is matched by position. What need not be a table is left to the reader."""
    given = {name: value for name, value in file_format.items() if value is not None}
    if not given and (reader.columns is None or path.is_dir()):
        return path
    table = read_table(path, **given, text_columns=reader.text_columns)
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
    table = read_table(path, **given, text_columns=as_text)
    note = "The file has no header, so its columns were taken in the run's order."
    return replace(table, frame=table.frame.rename(columns=by_place), notes=(*table.notes, note))


def row_names(X: Any, features: Features) -> pd.Index:
    """A frame's own index, the files that a folder was read as, or else positions."""
    if isinstance(X, pd.DataFrame):
        return X.index
    is_text = isinstance(features, np.ndarray) and features.ndim == 1 and features.dtype.kind in "OU"
    if is_text and isinstance(X, str | PathLike):
        return pd.Index(map(str, features), name="file")
    return pd.RangeIndex(count_rows(features))
