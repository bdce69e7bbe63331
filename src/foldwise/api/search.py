"""`search`: which settings, and how good is the choice?"""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from foldwise.api.cross_validation import spelled_call, with_defaults
from foldwise.api.experiment import Experiment, Request, labelled, make_experiment, source_for
from foldwise.api.identity import identity_of
from foldwise.api.search_selection import failures, inner_plan, select, survivors, unbiased_estimates
from foldwise.api.search_space import Params, Space, candidates_in, realise
from foldwise.api.training import train_together
from foldwise.checks import check_outcomes
from foldwise.engines.hashing import fingerprint
from foldwise.engines.selection import check_settings
from foldwise.errors import FitError, InputError
from foldwise.execution.run import Run
from foldwise.execution.scheduler import count_workers
from foldwise.metrics.definition import Metric
from foldwise.metrics.resolution import choose_metrics
from foldwise.reporting.search import named, spelled
from foldwise.results.export import write_report, write_table
from foldwise.results.persistence import candidate_folder, store_search
from foldwise.results.result import Result
from foldwise.results.search import Search
from foldwise.splits.plan import INNER_FOLDS, Split
from foldwise.storage.folder import claim, path_of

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
    experiments = _studies(builder, candidates, X, y, arguments, call)
    plan, metrics = experiments[0].metadata.plan, _shared_metrics(experiments)
    _refuse_too_many(len(experiments) * len(plan) * (1 + INNER_FOLDS * nested))
    jobs = [("outer", index, experiment) for index, experiment in enumerate(experiments)]
    if nested:
        inside = inner_plan(plan)
        jobs += [("inner", index, experiment.on(inside)) for index, experiment in enumerate(experiments)]

    with _claimed(arguments["out"], candidates, experiments[0]) as folder:
        runs = _train(jobs, arguments, folder)
        outer, inner, errors = survivors(candidates, runs[: len(experiments)], runs[len(experiments) :])
        selection = select(metrics[0], candidates, outer, inner, errors, n_candidates is not None)
        estimates = unbiased_estimates(metrics, selection, outer)
        run, experiment = outer[selection.best], experiments[selection.best]
        findings = [
            *experiment.findings,
            *failures(candidates, errors),
            *check_outcomes(run, metrics[0], estimates[metrics[0].name]),
        ]
        if arguments["refit"]:
            (refit,) = _train([("refit", selection.best, _on_all_rows(experiment))], arguments, folder)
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
) -> list[Experiment]:
    models = [realise(builder, params) for params in candidates]
    for name in models[0][1]:
        if arguments[name] is not None and all(name in settings for _, settings in models):
            raise InputError(f"{name} is both an argument and in the space. Leave one of them out.")
    request = Request.of(models[0][0], X, y, {**arguments, "refit": False}, call)
    experiments: list[Experiment] = []
    for params, (model, settings) in zip(candidates, models, strict=True):
        options = replace(request.options, settings=replace(request.options.settings, **settings))
        try:
            check_settings(options.settings)
            source = source_for(model, request.dataset, options) if experiments else request.source
            experiments.append(make_experiment(source, request.dataset, request.plan, options, experiments))
        except InputError as error:
            raise InputError(f"For {named(params)}: {error}") from error
    return experiments


def _shared_metrics(experiments: Sequence[Experiment]) -> tuple[Metric, ...]:
    """Probabilities and decision values cannot be pooled, so a mix of them is scored by its predictions."""
    first = experiments[0]
    if len({experiment.metadata.model_info.confidence for experiment in experiments}) == 1:
        return first.metrics
    wanted, target, weights = first.options.metrics, first.dataset.target, first.dataset.weights
    return choose_metrics(wanted, target, weights=weights, has_confidence=False, is_probability=False)


def _refuse_too_many(fits: int) -> None:
    if fits > MOST_FITS:
        raise InputError(
            f"That would be {fits:,} fits, and the limit is {MOST_FITS:,}. Use fewer candidates or folds."
        )


def _on_all_rows(experiment: Experiment) -> Experiment:
    plan = experiment.metadata.plan
    fit = plan.fit(len(plan))
    return experiment.on(replace(plan, splits=(Split(fit.repeat, fit.fold, fit.test, fit.train),)))


def _train(
    jobs: Sequence[tuple[str, int, Experiment]], arguments: Mapping[str, Any], folder: Path | None
) -> list[Run | FitError]:
    folders = [folder and candidate_folder(folder, stage, index) for stage, index, _ in jobs]
    experiments = [labelled(experiment, f"candidate-{index}/{stage}") for stage, index, experiment in jobs]
    n_jobs, executor, progress = arguments["n_jobs"], arguments["executor"], arguments["progress"]
    return train_together(experiments, n_jobs, executor, folders, progress, within=folder)


@contextlib.contextmanager
def _claimed(out: Any, candidates: Sequence[Params], first: Experiment) -> Iterator[Path | None]:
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
