"""Adapting preprocessing layers again, to each fit's training rows.

`adapt` is training, and is usually given all of X. Keras keeps no record of what it was given, so a layer's
statistics are compared with those of the rows. Those of other data belong to a pretrained model, and stay.
"""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import keras
import numpy as np
from keras import layers, ops

from foldwise.data.features import parts_of
from foldwise.engines.keras import internals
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
        mean, variance = _Moments(layer).held
        is_imagenet = mean.size == 3 and np.allclose(mean, IMAGENET_MEAN)
        return bool(mean.any() or (variance != 1).any()) and not is_imagenet
    if isinstance(layer, layers.Discretization):
        return layer.num_bins is not None and layer.bin_boundaries is not None
    if isinstance(layer, layers.TextVectorization | layers.StringLookup | layers.IntegerLookup):
        is_given = internals.has_given_vocabulary(layer)
        return not is_given and bool(layer.get_vocabulary(include_special_tokens=False))
    return callable(getattr(layer, "adapt", None))


def adapted_to(job: Job, model: Any, settings: Settings) -> tuple[Any, list[str]]:
    """A copy with the training rows' statistics, or else the model itself, and the kinds of layer changed."""
    if not any(map(is_adapted, internals.all_layers(model))):
        return model, []
    copy, kinds = copy_of(model), []
    waiting = list(filter(is_adapted, internals.all_layers(copy)))
    while waiting:
        # In the order of their calls, since one may feed the next.
        layer, given = _first_called(copy, waiting, job, job.fit.train[:2]) or (waiting[0], None)
        waiting.remove(layer)
        if _adapt(layer, _readers(copy, layer, given, job), job, settings.pretrained):
            kinds.append(type(layer).__name__)
    return (copy if kinds else model), kinds


def notes_on(kinds: Sequence[str]) -> tuple[str, ...]:
    """What the result says of the kinds of layer that are adapted again."""
    return tuple(f"{kind} is adapted again to each fit's training rows" for kind in dict.fromkeys(kinds))


def finalize_statistics(model: Any) -> Any:
    """Leave each Normalization as `adapt` would have, in a model that is handed to the user."""
    for layer in internals.all_layers(model):
        if isinstance(layer, layers.Normalization) and isinstance(layer.mean, keras.Variable):
            layer.finalize_state()
    return model


def _adapt(layer: Any, readers: Sequence[Reader], job: Job, pretrained: bool) -> bool:
    """Adapt the layer to the training rows of the array that gave its statistics, if any reader has it."""
    kind = next((ours for theirs, ours in _KINDS.items() if isinstance(layer, theirs)), None)
    if kind is None or not is_stock(layer.adapt):
        if pretrained:
            return False
        raise _cannot_adapt(layer, "foldwise cannot repeat its adapt")
    inputs, statistics = job.data.inputs, kind(layer)
    size = max(NUMBERS_AT_ONCE // row_size(inputs.take(np.arange(1))), FEWEST_ROWS_AT_ONCE)

    def learn(read: Reader, rows: np.ndarray) -> Any:
        return statistics.learn(map(read, chunks(rows, size)))

    chosen = None
    for read in filter(lambda read: statistics.takes(read(job.fit.train[:2])), readers):
        of_all_rows = learn(read, np.arange(len(inputs)))
        if statistics.equal(of_all_rows):
            chosen = read
            break
        if chosen is None and not pretrained and statistics.may_be_of_part(of_all_rows):
            chosen = read
    if chosen is not None:
        statistics.assign(learn(chosen, job.fit.train))
    return chosen is not None


def _cannot_adapt(layer: Any, cause: str) -> InputError:
    return InputError(
        f"The {type(layer).__name__} layer {layer.name!r} may be adapted to rows that it would be tested on, "
        f"and cannot be adapted again in each fit: {cause}. Give it fixed statistics or a vocabulary, or use "
        "preprocess= in its place. If its adapt never saw these rows, pass pretrained=True."
    )


def _readers(model: Any, layer: Any, given: np.ndarray | None, job: Job) -> list[Reader]:
    """The arrays that the layer may have been adapted to: its own input, each of X's, and perhaps y."""
    inputs, target = job.data.inputs, job.data.target

    def own(rows: np.ndarray) -> np.ndarray:
        return _first_called(model, [layer], job, rows)[1]  # type: ignore[index]

    def part(place: int) -> Reader:
        return lambda rows: parts_of(arrays_of(inputs.take(rows)))[place]

    readers = [part(place) for place in range(len(parts_of(inputs.source.features)))]
    readers = readers if given is None else [own, *readers]
    if not target.task.is_discrete and (given is None or getattr(layer, "invert", False)):
        # An inverted layer may restore the targets' units.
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


@dataclass
class _Statistics:
    """What a layer holds from `adapt`.

    Each subclass can `learn` statistics from batches, and `assign` what it found to the layer. It says
    whether the layer's own are `equal` to those found, or `may_be_of_part` of the same rows.
    """

    layer: Any

    def takes(self, batch: np.ndarray) -> bool:
        """Whether the layer could have been adapted to an array of this shape."""
        return True


class _Moments(_Statistics):
    """A Normalization's mean and variance."""

    @cached_property
    def held(self) -> np.ndarray:
        moments = self.layer.mean, self.layer.variance
        return np.array([ops.convert_to_numpy(moment).ravel() for moment in moments], np.float64)

    def takes(self, batch: np.ndarray) -> bool:
        if any(not -batch.ndim <= axis < batch.ndim for axis in self.layer.axis):
            return False
        kept = np.prod([batch.shape[axis] for axis in self.layer.axis])
        return bool(kept == np.prod(self.layer.adapt_mean.shape))

    def learn(self, batches: Iterator[np.ndarray]) -> np.ndarray:
        counts, means, variances = [], [], []
        for batch in batches:
            kept = {axis % batch.ndim for axis in self.layer.axis}
            over = tuple(axis for axis in range(batch.ndim) if axis not in kept)
            values = batch.astype(np.float64)
            counts.append(len(batch))
            means.append(values.mean(over).ravel())
            variances.append(values.var(over).ravel())
        mean = np.average(means, 0, counts)
        return np.array([mean, np.average(variances + (means - mean) ** 2, 0, counts)])

    def equal(self, found: np.ndarray) -> bool:
        rounding = 1e-3 * np.array([np.sqrt(found[1]), found[1]])  # Of sums in single precision.
        return self._mostly(np.abs(self.held - found) <= rounding, found)

    def may_be_of_part(self, found: np.ndarray) -> bool:
        # No tenth of the rows has more than ten times the mean squared distance from the mean of all.
        mean, variance = self.held
        distance = variance + (mean - found[0]) ** 2
        return self._mostly((distance <= 10 * found[1]) & (10 * variance >= found[1]), found)

    def _mostly(self, holds: np.ndarray, found: np.ndarray) -> bool:
        """Whether it holds for most columns that vary. One that was left out of the data is now constant."""
        varies = (self.held[1] > 0) & (found[1] > 0)
        return bool(varies.any() and holds[..., varies].mean() > 0.5)

    def assign(self, found: np.ndarray) -> None:
        layer = self.layer
        for variable, value in zip((layer.adapt_mean, layer.adapt_variance), found, strict=True):
            variable.assign(value.reshape(variable.shape).astype(variable.dtype))
        layer.finalize_state()
        shape = tuple(layer.adapt_mean.shape)
        if tuple(layer.mean.shape)[len(layer.mean.shape) - len(shape) :] == shape:
            # Keras would compile them in as constants, and every fit would have to be compiled anew.
            vars(layer).update(mean=layer.adapt_mean, variance=layer.adapt_variance)


class _Boundaries(_Statistics):
    """A Discretization's quantiles. Another such layer learns them."""

    def learn(self, batches: Iterator[np.ndarray]) -> Any:
        layer = self.layer
        found = layers.Discretization(num_bins=layer.num_bins, epsilon=layer.epsilon, name=layer.name)
        for batch in batches:
            found.update_state(batch)
        found.finalize_state()
        return found

    def equal(self, found: Any) -> bool:
        return self._rank_error(found) <= 2 * found.epsilon  # Keras's estimate depends on the batches.

    def may_be_of_part(self, found: Any) -> bool:
        return self._rank_error(found) < 0.5 - 0.5 / found.num_bins

    def _rank_error(self, found: Any) -> float:
        """By what share of the values the layer's boundaries miss their quantiles, on average."""
        (values, weights), boundaries = found.summary, np.array(self.layer.bin_boundaries)
        shares = np.r_[0, np.cumsum(weights)] / weights.sum()
        low, high = (shares[np.searchsorted(values, boundaries, side)] for side in ("left", "right"))
        wanted = np.arange(1, found.num_bins) / found.num_bins
        return float(np.abs(np.clip(wanted, low, high) - wanted).mean())

    def assign(self, found: Any) -> None:
        vars(self.layer).update(bin_boundaries=list(found.bin_boundaries), summary=found.summary)


class _Vocabulary(_Statistics):
    """An IntegerLookup's values, commonest first."""

    @cached_property
    def held(self) -> np.ndarray:
        return np.array(self.layer.get_vocabulary(include_special_tokens=False), np.int64)

    def learn(self, batches: Iterator[np.ndarray]) -> np.ndarray:
        values = np.concatenate([batch.ravel() for batch in batches]).astype(np.int64)
        special = [token for token in (self.layer.mask_token, self.layer.oov_token) if token is not None]
        tokens, counts = np.unique(values[~np.isin(values, special)], return_counts=True)
        return tokens[np.lexsort((tokens, counts))[::-1]]

    def equal(self, found: np.ndarray) -> bool:
        return np.array_equal(self.held, found[: len(self.held)])

    def may_be_of_part(self, found: np.ndarray) -> bool:
        return bool(np.isin(self.held, found).mean() > 0.9)

    def assign(self, found: np.ndarray) -> None:
        layer, size = self.layer, len(self.held)
        if layer.output_mode == "tf_idf" or layer.invert:
            raise _cannot_adapt(layer, "it has tf-idf weights or is inverted")
        if not layer.num_oov_indices and len(found) < size:
            raise _cannot_adapt(layer, "it has no index for values that only test rows have")
        # Values that never occur keep the size for which the later layers were built.
        unused = np.iinfo(np.int64).min + 1 + np.arange(size)
        layer.set_vocabulary(np.r_[found, unused][:size])


_KINDS: dict[type, Any] = {
    layers.Normalization: _Moments,
    layers.Discretization: _Boundaries,
    layers.IntegerLookup: _Vocabulary,
}
