"""Simple, GRU and LSTM layers. `graph.network.Recurrent` gives the formulas.

A step works on blocks, each with a row of units for every sample. `memo` keeps six for each step: four
gates, the state that the step starts from, and the cell. A GRU's fourth gate is h·U₂ + d₂. The backward
pass has the same blocks for gradients, in `frame`.
"""

from foldwise.engines.compiled.kernels.jit import inlined, kernel, layer_kernel
from foldwise.engines.compiled.kernels.maths import maximum, sigmoid, tanh
from foldwise.engines.compiled.kernels.matrices import (
    Matrix,
    clear_vectors,
    copy_vectors,
    multiply,
    put,
    sum_rows,
    transpose,
    transposed,
)
from foldwise.engines.compiled.kernels.records import RECURRENT_BLOCKS, CellKind, Layer, Mode, Status, Tensor
from foldwise.engines.compiled.kernels.vectors import (
    LANES,
    Address,
    Vector,
    load,
    load_one,
    splat,
    store,
    where,
)

STATE, CELL = 4, 5


@inlined
def _sizes(layer: Layer) -> tuple[int, int, int, int]:
    """The gates, the states (two with a cell), the floats in a row of a block, and those in a block."""
    gates = 4 if layer.variant == CellKind.lstm else 3 if layer.variant == CellKind.gru else 1
    return gates, layer.output.height, layer.output.pitch, layer.depth * layer.output.pitch


@inlined
def _recurrent_block(layer: Layer, gate: int) -> int:
    """The block that a gate's h·U + d goes to."""
    return 3 if layer.variant == CellKind.gru and gate == 2 else gate


@inlined
def _time(layer: Layer, step: int) -> int:
    is_reversed = layer.flag
    return layer.input.width - 1 - step if is_reversed else step


@inlined
def _is_masked(layer: Layer, row: int, time: int) -> bool:
    return layer.mask.address != 0 and load_one(layer.mask.address + row * layer.mask.stride + time) == 0


@inlined
def _gate(weights: Tensor, start: Address, gate: int, rows: int) -> Matrix:
    return Matrix(start + gate * rows * weights.pitch, weights.pitch, 1)


@inlined
def _scratch(layer: Layer, factors: Tensor) -> Matrix:
    return Matrix(layer.frame + layer.frame_size, factors.pitch, 1)


@kernel
def _scale(out: Matrix, x: Matrix, factors: Tensor, gate: int, rows: int, accumulates: bool) -> None:
    for row in range(rows):
        for c in range(0, factors.channels, LANES):
            factor = load(factors.address + row * factors.stride + gate * factors.pitch + c)
            put(
                out.address + row * out.stride + c, load(x.address + row * x.stride + c) * factor, accumulates
            )


@inlined
def _for_gate(layer: Layer, x: Matrix, factors: Tensor, gate: int, rows: int) -> Matrix:
    """The inputs or the state as a gate sees them, until the next call."""
    if not factors.address:
        return x
    _scale(_scratch(layer, factors), x, factors, gate, rows, False)
    return _scratch(layer, factors)


@inlined
def _activation(x: Vector, rectifies: bool) -> Vector:
    return maximum(x, 0.0) if rectifies else tanh(x)


@inlined
def _slope(y: Vector, rectifies: bool) -> Vector:
    return where(y > 0.0, 1.0, 0.0) if rectifies else 1.0 - y * y


@kernel
def _activate(at: Address, count: int, is_sigmoid: bool, rectifies: bool) -> None:
    for i in range(at, at + count, LANES):
        store(i, sigmoid(load(i)) if is_sigmoid else _activation(load(i), rectifies))


@kernel
def _cell_forward(kind: int, now: Address, after: Address, block: int, count: int, rectifies: bool) -> None:
    """Activate the gates in place, and write the next step's state and cell."""
    if kind == CellKind.lstm:
        for gate in range(4):
            _activate(now + gate * block, count, gate != 2, rectifies)
        for i in range(0, count, LANES):
            at = now + i
            cell = load(at + block) * load(at + CELL * block) + load(at) * load(at + 2 * block)
            store(after + CELL * block + i, cell)
            store(after + STATE * block + i, load(at + 3 * block) * _activation(cell, rectifies))
    elif kind == CellKind.gru:
        for gate in range(2):
            _activate(now + gate * block, count, True, rectifies)
        for i in range(0, count, LANES):
            at = now + i
            new = _activation(load(at + 2 * block) + load(at) * load(at + 3 * block), rectifies)
            store(at + 2 * block, new)
            store(after + STATE * block + i, new + load(at + block) * (load(at + STATE * block) - new))
    else:
        _activate(now, count, False, rectifies)
        copy_vectors(after + STATE * block, now, count)


@inlined
def _cell_backward(kind: int, at: Address, after: Address, d: Address, block: int, rectifies: bool) -> None:
    """For one vector: the gates' gradients, and those of the state and cell that bypass the products."""
    first, dh, bypass = load(at), load(d + STATE * block), splat(0.0)
    if kind == CellKind.lstm:
        forget, new, out = load(at + block), load(at + 2 * block), load(at + 3 * block)
        shown = _activation(load(after + CELL * block), rectifies)
        dc = load(d + CELL * block) + dh * out * _slope(shown, rectifies)
        store(d, dc * new * first * (1.0 - first))
        store(d + block, dc * load(at + CELL * block) * forget * (1.0 - forget))
        store(d + 2 * block, dc * first * _slope(new, rectifies))
        store(d + 3 * block, dh * shown * out * (1.0 - out))
        store(d + CELL * block, dc * forget)
    elif kind == CellKind.gru:
        keep, new = load(at + block), load(at + 2 * block)
        d_new, bypass = dh * (1.0 - keep) * _slope(new, rectifies), dh * keep
        store(d, d_new * load(at + 3 * block) * first * (1.0 - first))
        store(d + block, dh * (load(at + STATE * block) - new) * keep * (1.0 - keep))
        store(d + 2 * block, d_new)
        store(d + 3 * block, d_new * first)
    else:
        store(d, dh * _slope(first, rectifies))
    store(d + STATE * block, bypass)


@kernel
def _forward(layer: Layer, rows: int, training: bool) -> None:
    x, y, start, weights, recurrent = (
        layer.input,
        layer.output,
        layer.other,
        layer.weights,
        layer.recurrent_weights,
    )
    (gates, states, pitch, block), units, biases = _sizes(layer), y.channels, layer.frame
    clear_vectors(biases, 4 * pitch)
    for gate in range(gates):
        for bias, to in (layer.bias, gate), (layer.recurrent_bias, _recurrent_block(layer, gate)):
            for c in range(0, units, LANES):
                put(biases + to * pitch + c, load(bias.address + gate * bias.pitch + c), True)
    for state in range(states):
        for row in range(rows):
            source = (
                start.address + row * start.stride + state * start.pitch if start.address else layer.zeros
            )
            copy_vectors(layer.memo + (STATE + state) * block + row * pitch, source, units)
    size = RECURRENT_BLOCKS * block
    for step in range(x.width):
        # Prediction keeps no history, so two steps' room stays in the cache.
        time, now = _time(layer, step), layer.memo + size * (step if training else step % 2)
        after = layer.memo + size * (step + 1 if training else (step + 1) % 2)
        inputs, h = Matrix(x.address + time * x.pitch, x.stride, 1), Matrix(now + STATE * block, pitch, 1)
        for gate in range(gates):
            out, to = Matrix(now + gate * block, pitch, 1), _recurrent_block(layer, gate)
            w, u = (
                _gate(weights, weights.address, gate, x.channels),
                _gate(recurrent, recurrent.address, gate, units),
            )
            seen = _for_gate(layer, inputs, layer.input_factors, gate, rows)
            multiply(out, Matrix(biases + gate * pitch, 0, 1), seen, w, rows, units, x.channels)
            before = out if to == gate else Matrix(biases + to * pitch, 0, 1)
            seen = _for_gate(layer, h, layer.state_factors, gate, rows)
            multiply(Matrix(now + to * block, pitch, 1), before, seen, u, rows, units, units)
        _cell_forward(layer.variant, now, after, block, rows * pitch, layer.rectifies)
        for row in range(rows):
            for state in range(states):
                at = (STATE + state) * block + row * pitch
                if _is_masked(layer, row, time):
                    copy_vectors(after + at, now + at, units)
                if state == 0 or layer.gives_cell:
                    copy_vectors(
                        y.address + row * y.stride + (state * y.width + time) * pitch, after + at, units
                    )


@inlined
def _flipped(layer: Layer, gate: int, is_recurrent: bool) -> Matrix:
    room = (layer.output.pitch + LANES) * layer.flipped_stride
    return Matrix(layer.flipped + (2 * gate + is_recurrent) * room, layer.flipped_stride, 1)


@kernel
def _flip(layer: Layer, weights: Tensor, rows: int, is_recurrent: bool) -> None:
    """Transpose each gate's matrix. The next gate's rows, which a whole block takes along, are zeroed."""
    for gate in range(_sizes(layer)[0]):
        out = _flipped(layer, gate, is_recurrent)
        transpose(out, _gate(weights, weights.address, gate, rows), rows, weights.channels)
        for unit in range(weights.channels):
            store(out.address + unit * out.stride + rows, 0.0)


@kernel
def _product_gradients(
    layer: Layer, is_recurrent: bool, gate: int, x: Matrix, dx: Matrix, dy: Matrix, rows: int
) -> None:
    """Add what one gate's x·W + b, or h·U + d, gives to the gradients of its three operands."""
    weights = layer.recurrent_weights if is_recurrent else layer.weights
    bias = layer.recurrent_bias if is_recurrent else layer.bias
    units = layer.output.channels
    depth = units if is_recurrent else layer.input.channels
    factors, flipped = (
        layer.state_factors if is_recurrent else layer.input_factors,
        _flipped(layer, gate, is_recurrent),
    )
    if dx.address and factors.address:
        multiply(_scratch(layer, factors), Matrix(layer.zeros, 0, 1), dy, flipped, rows, depth, units)
        _scale(dx, _scratch(layer, factors), factors, gate, rows, True)
    elif dx.address:
        multiply(dx, dx, dy, flipped, rows, depth, units)
    if weights.gradient:
        out = _gate(weights, weights.gradient, gate, depth)
        multiply(out, out, transposed(_for_gate(layer, x, factors, gate, rows)), dy, depth, units, rows)
    if bias.gradient:
        sum_rows(bias.gradient + gate * bias.pitch, bias.gradient + gate * bias.pitch, dy, rows, units)


@kernel
def _backward(layer: Layer, rows: int) -> None:
    x, y, start, d = layer.input, layer.output, layer.other, layer.frame
    (gates, states, pitch, block), units = _sizes(layer), y.channels
    kind, rectifies, size = layer.variant, layer.rectifies, RECURRENT_BLOCKS * block
    for operand in layer.weights, layer.bias, layer.recurrent_weights, layer.recurrent_bias:
        if operand.gradient and not operand.accumulates:
            clear_vectors(operand.gradient, operand.stride)
    if x.gradient:
        clear_vectors(x.gradient, 0 if x.accumulates else rows * x.stride)
        _flip(layer, layer.weights, x.channels, False)
    _flip(layer, layer.recurrent_weights, units, True)
    clear_vectors(d, size)
    for step in range(x.width - 1, -1, -1):
        time, now = _time(layer, step), layer.memo + step * size
        for row in range(rows):
            dy, is_masked = y.gradient + row * y.stride + time * pitch, _is_masked(layer, row, time)
            for c in range(0, units, LANES):
                i = row * pitch + c
                put(d + STATE * block + i, load(dy + c), True)
                if layer.gives_cell:
                    put(d + CELL * block + i, load(dy + y.width * pitch + c), True)
                if is_masked:
                    for gate in range(4):
                        store(d + gate * block + i, 0.0)
                else:
                    _cell_backward(kind, now + i, now + size + i, d + i, block, rectifies)
        inputs, h = Matrix(x.address + time * x.pitch, x.stride, 1), Matrix(now + STATE * block, pitch, 1)
        dx, dh = (
            Matrix(x.gradient and x.gradient + time * x.pitch, x.stride, 1),
            Matrix(d + STATE * block, pitch, 1),
        )
        for gate in range(gates):
            _product_gradients(layer, False, gate, inputs, dx, Matrix(d + gate * block, pitch, 1), rows)
            to = _recurrent_block(layer, gate)
            _product_gradients(layer, True, gate, h, dh, Matrix(d + to * block, pitch, 1), rows)
    for row in range(rows if start.gradient else 0):
        for state in range(states):
            for c in range(0, units, LANES):
                gradient = load(d + (STATE + state) * block + row * pitch + c)
                put(
                    start.gradient + row * start.stride + state * start.pitch + c, gradient, start.accumulates
                )


@layer_kernel
def run(layer: Layer, rows: int, mode: int, key: int) -> int:
    """Run one recurrent layer forward or backward."""
    _backward(layer, rows) if mode == Mode.backward else _forward(layer, rows, mode == Mode.train)
    return Status.done.value
