"""What the built-in models do about the settings that the user leaves open."""

from dataclasses import dataclass
from typing import Any

from foldwise.data.task import Task
from foldwise.models.training import Optimizer

OPTIMIZERS = {
    "sgd": Optimizer("sgd", 0.01),
    "adam": Optimizer("adam", 0.001, momentum=0.9),
    "adamw": Optimizer("adam", 0.001, momentum=0.9),
    "rmsprop": Optimizer("rmsprop", 0.001, square_momentum=0.9),
}


@dataclass(frozen=True)
class Problem:
    input_shape: Any
    task: Task
    n_outputs: int
    rows: int


@dataclass(frozen=True)
class Choices:
    optimizer: Optimizer
    epochs: int
    batch_size: int
    patience: int | None = None
    schedule: str = "constant"
    dropout: float = 0.0
    weight_decay: float = 0.0


def plain_choices(optimizer: str, epochs: int | None, batch_size: int | None) -> Choices:
    """The optimiser as it comes. Without a number of epochs, early stopping finds one."""
    return Choices(
        OPTIMIZERS[optimizer],
        epochs or 500,
        batch_size or 32,
        patience=None if epochs else 15,
        weight_decay=0.01 if optimizer == "adamw" else 0.0,
    )


def tuned_choices(problem: Problem, epochs: int | None, batch_size: int | None, images: bool) -> Choices:
    return Choices(
        Optimizer("adam", 0.003, momentum=0.9), epochs or 40, batch_size or 32, None, "warm_cosine", 0.1, 0.1
    )
