"""A model as text: words for the result to show, and exact accounts to tell two models apart."""

import functools
import inspect
import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from foldwise.engines.torch.learner import Learner
from foldwise.models.wording import describe_duration
from foldwise.splits.plan import digest

_OWN_ATTRIBUTES = frozenset(vars(nn.Module()))
_MOST_DEPTH = 6


def describe_module(module: nn.Module) -> str:
    return f"{type(module).__name__} with {sum(p.numel() for p in module.parameters()):,} weights"


def describe_learning(learner: Learner, patience: int | None) -> str:
    rates = dict.fromkeys(
        f"{float(group.get('initial_lr', group['lr'])):g}"
        for group in learner.optimizer.param_groups
        if group.get("lr") is not None
    )
    words = [
        learner.objective.name,
        type(learner.optimizer).__name__ + f" at {'/'.join(rates)}" * bool(rates),
    ]
    if learner.pace.scheduler is not None:
        words.append(f"{type(learner.pace.scheduler).__name__} each {learner.model.scheduler_step}")
    return ", ".join([*words, describe_duration(learner.epochs, learner.batch_size, patience)])


def digest_tensors(tensors: Iterable[Tensor]) -> str:
    dense = (tensor.detach().to_dense().cpu().contiguous().flatten() for tensor in tensors)
    return digest(*(tensor.view(torch.uint8).numpy() for tensor in dense))


def _digest_text(text: str) -> str:
    return digest(np.frombuffer(text.encode(), np.uint8))


def attributes_of(module: nn.Module) -> dict[str, Any]:
    """What it holds besides its parameters, buffers, children and hooks."""
    return {name: value for name, value in vars(module).items() if name not in _OWN_ATTRIBUTES}


def layout_of(module: nn.Module) -> str:
    """All about a module but the values of its parameters and buffers."""
    lines = []
    for name, part in module.named_modules():
        tensors = [*part.named_parameters(recurse=False), *part.named_buffers(recurse=False)]
        shapes = [(key, tuple(t.shape), t.dtype, t.requires_grad) for key, t in tensors]
        lines.append(f"{name} {type(part).__qualname__} {shapes} {spell(attributes_of(part))}")
    return "\n".join(lines)


def digest_module(module: nn.Module, *more: Any) -> str:
    """Of its layout and of the methods that the user wrote."""
    kinds = dict.fromkeys(kind for part in module.modules() for kind in type(part).__mro__[:-1])
    written = [kind for kind in kinds if not kind.__module__.startswith("torch.")]
    methods = [[f for f in vars(kind).values() if inspect.isfunction(f)] for kind in written]
    return _digest_text(layout_of(module) + spell([methods, more]))


def digest_training(learner: Learner) -> str:
    """All about the loss, optimiser and scheduler."""
    places = {parameter: place for place, parameter in enumerate(learner.parameters)}
    groups = [g | {"params": [places[p] for p in g["params"]]} for g in learner.optimizer.param_groups]
    held = [part in learner.held for part in learner.module.modules()]
    pace = learner.pace
    facts = [learner.objective.loss, type(learner.optimizer), groups, pace.scheduler, pace.by_batch, held]
    return _digest_text(spell(facts))


def spell(value: Any, depth: int = 0) -> str:
    """A value as text that does not depend on where it lies in memory."""
    if isinstance(value, str | int | float | None | type):
        return repr(value)
    if isinstance(value, nn.Parameter | torch.optim.Optimizer) or depth > _MOST_DEPTH:
        return type(value).__name__
    if isinstance(value, Tensor):
        return digest_tensors([value])
    if isinstance(value, np.ndarray) and value.dtype != object:
        return digest(value)
    if isinstance(value, set | frozenset):
        return str(sorted(spell(item, depth + 1) for item in value))
    if isinstance(value, tuple | list):
        return f"[{', '.join(spell(item, depth + 1) for item in value)}]"
    if (contents := _contents(value)) is not None:
        return spell(contents, depth + 1)
    return re.sub(r" at 0x\w+", "", repr(value))


def _contents(value: Any) -> list[Any] | None:
    if isinstance(value, Mapping):
        return list(value.items())
    if isinstance(value, nn.Module):
        return [digest_module(value), digest_tensors(value.buffers())]
    if isinstance(value, functools.partial):
        return [value.func, value.args, value.keywords]
    if inspect.isfunction(value):
        cells = [cell.cell_contents for cell in value.__closure__ or () if "empty" not in repr(cell)]
        return [value.__code__, value.__defaults__, [c for c in cells if not isinstance(c, nn.Module)]]
    if inspect.iscode(value):
        return [value.co_code.hex(), value.co_consts, value.co_names]
    if isinstance(value, torch.optim.lr_scheduler.LRScheduler):
        return [type(value), vars(value)]
    return None
