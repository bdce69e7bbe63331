"""The `cv` argument becomes a `Plan`."""

from collections.abc import Iterable
from dataclasses import replace
from numbers import Integral, Real
from typing import Any

import numpy as np

from foldwise.data.dataset import Dataset
from foldwise.errors import InputError, require_count
from foldwise.splits.clusters import blocks, joined
from foldwise.splits.custom import from_fold_labels, from_indices, from_splitter, refuse_leaks
from foldwise.splits.plan import Plan, Split
from foldwise.splits.stratified import assign_folds, hold_out
from foldwise.splits.temporal import past_of, period_starts

DEFAULT_FOLDS = 10
DEFAULT_REPEATS = 5
MOST_ROWS_REPEATED = 5_000
MOST_FITS = 100_000


def make_plan(
    dataset: Dataset, cv: Any = None, repeats: int | None = None, gap: int = 0, seed: int = 0
) -> Plan:
    """The splits that `cv` asks for. Those that foldwise makes respect groups, copies, order and time."""
    require_count("seed", seed, least=0)
    require_count("gap", gap, least=0)
    if repeats is not None:
        require_count("repeats", repeats)
    if isinstance(cv, np.floating):
        cv = float(cv)
    is_random = cv is None or isinstance(cv, Real)
    if gap and (dataset.time is None or not is_random):
        raise InputError("gap applies only with time, and a number of folds or a hold-out share as cv.")
    if repeats not in (None, 1) and (dataset.time is not None or not is_random):
        raise InputError(
            "These splits involve no chance, so repeats would only copy them. Leave repeats out."
        )

    plan = _constraints(dataset, seed, gap)
    if not makes_splits(cv):
        plan = _in_blocks(plan, DEFAULT_FOLDS)
    if isinstance(cv, Plan):
        return _reuse(cv, plan, dataset)
    if dataset.folds is not None:
        splits = from_fold_labels(dataset.folds, dataset)
        return _with_splits(plan, splits, f"folds from the column {dataset.folds.name}")
    if isinstance(cv, str):
        return _leave_one_out(plan)
    if hasattr(cv, "split"):
        return _with_splits(plan, from_splitter(cv, dataset, seed), type(cv).__name__)
    if isinstance(cv, Iterable):
        return _with_splits(plan, from_indices(cv, dataset), "given splits")
    if cv is None:
        available = _units(plan)[0]
        cv = max(2, min(DEFAULT_FOLDS, available - (plan.time is not None)))
        if repeats is None and dataset.schema and len(dataset) <= MOST_ROWS_REPEATED and cv < available:
            repeats = DEFAULT_REPEATS
    _check_folds(cv, plan)
    return _forward(plan, cv) if plan.time is not None else _shuffled(plan, cv, repeats or 1)


def makes_splits(cv: Any) -> bool:
    """Whether `cv` leaves it to foldwise which rows go where."""
    return cv is None or isinstance(cv, Real) or (isinstance(cv, str) and fold_column(cv) is None)


def fold_column(cv: Any) -> str | None:
    """The name of the column that holds the folds, if `cv` is one."""
    return cv if isinstance(cv, str) and cv.lower() != "loo" else None


def _with_splits(plan: Plan, splits: Iterable[Split], description: str) -> Plan:
    return replace(plan, splits=tuple(splits), description=description)


def _check_folds(cv: Any, plan: Plan) -> None:
    """Refuse what is not a number of folds or a hold-out share that these data allow."""
    if not (isinstance(cv, Integral) and int(cv) >= 2) and not (isinstance(cv, float) and 0 < cv < 1):
        raise InputError(
            'cv must be two or more folds, a hold-out share between 0 and 1, "loo", a column, a splitter, '
            f"a list of (train, test) indices or an earlier result, not {cv!r}."
        )
    available, unit = _units(plan)
    needed = 2 if isinstance(cv, float) else int(cv) + (plan.time is not None)
    if available < needed:
        shuffle = (
            "" if unit == "rows" or plan.time is not None else ", or pass groups=False to shuffle the rows"
        )
        raise InputError(
            f"cv={cv} needs at least {needed} {unit}, but there are only {available}. "
            f"Use fewer folds{shuffle}."
        )


def _constraints(dataset: Dataset, seed: int, gap: int) -> Plan:
    """A plan without splits, which says what they must respect."""
    plan = Plan((), "", seed, dataset.target, dataset.groups, None, dataset.time, gap)
    if dataset.independent:
        return plan
    found, copies = dataset.dependence, dataset.all_copies
    if order := found.get("order"):
        # A copy takes its original's place, so that the two fall in one block.
        return replace(plan, order=order.codes if copies is None else order.codes[copies], gap=order.gap)
    groups = found["subjects"].codes if "subjects" in found else dataset.groups
    if copies is None:
        return replace(plan, clusters=groups)
    clusters = np.unique(copies, return_inverse=True)[1] if groups is None else joined(groups, copies)
    return replace(plan, clusters=clusters)


def _in_blocks(plan: Plan, folds: int) -> Plan:
    """The plan with blocks to suit so many folds as its clusters, if its rows have an order."""
    return plan if plan.order is None else replace(plan, clusters=blocks(plan.order, plan.gap, folds))


def _units(plan: Plan) -> tuple[int, str]:
    """How many things there are to share out, and what they are."""
    if plan.time is not None:
        return int(plan.time.max()) + 1, "different times"
    if plan.order is not None:
        return len(np.unique(plan.order)), "different times"
    if plan.clusters is not None:
        return int(plan.clusters.max()) + 1, "different rows" if plan.groups is None else "groups"
    return len(plan.target.values), "rows"


def _refuse_too_many(fits: int) -> None:
    if fits > MOST_FITS:
        raise InputError(
            f"That would be {fits:,} fits, and the limit is {MOST_FITS:,}. Use fewer folds or repeats."
        )


def _rows_by(codes: np.ndarray) -> list[np.ndarray]:
    order = np.argsort(codes.astype(np.min_scalar_type(codes.max())), kind="stable")
    return np.split(order, np.cumsum(np.bincount(codes))[:-1])


def _shuffled(plan: Plan, cv: Any, repeats: int) -> Plan:
    _refuse_too_many(repeats * max(int(cv), 1))
    plan = _in_blocks(plan, round(1 / min(cv, 1 - cv)) if isinstance(cv, float) else cv)
    strata, is_blocked = plan.target.task.strata(plan.target.values), plan.order is not None
    splits = []
    for repeat in range(repeats):
        rng = np.random.default_rng([plan.seed, repeat])
        if isinstance(cv, float):
            tests = [np.flatnonzero(hold_out(strata, plan.clusters, cv, rng))]
        else:
            tests = _rows_by(assign_folds(strata, plan.clusters, cv, rng))
        splits += [Split(repeat, fold, test, keeps_gap=is_blocked) for fold, test in enumerate(tests)]
    kind = ("stratified " if strata.any() else "") + ("grouped " if plan.groups is not None else "")
    scheme = f"a {kind}{cv:.0%} hold-out" if isinstance(cv, float) else f"{cv} {kind}folds"
    return _with_gaps(plan, splits, scheme + (f" × {repeats} repeats" if repeats > 1 else ""))


def _with_gaps(plan: Plan, splits: list[Split], description: str) -> Plan:
    if plan.order is None or plan.clusters is None:
        return _with_splits(plan, splits, description)
    if not all(map(plan.train_size, splits)):
        raise InputError(
            "Neighbouring rows are alike, and the gaps around the test rows leave none to train on. "
            "Test on fewer rows, or pass groups=False to shuffle them."
        )
    gap = f" with a gap of {plan.gap:,}" if plan.gap else ""
    return _with_splits(plan, splits, f"{description}, of {plan.clusters.max() + 1:,} blocks{gap}")


def _leave_one_out(plan: Plan) -> Plan:
    if plan.time is not None:
        raise InputError("Leave-one-out would train on the future. With time, give cv a number of folds.")
    count, unit = _units(plan)
    _refuse_too_many(count)
    if count < 2:
        raise InputError(f"Leave-one-out needs at least 2 {unit}, but there is only one.")
    plan = _in_blocks(plan, count)
    tests = _rows_by(np.arange(count) if plan.clusters is None else plan.clusters)
    splits = [Split(0, fold, test, keeps_gap=plan.order is not None) for fold, test in enumerate(tests)]
    return _with_gaps(plan, splits, "leave-one-out" if plan.groups is None else "leave-one-group-out")


def _forward(plan: Plan, cv: Any) -> Plan:
    """Splits forward in time. The first period only trains; each later one tests a fit on its past."""
    assert plan.time is not None
    _refuse_too_many(int(cv))
    shares = np.array([1 - cv]) if isinstance(cv, float) else np.arange(1, cv + 1) / (cv + 1)
    periods = np.searchsorted(period_starts(plan.time, shares), plan.time, side="right")
    splits = []
    for fold in range(len(shares)):
        tested = periods == fold + 1
        train = np.flatnonzero(past_of(tested, plan.time, plan.gap, plan.clusters))
        test = np.flatnonzero(tested)
        if len(train) == 0:
            other = "" if plan.groups is None else " or its groups recur in the test period"
            raise InputError(f"Fold {fold} has no earlier rows to train on: the gap is too long{other}.")
        splits.append(Split(0, fold, test[np.argsort(plan.time[test], kind="stable")], train))
    scheme = f"the last {cv:.0%} held out" if isinstance(cv, float) else f"{cv} folds forward in time"
    return _with_splits(plan, splits, scheme + (f", gap {plan.gap}" if plan.gap else ""))


def _reuse(earlier: Plan, plan: Plan, dataset: Dataset) -> Plan:
    """An earlier result's splits. Its groups and times come along, so that inner splits obey them too."""
    if plan.groups is None and earlier.groups is not None:
        plan = replace(plan, groups=earlier.groups, clusters=earlier.clusters, order=None)
    if not earlier.has_same_data(plan):
        raise InputError(
            "The result given as cv has other targets, rows or groups, so its folds do not fit these data."
        )
    if plan.time is not None:
        for index, split in enumerate(earlier.splits):
            name = f"Split {index} of the earlier result"
            refuse_leaks(dataset, earlier.train_rows(split), split.test, name)
    if earlier.is_blocked:
        plan = replace(plan, clusters=earlier.clusters, order=earlier.order)
    time = earlier.time if plan.time is None else plan.time
    gap = plan.gap if plan.order is not None and not earlier.is_blocked else earlier.gap
    return replace(plan, splits=earlier.splits, description=earlier.description, time=time, gap=gap)
