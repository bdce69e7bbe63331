"""Made-up predictions of a run's targets, from perfect to spoiled, on which a function can be tried."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit, softmax

from foldwise.data.target import Target
from foldwise.metrics.out_of_fold import OutOfFold


@dataclass(frozen=True)
class Probes:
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


def make_probes(target: Target, weighted: bool, rows: int = 240) -> Probes:
    """Another number of `rows` gives other targets and other errors."""
    rng, k = np.random.default_rng(rows), target.n_outputs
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
    if not target.task.is_discrete:
        mean, spread = truth.mean(axis=0), truth.std(axis=0)
        far = rows * rng.uniform(1, 2)
        biased = [truth + spread, truth - spread, (truth + truth.min(axis=0)) / 2, 2 * truth - mean]
        realistic = [truth + rng.uniform(0, most, truth.shape) * (shuffled - truth) for most in (0.8, 0.3)]
        extremes = [truth, truth + far * spread, mean - far * (truth - mean)]

        def predicting(values: np.ndarray) -> OutOfFold:
            # A count may be 0, but a deviance refuses a prediction of 0.
            return replace(perfect, predicted=np.where(values == 0, 1e-30, values))

        return Probes(*(list(map(predicting, kind)) for kind in (graded, biased, realistic, extremes)))

    is_multilabel = not target.task.is_exclusive

    def guessing(skill: float, bias: float) -> OutOfFold:
        logits = skill * (_flags(truth, k) - 0.5) + bias * np.linspace(-0.3, 1, k) + rng.normal(size=(n, k))
        chances = expit(logits) if is_multilabel else softmax(logits, axis=1)
        return replace(perfect, predicted=target.task.decide(chances), confidence=chances)

    def answering(predicted: np.ndarray, doubt: np.ndarray, share: float = 0.1) -> OutOfFold:
        confidence = (1 - share) * _flags(predicted, k) + share * doubt
        return replace(perfect, predicted=predicted, confidence=confidence)

    realistic = [guessing(skill, bias) for skill, bias in ((1.5, 0), (1, 0.6), (0.5, -0.6), (0.2, 1))]
    doubt, last = np.asarray(realistic[0].confidence), 1 if is_multilabel else k - 1
    furthest, without_truth = np.where(2 * truth > last, 0, last), doubt * (1 - _flags(truth, k))
    return Probes(
        [answering(each, doubt) for each in graded],
        [answering(np.full_like(truth, answer), doubt) for answer in (0, last)],
        realistic,
        [answering(truth, doubt, 1e-14), answering(furthest, without_truth + 1e-3, 1e-14)],
    )


def with_decision_values(probe: OutOfFold) -> OutOfFold:
    """The same order within each row and each column, on another scale."""
    assert probe.confidence is not None
    return replace(probe, confidence=4 * np.sinh(probe.confidence - 0.5), is_probability=False)


def averaged(first: OutOfFold, second: OutOfFold) -> tuple[OutOfFold, OutOfFold]:
    """Two sets of answers end to end; and the same rows with the mean of the two as their probability."""
    n, k = len(first.rows), len(first.labels)
    both = replace(
        first,
        rows=np.tile(first.rows, 2),
        predicted=np.concatenate([first.predicted, second.predicted]),
        bounds=np.array([0, 2 * n]),
    )
    mean = (_flags(first.predicted, k) + _flags(second.predicted, k)) / 2
    return both, replace(both, confidence=np.tile(mean, (2, 1)))


def _sample(target: Target, rows: int, rng: np.random.Generator) -> np.ndarray:
    """Every class, and in unequal shares, so that a mean over classes differs from one over rows."""
    k = target.n_outputs
    if target.task.is_exclusive:
        return rng.permutation(np.r_[np.arange(k), (k * rng.random(rows) ** 2).astype(np.int64)])
    if target.task.is_discrete:
        return (rng.random((rows, k)) < np.linspace(0.25, 0.5, k)).astype(np.int64)
    values = target.values
    ends = np.r_[values.argmin(axis=0), values.argmax(axis=0)]
    distinct = np.unique(values[np.r_[ends, rng.integers(len(values), size=4 * rows)]], axis=0)
    return distinct[rng.integers(len(distinct), size=rows)]


def _flags(answers: np.ndarray, k: int) -> np.ndarray:
    return (answers if answers.ndim == 2 else answers[:, None] == np.arange(k)).astype(np.float64)
