"""A LightningModule together with the options of its Trainer."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from foldwise.errors import InputError


@dataclass(frozen=True, eq=False)
class Lightning:
    """A LightningModule, trained by a real Trainer. Neither it nor a callback is ever changed.

    Args:
        module: A module, whose weights every fit starts from, or a class or function that builds one for each
            fit. That is given `input_shape`, `n_outputs` and `task` if it declares them.
        trainer: Arguments of `Trainer`. Each fit gets its own copy of the callbacks.
    """

    module: Any
    trainer: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not callable(self.module):
            raise InputError(
                f"module must be a LightningModule, its class or a function, not {self.module!r}."
            )
        if not isinstance(self.trainer, Mapping):
            raise InputError(
                'trainer must be a dict of the arguments of Trainer, such as {"max_epochs": 10}, because '
                f"each fit needs a new one. It is a {type(self.trainer).__name__}."
            )
