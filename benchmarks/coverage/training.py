"""Recipes, cross-validated on many data sets and measured on new rows."""

from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple
from zlib import crc32

import numpy as np

import foldwise as fw
from benchmarks.coverage.populations import Sample
from benchmarks.coverage.settings import DESIGNS, PAIRS, Recipe, Setting
from foldwise.data.target import Target
from foldwise.data.task import Task
from foldwise.metrics.builtin import BUILT_IN
from foldwise.metrics.definition import Metric
from foldwise.metrics.out_of_fold import OutOfFold
from foldwise.metrics.resolution import choose_metrics
from foldwise.results import ensemble
from foldwise.stats import score

STEPS, BATCH_SIZE = 150, 32


class Trial(NamedTuple):
    """One recipe on one data set."""

    oof: OutOfFold
    on_new_rows: dict[str, float]
    """The scores of one of its fits. Their mean over data sets is the truth."""


def own_error_rate(y: np.ndarray, predicted: np.ndarray) -> float:
    return np.mean(y != predicted)


def own_median_error(y: np.ndarray, predicted: np.ndarray) -> float:
    return np.median(np.abs(y - predicted))


@cache
def metrics_of(task: Task, classes: int) -> list[Metric]:
    """Every built-in metric that suits the task, and one function of a user's."""
    values = np.arange(40) % classes if task.is_discrete else np.arange(40.0)[:, None]
    own = own_error_rate if task.is_discrete else own_median_error
    wanted = [name for name, each in BUILT_IN.items() if task.name in each.tasks]
    given = {"weights": None, "has_confidence": task.is_discrete, "is_probability": task.is_discrete}
    return list(choose_metrics([*wanted, own], Target(task, values, np.arange(classes), "y"), **given))


def trials(setting: Setting, seed: int, index: int) -> dict[str, list[Trial]]:
    """For each design, both recipes on one data set. No two settings share any."""
    sample, new = setting.population.draw(
        setting.n, np.random.default_rng([seed, index, crc32(str(setting).encode())])
    )
    found = {}
    for design in setting.designs:
        first, second = PAIRS[setting.pair]
        a = cross_validate(first, sample, seed=2 * index, **DESIGNS[design])
        b = cross_validate(second, sample, seed=2 * index + 1, cv=a)
        found[design] = [_trial(a, first, new, index), _trial(b, second, new, index)]
    return found


def cross_validate(recipe: Recipe, sample: Sample, **options: Any) -> fw.Result:
    return fw.cross_validate(
        fw.MLP(recipe.hidden, optimizer="adam", learning_rate=0.01),
        sample.X[:, recipe.columns],
        sample.y,
        groups=sample.groups,
        time=sample.time,
        sample_weight=sample.weights,
        metrics="accuracy" if sample.y.dtype.kind == "i" else "mae",
        epochs=min(30, round(STEPS * BATCH_SIZE / len(sample.y))),
        batch_size=BATCH_SIZE,
        n_jobs=1,
        progress=False,
        **options,
    )


def _trial(result: fw.Result, recipe: Recipe, new: Sample, index: int) -> Trial:
    # A copy leaves the cached properties behind.
    oof, outcomes = replace(result.out_of_fold), result.run.outcomes
    one_fit = replace(result.run, outcomes=(outcomes[index % len(outcomes)],))
    answer = ensemble.answer(one_fit, result._source(new.X[:, recipe.columns])).mean
    is_discrete, n = oof.task.is_discrete, len(new.y)
    tested = OutOfFold(
        task=oof.task,
        truth=new.y if is_discrete else new.y[:, None],
        labels=oof.labels,
        rows=np.arange(n),
        predicted=answer.argmax(axis=1) if is_discrete else answer,
        confidence=answer.astype(np.float32) if is_discrete else None,
        is_probability=is_discrete,
        bounds=np.array([0, n]),
        repeats=np.zeros(1, int),
        train_sizes=oof.train_sizes[:1],
        weights=new.weights,
        positive=oof.positive,
    )
    return Trial(oof, {each.name: score(each, tested) for each in metrics_of(oof.task, len(oof.labels))})
