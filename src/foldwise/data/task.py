"""The kinds of prediction problem."""

from typing import Literal

from foldwise.errors import InputError

Task = Literal["classification", "multilabel", "regression"]

Predicts = Literal["classes", "values"] | None
"""What a model's own loss or type says about the task, if anything."""


class UnclearTask(InputError):
    """The targets can be read in two ways, and the user has to say which."""
