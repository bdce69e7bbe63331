"""Translating a module and its training into a `ModelSpec`."""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch.nn.utils.weight_norm import WeightNorm

from foldwise.data.features import as_array, map_parts
from foldwise.engines.compiled import CompiledEngine
from foldwise.engines.compiled.engine import leave_to_gpu_if_large
from foldwise.engines.compiled.pretrained import refuse_trained_network
from foldwise.engines.fallback import FallbackEngine
from foldwise.engines.protocol import Engine, Job, Obstacles, Settings, Trained, Untranslatable, Watcher
from foldwise.engines.source import ModelSource
from foldwise.engines.torch.batches import augmented
from foldwise.engines.torch.calls import CallingConvention
from foldwise.engines.torch.engine import TorchEngine
from foldwise.engines.torch.environment import CPU, choose_device, isolated
from foldwise.engines.torch.hidden_state import (
    drop_unread_attributes,
    find_hidden_state,
    find_hook,
    plain_tensors_of,
)
from foldwise.engines.torch.identity import attributes_of, describe_training
from foldwise.engines.torch.model import Learner, is_instance
from foldwise.engines.torch.translation.losses import LossTranslator
from foldwise.engines.torch.translation.network import NetworkTranslator
from foldwise.engines.torch.translation.training import translate_training, up_to_the_loss
from foldwise.engines.torch.translation.verification import verify
from foldwise.errors import InputError
from foldwise.graph.training import ModelSpec


def compiled_engine(source: ModelSource, sample: Job, settings: Settings) -> Engine:
    """The compiled engine for this model, once its translation is verified. Or raise Untranslatable."""
    if settings.device is not None and choose_device(settings.device) != CPU:
        raise Untranslatable(f"it runs on the CPU, and device={settings.device!r}")
    translator = _Translator(source, settings)
    with isolated(sample.fit.seed):
        try:
            learner = Learner(source, sample, settings)
        except InputError as error:
            raise Untranslatable("the module does not run on the CPU") from error
        spec = translator.translate(learner)
        if choose_device(settings.device) != CPU:
            leave_to_gpu_if_large(spec, settings)
        if not settings.pretrained:
            refuse_trained_network(spec, sample)
        verify(learner, spec, translator.verified)
    engine = CompiledEngine(
        translator,
        sample,
        type(learner.module).__name__,
        is_instance(source),
        _TensorAugment(settings.augment, learner.convention) if settings.augment else None,
        spec,
    )
    engine.model_info = replace(engine.model_info, training=describe_training(learner, settings.patience))
    return FallbackEngine(engine, translator.in_torch, settings)


@dataclass(frozen=True, eq=False)
class _Translator:
    """Translates each fit's model."""

    source: ModelSource
    settings: Settings
    translate_network: NetworkTranslator = field(default_factory=NetworkTranslator)
    translate_loss: LossTranslator = field(default_factory=LossTranslator)
    verified: set[Hashable] = field(default_factory=set)
    """The outlines of the networks that have been verified."""

    def __call__(self, job: Job) -> ModelSpec:
        settings = self.settings
        try:
            with isolated(job.fit.seed):
                learner = Learner(self.source, job, settings)
                spec = self.translate(learner)
                verify(learner, spec, self.verified)
                return spec
        except InputError as error:
            raise ValueError(str(error)) from error

    def translate(self, learner: Learner) -> ModelSpec:
        with Obstacles() as obstacles:
            obstacles.add(*_unseen_effects(learner))
            with obstacles.noted():
                network = up_to_the_loss(self.translate_network(learner), learner.objective)
            training = translate_training(learner, self.settings, self.translate_loss)
        return ModelSpec(network, training)

    def in_torch(self, job: Job, watcher: Watcher) -> Trained:
        return next(TorchEngine(self.source, job, self.settings).train([job], watcher))


@dataclass(frozen=True, eq=False)
class _TensorAugment:
    """The user's `augment`, which takes tensors, as a function of arrays."""

    augment: Callable[..., Any]
    convention: CallingConvention

    def __call__(self, batch: Any, rng: np.random.Generator) -> Any:
        with isolated(torch.initial_seed()):
            tensors = self.convention.tensors(batch, CPU)
            return map_parts(as_array, augmented(self.augment, self.convention, tensors, rng))


def _unseen_effects(learner: Learner) -> Iterator[str]:
    """What a trace would not show."""
    if learner.dtype != torch.float32:
        yield f"the module has {learner.dtype} weights"
    if holder := find_hook(learner, harmless=(WeightNorm,)):  # A trace shows all that this one does.
        yield f"{holder} has a hook"
    for part in learner.module.modules():
        if "forward" in attributes_of(part):
            yield f"the forward method of {type(part).__name__} was replaced"
    unread = drop_unread_attributes(learner.module)
    if name := find_hidden_state(learner.module, plain_tensors_of(learner.module).values(), unread):
        yield f"the module's code can reach {name}, which may change between batches"
    places = [parameter.untyped_storage().data_ptr() for parameter in learner.used]
    if len(set(places)) < len(places):
        yield "some of the module's weights share memory"
