"""Refusing a model that has already learned these rows, and would be tested on its own training data.

New weights are one random draw among many, however easy the data. So the model's agreement with the targets
is compared with that of the same model with its weights drawn again. docs/runs.md gives the error rates.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from foldwise.data.blas import one_blas_thread
from foldwise.data.features import as_array
from foldwise.data.target import Target
from foldwise.engines.protocol import Job, Prediction
from foldwise.errors import InputError

FEWEST_ROWS, MOST_ROWS, MOST_OUTPUTS = 256, 8192, 1 << 18
SHORTEST_STRETCH = 16
DRAWS = 1, 2, 4, 8, 16, 32, 64, 128
"""After each of these numbers of draws, the evidence is weighed."""
EACH_P, JOINT_P = 1e-4, 1e-11
"""The p-values for a new last layer and for a new network must each be this small, and their product too."""
NOTABLE, OVERWHELMING = 2, 32
"""Evidence is half the square of a z-score, so these are 2 and 8 standard errors."""
SMALL_LAYER = 128
SATURATED = 1e-6

Predict = Callable[[np.ndarray, dict[int, np.ndarray]], Prediction]

REMEDY = (
    "Every fit would start out knowing its test rows. Pass a new model or a function that builds one; "
    "if its training never saw these rows, pass pretrained=True."
)


@dataclass(frozen=True, eq=False)
class _Match:
    """Targets, in a form that the model may have been trained on, for a stretch of the rows."""

    stretch: slice
    targets: np.ndarray
    log_choices: float
    """Of how many forms and stretches it was picked from."""
    has_level: bool = False
    """Whether the outputs' mean counts too, since that is the first thing that a regression learns."""

    def adjusted(self, p: float) -> float:
        """A p-value, allowing for that choice."""
        return math.exp(min(math.log(max(p, 1e-300)) + self.log_choices, 0))


def refuse_if_trained(predict: Predict, matrices: Sequence[Any], sample: Job) -> None:
    """Raise InputError if the model agrees with the targets better than random weights can.

    `matrices` are the weights less the biases, ending with the last layer's.
    `predict(rows, drawn)` runs the untrained model, with `drawn[i]` in place of `matrices[i]`.
    """
    with one_blas_thread():
        _refuse_if_trained(predict, matrices, sample)


def _refuse_if_trained(predict: Predict, matrices: Sequence[Any], sample: Job) -> None:
    target, rng = sample.data.target, np.random.default_rng(0)
    count = min(len(target.values), MOST_ROWS, max(FEWEST_ROWS, MOST_OUTPUTS // target.n_outputs))
    rows = np.sort(rng.choice(len(target.values), count, replace=False))
    outputs = raw_outputs(predict(rows, {}), target)
    if not np.isfinite(outputs).all() or (match := _best_match(outputs, target, rows)) is None:
        return
    for last in reversed(range(len(matrices))):
        # A constant or an identity matrix was set, not learned, and one before a zero matrix does nothing.
        if len(np.unique(np.abs(layer := as_array(matrices[last])))) > 2:
            without = raw_outputs(predict(rows, {last: np.zeros_like(layer)}), target)
            if not np.array_equal(without, outputs):
                break
    else:
        return
    for _ in range(3):  # Rounded probabilities lose their logits, which a smaller last layer brings back.
        if not target.task.is_discrete or np.ptp(outputs, axis=1).max() < -math.log(SATURATED):
            break
        layer = layer / 8
        outputs = raw_outputs(predict(rows, {last: layer}), target)
    rows, outputs = rows[match.stretch], outputs[match.stretch]

    def with_last_layer(weights: np.ndarray) -> np.ndarray:
        return raw_outputs(predict(rows, {last: weights}), target)

    def new_network() -> np.ndarray:
        # Each keeps its mean, since some initialisers do not centre on zero.
        arrays = enumerate([*map(as_array, matrices[:last]), layer])
        return raw_outputs(predict(rows, {i: _redrawn(a, a.mean(), rng) for i, a in arrays}), target)

    correlation = abs(_correlation(outputs, match.targets))
    p_layer = _p_value(outputs, lambda: with_last_layer(_redrawn(layer, 0, rng)), match, JOINT_P / EACH_P)
    if layer.size <= SMALL_LAYER and correlation > 0.7 and JOINT_P / EACH_P < p_layer < 0.05:
        p_layer = min(p_layer, _p_value_of_signs(outputs, with_last_layer, layer, match))
    if p_layer >= EACH_P:
        return
    needed = min(EACH_P, JOINT_P / p_layer)
    if _p_value(outputs, new_network, match, needed) < needed:
        raise InputError(
            "The model is already trained: before any fit, its outputs follow these targets far more closely "
            f"than random weights would (correlation {correlation:.2f}). {REMEDY}"
        )


def raw_outputs(prediction: Prediction, target: Target) -> np.ndarray:
    """Values or logits, which are linear in the last layer's weights."""
    scores = prediction.predicted if prediction.confidence is None else prediction.confidence
    scores = np.asarray(scores, np.float64).reshape(len(scores), -1)
    if not target.task.is_discrete or scores.min() < 0 or scores.max() > 1:
        return scores
    logs = np.log(np.maximum(scores, SATURATED**2))
    if not target.task.is_exclusive or scores.shape[1] == 1:
        return logs - np.log(np.maximum(1 - scores, SATURATED**2))
    return logs - logs.mean(axis=1, keepdims=True)


def _best_match(outputs: np.ndarray, target: Target, rows: np.ndarray) -> _Match | None:
    """The form and stretch of the targets that the outputs follow best, unless chance would do as well."""
    columns = outputs.shape[1] - target.task.is_exclusive

    def evidence(match: _Match) -> float:
        correlation = _correlation(outputs[match.stretch], match.targets)
        return correlation**2 * len(match.targets) * columns / 2 - match.log_choices

    forms = [form for form in _forms(outputs, target, rows) if form.targets.shape == outputs.shape]
    if not forms:
        return None
    whole = max(forms, key=evidence)
    best = whole
    if evidence(whole) <= OVERWHELMING and (stretches := list(_stretches(len(rows)))):
        starts, ends, alike = np.array(stretches).T
        choices = whole.log_choices + np.log(4 * alike)
        squares = _squared_correlations(outputs, whole.targets, starts, ends)
        i = np.argmax(squares * (ends - starts) * columns / 2 - choices)
        stretch = slice(starts[i], ends[i])
        best = max(whole, _Match(stretch, whole.targets[stretch], choices[i], whole.has_level), key=evidence)
    return best if evidence(best) > NOTABLE else None


def _forms(outputs: np.ndarray, target: Target, rows: np.ndarray) -> Iterator[_Match]:
    """The targets as they are, and as they would be under other class codes or on another scale."""
    values, everything = target.values[rows], slice(None)
    if not target.task.is_exclusive:
        values = values.reshape(len(rows), -1)
        yield _Match(everything, _standardised(values), 0, not target.task.is_discrete)
        if not target.task.is_discrete:
            ranks = np.column_stack([np.searchsorted(np.sort(column), column) for column in values.T])
            yield _Match(everything, _standardised(ranks), math.log(2), True)
        return
    classes = np.eye(target.n_outputs)
    yield _Match(everything, (one_hot := classes[values]), 0)
    codes = (one_hot.T @ _centred(outputs)).argmax(axis=1)
    if len(np.unique(codes)) == outputs.shape[1] == len(codes) > 2:  # Two swapped codes only flip the sign.
        yield _Match(everything, classes[codes[values]], math.lgamma(len(codes) + 1))


def _stretches(rows: int) -> Iterator[tuple[int, int, int]]:
    """Overlapping halves, quarters and so on: each one's start and end, and the number of that length."""
    for parts in 2, 4, 8, 16, 32:
        if rows // parts >= SHORTEST_STRETCH:
            for half in range(2 * parts - 1):
                yield half * rows // (2 * parts), (half + 2) * rows // (2 * parts), 2 * parts - 1


def _squared_correlations(
    outputs: np.ndarray, targets: np.ndarray, starts: np.ndarray, ends: np.ndarray
) -> np.ndarray:
    """The square of `_correlation` in each stretch, from running sums."""

    def sums(values: np.ndarray) -> np.ndarray:
        running = np.concatenate([np.zeros_like(values[:1]), values.cumsum(axis=0)])
        return running[ends] - running[starts]

    pair = [(values, sums(values)) for values in map(_centred, (outputs, targets))]
    covariance, *variances = (
        sums((a * b).sum(axis=1)) - (of_a * of_b).sum(axis=1) / (ends - starts)
        for (a, of_a), (b, of_b) in (pair, pair[:1] * 2, pair[1:] * 2)
    )
    # Where either is constant, its variance is only rounding.
    varies = np.all([variance > 1e-9 * variance.max() for variance in variances], axis=0)
    return np.divide(covariance**2, variances[0] * variances[1], np.zeros(len(ends)), where=varies)


def _p_value(outputs: np.ndarray, draw: Callable[[], np.ndarray], match: _Match, enough: float) -> float:
    """How often a draw would have as large a covariance, or correlation, with the targets as `outputs`.

    This is a rotation test. If the outputs are just one more draw, then any mixture of them all with
    weights of unit length is as likely, which gives far smaller p-values than counting draws could.
    """
    targets, drawn = _centred(match.targets).ravel(), [outputs]
    centred = [_centred(outputs).ravel()]
    for count, before in zip(DRAWS, (0, *DRAWS), strict=False):
        new = [each for each in (draw() for _ in range(count - before)) if np.isfinite(each).all()]
        drawn, centred = drawn + new, centred + [_centred(each).ravel() for each in new]
        stack, alike = np.array(centred), np.eye(len(drawn))
        covariances = stack @ targets
        p = min(_tail(covariances, alike), _tail(covariances, stack @ stack.T))
        if match.has_level:
            p = min(p, _tail(np.array([each.mean() for each in drawn]), alike))
        # More draws would hardly change the answer. From 16 on, they do little more than square p.
        is_hopeless = p > 0.6 / count**1.25 or (count >= 16 and match.adjusted(p**2) > EACH_P)
        if match.adjusted(p) < enough or is_hopeless:
            break
    return match.adjusted(p)


def _tail(covariances: np.ndarray, lengths: np.ndarray) -> float:
    """The chance that a normal vector u has as large a (u·covariances)² / (u·lengths·u) as (1, 0, 0, ...)."""
    if not covariances[0]:
        return 1.0
    form = np.outer(covariances, covariances) - covariances[0] ** 2 / lengths[0, 0] * lengths
    *others, positive = np.linalg.eigvalsh(form)
    if positive <= 1e-9 * covariances[0] ** 2:  # All the draws are alike, or none could do better.
        return float(-min(others, default=0) <= 1e-6 * covariances[0] ** 2)
    # Craig's integral for the normal tail, averaged over the other coordinates.
    sines = np.sin((np.arange(32) + 0.5) * np.pi / 64)[:, None]
    return float(np.exp(-0.5 * np.log1p(np.abs(others) / positive / sines**2).sum(axis=1)).mean())


def _p_value_of_signs(
    outputs: np.ndarray, with_last_layer: Callable[[np.ndarray], np.ndarray], layer: np.ndarray, match: _Match
) -> float:
    """Wilcoxon's test of what each weight adds to the covariance. A new weight harms as often as it helps.

    In a small last layer a few lucky weights can do as well as training, but they do not all pull one way.
    """
    targets, places = _centred(match.targets), np.arange(layer.size).reshape(layer.shape)
    without = (with_last_layer(np.where(places == place, 0, layer)) for place in range(layer.size))
    gains = np.array([((outputs - each) * targets).sum() for each in without])
    gains = gains[np.abs(gains) > 1e-4 * np.abs(gains).max()]
    ranks, chances = np.abs(gains).argsort().argsort() + 1, np.ones(1)
    for rank in ranks:
        chances = (np.pad(chances, (0, rank)) + np.pad(chances, (rank, 0))) / 2
    fewer = min(ranks[gains > 0].sum(), ranks[gains < 0].sum())
    return match.adjusted(2 * chances[: fewer + 1].sum())


def _redrawn(weights: np.ndarray, centre: float, rng: np.random.Generator) -> np.ndarray:
    """As likely a draw from any usual initialiser as `weights` itself."""
    drawn = centre + rng.permutation(weights.ravel() - centre) * rng.choice([-1, 1], weights.size)
    return drawn.reshape(weights.shape).astype(weights.dtype)


def _centred(values: np.ndarray) -> np.ndarray:
    return values - values.mean(axis=0)


def _standardised(values: np.ndarray) -> np.ndarray:
    spread = values.std(axis=0)
    return _centred(values) / np.where(spread > 0, spread, 1)


def _correlation(outputs: np.ndarray, targets: np.ndarray) -> float:
    outputs, targets = _centred(outputs).ravel(), _centred(targets).ravel()
    return float(outputs @ targets / (np.linalg.norm(outputs) * np.linalg.norm(targets) or 1))
