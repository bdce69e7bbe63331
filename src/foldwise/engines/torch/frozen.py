"""Splitting a module into a frozen body, which runs once, and a head that trains.

One observed call proposes the head's stages (`_find_head`), and a comparison with the whole module confirms
them (`_is_exact`). The body is the module itself, with each stage replaced by a tap that ends the call.
"""

import contextlib
import copy
import functools
import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from foldwise.data.features import Features
from foldwise.engines.protocol import Job, Settings
from foldwise.engines.source import ModelSource
from foldwise.engines.torch.calls import CallingConvention, main_output
from foldwise.engines.torch.copying import private_copy
from foldwise.engines.torch.environment import CPU, choose_device, isolated
from foldwise.engines.torch.hidden_state import find_hook, python_state
from foldwise.engines.torch.identity import module_fingerprint, tensors_fingerprint
from foldwise.engines.torch.losses import as_loss
from foldwise.engines.torch.model import (
    Learner,
    arguments_for,
    fresh_model,
    is_instance,
    parts_kept_in_eval,
    tensors_of,
)
from foldwise.engines.torch.optimizers import all_parameters, make_optimizer, parameters_in
from foldwise.engines.torch.references import reaches
from foldwise.engines.torch.translation.layers import LAYERS
from foldwise.engines.torch.translation.tracing import QUERIES, name_of
from foldwise.models.torch import Torch

_WITHOUT_BATCH_SIZE = (
    *("softmax", "log_softmax", "mean", "permute", "transpose"),
    *("flatten", "unflatten", "squeeze", "unsqueeze", "contiguous", "float"),
)
"""Functions whose arguments, unlike those of `view`, do not hold the size of the batch."""

Stage = str | tuple[Callable[..., Any], tuple[Any, ...], dict[str, Any]]
"""A submodule by name, or a function with its arguments after the input."""


@dataclass(eq=False)
class FrozenBody:
    """The whole module, run only as far as its head."""

    module: nn.Module
    """With a tap in place of each stage of the head."""
    stages: tuple[Stage, ...]
    head: nn.Sequential
    convention: CallingConvention
    device: torch.device
    description: str
    fingerprint: str
    _on_device: nn.Module | None = field(default=None, repr=False)

    def __call__(self, batch: Features) -> np.ndarray:
        if self._on_device is None:
            module = self.module
            self._on_device = module if self.device == CPU else copy.deepcopy(module).to(self.device)
        with torch.no_grad():
            return _run_to_tap(self._on_device, self.convention, batch, self.device).cpu().numpy()

    def __getstate__(self) -> dict[str, Any]:
        """A body for the CPU, since there may be no GPU where it is loaded."""
        return vars(self) | {"_on_device": None, "device": CPU}

    def joined_with(self, head: nn.Sequential) -> nn.Module:
        """A copy of the whole module, with this head's layers back in their places."""
        return _replace_stages(copy.deepcopy(self.module), self.stages, list(head))


def split_frozen(
    source: ModelSource, sample: Job, settings: Settings
) -> tuple[FrozenBody, ModelSource] | None:
    """The module's frozen body and its head as a model of its own, or None if it cannot be split."""
    device, offered = choose_device(settings.device), arguments_for(sample)
    with isolated(sample.fit.seed, device):
        model = fresh_model(source, offered)
        if not _may_have_body(model):
            return None
        learner = Learner(ModelSource(model), sample, settings, device)
        if find_hook(learner) or not (stages := _find_head(learner)) or not _is_exact(learner, stages):
            return None
    try:
        head, fingerprint = _split_off_head(model, stages), _fingerprint(model.module)
        build_head = functools.partial(_build_head, source, offered, stages, fingerprint)
        if not is_instance(source):
            with isolated(sample.fit.seed + 1):
                build_head()
    except (ValueError, RuntimeError, AttributeError):  # The body is lazy, or differs at each building.
        return None
    weights = sum(parameter.numel() for parameter in model.module.parameters())
    description = f"{weights:,} weights of {type(model.module).__name__}"
    module, template = model.module.to(CPU).eval(), private_copy(head).module.to(CPU)
    body = FrozenBody(module, stages, template, learner.convention, device, description, fingerprint)
    return body, ModelSource(head, None if is_instance(source) else build_head)


class _Tap(nn.Module):
    """Stands in for a stage of the head, and ends the call with its input."""

    def forward(self, features: Tensor) -> Tensor:
        raise _Reached(features)


class _Reached(BaseException):
    """Carries the head's input out of the module's forward method."""


def _run_to_tap(
    module: nn.Module, convention: CallingConvention, batch: Features, device: torch.device
) -> Tensor:
    try:
        convention.run(module, batch, device)
    except _Reached as reached:
        return reached.args[0]
    raise ValueError("The module did not reach its head.")


def _may_have_body(model: Torch) -> bool:
    """Whether any weight is left untrained. This spares most modules the search."""
    parameters, optimizer = list(model.module.parameters()), model.optimizer
    if isinstance(optimizer, torch.optim.Optimizer) and len(parameters_in(optimizer)) < len(parameters):
        return True
    return not all(parameter.requires_grad for parameter in parameters)


def _find_head(learner: Learner) -> tuple[Stage, ...]:
    """The stages from the first block that changes to the end, if frozen weights come before them."""
    learner.set_training(True)
    batch, observer = learner.convention.tensors(learner.few_inputs, learner.device), _Observer(learner)
    own_buffers = tensors_fingerprint(learner.module.buffers(recurse=False))
    with contextlib.ExitStack() as hooks:
        for name, block in _blocks(learner.module, learner.trainable):
            observer.watch(name, block, hooks)
        with observer:
            learner.convention.call(learner.module, batch)
    events = observer.events
    cut = next((place for place, event in enumerate(events) if not event.is_fixed), len(events))
    stages = tuple(event.stage for event in events[cut:])
    has_frozen_weights = any(event.has_weights for event in events[:cut])
    is_steady = own_buffers == tensors_fingerprint(learner.module.buffers(recurse=False))
    is_chain = bool(stages) and isinstance(stages[0], str) and all(map(_is_replayable, stages))
    return stages if has_frozen_weights and is_steady and is_chain else ()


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
    """One call of a block or function."""

    stage: Stage
    is_fixed: bool = False
    """Whether it and all before it trained nothing, drew nothing and changed no buffer."""
    has_weights: bool = False


class _Observer(TorchFunctionMode):
    """Records the blocks that are called, and the functions that are called between them."""

    def __init__(self, learner: Learner) -> None:
        super().__init__()
        self._learner, self._depth, self._rng_state = learner, 0, _rng_state(learner.device)
        self.events: list[_Event] = []

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if not self._depth and func not in QUERIES:
            is_fixed = self._rng_state == _rng_state(self._learner.device)
            self.events.append(_Event((func, tuple(args[1:]), kwargs or {}), is_fixed))
        return result

    def watch(self, name: str, block: nn.Module, hooks: contextlib.ExitStack) -> None:
        buffers, parameters = tensors_fingerprint(block.buffers()), list(block.parameters())

        def enter(*_: Any) -> None:
            self._depth += 1

        def leave(*_: Any) -> None:
            if self._depth == 1:
                is_fixed = (
                    self._learner.trainable.isdisjoint(parameters)
                    and self._rng_state == _rng_state(self._learner.device)
                    and buffers == tensors_fingerprint(block.buffers())
                )
                self.events.append(_Event(name, is_fixed, bool(parameters)))
            self._depth -= 1

        hooks.enter_context(block.register_forward_pre_hook(enter))
        hooks.enter_context(block.register_forward_hook(leave))


def _rng_state(device: torch.device) -> str:
    states = [] if device.type == "cpu" else [torch.get_device_module(device).get_rng_state(device)]
    return tensors_fingerprint([torch.get_rng_state(), *states])


def _is_replayable(stage: Stage) -> bool:
    """Whether the stage can be repeated on another batch, outside the module's forward method."""
    if isinstance(stage, str):
        return True
    function, arguments, options = stage
    is_constant = all(isinstance(x, str | float | int | None) for x in (*arguments, *options.values()))
    return is_constant and (function in LAYERS or name_of(function) in _WITHOUT_BATCH_SIZE)


def _is_exact(learner: Learner, stages: tuple[Stage, ...]) -> bool:
    """Whether the head after the body is the module, in both modes, and the body never varies."""
    module, convention, device = learner.module, learner.convention, learner.device
    head, inputs, rows = _head_of(module, stages), learner.job.data.inputs, learner.few_rows
    trained = [parameter for parameter in learner.used if parameter in learner.trainable]
    if not set(trained) <= set(head.parameters()):
        return False

    def outputs_and_gradients(function: Any, batch: Any) -> list[Tensor]:
        with isolated(0, device):
            outputs = main_output(function(batch), len(rows))
            gradients = torch.autograd.grad(
                outputs, trained, torch.randn_like(outputs), materialize_grads=True
            )
        return [outputs, *gradients]

    def body(features: Features) -> Tensor:
        _replace_stages(module, stages, [_Tap() for _ in stages])
        try:
            return _run_to_tap(module, convention, features, device).detach()
        finally:
            _replace_stages(module, stages, list(head))

    try:
        learner.set_training(False)
        state = python_state(module)
        cached = body(inputs.take(rows))
        # A body that looks at the other rows of a batch would depend on how they are batched.
        alone = body(inputs.take(rows[[0, 0]]))[0].double()
        if len(cached) != len(rows) or (alone - cached[0]).abs().max() > 2e-3 * alone.abs().max():
            return False
        for training in False, True:
            head.train(training)
            learner.set_training(training)
            whole = outputs_and_gradients(learner.run, rows)
            pairs = zip(whole, outputs_and_gradients(head, cached.clone()), strict=True)
            if any((a - b).abs().max() > 1e-4 * a.abs().max() + 1e-7 for a, b in pairs):
                return False
        return cached.dtype == learner.dtype != torch.bfloat16 and python_state(module) == state
    except Exception:  # The stages do not make a chain, or the forward method looks into the head.
        return False


def _build_head(source: ModelSource, offered: dict[str, Any], stages: tuple[Stage, ...], body: str) -> Torch:
    """Build the model again for another fit, and return its head. `body` is the expected fingerprint."""
    head = _split_off_head(model := fresh_model(source, offered), stages)
    if _fingerprint(model.module) != body:
        raise ValueError('the function built a different frozen part this time. Pass engine="framework".')
    return head


def _split_off_head(model: Torch, stages: tuple[Stage, ...]) -> Torch:
    """Take the head out of a private model, which is left as the body."""
    # The optimiser is made for the whole module, since it may pick parameters by name or place.
    loss = as_loss(model.loss)
    if reaches(loss, model.module):
        raise ValueError("the loss reads the module's weights.")
    optimizer = make_optimizer(model, all_parameters(model.module, loss))
    head = _head_of(model.module, stages)
    if parts_kept_in_eval(head) != parts_kept_in_eval(model.module) & set(head.modules()):
        raise ValueError("part of the head is held in evaluation mode by a part outside it.")
    _replace_stages(model.module, stages, [_Tap() for _ in stages])
    left_behind = set(model.module.parameters()) - set(head.parameters())
    for group in optimizer.param_groups:
        kept = [parameter not in left_behind for parameter in group["params"]]
        for key in {"params", "param_names"} & set(group):
            group[key] = list(itertools.compress(group[key], kept))
    for parameter in left_behind:
        optimizer.state.pop(parameter, None)
    return replace(model, module=head, loss=loss, optimizer=optimizer)


def _head_of(module: nn.Module, stages: tuple[Stage, ...]) -> nn.Sequential:
    """The stages as a module, which shares its layers with the given one."""

    def part(stage: Stage) -> nn.Module:
        if isinstance(stage, str):
            return module.get_submodule(stage)
        return nn.Dropout(stage[2]["p"]) if stage[0] is F.dropout else Apply(*stage)

    return nn.Sequential(*map(part, stages))


class Apply(nn.Module):
    """A function with fixed arguments, as a layer."""

    def __init__(
        self, function: Callable[..., Any], arguments: tuple[Any, ...], options: dict[str, Any]
    ) -> None:
        super().__init__()
        self.function, self.arguments, self.options = function, arguments, options

    def forward(self, features: Tensor) -> Tensor:
        return self.function(features, *self.arguments, **self.options)


def _replace_stages(module: nn.Module, stages: tuple[Stage, ...], parts: list[nn.Module]) -> nn.Module:
    for stage, part in zip(stages, parts, strict=True):
        if isinstance(stage, str):
            module.set_submodule(stage, part)
    return module


def _fingerprint(body: nn.Module) -> str:
    modes = [part.training for part in body.modules()]
    return module_fingerprint(body, modes, tensors_fingerprint(tensors_of(body).values()))
