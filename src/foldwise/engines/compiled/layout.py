"""A `Network` laid out in memory, as the records that the kernels read."""

import math
from typing import NamedTuple

import numpy as np

from foldwise.engines.compiled.kernels import records
from foldwise.engines.compiled.kernels.records import ActivationKind, LayerKind
from foldwise.engines.compiled.kernels.vectors import LANES, Address, address_of, padded
from foldwise.models import network as net


class Tensor(NamedTuple):
    """The values of a `records.Tensor`."""

    address: Address
    gradient: Address
    height: int
    width: int
    channels: int
    pitch: int
    stride: int


def spaced(count: int) -> int:
    """A row length in whole vectors. Rows a large power of two apart would crowd a few cache sets."""
    length = padded(count)
    return length + LANES * (length % 256 == 0)


def _room(parameter: net.Parameter) -> tuple[int, int]:
    """Rows and row length. A matrix has whole vectors both ways, so that it can be transposed."""
    shape = parameter.value.shape
    return padded(math.prod(shape[:-1])) if len(shape) > 1 else 1, spaced(shape[-1])


class Layout:
    """Padding starts as zero and gets no gradient, so it never affects a result."""

    def __init__(self, network: net.Network, capacity: int, for_training: bool) -> None:
        self.capacity, self._for_training = capacity, for_training
        self._buffers: list[np.ndarray] = []
        self._layers: list[tuple] = []
        self._trainable: list[tuple] = []
        self._views: dict[net.Parameter, np.ndarray] = {}

        weighted = [layer for layer in network.layers if isinstance(layer, net.Dense | net.Conv)]
        size = sum(math.prod(_room(parameter)) for parameter in network.parameters())
        size += sum(spaced(layer.weights.value.shape[-1]) for layer in weighted if layer.bias is None)
        # Weights, gradients and two optimiser slots. The odd gap keeps the four out of each other's cache sets.
        self.state_size = size + (5 * LANES - size) % 1024
        self.state = self.allocate(self.state_size * (4 if for_training else 1))
        self._used = 0
        widest = max(
            (
                max(math.prod(layer.weights.value.shape[:-1]), layer.weights.value.shape[-1])
                for layer in weighted
            ),
            default=0,
        )
        constants = self.allocate(padded(widest) + 1)
        constants[-1] = 1
        self._constants = {"zeros": address_of(constants), "one": address_of(constants[-1:])}

        height, width, channels = (1, 1, *network.input_shape)[-3:]
        self.input = self.output = self._tensor(height, width, channels, packed=True)
        self._may_overwrite = False
        for layer in _pool_before_relu(network.layers):
            self._add(layer)
        self.layers = records.Layer.array(self._layers)
        self.trainable = records.Weights.array(self._trainable)

    def allocate(self, count: int) -> np.ndarray:
        """Zeros that start on a cache line, with slack for a vector that overruns the end."""
        buffer = np.zeros(count + 2 * LANES, np.float32)
        self._buffers.append(buffer)
        start = -address_of(buffer) % LANES
        return buffer[start : start + count]

    def reserve(self, count: int) -> Address:
        return address_of(self.allocate(count))

    def value_of(self, parameter: net.Parameter) -> np.ndarray:
        """A copy of the parameter's present values."""
        return self._views[parameter].copy().reshape(parameter.value.shape)

    def _tensor(self, height: int, width: int, channels: int, packed: bool = False) -> Tensor:
        """Packed pixels have no gaps between them. Otherwise each starts a vector."""
        pitch = channels if packed and height * width > 1 else spaced(channels)
        return self._backed(height, width, channels, pitch, padded(height * width * pitch))

    def _backed(self, height: int, width: int, channels: int, pitch: int, stride: int) -> Tensor:
        gradient = self.reserve(self.capacity * stride) if self._trainable and self._for_training else 0
        return Tensor(self.reserve(self.capacity * stride), gradient, height, width, channels, pitch, stride)

    def _place(self, parameter: net.Parameter) -> Address:
        rows, length = _room(parameter)
        value = parameter.value.reshape(-1, parameter.value.shape[-1])
        block = self.state[self._used : self._used + rows * length].reshape(rows, length)
        self._used += block.size
        self._views[parameter] = view = block[: len(value), : value.shape[1]]
        view[:] = value
        address = address_of(block)
        if parameter.trainable:
            penalties = {"l1": parameter.l1, "l2": parameter.l2, "decay": parameter.decay}
            self._trainable.append(
                records.Weights.row(address=address, size=len(value) * length, **penalties)
            )
        return address

    def _append(self, kind: int, output: Tensor, **fields: object) -> None:
        common = {"input": self.output, "output": output, "to_gradient": self.state_size}
        self._layers.append(records.Layer.row(kind=kind, **common, **self._constants, **fields))
        self.output = output
        self._may_overwrite = kind in (LayerKind.dense, LayerKind.conv, LayerKind.batch_norm, LayerKind.max)

    def _twin(self) -> Tensor:
        """A new tensor laid out like the latest."""
        return self._backed(*self.output[2:])

    def _repack(self, packed: bool) -> None:
        x = self.output
        if x.height * x.width > 1 and (x.pitch != x.channels if packed else x.pitch != spaced(x.channels)):
            self._append(LayerKind.repack, self._tensor(x.height, x.width, x.channels, packed))

    def _add(self, layer: net.Layer) -> None:
        x = self.output
        match layer:
            case net.Dense() | net.Conv():
                self._add_weighted(layer)
            case net.Activation(name="relu") if self._may_overwrite:
                self._append(LayerKind.relu, x)
            case net.Activation():
                slopes, kind = self.reserve(self.capacity * x.stride), ActivationKind[layer.name]
                self._append(
                    LayerKind.activation, self._twin(), memo=slopes, activation=kind, rate=layer.alpha
                )
            case net.Dropout():
                self._append(
                    LayerKind.dropout,
                    self._twin(),
                    memo=self.reserve(self.capacity * x.stride),
                    rate=layer.rate,
                )
            case net.BatchNorm():
                self._repack(packed=False)
                places = {
                    "weights": layer.scale,
                    "bias": layer.shift,
                    "mean": layer.mean,
                    "variance": layer.variance,
                }
                fields = {name: self._place(parameter) for name, parameter in places.items()}
                options = {
                    "rate": layer.momentum,
                    "epsilon": layer.epsilon,
                    "unbiased": layer.unbiased,
                    "frozen": layer.frozen,
                }
                output = self._twin()
                self._append(
                    LayerKind.batch_norm, output, memo=self.reserve(2 * output.pitch), **fields, **options
                )
            case net.Pool():
                self._repack(packed=False)
                y = self._tensor(*layer.window.places(x.height, x.width), x.channels)
                self._append(
                    LayerKind[layer.kind],
                    y,
                    window=_window(layer.window),
                    memo=self.reserve(self.capacity * y.stride),
                )
            case net.Flatten():
                self._repack(packed=True)
                x = self.output
                self.output = x._replace(
                    height=1, width=1, channels=x.height * x.width * x.channels, pitch=x.stride
                )

    def _add_weighted(self, layer: net.Dense | net.Conv) -> None:
        x, shape = self.output, layer.weights.value.shape
        depth, units = math.prod(shape[:-1]), shape[-1]
        if x.channels != shape[-2] or (isinstance(layer, net.Dense) and x.height * x.width > 1):
            raise ValueError(
                f"A layer with weights of shape {shape} cannot take {x.height}×{x.width}×{x.channels} inputs."
            )
        bias = layer.bias or net.Parameter(np.zeros(units, np.float32), trainable=False)
        is_conv = isinstance(layer, net.Conv)
        # A patch is written in whole vectors from any offset, so its row needs a vector of slack.
        stride = spaced(depth + (LANES - 1) * is_conv)
        fields = {
            "weights": self._place(layer.weights),
            "bias": self._place(bias),
            "depth": depth,
            "flipped_stride": stride,
        }
        fields["flipped"] = self.reserve(padded(units) * stride) if x.gradient else 0
        if isinstance(layer, net.Dense):
            self._append(LayerKind.dense, self._tensor(1, 1, units), **fields)
        else:
            y = self._tensor(*layer.window.places(x.height, x.width), units)
            self._append(
                LayerKind.conv,
                y,
                window=_window(layer.window),
                memo=self.reserve(y.height * y.width * stride),
                **fields,
            )


def _window(window: net.Window) -> tuple[int, ...]:
    return (*window.size, *window.stride, *window.pad_before)


def _pool_before_relu(layers: tuple[net.Layer, ...]) -> list[net.Layer]:
    """The two commute exactly, and ReLU has less to do after pooling."""
    ordered = list(layers)
    for i in range(len(ordered) - 1):
        match ordered[i : i + 2]:
            case [net.Activation(name="relu") as relu, net.Pool(kind="max") as pool]:
                ordered[i : i + 2] = pool, relu
    return ordered
