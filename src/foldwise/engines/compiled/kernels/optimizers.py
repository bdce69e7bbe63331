"""Penalties, clipping, steps and constraints. `graph.training.Optimizer` gives the formulas."""

import math

import numpy as np

from foldwise.engines.compiled.kernels.fit_records import ConstraintKind, Optimizer, OptimizerKind, Weights
from foldwise.engines.compiled.kernels.jit import inlined, kernel
from foldwise.engines.compiled.kernels.maths import clamp, maximum, sign
from foldwise.engines.compiled.kernels.vectors import LANES, absolute, load, splat, sqrt, store, total, where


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


@kernel
def _scale_gradient(array: Weights, gap: int, factor: float) -> None:
    if factor < 1:
        for at in range(array.address + gap, array.address + gap + array.size, LANES):
            store(at, load(at) * factor)


@kernel
def _clip(optimizer: Optimizer, arrays: np.ndarray, gap: int, penalty_scale: float) -> None:
    """Add the penalties to the gradients, and bring those within their limits."""
    limit, everything = optimizer.clip_value, 0.0
    for array in arrays:
        if array.l1 or array.l2:
            _add_to_gradient(array, gap, array.l1 * penalty_scale, 2 * array.l2 * penalty_scale)
        squares = splat(0.0)
        for at in range(array.address + gap, array.address + gap + array.size, LANES):
            gradient = load(at)
            if limit:
                gradient = clamp(gradient, -limit, limit)
                store(at, gradient)
            squares += gradient * gradient
        norm = math.sqrt(total(squares) * 1.0)
        if optimizer.clip_each_norm:
            _scale_gradient(array, gap, optimizer.clip_each_norm / (norm + optimizer.clip_epsilon))
            norm = min(norm, optimizer.clip_each_norm)
        everything += norm * norm
    if optimizer.clip_norm:
        for array in arrays:
            _scale_gradient(
                array, gap, optimizer.clip_norm / (math.sqrt(everything) + optimizer.clip_epsilon)
            )


@kernel
def _constrain(array: Weights) -> None:
    rule = array.constraint
    if rule.kind == ConstraintKind.non_negative:
        for at in range(array.address, array.address + array.size, LANES):
            store(at, maximum(load(at), splat(0.0)))
        return
    jump, width = rule.step * rule.pitch, rule.pitch if rule.across else LANES
    for block in range(array.address, array.address + array.size, rule.span * jump):
        for first in range(block, block + jump, width):
            squares = splat(0.0)
            for row in range(first, first + rule.span * jump, jump):
                for at in range(row, row + width, LANES):
                    squares += load(at) * load(at)
            norm = sqrt(splat(total(squares)) if rule.across else squares)
            wanted = clamp(norm, rule.low, rule.high) * rule.rate + norm * (1 - rule.rate)
            factor = where(norm == 0.0, 0.0, wanted / (norm + rule.epsilon))
            for row in range(first, first + rule.span * jump, jump):
                for at in range(row, row + width, LANES):
                    store(at, load(at) * factor)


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
    if optimizer.clip_value or optimizer.clip_each_norm or optimizer.clip_norm:
        _clip(optimizer, arrays, gap, penalty_scale)
        penalty_scale = 0.0
    for array in arrays:
        rate = rates[1 + array.group]
        keep, coupled = (1 - rate * array.decay, 0.0) if optimizer.decoupled_decay else (1.0, array.decay)
        if coupled or (penalty_scale and (array.l1 or array.l2)):
            _add_to_gradient(array, gap, array.l1 * penalty_scale, 2 * array.l2 * penalty_scale + coupled)
        if optimizer.kind == OptimizerKind.adam:
            _adam(array, gap, rate * correction, keep, optimizer, epsilon)
        elif optimizer.kind == OptimizerKind.rmsprop or optimizer.momentum:
            _momentum(array, gap, rate, keep, optimizer)
        else:
            _plain_sgd(array, gap, rate, keep)
        if array.constraint.kind:
            _constrain(array)
