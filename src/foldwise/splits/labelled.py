"""Splits from a table of predictions, whose lines each name a row, a repeat and a fold."""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from foldwise.data.dataset import Dataset
from foldwise.errors import InputError
from foldwise.splits.plan import NO_ROWS, Plan, Split
from foldwise.splits.temporal import past_of

ONLY_TRAINS = -1
"""The code of a line that is in no fold."""


@dataclass(frozen=True, eq=False)
class Labels:
    """A code for each line, and the user's name for each code."""

    codes: np.ndarray
    names: np.ndarray


def one_test_set(dataset: Dataset) -> Plan:
    """The plan that tests every row once, on a model that was trained on none of them."""
    plan = _without_splits(dataset, gap=0)
    test = _as_tested(np.arange(len(dataset)), plan)
    return replace(plan, splits=(Split(0, 0, test, NO_ROWS),), description="one test set")


def from_labels(dataset: Dataset, rows: np.ndarray, repeats: Labels, folds: Labels, gap: int) -> Plan:
    """A split for each repeat and fold. `rows` index the dataset, and none is twice in one repeat.

    Each fit is taken to have trained on all the other rows or, with time, on those before its own.
    """
    plan, splits = _without_splits(dataset, gap), []
    for repeat, code in enumerate(np.unique(repeats.codes)):
        lines = np.flatnonzero(repeats.codes == code)
        where = f" of repeat {repeats.names[code]}" if len(repeats.names) > 1 else ""
        own_rows, own_folds = rows[lines], folds.codes[lines]
        tested = np.unique(own_folds[own_folds != ONLY_TRAINS])
        if len(tested) == 0:
            raise InputError(f"No row{where} is in a fold: -1 and 'train' mark rows that only train.")
        if len(tested) > 1 and len(lines) < len(dataset):
            absent = dataset.positions[np.setdiff1d(np.arange(len(dataset)), own_rows)]
            raise InputError(
                f"Row {absent[0]} has no prediction in the folds{where}, though another repeat has it. "
                "Add the missing predictions, or leave that repeat out."
            )
        order = np.lexsort((own_rows, own_folds))
        parts = np.split(own_rows[order], np.searchsorted(own_folds[order], tested))[1:]
        tests = {fold: _as_tested(part, plan) for fold, part in zip(folds.names[tested], parts, strict=True)}
        if plan.time is None:
            _refuse_cut_groups(dataset, own_rows, Labels(own_folds, folds.names), where)
        else:
            tests = _in_time_order(tests, plan.time, where)
            is_late = plan.time >= plan.time[[*tests.values()][-1][0]]
            is_late[own_rows[own_folds != ONLY_TRAINS]] = False
            if len(late := own_rows[is_late[own_rows]]):
                raise InputError(
                    f"Row {dataset.positions[late[0]]} only trains, but is no earlier than the last "
                    f"fold{where}. A fit that trained on it saw the future; if none did, leave it out."
                )
        are_numbers = all(str(name).removesuffix(".0").isdecimal() for name in tests)
        for place, (name, test) in enumerate(tests.items()):
            splits.append(Split(repeat, int(float(name)) if are_numbers else place, test, _past(plan, test)))
    if len(splits) == 1 and len(splits[0].test) == len(dataset):
        return one_test_set(dataset)
    if any(len(split.test) == len(dataset) for split in splits):
        raise InputError(
            "A repeat has all the rows in one fold, so it is one more model on the same test set, not "
            "another split. Give each row's fold, or score each model apart and compare them."
        )
    count = splits[-1].repeat + 1
    scheme = f"{len(splits) // count:,} given fold{'s' * (len(splits) > count)}"
    scheme = (scheme if len(splits) % count == 0 else "given folds") + f" × {count} repeats" * (count > 1)
    in_time = "" if plan.time is None else " forward in time" + f", gap {gap}" * (gap > 0)
    return replace(plan, splits=tuple(splits), description=scheme + in_time)


def _without_splits(dataset: Dataset, gap: int) -> Plan:
    return Plan((), "", 0, dataset.target, dataset.groups, dataset.groups, dataset.time, gap)


def _as_tested(rows: np.ndarray, plan: Plan) -> np.ndarray:
    return rows if plan.time is None else rows[np.argsort(plan.time[rows], kind="stable")]


def _past(plan: Plan, test: np.ndarray) -> np.ndarray | None:
    if plan.time is None:
        return None
    tested = np.bincount(test, minlength=len(plan.time)) > 0
    return np.flatnonzero(past_of(tested, plan.time, plan.gap, plan.clusters))


def _in_time_order(tests: dict, time: np.ndarray, where: str) -> dict:
    """The folds by their first time. Each must end before the next begins."""
    names = sorted(tests, key=lambda name: time[tests[name][0]])
    for earlier, later in pairwise(names):
        if time[tests[earlier][-1]] >= time[tests[later][0]]:
            raise InputError(
                f"Folds {earlier} and {later}{where} overlap in time, so their fits cannot have been trained "
                "only on the past. Split forward in time, as fw.split(X, y, time=...) does."
            )
    return {name: tests[name] for name in names}


def _refuse_cut_groups(dataset: Dataset, rows: np.ndarray, folds: Labels, where: str) -> None:
    """The rows that a repeat does not list were trained on."""
    if dataset.groups is None or dataset.group_names is None:
        return
    fold_of = np.full(len(dataset), ONLY_TRAINS)
    fold_of[rows] = folds.codes
    of_group = np.empty(len(dataset.group_names), np.int64)
    of_group[dataset.groups] = fold_of
    if (is_cut := of_group[dataset.groups] != fold_of).any():
        group = dataset.groups[is_cut.argmax()]
        first, second = (
            "the training rows" if code == ONLY_TRAINS else f"fold {folds.names[code]}"
            for code in np.unique(fold_of[dataset.groups == group])[:2]
        )
        raise InputError(
            f"Group {dataset.group_names[group]} is in both {first} and {second}{where}, so a model was "
            "tested on a group that it had trained on. Train on folds from fw.split(X, y, groups=...)."
        )
