"""Everything that is settled, and every refusal that is made, before training starts."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from foldwise.account import write_account
from foldwise.checks import Finding, check_inputs
from foldwise.data.dataset import Dataset, make_dataset
from foldwise.data.preparation import Appetite, Preparation
from foldwise.data.sources import Given
from foldwise.data.target import Target
from foldwise.data.task import Predicts, UnclearTask
from foldwise.engines.choosing import (
    Framework,
    ModelSource,
    build,
    check_settings,
    choose_engine,
    framework_of,
)
from foldwise.engines.jobs import make_job
from foldwise.engines.protocol import Settings
from foldwise.engines.seeding import declared_parameters
from foldwise.errors import InputError
from foldwise.provenance import versions
from foldwise.runs.run import Setup
from foldwise.runs.trial import Trial
from foldwise.splits import Plan
from foldwise.splits.plan import NO_ROWS
from foldwise.stats import Metric, WantedMetrics, choose_metrics
from foldwise.stats.built_in import BUILT_IN


@dataclass(frozen=True)
class Options:
    """The arguments of `cross_validate` that are neither data, splits nor machinery."""

    settings: Settings
    task: str | None = None
    positive: Any = None
    preprocess: Any = "auto"
    keep: Collection[Any] = ()
    class_weight: Any = None
    metrics: WantedMetrics = None
    refit: bool = False
    command: str = ""


@dataclass(frozen=True, eq=False)
class Study:
    dataset: Dataset
    trial: Trial
    setup: Setup
    metrics: tuple[Metric, ...]
    findings: tuple[Finding, ...]
    source: ModelSource
    options: Options

    def on(self, plan: Plan) -> "Study":
        """The same model and data, on other splits."""
        return replace(self, trial=replace(self.trial, plan=plan), setup=replace(self.setup, plan=plan))


def understand(model: Any, given: Given, options: Options) -> tuple[Dataset, ModelSource]:
    """The data and the model, together, since a model's loss may settle what the targets mean."""
    check_settings(options.settings)

    def dataset_for(predicts: Predicts) -> Dataset:
        return make_dataset(given, options.task, options.keep, predicts, options.positive)

    if (framework := framework_of(model)) and (predicts := framework.predicts(model)):
        return dataset_for(predicts), ModelSource(model)
    implied, doubt = _implied_by(options), None
    try:
        dataset = dataset_for(None)
    except UnclearTask as error:
        # A function that builds the same kind of model whatever it is told may yet settle it.
        if not implied and (framework or not callable(model) or "task" in declared_parameters(model)):
            raise
        dataset, doubt = dataset_for(implied or "values"), None if implied else error
    if implied == "classes" and options.task is None and _could_be_classes(dataset.target):
        dataset = dataset_for(implied)
    source = source_for(model, dataset, options)
    predicts = _framework(source.example).predicts(source.example)
    if doubt and not predicts:
        raise doubt
    if options.task is None and predicts and (predicts == "values") != (dataset.target.task == "regression"):
        dataset = dataset_for(predicts)
        source = source_for(model, dataset, options)
    return dataset, source


def _implied_by(options: Options) -> Predicts:
    """What the other arguments take the targets for."""
    if options.class_weight is not None or options.positive is not None:
        return "classes"
    wanted = options.metrics if isinstance(options.metrics, list | tuple) else [options.metrics]
    tasks = {BUILT_IN[name].tasks for name in wanted if isinstance(name, str) and name in BUILT_IN}
    return None if not tasks else "values" if ("regression",) in tasks else "classes"


def _could_be_classes(target: Target) -> bool:
    values = target.values
    return target.task == "regression" and values.shape[1] == 1 and not (values % 1).any()


def source_for(model: Any, dataset: Dataset, options: Options) -> ModelSource:
    """A function is called once, to see what it builds."""
    if framework_of(model) is not None or not callable(model):
        return ModelSource(model)

    def example(appetite: Appetite) -> Any:
        input_shape = None
        if "input_shape" in declared_parameters(model):
            preparation = Preparation(dataset, appetite, options.preprocess, None)
            input_shape = preparation.for_fit(np.arange(len(dataset)), NO_ROWS).inputs.shape
        return build(model, input_shape, dataset.target, options.settings.seed)

    first = example(Appetite("numbers", accepts_nan=True, images="bytes"))
    # Only now is the framework known, and with it where an image's channels go.
    appetite = _framework(first).appetite(first)
    return ModelSource(example(appetite) if dataset.pictures and appetite.images == "torch" else first, model)


def make_study(
    source: ModelSource, dataset: Dataset, plan: Plan, options: Options, siblings: Sequence[Study] = ()
) -> Study:
    """`siblings` differ only in model and training. One with the same appetite lends its prepared data."""
    framework = _framework(source.example)
    appetite = framework.appetite(source.example)
    twin = next((study for study in siblings if study.trial.preparation.appetite == appetite), None)
    if twin is None:
        preparation = Preparation(dataset, appetite, options.preprocess, options.class_weight)
    else:
        preparation = twin.trial.preparation
    engine, obstacle = choose_engine(framework, source, make_job(preparation, plan.fit(0)), options.settings)
    recipe, reader = engine.recipe, preparation.reader
    # Trying a function takes a moment, which a search need not spend on every candidate.
    alike = (study.metrics for study in siblings if study.setup.recipe.confidence == recipe.confidence)
    metrics = next(alike, None) or choose_metrics(
        options.metrics,
        dataset.target,
        weights=dataset.weights,
        has_confidence=recipe.confidence is not None,
        is_probability=recipe.confidence == "probabilities",
    )
    account = write_account(dataset, plan, preparation, recipe, obstacle)
    setup = Setup(
        plan,
        recipe,
        reader,
        dataset.positions,
        dataset.weights,
        dataset.group_names,
        account,
        options.command,
        versions(),
    )
    return Study(
        dataset,
        Trial(plan, preparation, engine),
        setup,
        metrics,
        tuple(check_inputs(dataset, plan, reader)) if twin is None else twin.findings,
        source,
        options,
    )


def _framework(model: Any) -> Framework:
    if (framework := framework_of(model)) is None:
        raise InputError(
            "model must be fw.MLP, fw.CNN, a Keras model, a torch module, a scikit-learn estimator "
            f"or a function that returns one of these, not {type(model).__name__}."
        )
    return framework
