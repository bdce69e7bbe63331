"""Predicting with a trained module."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from foldwise.data.preprocessing.inputs import Inputs
from foldwise.data.task import Task
from foldwise.engines.outputs import OutputKind, interpret
from foldwise.engines.protocol import Prediction
from foldwise.engines.torch.calls import CallingConvention, main_output
from foldwise.engines.torch.environment import isolated
from foldwise.engines.torch.model import Learner
from foldwise.engines.torch.probing import LINKS

SCORING_BATCHES = 8
"""Without gradients to keep, this many batches' rows fit where one did."""


@dataclass(frozen=True, eq=False)
class TorchPredictor:
    """A trained module, with how to call it and how to read its outputs."""

    module: nn.Module
    convention: CallingConvention
    task: Task
    output_kind: OutputKind
    rows_at_once: int
    is_flipped: bool = False
    """Whether its one output stands for the first of two classes."""
    link: str | None = None
    """The key in `LINKS`, if a regression's outputs are not in the targets' units."""

    def predict(self, inputs: Inputs, rows: np.ndarray) -> Prediction:
        outputs, device = [], next(self.module.parameters()).device
        with isolated(0, device), torch.no_grad():
            for first in range(0, len(rows), self.rows_at_once):
                some = rows[first : first + self.rows_at_once]
                returned = self.convention.run(self.module, inputs.take(some), device)
                outputs.append(main_output(returned, len(some)).cpu())
        return self.interpret(torch.cat(outputs))

    def interpret(self, outputs: Tensor) -> Prediction:
        """The module's outputs as a prediction."""
        outputs = outputs.cpu().double()
        values = (LINKS[self.link][1](outputs) if self.link else outputs).numpy()
        return interpret(values, self.task, self.output_kind, self.is_flipped)


def predictor_of(learner: Learner) -> TorchPredictor:
    """The learner's module as it is now, in evaluation mode."""
    learner.set_training(False)
    module, objective, rows = learner.module, learner.objective, SCORING_BATCHES * learner.batch_size
    kind, is_flipped = objective.output_kind, objective.is_flipped
    return TorchPredictor(module, learner.convention, objective.task, kind, rows, is_flipped, objective.link)
