"""Keras's metrics in NumPy, for callbacks to monitor and log on the compiled engine."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np

from foldwise.engines.keras import internals
from foldwise.engines.keras.graph import is_stock, overridden
from foldwise.engines.keras.losses import Contract
from foldwise.engines.outputs import Ending
from foldwise.engines.protocol import Untranslatable


@dataclass(frozen=True)
class Metric:
    """One of Keras's metrics as a `Measure`."""

    name: str
    """The key in `_FORMULAS`."""
    options: tuple[tuple[str, Any], ...]
    weighted: bool
    activation: Ending
    """What the model ends in and the network does not."""

    def __call__(self, outputs: np.ndarray, targets: np.ndarray, weights: np.ndarray | None) -> float:
        with np.errstate(all="ignore"):
            if self.activation == "sigmoid":
                outputs = _sigmoid(outputs)
            elif self.activation == "softmax":
                outputs = np.exp(outputs - outputs.max(axis=1, keepdims=True))
                outputs /= outputs.sum(axis=1, keepdims=True)
            if targets.shape != outputs.shape:
                targets = (targets == np.arange(outputs.shape[1])).astype(np.float32)
            weights = (
                weights.astype(float) if self.weighted and weights is not None else np.ones(len(outputs))
            )
            return float(_FORMULAS[self.name][0](targets, outputs, weights[:, None], **dict(self.options)))


def compiled_metrics(model: Any, contract: Contract) -> dict[str, tuple[Any, bool]]:
    """The model's metrics by the names that its logs give them, each with whether it is weighted."""
    plain, weighted = (keras.tree.flatten(given or []) for given in internals.compiled_metrics(model))
    outputs = np.zeros((2, *contract.shape), np.float32)
    container = internals.CompileMetrics(plain, weighted)
    try:
        container.build(np.zeros(2, np.int32) if contract.as_codes else outputs, outputs)
    except (ValueError, TypeError) as error:
        raise Untranslatable(f"Keras cannot make its metrics ({error})") from error
    named: dict[str, tuple[Any, bool]] = {}
    for place, metric in enumerate(container.metrics):
        is_weighted = place >= len(plain)
        name = f"weighted_{metric.name}" if is_weighted and metric.name in named else metric.name
        if name in named:
            raise Untranslatable(f"two of its metrics are named {name!r}")
        named[name] = metric, is_weighted
    return named


def translate_metric(metric: Any, weighted: bool, contract: Contract, activation: Ending) -> Metric:
    """The metric, or raise Untranslatable."""
    function, options = internals.wrapped_function(metric) or (type(metric), None)
    name = getattr(function, "__name__", "")
    is_known = name in _FORMULAS and is_stock(metric) and is_stock(function) and not overridden(metric)
    # TensorFlow's cross-entropies look behind the last activation, whichever that is.
    is_known &= not (name.endswith("crossentropy") and keras.backend.backend() == "tensorflow")
    if not is_known or name.startswith("sparse_") != contract.as_codes or metric.dtype != "float32":
        raise Untranslatable(f"a callback reads the metric {metric.name!r}, which only Keras can compute")
    options = metric.get_config() if options is None else options
    _, understood = _FORMULAS[name]
    for option, value in options.items():
        is_open = understood.get(option) is _ANY or option in ("name", "dtype")
        if not (value in understood.get(option, (None, False)) if not is_open else np.ndim(value) == 0):
            raise Untranslatable(f"a callback reads the metric {metric.name!r}, which sets {option}")
    chosen = tuple((option, value) for option, value in options.items() if option in understood)
    return Metric(name, chosen, weighted, activation)


# Each formula takes targets y and outputs p, both (rows, outputs), a column of weights w, and its options.


def _sigmoid(logits: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-logits))


def _ratio(above: Any, below: Any) -> Any:
    return np.where(below == 0, 0.0, np.divide(above, below))


def _mean(values: np.ndarray, w: np.ndarray) -> Any:
    return _ratio(values.reshape(len(w), -1).mean(axis=1) @ w[:, 0], w.sum())


def _top_k(y: np.ndarray, p: np.ndarray, w: np.ndarray, k: int = 5) -> Any:
    return _mean((p > np.take_along_axis(p, y.argmax(axis=1)[:, None], 1)).sum(axis=1) < k, w)


def _crossentropy(y: np.ndarray, p: np.ndarray, w: np.ndarray, from_logits: bool = False, **_: Any) -> Any:
    p = np.exp(p - p.max(axis=1, keepdims=True)) if from_logits else p
    return _mean(-(y * np.log(_held(p / p.sum(axis=1, keepdims=True), from_logits))).sum(axis=1), w)


def _binary_crossentropy(
    y: np.ndarray, p: np.ndarray, w: np.ndarray, from_logits: bool = False, **_: Any
) -> Any:
    if from_logits:
        return _mean(np.logaddexp(0, p) - y * p, w)
    return _mean(-y * np.log(_held(p)) - (1 - y) * np.log(1 - _held(p)), w)


def _held(p: np.ndarray, from_logits: bool = False) -> np.ndarray:
    return np.maximum(p, 1e-38) if from_logits else p.clip(keras.config.epsilon(), 1 - keras.config.epsilon())


def _r2(y: np.ndarray, p: np.ndarray, w: np.ndarray, **_: Any) -> Any:
    spread = (w * (y - np.average(y, 0, w[:, 0])) ** 2).sum(axis=0)
    return np.where(spread > 0, 1 - (w * (y - p) ** 2).sum(axis=0) / spread, 0).mean()


def _from_counts(figure: Callable[..., Any]) -> Callable[..., Any]:
    """The formula for a function of the true and false positives, and of the false and true negatives."""

    def formula(y: Any, p: Any, w: Any, thresholds: float | None = None, class_id: int | None = None) -> Any:
        columns = slice(None) if class_id is None else [class_id]
        real, said = y[:, columns] != 0, p[:, columns] > (0.5 if thresholds is None else thresholds)
        return figure(*((w * (a & b)).sum() for a in (said, ~said) for b in (real, ~real)))

    return formula


def _f1(y: np.ndarray, p: np.ndarray, w: np.ndarray, average: str, threshold: float | None) -> Any:
    said = p > threshold if threshold is not None else (p >= p.max(axis=1, keepdims=True)) & (abs(p) > 1e-9)
    hits, claims, support = ((w * x).sum(None if average == "micro" else 0) for x in (y * said, said, y))
    scores = _ratio(2 * hits, claims + support)
    return _ratio(scores @ support, support.sum()) if average == "weighted" else scores.mean()


def _auc(
    y: Any, p: Any, w: Any, num_thresholds: int, curve: str, multi_label: bool, from_logits: bool, **_: Any
) -> Any:
    """The area as Keras takes it: from the counts above evenly spaced thresholds."""
    p = np.nan_to_num(_sigmoid(p) if from_logits else p).clip(0, 1)
    buckets = np.maximum(np.ceil(p * np.float32(num_thresholds - 1)) - 1, 0).astype(int)
    labels = p.shape[1] if multi_label else 1
    places = (buckets * labels + np.arange(labels)).ravel()
    hits, alarms = (
        np.bincount(places, (w * side).ravel(), num_thresholds * labels)
        .reshape(-1, labels)[::-1]
        .cumsum(0)[::-1]
        for side in (y != 0, y == 0)
    )
    if curve == "ROC":
        return -np.trapezoid(_ratio(hits, hits[0]), _ratio(alarms, alarms[0]), axis=0).mean()
    # Between thresholds the hits, not the precision, are taken to grow evenly with the claims.
    claims, gained = hits + alarms, -np.diff(hits, axis=0)
    slope = _ratio(gained, -np.diff(claims, axis=0))
    growth = np.log(np.where(claims[1:] > 0, claims[:-1] / claims[1:], 1))
    return _ratio((slope * (gained + (hits[1:] - slope * claims[1:]) * growth)).sum(axis=0), hits[0]).mean()


def _accuracy(y: np.ndarray, p: np.ndarray, w: np.ndarray) -> Any:
    return _mean(y.argmax(axis=1) == p.argmax(axis=1), w)


_ANY: Any = object()
_LOGITS = {"from_logits": _ANY, "label_smoothing": (0,), "axis": (-1,)}
_THRESHOLDED = {"thresholds": _ANY, "class_id": _ANY}
_AUC = dict.fromkeys(("num_thresholds", "multi_label", "num_labels", "from_logits"), _ANY)
# By the name of Keras's function or class: the formula, and the values that it takes for each option.
_FORMULAS: dict[str, tuple[Callable[..., Any], dict[str, Any]]] = {
    "binary_accuracy": (lambda y, p, w, threshold=0.5: _mean((p > threshold) == y, w), {"threshold": _ANY}),
    "categorical_accuracy": (_accuracy, {}),
    "sparse_categorical_accuracy": (_accuracy, {}),
    "top_k_categorical_accuracy": (_top_k, {"k": _ANY}),
    "sparse_top_k_categorical_accuracy": (_top_k, {"k": _ANY}),
    "binary_crossentropy": (_binary_crossentropy, _LOGITS),
    "categorical_crossentropy": (_crossentropy, _LOGITS),
    "sparse_categorical_crossentropy": (_crossentropy, _LOGITS),
    "mean_squared_error": (lambda y, p, w: _mean((y - p) ** 2, w), {}),
    "mean_absolute_error": (lambda y, p, w: _mean(abs(y - p), w), {}),
    "mean_absolute_percentage_error": (
        lambda y, p, w: 100 * _mean(abs(y - p) / np.maximum(abs(y), keras.config.epsilon()), w),
        {},
    ),
    "RootMeanSquaredError": (lambda y, p, w: np.sqrt(_mean((y - p) ** 2, w)), {}),
    "R2Score": (_r2, {"class_aggregation": ("uniform_average",), "num_regressors": (0,)}),
    "Precision": (_from_counts(lambda tp, fp, fn, tn: _ratio(tp, tp + fp)), _THRESHOLDED),
    "Recall": (_from_counts(lambda tp, fp, fn, tn: _ratio(tp, tp + fn)), _THRESHOLDED),
    "TruePositives": (_from_counts(lambda tp, fp, fn, tn: tp), _THRESHOLDED),
    "FalsePositives": (_from_counts(lambda tp, fp, fn, tn: fp), _THRESHOLDED),
    "FalseNegatives": (_from_counts(lambda tp, fp, fn, tn: fn), _THRESHOLDED),
    "TrueNegatives": (_from_counts(lambda tp, fp, fn, tn: tn), _THRESHOLDED),
    "F1Score": (_f1, {"average": ("micro", "macro", "weighted"), "threshold": _ANY}),
    "AUC": (_auc, _AUC | {"curve": ("ROC", "PR"), "summation_method": ("interpolation",)}),
}
