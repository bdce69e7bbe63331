"""The files of a run folder that are for people: its tables and its report."""

import warnings
from pathlib import Path

import pandas as pd

from foldwise.reporting.csv import write_csv
from foldwise.results.presentation import Presentable
from foldwise.results.result import Result
from foldwise.storage.records import replacing


def publish(result: Result, folder: Path) -> None:
    write_table(result.summary.reset_index(), folder / "summary.csv")
    for name in "scores", "history", "predictions":
        write_table(getattr(result, name), folder / f"{name}.csv")
    write_report(result, folder)


def write_report(result: Result | Presentable, folder: Path) -> None:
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
    with replacing(path) as partial, partial.open("wb") as file:
        write_csv(table, file)
