"""The argument `threshold`: what it means for these data and this model, or why nothing."""

from collections.abc import Sequence
from numbers import Real

import numpy as np

from foldwise.api.config import Config
from foldwise.data.dataset import Dataset
from foldwise.data.target import Target
from foldwise.data.task import CLASSIFICATION
from foldwise.engines.protocol import Engine
from foldwise.engines.thresholding import ThresholdEngine
from foldwise.errors import InputError
from foldwise.metrics.builtin import BUILT_IN
from foldwise.metrics.definition import Metric
from foldwise.metrics.probes import make_probes
from foldwise.metrics.resolution import choose_metrics
from foldwise.metrics.thresholds import minds_both_errors
from foldwise.splits import Plan

_SUITABLE = "such as f1, balanced_accuracy or mcc"


def with_threshold(
    engine: Engine, config: Config, dataset: Dataset, plan: Plan, metrics: Sequence[Metric]
) -> Engine:
    """The engine, deciding as `threshold` asks. A name is first looked for among the run's `metrics`."""
    wanted, target = config.threshold, dataset.target
    if wanted is None:
        return engine
    check_threshold(wanted, target, engine.model_info.confidence == "probabilities")
    rule = _metric_named(wanted, dataset, metrics) if isinstance(wanted, str) else float(wanted)
    deciding = ThresholdEngine(engine, rule, plan, dataset.weights, config.score_by == "group")
    deciding.check(plan)
    return deciding


def check_threshold(wanted: object, target: Target, has_probabilities: bool) -> None:
    """Refuse what is no threshold, and a target or model that none applies to."""
    if not (isinstance(wanted, str) or (isinstance(wanted, Real) and 0 < float(wanted) < 1)):
        raise InputError(
            f"threshold must be a probability between 0 and 1 or a metric's name, not {wanted!r}."
        )
    if not target.task.is_discrete or (target.task.is_exclusive and not target.is_binary):
        raise InputError(
            f"A threshold parts two classes, or a label's yes and no, but the task is {target.describe()}. "
            "Leave threshold out."
        )
    if not has_probabilities:
        raise InputError(
            "threshold needs probabilities, which this model does not give. Use a model that does, for "
            "example inside CalibratedClassifierCV, or leave threshold out."
        )


def _metric_named(name: str, dataset: Dataset, metrics: Sequence[Metric]) -> Metric:
    target, metric = dataset.target, next((each for each in metrics if each.name == name), None)
    if not target.task.is_exclusive:
        if name not in BUILT_IN or metric not in (None, BUILT_IN[name]):
            raise InputError(
                f"Each label gets its own threshold, by a built-in metric of two classes, {_SUITABLE}. "
                f"{name!r} is not one."
            )
        target = Target(CLASSIFICATION, np.arange(2), np.arange(2), target.name)
    if metric is None:
        (metric,) = choose_metrics(
            name, target, weights=dataset.weights, has_confidence=True, is_probability=True
        )
    if metric.needs != "predictions":
        raise InputError(f"No threshold changes {name}, so it cannot choose one. Name a metric {_SUITABLE}.")
    if not minds_both_errors(metric, make_probes(target, weighted=False).realistic[0]):
        raise InputError(
            f"{name} counts only one kind of error, so its best threshold would call nearly every row the "
            f"same. Name a metric that weighs misses against false alarms, {_SUITABLE}."
        )
    return metric
