"""Features in their few forms: an array, a frame, a sparse matrix, or a list or dict of arrays."""

import math
import sys
import tempfile
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from foldwise.errors import InputError

Features: TypeAlias = np.ndarray | pd.DataFrame | list[np.ndarray] | dict[str, np.ndarray]
"""Or a SciPy matrix in CSR form, or `Items`, which are indexed like an array."""

MOST_DENSE_BYTES = 4_000_000_000
MOST_BYTES_IN_MEMORY = 1 << 30


def is_sparse(values: Any) -> bool:
    """Whether this is a SciPy sparse matrix. It does not import SciPy."""
    sparse = sys.modules.get("scipy.sparse")
    return sparse is not None and sparse.issparse(values)


def as_dense(features: Any, dtype: Any = None) -> Any:
    """A sparse matrix as an array; anything else as it is."""
    if not is_sparse(features):
        return features
    dtype = np.dtype(dtype or features.dtype)
    if (size := math.prod(features.shape) * dtype.itemsize) > MOST_DENSE_BYTES:
        raise InputError(
            f"A sparse matrix of shape {features.shape} would take {size / 1e9:,.1f} GB when made dense, and "
            f"the limit is {MOST_DENSE_BYTES / 1e9:.0f} GB. Reduce its columns, as "
            "preprocess=TruncatedSVD(100) does, or use a scikit-learn model that takes sparse input."
        )
    return features.astype(dtype, copy=False).toarray()


def as_sparse(values: Any) -> Any:
    """The values as a CSR matrix that stores each once. The user's own matrix is not changed."""
    from scipy import sparse

    matrix = values.tocsr() if is_sparse(values) else sparse.csr_array(numbers_of(values))
    if not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()
    if matrix.indices.dtype != np.int32 and max(matrix.nnz, *matrix.shape) < 1 << 31:
        # scikit-learn's trees and support vector machines take no wider indices.
        places = matrix.indices.astype(np.int32), matrix.indptr.astype(np.int32)
        matrix = type(matrix)((matrix.data, *places), shape=matrix.shape)
    return matrix


def as_array(values: Any) -> np.ndarray:
    """A tensor, sparse matrix, masked array or sequence as a NumPy array in native byte order."""
    if hasattr(values, "detach"):  # A torch tensor, perhaps on a GPU or in a graph.
        values = values.detach().cpu()
        values = values.to_dense() if getattr(values, "is_sparse", False) else values
    values = as_dense(values)
    if isinstance(values, np.ma.MaskedArray) and np.ma.is_masked(values):
        values = np.ma.filled(values.astype(float if values.dtype.kind in "biuf" else object), np.nan)
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise InputError("The rows differ in length. Pad or resize them to one shape.") from error
    if _holds_rows_of_numbers(array):
        return np.stack(array.tolist())
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))


def _holds_rows_of_numbers(array: np.ndarray) -> bool:
    """Whether each cell is an array of one shape, as in a frame's column of embeddings."""
    if (
        array.dtype != object
        or array.ndim != 1
        or not all(isinstance(cell, list | np.ndarray) for cell in array)
    ):
        return False
    try:
        return len({np.shape(cell) for cell in array}) == 1 and np.asarray(array[0]).dtype.kind in "biuf"
    except ValueError:  # A cell is ragged itself.
        return False


def as_frame(values: Any) -> pd.DataFrame | None:
    """A pandas or Polars frame as a pandas frame indexed by position; None for anything else."""
    if isinstance(values, pd.DataFrame):
        if values.columns.has_duplicates:
            repeated = values.columns[values.columns.duplicated()][0]
            raise InputError(f"More than one column is named {repeated!r}. Give each its own name.")
        return values.reset_index(drop=True)
    if hasattr(values, "get_columns"):  # Polars' own `to_pandas` would need pyarrow.
        return pd.DataFrame({column.name: column.to_numpy() for column in values.get_columns()})
    return None


def holds_records(features: Features) -> bool:
    """Whether each row is a mapping."""
    return isinstance(features, np.ndarray) and isinstance(features[0], Mapping)


def holds_several_inputs(X: Any, rows: int) -> bool:
    """Whether X is a dict or list of inputs, rather than a list of rows."""
    if isinstance(X, Mapping):
        return True
    return isinstance(X, list | tuple) and 0 < len(X) != rows and all(hasattr(part, "shape") for part in X)


def as_features(X: Any, several: bool) -> Features:
    """X in one of the forms of `Features`. It is a list or dict of inputs if `several`."""
    if several:
        named: dict = dict(X if isinstance(X, Mapping) else enumerate(X))
        arrays = {name: as_array(part) for name, part in named.items()}
        lengths = {name: len(np.atleast_1d(part)) for name, part in arrays.items()}
        if len(set(lengths.values())) != 1:
            listed = ", ".join(f"input {name!r} has {length}" for name, length in lengths.items())
            raise InputError(f"Every input needs the same number of rows, but {listed or 'X is empty'}.")
        return arrays if isinstance(X, Mapping) else list(arrays.values())
    if (frame := as_frame(X)) is not None:
        return frame
    if is_sparse(X) and X.ndim == 2 and X.dtype.kind in "biuf":
        return as_sparse(X)
    array = as_array(X)
    if array.ndim == 0:
        raise InputError(f"X must be an array, a data frame or a file's path, not {type(X).__name__}.")
    if is_numeric(array):
        return array[:, None] if array.ndim == 1 else array
    if array.ndim > 2 or array.dtype.kind == "c":
        raise InputError(f"X holds {array.dtype} values in the shape {array.shape}. Give real numbers.")
    return array if array.ndim == 1 else pd.DataFrame(array).infer_objects()


def is_numeric(features: Features) -> bool:
    """Whether every column of every input holds numbers or booleans."""
    if isinstance(features, pd.DataFrame):
        return all(dtype.kind in "biuf" for dtype in features.dtypes)
    return all(part.dtype.kind in "biuf" for part in parts_of(features))


def parts_of(features: Features) -> list[Any]:
    """The inputs as a list, even if there is only one."""
    if isinstance(features, dict):
        return list(features.values())
    return features if isinstance(features, list) else [features]


def map_parts(function: Callable[[Any], Any], features: Features) -> Any:
    """Apply a function to each input, and keep the list or dict around them."""
    if isinstance(features, dict):
        return {name: function(part) for name, part in features.items()}
    return [function(part) for part in features] if isinstance(features, list) else function(features)


def count_rows(features: Features) -> int:
    """The number of rows, which all inputs share."""
    return parts_of(features)[0].shape[0]


def take(features: Features, rows: np.ndarray) -> Features:
    """A copy of these rows of each input."""
    return map_parts(lambda part: part.take(rows) if isinstance(part, pd.DataFrame) else part[rows], features)


def random_rows(count: int, most: int) -> np.ndarray:
    """A fixed sample of row numbers. Its order is random, so that a file's cannot pass for a pattern."""
    return np.random.default_rng(0).choice(count, min(count, most), replace=False)


def spaced(count: int, most: int) -> slice:
    """Picks at most `most` of `count` rows or columns, evenly spaced."""
    return slice(None, None, math.ceil(count / most))


def sample_shape(features: Features) -> Any:
    """The shape of one row: a tuple, or a list or dict of tuples."""
    return map_parts(lambda part: part.shape[1:], features)


def numbers_of(part: np.ndarray | pd.DataFrame) -> np.ndarray:
    """A numeric frame's values; an array as it is."""
    if not isinstance(part, pd.DataFrame):
        return part
    if all(isinstance(dtype, np.dtype) and dtype.kind != "b" for dtype in part.dtypes):
        return part.to_numpy()
    return part.to_numpy(np.float64, na_value=np.nan)


def are_whole(values: np.ndarray) -> bool:
    """Whether every value is a whole number or NaN."""
    return np.array_equal(values, np.round(values), equal_nan=True)


def factorize(values: np.ndarray, sort: bool = False) -> tuple[np.ndarray, np.ndarray]:
    """Each value's code, and the distinct values. Texts are equal only if all their characters are."""
    if values.dtype != object:
        return pd.factorize(values, sort=sort)
    # Given only text, pandas 2 compares C strings, which end at a NUL and cannot hold undecodable bytes.
    codes, distinct = pd.factorize(np.append(values, np.array(None)), sort=sort)
    return codes[:-1], distinct


def as_matrix(features: Features) -> np.ndarray:
    """Numeric features as contiguous rows of float32, or of bytes. Not a copy if they already are."""
    features = as_dense(features, np.float32)
    flat = [numbers_of(part).reshape(len(part), -1) for part in parts_of(features)]
    joined = flat[0] if len(flat) == 1 else np.hstack(flat)
    with np.errstate(over="ignore"):
        return np.require(joined, np.uint8 if joined.dtype == np.uint8 else np.float32, ["C", "A"])


def refuse_non_finite(features: Features, positions: np.ndarray | None, allow_nan: bool) -> None:
    """Raise an error that names the first value that is missing, infinite or too large for float32."""
    largest = np.finfo(np.float32).max
    for part in parts_of(features):
        values = part.data if is_sparse(part) else numbers_of(part)
        if (
            values.dtype.kind != "f"
            or values.size == 0
            or -largest <= values.min() <= values.max() <= largest
        ):
            continue
        wrong = (np.abs(values) > largest) | (np.isnan(values) & (not allow_nan))
        if wrong.any():
            row, *within = map(int, np.unravel_index(wrong.argmax(), wrong.shape))
            value = values[row, *within]
            if is_sparse(part):
                row, within = int(np.searchsorted(part.indptr, row, "right")) - 1, [int(part.indices[row])]
            column = part.columns[within[0]] if isinstance(part, pd.DataFrame) else (within or [0])[-1]
            remedy = (
                "Nothing imputes missing values for this model: fill them in, or pass a transformer such as "
                "preprocess=SimpleImputer()."
                if np.isnan(value)
                else "Replace it with a number that fits float32, or leave the row out."
            )
            row = row if positions is None else positions[row]
            shown = "NaN" if np.isnan(value) else value
            raise InputError(f"X has {shown} in row {row}, column {column!r}. {remedy}")


def allocate(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """An empty array; a large one is mapped from a nameless file, which vanishes with it."""
    if np.prod(shape, dtype=float) * np.dtype(dtype).itemsize <= MOST_BYTES_IN_MEMORY:
        return np.empty(shape, dtype)
    with tempfile.TemporaryFile() as file:
        return np.memmap(file, dtype, "w+", shape=shape)
