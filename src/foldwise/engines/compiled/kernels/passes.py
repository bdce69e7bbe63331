"""The forward and backward passes, which call each layer's kernel."""

import numpy as np

from foldwise.engines.compiled.kernels.batches import draw
from foldwise.engines.compiled.kernels.fit_records import Progress
from foldwise.engines.compiled.kernels.jit import call_layer, kernel
from foldwise.engines.compiled.kernels.processor import KEEP_SUBNORMALS, swap_float_mode
from foldwise.engines.compiled.kernels.records import Layer, Mode, Status
from foldwise.errors import InputError


@kernel
def _run(layer: Layer, rows: int, mode: int, key: int) -> None:
    status = call_layer(layer.kernel, layer, 1 if layer.is_shared else rows, mode, key)
    if status == Status.done:
        return
    swap_float_mode(KEEP_SUBNORMALS)
    if status == Status.index_out_of_range:
        raise InputError("An index lies outside the model's embedding table. Make the table larger.")
    raise ValueError("No kernel runs this kind of layer.")


@kernel
def forward(layers: np.ndarray, rows: int, training: bool, progress: Progress) -> None:
    """Compute every layer's output for the first `rows` samples of the batch."""
    mode = Mode.train.value if training else Mode.predict.value
    for layer in layers:
        # Scoring draws nothing, so the size of the test fold cannot steer training.
        _run(layer, rows, mode, draw(progress) if training and layer.draws else 0)


@kernel
def backward(layers: np.ndarray, rows: int) -> None:
    """Compute the gradients, from the last layer back."""
    for index in range(len(layers) - 1, -1, -1):
        if layers[index].output.gradient:
            _run(layers[index], rows, Mode.backward.value, 0)
