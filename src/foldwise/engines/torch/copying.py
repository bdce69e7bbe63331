"""Private copies of the user's objects."""

from dataclasses import replace
from typing import Any

import torch
from torch import nn
from torch.optim import optimizer as optimizers

from foldwise.engines.choosing import ModelSource
from foldwise.engines.closures import reached_from
from foldwise.engines.protocol import Job
from foldwise.engines.seeding import call_with
from foldwise.engines.torch.references import Copier, reaches
from foldwise.errors import InputError
from foldwise.models.torch import Torch


def as_torch(model: Any) -> Torch:
    return model if isinstance(model, Torch) else Torch(model)


def is_instance(source: ModelSource) -> bool:
    """Whether every fit is a copy of one module."""
    return source.builder is None and isinstance(as_torch(source.example).module, nn.Module)


def offer_for(job: Job) -> dict[str, Any]:
    """What a function that builds a model may ask for."""
    target = job.data.target
    return {"input_shape": job.data.inputs.shape, "n_outputs": target.n_outputs, "task": target.task}


def built_model(source: ModelSource, offered: dict[str, Any]) -> Torch:
    """It may be the user's own, or reuse a layer or an optimiser, so it is only to be copied."""
    model = as_torch(call_with(source.builder, **offered) if source.builder else source.example)
    if not isinstance(model.module, nn.Module):
        module = call_with(model.module, **offered)
        if not isinstance(module, nn.Module):
            raise InputError(f"The function must return a torch module, not {type(module).__name__}.")
        model = replace(model, module=module)
    return model


def fresh_model(source: ModelSource, offered: dict[str, Any]) -> Torch:
    """A model to train."""
    model = built_model(source, offered)
    for part in model.module.modules():
        if any(parameter.requires_grad for parameter in part.parameters()):
            refuse_own_recipe(type(part))
    return private_copy(model)


def refuse_own_recipe(kind: type) -> None:
    if method := next(
        (name for name in ("training_step", "configure_optimizers") if hasattr(kind, name)), ""
    ):
        raise InputError(
            f"{kind.__name__} has its own {method}, as a LightningModule does, which foldwise would not run. "
            "Pass its layers as a plain nn.Module, in fw.Torch(module, loss, optimizer, scheduler)."
        )


def global_hooks() -> list[Any]:
    """Those that torch calls for every module or optimiser."""
    names = ("_global_forward", "_global_backward", "_global_optimizer")
    return [
        hook
        for home in (nn.modules.module, optimizers)
        for name, hooks in vars(home).items()
        if name.startswith(names) and name.endswith("_hooks")
        for hook in hooks.values()
    ]


def private_copy(model: Torch) -> Torch:
    if isinstance(model.module, nn.Module):
        _refuse_uncopyable(model)
    try:
        return Copier().copy(model)
    except (TypeError, RuntimeError) as error:
        raise InputError(
            f"Each fit needs its own copy of the model, but it cannot be copied ({error}). "
            "Keep files, locks and the like outside the module and its hooks."
        ) from error


def _refuse_uncopyable(model: Torch) -> None:
    if any(isinstance(part, torch.jit.ScriptModule) for part in model.module.modules()):
        raise InputError("A TorchScript module cannot be copied for each fit. Pass the plain module.")
    given = model.optimizer, model.scheduler
    kinds = [each if isinstance(each, type) else type(each) for each in given if each is not None]
    shared = [*global_hooks(), *reached_from(kinds)]
    if shared and reaches(shared, model.module):
        raise InputError(
            "A global hook, or a method of the optimiser or scheduler, refers to your module, so it would "
            "not act on a fit's copy. Have it use its arguments, or the optimiser's param_groups."
        )
