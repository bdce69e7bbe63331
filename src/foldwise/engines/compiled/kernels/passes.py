"""The forward and backward passes, which send each layer to its kernel."""

import numpy as np

from foldwise.engines.compiled.kernels.batch_norm import batch_norm_backward, batch_norm_forward
from foldwise.engines.compiled.kernels.batches import draw
from foldwise.engines.compiled.kernels.elementwise import (
    activation_forward,
    dropout_forward,
    relu_backward,
    relu_forward,
    slope_backward,
)
from foldwise.engines.compiled.kernels.fit_records import Progress
from foldwise.engines.compiled.kernels.jit import kernel
from foldwise.engines.compiled.kernels.linear import (
    conv_backward,
    conv_forward,
    dense_backward,
    dense_forward,
)
from foldwise.engines.compiled.kernels.pixels import pool, put_channels_last, repack
from foldwise.engines.compiled.kernels.records import LayerKind


@kernel
def forward(layers: np.ndarray, rows: int, training: bool, progress: Progress) -> None:
    """Compute every layer's output for the first `rows` samples of the batch."""
    for layer in layers:
        if layer.kind == LayerKind.dense:
            dense_forward(layer, rows)
        elif layer.kind == LayerKind.conv:
            conv_forward(layer, rows)
        elif layer.kind == LayerKind.relu:
            relu_forward(layer, rows)
        elif layer.kind == LayerKind.activation:
            activation_forward(layer, rows)
        elif layer.kind == LayerKind.dropout:
            # Scoring draws nothing, so the size of the test fold cannot steer training.
            dropout_forward(layer, rows, training, draw(progress) if training else 0)
        elif layer.kind == LayerKind.batch_norm:
            batch_norm_forward(layer, rows, training)
        elif layer.kind == LayerKind.repack:
            repack(layer.output.address, layer.output, layer.input.address, layer.input, rows)
        elif layer.kind == LayerKind.channels_last:
            put_channels_last(layer.output, layer.input, rows)
        elif layer.kind in (LayerKind.max, LayerKind.average):
            pool(layer, rows, False)
        else:
            raise ValueError("No kernel runs this kind of layer.")


@kernel
def backward(layers: np.ndarray, rows: int) -> None:
    """Compute the gradients, from the last layer back to the first that is trained."""
    for index in range(len(layers) - 1, -1, -1):
        layer = layers[index]
        if not layer.output.gradient:
            return
        if layer.kind == LayerKind.dense:
            dense_backward(layer, rows)
        elif layer.kind == LayerKind.conv:
            conv_backward(layer, rows)
        elif layer.kind == LayerKind.relu:
            relu_backward(layer, rows)
        elif layer.kind in (LayerKind.activation, LayerKind.dropout):
            slope_backward(layer, rows)
        elif layer.kind == LayerKind.batch_norm:
            batch_norm_backward(layer, rows)
        elif layer.kind == LayerKind.repack:
            repack(layer.input.gradient, layer.input, layer.output.gradient, layer.output, rows)
        elif layer.kind in (LayerKind.max, LayerKind.average):
            pool(layer, rows, True)
        else:
            raise ValueError("No kernel runs this kind of layer.")
