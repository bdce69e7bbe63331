"""Everything that is settled, and every refusal that is made, before training starts."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from difflib import get_close_matches
from typing import Any

import numpy as np

from foldwise.api.provenance import versions
from foldwise.checks import Finding, check_inputs
from foldwise.data.dataset import Dataset, make_dataset
from foldwise.data.images.loader import ImageLoader
from foldwise.data.preprocessing.preparation import InputSpec, Preparation
from foldwise.data.raw import RawData, gather
from foldwise.data.target import Target
from foldwise.data.task import Predicts, UnclearTask
from foldwise.data.torch_datasets import loader_batch_size
from foldwise.engines.frameworks import Framework, framework_of
from foldwise.engines.jobs import make_job
from foldwise.engines.protocol import Engine, Job, Settings, Trained, Watcher
from foldwise.engines.seeding import declared_parameters
from foldwise.engines.selection import check_settings, choose_engine
from foldwise.engines.source import ModelSource, build
from foldwise.errors import InputError
from foldwise.execution.run import Metadata
from foldwise.execution.trainer import Trainer
from foldwise.metrics.builtin import BUILT_IN
from foldwise.metrics.definition import Metric
from foldwise.metrics.resolution import WantedMetrics, choose_metrics
from foldwise.models.builtin import LONGEST_SIDE, BuiltIn
from foldwise.reporting.account import write_account
from foldwise.results.result import Result
from foldwise.results.search import Search
from foldwise.splits import Plan, make_plan
from foldwise.splits.plan import NO_ROWS
from foldwise.splits.schemes import fold_column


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
class Experiment:
    dataset: Dataset
    trainer: Trainer
    metadata: Metadata
    metrics: tuple[Metric, ...]
    findings: tuple[Finding, ...]
    source: ModelSource
    options: Options

    def on(self, plan: Plan) -> "Experiment":
        """The same model and data, on other splits."""
        return replace(
            self, trainer=replace(self.trainer, plan=plan), metadata=replace(self.metadata, plan=plan)
        )


def understand(model: Any, given: RawData, options: Options) -> tuple[Dataset, ModelSource]:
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
    if options.task is None and predicts and (predicts == "values") == dataset.target.task.is_discrete:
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
    return not target.task.is_discrete and values.shape[1] == 1 and not (values % 1).any()


def source_for(model: Any, dataset: Dataset, options: Options) -> ModelSource:
    """A function is called once, to see what it builds."""
    if framework_of(model) is not None or not callable(model):
        return ModelSource(model)

    def example(input_spec: InputSpec) -> Any:
        input_shape = None
        if "input_shape" in declared_parameters(model):
            preparation = Preparation(dataset, input_spec, options.preprocess, None)
            input_shape = preparation.for_fit(np.arange(len(dataset)), NO_ROWS).inputs.shape
        return build(model, input_shape, dataset.target, options.settings.seed)

    first = example(InputSpec("numbers", accepts_nan=True, images="bytes"))
    # Only now is the framework known, and with it where an image's channels go.
    input_spec = _framework(first).input_spec(first)
    return ModelSource(
        example(input_spec) if dataset.image_loader and input_spec.images == "torch" else first, model
    )


def make_experiment(
    source: ModelSource, dataset: Dataset, plan: Plan, options: Options, siblings: Sequence[Experiment] = ()
) -> Experiment:
    """`siblings` differ only in model and training. One with the same appetite lends its prepared data."""
    framework = _framework(source.example)
    input_spec = framework.input_spec(source.example)
    twin = next(
        (experiment for experiment in siblings if experiment.trainer.preparation.input_spec == input_spec),
        None,
    )
    if twin is None:
        preparation = Preparation(dataset, input_spec, options.preprocess, options.class_weight)
    else:
        preparation = twin.trainer.preparation
    engine, obstacle = choose_engine(framework, source, make_job(preparation, plan.fit(0)), options.settings)
    model_info, reader = engine.model_info, preparation.reader
    # Trying a function takes a moment, which a search need not spend on every candidate.
    alike = (
        experiment.metrics
        for experiment in siblings
        if experiment.metadata.model_info.confidence == model_info.confidence
    )
    metrics = next(alike, None) or choose_metrics(
        options.metrics,
        dataset.target,
        weights=dataset.weights,
        has_confidence=model_info.confidence is not None,
        is_probability=model_info.confidence == "probabilities",
    )
    account = write_account(dataset, plan, preparation, model_info, obstacle)
    metadata = Metadata(
        plan,
        model_info,
        reader,
        dataset.positions,
        dataset.weights,
        dataset.group_names,
        account,
        options.command,
        versions(),
    )
    return Experiment(
        dataset,
        Trainer(plan, preparation, engine),
        metadata,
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


_SETTINGS = tuple(field.name for field in fields(Settings))


@dataclass(frozen=True, eq=False)
class Request:
    source: ModelSource
    dataset: Dataset
    plan: Plan
    options: Options

    @classmethod
    def of(cls, model: Any, X: Any, y: Any, arguments: Mapping[str, Any], call: str) -> "Request":
        """`arguments` holds every keyword argument of `cross_validate`."""
        options = _options(arguments, call)
        if options.settings.batch_size is None and not hasattr(model, "get_params"):
            settings = replace(options.settings, batch_size=loader_batch_size(X))
            options = replace(options, settings=settings)
        longest_side = LONGEST_SIDE if isinstance(model, BuiltIn) else ImageLoader.longest_side
        image_loader = ImageLoader.of(arguments["image_size"], arguments["backbone"], longest_side)
        per_row = arguments["groups"], arguments["time"], arguments["sample_weight"]
        given = gather(X, y, *per_row, image_loader, fold_column(arguments["cv"]))
        dataset, source = understand(model, given, options)
        return cls(source, dataset, plan_for(dataset, arguments), options)

    def experiment(self) -> Experiment:
        return make_experiment(self.source, self.dataset, self.plan, self.options)


def plan_for(dataset: Dataset, arguments: Mapping[str, Any]) -> Plan:
    if isinstance(cv := arguments["cv"], Result | Search):
        cv = cv.run.metadata.plan
    return make_plan(dataset, cv, arguments["repeats"], arguments["gap"], arguments["seed"])


def _options(arguments: Mapping[str, Any], call: str) -> Options:
    settings = {name: arguments[name] for name in _SETTINGS}
    settings["callbacks"] = tuple(settings["callbacks"])
    keep = arguments["keep"]
    return Options(
        Settings(**settings),
        task=arguments["task"],
        positive=arguments["positive"],
        preprocess=_checked(arguments["preprocess"], arguments["pretrained"]),
        keep=[keep] if isinstance(keep, str) else keep,
        class_weight=arguments["class_weight"],
        metrics=arguments["metrics"],
        refit=arguments["refit"],
        command=call,
    )


def _checked(preprocess: Any, pretrained: bool) -> Any:
    if not hasattr(preprocess, "get_params"):
        return preprocess
    from foldwise.engines.sklearn.pretrained import checked_transformer

    return checked_transformer(preprocess, pretrained)


def suggestion(name: object, known: Iterable[str]) -> str:
    close = get_close_matches(str(name), list(known), n=1)
    return f" Did you mean {close[0]!r}?" if close else ""


def labelled(experiment: Experiment, label: str) -> Experiment:
    """The same study, with jobs that carry this label if there are callbacks to use it."""
    if not experiment.options.settings.callbacks:
        return experiment
    return replace(
        experiment,
        trainer=replace(experiment.trainer, engine=_LabelledEngine(experiment.trainer.engine, label)),
    )


class _LabelledEngine:
    def __init__(self, engine: Engine, label: str) -> None:
        self._engine, self._label = engine, label
        self.model_info, self.stopping_share = engine.model_info, engine.stopping_share
        self.concurrency, self.fits_at_once = engine.concurrency, engine.fits_at_once
        self.model_bytes = engine.model_bytes

    def train(self, jobs: Sequence[Job], watcher: Watcher) -> Iterator[Trained]:
        return self._engine.train([replace(job, label=self._label) for job in jobs], watcher)

    def identity(self) -> Mapping[str, Any]:
        return self._engine.identity()
