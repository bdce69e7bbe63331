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
from foldwise.data.items import Items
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
from foldwise.data.screening.identifiers import is_named_like_identifier
from foldwise.data.target import Target
from foldwise.errors import InputError

_NO_ROWS = np.empty(0, np.int64)


@dataclass(frozen=True)
class InputSpec:
    """What a model expects of the automatic preprocessing."""

    wants: Literal["encoded", "numbers", "raw"]
    """Input that is always prepared; numbers, with only files and mixed tables prepared; or X as given."""
    accepts_nan: bool = False
    sequences: bool = False
    """Whether two-dimensional samples are (length, channels) and not grey images."""
    images: Literal["encoded", "bytes", "torch"] = "encoded"
    """How pixels from files come: scaled in each fit; from 0 to 255; or from 0 to 1 with channels first."""
    accepts_sparse: bool = False
    takes_y_as_given: bool = False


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
    positions: np.ndarray | None = None
    """Each row's position in the user's X, if that is known."""
    given_y: Any = None
    """y in the user's own container."""


class Preparation:
    """The preprocessing that all fits share. It refuses data that the model cannot take."""

    def __init__(self, dataset: Dataset, input_spec: InputSpec, preprocess: Any, class_weight: Any) -> None:
        is_auto = _is_automatic(preprocess)
        self.input_spec, self.target, self.weights = input_spec, dataset.target, dataset.weights
        self.transformer = None if is_auto else preprocess
        self._steps = steps_of(preprocess)
        self.resamplers = list(filter(is_resampler, self._steps))
        self.has_own_code = any(map(has_own_code, self._steps))
        self.class_weight = _check_class_weight(class_weight, self.target)
        self._scales_targets = (
            input_spec.wants == "encoded" and preprocess is not None and not self.target.task.is_discrete
        )
        self._positions: Any = dataset.positions
        self._given_y = dataset.given_y if input_spec.takes_y_as_given else None
        if dataset.items is not None:
            self.reader = _reader_of_items(dataset, dataset.items, is_auto)
            self.source = SharedRows(self.reader.blank(dataset.items))
            return
        # What a transformer or a Pipeline can take is its own affair.
        takes_anything = input_spec.wants == "raw" or self.transformer is not None
        self.reader = _make_reader(dataset, input_spec, self.transformer, is_auto, takes_anything)

        if preprocess is not None:
            _refuse_unclear(dataset)
        if self.resamplers and is_auto:
            _check_resamplers(self.resamplers, self.reader, dataset)
        _require_usable_features(dataset, self.reader)
        if not takes_anything:
            _require_numbers(dataset, self.reader)
        self.source = SharedRows(_shared_features(dataset, self.reader))

    def for_fit(
        self, train: np.ndarray, stop: np.ndarray, test: np.ndarray = _NO_ROWS, seed: int = 0
    ) -> FitData:
        """Learn a fit's preprocessing from `train`, and give the rows as its model sees them.

        These are all the rows of the data or, after resampling, the new training rows, `stop` and `test`.
        """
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
        if self._scales_targets:
            values = self.target.values[real_train]
            center, spread = values.mean(axis=0), values.std(axis=0)
            spread[spread <= 1e-12 * np.abs(center)] = 1
            preprocessor = replace(preprocessor, target_center=center, target_spread=spread)
            target = replace(target, values=(target.values - center) / spread)
        weights, positions = self._weigh(target, weights, train, stop), self._positions
        if self.resamplers:
            positions = None if origins is None else positions[origins]
        return FitData(inputs, target, weights, preprocessor, origins, positions, self._given_y)

    def _encode(self, train: np.ndarray) -> Encoding:
        schema, shape = self.reader.schema, self.reader.shape
        if schema is not None or not isinstance(shape, tuple):
            amounts = None if self.target.task.is_discrete else self.target.values
            levels = schema.level_counts if schema else ()
            return Encoding.learn(self.source.matrix, train, levels, amounts=amounts)
        shared_axes = pixel_axes(shape, self.input_spec.sequences)
        return Encoding.learn(self.source.matrix, train, (), shape, shared_axes)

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
        """The sample weights, times the class weights in the training and stopping rows."""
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


def _is_automatic(preprocess: Any) -> bool:
    """Whether `preprocess` is "auto", or only resamplers, which change the rows but not their preparation."""
    are_resamplers = [is_resampler(step) for step in steps_of(preprocess)]
    if (isinstance(preprocess, str) and preprocess == "auto") or (are_resamplers and all(are_resamplers)):
        return True
    if not (preprocess is None or any(are_resamplers) or hasattr(preprocess, "fit_transform")):
        raise InputError(
            f'preprocess must be "auto", None, a transformer or a resampler, not {preprocess!r}.'
        )
    return False


def _make_reader(
    dataset: Dataset, spec: InputSpec, transformer: Any, is_auto: bool, takes_anything: bool
) -> Reader:
    """Decide the form in which the data's rows, and later new ones, reach a fit."""
    features, shape = dataset.features, sample_shape(dataset.features)
    takes_pixels = spec.images != "encoded" and dataset.image_loader is not None and dataset.schema is None
    torch_images = takes_pixels and spec.images == "torch"
    needs_encoding = spec.wants == "encoded" or dataset.from_file or not is_numeric(features)
    encoded = is_auto and needs_encoding and not (takes_anything or takes_pixels)
    # An encoded table has no unusable columns left, and `preprocess=None` changes nothing.
    hides_columns = (is_auto or transformer is not None) and not (encoded and dataset.schema)
    return Reader(
        shape=(shape[-1], *shape[:-1]) if torch_images else shape,
        columns=tuple(features.columns) if isinstance(features, pd.DataFrame) else None,
        encoded=encoded,
        schema=dataset.schema,
        allow_nan=encoded or takes_anything or spec.accepts_nan,
        blanked=_blanks(dataset) if hides_columns else (),
        image_loader=dataset.image_loader,
        torch_images=torch_images,
        sparse=is_sparse(features)
        and (spec.accepts_sparse if transformer is None else takes_sparse(transformer)),
    )


def _reader_of_items(dataset: Dataset, items: Items, is_auto: bool) -> Reader:
    """A column of text that tells rows apart stays as it is, since the model may look rows up by it."""
    features = dataset.features
    columns = (
        tuple(features.columns)
        if isinstance(features, pd.DataFrame) and hasattr(items.source, "columns")
        else None
    )
    targets = {found.column for found in dataset.unusable if found.kind == "target"}
    blanks = [
        (name, value) for name, value in _blanks(dataset) if name in targets or not isinstance(value, str)
    ]
    return Reader(
        shape=items.row_shape,
        columns=columns,
        encoded=False,
        schema=dataset.schema,
        allow_nan=True,
        blanked=tuple(blanks) if is_auto and items.row_shape else (),
        as_given=True,
        label_parts=items.label_parts,
        several=items.several,
    )


def _shared_features(dataset: Dataset, reader: Reader) -> Features:
    """The data's own rows in the form that the reader gives to new ones."""
    if reader.torch_images:
        return as_torch_images(np.asarray(dataset.features))
    features = reader.blank(dataset.matrix if reader.encoded else dataset.features)
    return features if reader.sparse else as_dense(features)


def _blanks(dataset: Dataset) -> tuple[tuple[Any, Any], ...]:
    """The columns to hide from a model that expects them, each with the constant that takes its place."""
    hidden, features = [found for found in dataset.unusable if found.misleads], dataset.features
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


def _require_usable_features(dataset: Dataset, reader: Reader) -> None:
    if reader.encoded and holds_records(dataset.features):
        raise InputError("X is a list of records. Make it a table with pandas.DataFrame(X).")
    hides_all = reader.encoded or (reader.blanked and reader.shape == (len(reader.blanked),))
    if hides_all and dataset.matrix.shape[1] == 0:
        reasons = "; ".join(f"{found.column}: {found.kind}" for found in dataset.unusable)
        raise InputError(f"No usable feature is left ({reasons}). Add a column, or name one in keep.")


def _require_numbers(dataset: Dataset, reader: Reader) -> None:
    """Refuse text that nothing encodes, and numbers that are infinite, or missing with nothing to impute."""
    features = dataset.features
    if not (reader.encoded or is_numeric(features)):
        raise InputError('X has columns that are not numbers. Encode them, or leave preprocess at "auto".')
    if isinstance(features, pd.DataFrame):
        if reader.encoded and dataset.table is not None:
            features = dataset.table.drop(columns=[found.column for found in dataset.unusable])
        features = features.select_dtypes("number", exclude="timedelta")
    elif not is_numeric(features):
        features = dataset.matrix
    refuse_non_finite(features, dataset.positions, reader.allow_nan)


def _refuse_unclear(dataset: Dataset) -> None:
    for found in dataset.unusable:
        if found.kind == "unclear":
            raise InputError(
                f"It is unclear whether column {found.column!r} is a feature: {found.evidence}. "
                "If it is, name it in keep (--keep). If not, remove it (--drop)."
            )


def _check_resamplers(resamplers: list[Any], reader: Reader, dataset: Dataset) -> None:
    """Refuse resamplers that cannot work on rows in the form that the model gets."""
    if not isinstance(reader.shape, tuple):
        raise InputError("A resampler takes one input. Join the arrays side by side, or use class_weight.")
    changes_columns = reader.encoded and (reader.columns or dataset.unusable)
    for resampler in resamplers:
        if changes_columns and hasattr(resampler, "categorical_features"):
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
