"""Max and average pooling."""

import math

from foldwise.engines.compiled.kernels.jit import inlined, kernel
from foldwise.engines.compiled.kernels.matrices import clear_vectors
from foldwise.engines.compiled.kernels.records import Layer, LayerKind
from foldwise.engines.compiled.kernels.vectors import (
    LANES,
    Address,
    load,
    splat,
    store,
    where,
)

Area = tuple[int, int, int, int]
"""A window's height and width, and the distances to its next line and pixel."""


@inlined
def _span(place: int, step: int, padding: int, size: int, limit: int) -> tuple[int, int]:
    """Where a window starts and ends along one axis, less any padding."""
    start = place * step - padding
    return max(start, 0), min(start + size, limit)


@kernel
def pool(layer: Layer, rows: int, backward: bool) -> None:
    """Max or average pooling, forward or backward. The first of equal maxima gets the gradient."""
    x, y, window, is_max = layer.input, layer.output, layer.window, layer.kind == LayerKind.max
    width, pitch, channels, places = x.width, x.pitch, x.channels, y.width
    across, margin, taps, winners = window.across, window.left, window.width, layer.memo
    result, out_pitch = y.gradient if backward else y.address, y.pitch
    for row in range(rows):
        image = (x.gradient if backward else x.address) + row * x.stride
        if backward and not x.accumulates:
            clear_vectors(image, x.stride)
        for out_y in range(y.height):
            top, bottom = _span(out_y, window.down, window.top, window.height, x.height)
            for out_x in range(places):
                left, right = _span(out_x, across, margin, taps, width)
                area = bottom - top, right - left, width * pitch, pitch
                for channel in range(0, channels, LANES):
                    corner = image + (top * width + left) * pitch + channel
                    out = row * y.stride + (out_y * places + out_x) * out_pitch + channel
                    addresses = corner, result + out, winners + out
                    if area[:2] == (2, 2):  # Naming the usual size lets the compiler unroll it.
                        _visit(addresses, (2, 2, area[2], pitch), is_max, backward)
                    else:
                        _visit(addresses, area, is_max, backward)


@inlined
def _visit(addresses: tuple[Address, Address, Address], area: Area, is_max: bool, backward: bool) -> None:
    corner, result, note = addresses
    if backward:
        _spread(corner, area, result, note, is_max)
    else:
        _reduce(corner, area, result, note, is_max)


@inlined
def _reduce(corner: Address, area: Area, out: Address, note: Address, is_max: bool) -> None:
    height, width, line, pitch = area
    result = splat(-math.inf if is_max else 0.0)
    winner = tap = splat(0.0)
    for i in range(height):
        for j in range(width):
            value = load(corner + i * line + j * pitch)
            if is_max:
                kept = value <= result
                result, winner = where(kept, result, value), where(kept, winner, tap)
                tap += 1.0
            else:
                result += value
    store(out, result if is_max else result / (height * width))
    store(note, winner)


@inlined
def _spread(corner: Address, area: Area, dy: Address, note: Address, is_max: bool) -> None:
    height, width, line, pitch = area
    gradient = load(dy) if is_max else load(dy) / (height * width)
    winner, tap = load(note), splat(0.0)
    for i in range(height):
        for j in range(width):
            dx = corner + i * line + j * pitch
            store(dx, load(dx) + (where(winner == tap, gradient, 0.0) if is_max else gradient))
            tap += 1.0
