"""Dense layers and convolutions. A convolution is a dense layer applied to every patch of a sample."""

from foldwise.engines.compiled.kernels.jit import inlined, kernel
from foldwise.engines.compiled.kernels.matrices import (
    Matrix,
    clear_vectors,
    copy_vectors,
    multiply,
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
    weights = Matrix(layer.weights + layer.to_gradient, dy.stride, 1)
    bias = Matrix(layer.bias + layer.to_gradient, 0, 1)
    zeros, ones, units = Matrix(layer.zeros, 0, 1), Matrix(layer.one, 0, 0), layer.output.channels
    multiply(weights, weights if accumulate else zeros, transposed(x), dy, layer.depth, units, rows)
    multiply(bias, bias if accumulate else zeros, ones, dy, 1, units, rows)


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
    _apply(layer, Matrix(layer.input.address, layer.input.stride, 1), layer.output.address, rows)


@kernel
def dense_backward(layer: Layer, rows: int) -> None:
    x, dy = layer.input, Matrix(layer.output.gradient, layer.output.pitch, 1)
    _weight_gradients(layer, Matrix(x.address, x.stride, 1), dy, rows, False)
    if x.gradient:
        _flip_weights(layer)
        _input_gradient(layer, Matrix(x.gradient, x.stride, 1), dy, rows)


@inlined
def _patches(layer: Layer) -> Matrix:
    return Matrix(layer.memo, layer.flipped_stride, 1)


@kernel
def _cut_patches(layer: Layer, image: Address) -> None:
    """Copy each patch into a row. Copies overrun to a whole vector, and the next copy mends that."""
    x, window = layer.input, layer.window
    height, width, channels, pitch = x.height, x.width, x.channels, x.pitch
    taps, across, patch_stride = window.width, window.across, layer.flipped_stride
    places, line = layer.output.width, taps * channels
    for out_y in range(layer.output.height):
        for tap_y in range(window.height):
            y = out_y * window.down - window.top + tap_y
            out = layer.memo + out_y * places * patch_stride + tap_y * line
            left = -window.left
            for _ in range(places):
                source = image + (y * width + left) * pitch
                if not 0 <= y < height:
                    clear_vectors(out, line)
                elif pitch == channels and 0 <= left <= width - taps:
                    copy_vectors(out, source, line)
                else:
                    for tap in range(taps):
                        if 0 <= left + tap < width:
                            copy_vectors(out + tap * channels, source + tap * pitch, channels)
                        else:
                            clear_vectors(out + tap * channels, channels)
                out += patch_stride
                left += across


@kernel
def _paste_patches(layer: Layer, image: Address) -> None:
    """Sum the patches' gradients back into the pixels that they were cut from."""
    x, window = layer.input, layer.window
    width, channels, pitch, taps = x.width, x.channels, x.pitch, window.width
    across, patch_stride, places = window.across, layer.flipped_stride, layer.output.width
    clear_vectors(image, x.stride)
    for out_y in range(layer.output.height):
        top = out_y * window.down - window.top
        for tap_y in range(max(0, -top), min(window.height, x.height - top)):
            for tap in range(taps):
                for channel in range(0, channels, LANES):
                    real = lane_numbers() < channels - channel
                    source = (
                        layer.memo + out_y * places * patch_stride + (tap_y * taps + tap) * channels + channel
                    )
                    line, column = image + (top + tap_y) * width * pitch + channel, tap - window.left
                    for _ in range(places):
                        if 0 <= column < width:
                            out = line + column * pitch
                            store(out, load(out) + where(real, load(source), 0.0))
                        source += patch_stride
                        column += across


@kernel
def conv_forward(layer: Layer, rows: int) -> None:
    x, y = layer.input, layer.output
    for row in range(rows):
        _cut_patches(layer, x.address + row * x.stride)
        _apply(layer, _patches(layer), y.address + row * y.stride, y.height * y.width)


@kernel
def conv_backward(layer: Layer, rows: int) -> None:
    x, y = layer.input, layer.output
    if x.gradient:
        _flip_weights(layer)
    for row in range(rows):
        # Cutting one sample's patches again is quicker than fetching a whole batch's from memory.
        _cut_patches(layer, x.address + row * x.stride)
        dy = Matrix(y.gradient + row * y.stride, y.pitch, 1)
        _weight_gradients(layer, _patches(layer), dy, y.height * y.width, row > 0)
        if x.gradient:
            _input_gradient(layer, _patches(layer), dy, y.height * y.width)
            _paste_patches(layer, x.gradient + row * x.stride)
