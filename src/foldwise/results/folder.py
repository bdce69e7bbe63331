"""A result or a search into its folder, and back. Its metadata and fits are stored as they are made."""

import functools
import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from foldwise.checks import Finding
from foldwise.engines.hashing import fingerprint
from foldwise.errors import InputError
from foldwise.execution.run import Metadata, Run
from foldwise.metrics.builtin import NAMED
from foldwise.metrics.definition import Metric, Scorer
from foldwise.metrics.out_of_fold import OutOfFold
from foldwise.reporting.csv import write_csv
from foldwise.reporting.search import named, spelled
from foldwise.results.folds import Folds
from foldwise.results.result import Result
from foldwise.results.search import Search, Selection
from foldwise.storage.fit_store import FitStore
from foldwise.storage.folder import claim, path_of
from foldwise.storage.records import Record, replacing, write_record
from foldwise.storage.run_folder import RESULT, RunFolder

SELECTION, FOLDS = "selection.record", "folds.record"
MOST_LINES = 100_000_000


def candidate_folder(search: Path, stage: str, candidate: int) -> Path:
    """Where a candidate's "outer", "inner" or "refit" fits are stored, as a run."""
    return search / "candidates" / f"{candidate:04}" / stage


def write_result(result: Result, out: object) -> None:
    """Store the scores, and write the tables and the report for people."""
    folder = path_of(out)
    _write_scores(result, folder)
    names = ["scores", "history", "predictions"]
    names += ["thresholds"] if result.run.thresholds else []
    if result.metadata.score_by == "group":
        names.append("row_predictions")
    else:
        (folder / "row_predictions.csv").unlink(
            missing_ok=True
        )  # The same fits may have been scored by group.
    _publish(result, {name: getattr(result, name) for name in names}, folder)


def write_predictions(result: Result, out: object) -> None:
    """Store a result without models as a run. The folder may hold the same predictions, scored otherwise."""
    run, path = result.run, path_of(out)
    answers = [(each.prediction.predicted, each.prediction.confidence) for each in run.outcomes]
    with claim(path, "run", _identity(run.metadata) | {"predictions": fingerprint(answers)}):
        (path / RESULT).unlink(missing_ok=True)
        folder = RunFolder.begun(path, run.metadata, None)
        for outcome in run.outcomes:
            folder.write_fit(outcome)
        write_result(result, path)


def write_folds(folds: Folds, out: object) -> None:
    """Store the folds, with a table of them for other programs."""
    plan, path = folds.metadata.plan, path_of(out)
    if (lines := len(plan) * len(plan.target.values)) > MOST_LINES:
        raise InputError(
            f"folds.csv would have {lines:,} lines, and the limit is {MOST_LINES:,}. Use fewer folds."
        )
    with claim(path, "split", _identity(folds.metadata)):
        with replacing(path / "folds.csv") as partial, partial.open("wb") as file:
            write_csv(folds.table, file)
        write_record(path / FOLDS, {"metadata": folds.metadata, "findings": tuple(map(vars, folds.findings))})


def read_folds(folder: Path, trust: bool) -> Folds:
    record = Record.read(folder / FOLDS, trust)
    return Folds(record["metadata"], [Finding(**fields) for fields in record["findings"]])


def _identity(metadata: Metadata) -> dict[str, str]:
    plan = metadata.plan
    return {
        "targets": fingerprint([plan.target.values, plan.target.labels, metadata.positions]),
        "splits": fingerprint([plan.splits, plan.groups, plan.clusters, plan.time, plan.order, plan.gap]),
        "sample_weight": fingerprint(metadata.weights),
    }


def write_search(search: Search, folder: Path) -> None:
    (folder / SELECTION).unlink(missing_ok=True)  # An earlier one may name another winner.
    _write_scores(search, folder)
    write_record(folder / SELECTION, {"selection": vars(search.selection)})
    candidates = search.candidates.assign(params=search.candidates["params"].map(named))
    settings = [name for name in candidates if name.startswith("param_")]
    candidates[settings] = candidates[settings].map(spelled)
    _publish(search, {"candidates": candidates.reset_index()}, folder)


def read_result(folder: Path, trust: bool) -> Result:
    store = FitStore(RunFolder.opened(folder, trust))
    if not (folder / RESULT).exists():
        command = store.read_run().metadata.command
        raise InputError(
            f"The run in {folder} is trained but not scored. Repeat this on the same folder: {command}"
        )
    record = Record.read(folder / RESULT, trust)
    return Result.of(store.read_run(record["refit"]), **_read_scores(record))


def read_search(folder: Path, trust: bool) -> Search:
    if not (folder / SELECTION).exists():
        raise InputError(
            f"The search in {folder} is unfinished. To go on, repeat the call or command that began it."
        )
    selection = Selection(**Record.read(folder / SELECTION)["selection"])
    record = Record.read(folder / RESULT, trust)

    def run_of(stage: str) -> Run:
        return FitStore(RunFolder.opened(candidate_folder(folder, stage, selection.best), trust)).read_run()

    run = replace(run_of("outer"), refit=run_of("refit").outcomes[0].model if record["refit"] else None)
    return Search.won_by(run, selection, **_read_scores(record))


def _write_scores(result: Result, folder: Path) -> None:
    metrics = [(_declaration(metric), _built_in_name(metric)) for metric in result.metrics]
    values = {
        "metrics": tuple(metrics),
        "estimates": dict(result.estimates),
        "findings": tuple(map(vars, result.findings)),
        "thumbnails": dict(result.thumbnails),
        "file_names": dict(result.file_names),
        "last_values": dict(result.last_values),
        "refit": result.run.refit is not None,
    }
    scorers = {f"metric {m.name!r}": m.scorer for m in result.metrics if _built_in_name(m) is None}
    write_record(folder / RESULT, values | scorers, may_pickle=True)


def _read_scores(record: Record) -> dict[str, Any]:
    return {name: record[name] for name in ("estimates", "thumbnails", "file_names")} | {
        "last_values": record["last_values"] if "last_values" in record.tree else {},
        "metrics": tuple(_revived(metric, built_in, record) for metric, built_in in record["metrics"]),
        "findings": [Finding(**fields) for fields in record["findings"]],
    }


def _declaration(metric: Metric) -> Metric:
    without_functions: dict[str, Any] = {
        name: None for name, value in vars(metric).items() if callable(value)
    }
    return replace(metric, **without_functions)


def _built_in_name(metric: Metric) -> str | None:
    """The name under which foldwise knows this metric, whatever the user called it."""
    return next((name for name, known in NAMED.items() if replace(metric, name=name) == known), None)


def _revived(metric: Metric, built_in: str | None, record: Record) -> Metric:
    if built_in is not None:
        return replace(NAMED[built_in], name=metric.name)
    return replace(metric, scorer=functools.partial(_stored_scorer, record, metric.name))


def _stored_scorer(record: Record, name: str, oof: OutOfFold) -> Scorer:
    return record[f"metric {name!r}"](oof)


def _publish(result: Result, tables: dict[str, pd.DataFrame], folder: Path) -> None:
    for name, table in {"summary": result.summary.reset_index(), **tables}.items():
        with replacing(folder / f"{name}.csv") as partial, partial.open("wb") as file:
            write_csv(table, file)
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
