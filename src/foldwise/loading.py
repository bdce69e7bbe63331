"""A result or a search into its folder, and back."""

import functools
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

from foldwise.checks import Finding
from foldwise.errors import InputError
from foldwise.result import Result
from foldwise.runs.run import Run
from foldwise.runs.storage.folder import read_manifest
from foldwise.runs.storage.records import Record, write_record
from foldwise.runs.storage.run_folder import RunFolder
from foldwise.searching.outcome import Search, Selection
from foldwise.stats import Metric, OutOfFold
from foldwise.stats.built_in import NAMED
from foldwise.stats.scorer import Scorer

RESULT, SELECTION = "result.record", "selection.record"


def load(folder: str | PathLike[str], *, trust: bool = False) -> Result | Search:
    """What `cross_validate(..., out=folder)` or `search(..., out=folder)` returned.

    Args:
        folder: A finished run or search.
        trust: Whether pickles in the folder may be loaded, which can run any code. Only predicting with a
            framework's model or a transformer, and scoring a custom metric anew, need them.

    Raises:
        InputError: If the folder is not a run, or is unfinished or damaged.
    """
    if not isinstance(trust, bool):
        raise InputError(f"trust must be True or False, not {trust!r}.")
    path = Path(folder).expanduser().absolute()
    if read_manifest(path)["kind"] == "search":
        return _load_search(path, trust)
    stored = RunFolder.opened(path, trust)
    if not (stored.path / RESULT).exists():
        command = stored.read_run().setup.command
        raise InputError(
            f"The run in {folder} is trained but not scored. Repeat this on the same folder: {command}"
        )
    record = Record.read(stored.path / RESULT, trust)
    return _result(stored.read_run(record["refit"]), record)


def candidate_folder(search: Path, stage: str, candidate: int) -> Path:
    """Where a candidate's "outer", "inner" or "refit" fits are stored, as a run."""
    return search / "candidates" / f"{candidate:04}" / stage


def _load_search(path: Path, trust: bool) -> Search:
    if not (path / SELECTION).exists():
        raise InputError(
            f"The search in {path} is unfinished. To go on, repeat the call or command that began it."
        )
    selection = Selection(**Record.read(path / SELECTION)["selection"])
    record = Record.read(path / RESULT, trust)
    run = RunFolder.opened(candidate_folder(path, "outer", selection.best), trust).read_run()
    if record["refit"]:
        refit = RunFolder.opened(candidate_folder(path, "refit", selection.best), trust).read_fit(0)
        run = replace(run, refit=refit.model)
    return Search(_result(run, record), selection)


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
