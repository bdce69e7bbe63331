"""`split`: the folds that `cross_validate` would use."""

import warnings
from collections.abc import Iterator
from dataclasses import fields, replace
from os import PathLike
from typing import Any

from foldwise.api.config import Config
from foldwise.api.experiment import plan_for
from foldwise.api.problem import read_problem
from foldwise.api.provenance import versions
from foldwise.checks import Finding, check_inputs
from foldwise.checks.finding import column_names
from foldwise.data.dataset import Dataset
from foldwise.data.item_reading import is_table
from foldwise.data.tables import Table
from foldwise.execution.run import Metadata
from foldwise.models.builtin import MLP
from foldwise.models.custom import Custom
from foldwise.reporting.scoring import outside_account
from foldwise.results.folds import Folds
from foldwise.results.without_models import READS_NOTHING

_ABOUT_SPLITS = {
    *("cv", "repeats", "groups", "time", "gap", "seed", "out"),
    *("task", "positive", "keep", "sample_weight", "image_size", "backbone"),
}
_FAULTS = {
    "target": "gives the answer away",
    "unclear": "may be no feature",
    "subject": "tells subjects apart",
}


def split(X: Any, y: Any = None, **arguments: Any) -> Folds:
    """The folds that `cross_validate` would use, as (train, test) pairs of positions in X.

    Subjects, order, copies and interpolated rows are inferred and respected, so some rows may be in neither
    side. Each finding is in the result's `findings`, and is given as a warning too.

    Args:
        X: As for `cross_validate`.
        y: As for `cross_validate`.
        **arguments: `cv`, `repeats`, `groups`, `time`, `gap`, `seed`, `task`, `positive`, `keep`,
            `sample_weight`, `image_size` and `backbone`, as for `cross_validate`. `out` is a folder to store
            the folds in, with `folds.csv` for other programs.

    Raises:
        InputError: If the data or settings cannot be used.
    """
    folds = make_folds(X, y, arguments)
    for finding in folds.findings:
        warnings.warn(f"{finding.code}: {finding.message}", stacklevel=2)
    return folds


def make_folds(X: Any, y: Any, arguments: dict[str, Any]) -> Folds:
    """`split`, without the warnings."""
    refused = [each.name for each in fields(Config) if each.name not in _ABOUT_SPLITS]
    config = replace(
        Config.of(split, {"X": X, "y": y}, arguments, refused=refused), model=_stand_in(X, arguments)
    )
    dataset, _ = read_problem(config)
    plan = plan_for(config, dataset)
    account = outside_account(plan, dataset.notes, seed=plan.seed)
    metadata = Metadata(
        plan, dataset.positions, dataset.weights, dataset.group_names, account, config.command, versions()
    )
    findings = [*_columns(dataset), *check_inputs(replace(dataset, unusable=()), plan, READS_NOTHING)]
    folds = Folds(metadata, findings)
    if config.out is not None:
        from foldwise.results.folder import write_folds

        write_folds(folds, config.out)
    return folds


def _stand_in(X: Any, arguments: dict[str, Any]) -> Any:
    """A model that says nothing of the task. What is no table is read as `Custom` reads it."""
    names_files = (
        isinstance(X, str | PathLike | Table) or arguments.get("image_size") or arguments.get("backbone")
    )
    return MLP() if names_files or is_table(X) else Custom(lambda X, y: None)


def _columns(dataset: Dataset) -> Iterator[Finding]:
    """The columns that `cross_validate` would hide from a model, which the user now has to."""
    for found in dataset.unusable:
        if found.misleads or found.kind == "unclear":
            yield Finding(
                "target-leak" if found.kind == "target" else "identifier-column",
                f"{column_names([found.column])} {_FAULTS.get(found.kind, 'only tells rows apart')}: "
                f"{found.evidence}. Keep it from your model. If it is a feature, name it in keep (--keep).",
            )
