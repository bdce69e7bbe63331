"""`variability`: how far a score moves with the split, and how far with the seed."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import chdtri, fdtr

from foldwise.diagnosing.diagnosis import NOT_TAKEN, Diagnosis, train_all
from foldwise.errors import require_count
from foldwise.request import Request, plan_for
from foldwise.stats import estimate, score
from foldwise.study import Study, make_study
from foldwise.validation import spelled_call, with_defaults
from foldwise.views import diagnoses


def variability(model: Any, X: Any, y: Any = None, *, draws: int = 10, **arguments: Any) -> Diagnosis:
    """Cross-validate again with other splits and the same seed, and with other seeds on the same split.

    Args:
        model: As for `cross_validate`.
        X: As for `cross_validate`.
        y: As for `cross_validate`.
        draws: How many splits, and how many seeds.
        **arguments: Any other of `cross_validate`, except `out` and `refit`. `repeats` is 1 by default.

    Returns:
        Its `table` has a row for "split" and one for "seed": the standard deviation `sd` of the first
        metric's estimate, with a 95% interval from `low` to `high`, and the `least` and `most` seen.
        Splits that involve no chance, such as those forward in time, get no row.
    """
    call = spelled_call(variability, locals())
    require_count("draws", draws, least=3)
    arguments = with_defaults("variability", {"repeats": 1} | arguments, NOT_TAKEN)
    base = Request.of(model, X, y, arguments, call).study()
    seeds = range(arguments["seed"] + 1, arguments["seed"] + draws)
    varied = {
        "split": _other_splits(base, arguments, seeds),
        "seed": [_reseeded(base, seed) for seed in seeds],
    }
    studies = {f"{name}-{n}": study for name, each in varied.items() for n, study in enumerate(each, 1)}
    first, *others = train_all({"base": base} | studies, arguments)

    metric = base.metrics[0]
    scores = iter([score(metric, run.out_of_fold) for run in others])
    whole, own = estimate(metric, first.out_of_fold), score(metric, first.out_of_fold)
    rows = {name: _spread([own, *(next(scores) for _ in each)]) for name, each in varied.items() if each}
    table = pd.DataFrame.from_dict(rows, orient="index").rename_axis("varied")
    return Diagnosis(
        base,
        table,
        diagnoses.spread_panel(table, metric, whole, base.setup),
        diagnoses.spread_answer(table, metric, _is_clear(table, draws)),
        diagnoses.spread_method(table, draws, base.setup),
    )


def _other_splits(base: Study, arguments: Mapping[str, Any], seeds: range) -> list[Study]:
    """The plan's seed decides each fit's, so it is put back once the folds are dealt."""
    plan = base.setup.plan
    if isinstance(arguments["cv"], Iterable):
        return []
    plans = [replace(plan_for(base.dataset, {**arguments, "seed": seed}), seed=plan.seed) for seed in seeds]
    if all(other.fingerprint == plan.fingerprint for other in plans):
        return []
    return [base.on(other) for other in plans]


def _reseeded(base: Study, seed: int) -> Study:
    options = replace(base.options, settings=replace(base.options.settings, seed=seed))
    return make_study(base.source, base.dataset, replace(base.setup.plan, seed=seed), options, [base])


def _spread(scores: list[float]) -> dict[str, float]:
    """With the chi-squared interval for a standard deviation."""
    freedom = len(scores) - 1
    sd = float(np.std(np.subtract(scores, scores[0]), ddof=1))  # Equal scores then give exactly zero.
    low, high = sd * np.sqrt(freedom / chdtri(freedom, [0.025, 0.975]))
    return {"sd": sd, "low": low, "high": high, "least": min(scores), "most": max(scores)}


def _is_clear(table: pd.DataFrame, draws: int) -> bool:
    """Whether a two-sided F test tells the spreads apart."""
    smaller, larger = table["sd"].min(), table["sd"].max()
    return bool(larger > 0 and 2 * fdtr(draws - 1, draws - 1, (smaller / larger) ** 2) < 0.05)
