"""Losses and their gradients, 16 samples at a time."""

import math

from foldwise.engines.compiled.kernels.jit import inlined, kernel
from foldwise.engines.compiled.kernels.maths import clamp, exp, log, sigmoid, sign, softplus
from foldwise.engines.compiled.kernels.matrices import Matrix, transpose
from foldwise.engines.compiled.kernels.records import Head, LossKind, Tensor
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
def _softmax(head: Head, first: int, classes: int, factor: Vector) -> tuple[Vector, Vector]:
    """Cross-entropy against a class or a soft label. Returns the losses, and 1 where the class is right."""
    logits, gradient, stride = head.outputs + first, head.gradient + first, head.capacity
    label = load(head.targets + first)
    top = splat(-math.inf)
    guess = true_logit = logit_sum = exp_sum = splat(0.0)
    for c in range(classes):
        logit = load(logits + c * stride)
        guess, top = where(logit > top, c, guess), where(logit > top, logit, top)
        true_logit = where(label == c, logit, true_logit)
        logit_sum += logit
    if head.soft:
        true_logit = likeliest = splat(0.0)
        for c in range(classes):
            share = load(head.targets + first + c * stride)
            label, likeliest = where(share > likeliest, c, label), where(share > likeliest, share, likeliest)
            true_logit += share * load(logits + c * stride)
    for c in range(classes):
        grown = exp(load(logits + c * stride) - top)
        store(gradient + c * stride, grown)
        exp_sum += grown
    off = head.label_smoothing / classes
    on = 1 - head.label_smoothing
    loss = log(exp_sum) + (top - on * true_logit - off * logit_sum)
    if head.clip:
        held = clamp(loss, -math.log1p(-head.clip), -math.log(head.clip))
        loss, factor = held, where(held == loss, factor, 0.0)
    to_probability = 1.0 / exp_sum
    for c in range(classes):
        if head.soft:
            wanted = load(head.targets + first + c * stride) * on + off
        else:
            wanted = where(label == c, on + off, off)
        store(gradient + c * stride, (load(gradient + c * stride) * to_probability - wanted) * factor)
    return loss, where(guess == label, 1.0, 0.0)


@inlined
def _loss_and_slope(head: Head, output: Vector, target: Vector) -> tuple[Vector, Vector]:
    if head.kind == LossKind.sigmoid:
        target = target * (1 - head.label_smoothing) + head.label_smoothing / 2
        limit = math.log(1 / head.clip - 1) if head.clip else math.inf
        held = clamp(output, -limit, limit)
        return softplus(held) - held * target, where(held == output, sigmoid(output) - target, 0.0)
    error = output - target
    if head.kind == LossKind.squared:
        return error * error, error + error
    if head.kind == LossKind.absolute:
        return absolute(error), sign(error)
    slope = clamp(error, -head.huber_delta, head.huber_delta)
    return slope * (error - 0.5 * slope), slope


@inlined
def _per_output(head: Head, first: int, outputs: int, factor: Vector) -> tuple[Vector, Vector]:
    """The mean of a loss over the outputs. A sample is right if all its labels are."""
    loss, right = splat(0.0), splat(1.0)
    factor /= outputs
    for at in range(first, first + outputs * head.capacity, head.capacity):
        output, target = load(head.outputs + at), load(head.targets + at)
        one_loss, slope = _loss_and_slope(head, output, target)
        loss += one_loss
        right = where(where(output > 0.0, 1.0, 0.0) == where(target > 0.5, 1.0, 0.0), right, 0.0)
        store(head.gradient + at, slope * factor)
    return loss / outputs, right


@kernel
def score(head: Head, output: Tensor, rows: int, share: float, training: bool) -> tuple[float, float]:
    """The batch's weighted sums of losses and of right answers.

    Training also sets the output's gradient, with each sample's multiplied by `share`.
    """
    transpose(
        Matrix(head.outputs, head.capacity, 1),
        Matrix(output.address, output.stride, 1),
        rows,
        output.channels,
    )
    losses = rights = splat(0.0)
    for first in range(0, rows, LANES):
        weight = load(head.weights + first)
        factor = weight * (head.scale * share)
        if head.kind == LossKind.softmax:
            loss, right = _softmax(head, first, output.channels, factor)
        else:
            loss, right = _per_output(head, first, output.channels, factor)
        losses += where(weight > 0.0, loss * weight, 0.0)
        rights += right * weight
    if training:
        gradient = Matrix(head.gradient, head.capacity, 1)
        transpose(Matrix(output.gradient, output.stride, 1), gradient, output.channels, rows)
    return total(losses) * head.scale, total(rights) * 1.0
