"""Where each fit's model comes from."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from foldwise.data.target import Target
from foldwise.engines.protocol import Job
from foldwise.engines.seeding import call_with, seeded


@dataclass(frozen=True, eq=False)
class ModelSource:
    """The user's model, or the function that builds it."""

    example: Any
    """To look at only. It may be the user's own object."""
    builder: Callable[..., Any] | None = None
    input_shape: Any = None
    """What the builder was given for the example."""
    out: Path | None = None
    """The run folder, in which a model that trains itself may keep files."""

    def for_job(self, job: Job) -> Any:
        """A newly built model, or else the user's own, which the caller must copy before training it."""
        if self.builder is None:
            return self.example
        return build(self.builder, job.data.inputs.shape, job.data.target, job.fit.seed)


def build(builder: Callable[..., Any], input_shape: Any, target: Target, seed: int) -> Any:
    """Call the user's function for a new model, under the seed."""
    with seeded(seed):
        return call_with(builder, **builder_arguments(input_shape, target))


def builder_arguments(input_shape: Any, target: Target) -> dict[str, Any]:
    """What a function that builds a model is given, if it declares them."""
    return {"input_shape": input_shape, "n_outputs": target.n_outputs, "task": target.task.name}
