"""A `Network` laid out in memory, as the records that the kernels read."""

import math
from collections import Counter
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from foldwise.engines.compiled.kernels import records
from foldwise.engines.compiled.kernels.vectors import LANES, Address, address_of
from foldwise.engines.compiled.layer_fields import Fields, fields_of, of_kind
from foldwise.engines.compiled.memory import Memory, Tensor, find_runs, spaced
from foldwise.graph import network as net
from foldwise.graph.shapes import Shape, shape_of, values_of

_OPERANDS = "input", "other", "weights", "bias", "recurrent_weights", "recurrent_bias"
"""A layer's tensors that can have a gradient, in the order in which its kernel writes them."""
_AS_STORED = -1
"""The number of the input before its channels are put last."""
_FIELDS = {"scale": "weights", "shift": "bias"}
_FLAT = "truncate", "stop_gradient", "greater", "equal"
"""Functions through which no gradient passes."""
_OWN_OUTPUT_UNUSED = (
    net.Dense | net.Conv | net.Depthwise | net.BatchNorm | net.LayerNorm | net.Pool | net.Binary
)
"""Layers whose backward pass does not read their output, so that ReLU may overwrite it."""


class Placement(NamedTuple):
    """Where a parameter lies: all its axes but the last make `rows`, which are `pitch` floats apart."""

    parameter: net.Parameter
    address: Address
    rows: int
    pitch: int


class _Picks(NamedTuple):
    """A gather that is carried out when a layer reads it, and so in the layout which that layer needs."""

    sources: tuple[net.Operand, ...]
    indices: np.ndarray


class Layout(Memory):
    """A network's weights and buffers in memory, for batches of up to `capacity` samples.

    Padding stays finite and gets no gradient, so it never affects a result.
    """

    def __init__(
        self,
        network: net.Network,
        capacity: int,
        for_training: bool,
        plain_sgd: bool = False,
        loss: net.Network | None = None,
    ) -> None:
        """The layers of a `loss` follow the network's. They read `targets`, and end in `losses`."""
        super().__init__()
        last = len(network.layers)
        network = network.followed_by(loss) if loss else network
        self.capacity, self._for_training = capacity, for_training
        self.targets: Address = 0
        self.trainable: list[Placement] = []
        self._steps: list[Fields] = []
        self._views: dict[net.Parameter, np.ndarray] = {}
        self._tensors: dict[net.Operand, list[Tensor]] = {}
        """Each operand in the layouts that it has been needed in."""
        self._pitches: dict[Address, int] = {}
        """The widest rows that each buffer has room to be transposed in."""
        self._picks: dict[net.Operand, _Picks] = {}
        self._uses = Counter([*network.operands(), last])
        self._network = network = _pool_before_relu(network, self._uses)
        self._values = values = values_of(network)
        parameters = network.parameters()
        shapes = [value.shape for value in values] + [Shape.of(p.value.shape) for p in parameters]
        self._zeros = self.reserve(max(max(shape.pixels, shape.channels) for shape in shapes))

        self.steps_itself = plain_sgd and self._can_step_itself()
        size = sum(map(_room, parameters))
        # Weights, gradients and two optimiser slots. The odd gap keeps them in different cache sets.
        self.state_size = size + (5 * LANES - size) % 1024
        self.state = self.allocate(self.state_size * (4 if for_training else 1))
        self._place(parameters)

        self.input = self._add_input()
        for number, (layer, sources) in enumerate(network.nodes(), 1):
            self._add(number, layer, sources)
        self.output, self.losses = (self._read(number, False) for number in (last, len(network.layers)))
        if for_training and not self.losses.gradient:
            self.losses = self.losses._replace(gradient=self.reserve(capacity * self.losses.stride))
        self.output = self.output if loss else self.losses
        self.layers = self._records()

    def value_of(self, parameter: net.Parameter) -> np.ndarray:
        """A copy of the parameter's present values."""
        return self._views[parameter].copy().reshape(parameter.value.shape)

    def _can_step_itself(self) -> bool:
        """Whether a step of SGD is nothing but the one product that gives each weight's gradient."""
        layers = [layer for layer in self._network.layers if isinstance(layer, net.Dense)]
        dense = {operand for layer in layers for operand in net.weights_of(layer).values()}
        return all(
            p in dense and self._uses[p] == 1 and not (p.l1 or p.l2 or p.decay or p.constraint or p.group)
            for p in self._network.parameters()
            if p.trainable
        )

    def _place(self, parameters: list[net.Parameter]) -> None:
        start, used = address_of(self.state), 0
        for parameter in parameters:
            x = Tensor.of(Shape.of(parameter.value.shape))
            rows = self.state[used : used + x.stride].reshape(-1, x.pitch)
            self._views[parameter] = view = rows[:, : x.channels]
            view[:] = parameter.value.reshape(view.shape)
            x = x._replace(address=start + used)
            if parameter.trainable and self._for_training:
                self.trainable.append(Placement(parameter, x.address, len(view), x.pitch))
                gap = 0 if self.steps_itself else self.state_size
                x = x._replace(gradient=x.address + gap, accumulates=self.steps_itself)
            self._tensors[parameter] = [x]
            used += _room(parameter)

    def _add_input(self) -> Tensor:
        shape = self._values[0].shape
        x = self._backed(Tensor.of(shape, packed=True), per_sample=True, has_gradient=False)
        if self._network.channels_first:
            self._tensors[_AS_STORED] = [x]
            order = np.arange(math.prod(shape)).reshape(shape.channels, shape.height, shape.width)
            self._picks[0] = _Picks((_AS_STORED,), order.transpose(1, 2, 0))
        else:
            self._tensors[0] = [x]
        return x

    def _is_per_sample(self, operand: net.Operand) -> bool:
        return isinstance(operand, int) and (operand == _AS_STORED or self._values[operand].per_sample)

    def _backed(self, x: Tensor, per_sample: bool, has_gradient: bool) -> Tensor:
        """A tensor like `x` in new memory, with room for a transpose to read on to a whole block."""
        size = (self.capacity if per_sample else 1) * x.stride + LANES * x.pitch
        x = Tensor(self.reserve(size), self.reserve(size) if has_gradient else 0, *x[2:7])
        self._pitches[x.address] = x.pitch
        return x

    def _read(self, operand: net.Operand, packed: bool | None) -> Tensor:
        """The operand with its pixels packed, or each starting a vector, or for None in either way."""
        known = self._tensors.setdefault(operand, [])
        for x in known:
            if packed is None or x.is_laid_out(packed):
                return x
        picks = self._picks.get(operand) or _Picks((operand,), _in_order(known[0].shape))
        known.append(self._gather(picks, packed, self._is_per_sample(operand)))
        return known[-1]

    def _gather(self, picks: _Picks, packed: bool | None, per_sample: bool) -> Tensor:
        sources = [self._read(source, None) for source in picks.sources]
        if len(sources) == 1 and self._is_per_sample(picks.sources[0]) == per_sample:
            view, x = sources[0].viewed(picks.indices), sources[0]
            layouts = (True, False) if packed is None else (packed,)
            # A transpose reads on beyond shared weights, where zeros lie only for their own pitch.
            has_room = view and (per_sample or view.pitch == x.pitch != x.stride)
            if view and has_room and any(map(view.is_laid_out, layouts)):
                return view
        return self._copy(picks, sources, bool(packed), per_sample)

    def _copy(self, picks: _Picks, sources: list[Tensor], packed: bool, per_sample: bool) -> Tensor:
        shape, indices = Shape.of(picks.indices.shape), picks.indices.ravel()
        y = self._backed(Tensor.of(shape, packed), per_sample, any(x.gradient for x in sources))
        to, offsets, start = y.offsets(), [x.offsets() for x in sources], 0
        for source, x, places in zip(picks.sources, sources, offsets, strict=True):
            taken = np.flatnonzero((indices >= start) & (indices < start + len(places)))
            if len(taken):
                runs = find_runs(to[taken], places[indices[taken] - start])
                table = self.allocate(runs.size).view(np.int32)
                table[:] = runs.ravel()
                step = of_kind("gather", input=x, output=y, memo=address_of(table), depth=len(runs))
                self._steps.append(
                    step | {"flag": not self._is_per_sample(source), "is_shared": not per_sample}
                )
            start += len(places)
        return y

    def _add(self, number: int, layer: net.Layer, sources: tuple[net.Operand, ...]) -> None:
        shape, per_sample = self._values[number]
        if isinstance(layer, net.Gather | net.Flatten):
            indices = layer.indices if isinstance(layer, net.Gather) else _in_order(shape)
            self._picks[number] = _Picks(sources, indices)
            return
        if isinstance(layer, net.Targets):  # They come as a row for each column.
            self.targets = self.reserve(layer.width * self.capacity)
            columns = Tensor(self.targets, 0, 1, layer.width, 1, self.capacity, 1)
            self._tensors[number] = [self._copy(_Picks((number,), _in_order(shape)), [columns], False, True)]
            return
        step = self._operands(layer, sources)
        x = y = step["input"]
        if self._is_relu_in_place(layer, sources[0]):
            step |= of_kind("relu")
        else:
            is_flat = isinstance(layer, net.Unary | net.Binary) and layer.name in _FLAT
            has_gradient = not is_flat and any(step[name].gradient for name in _OPERANDS if name in step)
            keeps_layout = shape == x.shape and not isinstance(layer, net.Conv | net.Recurrent)
            y = self._backed(x if keeps_layout else Tensor.of(shape), per_sample, has_gradient)
            step |= fields_of(
                layer, x, y, self.capacity if per_sample else 1, self._for_training, self.reserve
            )
        if isinstance(layer, net.Recurrent) and layer.cell == "lstm":
            step["gives_cell"] = self._reads_beyond(number, y.width * y.channels)
        self._steps.append(step | {"output": y, "is_shared": not self._is_per_sample(sources[0])})
        self._tensors[number] = [y]

    def _operands(self, layer: net.Layer, sources: tuple[net.Operand, ...]) -> Fields:
        """What a layer reads, each in the layout that its kernel needs."""
        packed = None if isinstance(layer, net.Activation | net.Dropout) else isinstance(layer, net.Conv)
        x, *others = (self._read(source, packed) for source in sources)
        step: Fields = {"input": x._replace(gradient=0) if isinstance(layer, net.Embedding) else x}
        if isinstance(layer, net.Product) and others[0].pitch > self._pitches.get(others[0].address, 0):
            picks = _Picks(sources[1:], _in_order(others[0].shape))
            others = [self._copy(picks, others, False, self._is_per_sample(sources[1]))]
        if isinstance(layer, net.Recurrent) and layer.has_factors:
            *others, step["input_factors"], step["state_factors"] = others
        if isinstance(layer, net.Recurrent) and layer.has_mask:
            step["mask"] = others.pop()
        if others:
            step["other"] = others[0]
        for name, operand in net.weights_of(layer).items():
            weights = self._read(operand, packed=False)
            step[_FIELDS.get(name, name)] = weights.address if name in ("mean", "variance") else weights
        return step

    def _is_relu_in_place(self, layer: net.Layer, source: net.Operand) -> bool:
        is_relu = isinstance(layer, net.Activation) and layer.name == "relu"
        if not (is_relu and isinstance(source, int) and source > 0 and self._uses[source] == 1):
            return False
        return isinstance(self._network.layers[source - 1], _OWN_OUTPUT_UNUSED)

    def _reads_beyond(self, number: int, count: int) -> bool:
        """Whether any layer may read more of a value than its first `count` elements."""
        harmless = 0
        for layer, sources in self._network.nodes():
            if isinstance(layer, net.Gather) and sources.count(number) == 1:
                sizes = [
                    math.prod(shape_of(source, self._values))
                    for source in sources[: sources.index(number) + 1]
                ]
                start = sum(sizes[:-1])
                harmless += not ((layer.indices >= start + count) & (layer.indices < sum(sizes))).any()
        return harmless < self._uses[number]

    def _records(self) -> np.ndarray:
        """The steps as records. Going back, the first to reach a gradient sets it, and others add to it."""
        reached = set()
        for step in reversed(self._steps):
            for name in _OPERANDS if step["output"].gradient else ():
                if (x := step.get(name)) and x.gradient:
                    if x.gradient in reached:
                        step[name] = x._replace(accumulates=True)
                    reached.add(x.gradient)
        none = Tensor(self._zeros, 0, 0, 0, 0, 0, 0)
        defaults = {"bias": none, "recurrent_bias": none, "zeros": self._zeros}
        return records.Layer.array([records.Layer.row(**defaults | step) for step in self._steps])


def _room(parameter: net.Parameter) -> int:
    """A matrix is followed by rows of zeros, as a transpose reads on to a whole block."""
    shape = Shape.of(parameter.value.shape)
    return spaced(shape.channels) * (shape.pixels + (LANES - 1) * (parameter.value.ndim > 1))


def _in_order(shape: Shape) -> np.ndarray:
    return np.arange(math.prod(shape)).reshape(shape)


def _pool_before_relu(network: net.Network, uses: Counter[net.Operand]) -> net.Network:
    """The network, with max pooling moved before ReLU. They commute, and ReLU then has less to do."""
    layers = list(network.layers)
    for i, (_, sources) in enumerate(network.nodes()[1:]):
        match layers[i : i + 2]:
            case [net.Activation(name="relu") as relu, net.Pool(kind="max") as pool]:
                if sources == (i + 1,) and uses[i + 1] == 1:
                    layers[i : i + 2] = pool, relu
    return replace(network, layers=tuple(layers))
