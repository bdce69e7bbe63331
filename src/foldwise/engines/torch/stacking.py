"""Training many fits at once, as one module whose weights have the fits as an extra first axis.

Nothing is padded. Where the fits' batches differ in size, those of each size go through together.
"""

import functools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.func import functional_call, vmap

from foldwise.engines.protocol import Settings, Trained, Watcher
from foldwise.engines.torch.calling import main_output
from foldwise.engines.torch.feed import Feed
from foldwise.engines.torch.fitting import Course, Tally, first_rows, score, tensors_of
from foldwise.engines.torch.learner import Learner
from foldwise.engines.torch.optimizing import fuse
from foldwise.engines.torch.replay import Replay

Portion = tuple[Tensor, Tensor | None]
"""Row numbers as (fits, rows), and which fits those are if not all."""


class Stack:
    """The leader's tensors become the stack, so its own optimiser and scheduler step every fit."""

    def __init__(self, leader: Learner, members: Sequence[Learner], feed: Feed) -> None:
        self.leader, self.feed, self.size = leader, feed, len(members)
        self._tensors, each = tensors_of(leader.module), [tensors_of(member.module) for member in members]
        for name, tensor in self._tensors.items():
            tensor.data = torch.stack([own[name].detach() for own in each])
        self._buffers = [name for name, _ in leader.module.named_buffers()]
        self._trained = [parameter for parameter in leader.parameters if parameter in leader.trainable]

    def state_of(self, place: int) -> dict[str, Tensor]:
        return {name: tensor.detach()[place] for name, tensor in self._tensors.items()}

    def forward(self, numbers: Tensor, fits: Tensor | None) -> tuple[Tensor, Tensor]:
        tensors = self._tensors if fits is None else {name: t[fits] for name, t in self._tensors.items()}
        batch = self.feed.batch(numbers)
        axes = 0, 0, 0, None if batch[2] is None else 0
        result = vmap(self._forward_one, axes, randomness="different")(tensors, *batch)
        if fits is not None:
            for name in self._buffers:
                self._tensors[name].data[fits] = tensors[name]
        return result

    def _forward_one(self, tensors: Any, inputs: Any, targets: Tensor, weights: Any) -> tuple[Tensor, Tensor]:
        def module(*arguments: Any, **options: Any) -> Any:
            return functional_call(self.leader.module, tensors, arguments, options)

        returned = self.leader.convention.call(module, inputs)
        return self.leader.objective(returned, targets, weights), main_output(returned, len(targets))

    def gradients(
        self, portions: Sequence[Portion]
    ) -> tuple[list[tuple[Tensor, Tensor]], list[Tensor | None]]:
        """Each portion's losses and outputs, and the gradients of all together."""
        results = [self.forward(*portion) for portion in portions]
        total = torch.cat([losses for losses, _ in results]).sum()
        slopes = torch.autograd.grad(total, self._trained, allow_unused=True)
        detached = [(losses.detach(), outputs.detach()) for losses, outputs in results]
        return detached, [None if slope is None else slope.contiguous() for slope in slopes]

    def step(self, gradients: Sequence[Tensor | None]) -> None:
        for parameter, gradient in zip(self._trained, gradients, strict=True):
            parameter.grad = gradient
        self.leader.optimizer.step()
        self.leader.pace.after_batch()

    def numbers(self, rows: Sequence[np.ndarray], places: Sequence[int]) -> Tensor:
        return self.feed.numbers(np.stack(rows) + self.feed.rows * np.array(places)[:, None])

    def by_length(self, rows: Sequence[np.ndarray]) -> Iterator[tuple[list[int], Tensor, Tensor]]:
        """For each set of fits with as many rows: their places, as a list and a tensor, and row numbers."""
        sets = defaultdict(list)
        for place, own in enumerate(rows):
            sets[len(own)].append(place)
        for places in sets.values():
            yield places, self.feed.numbers(np.array(places)), self.numbers([rows[p] for p in places], places)

    def score(self, rows: Sequence[np.ndarray]) -> dict[int, tuple[np.ndarray, Tensor]]:
        """Each fit's figures and outputs for its own rows."""
        scored: dict[int, tuple[np.ndarray, Tensor]] = {}
        for places, fits, numbers in self.by_length(rows):
            forward = functools.partial(self.forward, fits=fits)
            figures, outputs = score(self.leader, self.feed, forward, numbers)
            scored |= zip(places, zip(figures, outputs, strict=True), strict=True)
        return scored


def train_stack(
    leader: Learner, members: Sequence[Learner], settings: Settings, watcher: Watcher
) -> list[Trained]:
    """The members take equally many steps in an epoch. One that has stopped rides along, unheeded."""
    stack, fits = Stack(leader, members, Feed(members)), [member.job.fit for member in members]
    fuse(leader.optimizer)
    untrained = stack.score([first_rows(member) for member in members])
    courses = [Course(member, settings, watcher, untrained[i][0][0]) for i, member in enumerate(members)]
    replay = Replay(lambda numbers: stack.gradients([(numbers, None)]), leader.device)
    while not all(course.log.finished for course in courses):
        figures = _train_epoch(stack, replay, [course.next_order() for course in courses], watcher)
        test = stack.score([fit.test for fit in fits])
        stop = stack.score([fit.stop for fit in fits]) if settings.patience else None
        for place, course in enumerate(courses):
            if not course.log.finished:
                scores = {"": figures[place], "val_": test[place][0]} | (
                    {"stop_": stop[place][0]} if stop else {}
                )
                course.end_epoch(scores, test[place][1], functools.partial(stack.state_of, place))
        leader.pace.after_epoch({})
    return [course.finish() for course in courses]


def _train_epoch(
    stack: Stack, replay: Replay, orders: list[np.ndarray], watcher: Watcher
) -> dict[int, np.ndarray]:
    leader, tally = stack.leader, Tally(stack.leader, stack.feed)
    leader.set_training(True)
    shared = (leader.steps_per_epoch - 1) * leader.batch_size
    numbers = stack.numbers([order[:shared] for order in orders], range(stack.size))
    for first in range(0, shared, leader.batch_size):
        watcher.stop_if_halted()
        [(losses, outputs)], gradients = replay(numbers[:, first : first + leader.batch_size])
        tally.add(losses.clone(), outputs.clone())
        stack.step(gradients)

    sets = list(stack.by_length(orders))
    results, gradients = stack.gradients([(numbers[:, shared:], fits) for _, fits, numbers in sets])
    stack.step(gradients)
    figures: dict[int, np.ndarray] = {}
    for (places, fits, numbers), result in zip(sets, results, strict=True):
        own = tally.only(fits)
        own.add(*result)
        figures |= zip(places, own.figures(numbers), strict=True)
    return figures
