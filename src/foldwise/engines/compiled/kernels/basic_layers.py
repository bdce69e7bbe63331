"""The entry point for the layers of plain dense and convolutional networks."""

from foldwise.engines.compiled.kernels.batch_norm import batch_norm_backward, batch_norm_forward
from foldwise.engines.compiled.kernels.elementwise import (
    activation_forward,
    dropout_forward,
    relu_backward,
    relu_forward,
    slope_backward,
)
from foldwise.engines.compiled.kernels.gather import gather_backward, gather_forward
from foldwise.engines.compiled.kernels.jit import layer_kernel
from foldwise.engines.compiled.kernels.linear import (
    conv_backward,
    conv_forward,
    dense_backward,
    dense_forward,
)
from foldwise.engines.compiled.kernels.pooling import pool
from foldwise.engines.compiled.kernels.records import Layer, LayerKind, Mode, Status


@layer_kernel
def run(layer: Layer, rows: int, mode: int, key: int) -> int:
    """Run one layer forward or backward."""
    kind, backward = layer.kind, mode == Mode.backward
    if kind == LayerKind.dense:
        dense_backward(layer, rows) if backward else dense_forward(layer, rows)
    elif kind == LayerKind.conv:
        conv_backward(layer, rows) if backward else conv_forward(layer, rows)
    elif kind == LayerKind.relu:
        relu_backward(layer, rows) if backward else relu_forward(layer, rows)
    elif kind == LayerKind.activation:
        slope_backward(layer, rows) if backward else activation_forward(layer, rows)
    elif kind == LayerKind.dropout:
        slope_backward(layer, rows) if backward else dropout_forward(layer, rows, mode == Mode.train, key)
    elif kind == LayerKind.batch_norm:
        batch_norm_backward(layer, rows) if backward else batch_norm_forward(layer, rows, mode == Mode.train)
    elif kind == LayerKind.gather:
        gather_backward(layer, rows) if backward else gather_forward(layer, rows)
    elif kind in (LayerKind.max, LayerKind.average):
        pool(layer, rows, backward)
    else:
        return Status.unknown_kind.value
    return Status.done.value
