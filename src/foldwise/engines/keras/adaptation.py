"""Adapting preprocessing layers again, to each fit's training rows.

`adapt` is training, and is usually given all of X. Keras keeps no record of what it was given, so a layer's
statistics are compared with those of the rows. Those of other data belong to a pretrained model, and stay.
"""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import keras
import numpy as np
from keras import layers, ops

from foldwise.data.features import parts_of
from foldwise.engines.keras.batches import arrays_of, chunks, row_size
from foldwise.engines.keras.copying import copy_of
from foldwise.engines.keras.graph import is_stock
from foldwise.engines.protocol import Job, Settings
from foldwise.errors import InputError

NUMBERS_AT_ONCE, FEWEST_ROWS_AT_ONCE = 1 << 20, 16
IMAGENET_MEAN = (0.485, 0.456, 0.406)
"""What EfficientNet's published weights put in its Normalization."""
STATISTICS = ("mean", "variance", "bin_boundaries", "summary", "lookup_table")
"""The attributes in which layers keep what `adapt` found, apart from their weights."""

Reader = Callable[[np.ndarray], np.ndarray]
"""Gives, for some rows, an array that a layer may have been adapted to."""


def is_adapted(layer: Any) -> bool:
    """Whether the layer holds statistics that came from `adapt`, and were not given to it."""
    if isinstance(layer, layers.Normalization):
        if layer.input_mean is not None or layer.mean is None:
            return False
        mean, variance = _Moments.held(layer)
        is_imagenet = mean.size == 3 and np.allclose(mean, IMAGENET_MEAN)
        return bool(mean.any() or (variance != 1).any()) and not is_imagenet
    if isinstance(layer, layers.Discretization):
        return layer.num_bins is not None and layer.bin_boundaries is not None
    if isinstance(layer, layers.TextVectorization | layers.StringLookup | layers.IntegerLookup):
        return not layer._has_input_vocabulary and bool(layer.get_vocabulary(include_special_tokens=False))
    return callable(getattr(layer, "adapt", None))


def adapted_to(job: Job, model: Any, settings: Settings) -> tuple[Any, list[str]]:
    """A copy with the training rows' statistics, or else the model itself, and the kinds of layer changed."""
    if not any(map(is_adapted, model._flatten_layers())):
        return model, []
    twin, kinds = copy_of(model), []
    waiting = list(filter(is_adapted, twin._flatten_layers()))
    while waiting:
        # In the order of their calls, since one may feed the next.
        layer, given = _first_called(twin, waiting, job, job.fit.train[:2]) or (waiting[0], None)
        waiting.remove(layer)
        if _adapt(layer, _readers(twin, layer, given, job), job, settings.pretrained):
            kinds.append(type(layer).__name__)
    return (twin if kinds else model), kinds


def notes_on(kinds: Sequence[str]) -> tuple[str, ...]:
    return tuple(f"{kind} is adapted again to each fit's training rows" for kind in dict.fromkeys(kinds))


def finalize_statistics(model: Any) -> Any:
    """Makes each Normalization of a model that leaves foldwise as `adapt` would have left it."""
    for layer in model._flatten_layers():
        if isinstance(layer, layers.Normalization) and isinstance(layer.mean, keras.Variable):
            layer.finalize_state()
    return model


def _adapt(layer: Any, readers: Sequence[Reader], job: Job, pretrained: bool) -> bool:
    """To the same kind of array as before: the one that gives the layer's statistics, or one that may."""
    kind = next((ours for theirs, ours in _KINDS.items() if isinstance(layer, theirs)), None)
    if kind is None or not is_stock(layer.adapt):
        if pretrained:
            return False
        raise _cannot_adapt(layer, "foldwise cannot repeat its adapt")
    inputs, held = job.data.inputs, kind.held(layer)
    size = max(NUMBERS_AT_ONCE // row_size(inputs.take(np.arange(1))), FEWEST_ROWS_AT_ONCE)

    def learned(read: Reader, rows: np.ndarray) -> Any:
        return kind.learned(layer, map(read, chunks(rows, size)))

    chosen = None
    for read in filter(lambda read: kind.takes(layer, read(job.fit.train[:2])), readers):
        of_all_rows = learned(read, np.arange(len(inputs)))
        if kind.equal(held, of_all_rows):
            chosen = read
            break
        if chosen is None and not pretrained and kind.may_be_of_part(held, of_all_rows):
            chosen = read
    if chosen is not None:
        kind.assign(layer, learned(chosen, job.fit.train))
    return chosen is not None


def _cannot_adapt(layer: Any, cause: str) -> InputError:
    return InputError(
        f"The {type(layer).__name__} layer {layer.name!r} may be adapted to rows that it would be tested on, "
        f"and cannot be adapted again in each fit: {cause}. Give it fixed statistics or a vocabulary, or use "
        "preprocess= in its place. If its adapt never saw these rows, pass pretrained=True."
    )


def _readers(model: Any, layer: Any, given: np.ndarray | None, job: Job) -> list[Reader]:
    """What the layer is called with, and each input. One that is inverted may restore the targets' units."""
    inputs, target = job.data.inputs, job.data.target

    def own(rows: np.ndarray) -> np.ndarray:
        return _first_called(model, [layer], job, rows)[1]  # type: ignore[index]

    def part(place: int) -> Reader:
        return lambda rows: parts_of(arrays_of(inputs.take(rows)))[place]

    readers = [part(place) for place in range(len(parts_of(inputs.source.features)))]
    readers = readers if given is None else [own, *readers]
    if not target.task.is_discrete and (given is None or getattr(layer, "invert", False)):
        return [target.values.__getitem__, *readers]
    return readers


class _Called(BaseException):
    """Ends a pass through the model. Keras would rewrite an Exception on its way out."""


def _first_called(model: Any, among: Sequence[Any], job: Job, rows: np.ndarray) -> tuple[Any, Any] | None:
    """Which of these layers the rows reach first, and in what form."""

    def interception(layer: Any) -> Callable[..., None]:
        def call(inputs: Any, *_: Any, **__: Any) -> None:
            raise _Called(layer, inputs)

        return call

    with contextlib.ExitStack() as restore, keras.StatelessScope():
        for layer in among:
            if "call" in vars(layer):
                restore.callback(vars(layer).update, call=layer.call)
            else:
                restore.callback(vars(layer).pop, "call")
            vars(layer)["call"] = interception(layer)
        try:
            model(keras.tree.map_structure(ops.convert_to_tensor, arrays_of(job.data.inputs.take(rows))))
        except _Called as called:
            layer, inputs = called.args
            return layer, ops.convert_to_numpy(keras.tree.flatten(inputs)[0])
    return None


class _Moments:
    """A Normalization's mean and variance."""

    @staticmethod
    def held(layer: Any) -> np.ndarray:
        return np.array([ops.convert_to_numpy(v).ravel() for v in (layer.mean, layer.variance)], np.float64)

    @staticmethod
    def takes(layer: Any, batch: np.ndarray) -> bool:
        if any(not -batch.ndim <= axis < batch.ndim for axis in layer.axis):
            return False
        kept = np.prod([batch.shape[axis] for axis in layer.axis])
        return bool(kept == np.prod(layer.adapt_mean.shape))

    @staticmethod
    def learned(layer: Any, batches: Iterator[np.ndarray]) -> np.ndarray:
        counts, means, variances = [], [], []
        for batch in batches:
            kept = {axis % batch.ndim for axis in layer.axis}
            over = tuple(axis for axis in range(batch.ndim) if axis not in kept)
            values = batch.astype(np.float64)
            counts.append(len(batch))
            means.append(values.mean(over).ravel())
            variances.append(values.var(over).ravel())
        mean = np.average(means, 0, counts)
        return np.array([mean, np.average(variances + (means - mean) ** 2, 0, counts)])

    @staticmethod
    def equal(held: np.ndarray, found: np.ndarray) -> bool:
        """To the rounding of sums in single precision."""
        return _mostly(held, found, np.abs(held - found) <= 1e-3 * np.array([np.sqrt(found[1]), found[1]]))

    @staticmethod
    def may_be_of_part(held: np.ndarray, found: np.ndarray) -> bool:
        """No tenth of the rows has more than ten times the mean squared distance from the mean of all."""
        distance = held[1] + (held[0] - found[0]) ** 2
        return _mostly(held, found, (distance <= 10 * found[1]) & (10 * held[1] >= found[1]))

    @staticmethod
    def assign(layer: Any, moments: np.ndarray) -> None:
        for variable, value in zip((layer.adapt_mean, layer.adapt_variance), moments, strict=True):
            variable.assign(value.reshape(variable.shape).astype(variable.dtype))
        layer.finalize_state()
        shape = tuple(layer.adapt_mean.shape)
        if tuple(layer.mean.shape)[len(layer.mean.shape) - len(shape) :] == shape:
            # Keras would compile them in as constants, and every fit would have to be compiled anew.
            vars(layer).update(mean=layer.adapt_mean, variance=layer.adapt_variance)


def _mostly(held: np.ndarray, found: np.ndarray, holds: np.ndarray) -> bool:
    """Of the columns that vary. One that was left out of the data has been made constant."""
    varies = (held[1] > 0) & (found[1] > 0)
    return bool(varies.any() and holds[..., varies].mean() > 0.5)


class _Boundaries:
    """A Discretization's quantiles."""

    @staticmethod
    def held(layer: Any) -> np.ndarray:
        return np.array(layer.bin_boundaries)

    @staticmethod
    def takes(layer: Any, batch: np.ndarray) -> bool:
        return True

    @staticmethod
    def learned(layer: Any, batches: Iterator[np.ndarray]) -> Any:
        twin = layers.Discretization(num_bins=layer.num_bins, epsilon=layer.epsilon, name=layer.name)
        for batch in batches:
            twin.update_state(batch)
        twin.finalize_state()
        return twin

    @staticmethod
    def equal(held: np.ndarray, found: Any) -> bool:
        """To the error of Keras's running estimate, which depends on the batches."""
        return _rank_error(held, found) <= 2 * found.epsilon

    @staticmethod
    def may_be_of_part(held: np.ndarray, found: Any) -> bool:
        return _rank_error(held, found) < 0.5 - 0.5 / found.num_bins

    @staticmethod
    def assign(layer: Any, twin: Any) -> None:
        vars(layer).update(bin_boundaries=list(twin.bin_boundaries), summary=twin.summary)


def _rank_error(boundaries: np.ndarray, found: Any) -> float:
    """By what share of the values these boundaries miss the quantiles that they stand for, on average."""
    values, weights = found.summary
    shares = np.r_[0, np.cumsum(weights)] / weights.sum()
    low, high = (shares[np.searchsorted(values, boundaries, side)] for side in ("left", "right"))
    wanted = np.arange(1, found.num_bins) / found.num_bins
    return float(np.abs(np.clip(wanted, low, high) - wanted).mean())


class _Vocabulary:
    """An IntegerLookup's values, commonest first."""

    @staticmethod
    def held(layer: Any) -> np.ndarray:
        return np.array(layer.get_vocabulary(include_special_tokens=False), np.int64)

    @staticmethod
    def takes(layer: Any, batch: np.ndarray) -> bool:
        return True

    @staticmethod
    def learned(layer: Any, batches: Iterator[np.ndarray]) -> np.ndarray:
        values = np.concatenate([batch.ravel() for batch in batches]).astype(np.int64)
        special = [token for token in (layer.mask_token, layer.oov_token) if token is not None]
        tokens, counts = np.unique(values[~np.isin(values, special)], return_counts=True)
        return tokens[np.lexsort((tokens, counts))[::-1]]

    @staticmethod
    def equal(held: np.ndarray, found: np.ndarray) -> bool:
        return np.array_equal(held, found[: len(held)])

    @staticmethod
    def may_be_of_part(held: np.ndarray, found: np.ndarray) -> bool:
        return bool(np.isin(held, found).mean() > 0.9)

    @staticmethod
    def assign(layer: Any, tokens: np.ndarray) -> None:
        size = len(_Vocabulary.held(layer))
        if layer.output_mode == "tf_idf" or layer.invert:
            raise _cannot_adapt(layer, "it has tf-idf weights or is inverted")
        if not layer.num_oov_indices and len(tokens) < size:
            raise _cannot_adapt(layer, "it has no index for values that only test rows have")
        # Values that never occur keep the size for which the later layers were built.
        unused = np.iinfo(np.int64).min + 1 + np.arange(size)
        layer.set_vocabulary(np.r_[tokens, unused][:size])


_KINDS: dict[type, Any] = {
    layers.Normalization: _Moments,
    layers.Discretization: _Boundaries,
    layers.IntegerLookup: _Vocabulary,
}
