"""Copying runs of values from one tensor to another.

A run is four int32: where it starts in the output and in the input, its length, and its step in the input.
"""

from foldwise.engines.compiled.kernels.jit import inlined, kernel
from foldwise.engines.compiled.kernels.matrices import add_exactly, clear_vectors, copy_exactly, first_lanes
from foldwise.engines.compiled.kernels.records import Layer
from foldwise.engines.compiled.kernels.vectors import (
    LANES,
    Address,
    load,
    load_int,
    load_one,
    splat,
    store,
    store_one,
    total,
)

SHORT = 4
"""Up to this many values are added one by one."""


@inlined
def _run_at(at: Address) -> tuple[int, int, int, int]:
    return load_int(at), load_int(at + 1), load_int(at + 2), load_int(at + 3)


@inlined
def _input_stride(layer: Layer) -> int:
    is_input_shared = layer.flag
    return 0 if is_input_shared else layer.input.stride


@kernel
def gather_forward(layer: Layer, rows: int) -> None:
    """Copy the runs. What no run reaches stays as it is."""
    first, last = layer.memo, layer.memo + 4 * layer.depth
    for row in range(rows):
        x, y = (
            layer.input.address + row * _input_stride(layer),
            layer.output.address + row * layer.output.stride,
        )
        for at in range(first, last, 4):
            to, start, count, step = _run_at(at)
            out, source = y + to, x + start
            if step == 1:
                copy_exactly(out, source, count)
            elif step == 0 and count >= LANES:
                for i in range(0, count, LANES):
                    store(out + min(i, count - LANES), load_one(source))
            else:
                for i in range(count):
                    store_one(out + i, load_one(source + i * step))


@kernel
def gather_backward(layer: Layer, rows: int) -> None:
    """Add each run's gradients to the places that it was copied from."""
    x, stride, first, last = layer.input, _input_stride(layer), layer.memo, layer.memo + 4 * layer.depth
    if not x.gradient:
        return
    for row in range(rows):
        dx, dy = x.gradient + row * stride, layer.output.gradient + row * layer.output.stride
        if not x.accumulates and (stride or row == 0):
            clear_vectors(dx, x.stride)
        for at in range(first, last, 4):
            to, start, count, step = _run_at(at)
            out, source = dx + start, dy + to
            if step == 1 and count > SHORT:
                add_exactly(out, source, count)
            elif step == 0 and count > SHORT:
                summed = splat(0.0)
                for i in range(0, count, LANES):
                    summed += first_lanes(load(source + i), count - i)
                store_one(out, load_one(out) + total(summed))
            else:
                for i in range(count):
                    store_one(out + i * step, load_one(out + i * step) + load_one(source + i))
