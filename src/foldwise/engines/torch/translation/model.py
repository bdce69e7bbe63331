"""Translating a module and its training into a `ModelSpec`."""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch.nn.utils.weight_norm import WeightNorm

from foldwise.data.features import as_array, map_parts
from foldwise.engines.compiled import CompiledEngine
from foldwise.engines.compiled.engine import leave_to_gpu_if_large
from foldwise.engines.compiled.pretrained import refuse_trained_network
from foldwise.engines.protocol import Engine, Job, Obstacles, Settings, Untranslatable
from foldwise.engines.source import ModelSource
from foldwise.engines.torch.batches import augmented
from foldwise.engines.torch.calls import CallingConvention
from foldwise.engines.torch.environment import CPU, choose_device, isolated
from foldwise.engines.torch.hidden_state import find_hidden_state, find_hook, plain_tensors_of
from foldwise.engines.torch.identity import attributes_of, describe_training
from foldwise.engines.torch.model import Learner, is_instance
from foldwise.engines.torch.translation.network import NetworkTranslator
from foldwise.engines.torch.translation.training import translate_training, up_to_the_loss
from foldwise.engines.torch.translation.verification import verify
from foldwise.errors import InputError
from foldwise.graph.training import ModelSpec


def compiled_engine(source: ModelSource, sample: Job, settings: Settings) -> Engine:
    """The compiled engine for this model, once its translation is verified. Or raise Untranslatable."""
    if settings.device is not None and choose_device(settings.device) != CPU:
        raise Untranslatable(f"it runs on the CPU, and device={settings.device!r}")
    verified, translate_network = set[Hashable](), NetworkTranslator()
    with isolated(sample.fit.seed):
        try:
            learner = Learner(source, sample, settings)
        except InputError as error:
            raise Untranslatable("the module does not run on the CPU") from error
        spec = _translate(learner, settings, translate_network)
        if choose_device(settings.device) != CPU:
            leave_to_gpu_if_large(spec, settings)
        if not settings.pretrained:
            refuse_trained_network(spec, sample)
        verify(learner, spec, verified)
    engine = CompiledEngine(
        _Translator(source, settings, translate_network, verified),
        sample,
        type(learner.module).__name__,
        is_instance(source),
        _TensorAugment(settings.augment, learner.convention) if settings.augment else None,
        spec,
    )
    engine.model_info = replace(engine.model_info, training=describe_training(learner, settings.patience))
    return engine


@dataclass(frozen=True, eq=False)
class _Translator:
    """Translates each fit's model."""

    source: ModelSource
    settings: Settings
    translate_network: NetworkTranslator
    verified: set[Hashable]
    """The outlines of the networks that have been verified."""

    def __call__(self, job: Job) -> ModelSpec:
        settings = self.settings
        try:
            with isolated(job.fit.seed):
                learner = Learner(self.source, job, settings)
                spec = _translate(learner, settings, self.translate_network)
                verify(learner, spec, self.verified)
                return spec
        except Untranslatable as obstacle:
            raise ValueError(
                f"the compiled engine took the first fit's model but not this one, because {obstacle}. "
                'Pass engine="framework".'
            ) from None
        except InputError as error:
            raise ValueError(str(error)) from error


@dataclass(frozen=True, eq=False)
class _TensorAugment:
    """The user's `augment`, which takes tensors, as a function of arrays."""

    augment: Callable[..., Any]
    convention: CallingConvention

    def __call__(self, batch: Any, rng: np.random.Generator) -> Any:
        with isolated(torch.initial_seed()):
            tensors = self.convention.tensors(batch, CPU)
            return map_parts(as_array, augmented(self.augment, self.convention, tensors, rng))


def _translate(learner: Learner, settings: Settings, translate_network: NetworkTranslator) -> ModelSpec:
    with Obstacles() as obstacles:
        obstacles.add(*_unseen_effects(learner))
        with obstacles.noted():
            network = up_to_the_loss(translate_network(learner), learner.objective)
        training = translate_training(learner, settings.patience, settings.shuffle)
    return ModelSpec(network, training)


def _unseen_effects(learner: Learner) -> Iterator[str]:
    """What a trace would not show."""
    if learner.dtype != torch.float32:
        yield f"the module has {learner.dtype} weights"
    if holder := find_hook(learner, harmless=(WeightNorm,)):  # A trace shows all that this one does.
        yield f"{holder} has a hook"
    for part in learner.module.modules():
        if "forward" in attributes_of(part):
            yield f"the forward method of {type(part).__name__} was replaced"
    if name := find_hidden_state(learner.module, harmless=plain_tensors_of(learner.module).values()):
        yield f"the module's code can reach {name}, which may change between batches"
    places = [parameter.untyped_storage().data_ptr() for parameter in learner.used]
    if len(set(places)) < len(places):
        yield "some of the module's weights share memory"
