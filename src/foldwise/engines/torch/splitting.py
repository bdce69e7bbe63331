"""Splitting a module into a frozen body, which runs once, and a head that trains."""

import copy
import functools
import itertools
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from foldwise.data.features import Features
from foldwise.engines.choosing import ModelSource
from foldwise.engines.protocol import Job, Settings
from foldwise.engines.torch.calling import Convention, main_output
from foldwise.engines.torch.copying import fresh_model, is_instance, offer_for, private_copy
from foldwise.engines.torch.describing import digest_module, digest_tensors
from foldwise.engines.torch.fitting import tensors_of
from foldwise.engines.torch.learner import FEW_ROWS, Learner, few_rows, held_parts
from foldwise.engines.torch.machine import CPU, borrowed, choose_device
from foldwise.engines.torch.objective import as_loss
from foldwise.engines.torch.optimizing import all_parameters, make_optimizer, parameters_in
from foldwise.engines.torch.references import reaches
from foldwise.engines.torch.stages import Stage, head_of, head_stages
from foldwise.engines.torch.transparency import find_hook, python_state
from foldwise.models.torch import Torch


class _Reached(BaseException):
    """Carries the head's input out of the module's forward method."""


class _Tap(nn.Module):
    def forward(self, features: Tensor) -> Tensor:
        raise _Reached(features)


@dataclass(eq=False)
class FrozenBody:
    """The whole module, run only as far as its head."""

    module: nn.Module
    """With a tap in place of each stage of the head."""
    stages: tuple[Stage, ...]
    head: nn.Sequential
    convention: Convention
    device: torch.device
    description: str
    fingerprint: str
    _on_device: nn.Module | None = field(default=None, repr=False)

    def __call__(self, batch: Features) -> np.ndarray:
        if self._on_device is None:
            self._on_device = (
                self.module if self.device == CPU else copy.deepcopy(self.module).to(self.device)
            )
        with torch.no_grad():
            return _run_to_tap(self._on_device, self.convention, batch, self.device).cpu().numpy()

    def __getstate__(self) -> dict[str, Any]:
        """Where it is loaded there may be no GPU."""
        return vars(self) | {"_on_device": None, "device": CPU}

    def joined_with(self, head: nn.Sequential) -> nn.Module:
        return _put(copy.deepcopy(self.module), self.stages, list(head))


def _run_to_tap(module: nn.Module, convention: Convention, batch: Features, device: torch.device) -> Tensor:
    try:
        convention.call(module, convention.tensors(batch, device))
    except _Reached as reached:
        return reached.args[0]
    raise ValueError("The module did not reach its head.")


def _put(module: nn.Module, stages: tuple[Stage, ...], parts: list[nn.Module]) -> nn.Module:
    for stage, part in zip(stages, parts, strict=True):
        if isinstance(stage, str):
            module.set_submodule(stage, part)
    return module


def _behead(model: Torch, stages: tuple[Stage, ...]) -> Torch:
    """Take the head out of a private model, which is left as the body."""
    # The optimiser is made for the whole module, since it may pick parameters by name or place.
    loss = as_loss(model.loss)
    if reaches(loss, model.module):
        raise ValueError("the loss reads the module's weights.")
    optimizer = make_optimizer(model, all_parameters(model.module, loss))
    head = head_of(model.module, stages)
    if held_parts(head) != held_parts(model.module) & set(head.modules()):
        raise ValueError("part of the head is held in evaluation mode by a part outside it.")
    _put(model.module, stages, [_Tap() for _ in stages])
    left_behind = set(model.module.parameters()) - set(head.parameters())
    for group in optimizer.param_groups:
        kept = [parameter not in left_behind for parameter in group["params"]]
        for key in {"params", "param_names"} & set(group):
            group[key] = list(itertools.compress(group[key], kept))
    for parameter in left_behind:
        optimizer.state.pop(parameter, None)
    return replace(model, module=head, loss=loss, optimizer=optimizer)


def _fingerprint(body: nn.Module) -> str:
    modes = [part.training for part in body.modules()]
    return digest_module(body, modes, digest_tensors(tensors_of(body).values()))


def _build_head(source: ModelSource, offered: dict[str, Any], stages: tuple[Stage, ...], body: str) -> Torch:
    head = _behead(model := fresh_model(source, offered), stages)
    if _fingerprint(model.module) != body:
        raise ValueError('the function built a different frozen part this time. Pass engine="framework".')
    return head


def split_frozen(
    source: ModelSource, sample: Job, settings: Settings
) -> tuple[FrozenBody, ModelSource] | None:
    device, offered = choose_device(settings.device), offer_for(sample)
    with borrowed(sample.fit.seed, device):
        model = fresh_model(source, offered)
        if not _may_have_body(model):
            return None
        learner = Learner(ModelSource(model), sample, settings, device)
        if find_hook(learner) or not (stages := head_stages(learner)) or not _is_sound(learner, stages):
            return None
    try:
        head, fingerprint = _behead(model, stages), _fingerprint(model.module)
        build_head = functools.partial(_build_head, source, offered, stages, fingerprint)
        if not is_instance(source):
            with borrowed(sample.fit.seed + 1):
                build_head()
    except (ValueError, RuntimeError, AttributeError):  # The body is lazy, or differs at each building.
        return None
    weights = sum(parameter.numel() for parameter in model.module.parameters())
    description = f"{weights:,} weights of {type(model.module).__name__}"
    module, template = model.module.to(CPU).eval(), private_copy(head).module.to(CPU)
    body = FrozenBody(module, stages, template, learner.convention, device, description, fingerprint)
    return body, ModelSource(head, None if is_instance(source) else build_head)


def _may_have_body(model: Torch) -> bool:
    """A quick look, to spare most modules the search."""
    parameters, optimizer = list(model.module.parameters()), model.optimizer
    if isinstance(optimizer, torch.optim.Optimizer) and len(parameters_in(optimizer)) < len(parameters):
        return True
    return not all(parameter.requires_grad for parameter in parameters)


def _is_sound(learner: Learner, stages: tuple[Stage, ...]) -> bool:
    """Whether the head after the body is the module, in both modes, and the body never varies."""
    module, convention, device = learner.module, learner.convention, learner.device
    head, inputs = head_of(module, stages), learner.job.data.inputs
    trained = [parameter for parameter in learner.used if parameter in learner.trainable]
    if not set(trained) <= set(head.parameters()):
        return False

    def outcome(function: Any, batch: Any) -> list[Tensor]:
        with borrowed(0, device):
            outputs = main_output(function(batch), FEW_ROWS)
            slopes = torch.autograd.grad(outputs, trained, torch.randn_like(outputs), materialize_grads=True)
        return [outputs, *slopes]

    def body(features: Features) -> Tensor:
        _put(module, stages, [_Tap() for _ in stages])
        try:
            return _run_to_tap(module, convention, features, device).detach()
        finally:
            _put(module, stages, list(head))

    try:
        learner.set_training(False)
        state, rows = python_state(module), few_rows(learner.job)
        cached = body(inputs.take(rows))
        # A body that looks at the other rows of a batch would depend on how they are batched.
        alone = body(inputs.take(rows[[0, 0]]))[0].double()
        if len(cached) != FEW_ROWS or (alone - cached[0]).abs().max() > 2e-3 * alone.abs().max():
            return False
        for training in False, True:
            head.train(training)
            learner.set_training(training)
            whole = outcome(
                functools.partial(convention.call, module), convention.tensors(inputs.take(rows), device)
            )
            pairs = zip(whole, outcome(head, cached.clone()), strict=True)
            if any((a - b).abs().max() > 1e-4 * a.abs().max() + 1e-7 for a, b in pairs):
                return False
        return cached.dtype == learner.floats != torch.bfloat16 and python_state(module) == state
    except Exception:  # The stages do not make a chain, or the forward method looks into the head.
        return False
