"""Passing rows to a module, and reading what it returns."""

import inspect
import itertools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from foldwise.data.features import Features, count_rows, map_parts, numbers_of, parts_of
from foldwise.errors import InputError


@dataclass(frozen=True)
class CallingConvention:
    """How a module takes its inputs."""

    dtypes: tuple[torch.dtype, ...]
    unpacked: bool
    """Whether several inputs are separate arguments, and not one list or dict."""
    named: bool = True
    """Whether those of a dict are then keywords."""

    def tensors(self, features: Any, device: torch.device) -> Any:
        """The features as tensors of the types that the module takes."""
        dtypes = iter(self.dtypes)
        return map_parts(lambda part: as_tensor(part).to(device, next(dtypes)), features)

    def call(self, module: Callable[..., Any], batch: Any) -> Any:
        """Call the module on a batch of tensors."""
        if not self.unpacked:
            return module(batch)
        if isinstance(batch, dict):
            return module(**batch) if self.named else module(*batch.values())
        return module(*batch)

    def run(self, module: Callable[..., Any], features: Features, device: torch.device) -> Any:
        """Call the module on rows that are not tensors yet."""
        return self.call(module, self.tensors(features, device))


def find_convention(
    module: nn.Module, features: Features, device: torch.device
) -> tuple[CallingConvention, Tensor]:
    """The first way of calling the module that works, and its outputs."""
    errors, rows = [], count_rows(features)
    for convention in _conventions(module, features):
        try:
            returned = convention.run(module, features, device)
        except Exception as error:
            errors.append(error)
            continue
        if (shape := tuple(main_tensor(returned).shape))[:1] != (rows,):
            raise InputError(
                f"Given {rows} rows, the module returns the shape {shape}. Rows must stay its first "
                "axis: check its reshapes, and batch_first=True in recurrent layers."
            )
        return convention, main_output(returned, rows)
    shapes = map_parts(lambda part: part.shape[1:], features)
    reasons = "; ".join(dict.fromkeys(f"{type(error).__name__}: {error}" for error in errors))
    raise InputError(
        f"The module cannot take rows of shape {shapes} ({reasons}). Reshape X, with the channels of images "
        "first, or pass a function that takes input_shape and builds the module."
    ) from errors[-1]


def _conventions(module: nn.Module, features: Features) -> Iterator[CallingConvention]:
    """The conventions to try. Whole numbers may be indices, and booleans masks, so floats come last."""
    floats = float_type(module)
    options = {"f": [floats], "b": [torch.bool, floats]}
    kinds = [numbers_of(part).dtype.kind for part in parts_of(features)]
    for dtypes in itertools.product(*(options.get(kind, [torch.int64, floats]) for kind in kinds)):
        yield CallingConvention(dtypes, _takes_separately(module, features))
        # A lone named input, such as is left of {"image": ..., "label": ...}, suits any argument.
        if isinstance(features, dict) and len(features) == 1:
            yield CallingConvention(dtypes, unpacked=True, named=False)


def _takes_separately(module: nn.Module, features: Features) -> bool:
    if not isinstance(features, list | dict):
        return False
    try:
        CallingConvention((), unpacked=True).call(inspect.signature(module.forward).bind, features)
    except TypeError:
        return False
    return True


def main_output(returned: Any, rows: int) -> Tensor:
    """The predictions in what a module returned, as (rows, outputs)."""
    outputs = main_tensor(returned)
    return outputs if outputs.ndim == 2 and outputs.shape[0] == rows else outputs.reshape(rows, -1)


def main_tensor(returned: Any) -> Tensor:
    """The predictions in what a module returned: itself, its `logits`, or its first item."""
    if isinstance(returned, Tensor):
        return returned
    logits = returned.get("logits") if isinstance(returned, Mapping) else getattr(returned, "logits", None)
    if logits is None and isinstance(returned, tuple | list) and returned:
        logits = returned[0]
    if not isinstance(logits, Tensor):
        raise InputError(
            f"The module returns a {type(returned).__name__}. "
            "It must return a tensor, something with logits, or a tuple that begins with the predictions."
        )
    return logits


def as_tensor(part: Any) -> Tensor:
    """One input as a tensor, without a copy if it can be avoided."""
    if isinstance(part, Tensor):
        return part
    return torch.from_numpy(np.require(numbers_of(part), requirements=["C", "W"]))


def float_type(module: nn.Module) -> torch.dtype:
    """The type of the module's weights."""
    return next((p.dtype for p in module.parameters() if p.is_floating_point()), torch.float32)
