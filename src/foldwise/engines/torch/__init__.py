"""PyTorch modules. This package is an `engines.frameworks.TensorFramework`."""

from foldwise.engines.torch.checks import check
from foldwise.engines.torch.engine import TorchEngine as own_engine
from foldwise.engines.torch.fold_model import export
from foldwise.engines.torch.frozen import split_frozen
from foldwise.engines.torch.identity import parts, untrained_prediction
from foldwise.engines.torch.model import input_spec, predicts
from foldwise.engines.torch.translation.model import compiled_engine

__all__ = [
    "check",
    "compiled_engine",
    "export",
    "input_spec",
    "own_engine",
    "parts",
    "predicts",
    "split_frozen",
    "untrained_prediction",
]
