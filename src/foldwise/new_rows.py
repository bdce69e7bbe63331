"""A file of new rows, read so that its columns line up with a run's."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from foldwise.data.pictures import image_paths, read_path
from foldwise.data.reading import Reader
from foldwise.data.tables import Table
from foldwise.errors import InputError


def read_file(reader: Reader, path: Path, file_format: Mapping[str, Any]) -> Table:
    """A table file or a folder of images. A file without a header is matched by position."""
    if path.is_dir() and reader.pictures is None:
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
    if reader.pictures and isinstance(X, Table) and (found := image_paths(X.frame, X.folder)):
        return pd.Index(X.frame[found[0]], name="file")
    return pd.RangeIndex(count)
