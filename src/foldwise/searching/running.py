"""`search`: which settings, and how good is the choice?"""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from foldwise.checks import check_outcomes
from foldwise.engines.choosing import check_settings
from foldwise.engines.fingerprints import fingerprint
from foldwise.errors import FitError, InputError
from foldwise.identity import identity_of
from foldwise.labelling import labelled
from foldwise.loading import candidate_folder, store_search
from foldwise.publishing import write_report, write_table
from foldwise.recording import train_together
from foldwise.request import Request
from foldwise.result import Result
from foldwise.runs.run import Run
from foldwise.runs.scheduling import count_workers
from foldwise.runs.storage.folder import claim, path_of
from foldwise.searching import judging
from foldwise.searching.outcome import Search
from foldwise.searching.picking import inner_plan
from foldwise.searching.space import Params, Space, candidates_in, realise
from foldwise.splits.plan import INNER_FOLDS, Split
from foldwise.stats import Metric, choose_metrics
from foldwise.study import Study, make_study, source_for
from foldwise.validation import spelled_call, with_defaults
from foldwise.views.searches import named, spelled

MOST_FITS = 1_000_000


def search(
    builder: Any,
    space: Space,
    X: Any,
    y: Any = None,
    *,
    n_candidates: int | None = None,
    nested: bool = False,
    **arguments: Any,
) -> Search:
    """Try settings on shared folds, refit the best on all rows, and say what the choice is worth.

    Args:
        builder: `MLP` or `CNN`, as a class or an instance; a scikit-learn estimator; or a function that
            builds a model from the settings, and is given `input_shape`, `n_outputs` and `task` if it
            declares them.
        space: For each argument of the builder, or `epochs`, `batch_size` or `patience`: a list of values or
            a scipy.stats distribution. Or a list of such dicts.
        X: As for `cross_validate`.
        y: As for `cross_validate`.
        n_candidates: Draw this many at random, and do not try every combination.
        nested: Repeat the whole choice inside each fit's training rows, at four times the fits. Otherwise
            a bootstrap corrects for the bias of choosing, at no further fits.
        **arguments: Any other of `cross_validate`. The first metric chooses, and `refit` is on by default.

    Raises:
        InputError: Before any training, if any candidate, the data or the settings cannot be used.
        FitError: If every candidate fails, or the winner's refit does.
    """
    call = spelled_call(search, locals())
    arguments = with_defaults("search", {"refit": True} | arguments)
    if not isinstance(nested, bool):
        raise InputError(f"nested must be True or False, not {nested!r}.")
    count_workers(arguments["n_jobs"], arguments["executor"])
    candidates = candidates_in(space, n_candidates, arguments["seed"])
    studies = _studies(builder, candidates, X, y, arguments, call)
    plan, metrics = studies[0].setup.plan, _shared_metrics(studies)
    _refuse_too_many(len(studies) * len(plan) * (1 + INNER_FOLDS * nested))
    jobs = [("outer", index, study) for index, study in enumerate(studies)]
    if nested:
        inside = inner_plan(plan)
        jobs += [("inner", index, study.on(inside)) for index, study in enumerate(studies)]

    with _claimed(arguments["out"], candidates, studies[0]) as folder:
        runs = _train(jobs, arguments, folder)
        outer, inner, errors = judging.survivors(candidates, runs[: len(studies)], runs[len(studies) :])
        selection = judging.select(metrics[0], candidates, outer, inner, errors, n_candidates is not None)
        estimates = judging.unbiased_estimates(metrics, selection, outer)
        run, study = outer[selection.best], studies[selection.best]
        findings = [
            *study.findings,
            *judging.failures(candidates, errors),
            *check_outcomes(run, metrics[0], estimates[metrics[0].name]),
        ]
        if arguments["refit"]:
            (refit,) = _train([("refit", selection.best, _on_all_rows(study))], arguments, folder)
            if isinstance(refit, FitError):
                raise type(refit)(
                    f"The winner, {named(candidates[selection.best])}, failed on all rows. {refit.args[0]} "
                    "With refit=False its fold models predict."
                ) from refit
            run = replace(run, refit=refit.outcomes[0].model)
        winner = Result(run, metrics, estimates, findings)
        found = Search(winner, selection)
        if folder is not None:
            store_search(winner, selection, folder)
            _publish(found, folder)
        return found


def _studies(
    builder: Any, candidates: Sequence[Params], X: Any, y: Any, arguments: Mapping[str, Any], call: str
) -> list[Study]:
    models = [realise(builder, params) for params in candidates]
    for name in models[0][1]:
        if arguments[name] is not None and all(name in settings for _, settings in models):
            raise InputError(f"{name} is both an argument and in the space. Leave one of them out.")
    request = Request.of(models[0][0], X, y, {**arguments, "refit": False}, call)
    studies: list[Study] = []
    for params, (model, settings) in zip(candidates, models, strict=True):
        options = replace(request.options, settings=replace(request.options.settings, **settings))
        try:
            check_settings(options.settings)
            source = source_for(model, request.dataset, options) if studies else request.source
            studies.append(make_study(source, request.dataset, request.plan, options, studies))
        except InputError as error:
            raise InputError(f"For {named(params)}: {error}") from error
    return studies


def _shared_metrics(studies: Sequence[Study]) -> tuple[Metric, ...]:
    """Probabilities and decision values cannot be pooled, so a mix of them is scored by its predictions."""
    first = studies[0]
    if len({study.setup.recipe.confidence for study in studies}) == 1:
        return first.metrics
    wanted, target, weights = first.options.metrics, first.dataset.target, first.dataset.weights
    return choose_metrics(wanted, target, weights=weights, has_confidence=False, is_probability=False)


def _refuse_too_many(fits: int) -> None:
    if fits > MOST_FITS:
        raise InputError(
            f"That would be {fits:,} fits, and the limit is {MOST_FITS:,}. Use fewer candidates or folds."
        )


def _on_all_rows(study: Study) -> Study:
    plan = study.setup.plan
    fit = plan.fit(len(plan))
    return study.on(replace(plan, splits=(Split(fit.repeat, fit.fold, fit.test, fit.train),)))


def _train(
    jobs: Sequence[tuple[str, int, Study]], arguments: Mapping[str, Any], folder: Path | None
) -> list[Run | FitError]:
    folders = [folder and candidate_folder(folder, stage, index) for stage, index, _ in jobs]
    studies = [labelled(study, f"candidate-{index}/{stage}") for stage, index, study in jobs]
    n_jobs, executor, progress = arguments["n_jobs"], arguments["executor"], arguments["progress"]
    return train_together(studies, n_jobs, executor, folders, progress, within=folder)


@contextlib.contextmanager
def _claimed(out: Any, candidates: Sequence[Params], first: Study) -> Iterator[Path | None]:
    """Neither metrics nor nesting change a fit, so a stored search can be scored anew or made nested."""
    if out is None:
        yield None
        return
    space = {"candidates": str(len(candidates)), "space": fingerprint(list(candidates))}
    with claim(path := path_of(out), "search", space | identity_of(first)):
        yield path


def _publish(found: Search, folder: Path) -> None:
    write_table(found.summary.reset_index(), folder / "summary.csv")
    candidates = found.candidates.assign(params=found.candidates["params"].map(named))
    settings = [name for name in candidates if name.startswith("param_")]
    candidates[settings] = candidates[settings].map(spelled)
    write_table(candidates.reset_index(), folder / "candidates.csv")
    write_report(found, folder)
