"""A user's function as a metric: what was declared about it, and how it is called."""

import inspect
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from math import isfinite, nan
from typing import Any, Literal, get_args

import numpy as np

from foldwise.errors import InputError, require_choice
from foldwise.metrics.definition import Needs
from foldwise.metrics.out_of_fold import OutOfFold

_UNDEFINED = ValueError, ArithmeticError, LookupError
"""What a function raises on predictions for which it has no value."""


@dataclass(frozen=True)
class Declaration:
    """A function with what is known of it. What is None is found by trying the function."""

    function: Callable[..., float]
    name: str | None = None
    higher_is_better: bool | None = None
    range: tuple[float, float] | None = None
    needs: Needs | None = None
    sign: int = 1
    """A scorer's factor on the function's value."""
    presumed_higher: bool | None = None
    """The direction to take if trying the function shows none."""


def metric(
    function: Callable[..., float],
    *,
    name: str | None = None,
    higher_is_better: bool | None = None,
    range: tuple[float, float] | None = None,
    needs: Needs | None = None,
) -> Declaration:
    """Declare `function(y_true, y_pred)` as a metric. What is left out is found by trying the function.

    Args:
        function: Returns one number. It is given `sample_weight` and `pos_label` if it takes them.
        name: By default the function's own.
        higher_is_better: Which end of the score is good.
        range: The lowest and highest possible score. Intervals stay inside it.
        needs: What `y_pred` is: "predictions", "probabilities", "decision values", or "confidence" for
            either of the last two. With two classes, these are for the positive one.
    """
    if range is not None and not range[0] < range[1]:
        raise InputError(f"The range of a metric must be (lowest, highest), not {range}.")
    if needs is not None:
        require_choice("needs", needs, get_args(Needs))
    return Declaration(function, name, higher_is_better, range, needs)


def parameters_of(function: Callable[..., float]) -> Mapping[str, inspect.Parameter]:
    """A function's parameters. A wrapper has those of the function inside only if it passes keywords on."""
    try:
        own = inspect.signature(function, follow_wrapped=False).parameters
        passes_on = any(each.kind is each.VAR_KEYWORD for each in own.values())
        return inspect.signature(function).parameters if passes_on else own
    except (TypeError, ValueError):  # Some compiled functions have no signature.
        return {}


def sorting_order(labels: np.ndarray) -> np.ndarray:
    """The codes in the order in which scikit-learn takes their classes."""
    try:
        return np.argsort(labels)
    except TypeError:
        return np.arange(len(labels))


@dataclass(frozen=True)
class Calls:
    """A `Scorer` that calls a function once for each segment."""

    function: Callable[..., float]
    name: str
    needs: Needs
    takes_weights: bool
    oof: OutOfFold
    classes: Literal["own", "numbered", "sorted"] = "own"
    """The user's labels; or their places in order, with 1 for the positive one; or the user's labels with
    the columns of confidence sorted by them, of which the last stands for two classes."""
    every_column: bool = False
    """Whether the function takes both columns of confidence for two classes."""
    sign: int = 1
    was_tried: bool = False
    """False in the earliest stored runs, where direction and needs were read from names."""

    def scores(self, bounds: np.ndarray) -> np.ndarray:
        return self._score_each([np.arange(start, stop) for start, stop in pairwise(bounds)])

    def failure(self) -> str | None:
        """What the function raises on all the predictions, if anything."""
        try:
            self.score(np.arange(len(self.oof.rows)))
        except _UNDEFINED as error:
            return str(error).rstrip(".")
        return None

    def linearise(self, bounds: np.ndarray) -> tuple[np.ndarray, None]:
        return self.scores(bounds), None

    def resample(self, bounds: np.ndarray, counts: np.ndarray) -> np.ndarray:
        segments = [np.arange(start, stop) for start, stop in pairwise(bounds)]
        draws = (draw[self.oof.rows].astype(np.intp) for draw in counts)
        return np.array([self._score_each([part.repeat(draw[part]) for part in segments]) for draw in draws])

    def score(self, selection: np.ndarray) -> float:
        """The function's value on these predictions, or NaN if that is not finite."""
        oof = self.oof
        if not len(selection):
            return nan
        if self.needs == "predictions":
            answer = self._as_given(oof.predicted[selection])
        else:
            assert oof.confidence is not None
            answer = oof.confidence[selection][:, self._columns]
        options = dict(self.positive_label)
        if self.takes_weights and oof.weights is not None:
            options["sample_weight"] = oof.prediction_weights[selection]
        # Otherwise each small fold and bootstrap draw would warn about the classes that it lacks.
        with warnings.catch_warnings(action="ignore"):
            score = self.function(self._as_given(oof.actual[selection]), answer, **options)
        if np.ndim(score) != 0 or score is None:
            raise ValueError(f"it must return one number, not {score!r}")
        return self.sign * float(score) if isfinite(score) else nan

    @cached_property
    def positive_label(self) -> dict[str, Any]:
        """The `pos_label` to pass: the run's, unless the function was given one or has none."""
        parameter = parameters_of(self.function).get("pos_label")
        if parameter is None or not self.oof.is_binary:
            return {}
        is_bound = "pos_label" in getattr(self.function, "keywords", {})
        is_open = parameter.default in (None, parameter.empty) or (parameter.default == 1 and not is_bound)
        return {"pos_label": self.oof.labels[self.oof.positive] if is_open else parameter.default}

    @cached_property
    def _order(self) -> np.ndarray:
        """The codes of the classes, in the order in which the function gets them."""
        oof = self.oof
        if self.classes == "sorted":
            return sorting_order(oof.labels)
        if oof.is_binary and (self.classes == "numbered" or not self.every_column):
            named = self.positive_label
            positive = oof.labels.tolist().index(named["pos_label"]) if named else oof.positive
            return np.array([1 - positive, positive])
        return np.arange(len(oof.labels))

    @property
    def _columns(self) -> np.ndarray:
        return self._order[-1] if self.oof.is_binary and not self.every_column else self._order

    def _score_each(self, selections: list[np.ndarray]) -> np.ndarray:
        scores = np.full(len(selections), nan)
        for index, selection in enumerate(selections):
            try:
                scores[index] = self.score(selection)
            except _UNDEFINED:
                continue
        return scores

    def _as_given(self, outcomes: np.ndarray) -> np.ndarray:
        labels = self._order.argsort() if self.classes == "numbered" else self.oof.labels
        return self.oof.task.decode(outcomes, labels)
