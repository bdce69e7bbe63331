"""Refusing a module that has already learned the rows, or that has such a model inside it."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from foldwise.data.features import as_array
from foldwise.engines.outputs import interpret
from foldwise.engines.pretrained import refuse_if_trained
from foldwise.engines.protocol import Job, Prediction, Settings
from foldwise.engines.torch.model import FEW_ROWS, Learner
from foldwise.engines.torch.predictor import predictor_of

MOST_INNER_MODELS = 4


def check_untrained(learner: Learner, settings: Settings) -> None:
    """Refuse a trained module. Engines call it after a frozen body is split off, so only the head runs."""
    if not settings.pretrained:
        predict = partial(predictor_of(learner).predict, learner.job.data.inputs)
        _check(predict, list(_uses_of(learner).matrices) or learner.used[::-1], learner.job)


def check_inner_models(learner: Learner, settings: Settings) -> None:
    """Refuse a trained model followed by new layers, which hide its skill only until training."""
    if settings.pretrained:
        return
    uses, whole = _uses_of(learner), predictor_of(learner)
    for number, matrices in list(uses.endings.items())[-MOST_INNER_MODELS:]:
        if not (matrices[-1] is list(uses.matrices)[-1] and matrices[-1] in learner.trainable):
            inner = replace(
                whole, module=_InnerModel(learner.module, number), output_kind="logits", is_flipped=False
            )
            _check(partial(inner.predict, learner.job.data.inputs), matrices, learner.job)


def check_function(predict: Callable[[np.ndarray], Prediction], job: Job) -> None:
    """Refuse a trained module that is run by other code."""
    uses = _WeightUses(lambda: predict(np.resize(job.fit.train, FEW_ROWS)), job)
    _check(predict, list(uses.matrices), job)


def check_models_called(run: Callable[[np.ndarray], Any], job: Job, rows_at_once: int) -> None:
    """Refuse a trained model that any code calls on its way, when it is run on some rows."""

    def predict(number: int, rows: np.ndarray) -> Prediction:
        outputs = []
        for batch in np.array_split(rows, -(-len(rows) // rows_at_once)):
            with torch.no_grad(), torch.compiler.set_stance("force_eager"), _LinearOutput(number) as tap:
                run(batch)
            # Code that makes smaller batches of its own shows only the first.
            outputs.append(np.resize(as_array(tap.outputs.float()), (len(batch), tap.outputs.shape[-1])))
        return interpret(np.concatenate(outputs), job.data.target.task, "logits")

    uses = _WeightUses(lambda: run(np.resize(job.fit.train, FEW_ROWS)), job)
    for number, matrices in list(uses.endings.items())[-MOST_INNER_MODELS:]:
        _check(partial(predict, number), matrices, job)


def _check(run: Callable[[np.ndarray], Prediction], matrices: Any, job: Job) -> None:
    """Give `refuse_if_trained` a way to predict with some of the matrices redrawn."""
    originals = [matrix.data for matrix in matrices]

    def predict(rows: np.ndarray, drawn: dict[int, np.ndarray]) -> Prediction:
        try:
            for index, values in drawn.items():
                matrices[index].data = torch.tensor(values).to(originals[index])
            return run(rows)
        finally:
            for index in drawn:
                matrices[index].data = originals[index]

    # NumPy has no bfloat16.
    refuse_if_trained(predict, [original.float() for original in originals], job)


def _uses_of(learner: Learner) -> "_WeightUses":
    learner.set_training(False)
    return _WeightUses(learner.run, learner.job)


class _WeightUses(TorchFunctionMode):
    """Records a call's weight matrices in order of use, and the layers that could end a model."""

    def __init__(self, run: Callable[[], Any], job: Job) -> None:
        super().__init__()
        target, self.matrices = job.data.target, dict[Tensor, None]()
        self._shapes = (FEW_ROWS, target.n_outputs), (FEW_ROWS, 1 if target.is_binary else -1)
        self._linears = 0
        self.endings: dict[int, list[Tensor]] = {}
        """For a call of `linear`, by its number, the matrices up to its own."""
        with torch.no_grad(), torch.compiler.set_stance("force_eager"), self:
            run()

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
