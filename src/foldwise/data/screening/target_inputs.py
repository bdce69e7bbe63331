"""Refusing one of several inputs that is the target."""

from collections.abc import Collection
from typing import Any

from foldwise.data.features import Features
from foldwise.data.screening.unusable import FEWEST_ROWS
from foldwise.data.target import Target
from foldwise.data.torch_datasets import is_same
from foldwise.errors import InputError


def refuse_target_inputs(features: Features, target: Target, keep: Collection[Any]) -> None:
    """Raise InputError if one of a list or dict of inputs holds the targets, in whatever coding.

    An autoencoder is spared: it has several targets, and they are its first and largest input.
    """
    if not isinstance(features, list | dict) or len(features) < 2 or len(target.values) < FEWEST_ROWS:
        return
    inputs = list(features.items() if isinstance(features, dict) else enumerate(features))
    sizes, series = [part[0].size for _, part in inputs], target.series
    if len(series) > 1 and sizes[0] == len(series) == max(sizes) and is_same(inputs[0][1], target.values):
        return
    for name, part in inputs:
        truths = [*series] if part[0].size == 1 else [target.values]
        truths += [] if target.soft is None else [target.soft[:, -part[0].size :]]
        if name not in keep and any(is_same(part, y) and (y != y[0]).any() for y in truths):
            raise InputError(
                f"The input {name!r} of X holds the targets, so the model would be given the answers for "
                "test rows too. Take it out of X or, if it is known before the target, name it in keep."
            )
