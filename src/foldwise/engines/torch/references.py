"""Finding what an object holds or closes over."""

from collections.abc import Iterator
from typing import Any

from torch import nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from foldwise.engines.closures import held_from
from foldwise.models.torch import Torch


def reaches(root: Any, module: nn.Module) -> bool:
    """Whether `root` refers, however indirectly, to the module or to one of its layers or tensors."""
    parts = {id(part) for part in (*module.modules(), *module.parameters(), *module.buffers())}
    return any(id(value) in parts for value in reachable(root))


def reachable(root: Any) -> Iterator[Any]:
    """`root` and all that it holds or closes over, short of the insides of libraries."""
    return held_from(root, lambda value: isinstance(value, nn.Module | Optimizer | LRScheduler | Torch))
