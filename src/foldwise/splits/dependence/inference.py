"""Looking for each kind of dependence in turn, and changing the data where one calls for that."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from foldwise.data.blas import one_blas_thread
from foldwise.data.dataset import Dataset
from foldwise.data.dependence import Dependence
from foldwise.data.screening.unusable import Unusable
from foldwise.splits.dependence import hints
from foldwise.splits.dependence.interpolated import find_interpolated
from foldwise.splits.dependence.near_copies import find_near_copies
from foldwise.splits.dependence.neighbours import Relation
from foldwise.splits.dependence.order import find_order
from foldwise.splits.dependence.probe import Probe
from foldwise.splits.dependence.subjects import find_subjects
from foldwise.splits.plan import Plan
from foldwise.splits.schemes import makes_splits

FEWEST_ROWS = 40


def with_dependence(
    make: Callable[..., Dataset],
    cv: Any,
    interpolated_earlier: Callable[[Dataset], np.ndarray | None] = lambda _: None,
) -> Dataset:
    """The dataset with what the probe finds in it.

    If foldwise makes the splits, interpolated rows are left out, and subjects are groups and no feature. With
    an earlier result's plan as `cv`, that is done only where it was done there. `make` is `make_dataset`
    with all but `left_out` and `settled` filled in.
    """
    dataset, earlier = make(), cv if isinstance(cv, Plan) else None
    if len(dataset) < FEWEST_ROWS or dataset.time is not None:
        return dataset
    acts, found, left_out = makes_splits(cv) and not dataset.independent, {}, None
    with one_blas_thread():
        probe = _probe(dataset)
        known = interpolated_earlier(dataset)
        if (flags := find_interpolated(probe) if known is None else known) is not None:
            real = _probe(make(left_out=dataset.positions[flags]))
            skills = probe.enlarged.skill, real.enlarged.skill
            found["interpolated"] = Dependence("interpolated", flags, *skills)
            if not (acts or known is not None):
                return replace(dataset, dependence=found)
            probe, left_out, dataset = real, dataset.positions[flags], real.dataset
        if len(dataset) >= FEWEST_ROWS:
            found |= {each.kind: each for each in _related_rows(probe)}

    if subjects := found.get("subjects"):
        if acts or (
            earlier and earlier.groups is not None and np.array_equal(earlier.groups, subjects.codes)
        ):
            if subjects.column is not None and not subjects.in_index:
                dataset = make(
                    left_out=left_out, settled=[Unusable(subjects.column, "subject", "it names them")]
                )
            dataset = replace(dataset, groups=subjects.codes, group_names=subjects.names)
    elif order := found.get("order"):
        dataset = replace(
            dataset, unusable=tuple(_settled(each, dataset, order) for each in dataset.unusable)
        )
    return replace(dataset, dependence=found)


def _probe(dataset: Dataset) -> Probe:
    """The probe that sees neither the rows that are kept apart anyway, nor columns that may be keys."""
    columns = [] if dataset.schema is None else [each.name for each in dataset.schema.columns]
    keys = [name for name in columns if isinstance(name, str) and hints.suggests_key(name)]
    hidden = [Relation(codes) for codes in (dataset.groups, dataset.copies) if codes is not None]
    return Probe(dataset, hidden, keys)


def _related_rows(probe: Probe) -> list[Dependence]:
    """Subjects or else an order, unless groups were given; and near-copies that those leave apart."""
    found = None
    if probe.dataset.groups is None and (found := find_subjects(probe) or find_order(probe)):
        probe = replace(probe, hidden=[*probe.hidden, Relation(found.codes, found.gap)])
    return [each for each in (found, find_near_copies(probe)) if each]


def _settled(found: Unusable, dataset: Dataset, order: Dependence) -> Unusable:
    """A column that might have been a measurement only counts the rows, if it gives their order."""
    if found.kind != "unclear" or dataset.table is None:
        return found
    column = dataset.table[found.column].iloc[np.argsort(order.codes, kind="stable")]
    is_order = column.is_monotonic_increasing or column.is_monotonic_decreasing
    return Unusable(found.column, "row counter", "it gives their order") if is_order else found
