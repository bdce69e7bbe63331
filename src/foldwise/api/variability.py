"""`variability`: how far a score moves with the split, and how far with the seed."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import chdtri, fdtr

from foldwise.api.config import Config
from foldwise.api.experiment import Experiment, make_experiment, plan_for, prepare
from foldwise.api.training import train_all
from foldwise.errors import require_count
from foldwise.reporting.diagnosis import spread_answer, spread_method, spread_panel
from foldwise.reporting.terminal import Prose
from foldwise.results.diagnosis import Diagnosis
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
    own = {"model": model, "X": X, "y": y, "draws": draws}
    config = Config.of(variability, own, arguments, defaults={"repeats": 1}, refused=("out", "refit"))
    require_count("draws", draws, least=3)
    base, seeds = prepare(config), range(config.seed + 1, config.seed + draws)
    varied = {
        "split": _other_splits(base, seeds),
        "seed": [_reseeded(base, seed) for seed in seeds],
    }
    experiments = {
        f"{name}-{n}": experiment for name, each in varied.items() for n, experiment in enumerate(each, 1)
    }
    first, *others = train_all({"base": base} | experiments)

    metric = base.metrics_of([first, *others])[0]
    scores = iter([score(metric, run.out_of_fold) for run in others])
    whole, base_score = estimate(metric, first.out_of_fold), score(metric, first.out_of_fold)
    rows = {
        name: _spread([base_score, *(next(scores) for _ in each)]) for name, each in varied.items() if each
    }
    table = pd.DataFrame.from_dict(rows, orient="index").rename_axis("varied")
    return Diagnosis(
        base.metadata,
        list(base.findings),
        table,
        spread_panel(table, metric, whole, base.metadata),
        Prose(spread_answer(table, metric, _is_clear(table, draws))),
        spread_method(table, draws, base.metadata),
    )


def _other_splits(base: Experiment, seeds: range) -> list[Experiment]:
    """The experiment on the splits of these seeds, with its own seed for training. None if they are fixed."""
    if isinstance(base.config.cv, Iterable):
        return []
    plans = [plan_for(replace(base.config, seed=seed), base.dataset) for seed in seeds]
    if all(map(base.plan.has_same_folds, plans)):
        return []
    return [base.on(replace(plan, seed=base.plan.seed)) for plan in plans]


def _reseeded(base: Experiment, seed: int) -> Experiment:
    config, plan = replace(base.config, seed=seed), replace(base.plan, seed=seed)
    return make_experiment(config, base.dataset, base.source, plan, [base])


def _spread(scores: list[float]) -> dict[str, float]:
    """The standard deviation with its chi-squared interval, and the range."""
    freedom = len(scores) - 1
    sd = float(np.std(np.subtract(scores, scores[0]), ddof=1))  # Equal scores then give exactly zero.
    low, high = sd * np.sqrt(freedom / chdtri(freedom, [0.025, 0.975]))
    return {"sd": sd, "low": low, "high": high, "least": min(scores), "most": max(scores)}


def _is_clear(table: pd.DataFrame, draws: int) -> bool:
    """Whether a two-sided F test tells the spreads apart."""
    smaller, larger = table["sd"].min(), table["sd"].max()
    return bool(larger > 0 and 2 * fdtr(draws - 1, draws - 1, (smaller / larger) ** 2) < 0.05)
