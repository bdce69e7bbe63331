"""Comparing a translation with the module itself, before it is trusted."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from foldwise.engines.outputs import compiled_output_kind, compiled_targets, interpret
from foldwise.engines.protocol import Untranslatable, Watcher
from foldwise.engines.torch.model import Learner, tensors_of
from foldwise.engines.torch.predictor import predictor_of
from foldwise.engines.torch.translation.weights import NamedParameter
from foldwise.graph.network import Dropout, Network
from foldwise.graph.training import ModelSpec, Optimizer, Training
from foldwise.splits.plan import NO_ROWS

ROWS = 16
TOLERANCE = 2e-3
"""Of the largest value. Rounding stays far below this, and a mistake goes far above."""


def verify(learner: Learner, spec: ModelSpec) -> None:
    """Raise Untranslatable unless the two agree in their predictions, and in a step of SGD at rate 1.

    The learner takes that step, so it is of no use afterwards.
    """
    # This import loads or compiles the kernels, which a module that does not translate need not wait for.
    from foldwise.engines.compiled.workspace import TrainingWorkspace

    data, objective = learner.job.data, learner.objective
    rows, halt = learner.spread_rows(ROWS), Watcher().halt
    loss, before = spec.training.loss, _without_dropout(spec.network)
    space = TrainingWorkspace(
        before,
        Training(loss, Optimizer("sgd", 1.0), 1, ROWS, shuffle=False),
        replace(learner.job.fit, train=rows, stop=NO_ROWS, test=rows[:1]),
        data.inputs,
        compiled_targets(loss, data.target, objective.width),
        data.weights,
    )
    ours = interpret(space.outputs(rows, halt)[0], objective.task, compiled_output_kind(loss))
    theirs = predictor_of(learner).predict(data.inputs, rows)
    field = "confidence" if objective.task.is_discrete else "predicted"
    _compare("predictions", getattr(ours, field), getattr(theirs, field))

    space.train(1, halt)
    _step(learner, rows)
    tensors = tensors_of(learner.module)
    for is_trainable, what in (True, "gradients"), (False, "running statistics"):
        changes = [
            torch.stack([new.in_torch_layout(), tensors[new.name].detach()])
            .sub(old.in_torch_layout())
            .flatten(1)
            for old, new in zip(before.parameters(), space.trained_network().parameters(), strict=True)
            if isinstance(old, NamedParameter) and isinstance(new, NamedParameter)
            if new.trainable == is_trainable
        ]
        if changes:
            _compare(what, *torch.cat(changes, 1).numpy())


def _without_dropout(network: Network) -> Network:
    """The network without Dropout, and without weight decay, which is no part of a gradient."""

    def plain(layer: Any) -> Any:
        weights = {name: p for name, p in vars(layer).items() if isinstance(p, NamedParameter)}
        return replace(layer, **{name: replace(p, decay=0.0) for name, p in weights.items()})

    return replace(network, layers=tuple(plain(x) for x in network.layers if not isinstance(x, Dropout)))


def _step(learner: Learner, rows: np.ndarray) -> None:
    """Take a step of SGD at rate 1 in torch."""
    learner.set_training(True)
    with _WithoutDropout():
        returned = learner.run(rows)
    learner.module.zero_grad()
    learner.objective(returned, *learner.targets_and_weights(rows)).backward()
    for parameter in learner.trainable:
        if parameter.grad is not None:
            parameter.data -= parameter.grad


def _compare(what: str, ours: np.ndarray, theirs: np.ndarray) -> None:
    if not np.abs(ours - theirs).max() <= TOLERANCE * np.abs(theirs).max() + 1e-6:
        raise Untranslatable(f"on a few rows its {what} differed from the module's")


class _WithoutDropout(TorchFunctionMode):
    """Skips Dropout, for which the two engines draw different masks."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return args[0] if func is F.dropout else func(*args, **(kwargs or {}))
