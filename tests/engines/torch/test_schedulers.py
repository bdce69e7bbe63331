"""A scheduler steps by epoch or by batch as it was written to, or is refused."""

from functools import partial

import numpy as np
import pytest
from torch import nn, optim
from torch.optim import lr_scheduler as schedulers

import foldwise as fw

SGD = partial(optim.SGD, lr=0.1)
TOTAL = 24  # The steps of `loop.run`: 4 epochs of 6 batches.


def warm_up(step, *, num_warmup_steps):
    return min(1, (step + 1) / num_warmup_steps)


def cyclic(optimizer):
    return schedulers.CyclicLR(optimizer, 0.01, 0.1, 3, cycle_momentum=False)


def warm_then_cosine(optimizer):
    phases = [schedulers.LinearLR(optimizer, total_iters=3), schedulers.CosineAnnealingLR(optimizer, 21)]
    return schedulers.SequentialLR(optimizer, phases, [3])


SCHEDULES = {
    "batch": [
        partial(schedulers.OneCycleLR, max_lr=0.1, total_steps=30),
        lambda o: schedulers.ChainedScheduler([cyclic(o), schedulers.ExponentialLR(o, 0.99)]),
        lambda o, steps_per_epoch=6: schedulers.StepLR(o, steps_per_epoch // 2, 0.5),
        lambda o: schedulers.LambdaLR(o, partial(warm_up, num_warmup_steps=3)),
        lambda o: schedulers.LambdaLR(o, lambda step: 1 - step / TOTAL),
        warm_then_cosine,
        lambda o, epochs=4: schedulers.CosineAnnealingLR(o, epochs * 6),
        lambda o, epochs=4: schedulers.LambdaLR(o, lambda s: min((s + 1) / 3, (epochs * 6 - s) / 21)),
        lambda o: schedulers.LambdaLR(o, lambda s: min((s + 1) / 3, 0.6 + 0.4 * np.cos(np.pi * s / TOTAL))),
        lambda o: schedulers.LambdaLR(o, np.linspace(1, 0.2, TOTAL + 1).tolist().__getitem__),
    ],
    "epoch": [
        lambda o: schedulers.OneCycleLR(o, 0.1, 4),
        lambda o: schedulers.LambdaLR(o, lambda epoch: 0.8**epoch),
        lambda o: schedulers.LambdaLR(o, lambda epoch: 1 + np.cos(np.pi * epoch / 4)),
        partial(schedulers.MultiStepLR, milestones=[2, TOTAL]),
        partial(schedulers.CosineAnnealingLR, T_max=200),
        partial(schedulers.MultiStepLR, milestones=[40, 60]),
        lambda o, epochs=4: schedulers.LambdaLR(o, lambda epoch: (1 - epoch / epochs) ** 2),
        lambda o: schedulers.LambdaLR(o, lambda epoch: 0.97**epoch),
    ],
}


@pytest.mark.parametrize("engine", ["auto", "framework"])
@pytest.mark.parametrize(("step", "scheduler"), [(k, each) for k, some in SCHEDULES.items() for each in some])
def test_a_scheduler_steps_in_its_own_unit(loop, engine, step, scheduler):
    parts, rows = (nn.Linear(5, 3), nn.CrossEntropyLoss(), SGD, scheduler), loop.rows(5)
    result = loop.run(fw.Torch(*parts), *rows, engine=engine)
    loop.assert_same_weights(result.fold_model(0), loop.train(fw.Torch(*parts, step), *rows)[0])
    assert f"each {step}" in result.run.metadata.model_info.training


@pytest.mark.parametrize(
    "scheduler",
    [
        partial(schedulers.StepLR, step_size=17),
        lambda o, epochs: schedulers.CosineAnnealingLR(o, epochs * 12),
        lambda o: schedulers.LambdaLR(o, lambda step: 1 - step / 48),
        lambda o: schedulers.LambdaLR(o, lambda step: min(1, step / 15)),
        lambda o, epochs, total_steps: schedulers.CosineAnnealingLR(o, epochs),
    ],
)
def test_an_unclear_unit_is_asked_for(loop, scheduler):
    with pytest.raises(fw.InputError, match="scheduler_step="):
        loop.run(fw.Torch(nn.Linear(5, 3), scheduler=scheduler), *loop.rows(5))
