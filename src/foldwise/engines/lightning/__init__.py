"""LightningModules, from either package of Lightning. This package is an `engines.frameworks.Framework`."""

from foldwise.engines.custom.model import compiled_engine, predicts, split_frozen
from foldwise.engines.lightning.checks import check
from foldwise.engines.lightning.engine import LightningEngine as own_engine
from foldwise.engines.torch.fold_model import export_module as export
from foldwise.engines.torch.model import input_spec

__all__ = ["check", "compiled_engine", "export", "input_spec", "own_engine", "predicts", "split_frozen"]
