"""Findings that need no training."""

from collections.abc import Iterator

import numpy as np

from foldwise.checks.dependence import dependent_rows
from foldwise.checks.finding import Finding, column_names, listed
from foldwise.checks.target_leaks import possible_leaks
from foldwise.data.dataset import Dataset
from foldwise.data.reader import Reader
from foldwise.splits import Plan

RARE_BELOW = 10


def check_inputs(dataset: Dataset, plan: Plan, reader: Reader) -> list[Finding]:
    """The findings about the data and their splits, with the leaks first."""
    findings = [*_target_copies(dataset, reader), *possible_leaks(dataset), *dependent_rows(dataset, plan)]
    if plan.groups is not None and plan.groups.max() + 1 == len(dataset):
        message = "Every group has one row, so grouping protects nothing. Group by what several rows share."
        findings.append(Finding("useless-groups", message))
    findings += *_identifiers(dataset, reader), *_rare_classes(dataset), *_placeholders(dataset, reader)
    return findings


def _target_copies(dataset: Dataset, reader: Reader) -> Iterator[Finding]:
    for found in dataset.unusable:
        if found.kind == "target":
            remedy = (
                f"{_how_hidden(reader)} If it really is known before the target, name it in keep (--keep)."
                if reader.hides(found.column)
                else "With preprocess=None the model saw it, so the score means nothing. Remove it."
            )
            name = column_names([found.column])
            yield Finding("target-leak", f"{name} gives the answer away: {found.evidence}. {remedy}")


def _identifiers(dataset: Dataset, reader: Reader) -> Iterator[Finding]:
    for found in dataset.unusable:
        if found.kind in ("identifier", "row counter", "unclear"):
            remedy = (
                f"{_how_hidden(reader)} To use it, name it in keep (--keep)."
                if reader.hides(found.column)
                else "Your model was given it with the other columns. Remove it if the model learns from it."
            )
            name = column_names([found.column])
            what = "may be no feature" if found.kind == "unclear" else "only tells rows apart"
            yield Finding("identifier-column", f"{name} {what}: {found.evidence}. {remedy}")


def _how_hidden(reader: Reader) -> str:
    return "It was left out." if reader.encoded else "It was replaced by a constant."


def _placeholders(dataset: Dataset, reader: Reader) -> Iterator[Finding]:
    numbers = dataset.schema.numbers if dataset.schema else ()
    in_features = {number.name: number.placeholder for number in numbers if number.placeholder is not None}
    taken = "It was taken to mean missing. If it is a real value, name the column in keep (--keep)."
    given = "Your model was given it as a number. If it means missing, empty those cells."
    for marks, fate in (dataset.placeholders, taken), (in_features, taken if reader.encoded else given):
        for value in dict.fromkeys(marks.values()):
            names = column_names(name for name in marks if marks[name] == value)
            yield Finding(
                "placeholder-value", f"{value:g} recurs in {names}, far from all other values. {fate}"
            )


def _rare_classes(dataset: Dataset) -> Iterator[Finding]:
    target = dataset.target
    if not target.task.is_discrete:
        return
    values = target.values
    counts = np.bincount(values, minlength=target.n_outputs) if target.task.is_exclusive else values.sum(0)
    rare = [index for index in np.argsort(counts, kind="stable") if counts[index] < RARE_BELOW]
    if rare:
        names = listed(f"{target.labels[index]} ({counts[index]})" for index in rare)
        yield Finding(
            "rare-class",
            f"Some classes have too few rows to learn or to score well: {names}. "
            "They weigh heavily in macro averages. Collect more rows, or merge these classes.",
        )
