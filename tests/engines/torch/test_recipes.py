"""Schedulers, hooks and optimisers train as their owner's own loop would, or are refused."""

import copy
from functools import partial

import numpy as np
import pytest
import torch
from torch import nn, optim
from torch.optim import lr_scheduler as schedulers
from torch.optim.optimizer import register_optimizer_step_pre_hook

import foldwise as fw

SGD = partial(optim.SGD, lr=0.1)
TOTAL = 24  # The steps of `loop.run`: 4 epochs of 6 batches.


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


def test_it_may_serve_as_a_frozen_body(loop):
    model = nn.Sequential(Stepping().requires_grad_(False), nn.Linear(3, 3))
    assert torch.equal(loop.run(model, *loop.rows(5)).fold_model(0)[0].weight, model[0].weight)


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
    ],
    "epoch": [
        lambda o: schedulers.OneCycleLR(o, 0.1, 4),
        lambda o: schedulers.LambdaLR(o, lambda epoch: 0.8**epoch),
        lambda o: schedulers.LambdaLR(o, lambda epoch: 1 + np.cos(np.pi * epoch / 4)),
        partial(schedulers.MultiStepLR, milestones=[2, TOTAL]),
        partial(schedulers.CosineAnnealingLR, T_max=200),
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
        lambda o: schedulers.LambdaLR(o, lambda step: min(1, step / 15)),
        lambda o, epochs, total_steps: schedulers.CosineAnnealingLR(o, epochs),
    ],
)
def test_an_unclear_unit_is_asked_for(loop, scheduler):
    with pytest.raises(fw.InputError, match="scheduler_step="):
        loop.run(fw.Torch(nn.Linear(5, 3), scheduler=scheduler), *loop.rows(5))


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
