"""Torch's side of `engines.verification`."""

from collections.abc import Hashable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.overrides import TorchFunctionMode

from foldwise.engines import verification
from foldwise.engines.protocol import Untranslatable
from foldwise.engines.torch.model import Learner, tensors_of
from foldwise.engines.torch.predictor import predictor_of
from foldwise.engines.torch.translation.layers import without_dropout
from foldwise.engines.verification import Step, Values
from foldwise.graph.network import Origin, Parameter
from foldwise.graph.training import ModelSpec


def verify(learner: Learner, spec: ModelSpec, verified: set[Hashable]) -> None:
    """Raise Untranslatable unless the spec trains as the learner does, which is of no use afterwards.

    An outline does not show a module's code, so `verified` must hold only those of the same model's fits.
    """
    named = {parameter: parameter.origin for parameter in spec.network.parameters() if parameter.origin}
    verification.verify(spec, learner.job, lambda: partial(_step, learner, named), verified)


def _step(learner: Learner, origins: dict[Parameter, Origin], rows: np.ndarray, values: Values) -> Step:
    tensors = tensors_of(learner.module)
    for parameter, origin in origins.items():
        tensors[origin.name].data = torch.from_numpy(origin.restore(values.get(parameter, parameter.value)))
    prediction = predictor_of(learner).predict(learner.job.data.inputs, rows)
    learner.set_training(True)
    with _WithoutDropout() as mode:
        returned = learner.run(rows)
    # To predict, such an encoder puts zeros at padded steps. Only padded rows show if the module reads them.
    if mode.met_idle_mask and any(getattr(x, "use_nested_tensor", False) for x in learner.module.modules()):
        raise Untranslatable("too few rows are padded to tell how the module's encoder treats them")
    learner.module.zero_grad()
    loss = learner.objective(returned, *learner.targets_and_weights(rows))
    loss.backward()
    for tensor in learner.trainable:
        if tensor.grad is not None:
            tensor.data -= tensor.grad
    stepped = {p: origin.take(tensors[origin.name].detach().numpy()) for p, origin in origins.items()}
    return Step(prediction, loss.item() / (len(rows) if learner.objective.is_summed else 1), stepped)


class _WithoutDropout(TorchFunctionMode):
    """Skips Dropout and noise, which the two engines draw differently."""

    met_idle_mask = False
    """Whether attention had a mask for padding that hid nothing."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        args, kwargs = without_dropout(func, args, kwargs or {})
        if (mask := kwargs.get("key_padding_mask")) is not None:
            self.met_idle_mask |= not mask.any()
        return (torch.zeros_like if func is torch.randn_like else func)(*args, **kwargs)
