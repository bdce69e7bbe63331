"""Weights on their way between torch's layout and the compiled engine's."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from foldwise.errors import InputError
from foldwise.graph.network import Network, Parameter


@dataclass(frozen=True, eq=False)
class NamedParameter(Parameter):
    """It knows its way back: torch's tensor, seen as `shape`, with its `axes` in this order."""

    name: str = ""
    shape: tuple[int, ...] = ()
    axes: tuple[int, ...] = ()
    torch_shape: tuple[int, ...] = ()

    def in_torch_layout(self) -> Tensor:
        ordered = self.value.reshape([self.shape[axis] for axis in self.axes])
        return torch.tensor(ordered.transpose(np.argsort(self.axes)).reshape(self.torch_shape))


@dataclass(frozen=True, eq=False)
class TranslatedNetwork(Network):
    offered: dict[str, Any] = field(default_factory=dict)
    """What it takes to build the module again."""


def load_weights(module: nn.Module, network: Network) -> None:
    named = [parameter for parameter in network.parameters() if isinstance(parameter, NamedParameter)]
    state = {parameter.name: parameter.in_torch_layout() for parameter in named}
    try:
        unknown = module.load_state_dict(state, strict=False).unexpected_keys
    except RuntimeError as error:
        raise InputError(f"The weights do not fit ({error}). Pass a module like the one trained.") from error
    if unknown:
        raise InputError(f"This module has no {unknown[0]}. Pass a module like the one trained.")
