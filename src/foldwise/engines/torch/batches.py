"""The rows of one or more fits as tensors, kept on the GPU if there is room."""

import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from foldwise.data.features import map_parts, numbers_of, parts_of
from foldwise.data.preprocessing.inputs import Inputs
from foldwise.engines.seeding import call_with
from foldwise.engines.torch.calls import CallingConvention, as_tensor
from foldwise.engines.torch.environment import free_bytes
from foldwise.engines.torch.model import Learner
from foldwise.errors import InputError

SHARE_FOR_DATA = 0.4
"""Of the GPU's free memory."""
BYTES_AT_ONCE = 1 << 20
"""Of inputs, gathered for several batches together."""

Batch = tuple[Any, Tensor, Tensor | None]
"""Inputs, targets and weights."""


class DeviceRows:
    """The inputs, targets and weights of one or more fits, to take batches from.

    Row `r` of the `i`-th learner has the number `i * rows + r`. Row numbers may come in any shape.
    """

    def __init__(self, learners: Sequence[Learner]) -> None:
        first, inputs = learners[0], [learner.job.data.inputs for learner in learners]
        self._convention, self._device, self.rows = first.convention, first.device, len(inputs[0])
        is_shared = all(each.source is inputs[0].source and each.encoding is None for each in inputs)
        self._is_shared = is_shared and len(learners) > 1
        self._parts = _arrays(inputs[0]) if is_shared else _joined([_arrays(each) for each in inputs])
        size = sum(part.nbytes for part in parts_of(self._parts))
        self._is_resident = size < SHARE_FOR_DATA * free_bytes(first.device)
        self._rows_at_once = BYTES_AT_ONCE * self.rows // size
        if self._is_resident:
            self._parts = map_parts(lambda part: as_tensor(part).to(first.device), self._parts)
        self._targets = first.objective.targets(first.job.data.target, first.dtype).to(first.device)
        weights = [each for learner in learners if (each := learner.weights()) is not None]
        self._weights = as_tensor(np.concatenate(weights)).to(first.device, first.dtype) if weights else None

    def numbers(self, rows: np.ndarray) -> Tensor:
        """Row numbers as a tensor on the device."""
        return torch.tensor(rows, dtype=torch.int64, device=self._device)

    def batch(self, numbers: Tensor) -> Batch:
        """The rows with these numbers."""
        return self._inputs(numbers), self.targets(numbers), self.weights(numbers)

    def batches(self, numbers: Tensor, sizes: list[int]) -> Iterator[Batch]:
        """The rows in batches of these sizes. Small ones are gathered together, which costs less."""
        count, first = max(1, self._rows_at_once // sizes[0]), 0
        for some in (sizes[step : step + count] for step in range(0, len(sizes), count)):
            inputs, targets, weights = self.batch(numbers[first : first + sum(some)])
            pieces = map_parts(operator.methodcaller("split", some), inputs)
            each = (map_parts(operator.itemgetter(step), pieces) for step in range(len(some)))
            by_row = [None] * len(some) if weights is None else weights.split(some)
            yield from zip(each, targets.split(some), by_row, strict=True)
            first += sum(some)

    def _inputs(self, numbers: Tensor) -> Any:
        numbers = numbers % self.rows if self._is_shared else numbers
        rows = numbers if self._is_resident else numbers.cpu().numpy()
        return self._convention.tensors(map_parts(lambda part: part[rows], self._parts), self._device)

    def targets(self, numbers: Tensor) -> Tensor:
        return self._targets[numbers % self.rows if numbers.ndim > 1 else numbers]

    def weights(self, numbers: Tensor) -> Tensor | None:
        return None if self._weights is None else self._weights[numbers]


def _arrays(inputs: Inputs) -> Any:
    features = inputs.take(np.arange(len(inputs))) if inputs.encoding else inputs.source.features
    return map_parts(numbers_of, features)


def _joined(features: list[Any]) -> Any:
    pieces = zip(*map(parts_of, features), strict=True)
    return map_parts(lambda _: np.concatenate(next(pieces)), features[0])


def augmented(
    augment: Callable[..., Any], convention: CallingConvention, batch: Any, rng: np.random.Generator
) -> Any:
    """The batch after the user's `augment`, as tensors that the module takes."""
    shapes, device = map_parts(lambda part: part.shape, batch), parts_of(batch)[0].device
    changed = call_with(augment, batch, rng=rng)
    changed = list(changed) if isinstance(changed, tuple) else changed
    if map_parts(lambda part: getattr(part, "shape", None), changed) != shapes:
        raise InputError("augment must return a batch of the shape that it was given.")
    return convention.tensors(
        {name: changed[name] for name in batch} if isinstance(batch, dict) else changed, device
    )
