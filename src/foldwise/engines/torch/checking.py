"""The refusals that are made before any training."""

import numpy as np
import torch

from foldwise.engines.choosing import ModelSource
from foldwise.engines.pretraining import REMEDY, refuse_if_trained
from foldwise.engines.protocol import Job, Prediction, Settings
from foldwise.engines.torch.calling import main_output
from foldwise.engines.torch.fitting import predictor_of
from foldwise.engines.torch.learner import FEW_ROWS, Learner, few_rows
from foldwise.engines.torch.machine import borrowed, choose_device
from foldwise.engines.torch.objective import ending_of, parameters_behind
from foldwise.engines.torch.optimizing import has_stepped
from foldwise.errors import InputError


def check(source: ModelSource, sample: Job, settings: Settings) -> None:
    if settings.epochs is None:
        raise InputError("A torch model needs epochs. Pass epochs=30, say, with patience=5 to stop early.")
    if settings.callbacks:
        raise InputError(
            "callbacks are for Keras models. Use patience to stop early, and fw.Torch(scheduler=...) "
            "to change the learning rate."
        )
    device = choose_device(settings.device)
    with borrowed(sample.fit.seed, device):
        learner = Learner(source, sample, settings, device)
        if has_stepped(learner.optimizer) and not settings.pretrained:
            raise InputError(f"The model's optimiser has already taken steps. {REMEDY}")
        if learner.trainable.isdisjoint(learner.used):
            raise InputError(
                "The optimiser holds no weight that the module uses. Give it all the parameters."
            )
        if learner.pace.watches == "stop_accuracy" and learner.objective.task == "regression":
            raise InputError('In regression ReduceLROnPlateau watches the loss, so it needs mode="min".')
        _try_a_batch(learner)
        if learner.batch_size == 1:
            _try_one_row(learner)


def _try_a_batch(learner: Learner) -> None:
    convention, objective, rows = learner.convention, learner.objective, few_rows(learner.job)
    batch, weights = convention.tensors(learner.features, learner.device), learner.weights()
    ending = ending_of(main_output(convention.call(learner.module, batch), FEW_ROWS))
    batch = convention.tensors(learner.job.data.inputs.take(rows), learner.device)
    learner.set_training(True)
    returned = convention.call(learner.module, batch)
    if objective.task != "regression" and ending_of(main_output(returned, FEW_ROWS)) != ending:
        raise InputError(
            "The module's last layer differs between training and evaluation, so one loss cannot score both. "
            "Return logits in both modes; they are turned into probabilities for you."
        )
    targets = objective.targets(learner.job.data.target, learner.floats)[rows]
    row_weights = None if weights is None else torch.tensor(weights[rows]).to(learner.device, learner.floats)
    try:
        loss = objective(returned, targets.to(learner.device), row_weights)
    except InputError:
        raise
    except Exception as error:
        raise InputError(
            f"The loss {objective.name} fails on outputs of shape {(FEW_ROWS, objective.width)} and "
            f"{targets.dtype} targets of shape {tuple(targets.shape)} ({type(error).__name__}: {error}). "
            "It must take the outputs and the targets, and return a tensor."
        ) from error
    if not loss.requires_grad:
        raise InputError(f"The loss {objective.name} has no gradient. Compute it with torch operations.")
    if not set(parameters_behind(loss)) <= set(learner.parameters):
        raise InputError(
            f"The loss {objective.name} reads the weights of a module other than the copy that a fit trains. "
            "Write it as an nn.Module that holds your module in an attribute, so that both are copied "
            "together, or use the optimiser's weight_decay."
        )


def _try_one_row(learner: Learner) -> None:
    row, convention = learner.job.data.inputs.take(learner.job.fit.train[:1]), learner.convention
    try:
        convention.call(learner.module, convention.tensors(row, learner.device))
    except ValueError as error:
        raise InputError(f"The module cannot train on single rows ({error}). Raise batch_size.") from error


def check_untrained(learner: Learner, settings: Settings) -> None:
    """This waits until a frozen beginning is split off, so that only the head has to run."""
    if settings.pretrained:
        return
    matrices = ([weights for weights in learner.used if weights.ndim > 1] or learner.used)[::-1]
    originals, model = [matrix.data for matrix in matrices], predictor_of(learner)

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
