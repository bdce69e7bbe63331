"""Recording the operations of one real call of a module.

Unlike torch.fx, this sees true shapes and modes, freezes nothing, and touches no other thread.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from foldwise.engines.protocol import Untranslatable
from foldwise.engines.torch.calls import main_tensor
from foldwise.engines.torch.model import Learner

QUERIES = frozenset(
    [Tensor.size, Tensor.dim, Tensor.numel, Tensor.__len__]
    + [getattr(Tensor, name).__get__ for name in ("shape", "ndim", "dtype")]
)
"""Questions about a tensor that do not look at its values."""


@dataclass(frozen=True, eq=False)
class Step:
    """One call of a torch function on the result of the step before."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    """After the input."""
    options: dict[str, Any]
    shape: tuple[int, ...]
    """Of a row of the output."""


def trace(learner: Learner, batch: Tensor, training: bool, is_known: Callable[[Any], bool]) -> list[Step]:
    """The steps of one call, or Untranslatable unless they are a chain. The buffers are left as they were."""
    module = learner.module
    before = {name: buffer.clone() for name, buffer in module.named_buffers()}
    counters = [buffer for name, buffer in module.named_buffers() if name.endswith("num_batches_tracked")]
    learner.set_training(training)
    with _Tracer(batch, counters, is_known) as tracer:
        returned = module(batch)
    for name, buffer in module.named_buffers():
        buffer.data.copy_(before[name])
    if tracer.obstacle or main_tensor(returned) is not tracer.latest:
        raise Untranslatable(tracer.obstacle or "the module is not one plain chain of layers")
    return tracer.steps


class _Tracer(TorchFunctionMode):
    """Records steps. It notes the first obstacle and carries on, as the module could catch an exception."""

    def __init__(self, batch: Tensor, counters: Sequence[Tensor], is_known: Callable[[Any], bool]) -> None:
        super().__init__()
        self.latest, self._rows, self._is_known = batch, len(batch), is_known
        self._counters = {id(counter) for counter in counters}
        self.steps: list[Step] = []
        self.obstacle: str | None = None

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if func in QUERIES or self.obstacle or (func is Tensor.add_ and id(args[0]) in self._counters):
            return result
        if not self._is_known(func):
            self.obstacle = f"the module uses {name_of(func)}"
        elif not args or args[0] is not self.latest or not torch.is_grad_enabled():
            self.obstacle = "the module is not one plain chain of layers"
        elif not isinstance(result, Tensor) or result.shape[:1] != (self._rows,):
            self.obstacle = f"{name_of(func)} does not give one result for each row"
        elif result.dtype not in (torch.float32, self.latest.dtype):
            self.obstacle = f"the module computes in {result.dtype}"
        else:
            self.steps.append(Step(func, args[1:], kwargs or {}, tuple(result.shape[1:]) or (1,)))
            self.latest = result
        return result


def name_of(function: Callable[..., Any]) -> str:
    """A torch function's or property's name, for messages."""
    name = getattr(function, "__name__", repr(function))
    return getattr(function, "__self__").__name__ if name == "__get__" else name.strip("_")  # noqa: B009
