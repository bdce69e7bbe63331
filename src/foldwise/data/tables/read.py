"""Read a table file of any supported format."""

import lzma
import zipfile
import zlib
from collections.abc import Collection
from dataclasses import replace
from os import PathLike
from pathlib import Path

from foldwise.data.tables import typed_files
from foldwise.data.tables.delimited import read_delimited
from foldwise.data.tables.spreadsheets import read_spreadsheet
from foldwise.data.tables.table import Table, from_raw
from foldwise.data.tables.text import DECOMPRESSORS
from foldwise.data.tables.values import Conventions
from foldwise.errors import InputError

_WORKBOOKS = {".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"}
_JSON = {".jsonl", ".ndjson", ".json"}
_BINARY_READERS = {
    **dict.fromkeys((".parquet", ".pq"), typed_files.read_parquet),
    **dict.fromkeys((".npy", ".npz"), typed_files.read_numpy),
}


def read_table(
    path: str | PathLike[str],
    *,
    header: bool | None = None,
    decimal: str | None = None,
    day_first: bool | None = None,
    sheet: str | None = None,
    encoding: str | None = None,
    text_columns: Collection[str] = (),
) -> Table:
    """Read a CSV, Excel, Parquet, JSON Lines or NumPy file as typed columns.

    `header`, `decimal` ("." or ","), `day_first`, `sheet` and `encoding` settle what the file leaves open.
    `text_columns` stay text whatever they hold.
    """
    path = Path(path)
    suffix = (path.with_suffix("") if path.suffix.lower() in DECOMPRESSORS else path).suffix.lower()
    if not path.is_file():
        raise InputError(f"{path} {'is not a file' if path.exists() else 'does not exist'}. Check the path.")
    if decimal not in (None, ".", ","):
        raise InputError(f"--decimal takes '.' or ',', not {decimal!r}.")
    if sheet is not None and suffix not in _WORKBOOKS:
        raise InputError(f"{path} is not a workbook, so it has no sheets. Leave out --sheet.")
    if header is not None and suffix in {*_JSON, *_BINARY_READERS}:
        raise InputError(f"A {suffix} file has no header row. Leave out --header and --no-header.")
    if encoding is not None and suffix in {*_WORKBOOKS, *_BINARY_READERS}:
        raise InputError(f"A {suffix} file is not plain text. Leave out --encoding.")
    try:
        if suffix in _BINARY_READERS:
            raw = _BINARY_READERS[suffix](path)
        elif suffix in _JSON:
            raw = typed_files.read_json_lines(path, encoding)
        elif suffix in _WORKBOOKS:
            raw = read_spreadsheet(path, header, sheet)
        else:
            raw = read_delimited(path, header, decimal, encoding, text_columns)
    except UnicodeError as error:
        raise InputError(
            f"{path} is not {encoding or 'in one encoding'} throughout. Save it as UTF-8, or give --encoding."
        ) from error
    except (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile) as error:
        raise InputError(f"{path} cannot be read ({error}). Check that it is whole and readable.") from error
    if not raw.columns or not len(raw.lines):
        raise InputError(f"{path} has no rows. Check that it was saved or downloaded in full.")
    return replace(from_raw(raw, Conventions(decimal, day_first), text_columns), folder=path.parent)
