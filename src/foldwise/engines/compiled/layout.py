"""A `Network` laid out in memory, as the records that the kernels read."""

import math
from typing import NamedTuple, assert_never

import numpy as np

from foldwise.engines.compiled.kernels import records
from foldwise.engines.compiled.kernels.records import ActivationKind, LayerKind
from foldwise.engines.compiled.kernels.vectors import LANES, Address, address_of, padded
from foldwise.graph import network as net
from foldwise.graph.shapes import Shape, output_shape

SLAB = 1 << 15
"""Small buffers are cut from blocks of this many floats."""

_POOLS = {"max": LayerKind.max, "average": LayerKind.average}


class Tensor(NamedTuple):
    """The values of a `records.Tensor`."""

    address: Address
    gradient: Address
    height: int
    width: int
    channels: int
    pitch: int
    stride: int

    @property
    def shape(self) -> Shape:
        return Shape(self.height, self.width, self.channels)


class Placement(NamedTuple):
    """Where a parameter lies: all its axes but the last make `rows`, which are `pitch` floats apart."""

    parameter: net.Parameter
    address: Address
    rows: int
    pitch: int


def spaced(count: int) -> int:
    """A row length in whole vectors. Rows a large power of two apart would crowd a few cache sets."""
    length = padded(count)
    return length + LANES * (length % 256 == 0)


def _room(parameter: net.Parameter) -> tuple[int, int]:
    """Rows and row length. A matrix has whole vectors both ways, so that it can be transposed."""
    shape = parameter.value.shape
    return padded(math.prod(shape[:-1])) if len(shape) > 1 else 1, spaced(shape[-1])


class Layout:
    """A network's weights and buffers in memory, for batches of up to `capacity` samples.

    Padding starts as zero and gets no gradient, so it never affects a result.
    """

    def __init__(
        self, network: net.Network, capacity: int, for_training: bool, plain_sgd: bool = False
    ) -> None:
        self.capacity, self._for_training = capacity, for_training
        self._buffers: list[np.ndarray] = []
        self._free, self._free_address = np.empty(0, np.float32), 0
        self._layers: list[tuple] = []
        self.trainable: list[Placement] = []
        self._views: dict[net.Parameter, np.ndarray] = {}

        weighted = network.weighted_layers
        size = sum(math.prod(_room(parameter)) for parameter in network.parameters())
        size += sum(spaced(layer.weights.value.shape[-1]) for layer in weighted if layer.bias is None)
        # Weights, gradients and two optimiser slots. The odd gap keeps them in different cache sets.
        self.state_size = size + (5 * LANES - size) % 1024
        self.state = self.allocate(self.state_size * (4 if for_training else 1))
        self._state_address, self._used = address_of(self.state), 0
        self.steps_itself = plain_sgd and all(map(_can_step_itself, network.layers))
        matrices = [layer.weights.value.shape for layer in weighted]
        self._zeros = self.reserve(max((max(math.prod(s[:-1]), s[-1]) for s in matrices), default=0))

        self.input = self.output = self._tensor(Shape.of(network.input_shape), packed=True)
        self._may_overwrite = False
        if network.channels_first:
            self._append(LayerKind.channels_last, self._tensor(self.input.shape, packed=True))
        for layer in _pool_before_relu(network.layers):
            self._add(layer)
        self.layers = records.Layer.array(self._layers)

    def allocate(self, count: int) -> np.ndarray:
        """Zeros that start on a cache line, with slack for a vector that overruns the end."""
        room = padded(count) + LANES
        if room > len(self._free):
            self._buffers.append(buffer := np.zeros(max(room, SLAB) + LANES, np.float32))
            self._free = buffer[-address_of(buffer) % LANES :]
            self._free_address = address_of(self._free)
        block, self._free = self._free[:count], self._free[room:]
        self._free_address += room
        return block

    def reserve(self, count: int) -> Address:
        """The address of newly allocated zeros."""
        self.allocate(count)
        return self._free_address - padded(count) - LANES

    def value_of(self, parameter: net.Parameter) -> np.ndarray:
        """A copy of the parameter's present values."""
        return self._views[parameter].copy().reshape(parameter.value.shape)

    def _tensor(self, shape: Shape, packed: bool = False) -> Tensor:
        """A new tensor. Packed pixels have no gaps between them; otherwise each starts a vector."""
        pixels = shape.height * shape.width
        pitch = shape.channels if packed and pixels > 1 else spaced(shape.channels)
        return self._backed(shape, pitch, padded(pixels * pitch))

    def _backed(self, shape: Shape, pitch: int, stride: int) -> Tensor:
        gradient = self.reserve(self.capacity * stride) if self.trainable and self._for_training else 0
        return Tensor(self.reserve(self.capacity * stride), gradient, *shape, pitch, stride)

    def _place(self, parameter: net.Parameter) -> Address:
        rows, length = _room(parameter)
        value = parameter.value.reshape(-1, parameter.value.shape[-1])
        block = self.state[self._used : self._used + rows * length].reshape(rows, length)
        address = self._state_address + self._used
        self._used += block.size
        self._views[parameter] = view = block[: len(value), : value.shape[1]]
        view[:] = value
        if parameter.trainable:
            self.trainable.append(Placement(parameter, address, len(value), length))
        return address

    def _place_pair(self, weights: net.Parameter, bias: net.Parameter) -> dict[str, int]:
        fields = {"steps_itself": int(self.steps_itself)}
        for name, parameter in ("weights", weights), ("bias", bias):
            fields[name] = self._place(parameter)
            in_place = self.steps_itself and parameter.trainable
            fields[f"{name}_gradient"] = fields[name] + (0 if in_place else self.state_size)
        return fields

    def _append(self, kind: int, output: Tensor, **fields: object) -> None:
        row = records.Layer.row(kind=kind, input=self.output, output=output, zeros=self._zeros, **fields)
        self._layers.append(row)
        self.output = output
        self._may_overwrite = kind in (LayerKind.dense, LayerKind.conv, LayerKind.batch_norm, LayerKind.max)

    def _twin(self) -> Tensor:
        """A new tensor laid out like the latest."""
        return self._backed(self.output.shape, self.output.pitch, self.output.stride)

    def _repack(self, packed: bool) -> None:
        x = self.output
        if x.height * x.width > 1 and (x.pitch != x.channels if packed else x.pitch != spaced(x.channels)):
            self._append(LayerKind.repack, self._tensor(x.shape, packed))

    def _add(self, layer: net.Layer) -> None:
        x = self.output
        shape = output_shape(layer, x.shape)
        match layer:
            case net.Dense() | net.Conv():
                self._add_weighted(layer, shape)
            case net.Activation(name="relu") if self._may_overwrite:
                self._append(LayerKind.relu, x)
            case net.Activation():
                slopes, kind = self.reserve(self.capacity * x.stride), ActivationKind[layer.name]
                y = self._twin()
                self._append(LayerKind.activation, y, memo=slopes, activation=kind, rate=layer.alpha)
            case net.Dropout():
                y, slopes = self._twin(), self.reserve(self.capacity * x.stride)
                self._append(LayerKind.dropout, y, memo=slopes, rate=layer.rate)
            case net.BatchNorm():
                self._add_batch_norm(layer)
            case net.Pool():
                self._repack(packed=False)
                y = self._tensor(shape)
                winners = self.reserve(self.capacity * y.stride)
                self._append(_POOLS[layer.kind], y, window=_window(layer.window), memo=winners)
            case net.Flatten():
                self._repack(packed=True)
                self.output = self.output._replace(**shape._asdict(), pitch=self.output.stride)
            case _:
                assert_never(layer)

    def _add_batch_norm(self, layer: net.BatchNorm) -> None:
        self._repack(packed=False)
        fields = self._place_pair(layer.scale, layer.shift)
        fields |= {"mean": self._place(layer.mean), "variance": self._place(layer.variance)}
        fields |= {"unbiased": layer.unbiased, "frozen": layer.frozen}
        y = self._twin()
        fields["memo"] = self.reserve(2 * y.pitch)
        self._append(LayerKind.batch_norm, y, rate=layer.momentum, epsilon=layer.epsilon, **fields)

    def _add_weighted(self, layer: net.Dense | net.Conv, shape: Shape) -> None:
        x, depth, units = self.output, math.prod(layer.weights.value.shape[:-1]), shape.channels
        bias = layer.bias or net.Parameter(np.zeros(units, np.float32), trainable=False)
        if isinstance(layer, net.Conv):
            self._repack(packed=True)
        fields = self._place_pair(layer.weights, bias) | {"depth": depth, "flipped_stride": spaced(depth)}
        fields["flipped"] = self.reserve(padded(units) * spaced(depth)) if x.gradient else 0
        y = self._tensor(shape)
        if isinstance(layer, net.Dense):
            self._append(LayerKind.dense, y, **fields)
            return
        window = layer.window
        lines, pixels = map(sum, zip((x.height, x.width), window.pad_before, window.pad_after, strict=True))
        size = lines * pixels * x.channels
        fields |= {"frame": self.reserve(size), "frame_stride": pixels * x.channels, "frame_size": size}
        fields["memo"] = self.reserve(y.height * y.width * spaced(depth))
        self._append(LayerKind.conv, y, window=_window(window), **fields)


def _can_step_itself(layer: net.Layer) -> bool:
    """Whether a step of SGD is nothing but the one product that gives the layer's gradient."""
    is_penalised = any(
        p.l1 or p.l2 or p.decay or p.constraint or p.group for p in net.parameters_of(layer).values()
    )
    return not (is_penalised or isinstance(layer, net.BatchNorm | net.Conv))


def _window(window: net.Window) -> tuple[int, ...]:
    return (*window.size, *window.stride, *window.pad_before)


def _pool_before_relu(layers: tuple[net.Layer, ...]) -> list[net.Layer]:
    """The layers, with max pooling moved before ReLU. They commute, and ReLU then has less to do."""
    ordered = list(layers)
    for i in range(len(ordered) - 1):
        match ordered[i : i + 2]:
            case [net.Activation(name="relu") as relu, net.Pool(kind="max") as pool]:
                ordered[i : i + 2] = pool, relu
    return ordered
