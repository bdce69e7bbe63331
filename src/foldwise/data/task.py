"""The kinds of prediction problem."""

from typing import Literal

Task = Literal["classification", "multilabel", "regression"]
