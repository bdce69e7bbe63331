"""Everything that one fit trains, newly made."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from foldwise.data.features import Features
from foldwise.engines.protocol import Job, Settings
from foldwise.engines.source import ModelSource
from foldwise.engines.torch.calls import find_convention, float_type
from foldwise.engines.torch.copying import arguments_for, fresh_model, is_instance
from foldwise.engines.torch.environment import CPU, borrowed
from foldwise.engines.torch.losses import Objective, as_loss, parameters_behind, rows_unlike
from foldwise.engines.torch.optimizers import Schedule, all_parameters, make_optimizer, parameters_in
from foldwise.errors import InputError
from foldwise.graph.training import Loss, Optimizer, Training
from foldwise.models.torch import Torch

BATCH_SIZE = 32
FEW_ROWS = 3


def few_rows(job: Job) -> np.ndarray:
    return np.resize(job.fit.train, FEW_ROWS)


def parts_kept_in_eval(module: nn.Module) -> set[nn.Module]:
    """A frozen part that the user left in evaluation mode stays in it."""
    resting = [part for part in module.modules() if not part.training]
    frozen = [part for part in resting if {p.requires_grad for p in part.parameters()} == {False}]
    return {inner for part in frozen for inner in part.modules() if not inner.training}


def _count_batches(rows: int, batch_size: int, join_last_row: bool) -> int:
    """As the compiled engine counts them."""
    training = Training(Loss("squared"), Optimizer("sgd", 0), 1, batch_size, join_last_row=join_last_row)
    return training.batches(rows)


class Learner:
    """A private module with its loss, optimiser and scheduler. Make and use it under `borrowed`."""

    def __init__(self, source: ModelSource, job: Job, settings: Settings, device: torch.device = CPU) -> None:
        self.job, self.device = job, device
        self.epochs, self.batch_size = settings.epochs or 0, settings.batch_size or BATCH_SIZE
        self.model: Torch = fresh_model(source, arguments_for(job))
        self.module: nn.Module = self.model.module.to(device)
        self.dtype, self.kept_in_eval = float_type(self.module), parts_kept_in_eval(self.module)

        self.few_inputs: Features = job.data.inputs.take(few_rows(job))
        self.set_training(False)
        # Lazy layers draw their weights now, and must not repeat the draws of the others.
        with borrowed((settings.seed if is_instance(source) else job.fit.seed) + 2, device):
            self.convention, outputs = find_convention(self.module, self.few_inputs, device)
        loss, self.parameters = as_loss(self.model.loss), list(self.module.parameters())
        if isinstance(loss, nn.Module):
            self.parameters = all_parameters(self.module, loss.to(device, self.dtype))
        self.used = self._used_parameters(outputs)
        self.objective = Objective(loss, outputs, job.data.target)
        if self.objective.is_custom:
            with borrowed(0, device), torch.no_grad():
                rows = np.resize(job.fit.train, rows_unlike(self.objective.width))
                batch = self.convention.tensors(job.data.inputs.take(rows), device)
                self.objective.find_form(self.convention.call(self.module, batch), job.data.target)
        self.optimizer = make_optimizer(self.model, self.parameters)
        self.trainable = {p for p in parameters_in(self.optimizer) if p.requires_grad}

        self.has_batch_norm = any(
            isinstance(m, nn.modules.batchnorm._BatchNorm) for m in self.module.modules()
        )
        self.steps_per_epoch = _count_batches(len(job.fit.train), self.batch_size, self.has_batch_norm)
        self.schedule = Schedule(self.model, self.optimizer, self.epochs, self.steps_per_epoch)
        self.model = replace(self.model, scheduler_step=self.schedule.step or "epoch")

    def set_training(self, training: bool) -> None:
        self.module.train(training)
        for part in self.kept_in_eval:
            part.training = False
        # A schedule-free optimiser swaps in its averaged weights for evaluation.
        if switch := getattr(vars(self).get("optimizer"), "train" if training else "eval", None):
            switch()

    def _used_parameters(self, outputs: Tensor) -> list[nn.Parameter]:
        """Those that the outputs have gradients for, nearest to the outputs first."""
        used = parameters_behind(outputs)
        if not set(used) <= set(self.parameters):
            raise InputError(
                "The module uses layers that a copy of it does not own, so a fit could not train its own. "
                "Hold each in an attribute or an nn.ModuleList, not in a list, a lambda or a global variable."
            )
        if not used:
            raise InputError(
                "The module has nothing to train: no weight that it uses has requires_grad=True."
            )
        return used

    def weights(self) -> np.ndarray | None:
        """Of the rows. The unit in which they are given must not act as a learning rate."""
        weights = self.job.data.weights
        return None if weights is None else weights * self.weight_scale()

    def weight_scale(self) -> float:
        weights = self.job.data.weights
        return 1.0 if weights is None else 1 / (float(weights[self.job.fit.train].mean()) or 1.0)
