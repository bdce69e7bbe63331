"""Describing a model in words for the result, and hashing it to tell two models apart."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy
from torch.utils.hooks import RemovableHandle

from foldwise.engines.hashing import behaviour_of, fingerprint
from foldwise.engines.protocol import Job, Prediction, Settings
from foldwise.engines.source import ModelSource
from foldwise.engines.torch.environment import choose_device, isolated
from foldwise.engines.torch.model import Learner
from foldwise.engines.torch.predictor import predictor_of
from foldwise.graph.description import describe_duration

_OWN_ATTRIBUTES = frozenset(vars(nn.Module()))


def describe_module(module: nn.Module) -> str:
    """Its class and size."""
    return f"{type(module).__name__} with {sum(p.numel() for p in module.parameters()):,} weights"


def describe_training(learner: Learner, patience: int | None) -> str:
    """The loss, optimiser, scheduler and duration."""
    groups = [group for group in learner.optimizer.param_groups if group.get("lr") is not None]
    rates = "/".join(dict.fromkeys(f"{float(group.get('initial_lr', group['lr'])):g}" for group in groups))
    optimizer, scheduler = type(learner.optimizer).__name__, learner.schedule.scheduler
    words = [learner.objective.name, f"{optimizer} at {rates}" if rates else optimizer]
    limits = learner.clipping._asdict().items()
    words += [f"gradients clipped to a {name} of {limit:g}" for name, limit in limits if limit]
    if scheduler is not None:
        words.append(f"{type(scheduler).__name__} each {'batch' if learner.schedule.by_batch else 'epoch'}")
    return ", ".join([*words, describe_duration(learner.epochs, learner.batch_size, patience)])


def tensors_fingerprint(tensors: Iterable[Tensor]) -> str:
    """A hash of the tensors' values."""
    return fingerprint([tensor.detach() for tensor in tensors])


def module_fingerprint(module: nn.Module, *more: Any) -> str:
    """A hash of a module with the user's code in it, and of `more`, but not of its tensors' values."""
    return fingerprint((module, more), [*module.parameters(), *module.buffers()])


def training_fingerprint(learner: Learner) -> str:
    """A hash of the loss, optimiser and scheduler, but not of the weights that they refer to."""
    module, schedule = learner.module, learner.schedule
    modes = [part in learner.kept_in_eval for part in module.modules()]
    facts = [learner.objective.loss, learner.optimizer, schedule.scheduler, schedule.by_batch, modes]
    return fingerprint([*facts, *learner.clipping], [*learner.parameters, *module.buffers()])


def parts(value: Any) -> Any:
    """What `fingerprint` is to hash of a torch object, or None to treat it like any other."""
    if isinstance(value, nn.Module):
        tensors = [*value.named_parameters(recurse=False), *value.named_buffers(recurse=False)]
        layout = [(name, t, is_lazy(t) or tuple(t.shape), t.dtype, t.requires_grad) for name, t in tensors]
        tables = [hooks for _, t in tensors for hooks in (t._backward_hooks, t._post_accumulate_grad_hooks)]
        hooks = [list((table or {}).values()) for table in tables], _hooks_of(value)
        return behaviour_of(type(value)), layout, hooks, attributes_of(value), value._modules
    if isinstance(value, torch.optim.Optimizer):
        # A scheduler wraps `step`, and torch marks an optimiser that it has seen step.
        own = {name: item for name, item in vars(value).items() if name not in ("step", "_opt_called")}
        return type(value), own | _hooks_of(value)
    if isinstance(value, Tensor):
        if is_lazy(value):
            return []
        flat = value.detach().to_dense().cpu().contiguous().flatten()
        return tuple(value.shape), value.dtype, flat.view(torch.uint8).numpy()
    if isinstance(value, RemovableHandle):
        return []
    return [value.initial_seed()] if isinstance(value, torch.Generator) else None


def attributes_of(module: nn.Module) -> dict[str, Any]:
    """What a module holds besides its parameters, buffers, children and hooks."""
    return {name: value for name, value in vars(module).items() if name not in _OWN_ATTRIBUTES}


def _hooks_of(holder: Any) -> dict[str, Any]:
    """Its hooks in order, without their keys, which count the hooks of the whole process."""
    tables = {name: table for name, table in vars(holder).items() if isinstance(table, dict)}
    return {name: list(table.values()) for name, table in tables.items() if name.endswith("_hooks")}


def untrained_prediction(source: ModelSource, job: Job, settings: Settings, rows: np.ndarray) -> Prediction:
    """What the fit's model predicts for these rows before it is trained."""
    device = choose_device(settings.device)
    with isolated(job.fit.seed, device):
        return predictor_of(Learner(source, job, settings, device)).predict(job.data.inputs, rows)
