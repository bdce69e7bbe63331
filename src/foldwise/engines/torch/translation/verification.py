"""Torch's side of `engines.verification`."""

from collections.abc import Hashable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from foldwise.engines import verification
from foldwise.engines.torch.model import Learner, tensors_of
from foldwise.engines.torch.predictor import predictor_of
from foldwise.engines.torch.translation.weights import NamedParameter
from foldwise.engines.verification import Step, Values
from foldwise.graph.training import ModelSpec


def verify(learner: Learner, spec: ModelSpec, verified: set[Hashable]) -> None:
    """Raise Untranslatable unless the spec trains as the learner does, which is of no use afterwards.

    An outline does not show a module's code, so `verified` must hold only those of the same model's fits.
    """
    named = [parameter for parameter in spec.network.parameters() if isinstance(parameter, NamedParameter)]
    verification.verify(spec, learner.job, lambda: partial(_step, learner, named), verified)


def _step(learner: Learner, parameters: list[NamedParameter], rows: np.ndarray, values: Values) -> Step:
    tensors = {parameter: tensors_of(learner.module)[parameter.name] for parameter in parameters}
    for parameter, tensor in tensors.items():
        tensor.data = replace(parameter, value=values.get(parameter, parameter.value)).in_torch_layout()
    prediction = predictor_of(learner).predict(learner.job.data.inputs, rows)
    learner.set_training(True)
    with _WithoutDropout():
        returned = learner.run(rows)
    learner.module.zero_grad()
    loss = learner.objective(returned, *learner.targets_and_weights(rows))
    loss.backward()
    for tensor in learner.trainable:
        if tensor.grad is not None:
            tensor.data -= tensor.grad
    stepped = {parameter: _in_layout_of(parameter, tensor) for parameter, tensor in tensors.items()}
    return Step(prediction, loss.item() / (len(rows) if learner.objective.is_summed else 1), stepped)


def _in_layout_of(parameter: NamedParameter, tensor: torch.Tensor) -> np.ndarray:
    """The inverse of `in_torch_layout`, found by sending the positions through it."""
    values, shape = np.empty(parameter.value.size, np.float32), parameter.value.shape
    positions = replace(parameter, value=np.arange(values.size).reshape(shape)).in_torch_layout()
    values[positions.numpy()] = tensor.detach().numpy()
    return values.reshape(shape)


class _WithoutDropout(TorchFunctionMode):
    """Skips Dropout, for which the two engines draw different masks."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return args[0] if func is F.dropout else func(*args, **(kwargs or {}))
