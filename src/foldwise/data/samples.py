"""A map-style torch Dataset is read once into arrays, so that every engine and check can use it."""

import sys
import tempfile
from collections.abc import Mapping
from typing import Any

import numpy as np

from foldwise.data.features import as_array, map_parts, parts_of
from foldwise.errors import InputError

MOST_BYTES_IN_MEMORY = 1 << 30


def is_torch_dataset(X: Any) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(X, torch.utils.data.Dataset)


def allocate(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """An empty array; a large one is mapped from a nameless file, which vanishes with it."""
    if np.prod(shape, dtype=float) * np.dtype(dtype).itemsize <= MOST_BYTES_IN_MEMORY:
        return np.empty(shape, dtype)
    with tempfile.TemporaryFile() as file:
        return np.memmap(file, dtype, "w+", shape=shape)


def read_samples(dataset: Any) -> tuple[Any, np.ndarray | None]:
    """The inputs, and the targets if the samples are tuples that end in one."""
    if not hasattr(dataset, "__len__") or len(dataset) == 0:
        raise InputError(
            "The Dataset must have a length above zero and be indexable, so that it can be split."
        )
    with sys.modules["torch"].random.fork_rng(devices=[]):
        _refuse_random_transforms(dataset)
    inputs = map_parts(lambda part: allocate((len(dataset), *part.shape), part.dtype), _split(dataset[0])[0])
    targets = []
    for row in range(len(dataset)):
        sample, target = _split(dataset[row])
        targets.append(target)
        for array, part in zip(parts_of(inputs), parts_of(sample), strict=True):
            if part.shape != array.shape[1:]:
                raise InputError(
                    f"Sample {row} has shape {part.shape} but sample 0 has {array.shape[1:]}. "
                    "Pad or resize them to one shape."
                )
            array[row] = part
    return inputs, None if targets[0] is None else as_array(targets)


def _split(sample: Any) -> tuple[Any, np.ndarray | None]:
    *inputs, target = sample if isinstance(sample, tuple | list) and len(sample) > 1 else (sample, None)
    parts = inputs[0] if len(inputs) == 1 else inputs
    if isinstance(parts, tuple | list):
        parts = list(parts) if hasattr(parts[0], "shape") else as_array(parts)
    parts = dict(parts) if isinstance(parts, Mapping) else parts
    return map_parts(as_array, parts), None if target is None else as_array(target)


def _refuse_random_transforms(dataset: Any) -> None:
    for row in np.linspace(0, len(dataset) - 1, 16, dtype=int).tolist():
        once, again = (parts_of(_split(dataset[row])[0]) for _ in range(2))
        if any(a.tobytes() != b.tobytes() for a, b in zip(once, again, strict=True)):
            raise InputError(
                f"The Dataset changes sample {row} at each reading, so test rows would be augmented. "
                "Take the random transform out and pass that as augment=, which sees only training rows."
            )
