"""A run: what was settled before training, and what came of each fit."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any

import numpy as np

from foldwise.data.reader import Reader
from foldwise.engines.protocol import ModelInfo, Prediction
from foldwise.execution.trainer import FoldModel, Outcome
from foldwise.metrics.grouping import by_group
from foldwise.metrics.out_of_fold import ENDLESS_ROWS, OutOfFold
from foldwise.metrics.thresholds import Threshold
from foldwise.splits import Plan
from foldwise.splits.plan import Split

NO_ENGINE: Any = "none"
"""The engine of a run that holds predictions and no models."""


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

    @property
    def is_test_set(self) -> bool:
        """Whether fixed weights were tested on all the rows, and their training is no part of the plan."""
        return len(self.plan) == 1 and self.plan.train_size(self.plan.splits[0]) == 0

    def without_model(self) -> "Metadata":
        """Only the fields of this class."""
        return Metadata(**{each.name: getattr(self, each.name) for each in fields(Metadata)})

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

        sizes = (
            oof.train_sizes if self.is_test_set else np.array([trained_on(split) for split in plan.splits])
        )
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
            train_sizes=np.array(
                [ENDLESS_ROWS] if self.is_test_set else list(map(plan.train_size, plan.splits))
            ),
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
    row_hashes: np.ndarray | None = None
    """Of each row's features as the reader gives them, to tell whether outside rows are new."""
    named_columns: tuple[tuple[str, Any, str | None], ...] = ()
    """The argument, column and any pattern behind the groups, times and weights that came from X."""

    @property
    def has_models(self) -> bool:
        return self.model_info.engine != NO_ENGINE


@dataclass(frozen=True, eq=False)
class Run:
    metadata: RunMetadata
    outcomes: tuple[Outcome, ...]
    """In the order of the plan."""
    refit: FoldModel | None = None
    """The model trained on all rows, if that was asked for."""

    def __post_init__(self) -> None:
        """Whether a training function gives probabilities or only labels shows when it has run."""
        info, target = self.metadata.model_info, self.metadata.plan.target
        lacking = [each.prediction.confidence is None for each in self.outcomes]
        if info.confidence is None or not any(lacking):
            return
        if all(lacking):
            vars(self)["metadata"] = replace(self.metadata, model_info=replace(info, confidence=None))
            return

        def certain(prediction: Prediction) -> Prediction:
            """Probabilities that were all 0 or 1 have been taken for labels."""
            return replace(prediction, confidence=target.as_columns(prediction.predicted).astype(float))

        vars(self)["outcomes"] = tuple(
            replace(each, prediction=certain(each.prediction)) if lacks else each
            for each, lacks in zip(self.outcomes, lacking, strict=True)
        )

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
