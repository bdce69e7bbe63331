"""An experiment: one model on one plan, ready to train. Every refusal is made before one exists."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from foldwise.api.config import Config
from foldwise.api.problem import read_problem, require_framework, transformer_of
from foldwise.api.provenance import versions
from foldwise.api.scoring import with_threshold
from foldwise.checks import Finding, check_inputs
from foldwise.checks.overlap import hash_rows
from foldwise.data.dataset import Dataset
from foldwise.data.preprocessing.preparation import Preparation
from foldwise.data.raw import Part
from foldwise.engines.jobs import make_job
from foldwise.engines.selection import choose_engine
from foldwise.engines.source import ModelSource
from foldwise.execution.run import Run, RunMetadata
from foldwise.execution.scheduler import count_workers
from foldwise.execution.trainer import Trainer
from foldwise.metrics.definition import Metric
from foldwise.metrics.resolution import choose_metrics
from foldwise.reporting import mistakes
from foldwise.reporting.account import write_account
from foldwise.reporting.scoring import scoring_account
from foldwise.results.evaluation import Evaluation, check_score_by
from foldwise.results.result import Result
from foldwise.splits import Plan, make_plan


@dataclass(frozen=True, eq=False)
class Experiment:
    config: Config
    dataset: Dataset
    source: ModelSource
    trainer: Trainer
    metadata: RunMetadata
    metrics: tuple[Metric, ...]
    findings: tuple[Finding, ...]
    """Those that need no training."""

    @property
    def plan(self) -> Plan:
        return self.trainer.plan

    def on(self, plan: Plan) -> "Experiment":
        """The same model and data, on other splits."""
        trainer, metadata = replace(self.trainer, plan=plan), replace(self.metadata, plan=plan)
        return replace(self, trainer=trainer, metadata=metadata)

    def labelled(self, label: str) -> "Experiment":
        """The same experiment, with its callbacks' files in a folder of this name."""
        return replace(self, trainer=replace(self.trainer, label=label))

    def metrics_of(self, runs: Sequence[Run]) -> tuple[Metric, ...]:
        """The metrics that all these runs can be scored on, if they turn out to give only labels."""
        if {run.metadata.model_info.confidence for run in runs} <= {self.metadata.model_info.confidence}:
            return self.metrics
        wanted, target, weights = self.config.metrics, self.dataset.target, self.dataset.weights
        return choose_metrics(wanted, target, weights=weights, has_confidence=False, is_probability=False)

    def result_of(self, run: Run) -> Result:
        """Score a run of this experiment, and check how it went."""
        oof, has_images = run.out_of_fold, not self.trainer.preparation.input_spec.sequences
        return Result.scored(
            run,
            self.metrics_of([run]),
            self.findings,
            count_workers(self.config.n_jobs, self.config.executor),
            thumbnails=mistakes.thumbnails(self.dataset, oof) if has_images else {},
            file_names=mistakes.file_names(self.dataset, oof),
            source=self.source,
        )


def prepare(config: Config) -> Experiment:
    """Read the data, split it and choose the engine."""
    dataset, source = read_problem(config)
    return make_experiment(config, dataset, source, plan_for(config, dataset))


def plan_for(config: Config, dataset: Dataset) -> Plan:
    cv = config.cv.metadata.plan if isinstance(config.cv, Evaluation) else config.cv
    return make_plan(dataset, cv, config.repeats, config.gap, config.seed)


def make_experiment(
    config: Config, dataset: Dataset, source: ModelSource, plan: Plan, siblings: Sequence[Experiment] = ()
) -> Experiment:
    """Choose the engine and the metrics.

    `siblings` differ from this one only in model and training, so their prepared data and metrics are reused.
    """
    framework = require_framework(source.example)
    input_spec = framework.input_spec(source.example)
    twin = next((each for each in siblings if each.trainer.preparation.input_spec == input_spec), None)
    if twin is None:
        preparation = Preparation(dataset, input_spec, transformer_of(config, dataset), config.class_weight)
    else:
        preparation = twin.trainer.preparation
    engine, obstacle = choose_engine(framework, source, make_job(preparation, plan.fit(0)), config.settings)
    info = engine.model_info
    alike = (each.metrics for each in siblings if each.metadata.model_info.confidence == info.confidence)
    metrics = next(alike, None) or choose_metrics(
        config.metrics,
        dataset.target,
        weights=dataset.weights,
        has_confidence=info.confidence is not None,
        is_probability=info.confidence == "probabilities",
    )
    engine = with_threshold(engine, config, dataset, plan, metrics)
    info = engine.model_info
    metadata = RunMetadata(
        plan=plan,
        positions=dataset.positions,
        weights=dataset.weights,
        group_names=dataset.group_names,
        account=(
            *write_account(dataset, plan, preparation, info, obstacle),
            *scoring_account(plan, config.score_by),
        ),
        command=config.command,
        versions=versions(),
        model_info=info,
        reader=preparation.reader,
        score_by=config.score_by,
        row_hashes=hash_rows(preparation.source.features) if twin is None else twin.metadata.row_hashes,
        named_columns=tuple(_named_columns(config, dataset)),
    )
    if not siblings:
        check_score_by(metadata)
    findings = tuple(check_inputs(dataset, plan, preparation.reader)) if twin is None else twin.findings
    return Experiment(
        config, dataset, source, Trainer(plan, preparation, engine), metadata, metrics, findings
    )


def _named_columns(config: Config, dataset: Dataset) -> Iterator[tuple[str, Any, str | None]]:
    groups, found = config.groups, dataset.dependence.get("subjects")
    if groups is None and dataset.groups is not None and found and not (found.part or found.in_index):
        groups = found.column
    for argument, value in {
        "groups": groups,
        "time": config.time,
        "sample_weight": config.sample_weight,
    }.items():
        if isinstance(value, Part):
            yield argument, value.column, value.pattern
        elif type(value) in (str, int):
            yield argument, value, None
