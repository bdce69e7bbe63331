"""A model's input: shared rows, seen through one fit's preprocessing."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from foldwise.data.features import Features, as_dense, as_matrix, count_rows, sample_shape, take
from foldwise.data.items import Items
from foldwise.data.preprocessing.encoding import Encoding
from foldwise.data.preprocessing.transformers import transform_rows


@dataclass(frozen=True, eq=False)
class SharedRows:
    """Rows that many fits read and none changes."""

    features: Features
    memo: dict[Any, Any] = field(default_factory=dict)
    """What one model has computed from these rows and others can use."""

    @cached_property
    def matrix(self) -> np.ndarray:
        return as_matrix(self.features)


@dataclass(frozen=True, eq=False)
class Inputs:
    """Shared rows with one fit's encoding, which is applied only as rows are taken."""

    source: SharedRows
    encoding: Encoding | None = None

    def __len__(self) -> int:
        return count_rows(self.source.features)

    @property
    def shape(self) -> Any:
        """Of one row: a tuple, or a list or dict of tuples for several inputs."""
        return self.encoding.shape if self.encoding else sample_shape(self.source.features)

    def take(self, rows: np.ndarray) -> Features:
        """A copy of these rows, ready for the model. Items have a constant in place of their labels."""
        if self.encoding:
            return self.encoding.apply(self.source.matrix[rows])
        return take(self.source.features, rows) if self.items is None else self.items[rows].given()

    @property
    def items(self) -> Items | None:
        """The rows, if they stay in the user's own container."""
        return features if isinstance(features := self.source.features, Items) else None


@dataclass(frozen=True, eq=False)
class Preprocessor:
    """What one fit learned about the data before training."""

    encoding: Encoding | None = None
    transformer: Any = None
    """Fitted. Where the training rows were resampled, a tuple of the transformers around the resamplers."""
    target_center: np.ndarray | None = None
    target_spread: np.ndarray | None = None
    shape: tuple[int, ...] | None = None
    """Of a row that has been through the transformer."""
    sparse: bool = False
    """Whether the model takes the transformer's output sparse."""

    def inputs(self, source: SharedRows) -> Inputs:
        """The rows as this fit's model takes them."""
        steps = self.transformer if isinstance(self.transformer, tuple) else (self.transformer,)
        if self.transformer is None or not steps:
            return Inputs(source, self.encoding)
        features = source.features
        for step in steps:
            features = transform_rows(step, features)
        return Inputs(SharedRows(features if self.sparse else as_dense(features)))

    def unscale(self, predicted: np.ndarray) -> np.ndarray:
        """Predictions in the targets' own units."""
        if self.target_spread is None:
            return predicted
        return predicted * self.target_spread + self.target_center
