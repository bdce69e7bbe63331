"""Building a `Network` from a framework's operations on tensors.

A `Symbol` stands for a framework's tensor: it is an array of the same shape that names each element.
Operations that only move elements, such as reshaping, slicing and joining, move the names and add no layer.
When a layer needs its input, a `Gather` is added only if the elements do not already lie in that order.
"""

import bisect
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from foldwise.graph import network as net
from foldwise.graph.shapes import Shape, ShapeError, Value, output_of

# A name below FIRST_ELEMENT is a constant: the bits of its float32. So zero is named 0.
FIRST_ELEMENT = 1 << 32
SAMPLE_SHIFT = 48
"""While elements are moved, the bits from here on hold their sample's number, counted from 1."""


class MixesRows(ShapeError):
    """An operation makes one row of the batch depend on the others, or on its place among them."""

    def __init__(self) -> None:
        super().__init__("It mixes the rows of a batch.")


def names_of(constants: Any) -> np.ndarray:
    """The names of these constants."""
    return np.asarray(constants, np.float32).view(np.uint32).astype(np.int64)


@dataclass(frozen=True, eq=False)
class Symbol:
    """A tensor of a network that is being built."""

    builder: "Builder"
    names: np.ndarray
    """Of one sample's elements. Along `axis` it has that sample's share of the length, which is usually 1."""
    axis: int | None = None
    """The axis that runs over the batch. None if the tensor is shared by all samples."""
    samples: tuple[int, ...] = ()
    """The sample that each position along that axis belongs to."""

    __array_ufunc__ = None  # So that NumPy's scalars leave arithmetic to the methods below.

    @property
    def shape(self) -> tuple[int, ...]:
        """As the framework sees it."""
        return tuple(len(self.samples) if i == self.axis else n for i, n in enumerate(self.names.shape))

    @property
    def ndim(self) -> int:
        return self.names.ndim

    @property
    def constants(self) -> np.ndarray | None:
        """Its values, if it holds only constants."""
        is_constant = self.axis is None and (self.names < FIRST_ELEMENT).all()
        return self.names.astype(np.uint32).view(np.float32) if is_constant else None

    def like(self, names: np.ndarray) -> "Symbol":
        """Other elements, with the batch on the same axis."""
        return Symbol(self.builder, names, self.axis, self.samples)

    def transpose(self, order: Sequence[int]) -> "Symbol":
        order = [axis % self.ndim for axis in order]
        axis = None if self.axis is None else order.index(self.axis)
        return Symbol(self.builder, self.names.transpose(order), axis, self.samples)

    def moveaxis(self, source: int, destination: int) -> "Symbol":
        order = list(range(self.ndim))
        order.insert(destination % self.ndim, order.pop(source))
        return self.transpose(order)

    def reshape(self, *shape: int) -> "Symbol":
        return self.builder.move(lambda names: names.reshape(shape), self)

    def __getitem__(self, key: Any) -> "Symbol":
        return self.builder.move(lambda names: names[key], self)

    def _arithmetic(self, name: net.BinaryName, other: Any, scale: float, shift: float) -> "Symbol":
        """With a plain number, `other` is applied as `scale` times self plus `shift` times that number."""
        if isinstance(other, Symbol):
            return self.builder.pointwise(net.Binary(name), self, other)
        return self.affine(scale, shift * other)

    def affine(self, scale: float, shift: float = 0.0) -> "Symbol":
        """scale · self + shift."""
        is_same = scale == 1 and shift == 0
        return (
            self if is_same else self.builder.pointwise(net.Unary("affine", float(scale), float(shift)), self)
        )

    def __add__(self, other: "Symbol | float") -> "Symbol":
        return self._arithmetic("add", other, 1, 1)

    def __sub__(self, other: "Symbol | float") -> "Symbol":
        return self._arithmetic("subtract", other, 1, -1)

    def __rsub__(self, other: float) -> "Symbol":
        return self.affine(-1, other)

    def __neg__(self) -> "Symbol":
        return self.affine(-1)

    def __mul__(self, other: "Symbol | float") -> "Symbol":
        if isinstance(other, Symbol):
            return self.builder.pointwise(net.Binary("multiply"), self, other)
        return self.affine(other)

    def __truediv__(self, other: "Symbol | float") -> "Symbol":
        if isinstance(other, Symbol) or not other:
            return self.builder.pointwise(net.Binary("divide"), self, other)
        return self.affine(1 / other)

    def __rtruediv__(self, other: float) -> "Symbol":
        return self.builder.pointwise(net.Binary("divide"), other, self)

    __radd__, __rmul__ = __add__, __mul__


@dataclass(eq=False)
class _Block:
    """The elements that are named from `start` on: a value, or one of the framework's weights."""

    start: int
    shape: tuple[int, ...]
    per_sample: bool
    operand: net.Operand
    is_placed: bool = True
    """A weight takes the order in which a layer first needs it."""
    positions: np.ndarray | None = None
    """Where each element then lies in the operand, if not in the order of their names."""

    def find(self, names: np.ndarray) -> np.ndarray:
        return names - self.start if self.positions is None else self.positions[names - self.start]


class Builder:
    """Collects layers as a model's operations are applied to symbols, for a batch of `rows` samples.

    With `sums_batches`, which is for a loss, a sum or mean may run over the batch.
    """

    def __init__(
        self, rows: int, input_shapes: Sequence[tuple[int, ...]], sums_batches: bool = False
    ) -> None:
        sizes = [math.prod(shape) for shape in input_shapes]
        self.rows, self.sums_batches = rows, sums_batches
        self._input_shape = (len(sizes) == 1 and tuple(input_shapes[0])) or (sum(sizes),)
        self._values = [Value(Shape.of(self._input_shape), per_sample=True)]
        self._nodes: list[tuple[net.Layer, tuple[net.Operand, ...]]] = []
        self._blocks: list[_Block] = []
        self._starts = [FIRST_ELEMENT]
        self._gathered: dict[Any, net.Operand] = {}
        parts = np.split(self._name(self._values[0].shape, True, 0).ravel(), np.cumsum(sizes)[:-1])
        self.inputs = [
            Symbol(self, part.reshape(1, *shape), 0, tuple(range(rows)))
            for part, shape in zip(parts, input_shapes, strict=True)
        ]

    def _name(self, shape: tuple[int, ...], per_sample: bool, operand: net.Operand) -> np.ndarray:
        start = self._starts[-1]
        self._blocks.append(_Block(start, shape, per_sample, operand, is_placed=isinstance(operand, int)))
        self._starts.append(start + math.prod(shape))
        return np.arange(start, self._starts[-1]).reshape(shape)

    def weight(self, name: str, parameter: net.Parameter) -> Symbol:
        """One of the framework's tensors. Its `Parameter` in the network has an origin of this name."""
        shape, nowhere = parameter.value.shape, np.empty(0, np.int64)
        named = replace(parameter, origin=net.Origin(name, shape, nowhere, nowhere))
        return Symbol(self, self._name(shape, False, named))

    def targets(self, shape: tuple[int, ...]) -> Symbol:
        """The targets that a loss reads, which have this shape for each row."""
        return self.inputs[0].like(self.add(net.Targets(math.prod(shape))).reshape(1, *shape))

    def constant(self, value: Any) -> Symbol:
        """A number or array as a symbol. A symbol is returned as it is."""
        return value if isinstance(value, Symbol) else Symbol(self, names_of(value))

    def for_each_sample(self, x: Symbol, axis: int) -> Symbol:
        """A shared tensor as a batch along `axis`, if it holds the same for every sample there."""
        if x.axis is not None or x.shape[axis] != self.rows:
            return x
        first = x.names.take([0], axis)
        return Symbol(self, first, axis, tuple(range(self.rows))) if (x.names == first).all() else x

    def move(self, function: Callable[..., Any], *symbols: Symbol) -> Any:
        """Apply a function that only moves the elements of arrays, and gives one array or several."""
        moved = function(*map(self.batch_names, symbols))
        if isinstance(moved, list | tuple):
            return [self.from_batch_names(np.asarray(part)) for part in moved]
        return self.from_batch_names(np.asarray(moved))

    def batch_names(self, x: Symbol) -> np.ndarray:
        """The names of the whole batch's elements, each marked with its sample."""
        if x.axis is None:
            return x.names
        samples, places = np.array(x.samples), np.empty(len(x.samples), np.int64)
        places[samples.argsort(kind="stable")] = np.arange(len(samples)) % x.names.shape[x.axis]
        marks = (samples + 1 << SAMPLE_SHIFT).reshape(-1, *[1] * (x.ndim - 1 - x.axis))
        return x.names.take(places, x.axis) + marks

    def from_batch_names(self, names: np.ndarray) -> Symbol:
        """The inverse of `batch_names`. Raises MixesRows unless every sample has been treated alike."""
        if not names.size or not (marks := names >> SAMPLE_SHIFT).any():
            return Symbol(self, names)
        for axis, length in enumerate(names.shape):
            if length % self.rows:
                continue
            along = marks.swapaxes(0, axis).reshape(length, -1)
            samples = along.max(axis=1)
            order = samples.argsort(kind="stable")
            if (np.arange(1, self.rows + 1) != samples[order].reshape(self.rows, -1).T).any():
                continue
            first, *others = np.split((names - (marks << SAMPLE_SHIFT)).take(order, axis), self.rows, axis)
            if ((along == samples[:, None]) | (along == 0)).all() and all((first == x).all() for x in others):
                return Symbol(self, first, axis, tuple((samples - 1).tolist()))
        raise MixesRows

    def broadcast(self, *operands: Any) -> list[Symbol]:
        """Symbols or constants, broadcast to one shape with the batch on one axis."""
        symbols = list(map(self.constant, operands))
        shape = np.broadcast_shapes(*(x.shape for x in symbols))
        batches = {(x.axis - x.ndim, x.samples) for x in symbols if x.axis is not None}
        if not batches:
            return [Symbol(self, np.broadcast_to(x.names, shape)) for x in symbols]
        axis, samples = batches.pop()
        if not batches and all(x.axis is not None or x.ndim < -axis or x.shape[axis] == 1 for x in symbols):
            names = np.broadcast_arrays(*(x.names for x in symbols))
            return [Symbol(self, each, len(shape) + axis, samples) for each in names]
        joined = self.move(lambda *names: np.stack(np.broadcast_arrays(*names), -1), *symbols)
        if joined.axis == len(shape):
            raise MixesRows
        return [joined.like(joined.names[..., i]) for i in range(len(symbols))]

    def pointwise(self, layer: net.Layer, *operands: Any) -> Symbol:
        """Apply a layer that takes each element by itself, in the order in which the elements already lie."""
        symbols = self.broadcast(*operands) if len(operands) > 1 else operands
        per_sample, may_repeat = symbols[0].axis is not None, isinstance(layer, net.Activation | net.Unary)
        found = filter(None, (self._as_whole_value(x.names, per_sample, may_repeat) for x in symbols))
        shape, positions = next(found, None) or _by_steps(symbols[0].names)
        sources = []
        for x in symbols:
            names = np.empty(shape, np.int64)
            names.reshape(-1)[positions] = x.names
            sources.append(self.operand(names, per_sample))
        return symbols[0].like(np.asarray(self.add(layer, *sources).reshape(-1)[positions]))

    def _as_whole_value(
        self, names: np.ndarray, per_sample: bool, may_repeat: bool
    ) -> tuple[tuple[int, ...], np.ndarray] | None:
        """The shape of the value that these are all the elements of, and their positions in it."""
        block = self._block_of(names)
        if block is None or block.per_sample != per_sample or not isinstance(block.operand, int):
            return None
        size, positions = math.prod(block.shape), names - block.start
        if not (names.size >= size if may_repeat else names.size == size) or not _covers(positions, size):
            return None
        # The input's pixels are packed, and as one long pixel they need no copy.
        return (size,) if block.operand == 0 and block.shape[-1] < 16 else block.shape, positions

    def channels_near(self, name: int) -> int:
        """The number of channels of the value or weight that an element belongs to."""
        block = self._block_of(np.array([name]))
        return block.shape[-1] if block and block.shape else 1

    def _block_of(self, names: np.ndarray) -> _Block | None:
        if not names.size:
            raise ShapeError("A tensor is empty.")
        index = bisect.bisect(self._starts, names.min()) - 1
        return self._blocks[index] if index >= 0 and names.max() < self._starts[index + 1] else None

    def add(self, layer: net.Layer, *sources: net.Operand) -> np.ndarray:
        """Add a layer, and return the names of what it gives, as (height, width, channels)."""
        self._values.append(value := output_of(layer, sources, self._values))
        self._nodes.append((layer, sources))
        return self._name(value.shape, value.per_sample, len(self._nodes))

    def operand(self, names: np.ndarray, per_sample: bool, any_pixels: bool = False) -> net.Operand:
        """A value or parameter that holds these elements in this shape, or else with only these channels."""
        shape, block = Shape.of(names.shape or (1,)), self._block_of(names)
        if block and block.per_sample == per_sample and names.size == math.prod(block.shape):
            if not block.is_placed:
                self._place(block, names)
            held = Shape.of(block.shape)
            is_in_order = np.array_equal(block.find(names).ravel(), np.arange(names.size))
            if is_in_order and (held == shape or (any_pixels and held.channels == shape.channels)):
                return block.operand
        if not per_sample and names.max() < FIRST_ELEMENT:
            return _constant(names)
        key = shape, per_sample, names.tobytes()
        if key not in self._gathered:
            self._gathered[key] = self._gather(names.reshape(shape), per_sample)
        return self._gathered[key]

    def weights(self, x: Symbol) -> net.Operand:
        """A symbol as a layer's weights."""
        if x.axis is not None:
            raise MixesRows
        return self.operand(x.names, per_sample=False)

    def _place(self, block: _Block, names: np.ndarray | None = None) -> None:
        """Give a weight the order of `names` if `Origin` can express it, and otherwise its own."""
        parameter = block.operand
        assert isinstance(parameter, net.Parameter) and parameter.origin
        own = np.arange(parameter.value.size).reshape(block.shape or 1)
        index = own if names is None else (names - block.start).reshape(names.shape or 1)
        is_own = index.shape[-own.ndim :] == own.shape and np.array_equal(index.ravel(), own.ravel())
        columns = index.reshape(-1, index.shape[-1])[0] - index.flat[0]
        if not is_own:
            is_separable = np.array_equal(index[..., :1] + columns, index)
            if parameter.constraint or not (is_separable and _covers(index, own.size)):
                return self._place(block)
            block.positions = np.empty(own.size, np.int64)
            block.positions[index.ravel()] = own.ravel()
        origin = replace(parameter.origin, rows=index[..., 0].copy(), columns=columns)
        block.operand = replace(parameter, value=parameter.value.take(index), origin=origin)
        block.shape, block.is_placed = index.shape, True

    def _gather(self, names: np.ndarray, per_sample: bool) -> int:
        indices, sources, offset = np.full(names.shape, -1, np.int32), list[net.Operand](), 0
        holders = np.searchsorted(self._starts, names, side="right")
        for holder in np.flatnonzero(np.bincount(holders.ravel())):
            taken = (holders == holder) & (names != 0)
            if holder:
                block = self._blocks[holder - 1]
                if not block.is_placed:
                    self._place(block)
                indices[taken], size = offset + block.find(names[taken]), math.prod(block.shape)
                sources.append(block.operand)
            else:
                constants = np.r_[names[taken], 0][: max(1, taken.sum())]
                size = len(constants) if (constants != constants[0]).any() else 1
                indices[taken] = offset + np.arange(taken.sum()) % size
                sources.append(_constant(constants[:size]))
            offset += size
        self.add(net.Gather(indices, per_sample), *sources)
        return len(self._nodes)

    def network(self, output: Symbol, keeps_decaying: bool = False) -> net.Network:
        """The layers that lead to `output`, whose samples are flattened.

        With `keeps_decaying`, weights that have decay stay in it even if the output does not depend on them.
        """
        if output.axis != 0 or output.samples != tuple(range(self.rows)):
            raise MixesRows
        names = output.names.reshape(1, 1, -1)
        needed = {last := self.operand(names, per_sample=True)}
        for number, (layer, _) in enumerate(self._nodes, 1):
            if isinstance(layer, net.BatchNorm) and not layer.frozen:  # It changes its statistics even so.
                needed.add(number)
        if max(needed) != last:  # type: ignore[type-var]
            needed.add(self._gather(names, per_sample=True))
        for number in range(len(self._nodes), 0, -1):
            if number in needed:
                layer, sources = self._nodes[number - 1]
                needed |= {*sources, *net.weights_of(layer).values()}
        kept = [number for number in range(1, len(self._nodes) + 1) if number in needed]
        for block in list(self._blocks) if keeps_decaying else ():
            if getattr(block.operand, "decay", 0) and block.operand not in needed:
                if not block.is_placed:
                    self._place(block)
                self.add(net.Unary("affine"), block.operand)  # Nothing reads it, so it passes back zeros.
                kept.insert(0, len(self._nodes))
        numbers: dict[net.Operand, net.Operand] = {old: new for new, old in enumerate(kept, 1)}
        nodes = [self._nodes[number - 1] for number in kept]
        layers, reads = tuple(layer for layer, _ in nodes), tuple(sources for _, sources in nodes)
        network = net.Network(self._input_shape, layers, sources=reads)
        return network.with_operands(lambda operand: numbers.get(operand, operand))


def _constant(names: np.ndarray) -> net.Parameter:
    return net.Parameter(names.astype(np.uint32).view(np.float32).reshape(names.shape or 1), trainable=False)


def _covers(positions: np.ndarray, size: int) -> bool:
    seen = np.zeros(size, bool)
    seen[positions] = True
    return bool(seen.all())


def _by_steps(names: np.ndarray) -> tuple[tuple[int, ...], np.ndarray]:
    """A shape for these elements and their positions in it, with near neighbours along its last axis."""
    first = int(names.flat[0])
    steps = [
        abs(int(names.take(1, axis).flat[0]) - first) if n > 1 else 0 for axis, n in enumerate(names.shape)
    ]
    order = sorted(range(names.ndim), key=lambda axis: (names.shape[axis] > 1, -(steps[axis] or math.inf)))
    shape = tuple(names.shape[axis] for axis in order)
    return shape, np.arange(names.size).reshape(shape).transpose(np.argsort(order) if order else None)
