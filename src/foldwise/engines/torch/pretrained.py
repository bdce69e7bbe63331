"""Refusing a module that has already learned the rows, or that has such a model inside it."""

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


def check_untrained(learner: Learner, settings: Settings) -> None:
    """Refuse a trained module. Engines call it after a frozen body is split off, so only the head runs."""
    if not settings.pretrained:
        _check(predictor_of(learner), list(_WeightUses(learner).matrices) or learner.used[::-1], learner)


def check_inner_models(learner: Learner, settings: Settings) -> None:
    """Refuse a trained model followed by new layers, which hide its skill only until training."""
    if settings.pretrained:
        return
    uses, whole = _WeightUses(learner), predictor_of(learner)
    for number, matrices in list(uses.endings.items())[-MOST_INNER_MODELS:]:
        if not (matrices[-1] is list(uses.matrices)[-1] and matrices[-1] in learner.trainable):
            inner = replace(
                whole, module=_InnerModel(learner.module, number), output_kind="logits", is_flipped=False
            )
            _check(inner, matrices, learner)


def _check(model: TorchPredictor, matrices: Any, learner: Learner) -> None:
    """Give `refuse_if_trained` a way to predict with some of the matrices redrawn."""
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


class _WeightUses(TorchFunctionMode):
    """Records a call's weight matrices in order of use, and the layers that could end a model."""

    def __init__(self, learner: Learner) -> None:
        super().__init__()
        target, self.matrices = learner.job.data.target, dict[Tensor, None]()
        self._shapes = (FEW_ROWS, target.n_outputs), (FEW_ROWS, 1 if target.is_binary else -1)
        self._linears = 0
        self.endings: dict[int, list[Tensor]] = {}
        """For a call of `linear`, by its number, the matrices up to its own."""
        learner.set_training(False)
        with torch.no_grad(), torch.compiler.set_stance("force_eager"), self:
            learner.run()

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


class _InnerModel(nn.Module):
    """The module up to a call of `linear`."""

    def __init__(self, module: nn.Module, number: int) -> None:
        super().__init__()
        self.module, self.number = module, number

    def forward(self, *arguments: Any, **options: Any) -> Tensor:
        with torch.compiler.set_stance("force_eager"), _LinearOutput(self.number) as tap:
            self.module(*arguments, **options)
        return tap.outputs


class _LinearOutput(TorchFunctionMode):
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
