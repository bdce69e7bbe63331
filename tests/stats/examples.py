"""Small cross-validations, made without training anything."""

import numpy as np
from scipy.special import expit, softmax

from foldwise.data.target import Target
from foldwise.data.task import TASKS
from foldwise.metrics.out_of_fold import OutOfFold
from foldwise.metrics.resolution import choose_metrics

KINDS = {
    "binary": ("classification", 2),
    "multiclass": ("classification", 4),
    "multilabel": ("multilabel", 3),
    "one target": ("regression", 1),
    "targets": ("regression", 3),
}


def simulated(kind, n=60, folds=3, repeats=1, seed=0, skill=1.5, ties=False, weighted=False, **fields):
    """A noisy model. The truth and the folds depend only on the sizes, so any two seeds can be paired."""
    task, k = KINDS[kind]
    fixed, rng = np.random.default_rng([n, folds]), np.random.default_rng(seed)
    rows = np.concatenate([fixed.permutation(n) for _ in range(repeats)])
    noise = rng.normal(size=(len(rows), k))
    noise = noise.round() if ties else noise
    if task == "classification":
        truth = fixed.integers(k, size=n)
        confidence = softmax(skill * np.eye(k)[truth[rows]] + noise, axis=1)
        predicted = confidence.argmax(axis=1)
    elif task == "multilabel":
        truth = fixed.integers(2, size=(n, k))
        confidence = expit(skill * (truth[rows] - 0.5) + noise)
        predicted = (confidence > 0.5).astype(int)
    else:
        truth = 100 + fixed.normal(size=(n, k))
        confidence, predicted = None, truth[rows] + noise / skill
    sizes = np.tile([len(part) for part in np.array_split(range(n), folds)], repeats)
    return OutOfFold(
        task=TASKS[task],
        truth=truth,
        labels=np.array(list("abcd"[:k])),
        rows=rows,
        predicted=predicted,
        confidence=confidence,
        is_probability=confidence is not None,
        bounds=np.r_[0, sizes.cumsum()],
        repeats=np.arange(repeats).repeat(folds),
        train_sizes=n - sizes if folds > 1 else np.full(repeats, 4 * n),
        weights=fixed.uniform(0.2, 3, n) if weighted else None,
        **fields,
    )


def chosen(wanted, oof):
    """The metric that `wanted` stands for on these predictions."""
    target = Target(oof.task, oof.truth, oof.labels, "y", oof.positive)
    given = {"has_confidence": oof.confidence is not None, "is_probability": oof.is_probability}
    return choose_metrics(wanted, target, weights=oof.weights, **given)[0]


def in_order(truth, predicted, folds, confidence=None, **fields):
    """Consecutive equal folds over the given classes (1-D) or targets (2-D)."""
    truth, n = np.asarray(truth), len(truth)
    return OutOfFold(
        task=TASKS["classification" if truth.ndim == 1 else "regression"],
        truth=truth,
        labels=np.arange(max(truth.max() + 1, 2) if truth.ndim == 1 else truth.shape[1]),
        rows=np.arange(n),
        predicted=np.asarray(predicted),
        confidence=confidence,
        is_probability=confidence is not None,
        bounds=np.arange(folds + 1) * n // folds,
        repeats=np.zeros(folds, dtype=int),
        train_sizes=np.full(folds, n - n // folds or 4 * n),
        **fields,
    )


def with_hits(right, folds, **fields):
    """Two alternating classes, predicted rightly where `right` is true."""
    truth = np.arange(len(right)) % 2
    return in_order(truth, np.where(right, truth, 1 - truth), folds, **fields)
