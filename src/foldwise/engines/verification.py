"""Comparing a translation with its framework on a few rows, before it is trusted.

Both sides predict, and then take one step of SGD at rate 1, without dropout, clipping or weight decay. They
start from weights with some noise added, since initial zeros and ones hide mistakes and sit on kinks.
"""

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, is_dataclass, replace
from typing import Any

import numpy as np

from foldwise.data.features import numbers_of, parts_of
from foldwise.data.preprocessing.inputs import Inputs
from foldwise.engines.compiled.engine import workspaces
from foldwise.engines.outputs import compiled_output_kind, compiled_targets, interpret
from foldwise.engines.protocol import Job, Prediction, Untranslatable, Watcher
from foldwise.graph import network as net
from foldwise.graph.training import ModelSpec, Optimizer, Training
from foldwise.splits.plan import NO_ROWS

ROWS = 16
TOLERANCE = 1e-3
"""Of the largest value, or of a tensor's largest change. Rounding usually stays far below this."""
FLOOR = 1e-4
"""Of the median tensor's largest change. Saturated units tie in one framework and not in another."""
ROUNDING = 2.0**-22
"""A few steps between neighbouring floats, as a share of their size."""
NUDGE = 2.0**-9
"""A relative change in the weights that makes even long sums round anew."""
NUDGES = 4
LARGEST_EXACT = 2**24

Values = Mapping[net.Parameter, np.ndarray]
Figures = dict[Any, np.ndarray]


@dataclass(frozen=True, eq=False)
class Step:
    """What came of one batch."""

    prediction: Prediction
    """In evaluation mode, before the step."""
    loss: float | None
    """In training mode, with the penalties. None if the framework reports another figure than it lowers."""
    values: Values
    """After the step and any constraint, for each parameter that came from a tensor, in its own layout."""


Reference = Callable[[np.ndarray, Values], Step]
"""(rows, values for the trainable parameters) → the framework's step. One call does not affect the next."""


def verify(
    spec: ModelSpec,
    job: Job,
    make_reference: Callable[[], Reference],
    verified: set[Hashable],
    source: Hashable = None,
) -> None:
    """Raise Untranslatable unless the compiled engine's step agrees with the framework's.

    `verified` gathers the outlines that have passed, which are not tried again. `source` is whatever else
    must be the same for that: the framework's side of the outline.
    """
    network = _without_dropout(spec.network)
    loss = spec.training.loss
    key = (
        outline(network),
        replace(loss, scale=1.0, network=None),
        loss.network and contents(loss.network),
        source,
    )
    if key in verified:
        return
    spec, reference, rng = replace(spec, network=network), make_reference(), np.random.default_rng(0)
    rows = job.fit.train[np.linspace(0, len(job.fit.train) - 1, ROWS, dtype=int)]
    start = {p: _with_noise(p.value, rng) for p in network.parameters() if p.trainable}

    def compared(values: Values, order: np.ndarray) -> tuple[Figures, Figures]:
        """The framework's figures, and by how much ours differ."""
        theirs = _figures(reference(rows[order], values), values, order)
        ours = _figures(_compiled_step(spec, job, rows[order], values), values, order)
        return theirs, {name: _difference(ours[name], theirs[name]) for name in theirs}

    with np.errstate(all="ignore"):
        theirs, differences = compared(start, np.arange(ROWS))
        allowed = _allowances(theirs, start)
        wrong = [name for name in theirs if not np.all(np.abs(differences[name]) <= allowed[name])]
        # Rounding alone may decide a ReLU or a maximum, and makes up the whole gradient of a bias before
        # BatchNorm. Such a difference changes altogether after a nudge, while that of a mistake stays.
        for _ in range(NUDGES):
            if wrong:
                nudged = {p: value * (1 + NUDGE * _noise(value, rng)) for p, value in start.items()}
                again = compared(nudged, rng.permutation(ROWS))[1]
                wrong = [name for name in wrong if _persists(differences[name], again[name], allowed[name])]
    if wrong:
        raise Untranslatable(f"on a few rows its {_describe(wrong[0])} differed from the framework's")
    if all(np.isfinite(figure).all() for figure in theirs.values()):
        verified.add(key)


def require_exact_integers(inputs: Inputs) -> None:
    """For a model that computes with whole numbers, as floats. A few rows need not show those rounded."""
    for part in map(numbers_of, parts_of(inputs.source.features)):
        if part.dtype.kind in "iu" and max(int(part.max()), -int(part.min())) > LARGEST_EXACT:
            raise Untranslatable("it computes with whole numbers that are too large for float32")


def outline(network: net.Network) -> Hashable:
    """All about a network but the values of its weights, the strengths of its penalties and its rates."""
    places = {parameter: place for place, parameter in enumerate(network.parameters())}

    def outline_of(value: Any) -> Any:
        if isinstance(value, net.Parameter):
            penalties = bool(value.l1), bool(value.l2)
            order = outline_of(value.origin)
            return places.get(value), value.value.shape, value.trainable, penalties, value.constraint, order
        if isinstance(value, tuple | list):
            return tuple(map(outline_of, value))
        if isinstance(value, np.ndarray):
            return value.shape, value.tobytes()
        return (type(value), outline_of(list(vars(value).values()))) if is_dataclass(value) else value

    return outline_of([network.input_shape, network.channels_first, network.nodes()])


def contents(network: net.Network) -> Hashable:
    """What is equal for two traces of the same weights only if they compute the same."""
    sources = (p.origin.name if p.origin else p.value.tobytes() for p in network.parameters())
    return outline(network), *sources


def differ_only_in_rows(ours: Sequence[Any], theirs: Sequence[Any], ratio: float) -> bool:
    """Whether two flat records of calls are the same, but for numbers that follow the size of the batch.

    Their batch is `ratio` times ours, and such a number is in direct or inverse proportion.
    """

    def agree(a: Any, b: Any) -> bool:
        if type(a) not in (int, float) or type(b) not in (int, float):
            return bool(a == b)
        return repr(a) == repr(b) or any(math.isclose(a * f, b, rel_tol=1e-6) for f in (ratio, 1 / ratio))

    return len(ours) == len(theirs) and all(map(agree, ours, theirs))


def _without_dropout(network: net.Network) -> net.Network:
    layers = (replace(x, rate=0.0) if isinstance(x, net.Dropout | net.Noise) else x for x in network.layers)
    return replace(network, layers=tuple(layers))


def _noise(like: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return 2 * rng.random(like.shape, np.float32) - 1


def _with_noise(value: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return value + _noise(value, rng) * 0.2 * (float(np.abs(value).mean()) or 0.2)


def _compiled_step(spec: ModelSpec, job: Job, rows: np.ndarray, values: Values) -> Step:
    data, loss, halt = job.data, spec.training.loss, Watcher().halt
    network = spec.network.with_values(lambda parameter: values.get(parameter, parameter.value))
    # Momentum leaves a first step as it is, but decides which way through the kernels it takes.
    optimizer = Optimizer("sgd", 1.0, momentum=0.0 if spec.training.optimizer.is_plain_sgd else 0.5)
    workspace = workspaces().TrainingWorkspace(
        network,
        Training(loss, optimizer, 1, ROWS, shuffle=False),
        replace(job.fit, train=rows, stop=NO_ROWS, test=rows[:1]),
        data.inputs,
        lambda width: compiled_targets(loss, data.target, width),
        data.weights,
        decays=False,
    )
    outputs, _ = workspace.outputs(rows, halt)
    prediction = interpret(outputs, data.target.task, compiled_output_kind(loss), loss.flipped)
    workspace.train(1, halt)
    stepped = (parameter.value for parameter in workspace.trained_network().parameters())
    return Step(
        prediction, workspace.history[0, 0], dict(zip(spec.network.parameters(), stepped, strict=True))
    )


def _figures(step: Step, start: Values, order: np.ndarray) -> Figures:
    """What is compared, by name or by parameter: of the parameters, their changes."""
    predicted, confidence = step.prediction.predicted, step.prediction.confidence
    figures: Figures = {"predictions": (predicted if confidence is None else confidence)[np.argsort(order)]}
    if step.loss is not None:
        figures["loss"] = np.array([step.loss])
    return figures | {p: value - start.get(p, p.value) for p, value in step.values.items()}


def _allowances(theirs: Figures, start: Values) -> dict[Any, float]:
    floor = FLOOR * float(np.median([_largest(theirs[p]) for p in start if p in theirs] or 0))
    allowed = {name: TOLERANCE * _largest(figure) for name, figure in theirs.items()}
    for name in allowed:
        # A change is only as exact as the value that it was made to.
        size = _largest(start.get(name, name.value)) if isinstance(name, net.Parameter) else 1.0
        allowed[name] += ROUNDING * size + floor * (name in start)
    return allowed


def _largest(values: np.ndarray) -> float:
    return float(np.abs(values).max(initial=0, where=np.isfinite(values)))


def _difference(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    """What is not finite on both sides does not differ: it is for training to report."""
    return np.where(np.isfinite(ours) | np.isfinite(theirs), ours - theirs, 0)


def _persists(difference: np.ndarray, again: np.ndarray, allowed: float) -> bool:
    return not np.all(np.abs(difference) <= allowed + 2 * _largest(again - difference))


def _describe(name: Any) -> str:
    if not isinstance(name, net.Parameter):
        return name
    return "gradients" if name.trainable else "running statistics or frozen weights"
