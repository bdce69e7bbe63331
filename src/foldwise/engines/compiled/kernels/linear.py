"""Dense layers and convolutions. A convolution is a dense layer applied to every patch of a sample."""

from foldwise.engines.compiled.kernels.jit import inlined, kernel
from foldwise.engines.compiled.kernels.matrices import (
    Matrix,
    clear_vectors,
    copy_exactly,
    copy_vectors,
    multiply,
    sum_rows,
    transpose,
    transposed,
)
from foldwise.engines.compiled.kernels.records import Layer
from foldwise.engines.compiled.kernels.vectors import LANES, Address, lane_numbers, load, store, where


@kernel
def _apply(layer: Layer, x: Matrix, y: Address, rows: int) -> None:
    pitch = layer.output.pitch
    weights, bias = Matrix(layer.weights, pitch, 1), Matrix(layer.bias, 0, 1)
    multiply(Matrix(y, pitch, 1), bias, x, weights, rows, layer.output.channels, layer.depth)


@kernel
def _weight_gradients(layer: Layer, x: Matrix, dy: Matrix, rows: int, accumulate: bool) -> None:
    weights = Matrix(layer.weights_gradient, dy.stride, 1)
    bias, units = layer.bias_gradient, layer.output.channels
    start = weights if accumulate or layer.steps_itself else Matrix(layer.zeros, 0, 1)
    multiply(weights, start, transposed(x), dy, layer.depth, units, rows)
    sum_rows(bias, bias if accumulate or layer.steps_itself else layer.zeros, dy, rows, units)


@kernel
def _flip_weights(layer: Layer) -> None:
    weights = Matrix(layer.weights, layer.output.pitch, 1)
    transpose(Matrix(layer.flipped, layer.flipped_stride, 1), weights, layer.depth, layer.output.channels)


@kernel
def _input_gradient(layer: Layer, dx: Matrix, dy: Matrix, rows: int) -> None:
    flipped = Matrix(layer.flipped, layer.flipped_stride, 1)
    multiply(dx, Matrix(layer.zeros, 0, 1), dy, flipped, rows, layer.depth, layer.output.channels)


@kernel
def dense_forward(layer: Layer, rows: int) -> None:
    """y = x·W + b."""
    _apply(layer, Matrix(layer.input.address, layer.input.stride, 1), layer.output.address, rows)


@kernel
def dense_backward(layer: Layer, rows: int) -> None:
    """dx = dy·Wᵀ, dW = xᵀ·dy, and db is the sum of the rows of dy."""
    x, dy = layer.input, Matrix(layer.output.gradient, layer.output.pitch, 1)
    if x.gradient:
        _flip_weights(layer)
        _input_gradient(layer, Matrix(x.gradient, x.stride, 1), dy, rows)
    _weight_gradients(layer, Matrix(x.address, x.stride, 1), dy, rows, False)


@inlined
def _framed_line(layer: Layer, y: int) -> Address:
    """Where line y of the image starts, in a copy that has the window's padding around it."""
    return (
        layer.frame + (y + layer.window.top) * layer.frame_stride + layer.window.left * layer.input.channels
    )


@kernel
def _cut_patches(layer: Layer, image: Address) -> Matrix:
    """Copy each patch into a row. A copy overruns to a whole vector, and the next one mends that."""
    x, window, frame_stride = layer.input, layer.window, layer.frame_stride
    clear_vectors(layer.frame, layer.frame_size)
    for y in range(x.height):
        copy_exactly(_framed_line(layer, y), image + y * x.width * x.channels, x.width * x.channels)
    out, line, lines, step = layer.memo, window.width * x.channels, window.height, window.across * x.channels
    for out_y in range(layer.output.height):
        corner = layer.frame + out_y * window.down * frame_stride
        for _ in range(layer.output.width):
            for tap_y in range(lines):
                if line <= LANES:
                    store(out, load(corner + tap_y * frame_stride))
                else:
                    copy_vectors(out, corner + tap_y * frame_stride, line)
                out += line
            corner += step
    return Matrix(layer.memo, layer.depth, 1)


@kernel
def _paste_patches(layer: Layer, patches: Matrix, image: Address) -> None:
    """Sum the patches' gradients back into the pixels that they were cut from."""
    x, window, frame_stride = layer.input, layer.window, layer.frame_stride
    line, step, places = window.width * x.channels, window.across * x.channels, layer.output.width
    clear_vectors(layer.frame, layer.frame_size)
    for out_y in range(layer.output.height):
        for tap_y in range(window.height):
            for at in range(0, line, LANES):
                in_line = lane_numbers() < line - at
                source = patches.address + out_y * places * patches.stride + tap_y * line + at
                out = layer.frame + (out_y * window.down + tap_y) * frame_stride + at
                for _ in range(places):
                    store(out, load(out) + where(in_line, load(source), 0.0))
                    source, out = source + patches.stride, out + step
    for y in range(x.height):
        copy_exactly(image + y * x.width * x.channels, _framed_line(layer, y), x.width * x.channels)


@kernel
def conv_forward(layer: Layer, rows: int) -> None:
    """y = patches·W + b, one sample at a time."""
    x, y = layer.input, layer.output
    for row in range(rows):
        patches = _cut_patches(layer, x.address + row * x.stride)
        _apply(layer, patches, y.address + row * y.stride, y.height * y.width)


@kernel
def conv_backward(layer: Layer, rows: int) -> None:
    """As for a dense layer, summed over each sample's patches."""
    x, y = layer.input, layer.output
    if x.gradient:
        _flip_weights(layer)
    for row in range(rows):
        # Cutting one sample's patches again is quicker than fetching a whole batch's from memory.
        patches = _cut_patches(layer, x.address + row * x.stride)
        dy = Matrix(y.gradient + row * y.stride, y.pitch, 1)
        _weight_gradients(layer, patches, dy, y.height * y.width, row > 0)
        if x.gradient:
            patches = Matrix(layer.memo, layer.flipped_stride, 1)
            _input_gradient(layer, patches, dy, y.height * y.width)
            _paste_patches(layer, patches, x.gradient + row * x.stride)
