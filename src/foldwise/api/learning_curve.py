"""`learning_curve`: would more data help?"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from foldwise.api.config import Config
from foldwise.api.experiment import prepare
from foldwise.api.training import train_all
from foldwise.errors import InputError, require_number
from foldwise.reporting.diagnosis import curve_answer, curve_method, curve_panel
from foldwise.reporting.terminal import Prose
from foldwise.results.diagnosis import Diagnosis
from foldwise.results.tables import summary_table
from foldwise.splits import Plan
from foldwise.splits.stratified import hold_out
from foldwise.splits.temporal import period_starts
from foldwise.stats import difference, estimate


def learning_curve(
    model: Any,
    X: Any,
    y: Any = None,
    *,
    shares: Sequence[float] = (0.125, 0.25, 0.5, 1.0),
    tie: float | None = None,
    **arguments: Any,
) -> Diagnosis:
    """Cross-validate on ever more of each fit's training rows, always testing on the same ones.

    Args:
        model: As for `cross_validate`.
        X: As for `cross_validate`.
        y: As for `cross_validate`.
        shares: How much of the training rows to use. The answer rests on the step between the two largest.
        tie: The largest gain that does not matter, as for `compare`.
        **arguments: Any other of `cross_validate`, except `out` and `refit`.

    Returns:
        Its `table` has a row for each share: the mean training `rows`, and the first metric's `estimate`,
        `low`, `high` and `baseline`.
    """
    own = {"model": model, "X": X, "y": y, "shares": shares, "tie": tie}
    config = Config.of(learning_curve, own, arguments, refused=("out", "refit"))
    shares = _checked(shares)
    if tie is not None:
        require_number("tie", tie, 0)
    base = prepare(config)
    plans = zip(shares, _shrunk_plans(base.plan, shares), strict=True)
    runs = train_all({f"share-{share}": base.on(plan) for share, plan in plans})

    metric, predictions = base.metrics_of(runs)[0], [run.out_of_fold for run in runs]
    table = summary_table(
        {str(share): estimate(metric, oof) for share, oof in zip(shares, predictions, strict=True)}
    )
    table.index = pd.Index(shares, name="share")
    table.insert(0, "rows", [round(run.row_predictions.train_sizes.mean()) for run in runs])
    last_step = difference(metric, predictions[-1], predictions[-2], tie)
    return Diagnosis(
        base.metadata,
        list(base.findings),
        table,
        curve_panel(table, metric),
        Prose(curve_answer(table, metric, last_step)),
        curve_method(table, base.metadata),
    )


def _checked(shares: Any) -> list[float]:
    given = list(shares) if isinstance(shares, Sequence | np.ndarray) else []
    if not all(isinstance(share, Real) and 0 < float(share) <= 1 for share in given) or len(set(given)) < 2:
        raise InputError(f"shares must be two or more numbers above 0 and up to 1, not {shares!r}.")
    return sorted(set(map(float, given)))


def _shrunk_plans(plan: Plan, shares: Sequence[float]) -> list[Plan]:
    """A plan for each share. Each lies within the next, so that neighbours differ only by added rows."""
    rng, plans = np.random.default_rng(plan.seed), []
    for larger, share in pairwise([1.0, *reversed(shares)]):
        if share < 1:
            splits = [
                replace(split, train=_subset(plan, plan.train_rows(split), share / larger, rng))
                for split in plan.splits
            ]
            plan = replace(plan, splits=tuple(splits))
        plans.append(plan)
    return plans[::-1]


def _subset(plan: Plan, rows: np.ndarray, share: float, rng: np.random.Generator) -> np.ndarray:
    """The latest rows in time or in a lone block, or else whole clusters with the classes in proportion."""
    clusters = None if plan.clusters is None else plan.clusters[rows]
    is_one_block = plan.time is None and clusters is not None and (clusters == clusters[0]).all()
    ranks = plan.order if is_one_block else plan.time
    units = ranks[rows] if ranks is not None else rows if clusters is None else clusters
    if (units == units[0]).all():
        raise InputError(
            "A fit has too few rows, groups or times to train on so small a part of them. Give larger shares."
        )
    if ranks is not None:
        return rows[units >= period_starts(units, np.array([1 - share]))[0]]
    return rows[hold_out(plan.target.strata(rows), clusters, share, rng)]
