"""The entry point for the layers that plain chains do without."""

from foldwise.engines.compiled.kernels.algebra import batch_sum, binary, noise, reduce, unary
from foldwise.engines.compiled.kernels.depthwise import depthwise
from foldwise.engines.compiled.kernels.embedding import embedding
from foldwise.engines.compiled.kernels.jit import layer_kernel
from foldwise.engines.compiled.kernels.normalization import (
    layer_norm_backward,
    layer_norm_forward,
    softmax_backward,
    softmax_forward,
)
from foldwise.engines.compiled.kernels.products import product_backward, product_forward
from foldwise.engines.compiled.kernels.records import Layer, LayerKind, Mode, Status


@layer_kernel
def run(layer: Layer, rows: int, mode: int, key: int) -> int:
    """Run one layer forward or backward."""
    kind, backward = layer.kind, mode == Mode.backward
    if kind == LayerKind.unary:
        unary(layer, rows, backward)
    elif kind == LayerKind.binary:
        binary(layer, rows, backward)
    elif kind == LayerKind.noise:
        noise(layer, rows, mode, key)
    elif kind == LayerKind.reduce:
        reduce(layer, rows, backward)
    elif kind == LayerKind.batch_sum:
        batch_sum(layer, rows, backward)
    elif kind == LayerKind.softmax:
        softmax_backward(layer, rows) if backward else softmax_forward(layer, rows)
    elif kind == LayerKind.layer_norm:
        layer_norm_backward(layer, rows) if backward else layer_norm_forward(layer, rows)
    elif kind == LayerKind.product:
        product_backward(layer, rows) if backward else product_forward(layer, rows)
    elif kind == LayerKind.depthwise:
        depthwise(layer, rows, backward)
    elif kind == LayerKind.embedding:
        return Status.done.value if embedding(layer, rows, backward) else Status.index_out_of_range.value
    else:
        return Status.unknown_kind.value
    return Status.done.value
