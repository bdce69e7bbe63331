"""All that is known about a cross-validation. Scores, tables and reports are views of this."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from foldwise.data.reader import Reader
from foldwise.engines.protocol import ModelInfo
from foldwise.execution.trainer import FoldModel, Outcome
from foldwise.metrics.out_of_fold import OutOfFold
from foldwise.splits import Plan


@dataclass(frozen=True, eq=False)
class Metadata:
    """What is settled before training starts."""

    plan: Plan
    model_info: ModelInfo
    reader: Reader
    positions: np.ndarray
    """Each row's position in the user's X."""
    weights: np.ndarray | None
    group_names: np.ndarray | None
    account: tuple[tuple[str, str], ...]
    """Labelled lines that tell what was read, and how it is split and trained."""
    command: str
    versions: dict[str, str]


@dataclass(frozen=True, eq=False)
class Run:
    metadata: Metadata
    outcomes: tuple[Outcome, ...]
    """In the order of the plan."""
    refit: FoldModel | None = None
    """The model trained on all rows, if that was asked for."""

    @cached_property
    def out_of_fold(self) -> OutOfFold:
        plan, predictions = self.metadata.plan, [outcome.prediction for outcome in self.outcomes]
        confidences = [p.confidence for p in predictions if p.confidence is not None]
        return OutOfFold(
            task=plan.target.task,
            truth=plan.target.values,
            labels=plan.target.labels,
            rows=np.concatenate([split.test for split in plan.splits]),
            predicted=np.concatenate([prediction.predicted for prediction in predictions]),
            confidence=np.concatenate(confidences) if confidences else None,
            is_probability=self.metadata.model_info.confidence == "probabilities",
            bounds=np.cumsum([0, *(len(split.test) for split in plan.splits)]),
            repeats=np.array([split.repeat for split in plan.splits]),
            train_sizes=np.array([plan.train_size(split) for split in plan.splits]),
            clusters=plan.clusters,
            weights=self.metadata.weights,
            forward_in_time=plan.time is not None,
            positive=plan.target.positive,
        )
