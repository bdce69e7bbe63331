"""Trying a user's metric function on made-up predictions of a run's targets, from perfect to spoiled."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import isfinite, nan

import numpy as np
from scipy.special import expit, softmax

from foldwise.data.target import Target
from foldwise.metrics.builtin import NAMED
from foldwise.metrics.custom import Calls, sorting_order
from foldwise.metrics.definition import Metric
from foldwise.metrics.out_of_fold import OutOfFold


@dataclass(frozen=True)
class Probes:
    """Made-up predictions of one sample of targets."""

    graded: list[OutOfFold]
    """Perfect, then with a quarter of the rows shuffled, then with all of them shuffled."""
    biased: list[OutOfFold]
    """Wrong in one direction: always one class, or too high, too low or too spread."""
    realistic: list[OutOfFold]
    """As real models make them. There are several, so that two scores do not agree on all by chance."""
    extremes: list[OutOfFold]
    """As right and as wrong as can be."""

    @property
    def ordinary(self) -> list[OutOfFold]:
        return [*self.realistic, *self.graded, *self.biased]


class Prober:
    """Calls a function on one set of probes. A form is a `Calls` with one way to hand over the classes."""

    def __init__(self, probes: Probes, as_decision_values: bool = False) -> None:
        self.probes, self._as_decision_values = probes, as_decision_values
        self.error: Exception | None = None
        """The first that the function raised."""

    def values(
        self, calls: Calls, probes: Sequence[OutOfFold], labels: np.ndarray | None = None
    ) -> np.ndarray:
        """The function's value on each probe, or NaN where it fails. `labels` renames the classes."""
        values = np.full(len(probes), nan)
        for index, probe in enumerate(probes):
            oof = _with_decision_values(probe) if self._as_decision_values else probe
            try:
                tried = replace(calls, oof=oof if labels is None else replace(oof, labels=labels))
                values[index] = tried.score(np.arange(len(oof.rows)))
            except Exception as error:
                self.error = self.error or error
        return values

    def realistic(self, calls: Calls, labels: np.ndarray | None = None) -> np.ndarray:
        return self.values(calls, self.probes.realistic, labels)

    def works(self, calls: Calls) -> bool:
        return isfinite(self.values(calls, self.probes.realistic[:1])[0])

    def working_forms(self, calls: Calls) -> list[Calls]:
        """The ways to hand over the classes that the function accepts, the user's own first."""
        may_take_both = calls.oof.is_binary and calls.needs != "predictions"
        for every_column in (False, True) if may_take_both else (False,):
            forms = self._forms(replace(calls, every_column=every_column))
            if working := [form for form in forms if self.works(form)]:
                return working
        return []

    def responds(self, calls: Calls) -> bool:
        """Whether the value varies in any form."""
        return any(map(self.varies, self.working_forms(calls)))

    def varies(self, calls: Calls) -> bool:
        """Comparing probabilities to labels, or words to 1, raises no error but gives a constant."""
        values = self.values(calls, self.probes.ordinary)
        return not are_same(values, values[0])

    def measures_distance(self, calls: Calls) -> bool:
        """Whether it is for grades: the same from either end, and a far miss counts more than a near one."""
        perfect, k = self.probes.graded[0], len(calls.oof.labels)
        assert perfect.confidence is not None
        row, probes = int(perfect.truth.argmin()), [perfect]
        for answer in 1, k - 1:
            predicted, confidence = perfect.predicted.copy(), perfect.confidence.copy()
            predicted[row], confidence[row, [0, answer]] = answer, confidence[row, [answer, 0]]
            probes.append(replace(perfect, predicted=predicted, confidence=confidence))
        best, near, far = self.values(calls, probes)
        backwards = self.values(calls, list(map(_reversed, self.probes.realistic)))
        return abs(far - best) > 1.001 * abs(near - best) and are_same(self.realistic(calls), backwards)

    def direction(self, calls: Calls, labels: np.ndarray | None = None) -> bool | None:
        """Whether higher is better, if each spoiling moves the score the same way."""
        graded = self.values(calls, self.probes.graded, labels)
        biased = self.values(calls, self.probes.biased, labels)
        graded = graded[~np.isnan(graded)]
        if len(graded) < 2:
            return None
        steps = np.r_[np.diff(graded), biased[~np.isnan(biased)] - graded[0]]
        noise = 1e-9 * max(np.abs(steps).max(), np.abs(graded).max(), calls.oof.task.is_discrete)
        falls, rises = bool((steps < -noise).any()), bool((steps > noise).any())
        return None if falls == rises else falls

    def equal_builtin(self, calls: Calls) -> Metric | None:
        """The built-in metric that has the function's value on every probe."""
        probes, task = self.probes.ordinary, calls.oof.task
        values = self.values(calls, probes)
        defined = [(value, probe) for value, probe in zip(values, probes, strict=True) if isfinite(value)]
        for known in NAMED.values() if len(defined) > 2 else ():
            takes_the_same = (known.needs == "predictions") == (calls.needs == "predictions")
            is_alike = task.name in known.tasks and takes_the_same
            if is_alike and all(are_same(value, known.scorer(p).scores(p.bounds)) for value, p in defined):
                return known
        return None

    def limits(self, calls: Calls) -> tuple[float, float]:
        """The lowest and highest value on any probe."""
        values = self.values(calls, [*self.probes.ordinary, *self.probes.extremes])
        values = values[~np.isnan(values)]
        return (values.min(), values.max()) if len(values) else (nan, nan)

    def _forms(self, calls: Calls) -> list[Calls]:
        """The forms to try: several only if the run's classes are not sorted, or their labels may not do."""
        oof = calls.oof
        if not oof.task.is_exclusive or calls.positive_label:
            return [calls]
        numbered, order = replace(calls, classes="numbered"), sorting_order(oof.labels)
        if oof.is_binary and not calls.every_column:
            is_sorted = order[-1] == oof.positive
        else:
            is_sorted = bool((np.diff(order) > 0).all())
        if is_sorted:
            can_number = oof.is_binary or calls.needs != "predictions"
            return [numbered] if can_number and not self.works(calls) else [calls]
        if calls.needs == "predictions":
            return [calls, numbered]
        as_sorted = replace(calls, classes="sorted")
        # A single column is the positive class's. Several go in scikit-learn's order wherever that works.
        is_one_column = oof.is_binary and not calls.every_column
        return [calls, numbered, as_sorted] if is_one_column else [calls, as_sorted, numbered]


def are_same(a: object, b: object) -> bool:
    """Whether the values are equal but for rounding, wherever the first is defined."""
    left, right = np.broadcast_arrays(np.asarray(a, float), np.asarray(b, float))
    defined = ~np.isnan(left)
    return bool(defined.any() and np.allclose(left[defined], right[defined], rtol=1e-7, atol=0))


def make_probes(target: Target, weighted: bool, rows: int = 240) -> Probes:
    """Probes for this target. Another number of `rows` gives other targets and other errors."""
    rng = np.random.default_rng(rows)
    truth = _sample(target, rows, rng)
    n = len(truth)
    perfect = OutOfFold(
        task=target.task,
        truth=truth,
        labels=target.labels,
        rows=np.arange(n),
        predicted=truth,
        confidence=None,
        is_probability=target.task.is_discrete,
        bounds=np.array([0, n]),
        repeats=np.zeros(1, int),
        train_sizes=np.array([n]),
        weights=rng.uniform(0.2, 3, n) if weighted else None,
        positive=target.positive,
    )
    shuffled = truth[np.r_[rng.permutation(n // 4), n // 4 + rng.permutation(n - n // 4)]]
    graded = [truth, np.concatenate([shuffled[: n // 4], truth[n // 4 :]]), shuffled]
    if target.task.is_discrete:
        return _probes_of_classes(perfect, graded, rng)
    mean, spread = truth.mean(axis=0), truth.std(axis=0)
    far = rows * rng.uniform(1, 2)
    biased = [truth + spread, truth - spread, (truth + truth.min(axis=0)) / 2, 2 * truth - mean]
    realistic = [truth + rng.uniform(0, most, truth.shape) * (shuffled - truth) for most in (0.8, 0.3)]
    extremes = [truth, truth + far * spread, mean - far * (truth - mean)]

    def predicting(values: np.ndarray) -> OutOfFold:
        # A count may be 0, but a deviance refuses a prediction of 0.
        return replace(perfect, predicted=np.where(values == 0, 1e-30, values))

    return Probes(*(list(map(predicting, kind)) for kind in (graded, biased, realistic, extremes)))


def _probes_of_classes(perfect: OutOfFold, graded: list[np.ndarray], rng: np.random.Generator) -> Probes:
    task, truth, k = perfect.task, perfect.truth, len(perfect.labels)
    is_true = task.as_columns(truth, k)

    def guessing(skill: float, bias: float) -> OutOfFold:
        logits = skill * (is_true - 0.5) + bias * np.linspace(-0.3, 1, k) + rng.normal(size=is_true.shape)
        chances = softmax(logits, axis=1) if task.is_exclusive else expit(logits)
        return replace(perfect, predicted=task.decide(chances), confidence=chances)

    def answering(predicted: np.ndarray, doubt: np.ndarray, share: float = 0.1) -> OutOfFold:
        confidence = (1 - share) * task.as_columns(predicted, k) + share * doubt
        return replace(perfect, predicted=predicted, confidence=confidence)

    realistic = [guessing(skill, bias) for skill, bias in ((1.5, 0), (1, 0.6), (0.5, -0.6), (0.2, 1))]
    doubt, last = np.asarray(realistic[0].confidence), k - 1 if task.is_exclusive else 1
    furthest, without_truth = np.where(2 * truth > last, 0, last), doubt * (1 - is_true)
    return Probes(
        [answering(each, doubt) for each in graded],
        [answering(np.full_like(truth, answer), doubt) for answer in (0, last)],
        realistic,
        [answering(truth, doubt, 1e-14), answering(furthest, without_truth + 1e-3, 1e-14)],
    )


def _with_decision_values(probe: OutOfFold) -> OutOfFold:
    """The probe with its confidence on another scale, in the same order within each row and column."""
    assert probe.confidence is not None
    return replace(probe, confidence=4 * np.sinh(probe.confidence - 0.5), is_probability=False)


def _reversed(probe: OutOfFold) -> OutOfFold:
    """The probe with its classes in the opposite order."""
    assert probe.confidence is not None
    last, confidence = len(probe.labels) - 1, probe.confidence[:, ::-1]
    return replace(probe, truth=last - probe.truth, predicted=last - probe.predicted, confidence=confidence)


def averaged(first: OutOfFold, second: OutOfFold) -> tuple[OutOfFold, OutOfFold]:
    """Two sets of answers end to end; and the same rows with the mean of the two as their probability."""
    n, k = len(first.rows), len(first.labels)
    both = replace(
        first,
        rows=np.tile(first.rows, 2),
        predicted=np.concatenate([first.predicted, second.predicted]),
        bounds=np.array([0, 2 * n]),
    )
    mean = np.mean([first.task.as_columns(each.predicted, k) for each in (first, second)], axis=0)
    return both, replace(both, confidence=np.tile(mean, (2, 1)))


def _sample(target: Target, rows: int, rng: np.random.Generator) -> np.ndarray:
    """Targets with every class, in unequal shares so that a mean over classes differs from one over rows."""
    k = target.n_outputs
    if target.task.is_exclusive:
        return rng.permutation(np.r_[np.arange(k), (k * rng.random(rows) ** 2).astype(np.int64)])
    if target.task.is_discrete:
        return (rng.random((rows, k)) < np.linspace(0.25, 0.5, k)).astype(np.int64)
    values = target.values
    ends = np.r_[values.argmin(axis=0), values.argmax(axis=0)]
    distinct = np.unique(values[np.r_[ends, rng.integers(len(values), size=4 * rows)]], axis=0)
    return distinct[rng.integers(len(distinct), size=rows)]
