"""Private copies of the user's objects."""

import copy
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from foldwise.engines.choosing import ModelSource
from foldwise.engines.protocol import Job
from foldwise.engines.seeding import call_with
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


def fresh_model(source: ModelSource, offered: dict[str, Any]) -> Torch:
    """A model to train. What a function builds is copied too, since it may reuse a layer or an optimiser."""
    model = as_torch(call_with(source.builder, **offered) if source.builder else source.example)
    if not isinstance(model.module, nn.Module):
        module = call_with(model.module, **offered)
        if not isinstance(module, nn.Module):
            raise InputError(f"The function must return a torch module, not {type(module).__name__}.")
        model = replace(model, module=module)
    return private_copy(model)


def private_copy(model: Torch) -> Torch:
    if any(isinstance(part, torch.jit.ScriptModule) for part in model.module.modules()):
        raise InputError("A TorchScript module cannot be copied for each fit. Pass the plain module.")
    # deepcopy refuses computed tensors, such as weight_norm leaves in a module.
    memo: dict[int, Any] = {
        id(value): value.detach().clone()
        for module in model.module.modules()
        for value in vars(module).values()
        if isinstance(value, Tensor) and not value.is_leaf
    }
    try:
        if isinstance(optimizer := model.optimizer, torch.optim.Optimizer):
            if "step" in vars(optimizer) and not hasattr(optimizer.step, "_wrapped_by_lr_sched"):
                raise InputError(
                    "The optimiser's step was replaced. Pass a function that makes the optimiser."
                )
            # Its own way of copying drops a subclass's attributes. A scheduler ties `step` to the original.
            twin = memo[id(optimizer)] = object.__new__(type(optimizer))
            attributes = {name: value for name, value in vars(optimizer).items() if name != "step"}
            vars(twin).update(copy.deepcopy(attributes, memo))
        copied = copy.deepcopy(model, memo)
    except (TypeError, RuntimeError) as error:
        raise InputError(
            f"Each fit needs its own copy of the model, but it cannot be copied ({error}). "
            "Keep files, locks and the like outside the module."
        ) from error
    for parameter, twin in zip(model.module.parameters(), copied.module.parameters(), strict=True):
        _copy_hooks(parameter, twin)
    return copied


def _copy_hooks(parameter: Tensor, twin: Tensor) -> None:
    """deepcopy leaves them out, though they may clip or mask the gradient."""
    for hook in (parameter._backward_hooks or {}).values():
        twin.register_hook(hook)
    for hook in (parameter._post_accumulate_grad_hooks or {}).values():
        twin.register_post_accumulate_grad_hook(hook)
