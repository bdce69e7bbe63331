"""Predicting with whatever a training function returned."""

import contextlib
import sys
from dataclasses import dataclass
from typing import Any

import numpy as np

from foldwise.data.preprocessing.inputs import Inputs
from foldwise.engines.custom.answers import Answers
from foldwise.engines.custom.environment import isolated
from foldwise.engines.protocol import Prediction
from foldwise.errors import InputError

PROBED_ROWS = 32


@dataclass(frozen=True, eq=False)
class CustomPredictor:
    """A function of rows, or an object with `predict` or `predict_proba`."""

    model: Any
    answers: Answers
    seed: int

    def __post_init__(self) -> None:
        model = self.model
        can_predict = hasattr(model, "predict") or (
            self.answers.task.is_discrete and hasattr(model, "predict_proba")
        )
        if isinstance(model, type) or not (can_predict or callable(model)):
            raise InputError(
                f"The training function returns {'None' if model is None else f'a {type(model).__name__}'}. "
                "It must return a function of new rows, or an object with predict or predict_proba."
            )

    def predict(self, inputs: Inputs, rows: np.ndarray) -> Prediction:
        return self._predict(inputs, rows, self.seed)

    def check_order(self, inputs: Inputs, rows: np.ndarray) -> None:
        """Refuse a model that gives the right answers in another order, as a shuffling DataLoader does."""
        rows = rows[:PROBED_ROWS]
        pair = self._predict(inputs, rows, self.seed), self._predict(inputs, rows[::-1], self.seed + 1)
        if self.answers.task.is_discrete and any(each.confidence is None for each in pair):
            return  # Labels that are guessed at random could look the same.
        once, again = (each.predicted if each.confidence is None else each.confidence for each in pair)
        tolerance = 1e-3 * np.ptp(once) + 1e-6 * np.abs(once).max()
        are_same = np.abs(np.sort(once, axis=0) - np.sort(again, axis=0)).max() <= tolerance
        if are_same and np.abs(once - again[::-1]).max() > 50 * tolerance and len(np.unique(once)) > 4:
            raise InputError(
                "The trained model gives its answers in another order than that of the rows. "
                "Do not shuffle or sort the rows that it predicts."
            )

    def _predict(self, inputs: Inputs, rows: np.ndarray, seed: int) -> Prediction:
        model, count = self.model, len(rows)
        classes = getattr(getattr(model, "__self__", model), "classes_", None)
        with isolated(seed), contextlib.ExitStack() as modes:
            if (torch := sys.modules.get("torch")) and isinstance(model, torch.nn.Module):
                model.eval()
                modes.enter_context(torch.no_grad())
            if not (self.answers.task.is_discrete and hasattr(model, "predict_proba")):
                is_probability = getattr(model, "__name__", "") == "predict_proba"
                given = getattr(model, "predict", model)(inputs.take(rows))
                return self.answers.read(given, count, classes, is_probability)
            given = model.predict_proba(inputs.take(rows))
            probable = self.answers.read(given, count, classes, is_probability=True)
            if not hasattr(model, "predict"):
                return probable
            # Its own rule may differ from the likeliest class.
            decided = self.answers.read(model.predict(inputs.take(rows)), count, classes)
            return Prediction(decided.predicted, probable.confidence)
