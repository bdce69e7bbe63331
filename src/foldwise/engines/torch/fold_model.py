"""Giving a fit's weights back as a torch module."""

from typing import Any

from torch import nn

from foldwise.engines.frozen import BodyAndHead
from foldwise.engines.source import ModelSource
from foldwise.engines.torch.copying import private_copy
from foldwise.engines.torch.environment import CPU, isolated
from foldwise.engines.torch.model import build_model
from foldwise.engines.torch.predictor import TorchPredictor
from foldwise.engines.torch.translation.weights import load_weights
from foldwise.models.torch import Torch


def export_module(model: Any, trained: Any) -> nn.Module:
    """A copy of the module that a predictor holds."""
    return private_copy(Torch(trained.module)).module


def export(model: Any, trained: Any) -> nn.Module:
    """A copy of the user's module with a fit's weights, on the CPU and in evaluation mode."""
    if isinstance(trained, BodyAndHead):
        body: Any = trained.body
        return body.joined_with(export(body.head, trained.head)).eval()
    if isinstance(trained, TorchPredictor):
        return export_module(model, trained)
    with isolated(trained.network.seed):
        module = private_copy(build_model(ModelSource(model), trained.network.offered)).module.to(CPU)
    load_weights(module, trained.network)
    return module.eval()
