"""The files of a run folder that are for people: its tables and its report."""

import io
import warnings
from pathlib import Path

import pandas as pd

from foldwise.data.tables.database import connect
from foldwise.presenting import Presented
from foldwise.result import Result
from foldwise.runs.storage.records import replacing
from foldwise.views.spreadsheet import as_text, write_csv

MOST_CELLS_FOR_PANDAS = 200_000
"""DuckDB writes many times faster, but takes a moment to start."""


def publish(result: Result, folder: Path) -> None:
    write_table(result.summary.reset_index(), folder / "summary.csv")
    for name in "scores", "history", "predictions":
        write_table(getattr(result, name), folder / f"{name}.csv")
    write_report(result, folder)


def write_report(result: Result | Presented, folder: Path) -> None:
    report = folder / "report.html"
    report.unlink(missing_ok=True)  # An earlier one may show other metrics.
    try:
        with replacing(report) as partial:
            result.report(partial)
    except OSError:
        raise
    except Exception as error:  # A picture is not worth losing the result for.
        warnings.warn(
            f"The run is stored, but {report} could not be drawn ({type(error).__name__}: {error}).",
            stacklevel=2,
        )


def write_table(table: pd.DataFrame, path: Path) -> None:
    with replacing(path) as partial:
        (write_csv if table.size <= MOST_CELLS_FOR_PANDAS else _write_large_csv)(table, partial)


def _write_large_csv(table: pd.DataFrame, path: Path) -> None:
    import duckdb

    # DuckDB would rename columns that differ only in case, so it gets the header as a finished line.
    write_csv(table.head(0), header := io.StringIO())
    columns = {f"c{place}": _writable(column) for place, (_, column) in enumerate(table.items())}
    with connect() as database:
        database.register("source", pd.DataFrame(columns, copy=False))
        try:
            database.execute(
                "COPY source TO $path (FORMAT csv, HEADER false, PREFIX $header, SUFFIX $last)",
                {"path": str(path.absolute()), "header": header.getvalue(), "last": "\n"},
            )
        except duckdb.IOException as error:
            raise OSError(str(error)) from error


def _writable(column: pd.Series) -> pd.Series:
    if column.dtype.kind in "iuf":
        return column
    return column.map({value: str(as_text(value)) for value in column.dropna().unique()}).astype(object)
