"""How often the intervals hold the true score."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.coverage import usual
from benchmarks.coverage.cache import cached
from benchmarks.coverage.populations import POPULATIONS
from benchmarks.coverage.training import DESIGNS, EPOCHS, Setting, cross_validate, true_scores
from foldwise.metrics.out_of_fold import OutOfFold
from foldwise.metrics.resolution import default_metrics
from foldwise.stats import estimate

SETTINGS = [each for parts in product(POPULATIONS, EPOCHS, DESIGNS) if (each := Setting(*parts)).applies]


def cells(setting: Setting, seed: int, folder: Path) -> Iterator[dict[str, object]]:
    """One for each default metric. The intervals are those of `Result.summary`, worked out anew."""
    runs, trainings = predictions(setting, seed, folder), truths(setting, folder)
    for metric in default_metrics(runs[0].task, has_confidence=True, is_probability=True):
        truth = trainings[metric.name].mean()
        estimates = [estimate(metric, each) for each in runs]
        value, low, high = np.array([(each.estimate, each.low, each.high) for each in estimates]).T
        cell = {
            **setting.columns,
            "metric": metric.name,
            "truth": truth,
            "truth_error": trainings[metric.name].sem() / value.std(),
            "bias": value.mean() - truth,
            "coverage": np.mean((low <= truth) & (truth <= high)),
            "noted": np.mean([any("interval" in note for note in each.notes) for each in estimates]),
            "usual": np.nan,
            "width": np.nan,
        }
        if setting.has_ten_folds:
            mean, half_width = usual.t_interval(np.array([each.scores for each in estimates]))
            cell["usual"] = np.mean(np.abs(mean - truth) <= half_width)
            cell["width"] = np.mean(high - low) / np.nanmean(2 * half_width)
        yield cell


def predictions(setting: Setting, seed: int, folder: Path) -> list[OutOfFold]:
    def train() -> list[OutOfFold]:
        samples = enumerate(setting.data_sets(seed))
        results = (cross_validate(sample, seed=index, **DESIGNS[setting.design]) for index, sample in samples)
        # A copy leaves the cached properties behind.
        return [replace(result.run.out_of_fold) for result in results]

    return cached(folder, f"{setting}, seed {seed}", train)


def truths(setting: Setting, folder: Path) -> pd.DataFrame:
    population, n, sizes = setting.population, setting.n, setting.train_sizes
    name = f"{population.name}, {n} rows, trained on {sizes}"
    return cached(folder, name, lambda: true_scores(population, n, sizes))
