"""Any loss as a network: the user's own, or one of torch's with options that no fused kernel has."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from foldwise.engines.losses import TracedLoss, loss_network
from foldwise.engines.protocol import Untranslatable
from foldwise.engines.torch.hidden_state import find_hidden_state_of_loss
from foldwise.engines.torch.losses import Objective
from foldwise.engines.torch.model import Learner
from foldwise.engines.torch.translation.network import takes_one_row_alike
from foldwise.engines.torch.translation.operations import Handler, require
from foldwise.engines.torch.translation.replay import HANDLERS, run
from foldwise.engines.torch.translation.tracing import Trace, trace
from foldwise.graph import functions as fn
from foldwise.graph.builder import Builder, Symbol

Weight = Symbol | None


class LossTranslator:
    """Translates the losses of one model's fits. One that runs like the last takes its network."""

    def __init__(self) -> None:
        self._last: tuple[Any, TracedLoss] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return LossTranslator, ()  # Not all of torch's functions can be pickled.

    def __call__(self, learner: Learner) -> TracedLoss:
        """The loss as a network, or raise Untranslatable."""
        objective = learner.objective
        if name := find_hidden_state_of_loss(objective.loss):
            raise Untranslatable(f"the loss's code can reach {name}, which may change between batches")
        learner.set_training(False)
        with torch.no_grad():
            returned = learner.run()
        if not isinstance(returned, Tensor):
            raise Untranslatable("the loss takes more than one of the module's outputs")
        targets = objective.targets(learner.job.data.target, learner.dtype)[learner.few_rows]
        try:
            return self._translate(learner, partial(_trace, returned=returned, targets=targets))
        except Untranslatable as obstacle:
            reasons = (reason.replace("the module", "the loss") for reason in obstacle.args)
            raise Untranslatable(*reasons) from None

    def _translate(self, learner: Learner, traced: Callable[..., Trace]) -> TracedLoss:
        objective, most = learner.objective, max(min(learner.batch_size, len(learner.job.data.inputs)), 4)
        may_mix_rows = learner.job.data.weights is None and not objective.is_summed
        facts = (full := traced(objective, most)), may_mix_rows
        if (last := self._last) is not None and last[0] == facts:
            return last[1]
        traces = traced(objective, 2), full, traced(objective.for_scoring(learner.module), 3)
        loss = loss_network(
            lambda sums: [_value(each, traces[i - 1], sums) for i, each in enumerate(traces)], may_mix_rows
        )
        if not takes_one_row_alike(partial(traced, objective, 1), full):
            raise Untranslatable("the loss takes another path for a batch of one row")
        self._last = facts, loss
        return loss


def _trace(objective: Objective, rows: int, returned: Tensor, targets: Tensor) -> Trace:
    given = [tensor[np.arange(rows) % len(tensor)] for tensor in (returned, targets)]
    return trace(lambda: objective(given[0], given[1], None), given, {})


def _value(traced: Trace, other: Trace, sums_batches: bool) -> Any:
    outputs, targets = (given.shape for given in traced.inputs)
    builder = Builder(outputs[0], [(math.prod(outputs[1:]),)], sums_batches)
    symbols = builder.inputs[0].reshape(*outputs), builder.targets(targets[1:])
    return run(traced, other, builder, symbols, {}, _HANDLERS)


def _reduced(function: Handler) -> Handler:
    """A function of each element as a loss. Torch passes all its options by name."""

    def loss(outputs: Symbol, targets: Symbol, **options: Any) -> Any:
        options = {name: value for name, value in options.items() if value is not None}
        reduction = options.pop("reduction", "mean")
        each = function(outputs, targets, **options)
        if reduction == "none":
            return each
        total = fn.reduce(each, "mean" if reduction == "mean" else "sum", range(each.ndim))
        return total / each.shape[0] if reduction == "batchmean" else total

    return loss


def _on_classes(
    outputs: Symbol,
    targets: Symbol,
    weight: Weight = None,
    ignore_index: int = -100,
    label_smoothing: float = 0.0,
    *,
    from_logits: bool,
) -> Symbol:
    require(outputs.ndim == 2 and ignore_index < 0)
    classes, logs = outputs.shape[1], fn.softmax(outputs, log=True) if from_logits else outputs
    shares = targets if targets.ndim == 2 else fn.one_hot(targets, classes)
    shares = shares.affine(1 - label_smoothing, label_smoothing / classes) * (weight or 1)
    return -fn.reduce(fn.binary("mask", logs, shares) * shares, "sum", [1])


def _cross_entropy(outputs: Symbol, targets: Symbol, *, from_logits: bool, **options: Any) -> Any:
    loss = _reduced(partial(_on_classes, from_logits=from_logits))(outputs, targets, **options)
    if (weight := options.get("weight")) is None or options["reduction"] != "mean" or targets.ndim == 2:
        return loss
    # A weighted mean over class codes is divided by the batch's mean weight.
    return loss / fn.reduce(fn.embedding(targets, weight[:, None]), "mean", [0, 1])


def _with_logits(
    outputs: Symbol, targets: Symbol, weight: Weight = None, pos_weight: Weight = None
) -> Symbol:
    scale = 1 if pos_weight is None else (pos_weight - 1) * targets + 1
    return ((1 - targets) * outputs + fn.activation(-outputs, "softplus") * scale) * (weight or 1)


def _on_probabilities(outputs: Symbol, targets: Symbol, weight: Weight = None) -> Symbol:
    # Torch puts one floor under the logarithms, and another under the gradient's denominator.
    p = fn.unary(outputs, "stop_gradient")
    yes, no = (fn.clip(fn.unary(share, "log"), -100, None) for share in (p, 1 - p))
    slope = fn.unary((p - targets) / fn.clip(p * (1 - p), 1e-12, None), "stop_gradient")
    return ((outputs - p) * slope - (targets * yes + (1 - targets) * no)) * (weight or 1)


def _huber(outputs: Symbol, targets: Symbol, delta: float = 1.0) -> Symbol:
    held = fn.clip(error := outputs - targets, -delta, delta)
    return held * (error - held / 2)


def _smooth_l1(outputs: Symbol, targets: Symbol, beta: float = 1.0) -> Symbol:
    return _huber(outputs, targets, beta) / beta if beta else fn.unary(outputs - targets, "abs")


def _divergence(outputs: Symbol, targets: Symbol, log_target: bool = False) -> Symbol:
    if log_target:
        return fn.unary(targets, "exp") * (targets - outputs)
    return targets * (fn.unary(fn.clip(targets, 2e-38, None), "log") - outputs)


_HANDLERS = HANDLERS | {
    F.cross_entropy: partial(_cross_entropy, from_logits=True),
    F.nll_loss: partial(_cross_entropy, from_logits=False),
    F.binary_cross_entropy_with_logits: _reduced(_with_logits),
    F.binary_cross_entropy: _reduced(_on_probabilities),
    F.mse_loss: _reduced(lambda outputs, targets: fn.power(outputs - targets, 2)),
    F.l1_loss: _reduced(lambda outputs, targets: fn.unary(outputs - targets, "abs")),
    F.huber_loss: _reduced(_huber),
    F.smooth_l1_loss: _reduced(_smooth_l1),
    F.kl_div: _reduced(_divergence),
}
del _HANDLERS[torch.randn_like]  # A loss draws when it scores too, and the kernels only in training.
