"""Choosing a search's winner, and scoring that choice without selection bias."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from foldwise.api.search_space import Params
from foldwise.checks import Finding
from foldwise.errors import FitError, InputError
from foldwise.execution.run import Run
from foldwise.metrics.definition import Metric
from foldwise.reporting.search import named
from foldwise.results.search import Selection
from foldwise.splits.plan import Plan, Split
from foldwise.stats import Estimate, correct_selection, estimate, score

LEAST_SHARED_ROWS = 0.85
"""Fits that have this share of their training rows in common share a choice: two of ten folds do."""

Runs = Mapping[int, Run]
"""By candidate. Those that failed are left out."""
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
    outer: Runs,
    inner: Runs,
    errors: dict[int, str],
    is_random: bool,
) -> Selection:
    """Rank the candidates. One that has no score counts as failed, and is picked for no fit."""
    figures, undefined = np.full((len(candidates), 3), np.nan), {}
    for index, run in outer.items():
        own = estimate(metric, run.out_of_fold)
        figures[index] = own.estimate, own.low, own.high
        if np.isnan(own.estimate):
            undefined[index] = own.notes[0]
    if len(undefined) == len(outer):
        raise InputError(
            f"{metric.name} has no value for any candidate, so it cannot choose. Put another metric first. "
            + next(iter(undefined.values()))
        )
    errors = dict(sorted((errors | undefined).items()))
    outer, inner = ({i: run for i, run in runs.items() if i not in errors} for runs in (outer, inner))
    order = tuple(ranking(metric, figures[:, 0]).tolist())
    picks = fair = None
    if inner:
        picks = picks_by_inner_folds(metric, inner, len(outer[order[0]].outcomes))
        fair = picked_predictions(outer, picks)
    return Selection(tuple(candidates), figures, errors, order, is_random, bool(inner), picks, fair)


def unbiased_estimates(metrics: Sequence[Metric], selection: Selection, outer: Runs) -> dict[str, Estimate]:
    winner = outer[selection.best]
    if oof := selection.chosen_predictions(winner):
        return {metric.name: estimate(metric, oof) for metric in metrics}
    predictions = [run.out_of_fold for index, run in outer.items() if index not in selection.errors]
    return correct_selection(metrics[0], metrics, predictions, winner.metadata.plan.seed)


def failures(candidates: Sequence[Params], errors: Mapping[int, str]) -> Iterator[Finding]:
    for index in list(errors)[:MOST_FAILURES_TOLD]:
        yield Finding("failed-candidate", f"{named(candidates[index])} is ranked last. {errors[index]}")
    if (others := len(errors) - MOST_FAILURES_TOLD) > 0:
        yield Finding("failed-candidate", f"{others:,} more failed. The table of candidates names them.")


def ranking(metric: Metric, scores: np.ndarray) -> np.ndarray:
    """Places along axis 0, best first. Of equals the earlier wins, and one without a score comes last."""
    return np.argsort(-scores if metric.higher_is_better else scores, axis=0, kind="stable")


def choices_of(plan: Plan) -> list[tuple[range, np.ndarray]]:
    """Runs of fits that share one choice of candidate, each with the rows that all of them train on."""
    choices: list[tuple[range, np.ndarray]] = []
    for index, split in enumerate(plan.splits):
        rows = plan.train_rows(split)
        if choices and plan.time is None:
            fits, shared = choices[-1]
            both = shared[np.isin(shared, rows, kind="table")]
            if len(both) >= LEAST_SHARED_ROWS * max(len(rows), plan.train_size(plan.splits[fits[0]])):
                choices[-1] = range(fits[0], index + 1), both
                continue
        choices.append((range(index, index + 1), rows))
    return choices


def inner_plan(plan: Plan) -> Plan:
    """Splits of the rows of each choice, with the index of its first outer fit as their repeat."""
    splits = []
    for fits, rows in choices_of(plan):
        fit = plan.fit(fits[0])
        if not (folds := plan.inner_folds(rows, fit.seed)):
            raise InputError(
                f"The training rows of {fit} hold too few rows, groups or times to split again. "
                "Use more folds, or nested=False (--no-nested), whose score can keep some luck of choosing."
            )
        splits += [Split(fit.index, fold, test, train) for fold, (train, test) in enumerate(folds)]
    return replace(plan, splits=tuple(splits), description=f"inner splits of {plan.description}")


def picks_by_inner_folds(metric: Metric, inner: Runs, n_fits: int) -> np.ndarray:
    """Nested cross-validation: for each outer fit, the candidate that did best inside its training rows."""
    scores = [[score(metric, part.out_of_fold) for part in _repeats(run)] for run in inner.values()]
    first_fits = np.unique([split.repeat for split in next(iter(inner.values())).metadata.plan.splits])
    best = np.array(list(inner))[ranking(metric, np.array(scores))[0]]
    return best.repeat(np.diff(first_fits, append=n_fits))


def _repeats(run: Run) -> list[Run]:
    plan = run.metadata.plan
    starts = [index for index, split in enumerate(plan.splits) if split.fold == 0]
    parts = []
    for start, end in zip(starts, [*starts[1:], len(plan)], strict=True):
        splits = tuple(replace(split, repeat=0) for split in plan.splits[start:end])
        parts.append(Run(replace(run.metadata, plan=replace(plan, splits=splits)), run.outcomes[start:end]))
    return parts


def picked_predictions(runs: Runs, picks: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
    """Each fit's scored predictions and confidence from its own pick, laid end to end."""
    oofs = [runs[pick].out_of_fold for pick in picks.tolist()]
    parts = [(oof, slice(*oof.bounds[fit : fit + 2])) for fit, oof in enumerate(oofs)]
    confidences = [oof.confidence[part] for oof, part in parts if oof.confidence is not None]
    is_one_kind = len({run.metadata.model_info.confidence for run in runs.values()}) == 1
    predicted = np.concatenate([oof.predicted[part] for oof, part in parts])
    return predicted, np.concatenate(confidences) if confidences and is_one_kind else None
