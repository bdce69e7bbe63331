"""What a model is given in one fit. Everything that is learned here is learned from its training rows."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import pandas as pd

from foldwise.data.dataset import Dataset, as_weights
from foldwise.data.encoding import Encoding
from foldwise.data.features import (
    Features,
    as_features,
    holds_records,
    is_numeric,
    refuse_non_finite,
    sample_shape,
    take,
)
from foldwise.data.inputs import Inputs, Preprocessor, Source
from foldwise.data.pictures import as_torch_images
from foldwise.data.reading import Reader
from foldwise.data.target import Target
from foldwise.errors import InputError


@dataclass(frozen=True)
class Appetite:
    """What a model expects of the automatic preprocessing."""

    wants: Literal["encoded", "numbers", "raw"]
    accepts_nan: bool = False
    sequences: bool = False
    """Whether two-dimensional samples are (length, channels) and not grey images."""
    images: Literal["encoded", "bytes", "torch"] = "encoded"
    """How pixels from files come: scaled in each fit; from 0 to 255; or from 0 to 1 with channels first."""


@dataclass(frozen=True, eq=False)
class FitData:
    """Every row of the data, as one fit's model sees it."""

    inputs: Inputs
    target: Target
    """Scaled, if the preprocessor says so."""
    weights: np.ndarray | None
    """Of each row in the loss. Class weights leave the test rows alone."""
    preprocessor: Preprocessor


class Preparation:
    """The part of the preprocessing that all fits share."""

    def __init__(self, dataset: Dataset, appetite: Appetite, preprocess: Any, class_weight: Any) -> None:
        is_auto = isinstance(preprocess, str) and preprocess == "auto"
        if not (is_auto or preprocess is None or hasattr(preprocess, "fit_transform")):
            raise InputError(
                f'preprocess must be "auto", None or a scikit-learn transformer, not {preprocess!r}.'
            )
        features, self.target, self.weights = dataset.features, dataset.target, dataset.weights
        self.transformer = None if is_auto else preprocess
        self.appetite = appetite
        self.class_weight = _check_class_weight(class_weight, dataset.target)
        self.scale_targets = (
            appetite.wants == "encoded" and preprocess is not None and self.target.task == "regression"
        )
        takes_anything = appetite.wants == "raw" or self.transformer is not None
        own_pixels = appetite.images != "encoded" and dataset.pictures is not None and dataset.schema is None
        torch_images = own_pixels and appetite.images == "torch"
        if torch_images:
            features = as_torch_images(np.asarray(features))
        needs_help = appetite.wants == "encoded" or dataset.from_file or not is_numeric(features)
        encoded = is_auto and needs_help and not (takes_anything or own_pixels)
        self.reader = Reader(
            shape=sample_shape(features),
            columns=tuple(features.columns) if isinstance(features, pd.DataFrame) else None,
            encoded=encoded,
            schema=dataset.schema,
            allow_nan=encoded or takes_anything or appetite.accepts_nan,
            blanked=() if encoded or preprocess is None else _blanks(dataset),
            pictures=dataset.pictures,
            torch_images=torch_images,
        )
        if encoded and holds_records(features):
            raise InputError("X is a list of records. Make it a table with pandas.DataFrame(X).")
        if encoded and dataset.matrix.shape[1] == 0:
            reasons = "; ".join(f"{found.column}: {found.kind}" for found in dataset.unusable)
            raise InputError(f"No usable feature is left ({reasons}). Add a column, or name one in keep.")
        if not (encoded or takes_anything or is_numeric(features)):
            raise InputError(
                'X has columns that are not numbers. Encode them, or leave preprocess at "auto".'
            )
        if not takes_anything:
            refuse_non_finite(_numbers_used(dataset, encoded), dataset.positions, self.reader.allow_nan)
        self.source = Source(dataset.matrix if encoded else self.reader.blank(features))

    def for_fit(self, train: np.ndarray, stop: np.ndarray) -> FitData:
        target, preprocessor = self.target, Preprocessor()
        if self.transformer is not None:
            preprocessor, inputs = self._transform(train)
        else:
            preprocessor = Preprocessor(self._encode(train) if self.reader.encoded else None)
            inputs = preprocessor.inputs(self.source)
        if self.scale_targets:
            center, spread = target.values[train].mean(axis=0), target.values[train].std(axis=0)
            spread[spread <= 1e-12 * np.abs(center)] = 1
            preprocessor = replace(preprocessor, target_center=center, target_spread=spread)
            target = replace(target, values=(target.values - center) / spread)
        return FitData(inputs, target, self._weigh(train, stop), preprocessor)

    def _encode(self, train: np.ndarray) -> Encoding:
        schema, shape = self.reader.schema, self.reader.shape
        if schema is not None or not isinstance(shape, tuple):
            return Encoding.learn(self.source.matrix, train, schema.level_counts if schema else ())
        return Encoding.learn(
            self.source.matrix, train, (), shape, pixel_axes(shape, self.appetite.sequences)
        )

    def _transform(self, train: np.ndarray) -> tuple[Preprocessor, Inputs]:
        from sklearn.base import clone

        transformer = clone(self.transformer)
        everything = fit_transformer(transformer, self.source, self.target, train)
        if self.appetite.wants != "raw":
            if not is_numeric(everything):
                raise InputError("preprocess left columns that are not numbers. Have it encode or drop them.")
            refuse_non_finite(everything, None, self.appetite.accepts_nan)
        return Preprocessor(transformer=transformer, shape=sample_shape(everything)), Inputs(
            Source(everything)
        )

    def _weigh(self, train: np.ndarray, stop: np.ndarray) -> np.ndarray | None:
        if self.class_weight is None:
            return self.weights
        classes, by_class = self.target.values, self.class_weight
        weights = np.ones(len(classes)) if self.weights is None else self.weights.copy()
        if isinstance(by_class, str):
            totals = np.bincount(classes[train], weights[train], minlength=self.target.n_outputs)
            by_class = np.divide(
                totals[totals > 0].mean(), totals, out=np.ones(len(totals)), where=totals > 0
            )
        for rows in train, stop:
            weights[rows] *= by_class[classes[rows]]
        return weights


def fit_transformer(transformer: Any, source: Source, target: Target, train: np.ndarray) -> Features:
    """Fit a scikit-learn transformer on the training rows, and give all rows as it transforms them."""
    learned = transformer.fit_transform(take(source.features, train), target.decode(target.values[train]))
    everything: Any = Preprocessor(transformer=transformer).inputs(source).source.features.copy()
    # Some transformers, such as target encoders, treat the rows that they learn from differently.
    rows = everything.iloc if isinstance(everything, pd.DataFrame) else everything
    rows[train] = as_features(learned, several=False)
    return everything


def pixel_axes(shape: tuple[int, ...], sequences: bool) -> tuple[int, ...]:
    """The axes of a sample that are positions. What is left, if anything, is its channels."""
    if len(shape) == 2:
        return (0,) if sequences else (0, 1)
    channels_first = len(shape) == 3 and shape[0] <= 4 < shape[2]
    return (1, 2) if channels_first else tuple(range(len(shape) - 1))


def _numbers_used(dataset: Dataset, encoded: bool) -> Features:
    if not isinstance(dataset.features, pd.DataFrame):
        return dataset.features if is_numeric(dataset.features) else dataset.matrix
    table = dataset.table if encoded and dataset.table is not None else dataset.features
    ignored = [found.column for found in dataset.unusable if encoded]
    return table.drop(columns=ignored).select_dtypes("number", exclude="timedelta")


def _blanks(dataset: Dataset) -> tuple[tuple[Any, Any], ...]:
    table = pd.DataFrame(dataset.features, copy=False) if dataset.schema else pd.DataFrame()
    return tuple(
        (found.column, table[found.column].dropna().iloc[:1].tolist()[0])
        for found in dataset.unusable
        if found.kind == "target"
    )


def _check_class_weight(class_weight: Any, target: Target) -> Any:
    """None, "balanced", or a weight for each class code."""
    if class_weight is None:
        return None
    if target.task != "classification":
        raise InputError(f"class_weight needs classes, but the task is {target.task}. Use sample_weight.")
    if class_weight == "balanced":
        return class_weight
    labels = target.labels.tolist()
    if not isinstance(class_weight, Mapping) or not set(class_weight) <= set(labels):
        raise InputError(
            f'class_weight must be "balanced" or a dict whose keys are among the classes {labels}.'
        )
    return as_weights("class_weight", np.array([class_weight.get(label, 1.0) for label in labels]))
