"""The arguments `score_by` and `threshold`: what they mean for these data and this model, or why nothing."""

from collections.abc import Sequence
from numbers import Real

import numpy as np

from foldwise.api.config import Config
from foldwise.data.dataset import Dataset
from foldwise.data.target import Target
from foldwise.data.task import CLASSIFICATION
from foldwise.engines.protocol import Engine, Prediction
from foldwise.engines.thresholding import ThresholdEngine
from foldwise.errors import InputError, require_choice
from foldwise.execution.run import Metadata
from foldwise.metrics.builtin import BUILT_IN
from foldwise.metrics.definition import Metric
from foldwise.metrics.probes import make_probes
from foldwise.metrics.resolution import choose_metrics
from foldwise.metrics.thresholds import minds_both_errors
from foldwise.splits import Plan

_SUITABLE = "such as f1, balanced_accuracy or mcc"


def check_score_by(metadata: Metadata) -> None:
    """Refuse to score groups that are not there, or that have no one target."""
    require_choice("score_by", metadata.score_by, ("row", "group"))
    if metadata.score_by == "row":
        return
    plan, target = metadata.plan, metadata.plan.target
    if plan.groups is None:
        raise InputError(
            'score_by="group" needs groups, and there are none. Name them with groups (--group).'
        )
    _, first, group = np.unique(plan.groups, return_index=True, return_inverse=True)
    differs = (target.series != target.series[:, first[group]]).any(axis=0).nonzero()[0]
    if target.task.is_discrete and len(differs):
        raise InputError(
            f"The rows of group {metadata.names_of(differs[:1])[0]} disagree on {target.name}, so it has "
            f"no one {target.task.output} to be scored on. Give all the rows of a group the same target, use "
            "finer groups, or leave score_by out."
        )
    # The targets stand in for predictions, so that splits which cannot be scored are refused untrained.
    metadata.scored(metadata.out_of_fold([Prediction(target.values[s.test]) for s in plan.splits], False))


def with_threshold(
    engine: Engine, config: Config, dataset: Dataset, plan: Plan, metrics: Sequence[Metric]
) -> Engine:
    """The engine, deciding as `threshold` asks. A name is first looked for among the run's `metrics`."""
    wanted, target = config.threshold, dataset.target
    if wanted is None:
        return engine
    if not (isinstance(wanted, str) or (isinstance(wanted, Real) and 0 < float(wanted) < 1)):
        raise InputError(
            f"threshold must be a probability between 0 and 1 or a metric's name, not {wanted!r}."
        )
    if not target.task.is_discrete or (target.task.is_exclusive and not target.is_binary):
        raise InputError(
            f"A threshold parts two classes, or a label's yes and no, but the task is {target.describe()}. "
            "Leave threshold out."
        )
    if engine.model_info.confidence != "probabilities":
        raise InputError(
            "threshold needs probabilities, which this model does not give. Use a model that does, for "
            "example inside CalibratedClassifierCV, or leave threshold out."
        )
    rule = _metric_named(wanted, dataset, metrics) if isinstance(wanted, str) else float(wanted)
    deciding = ThresholdEngine(engine, rule, plan, dataset.weights, config.score_by == "group")
    deciding.check(plan)
    return deciding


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
