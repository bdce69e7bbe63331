"""Building what one fit trains from the user's model."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from foldwise.data.features import Features
from foldwise.data.preprocessing.preparation import InputSpec
from foldwise.data.task import Predicts
from foldwise.engines.protocol import Job, Settings
from foldwise.engines.seeding import call_with
from foldwise.engines.source import ModelSource, builder_arguments
from foldwise.engines.torch.calls import find_convention, float_type
from foldwise.engines.torch.clipping import Clipping
from foldwise.engines.torch.copying import private_copy
from foldwise.engines.torch.environment import CPU, isolated
from foldwise.engines.torch.losses import Objective, as_loss, loss_predicts, parameters_behind, rows_unlike
from foldwise.engines.torch.optimizers import all_parameters, make_optimizer, parameters_in
from foldwise.engines.torch.schedulers import Schedule
from foldwise.errors import InputError
from foldwise.graph.training import Loss, Optimizer, Training
from foldwise.models.torch import Torch

BATCH_SIZE = 32
FEW_ROWS = 3
"""The size of the batch that a module is tried on before training."""


def input_spec(model: Any) -> InputSpec:
    """A module takes numbers, and images with the channels first."""
    return InputSpec("numbers", images="torch")


def predicts(model: Any) -> Predicts:
    """What the model's loss says about the task."""
    if isinstance(module := as_torch(model).module, type):  # Building it may need arguments.
        _refuse_own_training(module)
    return loss_predicts(as_torch(model).loss)


class Learner:
    """One fit's own module, loss, optimiser and scheduler. Make and use it under `isolated`.

    `parameters` are the module's and the loss's. Of those, the outputs depend on the `used` ones, and the
    optimiser changes the `trainable` ones.
    """

    def __init__(self, source: ModelSource, job: Job, settings: Settings, device: torch.device = CPU) -> None:
        self.job, self.device = job, device
        self.epochs, self.batch_size = settings.epochs or 0, settings.batch_size or BATCH_SIZE
        model = fresh_model(source, arguments_for(job))
        self.module: nn.Module = model.module.to(device)
        self.dtype, self.kept_in_eval = float_type(self.module), parts_kept_in_eval(self.module)

        self.few_rows = np.resize(job.fit.train, FEW_ROWS)
        self.few_inputs: Features = job.data.inputs.take(self.few_rows)
        self.set_training(False)
        # Lazy layers draw their weights now, and must not repeat the draws of the others.
        with isolated((settings.seed if is_instance(source) else job.fit.seed) + 2, device):
            self.convention, outputs = find_convention(self.module, self.few_inputs, device)
        loss, self.parameters = as_loss(model.loss), list(self.module.parameters())
        if isinstance(loss, nn.Module):
            self.parameters = all_parameters(self.module, loss.to(device, self.dtype))
        self.used = self._used_parameters(outputs)
        self.objective = Objective(loss, outputs, job.data.target)
        if self.objective.is_custom:
            with isolated(0, device), torch.no_grad():
                rows = np.resize(job.fit.train, rows_unlike(self.objective.width))
                self.objective.find_form(self.run(rows), job.data.target)
        self.optimizer = make_optimizer(model, self.parameters)
        self.clipping = Clipping(float(model.clip_value or 0), float(model.clip_norm or 0))
        self.trainable = {p for p in parameters_in(self.optimizer) if p.requires_grad}

        self.has_batch_norm = any(isinstance(part, _BatchNorm) for part in self.module.modules())
        self.steps_per_epoch = _count_batches(len(job.fit.train), self.batch_size, self.has_batch_norm)
        self.schedule = Schedule(model, self.optimizer, self.epochs, self.steps_per_epoch)

    def run(self, rows: np.ndarray | None = None) -> Any:
        """What the module returns for these rows, by default `few_rows`."""
        features = self.few_inputs if rows is None else self.job.data.inputs.take(rows)
        return self.convention.run(self.module, features, self.device)

    def targets_and_weights(self, rows: np.ndarray) -> tuple[Tensor, Tensor | None]:
        """These rows' targets and weights, as the objective takes them."""
        targets = self.objective.targets(self.job.data.target, self.dtype)[rows].to(self.device)
        weights = self.weights()
        return targets, None if weights is None else torch.tensor(weights[rows]).to(self.device, self.dtype)

    def spread_rows(self, count: int) -> np.ndarray:
        """So many training rows, from all over the data."""
        train = self.job.fit.train
        return train[np.linspace(0, len(train) - 1, count, dtype=int)]

    def set_training(self, training: bool) -> None:
        """Put the module and the optimiser in training or evaluation mode."""
        self.module.train(training)
        for part in self.kept_in_eval:
            part.training = False
        # A schedule-free optimiser swaps in its averaged weights for evaluation.
        if switch := getattr(vars(self).get("optimizer"), "train" if training else "eval", None):
            switch()

    def weights(self) -> np.ndarray | None:
        """The weights of all rows, scaled so that their unit does not act as a learning rate."""
        weights = self.job.data.weights
        return None if weights is None else weights * self.weight_scale()

    def weight_scale(self) -> float:
        """The factor that gives the training rows a mean weight of 1."""
        weights = self.job.data.weights
        return 1.0 if weights is None else 1 / (float(weights[self.job.fit.train].mean()) or 1.0)

    def _used_parameters(self, outputs: Tensor) -> list[nn.Parameter]:
        """The parameters that the outputs have gradients for, nearest to the outputs first."""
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


def as_torch(model: Any) -> Torch:
    """A bare module as a `Torch` with the default training."""
    return model if isinstance(model, Torch) else Torch(model)


def is_instance(source: ModelSource) -> bool:
    """Whether every fit is a copy of one module."""
    return source.builder is None and isinstance(as_torch(source.example).module, nn.Module)


def arguments_for(job: Job) -> dict[str, Any]:
    """What a function that builds a model may ask for."""
    return builder_arguments(job.data.inputs.shape, job.data.target)


def build_model(source: ModelSource, offered: dict[str, Any]) -> Torch:
    """The model with its module built. It may be or hold the user's own objects, so copy it to train it."""
    model = as_torch(call_with(source.builder, **offered) if source.builder else source.example)
    if not isinstance(model.module, nn.Module):
        module = call_with(model.module, **offered)
        if not isinstance(module, nn.Module):
            raise InputError(f"The function must return a torch module, not {type(module).__name__}.")
        model = replace(model, module=module)
    return model


def fresh_model(source: ModelSource, offered: dict[str, Any]) -> Torch:
    """A private copy of the built model, ready to train."""
    model = build_model(source, offered)
    for part in model.module.modules():
        if any(parameter.requires_grad for parameter in part.parameters()):
            _refuse_own_training(type(part))
    return private_copy(model)


def _refuse_own_training(kind: type) -> None:
    if methods := [name for name in ("training_step", "configure_optimizers") if hasattr(kind, name)]:
        raise InputError(
            f"{kind.__name__} has its own {methods[0]}, as a LightningModule does, which fw.Torch would not "
            "run. Pass a LightningModule by itself or in fw.Lightning, and any other training loop in "
            "fw.Custom."
        )


def parts_kept_in_eval(module: nn.Module) -> set[nn.Module]:
    """The frozen parts that the user left in evaluation mode. They stay in it during training."""
    in_eval = [part for part in module.modules() if not part.training]
    frozen = [part for part in in_eval if {p.requires_grad for p in part.parameters()} == {False}]
    return {inner for part in frozen for inner in part.modules() if not inner.training}


def _count_batches(rows: int, batch_size: int, join_last_row: bool) -> int:
    """The steps in an epoch, as the compiled engine counts them."""
    training = Training(Loss("squared"), Optimizer("sgd", 0), 1, batch_size, join_last_row=join_last_row)
    return training.batches(rows)


def tensors_of(module: nn.Module) -> dict[str, Tensor]:
    """The module's parameters and buffers, by name."""
    return dict(module.named_parameters()) | dict(module.named_buffers())
