"""Keras 3 models, on any backend. This package is an `engines.frameworks.TensorFramework`."""

from foldwise.engines.keras.checks import check
from foldwise.engines.keras.engine import KerasEngine as own_engine
from foldwise.engines.keras.fold_model import export
from foldwise.engines.keras.frozen import split_frozen
from foldwise.engines.keras.identity import parts
from foldwise.engines.keras.losses import predicts
from foldwise.engines.keras.model import input_spec
from foldwise.engines.keras.pretrained import untrained_prediction
from foldwise.engines.keras.translation.model import compiled_engine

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
