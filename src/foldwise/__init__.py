"""Cross-validation for neural networks: one call, right by default, with honest error bars."""

import importlib
from typing import TYPE_CHECKING, Any

from foldwise.errors import DivergenceError, FitError, InputError

__version__ = "0.2.0"

if TYPE_CHECKING:
    from foldwise.api.compare import compare as compare
    from foldwise.api.cross_validation import cross_validate as cross_validate
    from foldwise.api.from_predictions import from_predictions as from_predictions
    from foldwise.api.learning_curve import learning_curve as learning_curve
    from foldwise.api.loading import load as load
    from foldwise.api.search import search as search
    from foldwise.api.split import split as split
    from foldwise.api.variability import variability as variability
    from foldwise.checks import Finding as Finding
    from foldwise.data.images.backbone import Backbone as Backbone
    from foldwise.data.raw import Part as Part
    from foldwise.data.tables import read_table as read_table
    from foldwise.metrics.custom import metric as metric
    from foldwise.models.builtin import CNN as CNN
    from foldwise.models.builtin import MLP as MLP
    from foldwise.models.custom import Custom as Custom
    from foldwise.models.lightning import Lightning as Lightning
    from foldwise.models.torch import Torch as Torch
    from foldwise.results.comparison import Comparison as Comparison
    from foldwise.results.folds import Folds as Folds
    from foldwise.results.partial_run import PartialRun as PartialRun
    from foldwise.results.result import Result as Result
    from foldwise.results.search import Search as Search

# Each name is imported on first use, so that `import foldwise` costs nothing.
_HOMES = {
    "Backbone": "data.images.backbone",
    "CNN": "models.builtin",
    "Comparison": "results.comparison",
    "Custom": "models.custom",
    "Finding": "checks",
    "Folds": "results.folds",
    "Lightning": "models.lightning",
    "MLP": "models.builtin",
    "Part": "data.raw",
    "PartialRun": "results.partial_run",
    "Result": "results.result",
    "Search": "results.search",
    "Torch": "models.torch",
    "load": "api.loading",
    "compare": "api.compare",
    "cross_validate": "api.cross_validation",
    "from_predictions": "api.from_predictions",
    "learning_curve": "api.learning_curve",
    "metric": "metrics.custom",
    "read_table": "data.tables",
    "search": "api.search",
    "split": "api.split",
    "variability": "api.variability",
}

__all__ = ["DivergenceError", "FitError", "InputError"]
__all__ += _HOMES


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'foldwise' has no attribute {name!r}")
    return getattr(importlib.import_module(f"foldwise.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
