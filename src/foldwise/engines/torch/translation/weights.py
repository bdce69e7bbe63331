"""Converting the compiled engine's weights back to torch's layout."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from foldwise.errors import InputError
from foldwise.graph.network import Network, Parameter


@dataclass(frozen=True, eq=False)
class NamedParameter(Parameter):
    """A parameter that came from torch's tensor `name`, seen as `shape` with its `axes` in this order."""

    name: str = ""
    shape: tuple[int, ...] = ()
    axes: tuple[int, ...] = ()
    torch_shape: tuple[int, ...] = ()

    def in_torch_layout(self) -> Tensor:
        """Its value in the shape and order of torch's tensor."""
        ordered = self.value.reshape([self.shape[axis] for axis in self.axes])
        return torch.tensor(ordered.transpose(np.argsort(self.axes)).reshape(self.torch_shape))


@dataclass(frozen=True, eq=False)
class TranslatedNetwork(Network):
    """A network that came from a torch module."""

    offered: dict[str, Any] = field(default_factory=dict)
    """The arguments with which to build the module again."""


def load_weights(module: nn.Module, network: Network) -> None:
    """Put a translated network's weights in a module like the one that it came from."""
    named = [parameter for parameter in network.parameters() if isinstance(parameter, NamedParameter)]
    state = {parameter.name: parameter.in_torch_layout() for parameter in named}
    try:
        unknown = module.load_state_dict(state, strict=False).unexpected_keys
    except RuntimeError as error:
        raise InputError(f"The weights do not fit ({error}). Pass a module like the one trained.") from error
    if unknown:
        raise InputError(f"This module has no {unknown[0]}. Pass a module like the one trained.")
