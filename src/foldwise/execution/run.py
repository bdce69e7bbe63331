"""A run: what was settled before training, and what came of each fit."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from foldwise.data.reader import Reader
from foldwise.engines.protocol import ModelInfo, Prediction
from foldwise.execution.trainer import FoldModel, Outcome
from foldwise.metrics.grouping import by_group
from foldwise.metrics.out_of_fold import OutOfFold
from foldwise.metrics.thresholds import Threshold
from foldwise.splits import Plan
from foldwise.splits.plan import Split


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
    score_by: str = field(default="row", kw_only=True)
    """What each scored prediction is for: a "row" or a "group"."""

    def names_of(self, rows: np.ndarray) -> np.ndarray:
        """What the user calls these rows where they are scored: their positions in X, or their groups."""
        if self.score_by == "row" or self.plan.groups is None:
            return self.positions[rows]
        codes = self.plan.groups[rows]
        return codes if self.group_names is None else self.group_names[codes]

    def scored(self, oof: OutOfFold, thresholds: Threshold | None = None) -> OutOfFold:
        """The predictions of rows as they are scored. `thresholds` has a line for each fit."""
        plan, groups = self.plan, self.plan.groups
        if self.score_by == "row" or groups is None:
            return oof
        total = int(np.count_nonzero(np.bincount(groups)))

        def trained_on(split: Split) -> int:
            if split.train is None:
                return total - len(np.unique(groups[split.test]))
            return int(np.count_nonzero(np.bincount(groups[split.train])))

        sizes = np.array([trained_on(split) for split in plan.splits])
        return by_group(replace(oof, train_sizes=sizes), groups, plan.time, thresholds)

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
    def thresholds(self) -> Threshold | None:
        """The fits' thresholds, with a line for each."""
        found = [each.prediction.threshold for each in self.outcomes if each.prediction.threshold]
        return replace(found[0], values=np.array([each.values for each in found])) if found else None

    @cached_property
    def out_of_fold(self) -> OutOfFold:
        """The predictions that are scored."""
        return self.metadata.scored(self.row_predictions, self.thresholds)

    @cached_property
    def row_predictions(self) -> OutOfFold:
        is_probability = self.metadata.model_info.confidence == "probabilities"
        return self.metadata.out_of_fold([outcome.prediction for outcome in self.outcomes], is_probability)
