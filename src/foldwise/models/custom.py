"""A training function of the user's own."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from foldwise.errors import InputError

SETTINGS = "epochs", "batch_size", "patience", "device", "shuffle", "augment", "callbacks"
"""The arguments of a call that only the function can honour."""
SUPPLIED = (
    *("X_stop", "y_stop", "rows", "seed", "fold", "repeat", "folder", "log"),
    *("classes", "n_outputs", "input_shape", "task", "sample_weight"),
    *SETTINGS,
)
"""What the function is given if it declares it."""


@dataclass(frozen=True, eq=False)
class Custom:
    """A function that trains one fit, while foldwise splits, schedules, stores and scores.

    Args:
        train: Takes a fit's training rows, in the kind of container that X is, and their targets. It returns
            a function of new rows, or an object with `predict` or `predict_proba`. Those give labels, values,
            or probabilities with a column for each class in sorted order. It never gets test labels.

            If it declares them, it also gets `X_stop` and `y_stop`, which are then set aside from its
            training rows; `rows`, the training rows' positions in X; `seed`, `fold` and `repeat`; `folder`,
            for its files; `log`, to call with each epoch's figures; `classes`, `n_outputs`, `input_shape`
            and `task`; and the call's `sample_weight`, `epochs`, `batch_size`, `patience`, `device`,
            `shuffle`, `augment` and `callbacks`. `search` fills its other arguments.
    """

    train: Callable[..., Any]

    def __post_init__(self) -> None:
        if (
            not callable(self.train)
            or hasattr(self.train, "state_dict")
            or hasattr(self.train, "get_weights")
        ):
            raise InputError(
                f"Custom takes a function train(X, y) that returns a trained model, not a "
                f"{type(self.train).__name__}. Pass a model without Custom."
            )
