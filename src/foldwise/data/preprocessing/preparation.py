"""What a model is given in one fit. Everything that is learned here is learned from its training rows."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import pandas as pd

from foldwise.data.dataset import Dataset, as_weights
from foldwise.data.features import (
    Features,
    as_dense,
    holds_records,
    is_numeric,
    is_sparse,
    refuse_non_finite,
    sample_shape,
)
from foldwise.data.images.loader import as_torch_images
from foldwise.data.preprocessing.encoding import Encoding
from foldwise.data.preprocessing.inputs import Inputs, Preprocessor, SharedRows
from foldwise.data.preprocessing.resamplers import is_resampler, require_origins, resample
from foldwise.data.preprocessing.transformers import (
    has_own_code,
    seeded_clone,
    steps_of,
    takes_sparse,
    transform_all,
)
from foldwise.data.reader import Reader
from foldwise.data.screening import HIDDEN, Unusable, is_named_like_identifier
from foldwise.data.target import Target
from foldwise.errors import InputError

_NO_ROWS = np.empty(0, np.int64)


@dataclass(frozen=True)
class InputSpec:
    """What a model expects of the automatic preprocessing."""

    wants: Literal["encoded", "numbers", "raw"]
    accepts_nan: bool = False
    sequences: bool = False
    """Whether two-dimensional samples are (length, channels) and not grey images."""
    images: Literal["encoded", "bytes", "torch"] = "encoded"
    """How pixels from files come: scaled in each fit; from 0 to 255; or from 0 to 1 with channels first."""
    accepts_sparse: bool = False


@dataclass(frozen=True, eq=False)
class FitData:
    """Every row of the data, as one fit's model sees it."""

    inputs: Inputs
    target: Target
    """Scaled, if the preprocessor says so."""
    weights: np.ndarray | None
    """Of each row in the loss. Class weights leave the test rows alone."""
    preprocessor: Preprocessor
    origins: np.ndarray | None = None
    """After resampling, the row of the data that each row is, if that is known."""


class Preparation:
    """The part of the preprocessing that all fits share."""

    def __init__(self, dataset: Dataset, input_spec: InputSpec, preprocess: Any, class_weight: Any) -> None:
        self._steps = steps_of(preprocess)
        self.resamplers = list(filter(is_resampler, self._steps))
        # Resamplers alone change which rows there are, and leave their preparation as it was.
        is_auto = (isinstance(preprocess, str) and preprocess == "auto") or (
            0 < len(self.resamplers) == len(self._steps)
        )
        if not (is_auto or preprocess is None or self.resamplers or hasattr(preprocess, "fit_transform")):
            raise InputError(
                f'preprocess must be "auto", None, a transformer or a resampler, not {preprocess!r}.'
            )
        features, self.target, self.weights = dataset.features, dataset.target, dataset.weights
        self.transformer = None if is_auto else preprocess
        self.has_own_code = any(map(has_own_code, self._steps))
        self.input_spec = input_spec
        self.class_weight = _check_class_weight(class_weight, dataset.target)
        self.scale_targets = (
            input_spec.wants == "encoded" and preprocess is not None and not self.target.task.is_discrete
        )
        takes_anything = input_spec.wants == "raw" or self.transformer is not None
        own_pixels = (
            input_spec.images != "encoded" and dataset.image_loader is not None and dataset.schema is None
        )
        torch_images = own_pixels and input_spec.images == "torch"
        if torch_images:
            features = as_torch_images(np.asarray(features))
        needs_help = input_spec.wants == "encoded" or dataset.from_file or not is_numeric(features)
        encoded = is_auto and needs_help and not (takes_anything or own_pixels)
        stays_sparse = is_sparse(features) and (
            input_spec.accepts_sparse if self.transformer is None else takes_sparse(self.transformer)
        )
        blanks = preprocess is not None and not (encoded and dataset.schema)
        self.reader = Reader(
            shape=sample_shape(features),
            columns=tuple(features.columns) if isinstance(features, pd.DataFrame) else None,
            encoded=encoded,
            schema=dataset.schema,
            allow_nan=encoded or takes_anything or input_spec.accepts_nan,
            blanked=_blanks(dataset) if blanks else (),
            image_loader=dataset.image_loader,
            torch_images=torch_images,
            sparse=stays_sparse,
        )
        if preprocess is not None:
            _refuse_unclear(dataset.unusable)
        if self.resamplers and is_auto:
            _check_resamplers(self.resamplers, self.reader, dataset)
        if encoded and holds_records(features):
            raise InputError("X is a list of records. Make it a table with pandas.DataFrame(X).")
        if (encoded or self.reader.blanked) and dataset.matrix.shape[1] == 0 and _is_all_hidden(self.reader):
            reasons = "; ".join(f"{found.column}: {found.kind}" for found in dataset.unusable)
            raise InputError(f"No usable feature is left ({reasons}). Add a column, or name one in keep.")
        if not (encoded or takes_anything or is_numeric(features)):
            raise InputError(
                'X has columns that are not numbers. Encode them, or leave preprocess at "auto".'
            )
        if not takes_anything:
            refuse_non_finite(_numbers_used(dataset, encoded), dataset.positions, self.reader.allow_nan)
        features = self.reader.blank(dataset.matrix if encoded else features)
        self.source = SharedRows(features if stays_sparse else as_dense(features))

    def for_fit(
        self, train: np.ndarray, stop: np.ndarray, test: np.ndarray = _NO_ROWS, seed: int = 0
    ) -> FitData:
        """All the rows of the data or, after resampling, the new training rows, then `stop`, then `test`."""
        target, weights, origins = self.target, self.weights, None
        preprocessor = Preprocessor(self._encode(train) if self.reader.encoded else None)
        inputs, real_train = preprocessor.inputs(self.source), train
        if self.resamplers:
            held = np.concatenate([stop, test])
            rows = inputs.take(train), inputs.take(held if len(held) else train[:1])
            made = resample(self._steps, *rows, target, np.concatenate([train, held]), seed)
            preprocessor, inputs = self._for_model(preprocessor, made.transformers, made.features)
            target, origins, count = made.target, made.origins, len(inputs) - len(held)
            train, stop = np.arange(count), count + np.arange(len(stop))
            weights = None if weights is None else weights[require_origins(origins, "sample_weight")]
        elif self.transformer is not None:
            transformer = seeded_clone(self.transformer, seed)
            features = transform_all(transformer, self.source.features, target.as_given(train), train)
            preprocessor, inputs = self._for_model(preprocessor, transformer, features)
        if self.scale_targets:
            values = self.target.values[real_train]
            center, spread = values.mean(axis=0), values.std(axis=0)
            spread[spread <= 1e-12 * np.abs(center)] = 1
            preprocessor = replace(preprocessor, target_center=center, target_spread=spread)
            target = replace(target, values=(target.values - center) / spread)
        return FitData(inputs, target, self._weigh(target, weights, train, stop), preprocessor, origins)

    def _encode(self, train: np.ndarray) -> Encoding:
        schema, shape = self.reader.schema, self.reader.shape
        if schema is not None or not isinstance(shape, tuple):
            return Encoding.learn(self.source.matrix, train, schema.level_counts if schema else ())
        return Encoding.learn(
            self.source.matrix, train, (), shape, pixel_axes(shape, self.input_spec.sequences)
        )

    def _for_model(
        self, preprocessor: Preprocessor, transformer: Any, features: Features
    ) -> tuple[Preprocessor, Inputs]:
        """Check a transformer's output, and give it the form that the model takes."""
        if self.input_spec.wants != "raw":
            if not is_numeric(features):
                raise InputError("preprocess left columns that are not numbers. Have it encode or drop them.")
            refuse_non_finite(features, None, self.input_spec.accepts_nan)
        sparse = self.input_spec.accepts_sparse
        return (
            replace(preprocessor, transformer=transformer, shape=sample_shape(features), sparse=sparse),
            Inputs(SharedRows(features if sparse else as_dense(features))),
        )

    def _weigh(
        self, target: Target, weights: np.ndarray | None, train: np.ndarray, stop: np.ndarray
    ) -> np.ndarray | None:
        if self.class_weight is None:
            return weights
        classes, by_class = target.values, self.class_weight
        weights = np.ones(len(classes)) if weights is None else weights.copy()
        if isinstance(by_class, str):
            totals = np.bincount(classes[train], weights[train], minlength=self.target.n_outputs)
            by_class = np.divide(
                totals[totals > 0].mean(), totals, out=np.ones(len(totals)), where=totals > 0
            )
        for rows in train, stop:
            weights[rows] *= by_class[classes[rows]]
        return weights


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
    """The columns to hide from a model that expects them, each with the constant that takes its place."""
    hidden, features = [found for found in dataset.unusable if found.kind in HIDDEN], dataset.features
    if not hidden or is_sparse(features):
        return tuple((found.column, 0) for found in hidden)
    table, blanks = pd.DataFrame(features, copy=False), []
    for found in hidden:
        column = table[found.column]
        if found.kind != "target" and column.dtype.kind in "iuf":
            blanks.append((found.column, 1))  # A large number would swamp a network's other inputs.
        # Other text that differs in each row, such as names or formulas, may be what a Pipeline reads.
        elif found.kind != "identifier" or is_named_like_identifier(found.column):
            blanks.append((found.column, column.dropna().iloc[:1].tolist()[0]))
    return tuple(blanks)


def _is_all_hidden(reader: Reader) -> bool:
    return reader.encoded or reader.shape == (len(reader.blanked),)


def _refuse_unclear(unusable: tuple[Unusable, ...]) -> None:
    for found in unusable:
        if found.kind == "unclear":
            raise InputError(
                f"It is unclear whether column {found.column!r} is a feature: {found.evidence}. "
                "If it is, name it in keep (--keep). If not, remove it (--drop)."
            )


def _check_resamplers(resamplers: list[Any], reader: Reader, dataset: Dataset) -> None:
    """Those that come without a transformer get the rows as the model would."""
    if not isinstance(reader.shape, tuple):
        raise InputError("A resampler takes one input. Join the arrays side by side, or use class_weight.")
    for resampler in resamplers:
        if (
            reader.encoded
            and (reader.columns or dataset.unusable)
            and hasattr(resampler, "categorical_features")
        ):
            raise InputError(
                f"{type(resampler).__name__} picks columns that the automatic preparation has changed. "
                "Follow it with an encoder in an imbalanced-learn Pipeline, and pass that as preprocess."
            )


def _check_class_weight(class_weight: Any, target: Target) -> Any:
    """None, "balanced", or a weight for each class code."""
    if class_weight is None:
        return None
    if not target.task.is_exclusive:
        raise InputError(f"class_weight needs classes, but the task is {target.task}. Use sample_weight.")
    if class_weight == "balanced":
        return class_weight
    labels = target.labels.tolist()
    if not isinstance(class_weight, Mapping) or not set(class_weight) <= set(labels):
        raise InputError(
            f'class_weight must be "balanced" or a dict whose keys are among the classes {labels}.'
        )
    return as_weights("class_weight", np.array([class_weight.get(label, 1.0) for label in labels]))
