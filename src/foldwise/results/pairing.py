"""Lining results up so that their fits can be paired, or saying why they cannot be."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from foldwise.checks import Finding
from foldwise.data.target import Target
from foldwise.errors import InputError
from foldwise.execution.run import Metadata
from foldwise.metrics.definition import Metric
from foldwise.metrics.out_of_fold import OutOfFold
from foldwise.results.evaluation import Evaluation
from foldwise.results.result import Result
from foldwise.results.search import Search
from foldwise.splits import Plan

_REUSE = "Run one again on the other's folds, with cv=earlier_result (--folds-from RUN)."


@dataclass(frozen=True, eq=False)
class Entry:
    """What a comparison needs of a result or a search."""

    metadata: Metadata
    out_of_fold: OutOfFold
    metrics: Sequence[Metric]
    findings: Sequence[Finding]
    recipe: str
    """The model and its training, in words."""
    notes: tuple[str, ...] = ()
    """Why its score here is not the one in its own summary."""


def entry_of(result: Any) -> Entry:
    if isinstance(result, Search):
        return _search_entry(result)
    if not isinstance(result, Evaluation):
        raise InputError(
            f"compare takes results, searches or their folders, not a {type(result).__name__}. "
            "Pass each model to cross_validate first."
        )
    info = result.run.metadata.model_info if isinstance(result, Result) else None
    recipe = "; ".join(filter(None, [info.model, info.training])) if info else "trained elsewhere"
    return Entry(result.metadata, result.out_of_fold, result.metrics, result.findings, recipe)


def _search_entry(search: Search) -> Entry:
    """A nested search's predictions are from candidates chosen without them. Any other's would flatter it."""
    selection = search.selection
    if not selection.nested and len(selection.params) - len(selection.errors) > 1:
        raise InputError(
            "This search was not nested, so its test rows chose its winner and would flatter it here. "
            "Search again with nested=True (--nested); with the same out, only the inner fits are trained."
        )
    recipe = (
        f"a search over {len(selection.params):,} candidates, won by {search.run.metadata.model_info.model}"
    )
    note = "each fold is scored with the candidate that did best on inner folds of its training rows"
    notes = (note,) if selection.nested else ()
    return Entry(search.run.metadata, search.out_of_fold, search.metrics, search.findings, recipe, notes)


def paired(entries: Mapping[str, Entry]) -> dict[str, Entry]:
    """All on the same fits and classes. A result with more repeats than another gives up the extra ones."""
    target = next(iter(entries.values())).metadata.plan.target
    entries = {name: _with_classes_of(target, entry) for name, entry in entries.items()}
    shortest = min(entries, key=lambda name: len(entries[name].metadata.plan))
    reference = entries[shortest].metadata
    for name, entry in entries.items():
        if name != shortest and (obstacle := _obstacle(reference, entry.metadata)):
            raise InputError(f"{shortest} and {name} cannot be compared: {obstacle}")
    # Dropping a column can reveal more copies. The most cautious view of which rows are alike holds for all.
    clusters = min((each.out_of_fold for each in entries.values()), key=lambda oof: oof.n_units).clusters
    return {name: _cut(entry, reference.plan, clusters) for name, entry in entries.items()}


def _with_classes_of(target: Target, entry: Entry) -> Entry:
    """The entry with its classes named and ordered as the target's, and with the same one positive."""
    oof, notes = entry.out_of_fold, entry.notes
    if oof.task != target.task or not oof.task.is_exclusive or len(oof.labels) != len(target.labels):
        return entry
    code_of = {label: code for code, label in enumerate(target.labels.tolist())}
    codes = np.arange(len(code_of))
    if code_of.keys() == set(oof.labels.tolist()):
        codes = np.array([code_of[label] for label in oof.labels.tolist()])
    if oof.is_binary and codes[oof.positive] != target.positive:
        notes += (f"the positive class is {target.labels[target.positive]} here, as in the first result",)
    own = replace(
        entry.metadata.plan.target, values=codes[oof.truth], labels=target.labels, positive=target.positive
    )
    oof = replace(
        oof,
        truth=own.values,
        labels=own.labels,
        positive=own.positive,
        predicted=codes[oof.predicted],
        confidence=None if oof.confidence is None else oof.confidence[:, codes.argsort()],
    )
    metadata = replace(entry.metadata, plan=replace(entry.metadata.plan, target=own))
    return replace(entry, metadata=metadata, out_of_fold=oof, notes=notes)


def _obstacle(first: Metadata, second: Metadata) -> str | None:
    a, b = first.plan, second.plan
    if len(first.positions) != len(second.positions):
        return (
            f"they have {len(first.positions):,} and {len(second.positions):,} rows. Give both the same rows."
        )
    if a.target.task != b.target.task:
        return f"their tasks are {a.target.task} and {b.target.task}. Give both the same task."
    if not np.array_equal(a.target.values, b.target.values):
        return "their targets differ. Give both the same y, in the same order."
    if not a.has_same_data(b):
        return f"their groups differ. Give both the same groups. {_REUSE}"
    if not np.array_equal(np.asarray(first.weights), np.asarray(second.weights)):
        return "their rows are weighted differently in the scores. Give both the same sample_weight."
    ends_a_repeat = len(a) == len(b) or b.splits[len(a)].repeat != b.splits[len(a) - 1].repeat
    if ends_a_repeat and replace(b, splits=b.splits[: len(a)]).has_same_folds(a):
        return None
    return f"their folds differ, {_why_folds_differ(a, b)}. {_REUSE}"


def _why_folds_differ(a: Plan, b: Plan) -> str:
    if a.description != b.description:
        return f"as one has {a.description} and the other {b.description}"
    if a.seed != b.seed:
        return f"as their seeds are {a.seed} and {b.seed}"
    if not np.array_equal(np.asarray(a.clusters), np.asarray(b.clusters)):
        return "as other rows are copies of each other in their columns, and copies share a fold"
    return f"though both have {a.description}"


def _cut(entry: Entry, plan: Plan, clusters: np.ndarray | None) -> Entry:
    oof, fits = entry.out_of_fold, len(plan)
    kept = slice(oof.bounds[fits])
    shared = replace(
        oof,
        rows=oof.rows[kept],
        predicted=oof.predicted[kept],
        confidence=None if oof.confidence is None else oof.confidence[kept],
        bounds=oof.bounds[: fits + 1],
        repeats=oof.repeats[:fits],
        train_sizes=oof.train_sizes[:fits],
        clusters=clusters,
    )
    notes = entry.notes
    if fits < len(oof.repeats):
        notes += (f"only the {fits:,} of its {len(oof.repeats):,} fits that all the results share are used",)
    return replace(entry, metadata=replace(entry.metadata, plan=plan), out_of_fold=shared, notes=notes)
