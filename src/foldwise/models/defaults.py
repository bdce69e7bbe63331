"""What the built-in models do about the settings that the user leaves open."""

from dataclasses import dataclass
from typing import Any

from foldwise.data.task import Task
from foldwise.graph.shapes import row_size
from foldwise.graph.training import Optimizer

MOST_ROWS_TRIED = 20_000
"""Beyond this the light regularisation is used without trying the strong one."""

OPTIMIZERS = {
    "sgd": Optimizer("sgd", 0.01),
    "adam": Optimizer("adam", 0.001, momentum=0.9),
    "adamw": Optimizer("adam", 0.001, momentum=0.9),
    "rmsprop": Optimizer("rmsprop", 0.001, square_momentum=0.9),
}


@dataclass(frozen=True)
class Problem:
    """What a built-in model knows of the data that it is designed for."""

    input_shape: Any
    task: Task
    n_outputs: int
    rows: int
    distinct_rows: int
    """Not counting copies, which add steps but no evidence."""

    @property
    def width(self) -> int:
        """The values in one row, over all inputs."""
        return row_size(self.input_shape)


@dataclass(frozen=True)
class Choices:
    """A value for each setting that the user may leave open."""

    optimizer: Optimizer
    epochs: int
    batch_size: int
    patience: int | None = None
    schedule: str = "constant"
    activation: str = "relu"
    dropout: float = 0.0
    input_dropout: float = 0.0
    l2: float = 0.0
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


def tuned_choices(
    problem: Problem, epochs: int | None, batch_size: int | None, images: bool, strong: bool
) -> Choices:
    """The default training, with `strong` or light regularisation.

    A penalty takes the place of early stopping, which on small data wastes rows and stops at random.
    It acts like a prior, so it fades as rows are added. GELU is nearly linear for small weights: under
    the strong penalty, a network on noisy data shrinks to a linear model. Exact data need the light one,
    and only trying tells which is which.
    """
    rows = problem.rows
    batch_size = batch_size or (
        32 if rows < 2_000 else 64 if rows < 10_000 else 128 if rows < 100_000 else 256
    )
    # Enough steps for a small table to converge; fewer passes over a large one, which repeats itself.
    passes = max(600 * min(batch_size, rows) / rows, 20 * min(1, 20_000 / rows) ** 0.4)
    epochs = epochs or round(min(passes, 300))
    if images:
        adam = Optimizer("adam", 0.003, momentum=0.9)
        return Choices(adam, epochs, batch_size, schedule="warm_cosine", dropout=0.4, weight_decay=0.1)
    rate, dropout, penalty = (0.005, 0.1, 2.5) if strong else (0.01, 0.02, 0.075)
    is_regression = not problem.task.is_discrete
    # A loss that is a mean over outputs gives each a smaller share, and the penalty must follow.
    outputs = 1 if problem.task.is_exclusive else problem.n_outputs
    return Choices(
        Optimizer("adam", rate, momentum=0.9),
        epochs,
        batch_size,
        schedule="warm_cosine",
        activation="gelu",
        dropout=dropout,
        # Only many columns can stand in for each other, and a missing one would bias a quantity.
        input_dropout=0.0 if is_regression else round(dropout * min(2, problem.width / 30), 2),
        l2=penalty * (2 if is_regression else 1) / problem.distinct_rows / outputs,
    )
