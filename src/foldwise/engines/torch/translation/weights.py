"""Putting the compiled engine's weights back in a torch module."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import nn

from foldwise.engines.torch.hidden_state import plain_tensors_of
from foldwise.engines.torch.model import tensors_of
from foldwise.errors import InputError
from foldwise.graph.network import Network


@dataclass(frozen=True, eq=False)
class TranslatedNetwork(Network):
    """A network that came from a torch module."""

    offered: dict[str, Any] = field(default_factory=dict)
    """The arguments with which to build the module again."""
    buffers: dict[str, np.ndarray] = field(default_factory=dict)
    """The module's plain tensors and its buffers of whole numbers, which are constants of the network."""
    seed: int = 0
    """Under which the module was built, and drew any other constants."""


def load_weights(module: nn.Module, network: TranslatedNetwork) -> None:
    """Put a translated network's weights in a module like the one that it came from."""
    values = {p.origin.name: p.origin.restore(p.value) for p in network.parameters() if p.origin}
    plain = {name: torch.as_tensor(value) for name, value in plain_tensors_of(module).items()}
    tensors = tensors_of(module) | plain
    for name, value in (values | network.buffers).items():
        if name not in tensors:
            raise InputError(f"This module has no {name}. Pass a module like the one trained.")
        if nn.parameter.is_lazy(tensors[name]):
            tensors[name].materialize(value.shape)  # type: ignore[attr-defined]
        if tensors[name].shape != value.shape:
            raise InputError(f"The weights of {name} do not fit. Pass a module like the one trained.")
        tensors[name].data.copy_(torch.tensor(value))
