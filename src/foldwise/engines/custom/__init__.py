"""Training functions of the user's own. This package is an `engines.frameworks.Framework`."""

from foldwise.engines.custom.checks import check
from foldwise.engines.custom.engine import CustomEngine as own_engine
from foldwise.engines.custom.model import compiled_engine, export, input_spec, predicts, split_frozen

__all__ = ["check", "compiled_engine", "export", "input_spec", "own_engine", "predicts", "split_frozen"]
