"""A user's function as a metric."""

import inspect
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from math import inf, isfinite, nan
from typing import get_args

import numpy as np

from foldwise.data.task import Task
from foldwise.errors import InputError
from foldwise.stats.definition import Metric, Needs
from foldwise.stats.out_of_fold import OutOfFold

_NEEDS: dict[str, Needs] = {"y_score": "confidence", "y_prob": "probabilities", "y_proba": "probabilities"}


def metric(
    function: Callable[..., float],
    *,
    name: str | None = None,
    higher_is_better: bool | None = None,
    range: tuple[float, float] = (-inf, inf),
    needs: Needs | None = None,
) -> Metric:
    """Declare `function(y_true, y_pred)` as a metric. It is called with the user's own labels.

    As with scikit-learn's functions, a second parameter named `y_score`, `y_prob` or `y_proba` gets the
    model's confidence (for two classes, in the positive one), `sample_weight` gets the weights, and
    a name that ends in `_loss` or `_error` means that lower is better. Intervals stay inside `range`.
    """
    own_name = getattr(getattr(function, "func", function), "__name__", type(function).__name__).strip("<>")
    name = name or own_name
    if not range[0] < range[1]:
        raise InputError(f"The range of the metric {name!r} must be (lowest, highest), not {range}.")
    if higher_is_better is None:
        higher_is_better = not any(f"_{each}".endswith(("_loss", "_error")) for each in (name, own_name))
    try:
        parameters = list(inspect.signature(function).parameters)
    except (TypeError, ValueError):  # Some compiled functions have no signature.
        parameters = []
    needs = needs or _NEEDS.get("".join(parameters[1:2]), "predictions")
    return Metric(
        name,
        partial(Calls, function, name, needs, "sample_weight" in parameters),
        range,
        higher_is_better,
        pooling="fit" if needs == "confidence" else "repeat",
        tasks=get_args(Task) if needs == "predictions" else ("classification", "multilabel"),
        needs=needs,
    )


@dataclass(frozen=True)
class Calls:
    """A `Scorer` that calls a function once for each segment."""

    function: Callable[..., float]
    name: str
    needs: Needs
    takes_weights: bool
    oof: OutOfFold

    def scores(self, bounds: np.ndarray) -> np.ndarray:
        scores = self._score_each([np.arange(start, stop) for start, stop in pairwise(bounds)])
        if np.isnan(scores).all():
            # Small folds may have no score; a function that also fails on a whole repeat is at fault.
            try:
                self._score(np.arange(self.oof.repeat_bounds[1]))
            except (ValueError, ArithmeticError) as error:
                raise InputError(f"The metric {self.name!r} failed on the predictions: {error}") from error
        return scores

    def linearise(self, bounds: np.ndarray) -> tuple[np.ndarray, None]:
        return self.scores(bounds), None

    def resample(self, bounds: np.ndarray, counts: np.ndarray) -> np.ndarray:
        segments = [np.arange(start, stop) for start, stop in pairwise(bounds)]
        draws = (draw[self.oof.rows].astype(np.intp) for draw in counts)
        return np.array([self._score_each([part.repeat(draw[part]) for part in segments]) for draw in draws])

    def _score_each(self, selections: list[np.ndarray]) -> np.ndarray:
        scores = np.full(len(selections), nan)
        for index, selection in enumerate(selections):
            try:
                scores[index] = self._score(selection)
            except (ValueError, ArithmeticError):
                continue
        return scores

    def _score(self, selection: np.ndarray) -> float:
        oof = self.oof
        if not len(selection):
            return nan
        if self.needs == "predictions":
            answer = self._as_given(oof.predicted[selection])
        else:
            assert oof.confidence is not None
            answer = oof.confidence[selection, 1] if oof.is_binary else oof.confidence[selection]
        weighted = self.takes_weights and oof.weights is not None
        options = {"sample_weight": oof.prediction_weights[selection]} if weighted else {}
        # Otherwise each small fold and bootstrap draw would warn about the classes that it lacks.
        with warnings.catch_warnings(action="ignore"):
            score = self.function(self._as_given(oof.actual[selection]), answer, **options)
        if np.ndim(score) != 0 or score is None:
            raise ValueError(f"it must return one number, not {score!r}")
        return float(score) if isfinite(score) else nan

    def _as_given(self, outcomes: np.ndarray) -> np.ndarray:
        if self.oof.task == "classification":
            return self.oof.labels[outcomes]
        return outcomes[:, 0] if self.oof.task == "regression" and outcomes.shape[1] == 1 else outcomes
