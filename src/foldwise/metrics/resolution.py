"""From what the user asked for to the metrics that will be reported."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from difflib import get_close_matches
from functools import partial
from math import inf
from typing import Any

import numpy as np

from foldwise.data.target import Target
from foldwise.data.task import Predicts, Task
from foldwise.errors import InputError
from foldwise.metrics.builtin import BUILT_IN, NAMED
from foldwise.metrics.custom import Calls, Declaration
from foldwise.metrics.definition import Metric, Needs
from foldwise.metrics.inference import infer_metric, module_of, name_of
from foldwise.metrics.out_of_fold import OutOfFold
from foldwise.metrics.probes import make_probes

MetricLike = str | Metric | Declaration | Callable[..., float]
WantedMetrics = MetricLike | Sequence[MetricLike] | Mapping[str, MetricLike] | None

# Names from other libraries that spelling alone would not lead to the right metric.
_KNOWN_AS = {
    "auc": "roc_auc",
    "auroc": "roc_auc",
    "pr_auc": "average_precision",
    "acc": "accuracy",
    "kappa": "cohen_kappa",
    "qwk": "quadratic_kappa",
    "tpr": "sensitivity",
    "tnr": "specificity",
    "cross_entropy": "log_loss",
    "loss": "log_loss",
    "mean_absolute_error": "mae",
    "mean_squared_error": "neg_mean_squared_error",
    "mse": "neg_mean_squared_error",
    "root_mean_squared_error": "rmse",
}

_NEEDS_OF_METHOD: dict[str, Needs] = {
    "predict": "predictions",
    "predict_proba": "probabilities",
    "decision_function": "decision values",
}

_WRITTEN_FOR: dict[str, Predicts] = {
    "sklearn.metrics._regression": "values",
    "sklearn.metrics._classification": "classes",
    "sklearn.metrics._ranking": "classes",
    "sklearn.metrics.cluster._supervised": "classes",
}


def default_metrics(task: Task, *, has_confidence: bool, is_probability: bool) -> tuple[Metric, ...]:
    """Those of the task's defaults that the model can give."""
    offered = _offered(has_confidence, is_probability)
    return tuple(BUILT_IN[name] for name in task.default_metrics if offered[BUILT_IN[name].needs])


def can_score(metric: Metric, oof: OutOfFold) -> bool:
    """Whether the predictions have what the metric needs."""
    return _offered(oof.confidence is not None, oof.is_probability)[metric.needs]


def choose_metrics(
    wanted: WantedMetrics,
    target: Target,
    *,
    weights: np.ndarray | None,
    has_confidence: bool,
    is_probability: bool,
) -> tuple[Metric, ...]:
    """The metrics in `wanted`, in order, or the defaults for None. Functions are tried on the target."""
    task, offered = target.task, _offered(has_confidence, is_probability)
    if wanted is None:
        return default_metrics(task, has_confidence=has_confidence, is_probability=is_probability)
    known = [_resolve(each, target, name) for name, each in _listed(wanted)]
    weighted = weights is not None and bool(np.ptp(weights))
    chosen = [
        each if isinstance(each, Metric) else infer_metric(each, target, weighted, offered["decision values"])
        for each in known
    ]

    if not chosen:
        raise InputError("No metrics were given. Name at least one, or leave `metrics` out for the defaults.")
    names = [each.name for each in chosen]
    for each in chosen:
        if names.count(each.name) > 1:
            raise InputError(
                f"Two metrics are named {each.name!r}. Drop one, or pass a dict that names them."
            )
        if task.name not in each.tasks:
            raise InputError(f"The metric {each.name!r} does not suit {task}. Choose from {_suitable(task)}.")
        if not offered[each.needs]:
            raise InputError(
                f"The metric {each.name!r} needs {each.needs} for each class, which this model does not "
                "give. Use a model that does, or a metric such as 'accuracy' or 'f1'."
            )
    return tuple(chosen)


def implied_by_metrics(wanted: WantedMetrics) -> Predicts:
    """What the metrics take the targets for. Classes prevail, since an error can be taken of grades too."""
    implied = {_written_for(each) for _, each in _listed(wanted)}
    return "classes" if "classes" in implied else "values" if "values" in implied else None


def _written_for(wanted: object) -> Predicts:
    """What a built-in or one of scikit-learn's is for. The user's own function may be for either."""
    if isinstance(wanted, str):
        wanted = NAMED.get(wanted) or _scorer_named(wanted)
    if isinstance(wanted, Metric):
        return "values" if "regression" in wanted.tasks else "classes"
    if not isinstance(wanted, Declaration) and not callable(wanted):
        return None
    declared = _without_scorer(wanted if isinstance(wanted, Declaration) else Declaration(wanted))
    is_for_relevance = name_of(declared.function) in ("dcg_score", "ndcg_score")
    return None if is_for_relevance else _WRITTEN_FOR.get(module_of(declared.function))


def _listed(wanted: WantedMetrics) -> list[tuple[str | None, object]]:
    """Each metric, after the name that it was given."""
    if isinstance(wanted, Mapping):
        return list(wanted.items())
    if isinstance(wanted, Sequence) and not isinstance(wanted, str):
        return [(None, each) for each in wanted]
    return [(None, wanted)]


def _scorer_named(name: str) -> Declaration | None:
    from sklearn.metrics import get_scorer, get_scorer_names

    return Declaration(get_scorer(name), name, higher_is_better=True) if name in get_scorer_names() else None


def _offered(has_confidence: bool, is_probability: bool) -> dict[Needs, bool]:
    return {
        "predictions": True,
        "confidence": has_confidence,
        "probabilities": has_confidence and is_probability,
        "decision values": has_confidence and not is_probability,
    }


def _resolve(wanted: object, target: Target, name: str | None = None) -> Metric | Declaration:
    if isinstance(wanted, str):
        if wanted == "quadratic_kappa":
            _require_grades(target)
        wanted = _look_up(wanted, target.task)
    elif isinstance(wanted, Metric) and wanted.scale == "plain":
        wanted = _declaration_of(wanted, target)
    elif callable(wanted):
        wanted = Declaration(wanted)
    if not isinstance(wanted, Metric | Declaration):
        raise InputError(f"A metric is a name, a scorer or a function f(y_true, y_pred), not {wanted!r}.")
    named = wanted if name is None else replace(wanted, name=name)
    return named if isinstance(named, Metric) else _without_scorer(named)


def _require_grades(target: Target) -> None:
    """Refuse classes whose only order is the alphabet's."""
    labels = target.labels.tolist()
    are_words = target.task.is_exclusive and len(labels) > 2 and all(isinstance(each, str) for each in labels)
    if are_words and not target.is_ordered and labels == sorted(labels):
        raise InputError(
            f"quadratic_kappa needs the classes in order, but {target.name} holds words. Give numbers, or an "
            "ordered category such as pd.Categorical(y, [...], ordered=True), or use cohen_kappa."
        )


def _declaration_of(metric: Metric, target: Target) -> Declaration:
    """An earlier result's function, to be tried again as its classes may have had another order there."""
    calls = metric.scorer(make_probes(target, weighted=False).realistic[0])
    assert isinstance(calls, Calls)
    declared = Declaration(
        calls.function, metric.name, range=metric.range, needs=metric.needs, sign=calls.sign
    )
    if calls.was_tried:
        return replace(declared, higher_is_better=metric.higher_is_better)
    return replace(
        declared,
        range=None if metric.range == (-inf, inf) else metric.range,
        needs=None if metric.needs == "predictions" else metric.needs,
        presumed_higher=metric.higher_is_better,
    )


def _look_up(name: str, task: Task) -> Metric | Declaration:
    if name in BUILT_IN or (name in NAMED and task.name in NAMED[name].tasks):
        return NAMED[name]
    if scorer := _scorer_named(name):
        return scorer
    from sklearn.metrics import get_scorer_names

    plain = name.lower().removesuffix("_score")
    close = get_close_matches(_KNOWN_AS.get(plain, plain), [*BUILT_IN, *get_scorer_names()], n=1)
    hint = f" Did you mean {close[0]!r}?" if close else ""
    raise InputError(
        f"There is no metric {name!r}.{hint} Choose from {_suitable(task)} or scikit-learn's scorer names, "
        "or pass a function."
    )


def _suitable(task: Task) -> str:
    return ", ".join(name for name, each in BUILT_IN.items() if task.name in each.tasks)


def _without_scorer(declared: Declaration) -> Declaration:
    """If the function came from `make_scorer`, the one inside with its keywords, sign and needs."""
    scorer: Any = declared.function
    if not hasattr(scorer, "_score_func"):
        return declared
    methods = scorer._response_method
    needs = [_NEEDS_OF_METHOD[method] for method in ([methods] if isinstance(methods, str) else methods)]
    is_either = {"probabilities", "decision values"} <= set(needs) and needs[0] != "predictions"
    return replace(
        declared,
        function=partial(scorer._score_func, **scorer._kwargs),
        name=declared.name or "neg_" * (scorer._sign < 0) + name_of(scorer._score_func),
        needs=declared.needs or ("confidence" if is_either else needs[0]),
        sign=scorer._sign,
        presumed_higher=True,
    )
