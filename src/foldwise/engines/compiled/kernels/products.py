"""Products of two values' matrices, as in attention."""

from foldwise.engines.compiled.kernels.jit import inlined, kernel
from foldwise.engines.compiled.kernels.matrices import Matrix, first_lanes, multiply, transpose, transposed
from foldwise.engines.compiled.kernels.records import Layer, Tensor
from foldwise.engines.compiled.kernels.vectors import LANES, Address, load, store


@inlined
def _matrix(x: Tensor, start: Address, index: int) -> Matrix:
    return Matrix(start + index * x.width * x.pitch, x.pitch, 1)


@kernel
def _multiply_into(
    layer: Layer, x: Tensor, out: Matrix, a: Matrix, b: Matrix, depth: int, accumulates: bool
) -> None:
    """Set or add to one of x's matrices, and zero its padding, where b's has left products."""
    multiply(out, out if accumulates else Matrix(layer.zeros, 0, 1), a, b, x.width, x.channels, depth)
    valid = x.channels % LANES
    if valid:
        for row in range(x.width):
            last = out.address + row * out.stride + x.channels - valid
            store(last, first_lanes(load(last), valid))


@kernel
def _right_operand(layer: Layer, index: int, flip: bool) -> Matrix:
    """One of b's matrices times the factor, transposed if asked."""
    b, factor = layer.other, layer.alpha
    matrix, rows, columns = _matrix(b, b.address, index), b.width, b.channels
    room = Matrix(layer.flipped, -(-(rows if flip else columns) // LANES) * LANES, 1)
    if flip:
        transpose(room, matrix, rows, columns)
        matrix, rows, columns = room, columns, rows
    return matrix if factor == 1 else _scaled(room, matrix, rows, columns, factor)


@inlined
def _scaled(out: Matrix, matrix: Matrix, rows: int, columns: int, factor: float) -> Matrix:
    for row in range(rows):
        for c in range(0, columns, LANES):
            store(out.address + row * out.stride + c, load(matrix.address + row * matrix.stride + c) * factor)
    return out


@kernel
def product_forward(layer: Layer, rows: int) -> None:
    """y = factor · a·b."""
    a, y, is_transposed = layer.input, layer.output, layer.flag
    for i in range(rows * y.height):
        b = _right_operand(layer, i, is_transposed)
        _multiply_into(layer, y, _matrix(y, y.address, i), _matrix(a, a.address, i), b, a.channels, False)


@kernel
def product_backward(layer: Layer, rows: int) -> None:
    """da = factor · dy·bᵀ, and db = factor · aᵀ·dy."""
    a, b, y, is_transposed = layer.input, layer.other, layer.output, layer.flag
    for i in range(rows * y.height):
        dy, left = _matrix(y, y.gradient, i), _matrix(a, a.address, i)
        if a.gradient:
            right = _right_operand(layer, i, not is_transposed)
            _multiply_into(layer, a, _matrix(a, a.gradient, i), dy, right, y.channels, a.accumulates)
        if b.gradient:
            if layer.alpha != 1:
                left = _scaled(Matrix(layer.frame, a.pitch, 1), left, a.width, a.channels, layer.alpha)
            first, second = (dy, left) if is_transposed else (left, dy)
            _multiply_into(
                layer, b, _matrix(b, b.gradient, i), transposed(first), second, a.width, b.accumulates
            )
