"""One recipe, cross-validated on many data sets and measured on new rows."""

from collections.abc import Iterator
from dataclasses import dataclass
from zlib import crc32

import numpy as np
import pandas as pd

import foldwise as fw
from benchmarks.coverage.populations import COLUMNS, Population, Sample

NETWORK = fw.MLP((16,), optimizer="adam", learning_rate=0.01)
EPOCHS = {50: 30, 200: 20, 2000: 5}
DESIGNS = {
    "10 × 5": {"cv": 10, "repeats": 5},
    "10 × 1": {"cv": 10},
    "hold-out": {"cv": 0.2},
    "leave-one-out": {"cv": "loo"},
}
ALL_COLUMNS = slice(COLUMNS)
DATA_SETS, TRAININGS, NEW_ROWS = 400, 400, 10_000


@dataclass(frozen=True)
class Setting:
    population: Population
    n: int
    design: str

    def __str__(self) -> str:
        return f"{self.population.name}, {self.n} rows, {self.design}"

    @property
    def columns(self) -> dict[str, object]:
        return {"population": self.population.name, "rows": self.n, "design": self.design}

    @property
    def has_ten_folds(self) -> bool:
        return DESIGNS[self.design]["cv"] == 10

    @property
    def applies(self) -> bool:
        if self.population.memory:
            return self.design in ("10 × 1", "hold-out")
        return self.design != "leave-one-out" or self.n <= 200

    @property
    def train_sizes(self) -> tuple[int, ...]:
        if self.design == "hold-out":
            return (self.n * 8 // 10,)
        if self.design == "leave-one-out":
            groups = self.population.sample(self.n, np.random.default_rng(0)).groups
            return (self.n - (1 if groups is None else int(np.sum(groups == 0))),)
        if self.population.memory:
            return tuple(round(self.n * period / 11) for period in range(1, 11))
        return (self.n * 9 // 10,)

    def data_sets(self, seed: int) -> Iterator[Sample]:
        """No two settings share any, so that their figures are independent."""
        rng = np.random.default_rng([seed, crc32(str(self).encode())])
        return (self.population.sample(self.n, rng) for _ in range(DATA_SETS))


def cross_validate(sample: Sample, columns: slice = ALL_COLUMNS, **options: object) -> fw.Result:
    return fw.cross_validate(
        NETWORK,
        sample.X[:, columns],
        sample.y,
        groups=sample.groups,
        time=sample.time,
        epochs=EPOCHS[len(sample.y)],
        batch_size=32,
        n_jobs=1,
        progress=False,
        **options,
    )


def true_scores(
    population: Population, n: int, train_sizes: tuple[int, ...], columns: slice = ALL_COLUMNS
) -> pd.DataFrame:
    """A row for each of many networks, trained on a data set of its own and scored on many new rows."""
    rng = np.random.default_rng([n, *train_sizes, crc32(population.name.encode())])
    scores = []
    for training in range(TRAININGS):
        split = np.split(np.arange(n), [train_sizes[training % len(train_sizes)]])
        result = cross_validate(population.sample(n, rng), columns, cv=[tuple(split)], seed=training)
        X, y, *_ = population.new_rows(NEW_ROWS, rng)
        if population.cuts:
            scores.append(class_scores(y, result.predict_proba(X[:, columns])))
        else:
            scores.append(regression_scores(y, result.predict(X[:, columns])))
    return pd.DataFrame(scores)


def class_scores(y: np.ndarray, probabilities: np.ndarray) -> dict[str, float]:
    """Written out, so that the truth owes nothing to the code under study and costs little."""
    classes = np.arange(probabilities.shape[1])
    actual, predicted = y == classes[:, None], probabilities.argmax(axis=1) == classes[:, None]
    hits, rows = (actual & predicted).sum(axis=1), actual.sum(axis=1)
    scored = classes[1:] if len(classes) == 2 else classes
    areas = []
    for k in scored:
        others, own = np.sort(probabilities[~actual[k], k]), np.sort(probabilities[actual[k], k])
        beaten = (others.searchsorted(own, "left") + others.searchsorted(own, "right")) / 2
        areas.append(beaten.mean() / len(others))
    likelihood = probabilities[np.arange(len(y)), y].clip(np.finfo(probabilities.dtype).eps)
    return {
        "accuracy": hits.sum() / len(y),
        "balanced_accuracy": np.mean(hits / rows),
        "f1": np.mean((2 * hits / (rows + predicted.sum(axis=1)))[scored]),
        "roc_auc": np.mean(areas),
        "log_loss": -np.log(likelihood).mean(dtype=float),
    }


def regression_scores(y: np.ndarray, predicted: np.ndarray) -> dict[str, float]:
    squared_error = np.mean((y - predicted) ** 2)
    return {
        "r2": 1 - squared_error / y.var(),
        "mae": np.abs(y - predicted).mean(),
        "rmse": squared_error**0.5,
    }
