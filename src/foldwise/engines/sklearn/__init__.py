"""scikit-learn estimators. This package is an `engines.frameworks.Framework`."""

from foldwise.engines.sklearn.checks import check
from foldwise.engines.sklearn.engine import SklearnEngine as own_engine
from foldwise.engines.sklearn.fold_model import export
from foldwise.engines.sklearn.model import input_spec, predicts, split_frozen
from foldwise.engines.sklearn.translation import compiled_engine

__all__ = ["check", "compiled_engine", "export", "input_spec", "own_engine", "predicts", "split_frozen"]
