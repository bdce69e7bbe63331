"""Matrix products and transposes.

At a network's sizes, BLAS spends much of its time choosing a method and packing its operands. Here the
operands already lie in whole vectors, and a tile of the result stays in registers while it is summed.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from llvmlite import ir
from numba import types
from numba.core import cgutils

from foldwise.engines.compiled.kernels.jit import inlined, kernel
from foldwise.engines.compiled.kernels.processor import HAS_WIDE_REGISTERS
from foldwise.engines.compiled.kernels.vectors import (
    FLOATS,
    INDEX,
    INTS,
    LANES,
    Address,
    Vector,
    broadcast,
    call_llvm,
    copy_eight,
    copy_four,
    lane_numbers,
    load,
    load_one,
    pointer,
    prefetch,
    primitive,
    splat,
    store,
    store_one,
    where,
)

# The terms summed in one pass: this many rows of a panel of the right operand fit the first-level cache.
DEPTH = 128


class Matrix(NamedTuple):
    """Element (i, j) is at `address + i * stride + j * step`. Only a left operand may have a step but 1."""

    address: Address
    stride: int
    step: int = 1


@inlined
def transposed(matrix: Matrix) -> Matrix:
    """The transpose as a view, with nothing copied."""
    return Matrix(matrix.address, matrix.step, matrix.stride)


@inlined
def _from(matrix: Matrix, row: int, column: int) -> Matrix:
    return Matrix(matrix.address + row * matrix.stride + column * matrix.step, matrix.stride, matrix.step)


def _emit_tile(builder: ir.IRBuilder, height: int, width: int, operands: tuple[ir.Value, ...]) -> None:
    """`out = start + a @ b` for `height` rows of `width` vectors, unrolled into registers."""
    out, start, a, b, depth, ahead = operands

    def scalar_at(operand: ir.Value, row: ir.Value, column: ir.Value) -> ir.Value:
        address, stride, step = cgutils.unpack_tuple(builder, operand)
        offset = builder.add(builder.mul(row, stride), builder.mul(column, step))
        return builder.gep(pointer(builder, address), [offset])

    def vector_at(operand: ir.Value, row: ir.Value, column: int) -> ir.Value:
        first = builder.bitcast(scalar_at(operand, row, INDEX(0)), FLOATS.as_pointer())
        return builder.gep(first, [INDEX(column)])

    sums = {
        (i, j): cgutils.alloca_once_value(builder, builder.load(vector_at(start, INDEX(i), j), align=4))
        for i in range(height)
        for j in range(width)
    }
    with cgutils.for_range(builder, depth) as loop:
        right = [builder.load(vector_at(b, loop.index, j), align=4) for j in range(width)]
        prefetch(builder, builder.add(ahead, builder.mul(loop.index, builder.extract_value(b, 1))))
        for i in range(height):
            left = broadcast(builder, builder.load(scalar_at(a, INDEX(i), loop.index)))
            for j in range(width):
                terms = left, right[j], builder.load(sums[i, j])
                builder.store(call_llvm(builder, f"fmuladd.v{LANES}f32", FLOATS, *terms), sums[i, j])
    for (i, j), summed in sums.items():
        builder.store(builder.load(summed), vector_at(out, INDEX(i), j), align=4)


def _panel(tallest: int, width: int) -> Callable[..., None]:
    """`out = start + a @ b` for any number of rows of `width` vectors."""
    matrix = types.NamedUniTuple(types.int64, 3, Matrix)

    @primitive(types.void, types.int64, matrix, matrix, matrix, matrix, types.int64, types.int64)
    def tile(builder: ir.IRBuilder, wanted: ir.Value, *operands: ir.Value) -> None:
        for height in range(tallest, 0, -1):
            with builder.if_then(builder.icmp_signed("==", wanted, INDEX(height))):
                _emit_tile(builder, height, width, operands)

    @kernel
    def panel(
        out: Matrix, start: Matrix, a: Matrix, b: Matrix, rows: int, depth: int, later: Address
    ) -> None:
        row = tiles = 0
        while row < rows:
            # A very low tile has too few sums to keep the processor busy, so the last two share evenly.
            left = rows - row
            height = left if left <= tallest else min(tallest, left // 2)
            # The first tiles each fetch one column of the panel that comes next.
            ahead = later + tiles * LANES if tiles < width else b.address
            tile(height, _from(out, row, 0), _from(start, row, 0), _from(a, row, 0), b, depth, ahead)
            row, tiles = row + height, tiles + 1

    return panel


# A tile's sums, one row of b and one element of a must fit the registers together.
_WIDEST = 4 if HAS_WIDE_REGISTERS else 1
_single = _panel(8 if HAS_WIDE_REGISTERS else 6, 1)
_double = _panel(8, 2) if HAS_WIDE_REGISTERS else _single
_quadruple = _panel(6, 4) if HAS_WIDE_REGISTERS else _single


@kernel
def multiply(out: Matrix, start: Matrix, a: Matrix, b: Matrix, rows: int, columns: int, depth: int) -> None:
    """`out = start + a @ b`, for `a` of (rows, depth). Columns are rounded up to whole vectors.

    A `start` with stride 0 is a bias; one that is `out` itself accumulates.
    """
    passes = (depth + DEPTH - 1) // DEPTH
    chunk = (depth + passes - 1) // passes
    for first in range(0, depth, chunk):
        column = 0
        while column < columns:
            width = min(_WIDEST, (columns - column + LANES - 1) // LANES)
            width = 2 if width == 3 else width
            after = column + width * LANES
            later = _from(b, first, after) if after < columns else _from(b, first + chunk, 0)
            operands = (
                _from(out, 0, column),
                _from(start, 0, column),
                _from(a, 0, first),
                _from(b, first, column),
            )
            work = operands + (rows, min(chunk, depth - first), later.address)  # noqa: RUF005
            if width == 4:
                _quadruple(*work)
            elif width == 2:
                _double(*work)
            else:
                _single(*work)
            column = after
        start = out


@primitive(types.void, types.int64, types.int64, types.int64, types.int64)
def _transpose_block(builder: ir.IRBuilder, out: Any, out_stride: Any, source: Any, stride: Any) -> None:
    """Interleaving the upper and lower rows four times over transposes a 16 × 16 block."""
    half = LANES // 2
    interleaves = [
        INTS([first + lane // 2 + lane % 2 * LANES for lane in range(LANES)]) for first in (0, half)
    ]
    rows = [load(builder, builder.add(source, builder.mul(stride, INDEX(i)))) for i in range(LANES)]
    for _ in range(4):
        rows = [
            builder.shuffle_vector(rows[i], rows[i + half], how) for i in range(half) for how in interleaves
        ]
    for i, row in enumerate(rows):
        store(builder, builder.add(out, builder.mul(out_stride, INDEX(i))), row)


@kernel
def transpose(out: Matrix, source: Matrix, rows: int, columns: int) -> None:
    """Write the transpose of `source`. Its `rows` and `columns` are rounded up to whole vectors."""
    for i in range(0, rows, LANES):
        for j in range(0, columns, LANES):
            _transpose_block(_from(out, j, i).address, out.stride, _from(source, i, j).address, source.stride)


@kernel
def sum_rows(out: Address, start: Address, matrix: Matrix, rows: int, columns: int) -> None:
    """`out = start + ` the sum of the rows. Four sums run at once, so that none waits for its last term."""
    stride = matrix.stride
    for column in range(0, columns, LANES):
        at, a = matrix.address + column, load(start + column)
        b = c = d = splat(0.0)
        for _ in range(rows // 4):
            a, b, c, d = (
                a + load(at),
                b + load(at + stride),
                c + load(at + 2 * stride),
                d + load(at + 3 * stride),
            )
            at += 4 * stride
        for row in range(rows % 4):
            a += load(at + row * stride)
        store(out + column, a + b + c + d)


@inlined
def copy_vectors(out: Address, source: Address, count: int) -> None:
    """Copy `count` floats, rounded up to whole vectors."""
    for i in range(0, count, LANES):
        store(out + i, load(source + i))


@inlined
def clear_vectors(out: Address, count: int) -> None:
    """Zero `count` floats, rounded up to whole vectors."""
    for i in range(0, count, LANES):
        store(out + i, 0.0)


@inlined
def copy_exactly(out: Address, source: Address, count: int) -> None:
    """Copy `count` floats and touch nothing beyond them."""
    if count >= LANES:
        copy_vectors(out, source, count - LANES)
        store(out + count - LANES, load(source + count - LANES))
    elif count >= 8:
        copy_eight(out, source)
        copy_eight(out + count - 8, source + count - 8)
    elif count >= 4:
        copy_four(out, source)
        copy_four(out + count - 4, source + count - 4)
    else:
        for i in range(count):
            store_one(out + i, load_one(source + i))


@inlined
def first_lanes(x: Vector, count: int) -> Vector:
    """`x` with zeros from lane `count` on."""
    return where(lane_numbers() < count, x, 0.0)


@inlined
def add_exactly(out: Address, source: Address, count: int) -> None:
    """Add `count` floats to those at `out`, and change nothing beyond them."""
    for i in range(0, count, LANES):
        store(out + i, load(out + i) + first_lanes(load(source + i), count - i))


@inlined
def put(out: Address, value: Vector, accumulates: bool) -> None:
    """Write a vector of gradients, or add it to those that are there."""
    store(out, load(out) + value if accumulates else value)
