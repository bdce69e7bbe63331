"""What a reader has to know before trusting an estimate or its interval."""

from collections.abc import Iterator

import numpy as np

from foldwise.metrics.custom import Calls
from foldwise.metrics.definition import Metric
from foldwise.metrics.out_of_fold import OutOfFold
from foldwise.stats.measurement import Measurement
from foldwise.stats.memory import memory_of

# Normal errors have a kurtosis of 3, and Laplace's have 6.
_HEAVY_KURTOSIS = 5
_FEW_GROUPS = 20


def notes_on(metric: Metric, oof: OutOfFold, measured: Measurement) -> tuple[str, ...]:
    """The notes on how a metric was scored, and on what its interval leaves out."""
    return (*_on_scoring(metric, oof, measured), *_on_coverage(metric, oof))


def why_undefined(metric: Metric, oof: OutOfFold) -> str:
    """The note for a metric that has no value."""
    scorer = metric.scorer(oof)
    if isinstance(scorer, Calls) and (failure := scorer.failure()):
        return f"{metric.name} is not defined on these predictions: {failure}."
    return f"{metric.name} is not defined on the tested rows. Test more of them, with every class."


def why_no_interval(oof: OutOfFold) -> str | None:
    """The note for errors that hold too few independent stretches, if they do."""
    if (memory := memory_of(oof)).allows_an_interval:
        return None
    found = max(int(memory.stretches), 1)
    along, what = ("in time", "periods") if oof.forward_in_time else ("along the rows' order", "rows")
    return (
        f"No interval is given: the errors swing so slowly {along} that the tested rows hold about "
        f"{found} of the {memory.needed} independent stretches that one needs. "
        f"Read the scores as those of the {what} that were tested."
    )


def _on_scoring(metric: Metric, oof: OutOfFold, measured: Measurement) -> Iterator[str]:
    name = metric.name
    if metric.needs == "confidence" and measured.pooled and len(oof.repeat_bounds) < len(oof.bounds):
        reason = ", as some lack a class" if metric.pooling == "fit" else ""
        yield f"{name} was pooled over the folds{reason}. Pooling biases it downward."
    elif metric.pooling == "fit" and measured.pooled:
        yield f"{name} was pooled over the folds, as some have no score of their own."
    if metric.needs == "confidence" and not measured.pooled and _one_group_to_a_fold(oof):
        yield f"{name} ranks rows only within their own group, as each fold holds one."
    if metric.scale == "plain" and metric.needs != "predictions":
        yield f"{name} was given {'probabilities' if oof.is_probability else 'decision values'}."


def _on_coverage(metric: Metric, oof: OutOfFold) -> Iterator[str]:
    """Notes that name no metric, so that a result can show each once."""
    if reason := why_no_interval(oof):
        yield reason
        return
    if oof.forward_in_time:
        yield "The intervals do not allow for changes that the tested periods do not show."
    if len(oof.repeats) == 1 and metric.trials is not None and metric.needs == "predictions":
        yield "One fit cannot show how far trainings differ in the class that they favour. Folds can."
    if oof.clusters is not None and oof.n_units == 1:
        yield "Only one group was tested, so nothing shows how groups differ."
    elif oof.clusters is not None and oof.n_units < _FEW_GROUPS and not oof.task.is_discrete:
        yield f"With only {oof.n_units} groups tested, the intervals may be a little too narrow."
    if metric.squares_errors and _has_heavy_tails(oof):
        yield "A few errors dwarf the rest, so intervals on squared errors may be too narrow; mae's is safer."


def _one_group_to_a_fold(oof: OutOfFold) -> bool:
    return oof.clusters is not None and oof.n_units <= int(np.sum(oof.repeats == 0))


def _has_heavy_tails(oof: OutOfFold) -> bool:
    squares = np.subtract(oof.predicted, oof.actual, dtype=np.float64) ** 2
    return bool(((squares**2).mean(axis=0) > _HEAVY_KURTOSIS * squares.mean(axis=0) ** 2).any())
