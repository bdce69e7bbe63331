"""Showing `refuse_if_trained` the module, and any trained model that is wrapped inside it."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from foldwise.engines.pretrained import refuse_if_trained
from foldwise.engines.protocol import Prediction, Settings
from foldwise.engines.torch.model import FEW_ROWS, Learner
from foldwise.engines.torch.predictor import TorchPredictor, predictor_of

MOST_INNER_MODELS = 4


class _WeightUses(TorchFunctionMode):
    """One call's weight matrices in order of use, frozen ones too, and the layers that could end a model."""

    def __init__(self, learner: Learner) -> None:
        super().__init__()
        target, self.matrices = learner.job.data.target, dict[Tensor, None]()
        is_binary = target.is_binary
        self._shapes = (FEW_ROWS, target.n_outputs), (FEW_ROWS, 1 if is_binary else -1)
        self._linears = 0
        self.endings: dict[int, list[Tensor]] = {}
        """For a call of `linear`, by its number, the matrices up to its own."""
        learner.set_training(False)
        batch = learner.convention.tensors(learner.few_inputs, learner.device)
        with torch.no_grad(), torch.compiler.set_stance("force_eager"), self:
            learner.convention.call(learner.module, batch)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result, given = func(*args, **(kwargs or {})), [*args, *(kwargs or {}).values()]
        if isinstance(result, Tensor) or type(result) is tuple:
            for value in (item for each in given for item in (each if isinstance(each, list) else [each])):
                if isinstance(value, nn.Parameter) and value.ndim > 1 and value.is_floating_point():
                    self.matrices[value] = self.matrices.pop(value, None)
        if func is nn.functional.linear:
            self._linears += 1
            if result.shape in self._shapes and self.matrices:
                self.endings[self._linears] = list(self.matrices)
        return result


class _Tap(TorchFunctionMode):
    """Keeps the result of one call of `linear`."""

    def __init__(self, number: int) -> None:
        super().__init__()
        self._left, self.outputs = number, torch.empty(0)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if func is nn.functional.linear:
            self._left -= 1
            self.outputs = self.outputs if self._left else result.clone()
        return result


class _Inner(nn.Module):
    """The module up to a call of `linear`."""

    def __init__(self, module: nn.Module, number: int) -> None:
        super().__init__()
        self.module, self.number = module, number

    def forward(self, *arguments: Any, **options: Any) -> Tensor:
        with torch.compiler.set_stance("force_eager"), _Tap(self.number) as tap:
            self.module(*arguments, **options)
        return tap.outputs


def check_inner_models(learner: Learner, settings: Settings) -> None:
    """A new layer after a trained model hides its skill, which training would soon bring out again."""
    if settings.pretrained:
        return
    uses, whole = _WeightUses(learner), predictor_of(learner)
    for number, matrices in list(uses.endings.items())[-MOST_INNER_MODELS:]:
        if not (matrices[-1] is list(uses.matrices)[-1] and matrices[-1] in learner.trainable):
            inner = replace(
                whole, module=_Inner(learner.module, number), output_kind="logits", is_flipped=False
            )
            _check(inner, matrices, learner)


def check_untrained(learner: Learner, settings: Settings) -> None:
    """This waits until a frozen beginning is split off, so that only the head has to run."""
    if not settings.pretrained:
        _check(predictor_of(learner), list(_WeightUses(learner).matrices) or learner.used[::-1], learner)


def _check(model: TorchPredictor, matrices: Any, learner: Learner) -> None:
    originals = [matrix.data for matrix in matrices]

    def predict(rows: np.ndarray, drawn: dict[int, np.ndarray]) -> Prediction:
        try:
            for index, values in drawn.items():
                matrices[index].data = torch.tensor(values).to(originals[index])
            return model.predict(learner.job.data.inputs, rows)
        finally:
            for index in drawn:
                matrices[index].data = originals[index]

    # NumPy has no bfloat16.
    refuse_if_trained(predict, [original.float() for original in originals], learner.job)
