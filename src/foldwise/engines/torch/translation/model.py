"""Translating a module and its training into a `ModelSpec`."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import nn

from foldwise.data.features import as_array
from foldwise.engines.compiled import CompiledEngine
from foldwise.engines.protocol import Engine, Job, Obstacles, Settings, Untranslatable
from foldwise.engines.source import ModelSource
from foldwise.engines.torch.batches import augmented
from foldwise.engines.torch.calls import CallingConvention
from foldwise.engines.torch.environment import CPU, choose_device, isolated
from foldwise.engines.torch.hidden_state import find_hidden_state, find_hook, python_state
from foldwise.engines.torch.identity import attributes_of, describe_training
from foldwise.engines.torch.model import Learner, arguments_for, is_instance
from foldwise.engines.torch.pretrained import check_untrained
from foldwise.engines.torch.translation.layers import Translation, is_known
from foldwise.engines.torch.translation.tracing import trace
from foldwise.engines.torch.translation.training import check_optimizer, translate_training
from foldwise.engines.torch.translation.verification import verify
from foldwise.engines.torch.translation.weights import TranslatedNetwork
from foldwise.errors import InputError
from foldwise.graph import network as net
from foldwise.graph.training import ModelSpec

_CONTAINERS = (nn.Module, nn.Sequential, nn.ModuleList, nn.ModuleDict)


def compiled_engine(source: ModelSource, sample: Job, settings: Settings) -> Engine:
    """The compiled engine for this model, once its translation is verified. Or raise Untranslatable."""
    if settings.device is not None and choose_device(settings.device) != CPU:
        raise Untranslatable(f"it runs on the CPU, and device={settings.device!r}")
    verified: set[Hashable] = set()
    with isolated(sample.fit.seed):
        try:
            learner = Learner(source, sample, settings)
        except InputError as error:
            raise Untranslatable("the module does not run on the CPU") from error
        spec = _translate(learner, settings)
        check_untrained(learner, settings)
        verify(learner, spec, verified)
    engine = CompiledEngine(
        _Translator(source, settings, verified),
        sample,
        type(learner.module).__name__,
        is_instance(source),
        _TensorAugment(settings.augment, learner.convention) if settings.augment else None,
    )
    engine.model_info = replace(engine.model_info, training=describe_training(learner, settings.patience))
    return engine


@dataclass(frozen=True, eq=False)
class _Translator:
    """Translates each fit's model."""

    source: ModelSource
    settings: Settings
    verified: set[Hashable]
    """The outlines of the networks that have been verified."""

    def __call__(self, job: Job) -> ModelSpec:
        settings = self.settings
        try:
            with isolated(job.fit.seed):
                learner = Learner(self.source, job, settings)
                spec = _translate(learner, settings)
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

    def __call__(self, batch: Any, rng: np.random.Generator) -> np.ndarray:
        with isolated(torch.initial_seed()):
            tensors = self.convention.tensors(batch, CPU)
            return as_array(augmented(self.augment, self.convention, tensors, rng))


def _translate(learner: Learner, settings: Settings) -> ModelSpec:
    with Obstacles() as obstacles:
        with obstacles.noted():
            network = _translate_network(learner)
        training = translate_training(learner, settings.patience, settings.shuffle)
    return ModelSpec(network, training)


def _translate_network(learner: Learner) -> TranslatedNetwork:
    _check_plain(learner)
    state, (training, *others) = python_state(learner.module), _traces(learner)
    if name := find_hidden_state(learner.module):
        raise Untranslatable(f"the module's code can reach {name}, which may change between batches")
    if python_state(learner.module) != state:
        raise Untranslatable("the module changes or draws on state outside its tensors")
    expected = [_outline(training.layers), *[_outline(_in_evaluation(training.layers))] * 2]
    if [_outline(other.layers) for other in others] != expected:
        raise Untranslatable("the module's layers depend on its mode or on the size of the batch")
    layers, objective = training.layers, learner.objective
    if not objective.task.is_discrete:
        if training.ends_in_softmax:
            raise Untranslatable("the module ends in a softmax for regression")
    elif objective.ending == "sigmoid" and layers[-1] == net.Activation("sigmoid"):
        layers = layers[:-1]
    elif objective.ending == "sigmoid" or training.ends_in_softmax != ("softmax" in objective.ending):
        raise Untranslatable("the module has layers after its last sigmoid, or an unclear last layer")
    encoding = learner.job.data.inputs.encoding
    if training.channels_first and encoding and len(encoding.slots):
        raise Untranslatable("the module makes channels out of encoded categories")
    shape, offered = training.input_shape, arguments_for(learner.job)
    return TranslatedNetwork(shape, tuple(layers), training.channels_first, offered)


def _check_plain(learner: Learner) -> None:
    """Raise Untranslatable for what a trace would not show."""
    if isinstance(learner.few_inputs, list | dict):
        raise Untranslatable("the module takes several inputs")
    if learner.dtype != torch.float32:
        raise Untranslatable(f"the module has {learner.dtype} weights")
    if holder := find_hook(learner):
        raise Untranslatable(f"{holder} has a hook")
    check_optimizer(learner.optimizer)
    for part in learner.module.modules():
        base = next(kind for kind in type(part).__mro__ if kind.__module__.startswith("torch.nn."))
        if base is not type(part) and base not in _CONTAINERS:
            raise Untranslatable(f"{type(part).__name__} is a subclass of {base.__name__}")
        if "forward" in attributes_of(part):
            raise Untranslatable(f"the forward method of {type(part).__name__} was replaced")
    places = [parameter.untyped_storage().data_ptr() for parameter in learner.used]
    if len(set(places)) < len(places):
        raise Untranslatable("some of the module's weights share memory")


def _traces(learner: Learner) -> list[Translation]:
    """Translations in training mode and then in evaluation mode, each of a full batch and a small one."""
    job, translations = learner.job, []
    full = max(min(learner.batch_size, len(job.fit.train)), 3)
    batch = learner.convention.tensors(job.data.inputs.take(np.resize(job.fit.train, full)), CPU)
    for training in True, False:
        for rows in full, 2:
            steps = trace(learner, batch[:rows].clone(), training, is_known)
            translations.append(Translation(learner, tuple(batch.shape[1:]), steps))
    forms = {(each.input_shape, each.channels_first, each.ends_in_softmax) for each in translations}
    if len(forms) > 1 or len(translations[0].input_shape) > 3:
        raise Untranslatable("the module's input or output depends on its mode or on the size of the batch")
    return translations


def _in_evaluation(layers: Sequence[net.Layer]) -> list[net.Layer]:
    """What the layers of training mode must be in evaluation mode."""
    kept = [layer for layer in layers if not isinstance(layer, net.Dropout)]
    return [replace(layer, frozen=True) if isinstance(layer, net.BatchNorm) else layer for layer in kept]


def _outline(layers: Sequence[net.Layer]) -> list[Any]:
    """All about the layers but the values of their weights."""

    def outline(value: Any) -> Any:
        return vars(value) | {"value": value.value.shape} if isinstance(value, net.Parameter) else value

    return [(type(layer), [outline(value) for value in vars(layer).values()]) for layer in layers]
