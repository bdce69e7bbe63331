"""The kinds of prediction problem."""

from typing import Literal

Task = Literal["classification", "multilabel", "regression"]

Predicts = Literal["classes", "values"] | None
"""What a model's own loss or type says about the task, if anything."""
