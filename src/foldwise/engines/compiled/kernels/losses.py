"""Losses and their gradients, 16 samples at a time."""

import math

from foldwise.engines.compiled.kernels.fit_records import Loss, LossKind
from foldwise.engines.compiled.kernels.jit import inlined, kernel
from foldwise.engines.compiled.kernels.maths import clamp, exp, log, maximum, sigmoid, sign, softplus
from foldwise.engines.compiled.kernels.matrices import Matrix, transpose
from foldwise.engines.compiled.kernels.records import Tensor
from foldwise.engines.compiled.kernels.vectors import (
    LANES,
    Vector,
    absolute,
    load,
    load_one,
    splat,
    store,
    store_one,
    total,
    where,
)

TINY = 1e-30


@inlined
def _softmax(loss: Loss, first: int, classes: int, factor: Vector) -> tuple[Vector, Vector]:
    """Cross-entropy against a class, from logits. Returns the losses, and 1 where the class is right."""
    logits, gradient, stride = loss.outputs + first, loss.gradient + first, loss.capacity
    label = load(loss.targets + first)
    top = splat(-math.inf)
    guess = true_logit = logit_sum = exp_sum = splat(0.0)
    for c in range(classes):
        logit = load(logits + c * stride)
        guess, top = where(logit > top, c, guess), where(logit > top, logit, top)
        true_logit = where(label == c, logit, true_logit)
        logit_sum += logit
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
        wanted = where(label == c, on + off, off)
        store(gradient + c * stride, (load(gradient + c * stride) * to_probability - wanted) * factor)
    return value, where(guess == label, 1.0, 0.0)


@inlined
def _share(loss: Loss, first: int, c: int) -> Vector:
    """The target for output `c`, also where the targets are class codes."""
    if not loss.soft:
        return where(load(loss.targets + first) == c, 1.0, 0.0)
    return load(loss.targets + first + c * loss.capacity)


@inlined
def _largest_is_right(loss: Loss, first: int, outputs: int) -> Vector:
    top = likeliest = splat(-math.inf)
    guess = label = splat(0.0)
    for c in range(outputs):
        output, share = load(loss.outputs + first + c * loss.capacity), _share(loss, first, c)
        guess, top = where(output > top, c, guess), where(output > top, output, top)
        label, likeliest = where(share > likeliest, c, label), where(share > likeliest, share, likeliest)
    return where(guess == label, 1.0, 0.0)


@inlined
def _logit(loss: Loss, at: int) -> Vector:
    output = load(loss.outputs + at)
    return log(maximum(output, splat(TINY))) if loss.from_probabilities else output


@inlined
def _any_softmax(loss: Loss, first: int, classes: int, factor: Vector) -> tuple[Vector, Vector]:
    """Cross-entropy as a sum of terms, −weight · target · log(probability), each of which may be clipped."""
    stride, end = loss.capacity, first + classes * loss.capacity
    top = splat(-math.inf)
    value = exp_sum = pull_sum = splat(0.0)
    for at in range(first, end, stride):
        top = maximum(_logit(loss, at), top)
    for at in range(first, end, stride):
        exp_sum += exp(_logit(loss, at) - top)
    log_sum = log(exp_sum)
    low, high = (-math.log1p(-loss.clip), -math.log(loss.clip)) if loss.clip else (-math.inf, math.inf)
    for c in range(classes):
        pull = _share(loss, first, c) * (1 - loss.label_smoothing) + loss.label_smoothing / classes
        if loss.class_weights:
            pull *= load_one(loss.class_weights + c)
        surprise = log_sum + (top - _logit(loss, first + c * stride))
        held = clamp(surprise, low, high)
        value += pull * held
        pull = where(held == surprise, pull, 0.0)
        store(loss.gradient + first + c * stride, pull)
        pull_sum += pull
    for at in range(first, end, stride):
        slope = exp(_logit(loss, at) - top) / exp_sum * pull_sum - load(loss.gradient + at)
        if loss.from_probabilities:
            slope /= maximum(load(loss.outputs + at), splat(TINY))
        store(loss.gradient + at, slope * factor)
    return value, _largest_is_right(loss, first, classes)


@inlined
def _value_and_slope(loss: Loss, output: Vector, target: Vector, c: int) -> tuple[Vector, Vector]:
    if loss.kind == LossKind.sigmoid:
        target = target * (1 - loss.label_smoothing) + loss.label_smoothing / 2
        if loss.from_probabilities:
            p = clamp(output, loss.clip, 1 - loss.clip)
            value = -(target * log(p) + (1 - target) * log(1 - p))
            return value, where(p == output, (p - target) / (p * (1 - p)), 0.0)
        if loss.saturates:
            p = sigmoid(output)
            yes, no = where(output < -88.7, -100.0, -softplus(-output)), where(p == 1.0, -100.0, log(1.0 - p))
            spread = p * (1.0 - p)
            return -(target * yes + (1 - target) * no), (p - target) * (spread / maximum(spread, 1e-12))
        if loss.positive_weights:
            yes, no = target * load_one(loss.positive_weights + c), 1 - target
            return yes * softplus(-output) + no * softplus(output), (yes + no) * sigmoid(output) - yes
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
def _still_right(loss: Loss, at: int, right: Vector) -> Vector:
    """`right`, with zeros where this output's label is wrong."""
    predicted = where(load(loss.outputs + at) > loss.threshold, 1.0, 0.0)
    return where(predicted == where(load(loss.targets + at) > 0.5, 1.0, 0.0), right, 0.0)


@inlined
def _per_output(loss: Loss, first: int, outputs: int, factor: Vector) -> tuple[Vector, Vector]:
    """The mean of a loss over the outputs."""
    summed, right = splat(0.0), splat(1.0)
    factor /= outputs
    for c in range(outputs):
        at = first + c * loss.capacity
        output, target = load(loss.outputs + at), load(loss.targets + at)
        value, slope = _value_and_slope(loss, output, target, c)
        if loss.class_weights:
            value, slope = value * load_one(loss.class_weights + c), slope * load_one(loss.class_weights + c)
        summed += value
        right = _still_right(loss, at, right)
        store(loss.gradient + at, slope * factor)
    return summed / outputs, _largest_is_right(loss, first, outputs) if loss.picks_one else right


@inlined
def _traced(loss: Loss, first: int, outputs: int, factor: Vector) -> tuple[Vector, Vector]:
    """The losses that layers have computed. Their gradient is the factor itself."""
    values, right = loss.values, splat(1.0)
    store(loss.gradient, factor)
    for i in range(LANES):
        at = (first + i) * values.stride
        if values.gradient:
            store_one(values.gradient + at, load_one(loss.gradient + i))
        store_one(loss.gradient + i, load_one(values.address + at))
    for c in range(0 if loss.picks_one else outputs):
        right = _still_right(loss, first + c * loss.capacity, right)
    return load(loss.gradient), _largest_is_right(loss, first, outputs) if loss.picks_one else right


@kernel
def divisor_of(loss: Loss, rows: int, weight: float) -> float:
    """What the summed loss of a batch with this total weight is divided by."""
    if loss.summed:
        return 1.0
    if loss.class_weights and loss.kind == LossKind.softmax and not loss.soft:
        summed = 0.0
        for i in range(rows):
            summed += load_one(loss.class_weights + int(load_one(loss.targets + i)))
        return summed
    return weight if loss.divide_by_weights else float(rows)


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
        if loss.kind == LossKind.traced:
            value, right = _traced(loss, first, output.channels, factor)
        elif loss.kind != LossKind.softmax:
            value, right = _per_output(loss, first, output.channels, factor)
        elif (
            loss.soft or loss.class_weights or loss.from_probabilities or (loss.clip and loss.label_smoothing)
        ):
            value, right = _any_softmax(loss, first, output.channels, factor)
        else:
            value, right = _softmax(loss, first, output.channels, factor)
        losses += where(weight > 0.0, value * weight, 0.0)
        rights += right * weight
    if training and loss.kind != LossKind.traced:
        gradient = Matrix(loss.gradient, loss.capacity, 1)
        transpose(Matrix(output.gradient, output.stride, 1), gradient, output.channels, rows)
    return total(losses) * loss.scale, total(rights) * 1.0
