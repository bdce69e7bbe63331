"""scikit-learn estimators: their own engine, and the translation of their dense networks."""

from typing import Any

from sklearn import get_config
from sklearn.base import is_classifier, is_regressor
from sklearn.compose import ColumnTransformer
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags

from foldwise.data.features import parts_of
from foldwise.data.preparation import Appetite
from foldwise.data.task import Predicts
from foldwise.data.transforming import takes_sparse
from foldwise.engines.choosing import ModelSource
from foldwise.engines.protocol import Engine, Job, Settings
from foldwise.engines.sklearn.engine import SklearnEngine, groups_argument, weight_argument
from foldwise.engines.sklearn.parts import all_parts, has_base
from foldwise.engines.sklearn.pretrained import (
    refuse_fitted_parts,
    refuse_shared_networks,
    refuse_trained_networks,
)
from foldwise.engines.sklearn.translated import compiled_engine, export
from foldwise.errors import InputError

__all__ = ["appetite", "check", "compiled_engine", "export", "own_engine", "predicts", "split_frozen"]

_SEMI_SUPERVISED = "sklearn.BaseLabelPropagation", "sklearn.SelfTrainingClassifier"


def appetite(model: Any) -> Appetite:
    if any(isinstance(part, Pipeline | ColumnTransformer) for part in all_parts(model)):
        return Appetite("raw", accepts_sparse=takes_sparse(model))
    return Appetite(
        "numbers", accepts_nan=get_tags(model).input_tags.allow_nan, accepts_sparse=takes_sparse(model)
    )


def predicts(model: Any) -> Predicts:
    return "classes" if is_classifier(model) else "values" if is_regressor(model) else None


def check(source: ModelSource, sample: Job, settings: Settings) -> None:
    model, target = source.example, sample.data.target
    name = type(model).__name__
    defaults = Settings()
    for argument in "epochs", "batch_size", "patience", "shuffle", "augment", "callbacks":
        if getattr(settings, argument) != getattr(defaults, argument):
            raise InputError(f"{argument} does not apply to {name}, which keeps its own settings.")
    if settings.device not in (None, "cpu"):
        raise InputError(f"device={settings.device!r} does not apply to {name}, which runs on the CPU.")
    if predicts(model) != ("values" if target.task == "regression" else "classes"):
        needed = "regressor" if target.task == "regression" else "classifier"
        raise InputError(f"The task is {target.describe()}, and {name} is not a {needed}.")
    is_semi_supervised = any(has_base(part, *_SEMI_SUPERVISED) for part in all_parts(model))
    if is_semi_supervised and -1 in target.labels.tolist():
        raise InputError(
            f"{name} takes the label -1 to mean unlabelled, but it would be scored as a class. "
            "Leave those rows out or, if -1 is a class, give it another label."
        )
    if groups_argument(model) and (sample.fit.plan is None or sample.fit.plan.groups is None):
        raise InputError(f"The splitter inside {name} needs groups. Pass groups, or give it another cv.")
    if len(parts_of(sample.data.inputs.source.features)) > 1:
        raise InputError(f"{name} takes one input. Join the arrays side by side.")
    if sample.data.weights is not None and weight_argument(model) is None:
        is_routing = get_config()["enable_metadata_routing"]
        remedy = ", or ask for them with set_fit_request(sample_weight=True)" if is_routing else ""
        raise InputError(
            f"{name} cannot be trained with sample_weight or class_weight. Leave them out{remedy}."
        )
    refuse_shared_networks(model)
    if not settings.pretrained:
        refuse_fitted_parts(model)
        refuse_trained_networks(model, sample)


def split_frozen(source: ModelSource, sample: Job, settings: Settings) -> None:
    return None


def own_engine(source: ModelSource, sample: Job, settings: Settings) -> Engine:
    return SklearnEngine(source, sample)
