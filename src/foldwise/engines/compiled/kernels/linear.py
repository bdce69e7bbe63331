"""Dense layers and convolutions. A convolution is a dense layer applied to every patch of a sample."""

from foldwise.engines.compiled.kernels.jit import inlined, kernel
from foldwise.engines.compiled.kernels.matrices import (
    Matrix,
    add_exactly,
    clear_vectors,
    copy_exactly,
    copy_vectors,
    first_lanes,
    multiply,
    sum_rows,
    transpose,
    transposed,
)
from foldwise.engines.compiled.kernels.records import Layer
from foldwise.engines.compiled.kernels.vectors import LANES, Address, load, store


@kernel
def _apply(layer: Layer, x: Matrix, y: Address, rows: int) -> None:
    weights, bias = Matrix(layer.weights.address, layer.weights.pitch, 1), Matrix(layer.bias.address, 0, 1)
    multiply(Matrix(y, layer.output.pitch, 1), bias, x, weights, rows, layer.output.channels, layer.depth)


@kernel
def _weight_gradients(layer: Layer, x: Matrix, dy: Matrix, rows: int, accumulate: bool) -> None:
    weights, bias, units = layer.weights, layer.bias, layer.output.channels
    if weights.gradient:
        out = Matrix(weights.gradient, weights.pitch, 1)
        start = out if accumulate or weights.accumulates else Matrix(layer.zeros, 0, 1)
        multiply(out, start, transposed(x), dy, layer.depth, units, rows)
    if bias.gradient:
        sum_rows(
            bias.gradient, bias.gradient if accumulate or bias.accumulates else layer.zeros, dy, rows, units
        )


@kernel
def _flip_weights(layer: Layer) -> None:
    weights = Matrix(layer.weights.address, layer.weights.pitch, 1)
    transpose(Matrix(layer.flipped, layer.flipped_stride, 1), weights, layer.depth, layer.output.channels)


@kernel
def _input_gradient(layer: Layer, dx: Matrix, dy: Matrix, rows: int, accumulate: bool) -> None:
    flipped, start = Matrix(layer.flipped, layer.flipped_stride, 1), Matrix(layer.zeros, 0, 1)
    multiply(dx, dx if accumulate else start, dy, flipped, rows, layer.depth, layer.output.channels)


@kernel
def dense_forward(layer: Layer, rows: int) -> None:
    """y = x·W + b."""
    x = layer.input
    _apply(layer, Matrix(x.address, x.pitch, 1), layer.output.address, rows * x.height * x.width)


@kernel
def dense_backward(layer: Layer, rows: int) -> None:
    """dx = dy·Wᵀ, dW = xᵀ·dy, and db is the sum of the rows of dy."""
    x, dy = layer.input, Matrix(layer.output.gradient, layer.output.pitch, 1)
    rows *= x.height * x.width
    if x.gradient:
        _flip_weights(layer)
        _input_gradient(layer, Matrix(x.gradient, x.pitch, 1), dy, rows, x.accumulates)
    _weight_gradients(layer, Matrix(x.address, x.pitch, 1), dy, rows, False)


@inlined
def _pieces(layer: Layer) -> tuple[int, int, int]:
    """The unbroken pieces in a line of a patch: how many, how long, and how far apart."""
    window, channels = layer.window, layer.input.channels
    if window.tap_across == 1:
        return 1, window.width * channels, 0
    return window.width, channels, window.tap_across * channels


@inlined
def _framed_line(layer: Layer, y: int) -> Address:
    """Where line y of the image starts, in a copy that has the window's padding around it."""
    return (
        layer.frame + (y + layer.window.top) * layer.frame_stride + layer.window.left * layer.input.channels
    )


@inlined
def _parts(layer: Layer) -> tuple[int, int]:
    """How many parts a sample's patches come in, and how many are in each."""
    is_in_lines = layer.window.height == 1 and layer.window.tap_across == 1
    y = layer.output
    return (y.height, y.width) if is_in_lines else (1, y.height * y.width)


@kernel
def _patches(layer: Layer, image: Address, part: int) -> Matrix:
    """A part of a sample's patches, as rows. Those of a window one line high overlap in the frame."""
    x, window = layer.input, layer.window
    if part == 0:
        clear_vectors(layer.frame, layer.frame_size)
        for y in range(x.height):
            copy_exactly(_framed_line(layer, y), image + y * x.width * x.channels, x.width * x.channels)
    if window.height == 1 and window.tap_across == 1:
        return Matrix(layer.frame + part * window.down * layer.frame_stride, window.across * x.channels, 1)
    return _cut_patches(layer)


@inlined
def _cut_patches(layer: Layer) -> Matrix:
    """Copy each patch into a row. A copy overruns to a whole vector, and the next one mends that."""
    x, window, frame_stride = layer.input, layer.window, layer.frame_stride
    (pieces, length, gap), step = _pieces(layer), window.across * x.channels
    out, lines, down = layer.memo, window.height, window.tap_down * frame_stride
    for out_y in range(layer.output.height):
        corner = layer.frame + out_y * window.down * frame_stride
        for _ in range(layer.output.width):
            for tap_y in range(lines):
                if pieces > 1:
                    for piece in range(pieces):
                        copy_vectors(out + piece * length, corner + tap_y * down + piece * gap, length)
                elif length <= LANES:
                    store(out, load(corner + tap_y * down))
                else:
                    copy_vectors(out, corner + tap_y * down, length)
                out += pieces * length
            corner += step
    return Matrix(layer.memo, layer.depth, 1)


@kernel
def _paste_patches(layer: Layer, patches: Matrix, image: Address) -> None:
    """Sum the patches' gradients back into the pixels that they were cut from."""
    x, window, frame_stride = layer.input, layer.window, layer.frame_stride
    (pieces, length, gap), step, places = _pieces(layer), window.across * x.channels, layer.output.width
    clear_vectors(layer.frame, layer.frame_size)
    for out_y in range(layer.output.height):
        for tap_y in range(window.height):
            line = layer.frame + (out_y * window.down + tap_y * window.tap_down) * frame_stride
            for piece in range(pieces):
                first = patches.address + out_y * places * patches.stride + (tap_y * pieces + piece) * length
                for at in range(0, length, LANES):
                    source, out = first + at, line + piece * gap + at
                    for _ in range(places):
                        store(out, load(out) + first_lanes(load(source), length - at))
                        source, out = source + patches.stride, out + step
    length = x.width * x.channels
    for y in range(x.height):
        if x.accumulates:
            add_exactly(image + y * length, _framed_line(layer, y), length)
        else:
            copy_exactly(image + y * length, _framed_line(layer, y), length)


@kernel
def conv_forward(layer: Layer, rows: int) -> None:
    """y = patches·W + b, one sample at a time."""
    x, y, (parts, count) = layer.input, layer.output, _parts(layer)
    for row in range(rows):
        for part in range(parts):
            patches = _patches(layer, x.address + row * x.stride, part)
            _apply(layer, patches, y.address + row * y.stride + part * count * y.pitch, count)


@kernel
def conv_backward(layer: Layer, rows: int) -> None:
    """As for a dense layer, summed over each sample's patches."""
    x, y, (parts, count) = layer.input, layer.output, _parts(layer)
    if x.gradient:
        _flip_weights(layer)
    for row in range(rows):
        # Cutting one sample's patches again is quicker than fetching a whole batch's from memory.
        for part in range(parts):
            patches = _patches(layer, x.address + row * x.stride, part)
            dy = Matrix(y.gradient + row * y.stride + part * count * y.pitch, y.pitch, 1)
            _weight_gradients(layer, patches, dy, count, row > 0 or part > 0)
        if x.gradient:
            patches = Matrix(layer.memo, layer.flipped_stride, 1)
            dy = Matrix(y.gradient + row * y.stride, y.pitch, 1)
            _input_gradient(layer, patches, dy, y.height * y.width, False)
            _paste_patches(layer, patches, x.gradient + row * x.stride)
