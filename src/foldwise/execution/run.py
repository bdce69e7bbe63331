"""A run: what was settled before training, and what came of each fit."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from foldwise.data.reader import Reader
from foldwise.engines.protocol import ModelInfo, Prediction
from foldwise.execution.trainer import FoldModel, Outcome
from foldwise.metrics.out_of_fold import OutOfFold
from foldwise.splits import Plan


@dataclass(frozen=True, eq=False)
class Metadata:
    """The rows and splits of a cross-validation, and how it was called for."""

    plan: Plan
    positions: np.ndarray
    """Each row's position in the user's X."""
    weights: np.ndarray | None
    group_names: np.ndarray | None
    account: tuple[tuple[str, str], ...]
    """Labelled lines that tell what was read, and how it is split and trained."""
    command: str
    versions: dict[str, str]

    def out_of_fold(self, predictions: Sequence[Prediction], is_probability: bool) -> OutOfFold:
        """Each fit's predictions for its test rows, laid end to end."""
        plan = self.plan
        confidences = [each.confidence for each in predictions if each.confidence is not None]
        return OutOfFold(
            task=plan.target.task,
            truth=plan.target.values,
            labels=plan.target.labels,
            rows=np.concatenate([split.test for split in plan.splits]),
            predicted=np.concatenate([each.predicted for each in predictions]),
            confidence=np.concatenate(confidences) if confidences else None,
            is_probability=is_probability,
            bounds=np.cumsum([0, *(len(split.test) for split in plan.splits)]),
            repeats=np.array([split.repeat for split in plan.splits]),
            train_sizes=np.array([plan.train_size(split) for split in plan.splits]),
            clusters=plan.clusters,
            weights=self.weights,
            forward_in_time=plan.time is not None,
            order=plan.order,
            positive=plan.target.positive,
        )


@dataclass(frozen=True, eq=False)
class RunMetadata(Metadata):
    """The metadata of a cross-validation that foldwise trains."""

    model_info: ModelInfo
    reader: Reader


@dataclass(frozen=True, eq=False)
class Run:
    metadata: RunMetadata
    outcomes: tuple[Outcome, ...]
    """In the order of the plan."""
    refit: FoldModel | None = None
    """The model trained on all rows, if that was asked for."""

    @cached_property
    def out_of_fold(self) -> OutOfFold:
        is_probability = self.metadata.model_info.confidence == "probabilities"
        return self.metadata.out_of_fold([outcome.prediction for outcome in self.outcomes], is_probability)
