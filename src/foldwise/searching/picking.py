"""Choosing a candidate for each fit without scoring it on that fit's test rows."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from foldwise.engines.protocol import Prediction
from foldwise.errors import InputError
from foldwise.runs.run import Run
from foldwise.splits.plan import Plan, Split
from foldwise.stats import Metric, score
from foldwise.stats.scorer import mean_of_defined

MOST_CHOICES_PER_REPEAT = 10
"""More folds than this share their choices, which keeps leave-one-out from costing rows²."""

Runs = Mapping[int, Run]
"""By candidate. Those that failed are left out."""


def ranking(metric: Metric, scores: np.ndarray) -> np.ndarray:
    """Places along axis 0, best first. Of equals the earlier wins, and one without a score comes last."""
    return np.argsort(-scores if metric.higher_is_better else scores, axis=0, kind="stable")


def inner_plan(plan: Plan) -> Plan:
    """Splits of each fit's training rows, with the outer fit's index as their repeat."""
    splits = []
    for fit in map(plan.fit, range(len(plan))):
        if not (folds := plan.inner_folds(fit.train, fit.seed)):
            raise InputError(
                f"The training rows of {fit} hold too few rows, groups or times to split again. "
                "Use more folds, or leave nested out."
            )
        splits += [Split(fit.index, fold, test, train) for fold, (train, test) in enumerate(folds)]
    return replace(plan, splits=tuple(splits), description=f"inner splits of {plan.description}")


def picks_by_inner_folds(metric: Metric, inner: Runs) -> np.ndarray:
    """Nested cross-validation: for each outer fit, the candidate that did best inside its training rows."""
    scores = [[score(metric, part.out_of_fold) for part in _repeats(run)] for run in inner.values()]
    return np.array(list(inner))[ranking(metric, np.array(scores))[0]]


def _repeats(run: Run) -> list[Run]:
    plan = run.setup.plan
    starts = [index for index, split in enumerate(plan.splits) if split.fold == 0]
    parts = []
    for start, end in zip(starts, [*starts[1:], len(plan)], strict=True):
        splits = tuple(replace(split, repeat=0) for split in plan.splits[start:end])
        parts.append(Run(replace(run.setup, plan=replace(plan, splits=splits)), run.outcomes[start:end]))
    return parts


def picks_by_other_rows(metric: Metric, runs: Runs) -> np.ndarray | None:
    """For each fit, the candidate that did best on the rows outside its test fold; None if there are none."""
    first = next(iter(runs.values()))
    splits = first.setup.plan.splits
    if len(runs) == 1:
        return np.full(len(splits), next(iter(runs)))
    keys = [split.repeat * MOST_CHOICES_PER_REPEAT + split.fold % MOST_CHOICES_PER_REPEAT for split in splits]
    choice_of_fit = np.unique(keys, return_inverse=True)[1]
    counts = np.zeros((choice_of_fit.max() + 1, len(first.out_of_fold.truth)))
    counts[:, first.out_of_fold.rows] = 1
    for choice, split in zip(choice_of_fit, splits, strict=True):
        counts[choice, split.test] = 0
    if not counts.any(axis=1).all():
        return None
    bounds = first.out_of_fold.repeat_bounds
    scores = [
        mean_of_defined(metric.scorer(run.out_of_fold).resample(bounds, counts)) for run in runs.values()
    ]
    return np.array(list(runs))[ranking(metric, np.array(scores))[0]][choice_of_fit]


def picked_predictions(runs: Runs, picks: np.ndarray) -> Prediction:
    """Each fit's predictions from its own pick, laid end to end."""
    parts = [runs[pick].outcomes[index].prediction for index, pick in enumerate(picks.tolist())]
    confidences = [part.confidence for part in parts if part.confidence is not None]
    is_one_kind = len({run.setup.recipe.confidence for run in runs.values()}) == 1
    return Prediction(
        np.concatenate([part.predicted for part in parts]),
        np.concatenate(confidences) if confidences and is_one_kind else None,
    )
