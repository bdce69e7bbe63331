"""Running the user's transformers, and checking that each row that goes in comes out in its own place."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from foldwise.data.features import (
    Features,
    as_features,
    count_rows,
    is_sparse,
    random_rows,
    sample_shape,
    spaced,
    take,
)
from foldwise.errors import InputError

PROBED_ROWS = 256
FEW_ROWS = 2
MOST_COLUMNS_COMPARED = 256
TOLERATED = 0.25
"""Of a column's spread. Iterative methods answer a little differently for each batch."""
ROUNDING = 1e-4
MANY_VALUES = 20

_GIVE_DENSE_OUTPUT = "sklearn.decomposition", "sklearn.cluster", "sklearn.kernel_approximation"
_REMEDY = (
    "A transformer must give one row for each row, in order, from that row and what it learned in fit. "
    "Filter or sort the rows beforehand; to change only training rows, pass a resampler or augment."
)


def seeded_clone(estimator: Any, seed: int) -> Any:
    """An untrained copy, with this seed wherever the user left `random_state` open."""
    from sklearn.base import clone

    seed_open_states(copy := clone(estimator), seed)
    return copy


def seed_open_states(estimator: Any, seed: int | None) -> None:
    """Set each `random_state` that is None, nested ones included."""
    settings = estimator.get_params()
    if left_open := [name for name in settings if name.endswith("random_state") and settings[name] is None]:
        estimator.set_params(**dict.fromkeys(left_open, seed))


def steps_of(estimator: Any) -> list[Any]:
    """A Pipeline's steps, nested ones included; anything else is one step."""
    if not isinstance(getattr(estimator, "steps", None), list):
        return [] if estimator is None or isinstance(estimator, str) else [estimator]
    return [step for _, part in estimator.steps for step in steps_of(part)]


def takes_sparse(estimator: Any) -> bool:
    """Whether scikit-learn's tags allow sparse input. A Pipeline's own overlook steps that make it dense."""
    from sklearn.utils import get_tags

    for step in steps_of(estimator):
        if not (hasattr(step, "__sklearn_tags__") and get_tags(step).input_tags.sparse):
            return False
        if type(step).__module__.startswith(_GIVE_DENSE_OUTPUT) or _is_function(step):
            break
    return True


def has_own_code(transformer: Any) -> bool:
    """Whether any of it is not scikit-learn's, whose transformers are known to keep rows in place."""
    settings = transformer.get_params().values() if hasattr(transformer, "get_params") else ()
    return any(
        _is_function(part) or not type(part).__module__.startswith("sklearn.")
        for part in (transformer, *settings)
        if hasattr(part, "transform") or hasattr(part, "fit_resample")
    )


def _is_function(step: Any) -> bool:
    return type(step).__name__ == "FunctionTransformer"


def transform_all(transformer: Any, features: Features, y: np.ndarray, train: np.ndarray) -> Features:
    """Fit on the training rows, whose targets are `y`, and give every row as the model is to see it."""
    learned = fit_rows(transformer, take(features, train), y)
    others = np.delete(np.arange(count_rows(features)), train)
    if len(others):
        learned = stack_rows(learned, transform_rows(transformer, take(features, others)))
    places = np.empty(count_rows(features), np.intp)
    places[np.concatenate([train, others])] = np.arange(count_rows(learned))
    everything = take(learned, places)
    return everything.reset_index(drop=True) if isinstance(everything, pd.DataFrame) else everything


def fit_rows(transformer: Any, features: Features, y: np.ndarray) -> Features:
    """Fit on these rows and transform them. Target encoders treat them differently from later rows."""
    if not has_own_code(transformer):
        return _counted(transformer, transformer.fit_transform(features, y), len(y))
    # A copy, since the transformer may write into what it is given.
    learned = _counted(transformer, transformer.fit_transform(take(features, np.arange(len(y))), y), len(y))
    again = _probed(transformer, features, PROBED_ROWS, FEW_ROWS)
    if sample_shape(learned) == sample_shape(again) and _are_moved(learned, again):
        raise InputError(f"{_name(transformer)} puts the rows in another order in fit_transform. {_REMEDY}")
    return learned


def transform_rows(transformer: Any, features: Features) -> Features:
    """The rows through a fitted transformer. One with the user's own code must work row by row."""
    if not has_own_code(transformer):
        return _transformed(transformer, features, np.arange(count_rows(features)))
    return _probed(transformer, features, PROBED_ROWS)


def stack_rows(first: Any, second: Any) -> Features:
    """A transformer's output for two batches, as one."""
    both_named = isinstance(first, pd.DataFrame) and isinstance(second, pd.DataFrame)
    if sample_shape(first) != sample_shape(second) or (both_named and list(first) != list(second)):
        raise InputError(
            "The transformer gives other columns for the test rows than for the training rows. "
            "Have it settle its columns in fit, as OneHotEncoder does."
        )
    if is_sparse(first) or is_sparse(second):
        from scipy import sparse

        return sparse.vstack([first, second], format="csr")
    return pd.concat([first, second], ignore_index=True) if both_named else np.concatenate([first, second])


def check_order(predict: Callable[[np.ndarray], np.ndarray], rows: np.ndarray) -> None:
    """Refuse a model with transformers inside whose predictions are out of order or depend on the batch."""
    rng = np.random.default_rng(0)
    rows = rng.choice(rows, min(len(rows), PROBED_ROWS), replace=False)
    order = rng.permutation(len(rows))
    once, again = predict(rows), predict(rows[order])
    if len(once) != len(rows) or len(again) != len(rows) or _are_moved(once[order], again):
        raise InputError(f"A transformer inside the model drops, adds or reorders rows. {_REMEDY}")
    expected = _comparable(once)
    allowed = TOLERATED * expected.std(axis=0) + ROUNDING * np.abs(expected).max(axis=0)

    def is_off(answers: np.ndarray, places: np.ndarray) -> bool:
        return bool(np.abs(_comparable(answers) - expected[places]).mean(axis=0).sum() > allowed.sum())

    if is_off(again, order):  # The model answers at random, so another batch would show nothing.
        return
    # The rows with the lowest and the highest predictions make the batches least like the whole.
    ranked, size = expected[:, expected.std(axis=0).argmax()].argsort(), max(len(rows) // 4, FEW_ROWS)
    for places in np.sort(ranked[:size]), np.sort(ranked[-size:]):
        if len(answers := predict(rows[places])) != len(places) or is_off(answers, places):
            raise InputError(
                f"A transformer inside the model gives other values for rows in another batch. {_REMEDY}"
            )


def _name(transformer: Any) -> str:
    return f"The transformer {type(transformer).__name__}"


def _counted(transformer: Any, output: Any, rows: int) -> Features:
    features = as_features(output, several=False)
    if count_rows(features) != rows:
        raise InputError(f"{_name(transformer)} turns {rows:,} rows into {count_rows(features):,}. {_REMEDY}")
    return features


def _transformed(transformer: Any, features: Features, rows: np.ndarray) -> Features:
    return _counted(transformer, transformer.transform(take(features, rows)), len(rows))


def _probed(transformer: Any, features: Features, *sizes: int) -> Features:
    """All the rows transformed, provided that shuffled samples of these sizes come out the same."""
    count = count_rows(features)
    output = _transformed(transformer, features, np.arange(count))
    sample = random_rows(count, PROBED_ROWS)
    expected = _comparable(take(output, sample))
    allowed = TOLERATED * expected.std(axis=0) + ROUNDING * (1 + np.abs(expected).max(axis=0))

    def is_off(errors: np.ndarray) -> bool:
        return bool((np.sqrt((errors**2).mean(axis=0)) > allowed).any())

    for size in sizes:
        probe = _transformed(transformer, features, sample[:size])
        if sample_shape(probe) != sample_shape(output) or is_off(_comparable(probe) - expected[:size]):
            raise InputError(
                f"{_name(transformer)} gives other values when the rows come in another order or batch: "
                f"it reorders rows, learns from those that it transforms, or is random. {_REMEDY}"
            )
    return output


def _comparable(features: Any) -> np.ndarray:
    """Finite numbers in few columns, equal for equal rows."""
    if is_sparse(features):
        mix = np.random.default_rng(0).normal(size=(features.shape[1], 4))
        return np.nan_to_num(features @ mix, posinf=0, neginf=0)
    flat = features if isinstance(features, pd.DataFrame) else features.reshape(len(features), -1)
    table = pd.DataFrame(flat, copy=False).iloc[:, spaced(flat.shape[1], MOST_COLUMNS_COMPARED)]
    columns = [
        column.to_numpy(float, na_value=np.nan)
        if column.dtype.kind in "biuf"
        else pd.util.hash_array(np.array(list(map(str, column)), object)) / 2.0**64
        for _, column in table.infer_objects().items()
    ]
    return np.nan_to_num(np.column_stack(columns), posinf=0, neginf=0)


def _are_moved(learned: Features, again: Features) -> bool:
    """Whether the values are the same but in other rows, which a target encoder's are not."""
    one, other = _comparable(learned), _comparable(again)
    allowed = ROUNDING * other.std(axis=0) + 1e-6 * np.abs(other).max(axis=0)
    differs = (np.abs(one - other) > allowed).any(axis=0)
    one, other = np.sort(one[:, differs], axis=0), np.sort(other[:, differs], axis=0)
    is_shuffled = (np.abs(one - other) <= allowed[differs]).all(axis=0)
    # One column of a few values may have the same counts by chance.
    return (len(is_shuffled) > 1 and bool(is_shuffled.all())) or any(
        len(np.unique(values)) >= MANY_VALUES and (shuffled or np.isin(values, others).all())
        for values, others, shuffled in zip(one.T, other.T, is_shuffled, strict=True)
    )
