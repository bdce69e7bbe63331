"""The training loop, and the two entry points that Python calls."""

import math

import numba
import numpy as np

from foldwise.engines.compiled.kernels.batches import fetch_inputs, fetch_targets, prefetch_rows, shuffle
from foldwise.engines.compiled.kernels.fit_records import Setup, Weights
from foldwise.engines.compiled.kernels.jit import entry_point, kernel
from foldwise.engines.compiled.kernels.losses import divisor_of, score
from foldwise.engines.compiled.kernels.matrices import copy_exactly, copy_vectors
from foldwise.engines.compiled.kernels.optimizers import penalty, update
from foldwise.engines.compiled.kernels.passes import backward, forward
from foldwise.engines.compiled.kernels.processor import FLUSH_SUBNORMALS, swap_float_mode
from foldwise.engines.compiled.kernels.records import Layer
from foldwise.engines.compiled.kernels.vectors import Address


@kernel
def _run_batches(
    setup: Setup,
    layers: np.ndarray,
    arrays: np.ndarray,
    rows: np.ndarray,
    rates: np.ndarray,
    outputs: Address,
    halt: np.ndarray,
) -> tuple[float, float]:
    """Go through `rows` once, and return the mean loss and accuracy.

    With `rates` it trains: each batch has a row of the momentum and then each group's learning rate.
    With an address for `outputs`, it writes them there.
    """
    loss, progress, output, training = setup.loss, setup.progress, setup.output, len(rates) > 0
    size = setup.batch_size if training or loss.batchwise else loss.capacity
    by_batch = loss.batchwise or (training and not loss.summed)
    batches = setup.batches if training else (len(rows) + size - 1) // size
    in_backward_pass = setup.optimizer.in_backward_pass
    losses = rights = weights = divisors = 0.0
    for index in range(batches):
        if halt[0]:
            break
        first = index * size
        batch = rows[first : len(rows) if index == batches - 1 else first + size]
        fetch_inputs(setup.source, setup.input, batch)
        prefetch_rows(setup.source, rows[first + size : first + 2 * size])
        weight = fetch_targets(setup.source, loss, batch) if setup.source.targets else 0.0
        forward(layers, len(batch), training, progress)
        if outputs:
            for i in range(len(batch)):
                copy_exactly(
                    outputs + (first + i) * output.channels,
                    output.address + i * output.stride,
                    output.channels,
                )
        if not setup.source.targets:
            continue
        divisor = divisor_of(loss, len(batch), weight)
        share = (-rates[index, 1] if training and in_backward_pass else 1.0) / (divisor if divisor else 1.0)
        summed, right = score(loss, output, len(batch), share, training)
        counts = len(batch) / divisor if by_batch and divisor else 1.0
        losses, divisors = losses + summed * counts, divisors + divisor * counts
        rights, weights = rights + right, weights + weight
        if training and divisor:
            penalty_scale = 1 / divisor if loss.divide_penalty else 1.0
            losses += penalty(arrays) * penalty_scale * len(batch)
            backward(layers, len(batch))
            progress.steps += 1
            if not in_backward_pass:
                update(setup.optimizer, arrays, setup.state.size, rates[index], progress.steps, penalty_scale)
    # Rows that all weigh nothing have no loss, which is not the NaN of a diverged fit.
    divisors = float(len(rows)) if loss.summed else divisors
    mean, accuracy = losses / (divisors if divisors else 1.0), rights / (weights if weights else 1.0)
    return mean + (0.0 if training or loss.divide_penalty else penalty(arrays)), accuracy


def _train(
    setups: np.ndarray,
    layers: np.ndarray,
    arrays: np.ndarray,
    train: np.ndarray,
    stop: np.ndarray,
    test: np.ndarray,
    rates: np.ndarray,
    history: np.ndarray,
    halt: np.ndarray,
) -> None:
    """Train for an epoch per table in `rates`, and fill those epochs' rows of `history`."""
    setup, mode = setups[0], swap_float_mode(FLUSH_SUBNORMALS)
    for epoch in range(len(rates)):
        figures, no_rates = history[setup.progress.epochs], rates[epoch][:0]
        if setup.shuffle:
            shuffle(train, setup.progress)
        figures[0], figures[1] = _run_batches(
            setup, layers, arrays, train, rates[epoch], setup.train_outputs, halt
        )
        figures[2], figures[3] = _run_batches(setup, layers, arrays, test, no_rates, setup.test_outputs, halt)
        if len(stop):
            figures[4], figures[5] = _run_batches(
                setup, layers, arrays, stop, no_rates, setup.stop_outputs, halt
            )
        setup.progress.epochs += 1
        if not math.isfinite(figures[0]) or halt[0]:
            setup.progress.finished = True
            break
        if epoch < len(rates) - 1:  # The last epoch's state stays where it is.
            size = setup.state.snapshot_size
            copy_vectors(setup.state.snapshots + epoch * size, setup.state.address, size)
    swap_float_mode(mode)


def _evaluate(
    setups: np.ndarray,
    layers: np.ndarray,
    arrays: np.ndarray,
    rows: np.ndarray,
    no_rates: np.ndarray,
    outputs: Address,
    halt: np.ndarray,
) -> float:
    """Write the outputs for `rows`, and return their loss."""
    mode = swap_float_mode(FLUSH_SUBNORMALS)
    loss, _ = _run_batches(setups[0], layers, arrays, rows, no_rates, outputs, halt)
    swap_float_mode(mode)
    return loss


_NETWORK = [numba.from_dtype(record.dtype)[::1] for record in (Setup, Layer, Weights)]
_ROWS, _TABLE, _FLAG = numba.int64[::1], numba.float64[:, ::1], numba.boolean[::1]
_RATES = numba.float64[:, :, ::1]
train_epochs = entry_point(_train, *_NETWORK, _ROWS, _ROWS, _ROWS, _RATES, _TABLE, _FLAG)
evaluate = entry_point(_evaluate, *_NETWORK, _ROWS, _TABLE, numba.int64, _FLAG)
