"""A model as text: words for the result to show, and exact accounts to tell two models apart."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from foldwise.engines.closures import is_installed
from foldwise.engines.fingerprints import fingerprint
from foldwise.engines.torch.learner import Learner
from foldwise.models.wording import describe_duration
from foldwise.splits.plan import digest

_OWN_ATTRIBUTES = frozenset(vars(nn.Module()))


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


def attributes_of(module: nn.Module) -> dict[str, Any]:
    """What it holds besides its parameters, buffers, children and hooks."""
    return {name: value for name, value in vars(module).items() if name not in _OWN_ATTRIBUTES}


def digest_module(module: nn.Module, *more: Any) -> str:
    """All about a module, with the code that the user wrote, but the values of its parameters and buffers."""
    return fingerprint((module, more), _parts)


def digest_training(learner: Learner) -> str:
    """All about the loss, optimiser and scheduler."""
    places = {parameter: place for place, parameter in enumerate(learner.parameters)}
    groups = [g | {"params": [places[p] for p in g["params"]]} for g in learner.optimizer.param_groups]
    held = [part in learner.held for part in learner.module.modules()]
    pace = learner.pace
    loss = learner.objective.loss
    loss_weights = list(loss.buffers()) if isinstance(loss, nn.Module) else []
    facts = [loss, loss_weights, type(learner.optimizer), groups, pace.scheduler, pace.by_batch, held]
    return fingerprint(facts, _parts)


def _parts(value: Any) -> Any:
    if isinstance(value, nn.Module):
        tensors = [*value.named_parameters(recurse=False), *value.named_buffers(recurse=False)]
        shapes = [(name, tuple(t.shape), t.dtype, t.requires_grad) for name, t in tensors]
        return type(value), repr(shapes), attributes_of(value), value._modules
    if isinstance(value, type) and issubclass(value, nn.Module) and not is_installed(value):
        # Its constructor shows in the attributes, and may refer to all the data for the sake of its width.
        methods = [f for name, f in vars(value).items() if callable(f) and name != "__init__"]
        return value.__qualname__, value.__bases__, methods
    if isinstance(value, nn.Parameter | torch.optim.Optimizer):
        return [type(value)]
    return [digest_tensors([value])] if isinstance(value, Tensor) else None
