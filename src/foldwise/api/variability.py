"""`variability`: how far a score moves with the split, and how far with the seed."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import chdtri, fdtr

from foldwise.api.cross_validation import spelled_call, with_defaults
from foldwise.api.experiment import Experiment, Request, make_experiment, plan_for
from foldwise.errors import require_count
from foldwise.reporting.diagnosis import spread_answer, spread_method, spread_panel
from foldwise.results.diagnosis import NOT_TAKEN, Diagnosis, train_all
from foldwise.stats import estimate, score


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
    base = Request.of(model, X, y, arguments, call).experiment()
    seeds = range(arguments["seed"] + 1, arguments["seed"] + draws)
    varied = {
        "split": _other_splits(base, arguments, seeds),
        "seed": [_reseeded(base, seed) for seed in seeds],
    }
    experiments = {
        f"{name}-{n}": experiment for name, each in varied.items() for n, experiment in enumerate(each, 1)
    }
    first, *others = train_all({"base": base} | experiments, arguments)

    metric = base.metrics[0]
    scores = iter([score(metric, run.out_of_fold) for run in others])
    whole, own = estimate(metric, first.out_of_fold), score(metric, first.out_of_fold)
    rows = {name: _spread([own, *(next(scores) for _ in each)]) for name, each in varied.items() if each}
    table = pd.DataFrame.from_dict(rows, orient="index").rename_axis("varied")
    return Diagnosis(
        base,
        table,
        spread_panel(table, metric, whole, base.metadata),
        spread_answer(table, metric, _is_clear(table, draws)),
        spread_method(table, draws, base.metadata),
    )


def _other_splits(base: Experiment, arguments: Mapping[str, Any], seeds: range) -> list[Experiment]:
    """The plan's seed decides each fit's, so it is put back once the folds are dealt."""
    plan = base.metadata.plan
    if isinstance(arguments["cv"], Iterable):
        return []
    plans = [replace(plan_for(base.dataset, {**arguments, "seed": seed}), seed=plan.seed) for seed in seeds]
    if all(other.fingerprint == plan.fingerprint for other in plans):
        return []
    return [base.on(other) for other in plans]


def _reseeded(base: Experiment, seed: int) -> Experiment:
    options = replace(base.options, settings=replace(base.options.settings, seed=seed))
    return make_experiment(base.source, base.dataset, replace(base.metadata.plan, seed=seed), options, [base])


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
