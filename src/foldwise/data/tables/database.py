"""A private DuckDB that works offline and leaves no files behind."""

import glob
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection


def connect() -> "DuckDBPyConnection":
    import duckdb

    connection = duckdb.connect(
        config={
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "temp_directory": "",
        }
    )
    connection.execute("SET enable_progress_bar = false")
    return connection


def literal_path(path: Path) -> str:
    """DuckDB takes every path for a pattern."""
    return glob.escape(str(path.resolve()))
