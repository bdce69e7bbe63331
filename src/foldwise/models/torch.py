"""A torch module together with how to train it."""

import math
from dataclasses import dataclass
from numbers import Real
from typing import Any, Literal

from foldwise.errors import InputError, require_choice


@dataclass(frozen=True, eq=False)
class Torch:
    """A torch module with its own loss, optimiser and scheduler. None of them is ever trained or changed.

    Args:
        module: A module, whose weights every fit starts from, or a function that builds one for each fit.
            The function is given `input_shape`, `n_outputs` and `task` if it declares them.
        loss: A loss module or class, or a function of the outputs and targets. By default the one that suits
            the task and the module's last layer.
        optimizer: A name such as "sgd", a class, a function of the parameters (or of `module`, if it calls
            its argument that), or an instance that has taken no step. By default Adam at 0.001.
        scheduler: A function of the optimiser, or an instance. The function is given `epochs`,
            `steps_per_epoch` and `total_steps` if it declares them.
        scheduler_step: Whether the scheduler steps after each "epoch" or each "batch". By default whichever
            its class and lengths call for.
        clip_norm: The largest norm of all the gradients together, as in `clip_grad_norm_`.
        clip_value: The largest size of a gradient's elements, as in `clip_grad_value_`. It applies first.
    """

    module: Any
    loss: Any = None
    optimizer: Any = None
    scheduler: Any = None
    scheduler_step: Literal["epoch", "batch"] | None = None
    clip_norm: float | None = None
    clip_value: float | None = None

    def __post_init__(self) -> None:
        if self.scheduler_step is not None:
            require_choice("scheduler_step", self.scheduler_step, ("epoch", "batch"))
        if self.scheduler is None and self.scheduler_step == "batch":
            raise InputError("scheduler_step needs a scheduler. Pass one, or leave scheduler_step out.")
        for name in "clip_norm", "clip_value":
            limit = getattr(self, name)
            is_number = isinstance(limit, Real) and not isinstance(limit, bool)
            if limit is not None and not (is_number and 0 < limit < math.inf):
                raise InputError(f"{name} must be a positive number, such as 1.0, not {limit!r}.")
        for name, value in ("module", self.module), ("loss", self.loss):
            if not (callable(value) or (name == "loss" and value is None)):
                raise InputError(f"{name} must be a torch module or a function, not {value!r}.")
