"""Weight penalties and optimiser steps. `graph.training.Optimizer` gives the formulas."""

import math

import numpy as np

from foldwise.engines.compiled.kernels.fit_records import Optimizer, OptimizerKind, Weights
from foldwise.engines.compiled.kernels.jit import inlined, kernel
from foldwise.engines.compiled.kernels.maths import sign
from foldwise.engines.compiled.kernels.vectors import LANES, absolute, load, splat, sqrt, store, total


@kernel
def penalty(arrays: np.ndarray) -> float:
    """What L1 and L2 add to the loss."""
    summed = splat(0.0)
    for array in arrays:
        l1, l2 = array.l1, array.l2
        if l1 or l2:
            for at in range(array.address, array.address + array.size, LANES):
                size = absolute(load(at))
                summed += size * (l1 + size * l2)
    return total(summed) * 1.0


@inlined
def _add_to_gradient(array: Weights, gap: int, l1: float, linear: float) -> None:
    for at in range(array.address, array.address + array.size, LANES):
        weight = load(at)
        store(at + gap, load(at + gap) + sign(weight) * l1 + weight * linear)


@inlined
def _plain_sgd(array: Weights, gap: int, rate: float, keep: float) -> None:
    for at in range(array.address, array.address + array.size, LANES):
        store(at, load(at) * keep - load(at + gap) * rate)


@inlined
def _momentum(array: Weights, gap: int, rate: float, keep: float, optimizer: Optimizer) -> None:
    """SGD with momentum, and RMSprop, which first divides the gradient by its running size."""
    momentum, rho, nesterov = optimizer.momentum, optimizer.square_momentum, optimizer.nesterov
    is_rmsprop = optimizer.kind == OptimizerKind.rmsprop
    inside, outside = (optimizer.epsilon, 0.0) if optimizer.early_epsilon else (0.0, optimizer.epsilon)
    before, after = (rate, 1.0) if optimizer.rate_in_momentum else (1.0, rate)
    for at in range(array.address, array.address + array.size, LANES):
        gradient = load(at + gap)
        if is_rmsprop:
            square = load(at + 3 * gap) * rho + gradient * gradient * (1 - rho)
            store(at + 3 * gap, square)
            gradient /= sqrt(square + inside) + outside
        gradient *= before
        velocity = load(at + 2 * gap) * momentum + gradient
        store(at + 2 * gap, velocity)
        store(at, load(at) * keep - (gradient + velocity * momentum if nesterov else velocity) * after)


@inlined
def _adam(array: Weights, gap: int, rate: float, keep: float, optimizer: Optimizer, epsilon: float) -> None:
    beta1, beta2 = optimizer.momentum, optimizer.square_momentum
    for at in range(array.address, array.address + array.size, LANES):
        gradient = load(at + gap)
        mean = load(at + 2 * gap) * beta1 + gradient * (1 - beta1)
        square = load(at + 3 * gap) * beta2 + gradient * gradient * (1 - beta2)
        store(at + 2 * gap, mean)
        store(at + 3 * gap, square)
        store(at, load(at) * keep - mean * rate / (sqrt(square) + epsilon))


@kernel
def update(
    optimizer: Optimizer, arrays: np.ndarray, gap: int, rates: np.ndarray, step: int, penalty_scale: float
) -> None:
    """Take step number `step`, counted from 1, with the penalties multiplied by `penalty_scale`.

    `rates` has the momentum, and then each group's learning rate.
    """
    optimizer.momentum = rates[0]
    correction, epsilon = 1.0, optimizer.epsilon
    if optimizer.kind == OptimizerKind.adam:
        root = math.sqrt(1 - optimizer.square_momentum**step)
        correction = root / (1 - optimizer.momentum**step)
        epsilon *= 1.0 if optimizer.early_epsilon else root
    for array in arrays:
        rate = rates[1 + array.group]
        keep, coupled = (1 - rate * array.decay, 0.0) if optimizer.decoupled_decay else (1.0, array.decay)
        if array.l1 or array.l2 or coupled:
            _add_to_gradient(array, gap, array.l1 * penalty_scale, 2 * array.l2 * penalty_scale + coupled)
        if optimizer.kind == OptimizerKind.adam:
            _adam(array, gap, rate * correction, keep, optimizer, epsilon)
        elif optimizer.kind == OptimizerKind.rmsprop or optimizer.momentum:
            _momentum(array, gap, rate, keep, optimizer)
        else:
            _plain_sgd(array, gap, rate, keep)
