"""How often the intervals hold the truth, and how wide they are."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from benchmarks.coverage import usual
from benchmarks.coverage.settings import HALVES, Setting
from benchmarks.coverage.training import Trial, metrics_of
from foldwise.errors import InputError
from foldwise.metrics.definition import Metric
from foldwise.stats import difference, estimate

# With two classes these repeat other metrics.
_TWINS = "sensitivity", "quadratic_kappa"
_FOR_FUNCTIONS = "5 × 1", "hold-out"


def cells(setting: Setting, data_sets: list[dict[str, list[Trial]]]) -> Iterator[dict[str, object]]:
    """For each design and metric: one for the first recipe's score, and one for its lead over the second."""
    for design in setting.designs:
        # Copies, so that what is cached on them does not pile up.
        pairs = [[trial._replace(oof=replace(trial.oof)) for trial in each[design]] for each in data_sets]
        oof = pairs[0][0].oof
        for metric in metrics_of(oof.task, len(oof.labels)):
            is_slow = metric.scale == "plain" and design not in _FOR_FUNCTIONS and setting.n > 50
            if is_slow or (oof.is_binary and metric.name in _TWINS):
                continue
            names = {"population": setting.population.name, "rows": setting.n, "pair": setting.pair}
            names |= {"units": setting.units, "design": design, "metric": metric.name}
            for kind, figures in _figures(metric, pairs, are_equal=setting.pair == HALVES).items():
                yield names | {"kind": kind} | figures


def _figures(metric: Metric, pairs: list[list[Trial]], are_equal: bool) -> dict[str, dict[str, float]]:
    truths = np.nanmean([[trial.on_new_rows[metric.name] for trial in pair] for pair in pairs], axis=0)
    truths = np.full(2, truths.mean()) if are_equal else truths
    estimates = [estimate(metric, a.oof) for a, _ in pairs]
    scores = _judged([(each.estimate, each.low, each.high) for each in estimates], truths[0])
    mean, half_width = usual.t_interval(np.array([each.scores for each in estimates]))
    scores["usual"] = np.mean(np.abs(mean - truths[0]) <= half_width)
    differences = _judged([_difference(metric, a, b) for a, b in pairs], truths[0] - truths[1])
    return {"score": scores, "difference": differences}


def _difference(metric: Metric, a: Trial, b: Trial) -> tuple[float, float, float]:
    try:
        found = difference(metric, a.oof, b.oof)
    except InputError:  # The test rows lack a class.
        return np.nan, np.nan, np.nan
    return found.difference, found.low, found.high


def _judged(intervals: list[tuple[float, float, float]], truth: float) -> dict[str, float]:
    """An interval that is not given is no miss. `width` is over 3.92 standard deviations of the estimate."""
    value, low, high = np.array([each for each in intervals if not np.isnan(each[0])]).T
    given, ideal = ~np.isnan(low), 3.92 * value.std(ddof=1)
    return {
        "data_sets": len(value),
        "truth": truth,
        "bias": (value.mean() - truth) / ideal * 3.92,
        "given": given.mean(),
        "coverage": 1 - np.mean((truth < low) | (high < truth)),
        "width": np.mean((high - low)[given]) / ideal if given.any() else np.nan,
        "found": np.mean((low > 0) | (high < 0)),
        "ideal_found": np.mean(np.abs(value) > ideal / 2),
    }
