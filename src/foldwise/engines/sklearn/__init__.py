"""scikit-learn estimators: their own engine, and the translation of their dense networks."""

from typing import Any

from sklearn.compose import ColumnTransformer
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags

from foldwise.data.preprocessing.preparation import InputSpec
from foldwise.data.preprocessing.transformers import takes_sparse
from foldwise.engines.protocol import Engine, Job, Settings
from foldwise.engines.sklearn.checks import check
from foldwise.engines.sklearn.engine import SklearnEngine
from foldwise.engines.sklearn.fold_model import export
from foldwise.engines.sklearn.model import all_parts, predicts
from foldwise.engines.sklearn.translation import compiled_engine
from foldwise.engines.source import ModelSource

__all__ = ["appetite", "check", "compiled_engine", "export", "own_engine", "predicts", "split_frozen"]


def input_spec(model: Any) -> InputSpec:
    if any(isinstance(part, Pipeline | ColumnTransformer) for part in all_parts(model)):
        return InputSpec("raw", accepts_sparse=takes_sparse(model))
    return InputSpec(
        "numbers", accepts_nan=get_tags(model).input_tags.allow_nan, accepts_sparse=takes_sparse(model)
    )


def split_frozen(source: ModelSource, sample: Job, settings: Settings) -> None:
    return None


def own_engine(source: ModelSource, sample: Job, settings: Settings) -> Engine:
    return SklearnEngine(source, sample)
