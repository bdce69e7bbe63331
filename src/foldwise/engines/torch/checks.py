"""Refusing, before any training, what would be wrong on any engine."""

import inspect

from torch.optim.lr_scheduler import OneCycleLR

from foldwise.engines.pretrained import REMEDY
from foldwise.engines.protocol import Job, Settings
from foldwise.engines.source import ModelSource
from foldwise.engines.torch.calls import main_output
from foldwise.engines.torch.environment import choose_device, isolated
from foldwise.engines.torch.losses import ending_of, parameters_behind
from foldwise.engines.torch.model import FEW_ROWS, Learner
from foldwise.engines.torch.optimizers import has_stepped
from foldwise.engines.torch.pretrained import check_inner_models
from foldwise.errors import InputError


def check(source: ModelSource, sample: Job, settings: Settings) -> None:
    """Raise InputError if the settings, the model or a first batch show a mistake."""
    if settings.epochs is None:
        raise InputError("A torch model needs epochs. Pass epochs=30, say, with patience=5 to stop early.")
    if settings.callbacks:
        raise InputError(
            "callbacks are for Keras models. Use patience to stop early, and fw.Torch(scheduler=...) "
            "to change the learning rate."
        )
    device = choose_device(settings.device)
    with isolated(sample.fit.seed, device):
        learner = Learner(source, sample, settings, device)
        if has_stepped(learner.optimizer) and not settings.pretrained:
            raise InputError(f"The model's optimiser has already taken steps. {REMEDY}")
        if learner.trainable.isdisjoint(learner.used):
            raise InputError(
                "The optimiser holds no weight that the module uses. Give it all the parameters."
            )
        if learner.schedule.monitor == "stop_accuracy" and not learner.objective.task.is_discrete:
            raise InputError('In regression ReduceLROnPlateau watches the loss, so it needs mode="min".')
        _check_scheduler(learner, settings)
        check_inner_models(learner, settings)
        _try_a_batch(learner)
        if learner.batch_size == 1:
            _try_one_row(learner)


def _check_scheduler(learner: Learner, settings: Settings) -> None:
    schedule, scheduler = learner.schedule, learner.schedule.scheduler
    if scheduler is None or schedule.monitor:
        return
    try:
        inspect.signature(scheduler.step).bind()
    except TypeError as error:
        raise InputError(
            f"The step of {type(scheduler).__name__} needs an argument, which only ReduceLROnPlateau gets. "
            "Use that, or a scheduler whose step takes none."
        ) from error
    steps = learner.epochs * (learner.steps_per_epoch if schedule.by_batch else 1)
    if isinstance(scheduler, OneCycleLR) and scheduler.total_steps < steps and not settings.patience:
        raise InputError(
            f"OneCycleLR ends after {scheduler.total_steps} steps, but a fit takes {steps}. "
            "Make it in a function that declares total_steps, and leave scheduler_step out."
        )


def _try_a_batch(learner: Learner) -> None:
    objective, ending = learner.objective, ending_of(main_output(learner.run(), FEW_ROWS))
    learner.set_training(True)
    returned = learner.run(learner.few_rows)  # Taken anew, since the module may write in its input.
    if objective.task.is_discrete and ending_of(main_output(returned, FEW_ROWS)) != ending:
        raise InputError(
            "The module's last layer differs between training and evaluation, so one loss cannot score both. "
            "Return logits in both modes; they are turned into probabilities for you."
        )
    targets, weights = learner.targets_and_weights(learner.few_rows)
    try:
        loss = objective(returned, targets, weights)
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
            "Make the loss and the module together, and have the loss hold the module or close over it, "
            "or use the optimiser's weight_decay."
        )


def _try_one_row(learner: Learner) -> None:
    try:
        learner.run(learner.job.fit.train[:1])
    except ValueError as error:
        raise InputError(f"The module cannot train on single rows ({error}). Raise batch_size.") from error
