"""Keras 3 models, on any backend. This offers the functions of `engines.choosing.Framework`."""

from typing import Any

from foldwise.data.preprocessing.preparation import InputSpec
from foldwise.engines.keras.checks import check
from foldwise.engines.keras.engine import KerasEngine as own_engine
from foldwise.engines.keras.fold_model import export
from foldwise.engines.keras.frozen import split_frozen
from foldwise.engines.keras.losses import predicts
from foldwise.engines.keras.translation.model import compiled_engine

__all__ = ["appetite", "check", "compiled_engine", "export", "own_engine", "predicts", "split_frozen"]


def input_spec(model: Any) -> InputSpec:
    return InputSpec("numbers", images="bytes")
