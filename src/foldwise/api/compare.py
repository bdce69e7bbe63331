"""`compare`: whether one recipe beats another on the same folds."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

from foldwise.api.loading import load
from foldwise.errors import InputError, require_number
from foldwise.metrics.definition import Metric
from foldwise.metrics.resolution import MetricLike, choose_metrics
from foldwise.reporting.text import well_formed
from foldwise.results.comparison import Comparison
from foldwise.results.pairing import Entry, entry_of, paired
from foldwise.results.result import Result
from foldwise.results.search import Search


def compare(
    results: Mapping[str, Any] | Sequence[Any], metric: MetricLike | None = None, tie: float | None = None
) -> Comparison:
    """Set results against each other, fit by fit. Nothing is trained.

    If any of them is scored by group, they all are.

    Args:
        results: Two or more results, searches or their folders; in a dict, to name them.
        metric: A name or a function. By default the first result's first metric.
        tie: The largest difference that does not matter. By default 0.01 for a score between 0 and 1,
            and otherwise 1% of the better score.

    Raises:
        InputError: If the results differ in their targets, groups, weights or folds.
    """
    if tie is not None:
        require_number("tie", tie, 0)
    entries = paired(_entries(results))
    return Comparison(entries, _metric_for(entries, metric), tie)


def _metric_for(entries: Mapping[str, Entry], wanted: MetricLike | None) -> Metric:
    known = [metric for entry in entries.values() for metric in entry.metrics]
    if wanted is None:
        wanted = known[0]
    elif isinstance(wanted, str):
        wanted = next((metric for metric in known if metric.name == wanted), wanted)
    for name, entry in entries.items():
        oof = entry.out_of_fold
        try:
            (chosen,) = choose_metrics(
                [wanted],
                entry.metadata.plan.target,
                weights=oof.weights,
                has_confidence=oof.confidence is not None,
                is_probability=oof.is_probability,
            )
        except InputError as error:
            raise InputError(f"{name} cannot be scored. {error}") from None
    return chosen


def _entries(results: Mapping[str, Any] | Sequence[Any]) -> dict[str, Entry]:
    if isinstance(results, str) or not isinstance(results, Mapping | Sequence) or len(results) < 2:
        raise InputError('compare takes two or more results in a list or dict, such as {"a": a, "b": b}.')
    given = list(results.values() if isinstance(results, Mapping) else results)
    loaded = [load(each) if isinstance(each, str | PathLike) else each for each in given]
    entries = [entry_of(each) for each in loaded]
    names = list(map(well_formed, results if isinstance(results, Mapping) else default_names(given)))
    if len(set(names)) < len(names):
        raise InputError(f"Two of the names {names} read the same. Give each result its own.")
    if any(entry.metadata.score_by == "group" for entry in entries):
        entries = [_by_group(*each) for each in zip(names, loaded, entries, strict=True)]
    return dict(zip(names, entries, strict=True))


def _by_group(name: str, result: Any, entry: Entry) -> Entry:
    """The entry scored by group. One without groups is left for `paired` to refuse."""
    if entry.metadata.score_by == "group" or entry.metadata.plan.groups is None:
        return entry
    if isinstance(result, Search):
        raise InputError(
            f"{name} chose its winner by row, and another result is scored by group. Search again with "
            'score_by="group" (--score-by group).'
        )
    metadata = replace(entry.metadata, score_by="group")
    oof = metadata.scored(entry.out_of_fold, result.run.thresholds if isinstance(result, Result) else None)
    note = "each group's predictions are averaged and scored here, as another result's are"
    return replace(entry, metadata=metadata, out_of_fold=oof, notes=(*entry.notes, note))


def default_names(results: Sequence[Any]) -> list[str]:
    """Folders by their names, or their paths if need be; anything else by its place in the list."""
    folders = {place: Path(each) for place, each in enumerate(results) if isinstance(each, str | PathLike)}
    names = [f"result {place}" for place in range(len(results))]
    uses = Counter(folder.resolve().name for folder in folders.values())
    for place, folder in folders.items():
        names[place] = name if uses[name := folder.resolve().name] == 1 else str(folder)
    return [name if names.count(name) == 1 else f"{name} ({place})" for place, name in enumerate(names)]
