"""Lining results up so that their fits can be paired, or saying why they cannot be."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from foldwise.checks import Finding
from foldwise.data.target import Target
from foldwise.errors import InputError
from foldwise.loading import load
from foldwise.result import Result
from foldwise.runs.run import Setup
from foldwise.searching.outcome import Search
from foldwise.splits import Plan
from foldwise.stats import Metric, OutOfFold
from foldwise.views.text import well_formed

_REUSE = "Run one again on the other's folds, with cv=earlier_result (--folds-from RUN)."


@dataclass(frozen=True, eq=False)
class Entrant:
    """What a comparison needs of a result or a search."""

    setup: Setup
    out_of_fold: OutOfFold
    metrics: Sequence[Metric]
    findings: Sequence[Finding]
    recipe: str
    """The model and its training, in words."""
    notes: tuple[str, ...] = ()
    """Why its score here is not the one in its own summary."""


def entrants_of(results: Mapping[str, Any] | Sequence[Any]) -> dict[str, Entrant]:
    if isinstance(results, str) or not isinstance(results, Mapping | Sequence) or len(results) < 2:
        raise InputError('compare takes two or more results in a list or dict, such as {"a": a, "b": b}.')
    given = list(results.values() if isinstance(results, Mapping) else results)
    entrants = [_entrant(load(each) if isinstance(each, str | PathLike) else each) for each in given]
    names = list(map(well_formed, results if isinstance(results, Mapping) else default_names(given)))
    if len(set(names)) < len(names):
        raise InputError(f"Two of the names {names} read the same. Give each result its own.")
    return dict(zip(names, entrants, strict=True))


def default_names(results: Sequence[Any]) -> list[str]:
    """Folders by their names, or their paths if need be; anything else by its place in the list."""
    folders = {place: Path(each) for place, each in enumerate(results) if isinstance(each, str | PathLike)}
    names = [f"result {place}" for place in range(len(results))]
    uses = Counter(folder.resolve().name for folder in folders.values())
    for place, folder in folders.items():
        names[place] = name if uses[name := folder.resolve().name] == 1 else str(folder)
    return [name if names.count(name) == 1 else f"{name} ({place})" for place, name in enumerate(names)]


def _entrant(result: Any) -> Entrant:
    if isinstance(result, Search):
        return _search_entrant(result)
    if not isinstance(result, Result):
        raise InputError(
            f"compare takes results, searches or their folders, not a {type(result).__name__}. "
            "Pass each model to cross_validate first."
        )
    setup = result.run.setup
    recipe = "; ".join(filter(None, [setup.recipe.model, setup.recipe.training]))
    return Entrant(setup, result.run.out_of_fold, result.metrics, result.findings, recipe)


def _search_entrant(search: Search) -> Entrant:
    """The winner's own predictions helped it to win, so they would flatter it."""
    selection = search.selection
    if selection.fair is None:
        raise InputError(
            "This search chose its winner on its only test rows, which leaves none to compare it on. "
            "Search again with nested=True (--nested), or with several folds."
        )
    predicted, confidence = selection.fair
    oof = replace(search.run.out_of_fold, predicted=predicted, confidence=confidence)
    if selection.nested:
        chooser = "inner folds of its training rows, so that choosing gains nothing"
    else:
        chooser = "the other folds' rows, which removes most of the luck of choosing; nesting removes it all"
    note = f"each fold is scored with the candidate that did best on {chooser}"
    recipe = f"a search over {len(selection.params):,} candidates, won by {search.run.setup.recipe.model}"
    return Entrant(search.run.setup, oof, search.metrics, search.findings, recipe, (note,))


def paired(entrants: Mapping[str, Entrant]) -> dict[str, Entrant]:
    """All on the same fits and classes. A result with more repeats than another gives up the extra ones."""
    target = next(iter(entrants.values())).setup.plan.target
    entrants = {name: _with_classes_of(target, entrant) for name, entrant in entrants.items()}
    shortest = min(entrants, key=lambda name: len(entrants[name].setup.plan))
    reference = entrants[shortest].setup
    for name, entrant in entrants.items():
        if name != shortest and (obstacle := _obstacle(reference, entrant.setup)):
            raise InputError(f"{shortest} and {name} cannot be compared: {obstacle}")
    # Dropping a column can reveal more copies. The most cautious view of which rows are alike holds for all.
    clusters = min((each.out_of_fold for each in entrants.values()), key=lambda oof: oof.n_units).clusters
    return {name: _cut(entrant, reference.plan, clusters) for name, entrant in entrants.items()}


def _with_classes_of(target: Target, entrant: Entrant) -> Entrant:
    """The entrant with its classes named and ordered as the target's, and with the same one positive."""
    oof, notes = entrant.out_of_fold, entrant.notes
    if {oof.task, target.task} != {"classification"} or len(oof.labels) != len(target.labels):
        return entrant
    code_of = {label: code for code, label in enumerate(target.labels.tolist())}
    codes = np.arange(len(code_of))
    if code_of.keys() == set(oof.labels.tolist()):
        codes = np.array([code_of[label] for label in oof.labels.tolist()])
    if oof.is_binary and codes[oof.positive] != target.positive:
        notes += (f"the positive class is {target.labels[target.positive]} here, as in the first result",)
    own = replace(
        entrant.setup.plan.target, values=codes[oof.truth], labels=target.labels, positive=target.positive
    )
    oof = replace(
        oof,
        truth=own.values,
        labels=own.labels,
        positive=own.positive,
        predicted=codes[oof.predicted],
        confidence=None if oof.confidence is None else oof.confidence[:, codes.argsort()],
    )
    setup = replace(entrant.setup, plan=replace(entrant.setup.plan, target=own))
    return replace(entrant, setup=setup, out_of_fold=oof, notes=notes)


def _obstacle(first: Setup, second: Setup) -> str | None:
    a, b = first.plan, second.plan
    if len(first.positions) != len(second.positions):
        return (
            f"they have {len(first.positions):,} and {len(second.positions):,} rows. Give both the same rows."
        )
    if a.target.task != b.target.task:
        return f"their tasks are {a.target.task} and {b.target.task}. Give both the same task."
    if not np.array_equal(a.target.values, b.target.values):
        return "their targets differ. Give both the same y, in the same order."
    if a.data_fingerprint != b.data_fingerprint:
        return f"their groups differ. Give both the same groups. {_REUSE}"
    if not np.array_equal(np.asarray(first.weights), np.asarray(second.weights)):
        return "their rows are weighted differently in the scores. Give both the same sample_weight."
    ends_a_repeat = len(a) == len(b) or b.splits[len(a)].repeat != b.splits[len(a) - 1].repeat
    if ends_a_repeat and replace(b, splits=b.splits[: len(a)]).fingerprint == a.fingerprint:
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


def _cut(entrant: Entrant, plan: Plan, clusters: np.ndarray | None) -> Entrant:
    oof, fits = entrant.out_of_fold, len(plan)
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
    notes = entrant.notes
    if fits < len(oof.repeats):
        notes += (f"only the {fits:,} of its {len(oof.repeats):,} fits that all the results share are used",)
    return replace(entrant, setup=replace(entrant.setup, plan=plan), out_of_fold=shared, notes=notes)
