"""`from_predictions`: a result for training that was done elsewhere."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd

from foldwise.api.config import spelled_call
from foldwise.api.prediction_lines import Lines, joined, no_prediction, refuse_other_order
from foldwise.api.provenance import versions
from foldwise.api.scoring import check_threshold
from foldwise.checks import Finding, check_inputs
from foldwise.data import answers
from foldwise.data.dataset import Dataset
from foldwise.data.features import as_array
from foldwise.data.raw import RawData
from foldwise.data.target import Target
from foldwise.engines.protocol import Prediction
from foldwise.errors import InputError, require_count
from foldwise.execution.run import Metadata
from foldwise.metrics.resolution import WantedMetrics, choose_metrics, implied_by_metrics
from foldwise.metrics.thresholds import Threshold
from foldwise.reporting.scoring import outside_account
from foldwise.results.evaluation import Evaluation, check_score_by
from foldwise.results.folds import Folds
from foldwise.results.result import Result
from foldwise.results.without_models import READS_NOTHING, run_of
from foldwise.splits import Plan, make_plan
from foldwise.splits.labelled import Labels, from_labels, one_test_set

MODEL = "trained elsewhere"
_ABOUT_ROWS = {
    *("duplicate-rows", "interpolated-rows", "possible-groups", "time-dependence"),
    *("rare-class", "useless-groups"),
}
"""The findings of an earlier result that hold for any model on its folds."""


def from_predictions(
    y: Any,
    predictions: Any,
    *,
    fold: Any = None,
    repeat: Any = None,
    row: Any = None,
    cv: Any = None,
    groups: Any = None,
    time: Any = None,
    gap: int = 0,
    task: str | None = None,
    labels: Sequence[Any] | None = None,
    positive: Any = None,
    keep: Collection[Any] = (),
    sample_weight: Any = None,
    metrics: WantedMetrics = None,
    score_by: str = "row",
    threshold: float | None = None,
    out: str | PathLike[str] | None = None,
) -> Result:
    """Score out-of-fold predictions as `cross_validate` would. The result has no models to predict with.

    Args:
        y: The target of each line. `fold`, `repeat`, `row`, `groups`, `time` and `sample_weight` have a value
            for each line too.
        predictions: For each line a label, a value, the positive class's probability, or a column for each
            class, label or target. A frame's columns are matched by name, and an array's are in sorted
            order. With `cv`, it may be a list with each fit's predictions for its test rows.
        fold: The fold that tested each line; -1 or "train" for a row that only trained. Or what `cv` takes.
            With neither, the lines are one test set, and the intervals are for the weights that were tested.
        repeat: Each line's repeat.
        row: Which row each line is for: its position in X or, without `cv`, any name.
        cv: What `split` returned, an earlier result, or a list of (train, test) indices.
        groups: Rows that depend on each other. No group may be in two folds of a repeat.
        time: Each fit was trained on rows from before its test rows.
        gap: How many time steps were left out before each test period.
        task: As for `cross_validate`.
        labels: The classes, in the order of the predictions' columns. y may lack some.
        positive: As for `cross_validate`.
        keep: Targets whose odd values, such as -999, are real.
        sample_weight: How much each row counts in the scores.
        metrics: As for `cross_validate`.
        score_by: As for `cross_validate`.
        threshold: The probability from which a row or group counts as positive.
        out: A folder to store the result in.

    Raises:
        InputError: If the predictions, folds or settings would give a false score.
    """
    command = spelled_call(from_predictions, dict(locals()))
    fold = list(fold) if isinstance(fold, Iterator) else fold
    if cv is None and _are_splits(fold):
        cv, fold = fold, None
    per_line = {"fold": fold, "repeat": repeat, "row": row, "groups": groups, "time": time}
    refuse_other_order({"y": y, "predictions": predictions, **per_line, "sample_weight": sample_weight})
    raw = answers.raw_targets(y, groups, time, sample_weight)
    count = len(next(iter(raw.targets.values())))
    lines = Lines.of(count, row, repeat, fold)
    require_count("gap", gap, least=0)
    if gap and (time is None or fold is None or cv is not None):
        raise InputError("gap applies only with time, and each line's fold.")
    known = cv if isinstance(cv, Folds | Evaluation) else None
    if (
        cv is not None
        and known is None
        and not _are_splits(cv := list(cv) if isinstance(cv, Iterable) else cv)
    ):
        raise InputError("cv must be what fw.split returned, a result, or a list of (train, test) indices.")

    tests = _tests_if_by_fit(predictions, cv, count) if row is None else None
    values, names = answers.as_table(predictions if tests is None else joined(predictions, tests))
    if tests is None and len(values) != count:
        raise InputError(f"y has {count:,} targets, but there are {len(values):,} predictions.")
    names = names if labels is None else _named(labels, values)

    if known is None:
        dataset = _dataset(lines.by_row(raw), values, task, keep, metrics, labels, positive)
        metadata = _metadata(dataset, lines, cv, gap)
        findings = check_inputs(dataset, metadata.plan, READS_NOTHING)
    else:
        metadata, findings = _known_metadata(known, lines, lines.by_row(raw), task, positive)
    plan = metadata.plan
    account = outside_account(plan, [text for _, text in metadata.account], MODEL, score_by)
    metadata = replace(metadata, account=account, command=command, versions=versions(), score_by=score_by)
    check_score_by(metadata)

    if tests is not None:
        repeats = np.repeat([split.repeat for split in plan.splits], [len(test) for test in tests])
        lines = Lines.of(len(values), np.concatenate(tests), repeats, None)
    of_fits = lines.of_fits(metadata)
    if cv is not None:
        lines.refuse_other_folds(of_fits, metadata)
        _refuse_untested(lines, of_fits, values, metadata)
    if labels is None and names is None and values.shape[1] > 1:
        _refuse_unsorted(plan.target, raw)
    by_fit = _by_fit(metadata, of_fits, values, names, positive is not None, threshold)
    has_probabilities = by_fit[0].confidence is not None
    chosen = choose_metrics(
        metrics,
        plan.target,
        weights=metadata.weights,
        has_confidence=has_probabilities,
        is_probability=has_probabilities,
    )
    run = run_of(metadata, by_fit, MODEL, "probabilities" if has_probabilities else None)
    result = Result.scored(run, chosen, findings)
    if out is not None:
        from foldwise.results.folder import write_predictions

        write_predictions(result, out)
    return result


def _are_splits(fold: Any) -> bool:
    """Whether this holds pairs of rows, and not a label for each line."""
    if isinstance(fold, list | tuple):
        return bool(fold) and isinstance(fold[0], list | tuple) and len(fold[0]) == 2
    return isinstance(fold, Folds | Evaluation)


def _tests_if_by_fit(predictions: Any, cv: Any, count: int) -> list[np.ndarray] | None:
    """Each fit's test rows, if the predictions are a list with an item for each fit."""
    if cv is None or not isinstance(predictions, list | tuple) or not predictions:
        return None
    if not all(hasattr(part, "__len__") and not isinstance(part, str) for part in predictions):
        return None
    if isinstance(cv, Folds | Evaluation):
        tests = [cv.metadata.positions[split.test] for split in cv.metadata.plan.splits]
    else:
        sides = (as_array(test) for _, test in cv)
        tests = [np.flatnonzero(side) if side.dtype == bool else side for side in sides]
    if len(predictions) == count and list(map(len, predictions)) != list(map(len, tests)):
        return None
    if len(predictions) != len(tests):
        raise InputError(f"There are {len(tests):,} fits, but predictions has {len(predictions):,} items.")
    return tests


def _named(labels: Sequence[Any], values: np.ndarray) -> list[Any] | None:
    if values.shape[1] not in (1, len(labels)) or len(set(labels)) < len(labels):
        raise InputError(f"labels must name each of the predictions' {values.shape[1]} columns once.")
    return list(labels) if values.shape[1] > 1 else None


def _dataset(
    raw: RawData, values: np.ndarray, task: Any, keep: Any, metrics: Any, labels: Any, positive: Any
) -> Dataset:
    """The rows, with the task that is named, or else that the arguments, predictions or targets show."""
    implied, predicts = answers.implied_by_predictions(raw, values)
    if task is None and len(raw.targets) == 1:
        task = "classification" if labels is not None or positive is not None else implied
        predicts = predicts or implied_by_metrics(metrics)
    dataset = answers.without_features(raw, task, keep, predicts, positive)
    target = dataset.target
    if labels is None or not target.task.is_exclusive:
        return dataset
    classes = pd.Series(list(labels)).to_numpy()
    if len(answers.codes_among(classes, target.labels, "y")) == len(classes):
        return dataset
    if positive is not None:
        raise InputError(f"positive applies to two classes, but labels names {len(classes)}.")
    classes = classes if target.is_ordered else pd.factorize(classes, sort=True)[1]
    codes = answers.codes_among(classes, target.labels, "y")[target.values]
    return replace(dataset, target=replace(target, values=codes, labels=classes, positive=1, soft=None))


def _metadata(dataset: Dataset, lines: Lines, pairs: Any, gap: int) -> Metadata:
    """The plan that the labels or pairs describe. Its account holds only the notes."""
    names = lines.rows.names
    if pairs is not None:
        if not np.array_equal(names, np.arange(len(names))):
            raise InputError(
                "With (train, test) indices, y needs a line for every row of X, and row must count from 0."
            )
        plan = make_plan(dataset, pairs)
    else:
        place = np.full(len(names), -1)
        place[dataset.positions] = np.arange(len(dataset))
        dataset = replace(dataset, positions=names[dataset.positions])
        kept = (rows := place[lines.rows.codes]) >= 0
        folds = lines.folds or Labels(np.zeros(len(rows), np.int64), np.zeros(1, int))
        repeats, folds = (Labels(each.codes[kept], each.names) for each in (lines.repeats, folds))
        is_test_set = lines.folds is None and len(repeats.names) == 1
        plan = one_test_set(dataset) if is_test_set else from_labels(dataset, rows[kept], repeats, folds, gap)
    notes = tuple(("", note) for note in dataset.notes)
    return Metadata(plan, dataset.positions, dataset.weights, dataset.group_names, notes, "", {})


def _known_metadata(
    known: Folds | Evaluation, lines: Lines, raw: RawData, task: Any, positive: Any
) -> tuple[Metadata, list[Finding]]:
    """The earlier folds' metadata and findings, once the lines are seen to be about the same rows."""
    metadata, plan = known.metadata, known.metadata.plan
    if task not in (None, plan.target.task.name):
        raise InputError(f"The folds were made for {plan.target.task}, not {task}. Give fw.split the task.")
    given = answers.with_target_like(plan.target, raw)
    places = pd.Index(metadata.positions).get_indexer(lines.rows.names[given.positions])
    rows, used = places[places >= 0], places >= 0
    # A file may hold a quantity with fewer digits.
    tolerance = 0 if plan.target.task.is_discrete else 1e-4 * plan.target.values.std(axis=0)
    agrees = np.isclose(given.target.values[used], plan.target.values[rows], 1e-6, tolerance)
    if not agrees.all():
        row = metadata.positions[rows[agrees.reshape(len(rows), -1).all(axis=1).argmin()]]
        raise InputError(
            f"The target of row {row} is not the one that the folds were made with. Keep the rows in the "
            "order of X, or give each one's position as row (--row)."
        )
    for name, own, earlier in ("groups", given.groups, plan.groups), ("time", given.time, plan.time):
        if own is not None and not (earlier is not None and _part_alike(own[used], earlier[rows])):
            raise InputError(
                f"The folds were not made with this {name} argument. Give it to fw.split instead."
            )
    weights = metadata.weights
    if given.weights is not None:
        weights = np.ones(len(metadata.positions)) if weights is None else weights.copy()
        weights[rows] = given.weights[used]
    findings = [each for each in known.findings if isinstance(known, Folds) or each.code in _ABOUT_ROWS]
    plan = _with_positive(plan, positive)
    return Metadata(plan, metadata.positions, weights, metadata.group_names, (), "", {}), findings


def _part_alike(first: np.ndarray, second: np.ndarray) -> bool:
    return np.array_equal(pd.factorize(first)[0], pd.factorize(second)[0])


def _with_positive(plan: Plan, positive: Any) -> Plan:
    if positive is None:
        return plan
    if not plan.target.is_binary:
        raise InputError(f"positive applies to two classes, but the task is {plan.target.describe()}.")
    (code,) = answers.codes_among(plan.target.labels, np.array([positive], object), "positive")
    return replace(plan, target=replace(plan.target, positive=int(code)))


def _refuse_untested(lines: Lines, of_fits: list[np.ndarray], values: np.ndarray, metadata: Metadata) -> None:
    """Refuse a prediction that no fit can have made without training on its row or never seeing it."""
    is_extra = (
        ~pd.isna(values).all(axis=1) & pd.Index(lines.rows.names).isin(metadata.positions)[lines.rows.codes]
    )
    is_extra[np.concatenate(of_fits)] = False
    if lines.folds is not None:
        is_extra &= lines.folds.codes >= 0
    if is_extra.any():
        row = lines.rows.names[lines.rows.codes[is_extra.argmax()]]
        raise InputError(
            f"Row {row} has a prediction, but these folds do not test it there. Give only those for "
            "each fit's test rows, and NaN or no line for the others."
        )


def _refuse_unsorted(target: Target, raw: RawData) -> None:
    """Nameless columns may follow an ordered category's order, or the sorted one that libraries use."""
    if target.is_ordered and len(raw.targets) == 1 and not pd.Index(target.labels).is_monotonic_increasing:
        raise InputError(
            "y is an ordered category, so it is unclear in which order the predictions' columns are. "
            "Name them with labels, or give a frame."
        )


def _by_fit(
    metadata: Metadata,
    of_fits: list[np.ndarray],
    values: np.ndarray,
    names: answers.Names,
    is_positive_named: bool,
    threshold: Any,
) -> list[Prediction]:
    target, is_missing = metadata.plan.target, pd.isna(values).any(axis=1)
    for fit, lines in enumerate(of_fits):
        if is_missing[lines].any():
            raise no_prediction(metadata, fit, is_missing[lines])
    tested = values[np.concatenate(of_fits)]
    together = Prediction(*answers.read_predictions(target, tested, names, is_positive_named))
    if threshold is not None:
        if isinstance(threshold, str):
            raise InputError(
                "A threshold that was chosen on these predictions would flatter their score. Give a "
                "probability, or choose it inside each fit and give the labels that it decides."
            )
        check_threshold(threshold, target, together.confidence is not None)
        width, positive = (1, target.positive) if target.is_binary else (target.n_outputs, None)
        together = together.at(Threshold(np.full(width, float(threshold)), positive))
    ends = np.cumsum([len(lines) for lines in of_fits])
    parts = (slice(end - len(lines), end) for end, lines in zip(ends, of_fits, strict=True))
    confidence = together.confidence
    return [
        Prediction(
            together.predicted[part], None if confidence is None else confidence[part], together.threshold
        )
        for part in parts
    ]
