"""Looking up rows of a table."""

from foldwise.engines.compiled.kernels.jit import kernel
from foldwise.engines.compiled.kernels.matrices import add_exactly, clear_vectors, copy_vectors
from foldwise.engines.compiled.kernels.records import Layer
from foldwise.engines.compiled.kernels.vectors import load_one


@kernel
def embedding(layer: Layer, rows: int, backward: bool) -> bool:
    """Copy each index's row, or add to its gradient. Returns whether all the indices are in the table."""
    x, y, table, frozen_row = layer.input, layer.output, layer.weights, layer.variant
    if backward and not table.accumulates:
        clear_vectors(table.gradient, table.stride)
    for row in range(rows):
        for i in range(x.channels):
            index = load_one(x.address + row * x.stride + i)
            if not -1 < index < table.height * table.width:
                return False
            at, out = int(index) * table.pitch, row * y.stride + i * y.pitch
            if not backward:
                copy_vectors(y.address + out, table.address + at, y.channels)
            elif int(index) != frozen_row:
                add_exactly(table.gradient + at, y.gradient + out, y.channels)
    return True
