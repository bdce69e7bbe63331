"""A result or a search into its folder, and back."""

import functools
from dataclasses import replace
from pathlib import Path
from typing import Any

from foldwise.checks import Finding
from foldwise.execution.run import Run
from foldwise.metrics.builtin import NAMED
from foldwise.metrics.definition import Metric, Scorer
from foldwise.metrics.out_of_fold import OutOfFold
from foldwise.results.result import Result
from foldwise.results.search import Selection
from foldwise.storage.records import Record, write_record

RESULT, SELECTION = "result.record", "selection.record"


def candidate_folder(search: Path, stage: str, candidate: int) -> Path:
    """Where a candidate's "outer", "inner" or "refit" fits are stored, as a run."""
    return search / "candidates" / f"{candidate:04}" / stage


def store_search(winner: Result, selection: Selection, folder: Path) -> None:
    (folder / SELECTION).unlink(missing_ok=True)  # An earlier one may name another winner.
    store(winner, folder)
    write_record(folder / SELECTION, {"selection": vars(selection)})


def _result(run: Run, record: Record) -> Result:
    metrics = [_revived(metric, built_in, record) for metric, built_in in record["metrics"]]
    findings = [Finding(**fields) for fields in record["findings"]]
    result = Result(run, metrics, record["estimates"], findings)
    result.thumbnails, result.file_names = record["thumbnails"], record["file_names"]
    return result


def store(result: Result, folder: Path) -> None:
    """What a result holds beyond its setup and fits, which are stored already."""
    metrics = [(_declaration(metric), _built_in_name(metric)) for metric in result.metrics]
    values = {
        "metrics": tuple(metrics),
        "estimates": dict(result.estimates),
        "findings": tuple(map(vars, result.findings)),
        "thumbnails": dict(result.thumbnails),
        "file_names": dict(result.file_names),
        "refit": result.run.refit is not None,
    }
    scorers = {f"metric {m.name!r}": m.scorer for m in result.metrics if _built_in_name(m) is None}
    write_record(folder / RESULT, values | scorers, may_pickle=True)


def _declaration(metric: Metric) -> Metric:
    without_functions: dict[str, Any] = {
        name: None for name, value in vars(metric).items() if callable(value)
    }
    return replace(metric, **without_functions)


def _built_in_name(metric: Metric) -> str | None:
    """The user may have given it another."""
    return next((name for name, known in NAMED.items() if replace(metric, name=name) == known), None)


def _revived(metric: Metric, built_in: str | None, record: Record) -> Metric:
    if built_in is not None:
        return replace(NAMED[built_in], name=metric.name)
    return replace(metric, scorer=functools.partial(_stored_scorer, record, metric.name))


def _stored_scorer(record: Record, name: str, oof: OutOfFold) -> Scorer:
    return record[f"metric {name!r}"](oof)
