"""From every candidate's fits to a winner, and an honest score for the choice."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from foldwise.checks import Finding
from foldwise.errors import FitError, InputError
from foldwise.runs.run import Run
from foldwise.searching import picking
from foldwise.searching.outcome import Selection
from foldwise.searching.space import Params
from foldwise.stats import Estimate, Metric, correct_selection, estimate
from foldwise.views.searches import named

MOST_FAILURES_TOLD = 5


def survivors(
    candidates: Sequence[Params], outer: Sequence[Run | FitError], inner: Sequence[Run | FitError]
) -> tuple[dict[int, Run], dict[int, Run], dict[int, str]]:
    """By candidate: the outer and inner runs of those that finished every fit, and the others' errors."""
    errors = {i: run for runs in (inner, outer) for i, run in enumerate(runs) if isinstance(run, FitError)}
    if len(errors) == len(candidates):
        first = errors[0]
        raise type(first)(f"Every candidate failed. For {named(candidates[0])}: {first.args[0]}") from first

    def finished(runs: Sequence[Run | FitError]) -> dict[int, Run]:
        return {i: run for i, run in enumerate(runs) if isinstance(run, Run) and i not in errors}

    # A failure's own advice on resuming, or on its `outcomes`, is for a single run.
    return finished(outer), finished(inner), {i: errors[i].args[0] for i in sorted(errors)}


def select(
    metric: Metric,
    candidates: Sequence[Params],
    outer: picking.Runs,
    inner: picking.Runs,
    errors: dict[int, str],
    is_random: bool,
) -> Selection:
    figures = np.full((len(candidates), 3), np.nan)
    for index, run in outer.items():
        own = estimate(metric, run.out_of_fold)
        figures[index] = own.estimate, own.low, own.high
    if np.isnan(figures[:, 0]).all():
        raise InputError(
            f"{metric.name} is not defined on the tested rows, so it cannot choose. "
            "Put another metric first, or test rows of every class."
        )
    order = tuple(picking.ranking(metric, figures[:, 0]).tolist())
    picks = (
        picking.picks_by_inner_folds(metric, inner) if inner else picking.picks_by_other_rows(metric, outer)
    )
    fair = None
    if picks is not None:
        picked = picking.picked_predictions(outer, picks)
        fair = picked.predicted, picked.confidence
    return Selection(tuple(candidates), figures, errors, order, is_random, bool(inner), picks, fair)


def unbiased_estimates(
    metrics: Sequence[Metric], selection: Selection, outer: picking.Runs
) -> dict[str, Estimate]:
    winner = outer[selection.best]
    if selection.nested and selection.fair is not None:
        oof = replace(winner.out_of_fold, predicted=selection.fair[0], confidence=selection.fair[1])
        return {metric.name: estimate(metric, oof) for metric in metrics}
    predictions = [run.out_of_fold for run in outer.values()]
    return correct_selection(metrics[0], metrics, predictions, winner.setup.plan.seed)


def failures(candidates: Sequence[Params], errors: Mapping[int, str]) -> Iterator[Finding]:
    for index in list(errors)[:MOST_FAILURES_TOLD]:
        yield Finding("failed-candidate", f"{named(candidates[index])} is ranked last. {errors[index]}")
    if (others := len(errors) - MOST_FAILURES_TOLD) > 0:
        yield Finding("failed-candidate", f"{others:,} more failed. The table of candidates names them.")
