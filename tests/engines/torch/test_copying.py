"""Hooks and closures act on each fit's copy as they would in their owner's loop, or are refused."""

import copy
from functools import partial

import numpy as np
import pytest
import torch
from torch import nn, optim
from torch.optim.optimizer import register_optimizer_step_pre_hook

import foldwise as fw

SGD = partial(optim.SGD, lr=0.1)
TOTAL = 24  # The steps of `loop.run`: 4 epochs of 6 batches.


class Clipper:
    def __init__(self, module):
        self.module = module

    def clip(self, *_):
        nn.utils.clip_grad_norm_(self.module.parameters(), 0.1)


def late_start(module, optimizer):
    steps = 0

    def count(*_):
        nonlocal steps
        steps += 1

    optimizer.register_step_post_hook(count)
    module.weight.register_hook(lambda gradient: gradient * (steps > 5))


def step_in_backward(module, _):
    own = {p: optim.SGD([p], 0.1, 0.9) for p in module.parameters()}
    module.weight.register_post_accumulate_grad_hook(lambda p: own[p].step())


def look_ahead(module, optimizer):
    slow = {}

    def pull(*_):
        module.weight.data = slow.setdefault("weight", module.weight.data).lerp(module.weight.data, 0.5)
        slow["weight"] = module.weight.data.clone()

    optimizer.register_step_post_hook(pull)


def shrink(weights, *_):
    weights[0].data.mul_(0.9)


HOOKS = [
    lambda m, o: o.register_step_pre_hook(lambda *_: Clipper(m).clip()),
    lambda m, o: o.register_step_pre_hook(Clipper(m).clip),
    lambda m, o: o.register_step_post_hook(partial(shrink, [m.weight])),
    lambda m, o: m.weight.register_hook(lambda gradient, weight=m.weight: gradient + weight.detach()),
    lambda m, o: m.register_forward_hook(lambda _, inputs, outputs: outputs / m.weight.norm()),
    late_start,
    look_ahead,
    step_in_backward,
]


def hooked(attach):
    torch.manual_seed(0)
    module = nn.Linear(5, 3)
    attach(module, optimizer := SGD(module.parameters()))
    return fw.Torch(module, optimizer=optimizer)


def trained_by_hand(model, X, y):
    for _ in range(10):
        model.optimizer.zero_grad()
        nn.functional.cross_entropy(model.module(torch.tensor(X)), torch.tensor(y)).backward()
        model.optimizer.step()
    return model.module


def assert_trains_as_by_hand(loop, model, **options):
    (X, y), before = loop.rows(5), copy.deepcopy(model.module)
    folds = [(np.arange(40), np.arange(40, 50)), (np.arange(40), np.arange(50, 60))]
    result = fw.cross_validate(model, X, y, cv=folds, epochs=10, batch_size=40, device="cpu", **options)
    loop.assert_same_weights(model.module, before)
    expected = trained_by_hand(model, X[:40], y[:40])
    for fit in 0, 1:
        loop.assert_same_weights(result.fold_model(fit), expected)


@pytest.mark.parametrize("attach", HOOKS)
def test_hooks_act_on_each_fits_own_copy(loop, attach):
    assert_trains_as_by_hand(loop, hooked(attach), n_jobs=1)


def test_hooks_reach_other_processes(loop):
    def attach(module, optimizer):
        optimizer.register_step_pre_hook(lambda *_: module.bias.grad.zero_() is None or None)
        module.weight.register_hook(lambda gradient: gradient + module.weight.detach())

    assert_trains_as_by_hand(loop, hooked(attach), n_jobs=2)


def test_a_hook_can_log_to_its_owner(loop):
    steps = []
    loop.run(hooked(lambda m, o: o.register_step_post_hook(lambda *_: steps.append(1))), *loop.rows(5))
    assert len(steps) == TOTAL


def test_a_hook_can_hand_activations_to_the_loss(loop):
    module, seen = nn.Sequential(nn.Linear(5, 4), nn.Linear(4, 3)), []
    module[0].register_forward_hook(lambda _, inputs, outputs: seen.append(outputs))

    def loss(outputs, y):
        return nn.functional.cross_entropy(outputs, y) + seen.pop().square().mean()

    loop.assert_agrees(fw.Torch(module, loss, SGD), *loop.rows(5), "torch")


def test_global_hooks(loop):
    model = hooked(lambda *_: None)
    with register_optimizer_step_pre_hook(lambda o, *_: shrink(o.param_groups[0]["params"])):
        assert_trains_as_by_hand(loop, model, n_jobs=2)
    with (
        register_optimizer_step_pre_hook(Clipper(model.module).clip),
        pytest.raises(fw.InputError, match="global hook"),
    ):
        loop.run(model, *loop.rows(5))


def test_a_hook_on_a_view_of_a_weight_is_refused(loop):
    model = hooked(lambda m, o: o.register_step_post_hook(lambda *_, data=m.weight.data: shrink([data])))
    with pytest.raises(fw.InputError, match="view of a weight"):
        loop.run(model, *loop.rows(5))


def test_marks_on_parameters_reach_the_optimisers_function(loop):
    module = nn.Linear(5, 3)
    module.bias.rate = 0.0

    def optimizer(parameters):
        return optim.SGD([{"params": [p], "lr": getattr(p, "rate", 0.1)} for p in parameters])

    trained = loop.run(fw.Torch(module, optimizer=optimizer), *loop.rows(5)).fold_model(0)
    assert torch.equal(trained.bias, module.bias) and not torch.equal(trained.weight, module.weight)
