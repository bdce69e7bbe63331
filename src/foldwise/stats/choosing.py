"""From what the user asked for to the metrics that will be reported."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from difflib import get_close_matches

from foldwise.data.task import Task
from foldwise.errors import InputError
from foldwise.stats.built_in import BUILT_IN, DEFAULTS
from foldwise.stats.custom import metric
from foldwise.stats.definition import Metric

MetricLike = str | Metric | Callable[..., float]
WantedMetrics = MetricLike | Sequence[MetricLike] | Mapping[str, MetricLike] | None

# Names from other libraries that spelling alone would not lead to the right metric.
_KNOWN_AS = {
    "auc": "roc_auc",
    "auroc": "roc_auc",
    "pr_auc": "average_precision",
    "acc": "accuracy",
    "cross_entropy": "log_loss",
    "loss": "log_loss",
    "matthews_corrcoef": "mcc",
    "mean_absolute_error": "mae",
    "mean_squared_error": "rmse",
    "root_mean_squared_error": "rmse",
}


def choose_metrics(
    wanted: WantedMetrics, task: Task, *, has_confidence: bool, is_probability: bool
) -> tuple[Metric, ...]:
    """The metrics in `wanted`, in order; for None, the task's defaults that the model can give."""
    offered = {
        "predictions": True,
        "confidence": has_confidence,
        "probabilities": has_confidence and is_probability,
    }
    if wanted is None:
        return tuple(BUILT_IN[name] for name in DEFAULTS[task] if offered[BUILT_IN[name].needs])
    if isinstance(wanted, Mapping):
        chosen = [_resolve(each, task, name) for name, each in wanted.items()]
    elif isinstance(wanted, Sequence) and not isinstance(wanted, str):
        chosen = [_resolve(each, task) for each in wanted]
    else:
        chosen = [_resolve(wanted, task)]

    if not chosen:
        raise InputError("No metrics were given. Name at least one, or leave `metrics` out for the defaults.")
    names = [each.name for each in chosen]
    for each in chosen:
        if names.count(each.name) > 1:
            raise InputError(
                f"Two metrics are named {each.name!r}. Drop one, or pass a dict that names them."
            )
        if task not in each.tasks:
            raise InputError(f"The metric {each.name!r} does not suit {task}. Choose from {_suitable(task)}.")
        if not offered[each.needs]:
            raise InputError(
                f"The metric {each.name!r} needs {each.needs} for each class, which this model does not "
                "give. Use a model that predicts probabilities, or a metric such as 'accuracy' or 'f1'."
            )
    return tuple(chosen)


def _resolve(wanted: object, task: Task, name: str | None = None) -> Metric:
    if isinstance(wanted, str):
        wanted = _look_up(wanted, task)
    if isinstance(wanted, Metric):
        return wanted if name is None else replace(wanted, name=name)
    if callable(wanted):
        return metric(wanted, name=name)
    raise InputError(f"A metric is a name or a function f(y_true, y_pred), not {wanted!r}.")


def _look_up(name: str, task: Task) -> Metric:
    if name in BUILT_IN:
        return BUILT_IN[name]
    plain = name.lower().removeprefix("neg_").removesuffix("_macro").removesuffix("_score")
    close = get_close_matches(_KNOWN_AS.get(plain, plain), BUILT_IN, n=1)
    hint = f" Did you mean {close[0]!r}?" if close else ""
    raise InputError(f"There is no metric {name!r}.{hint} Choose from {_suitable(task)}, or pass a function.")


def _suitable(task: Task) -> str:
    return ", ".join(name for name, each in BUILT_IN.items() if task in each.tasks)
