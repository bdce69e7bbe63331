"""Modules and optimisers with ways of their own train as their owner would train them, or are refused."""

from functools import partial
from types import MethodType

import pytest
import torch
from torch import nn, optim

import foldwise as fw

SGD = partial(optim.SGD, lr=0.1)


class Stepping(nn.Linear):
    def __init__(self):
        super().__init__(5, 3)

    def training_step(self, batch, index):
        raise NotImplementedError


@pytest.mark.parametrize(
    "model",
    [Stepping(), Stepping, fw.Torch(Stepping), fw.Torch(nn.Sequential(Stepping()), optimizer="sgd")],
)
def test_a_module_with_its_own_training_step_is_refused(loop, model):
    with pytest.raises(fw.InputError, match=r"Stepping has its own training_step.*Lightning"):
        loop.run(model, *loop.rows(5))


def test_a_compiled_module_trains_as_the_plain_one(loop):
    module, rows = nn.Linear(5, 3), loop.rows(5)
    plain, compiled = (loop.run(m, *rows) for m in (module, torch.compile(module, backend="eager")))
    loop.assert_same_weights(plain.fold_model(0), compiled.fold_model(0))


def test_a_module_with_its_own_training_step_may_serve_as_a_frozen_body(loop):
    model = nn.Sequential(Stepping().requires_grad_(False), nn.Linear(3, 3))
    assert torch.equal(loop.run(model, *loop.rows(5)).fold_model(0)[0].weight, model[0].weight)


class Swapping(optim.SGD):
    """Like a schedule-free optimiser, it trains other weights than it evaluates."""

    is_training = False

    def train(self, is_training=True):
        self.param_groups[0]["params"][0].data *= 1 if is_training == self.is_training else -1
        self.is_training = is_training

    def eval(self):
        self.train(False)


def test_an_optimiser_with_modes_is_switched(loop):
    module, (X, y) = nn.Linear(5, 3), loop.rows(5)
    result = loop.run(fw.Torch(module, optimizer=partial(Swapping, lr=0.1)), X, y)
    module.weight.data.neg_()
    expected = loop.train(fw.Torch(module, nn.CrossEntropyLoss(), SGD), X, y)[0]
    expected.weight.data.neg_()
    loop.assert_same_weights(result.fold_model(0), expected)


@pytest.mark.parametrize("scheduler", [None, partial(optim.lr_scheduler.StepLR, step_size=2)])
def test_a_step_that_was_replaced_on_the_optimiser_runs(loop, scheduler):
    def clipped(self):
        nn.utils.clip_grad_norm_(self.param_groups[0]["params"], 0.01)
        optim.SGD.step(self)

    def clipping(parameters):
        optimizer = SGD(parameters)
        optimizer.step = MethodType(clipped, optimizer)
        return optimizer

    model = fw.Torch(nn.Linear(5, 3), nn.CrossEntropyLoss(), clipping, scheduler, scheduler and "epoch")
    loop.assert_agrees(model, *loop.rows(5), "torch")


def test_a_class_that_needs_arguments_is_refused(loop):
    class Sized(Stepping):
        def __init__(self, n_outputs, hidden):
            super().__init__()

    with pytest.raises(fw.InputError, match=r"cannot be built.*'hidden'"):
        loop.run(Sized, *loop.rows(5))
