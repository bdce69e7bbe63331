"""Findings about rows that depend on each other: what was found, what it is worth, and what was done."""

from collections.abc import Iterator

import numpy as np

from foldwise.checks.finding import Finding, column_names
from foldwise.data.dataset import Dataset
from foldwise.data.dependence import Dependence
from foldwise.splits import Plan
from foldwise.splits.clusters import beyond_gap

MOST_SPLITS_READ = 20

_SHUFFLE = "groups=False (--no-groups) to shuffle anyway"
_OTHERWISE = f"To choose otherwise, pass groups= (--group), time= (--time), or {_SHUFFLE}."
_FLATTERS = "These splits take no account of that, which flatters the score."


def dependent_rows(dataset: Dataset, plan: Plan) -> Iterator[Finding]:
    """A finding for copies and for each dependence, unless the user's own splits respect it."""
    how = "Leave out groups=False (--no-groups)" if dataset.independent else "Give cv a number"
    remedy = f"{how} to keep them apart."
    found = dataset.dependence
    if subjects := found.get("subjects"):
        yield from _subjects(subjects, dataset, plan, remedy)
    if order := found.get("order"):
        yield from _order(order, plan, remedy)
    if (copies := dataset.all_copies) is not None:
        yield _copies(copies, found.get("near-copies"), dataset, plan)
    if interpolated := found.get("interpolated"):
        yield _interpolated(interpolated, dataset, f"{how} to have them left out.")


def _worth(found: Dependence, apart: str = "with those rows kept apart") -> str:
    shuffled, honest = (
        f"{round(skill, 2) + 0:.2f}".replace("-", "−") for skill in (found.shuffled, found.apart)
    )
    return (
        f"A nearest-neighbour probe has a skill of {shuffled} on shuffled folds and {honest} {apart} "
        "(0 is chance, 1 is perfect)."
    )


def _source(found: Dependence) -> str:
    """The column or index that shows it, if any does."""
    name = "" if found.column is None else column_names([found.column])
    return f"the index {name}".strip() if found.in_index else name


def _subjects(found: Dependence, dataset: Dataset, plan: Plan, remedy: str) -> Iterator[Finding]:
    values = int(found.codes.max()) + 1
    each = len(found.codes) / values
    source = _source(found) or "their paths"
    source = f"a part of {source}, such as {found.part!r}," if found.part else source
    evidence = (
        f"Rows that share {source} look like one subject's: there are {values:,} values, with about "
        f"{each:,.{1 if each < 10 else 0}f} rows each. {_worth(found)}"
    )
    if dataset.groups is not None:
        hidden = ", and the column is no feature" if found.column is not None and not found.in_index else ""
        yield Finding(
            "possible-groups", f"{evidence} So each subject stays in one fold{hidden}. {_OTHERWISE}"
        )
    elif plan.separates(found.codes):
        yield Finding("possible-groups", f"{evidence} {_FLATTERS} {remedy}")


def _order(found: Dependence, plan: Plan, remedy: str) -> Iterator[Finding]:
    close = f"close in {_source(found)}" if _source(found) else "next to each other"
    alike = "overlapping windows" if found.overlaps else "alike"
    evidence = f"Rows that are {close} are {alike}. {_worth(found)}"
    if plan.is_blocked and plan.clusters is not None:
        gap = f", and no fit trains within {_steps(plan.gap, found)} of its test rows" if plan.gap else ""
        time = (
            "time= (--time)" if found.column is None or found.in_index else f"time={found.column!r} (--time)"
        )
        yield Finding(
            "time-dependence",
            f"{evidence} So the folds are made of {plan.clusters.max() + 1:,} contiguous blocks{gap}. "
            f"To train only on the past, pass {time}; or pass groups= (--group), or {_SHUFFLE}.",
        )
    elif _share_near_training(plan, found) > 0.5:
        yield Finding("time-dependence", f"{evidence} {_FLATTERS} {remedy}")


def _steps(gap: int, found: Dependence) -> str:
    return f"{gap:,} {'step' if _source(found) else 'row'}{'s' * (gap > 1)}"


def _share_near_training(plan: Plan, order: Dependence) -> float:
    """Of the tested rows, how many have a training row close by."""
    near = [
        ~beyond_gap(plan.train_rows(split), order.codes, (order.gap + 3) // 4)[split.test]
        for split in plan.splits[:MOST_SPLITS_READ]
    ]
    return float(np.concatenate(near).mean())


def _copies(copies: np.ndarray, near: Dependence | None, dataset: Dataset, plan: Plan) -> Finding:
    is_copy = copies != np.arange(len(copies))
    row, what = is_copy.argmax(), "near-copies" if near else "copies"
    evidence = (
        f"{is_copy.sum():,} of {len(copies):,} rows are {what} of others, such as row "
        f"{dataset.positions[row]} of row {dataset.positions[copies[row]]} (counting from 0)."
    )
    if plan.separates(copies):
        how = (
            "leave out groups=False"
            if dataset.independent
            else "give cv a number and groups that keep them together"
        )
        remedy = (
            f"These splits train on {what} of test rows, which flatters the score. Remove them, or {how}."
        )
    else:
        remedy = "No fit trains on a copy of its test rows. Remove them if they are a mistake."
        remedy += f" Pass {_SHUFFLE}." * (near is not None)
    return Finding("duplicate-rows", " ".join([evidence, *([_worth(near)] if near else []), remedy]))


def _interpolated(found: Dependence, dataset: Dataset, remedy: str) -> Finding:
    evidence = (
        f"{found.codes.sum():,} of {len(found.codes):,} rows are interpolated between two others, as SMOTE's "
        f"are. {_worth(found, 'without those rows')}"
    )
    if len(dataset) < len(found.codes):
        fate = (
            "So they were left out. To oversample in each fit, pass the resampler as preprocess. "
            "Pass groups=False (--no-groups) to keep them."
        )
    else:
        fate = f"{_FLATTERS} {remedy}"
    return Finding("interpolated-rows", f"{evidence} {fate}")
