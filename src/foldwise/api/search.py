"""`search`: which settings, and how good is the choice?"""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from foldwise.api.config import Config
from foldwise.api.experiment import Experiment, make_experiment, plan_for
from foldwise.api.identity import identity_of
from foldwise.api.problem import read_problem, source_for
from foldwise.api.search_selection import failures, inner_plan, select, survivors, unbiased_estimates
from foldwise.api.search_space import Params, Space, candidates_in, realise
from foldwise.api.training import trained
from foldwise.checks import check_outcomes
from foldwise.engines.hashing import fingerprint
from foldwise.engines.selection import check_settings
from foldwise.errors import FitError, InputError
from foldwise.execution.run import Run
from foldwise.execution.scheduler import count_workers
from foldwise.metrics.definition import Metric
from foldwise.metrics.resolution import choose_metrics
from foldwise.reporting.search import named
from foldwise.results.folder import candidate_folder, write_search
from foldwise.results.search import Search
from foldwise.splits.plan import Split
from foldwise.storage.folder import claim, path_of

MOST_FITS = 1_000_000


def search(
    builder: Any,
    space: Space,
    X: Any,
    y: Any = None,
    *,
    n_candidates: int | None = None,
    nested: bool = True,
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
        nested: Repeat the whole choice inside each fit's training rows, which removes the bias of choosing
            at 2.5 to 4 times the fits. With False, a bootstrap removes most of it at no further fits.
        **arguments: Any other of `cross_validate`. The first metric chooses, and `refit` is on by default.

    Raises:
        InputError: Before any training, if any candidate, the data or the settings cannot be used.
        FitError: If every candidate fails, or the winner's refit does.
    """
    own = {"builder": builder, "space": space, "X": X, "y": y, "n_candidates": n_candidates, "nested": nested}
    config = Config.of(search, own, arguments, defaults={"refit": True})
    if not isinstance(nested, bool):
        raise InputError(f"nested must be True or False, not {nested!r}.")
    count_workers(config.n_jobs, config.executor)
    candidates = candidates_in(space, n_candidates, config.seed)
    experiments = _experiments(replace(config, refit=False), candidates)
    plan, metrics = experiments[0].plan, _shared_metrics(experiments)
    stages = {"outer": plan}
    if nested and len(experiments) > 1:
        stages["inner"] = inner_plan(plan)
    _refuse_too_many(len(experiments) * sum(map(len, stages.values())))
    staged = {(stage, i): each.on(stages[stage]) for stage in stages for i, each in enumerate(experiments)}

    with _claimed(config.out, candidates, experiments[0]) as folder:
        runs = _train(staged, folder)
        outer, inner, errors = survivors(candidates, runs[: len(experiments)], runs[len(experiments) :])
        if any(run.row_predictions.confidence is None for run in outer.values()):
            metrics = experiments[0].metrics_of(list(outer.values()))
        selection = select(metrics[0], candidates, outer, inner, errors, n_candidates is not None)
        estimates = unbiased_estimates(metrics, selection, outer)
        run, winner = outer[selection.best], experiments[selection.best]
        findings = [
            *winner.findings,
            *failures(candidates, selection.errors),
            *check_outcomes(run, metrics[0], estimates[metrics[0].name]),
        ]
        if config.refit:
            (refit,) = _train({("refit", selection.best): _on_all_rows(winner)}, folder)
            if isinstance(refit, FitError):
                raise type(refit)(
                    f"The winner, {named(candidates[selection.best])}, failed on all rows. {refit.args[0]} "
                    "With refit=False its fold models predict."
                ) from refit
            run = replace(run, refit=refit.outcomes[0].model)
        found = Search.won_by(
            run, selection, metrics=metrics, estimates=estimates, findings=findings, source=winner.source
        )
        if folder is not None:
            write_search(found, folder)
        return found


def _experiments(config: Config, candidates: Sequence[Params]) -> list[Experiment]:
    """One for each candidate, all on the same data and plan."""
    models = [realise(config.model, params) for params in candidates]
    for name in models[0][1]:
        if getattr(config, name) is not None and all(name in settings for _, settings in models):
            raise InputError(f"{name} is both an argument and in the space. Leave one of them out.")
    dataset, source = read_problem(replace(config, model=models[0][0]))
    plan = plan_for(config, dataset)
    experiments: list[Experiment] = []
    for params, (model, settings) in zip(candidates, models, strict=True):
        own = replace(config, model=model, **settings)
        try:
            check_settings(own.settings)
            source = source_for(own, dataset) if experiments else source
            experiments.append(make_experiment(own, dataset, source, plan, experiments))
        except InputError as error:
            raise InputError(f"For {named(params)}: {error}") from error
    return experiments


def _shared_metrics(experiments: Sequence[Experiment]) -> tuple[Metric, ...]:
    """The metrics that all can be scored on. Probabilities and decision values cannot be pooled."""
    first = experiments[0]
    if len({experiment.metadata.model_info.confidence for experiment in experiments}) == 1:
        return first.metrics
    wanted, target, weights = first.config.metrics, first.dataset.target, first.dataset.weights
    return choose_metrics(wanted, target, weights=weights, has_confidence=False, is_probability=False)


def _refuse_too_many(fits: int) -> None:
    if fits > MOST_FITS:
        raise InputError(
            f"That would be {fits:,} fits, and the limit is {MOST_FITS:,}. Use fewer candidates or folds."
        )


def _on_all_rows(experiment: Experiment) -> Experiment:
    fit = experiment.plan.fit(len(experiment.plan))
    return experiment.on(replace(experiment.plan, splits=(Split(fit.repeat, fit.fold, fit.test, fit.train),)))


def _train(staged: Mapping[tuple[str, int], Experiment], folder: Path | None) -> list[Run | FitError]:
    """Train experiments that go by their stage and candidate."""
    folders = [folder and candidate_folder(folder, stage, index) for stage, index in staged]
    labelled = [each.labelled(f"candidate-{index}/{stage}") for (stage, index), each in staged.items()]
    with trained(labelled, folders, within=folder) as runs:
        return runs


@contextlib.contextmanager
def _claimed(out: Any, candidates: Sequence[Params], first: Experiment) -> Iterator[Path | None]:
    """Hold the search's folder, if any. Metrics and nesting change no fit, so they may differ from before."""
    if out is None:
        yield None
        return
    space = {"candidates": str(len(candidates)), "space": fingerprint(list(candidates))}
    with claim(path := path_of(out), "search", space | identity_of(first)):
        yield path
