"""Losses and their gradients, 16 samples at a time."""

import math

from foldwise.engines.compiled.kernels.fit_records import Loss, LossKind
from foldwise.engines.compiled.kernels.jit import inlined, kernel
from foldwise.engines.compiled.kernels.maths import clamp, exp, log, sigmoid, sign, softplus
from foldwise.engines.compiled.kernels.matrices import Matrix, transpose
from foldwise.engines.compiled.kernels.records import Tensor
from foldwise.engines.compiled.kernels.vectors import (
    LANES,
    Vector,
    absolute,
    load,
    splat,
    store,
    total,
    where,
)


@inlined
def _softmax(loss: Loss, first: int, classes: int, factor: Vector) -> tuple[Vector, Vector]:
    """Cross-entropy against a class or a soft label. Returns the losses, and 1 where the class is right."""
    logits, gradient, stride = loss.outputs + first, loss.gradient + first, loss.capacity
    label = load(loss.targets + first)
    top = splat(-math.inf)
    guess = true_logit = logit_sum = exp_sum = splat(0.0)
    for c in range(classes):
        logit = load(logits + c * stride)
        guess, top = where(logit > top, c, guess), where(logit > top, logit, top)
        true_logit = where(label == c, logit, true_logit)
        logit_sum += logit
    if loss.soft:
        true_logit = likeliest = splat(0.0)
        for c in range(classes):
            share = load(loss.targets + first + c * stride)
            label, likeliest = where(share > likeliest, c, label), where(share > likeliest, share, likeliest)
            true_logit += share * load(logits + c * stride)
    for c in range(classes):
        grown = exp(load(logits + c * stride) - top)
        store(gradient + c * stride, grown)
        exp_sum += grown
    off = loss.label_smoothing / classes
    on = 1 - loss.label_smoothing
    value = log(exp_sum) + (top - on * true_logit - off * logit_sum)
    if loss.clip:
        held = clamp(value, -math.log1p(-loss.clip), -math.log(loss.clip))
        value, factor = held, where(held == value, factor, 0.0)
    to_probability = 1.0 / exp_sum
    for c in range(classes):
        if loss.soft:
            wanted = load(loss.targets + first + c * stride) * on + off
        else:
            wanted = where(label == c, on + off, off)
        store(gradient + c * stride, (load(gradient + c * stride) * to_probability - wanted) * factor)
    return value, where(guess == label, 1.0, 0.0)


@inlined
def _value_and_slope(loss: Loss, output: Vector, target: Vector) -> tuple[Vector, Vector]:
    if loss.kind == LossKind.sigmoid:
        target = target * (1 - loss.label_smoothing) + loss.label_smoothing / 2
        limit = math.log(1 / loss.clip - 1) if loss.clip else math.inf
        held = clamp(output, -limit, limit)
        return softplus(held) - held * target, where(held == output, sigmoid(output) - target, 0.0)
    error = output - target
    if loss.kind == LossKind.squared:
        return error * error, error + error
    if loss.kind == LossKind.absolute:
        return absolute(error), sign(error)
    slope = clamp(error, -loss.huber_delta, loss.huber_delta)
    return slope * (error - 0.5 * slope), slope


@inlined
def _per_output(loss: Loss, first: int, outputs: int, factor: Vector) -> tuple[Vector, Vector]:
    """The mean of a loss over the outputs. A sample is right if all its labels are."""
    summed, right = splat(0.0), splat(1.0)
    factor /= outputs
    for at in range(first, first + outputs * loss.capacity, loss.capacity):
        output, target = load(loss.outputs + at), load(loss.targets + at)
        value, slope = _value_and_slope(loss, output, target)
        summed += value
        right = where(where(output > 0.0, 1.0, 0.0) == where(target > 0.5, 1.0, 0.0), right, 0.0)
        store(loss.gradient + at, slope * factor)
    return summed / outputs, right


@kernel
def score(loss: Loss, output: Tensor, rows: int, share: float, training: bool) -> tuple[float, float]:
    """The batch's weighted sums of losses and of right answers.

    Training also sets the output's gradient, with each sample's multiplied by `share`.
    """
    transpose(
        Matrix(loss.outputs, loss.capacity, 1),
        Matrix(output.address, output.stride, 1),
        rows,
        output.channels,
    )
    losses = rights = splat(0.0)
    for first in range(0, rows, LANES):
        weight = load(loss.weights + first)
        factor = weight * (loss.scale * share)
        if loss.kind == LossKind.softmax:
            value, right = _softmax(loss, first, output.channels, factor)
        else:
            value, right = _per_output(loss, first, output.channels, factor)
        losses += where(weight > 0.0, value * weight, 0.0)
        rights += right * weight
    if training:
        gradient = Matrix(loss.gradient, loss.capacity, 1)
        transpose(Matrix(output.gradient, output.stride, 1), gradient, output.channels, rows)
    return total(losses) * loss.scale, total(rights) * 1.0
