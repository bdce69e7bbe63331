"""A run's models on outside data: one test set for the weights that `predict` uses."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from foldwise.checks import Finding
from foldwise.checks.overlap import check_overlap, hash_rows
from foldwise.data.answers import raw_targets, with_target_like
from foldwise.data.dataset import Dataset
from foldwise.data.features import as_frame
from foldwise.data.images.loader import image_paths
from foldwise.data.item_reading import is_table, read_items
from foldwise.data.preprocessing.inputs import SharedRows
from foldwise.data.raw import Part, column_named
from foldwise.data.tables import Table
from foldwise.engines.hashing import row_hasher
from foldwise.engines.protocol import Prediction
from foldwise.errors import InputError
from foldwise.execution.run import Metadata, Run
from foldwise.metrics.custom import Calls
from foldwise.metrics.definition import Metric
from foldwise.metrics.out_of_fold import OutOfFold
from foldwise.reporting.scoring import outside_account
from foldwise.results import ensemble
from foldwise.results.evaluation import check_score_by
from foldwise.results.without_models import run_of
from foldwise.splits.labelled import one_test_set


def values_of(argument: Any, X: Any) -> Any:
    """The values of the column of X that an argument names. Any other argument comes back as it is."""
    if isinstance(argument, bool) or not isinstance(argument, str | int | Part):
        return argument
    if (frame := _frame_of(X)) is None:
        raise InputError(f"{argument!r} names a column, but X is not a table.")
    column = frame[column_named(argument.column if isinstance(argument, Part) else argument, frame)]
    return argument.of(column) if isinstance(argument, Part) else column


def _frame_of(X: Any) -> pd.DataFrame | None:
    return X.frame if isinstance(X, Table) else as_frame(X)


def read_outside(run: Run, X: Any, y: Any, rows: int, per_row: dict[str, Any]) -> Dataset:
    """The rows that have a target. An argument that is None takes the run's own column, if X has it."""
    frame, target, per_row = _frame_of(X), run.metadata.plan.target, dict(per_row)
    for argument, column, pattern in run.metadata.named_columns:
        if per_row[argument] is None and frame is not None and column in frame:
            per_row[argument] = Part(column, pattern) if pattern else column
    if isinstance(y, str | int | None) and not (isinstance(X, Table) or is_table(X)):
        y = read_items(X, y, row_hasher()).y  # The items may hold their own labels.
    elif y is None and frame is not None:
        names = [target.name] if target.task.is_exclusive else target.labels.tolist()
        features = run.metadata.reader.columns or ()  # One may be called y, as a nameless target is.
        y = frame[names] if all(name in frame and name not in features for name in names) else None
    if y is None:
        raise InputError("y is missing. Give the targets, or the name of their column (--target).")
    are_names = (
        isinstance(y, list | tuple) and 0 < len(y) != rows and all(isinstance(each, str) for each in y)
    )
    if frame is not None and are_names and len(y) < frame.shape[1]:
        y = frame[[column_named(name, frame) for name in y]]
    raw = raw_targets(values_of(y, X), *(values_of(each, X) for each in per_row.values()))
    if (found := len(next(iter(raw.targets.values())))) != rows:
        raise InputError(f"X has {rows:,} rows but y has {found:,}. Give one target for each row.")
    dataset = with_target_like(target, raw)
    images = (
        image_paths(frame, getattr(X, "folder", None))
        if run.metadata.reader.image_loader and frame is not None
        else None
    )
    return replace(
        dataset,
        notes=(*getattr(X, "notes", ()), *dataset.notes) if isinstance(X, Table) else dataset.notes,
        paths=images and images[1],
    )


def predict_outside(
    run: Run, source: SharedRows, dataset: Dataset, command: str
) -> tuple[Run, list[Finding]]:
    """The run's answers for the dataset's rows of `source`, as a run of one fit, and the findings."""
    plan, info, score_by = one_test_set(dataset), run.metadata.model_info, run.metadata.score_by
    if score_by == "group" and plan.groups is None:
        raise InputError(
            "This run scores groups, so these rows need theirs. Name them with groups (--group)."
        )
    hashes = None if run.metadata.row_hashes is None else hash_rows(source.features)
    which = (
        "the refit"
        if run.refit
        else "the only fit"
        if len(run.outcomes) == 1
        else f"the ensemble of {len(run.outcomes):,} fits"
    )
    model = f"{which} of {info.model}"
    if threshold := ensemble.threshold_of(run):
        model += f", at a threshold of {', '.join(f'{value:.3g}' for value in threshold.values)}"
    if hashes is None:
        note = "They could not be checked for copies of training rows."
        dataset = replace(dataset, notes=(*dataset.notes, note))
    metadata = Metadata(
        plan,
        dataset.positions,
        dataset.weights,
        dataset.group_names,
        outside_account(plan, dataset.notes, model, score_by),
        command,
        run.metadata.versions,
        score_by=score_by,
    )
    check_score_by(metadata)
    consensus, rows = ensemble.answer(run, source), dataset.positions[plan.splits[0].test]
    confidence = None if consensus.confidence is None else consensus.confidence[rows]
    prediction = Prediction(ensemble.decide(run, consensus)[rows], confidence, threshold)
    if not np.isfinite(consensus.mean[rows]).all():
        raise InputError("The models predict NaN or infinity for some of these rows. Check their values.")
    findings = check_overlap(run, dataset, None if hashes is None else hashes[dataset.positions])
    return run_of(metadata, [prediction], model, info.confidence), list(findings)


def refuse_unweighted(metrics: Sequence[Metric], oof: OutOfFold) -> None:
    """Refuse a function that would ignore the rows' weights. The run itself may have had none."""
    for metric in metrics if oof.weights is not None and np.ptp(oof.weights) else ():
        if isinstance(scorer := metric.scorer(oof), Calls) and not scorer.takes_weights:
            raise InputError(f"The metric {metric.name!r} takes no sample_weight. Leave sample_weight out.")
