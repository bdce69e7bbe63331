"""Finding where a module stops being frozen, by watching one call in training mode."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from foldwise.engines.torch.describing import digest_tensors
from foldwise.engines.torch.layers import is_known
from foldwise.engines.torch.learner import Learner
from foldwise.engines.torch.tracing import QUERIES

Stage = str | tuple[Callable[..., Any], tuple[Any, ...], dict[str, Any]]
"""A submodule by name, or a function with its arguments after the input."""


class Apply(nn.Module):
    def __init__(
        self, function: Callable[..., Any], arguments: tuple[Any, ...], options: dict[str, Any]
    ) -> None:
        super().__init__()
        self.function, self.arguments, self.options = function, arguments, options

    def forward(self, features: Tensor) -> Tensor:
        return self.function(features, *self.arguments, **self.options)


def head_of(module: nn.Module, stages: tuple[Stage, ...]) -> nn.Sequential:
    """It shares its layers with the module."""

    def part(stage: Stage) -> nn.Module:
        if isinstance(stage, str):
            return module.get_submodule(stage)
        return nn.Dropout(stage[2]["p"]) if stage[0] is F.dropout else Apply(*stage)

    return nn.Sequential(*map(part, stages))


def _blocks(module: nn.Module, trainable: set[Tensor], prefix: str = "") -> Iterator[tuple[str, nn.Module]]:
    """The largest parts that are not frozen in one place and trained in another."""
    for name, child in module.named_children():
        is_mixed = len({parameter in trainable for parameter in child.parameters()}) > 1
        is_list = type(child) in (nn.Sequential, nn.ModuleList, nn.ModuleDict)
        if is_list or (is_mixed and any(True for _ in child.children())):
            yield from _blocks(child, trainable, f"{prefix}{name}.")
        else:
            yield prefix + name, child


@dataclass
class _Event:
    stage: Stage
    is_fixed: bool = False
    """Whether it and all before it trained nothing, drew nothing and changed no buffer."""
    has_weights: bool = False


class _Observer(TorchFunctionMode):
    """Notes the blocks that are called, and the functions that are called between them."""

    def __init__(self, learner: Learner) -> None:
        super().__init__()
        self._learner, self._depth, self._chance = learner, 0, _chance(learner.device)
        self.events: list[_Event] = []

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if not self._depth and func not in QUERIES:
            is_fixed = self._chance == _chance(self._learner.device)
            self.events.append(_Event((func, tuple(args[1:]), kwargs or {}), is_fixed))
        return result

    def watch(self, name: str, block: nn.Module, hooks: contextlib.ExitStack) -> None:
        buffers, parameters = digest_tensors(block.buffers()), list(block.parameters())

        def enter(*_: Any) -> None:
            self._depth += 1

        def leave(*_: Any) -> None:
            if self._depth == 1:
                is_fixed = (
                    self._learner.trainable.isdisjoint(parameters)
                    and self._chance == _chance(self._learner.device)
                    and buffers == digest_tensors(block.buffers())
                )
                self.events.append(_Event(name, is_fixed, bool(parameters)))
            self._depth -= 1

        hooks.enter_context(block.register_forward_pre_hook(enter))
        hooks.enter_context(block.register_forward_hook(leave))


def _chance(device: torch.device) -> str:
    states = [] if device.type == "cpu" else [torch.get_device_module(device).get_rng_state(device)]
    return digest_tensors([torch.get_rng_state(), *states])


def head_stages(learner: Learner) -> tuple[Stage, ...]:
    """From the first block that changes to the end, if frozen weights come before. It is only a proposal."""
    learner.set_training(True)
    batch, observer = learner.convention.tensors(learner.features, learner.device), _Observer(learner)
    own_buffers = digest_tensors(learner.module.buffers(recurse=False))
    with contextlib.ExitStack() as hooks:
        for name, block in _blocks(learner.module, learner.trainable):
            observer.watch(name, block, hooks)
        with observer:
            learner.convention.call(learner.module, batch)
    events = observer.events
    cut = next((place for place, event in enumerate(events) if not event.is_fixed), len(events))
    stages = tuple(event.stage for event in events[cut:])
    is_worth_it = any(event.has_weights for event in events[:cut])
    is_steady = own_buffers == digest_tensors(learner.module.buffers(recurse=False))
    if (
        is_worth_it
        and is_steady
        and stages
        and isinstance(stages[0], str)
        and all(map(_is_replayable, stages))
    ):
        return stages
    return ()


def _is_replayable(stage: Stage) -> bool:
    if isinstance(stage, str):
        return True
    function, arguments, options = stage
    is_constant = all(
        isinstance(value, str | float | int | None) for value in (*arguments, *options.values())
    )
    # The arguments of these may hold the size of the batch.
    return is_known(function) and is_constant and function not in (Tensor.view, Tensor.reshape)
