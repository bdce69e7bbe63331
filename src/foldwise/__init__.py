"""Cross-validation for neural networks: one call, right by default, with honest error bars."""

import importlib
from typing import TYPE_CHECKING, Any

from foldwise.errors import DivergenceError, FitError, InputError

__version__ = "0.2.0"

if TYPE_CHECKING:
    from foldwise.checks import Finding as Finding
    from foldwise.comparison import Comparison as Comparison
    from foldwise.comparison import compare as compare
    from foldwise.data.backbone import Backbone as Backbone
    from foldwise.data.sources import Part as Part
    from foldwise.data.tables import read_table as read_table
    from foldwise.diagnosing.seeds import variability as variability
    from foldwise.diagnosing.sizes import learning_curve as learning_curve
    from foldwise.loading import load as load
    from foldwise.models.builtin import CNN as CNN
    from foldwise.models.builtin import MLP as MLP
    from foldwise.models.torch import Torch as Torch
    from foldwise.result import Result as Result
    from foldwise.searching.outcome import Search as Search
    from foldwise.searching.running import search as search
    from foldwise.stats import metric as metric
    from foldwise.validation import cross_validate as cross_validate

# Each name is imported on first use, so that `import foldwise` costs nothing.
_HOMES = {
    "Backbone": "data.backbone",
    "CNN": "models.builtin",
    "Comparison": "comparison",
    "Finding": "checks",
    "MLP": "models.builtin",
    "Part": "data.sources",
    "Result": "result",
    "Search": "searching.outcome",
    "Torch": "models.torch",
    "load": "loading",
    "compare": "comparison",
    "cross_validate": "validation",
    "learning_curve": "diagnosing.sizes",
    "metric": "stats",
    "read_table": "data.tables",
    "search": "searching.running",
    "variability": "diagnosing.seeds",
}

__all__ = ["DivergenceError", "FitError", "InputError"]
__all__ += _HOMES


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'foldwise' has no attribute {name!r}")
    return getattr(importlib.import_module(f"foldwise.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
