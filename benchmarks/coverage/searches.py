"""What a search reports on random labels, when each candidate learns from columns of its own."""

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin

import foldwise as fw

ROWS, CANDIDATES, COLUMNS_EACH = 100, 10, 2


class NearestMean(ClassifierMixin, BaseEstimator):
    """Answers with the class whose mean is nearest, in one block of the columns."""

    def __init__(self, block: int = 0) -> None:
        self.block = block

    def fit(self, X: np.ndarray, y: np.ndarray) -> "NearestMean":
        self.classes_ = np.unique(y)
        self.means_ = np.array([self._own(X)[y == each].mean(axis=0) for each in self.classes_])
        return self

    def predict(self, X: np.ndarray) -> np.ndarray:
        return self.classes_[np.linalg.norm(self._own(X)[:, None] - self.means_, axis=2).argmin(axis=1)]

    def _own(self, X: np.ndarray) -> np.ndarray:
        return X[:, self.block * COLUMNS_EACH : (self.block + 1) * COLUMNS_EACH]


def searches(seed: int, index: int) -> list[dict[str, object]]:
    """The default search and one that is not nested, on one data set."""
    rng = np.random.default_rng([seed, index])
    X, y = rng.normal(size=(ROWS, CANDIDATES * COLUMNS_EACH)), rng.integers(2, size=ROWS)
    options = {"metrics": "accuracy", "preprocess": None, "n_jobs": 1, "progress": False, "seed": index}
    space = {"block": range(CANDIDATES)}
    default, flat = (
        fw.search(NearestMean(), space, X, y, cv=10, nested=nested, refit=False, **options)
        for nested in (True, False)
    )
    pair = fw.compare([default, fw.cross_validate(NearestMean(), X, y, cv=default, **options)]).pairs.iloc[0]
    lines = {
        "The best candidate's own score": (*default.candidates[["score", "low", "high"]].iloc[0], 0.5),
        "`nested=False`": (*flat.summary.iloc[0, :3], 0.5),
        "The default search": (*default.summary.iloc[0, :3], 0.5),
        "Its lead over one candidate in `compare`": (pair.difference, pair.low, pair.high, 0),
    }
    return [
        {"what": what, "estimate": estimate, "holds": low <= truth <= high}
        for what, (estimate, low, high, truth) in lines.items()
    ]
