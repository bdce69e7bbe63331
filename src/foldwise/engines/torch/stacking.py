"""Training many fits at once, as one module whose weights have the fits as an extra first axis.

Nothing is padded. Where the fits' batches differ in size, those of each size go through together.
"""

import functools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn, optim
from torch.func import functional_call, vmap

from foldwise.engines.protocol import Settings, Trained, Watcher
from foldwise.engines.torch.batches import SHARE_FOR_DATA, DeviceRows
from foldwise.engines.torch.calls import main_output
from foldwise.engines.torch.cuda_graph import GraphedStep
from foldwise.engines.torch.environment import free_bytes
from foldwise.engines.torch.hidden_state import find_hidden_state, find_hook, python_state
from foldwise.engines.torch.history import BatchTotals, FitState, score, untrained_loss_rows
from foldwise.engines.torch.model import FEW_ROWS, Learner, tensors_of
from foldwise.engines.torch.optimizers import fuse
from foldwise.engines.torch.references import reaches

MOST_FITS = 64
MOST_BYTES = 200e6
"""A fit that needs more keeps a GPU busy by itself."""
COPIES_OF_WEIGHTS = 8
"""The fit's own, the stack's, the best so far, gradients, two slots, and a step's temporaries."""
COPIES_OF_ACTIVATIONS = 4

# These treat each weight by itself, so that one of them can step a whole stack.
_ELEMENTWISE = (
    *(optim.SGD, optim.Adam, optim.AdamW, optim.RMSprop),
    *(optim.Adamax, optim.NAdam, optim.RAdam, optim.Adadelta),
)

Group = tuple[Tensor, Tensor | None]
"""Row numbers as (fits, rows), and which fits those are if not all."""


def count_stackable(learner: Learner) -> int:
    """How many fits like this one to train at once. The learner is of no use afterwards."""
    room, loss = free_bytes(learner.device) * (1 - SHARE_FOR_DATA), learner.objective.loss
    if not room or type(learner.optimizer) not in _ELEMENTWISE or learner.optimizer.state:
        return 1
    if learner.schedule.monitor or find_hook(learner) or find_hidden_state(learner.module):
        return 1
    if isinstance(loss, nn.Module) and (list(loss.parameters()) or find_hidden_state(loss)):
        return 1
    if reaches(loss, learner.module):
        return 1
    state, size = python_state(learner.module), _bytes_of_fit(learner)
    if size > MOST_BYTES or python_state(learner.module) != state:
        return 1
    data = DeviceRows([learner])
    try:
        stack = Stack(learner, [learner, learner], data)
        stack.gradients([(data.numbers(np.tile(learner.few_rows, (2, 1))), None)])
    except (RuntimeError, ValueError, NotImplementedError):  # vmap has no rule for LSTM, `.item()` and more.
        return 1
    return max(1, min(MOST_FITS, int(room / size)))


def _bytes_of_fit(learner: Learner) -> float:
    """An estimate of the memory that one member of a stack needs."""
    saved: list[int] = []

    def note(tensor: Tensor) -> Tensor:
        saved.append(tensor.nbytes if tensor.shape[:1] == (FEW_ROWS,) else 0)
        return tensor

    learner.set_training(True)
    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        learner.run()
    weights = sum(parameter.nbytes for parameter in learner.parameters)
    return COPIES_OF_WEIGHTS * weights + COPIES_OF_ACTIVATIONS * sum(saved) * learner.batch_size / FEW_ROWS


def train_stack(
    leader: Learner, members: Sequence[Learner], settings: Settings, watcher: Watcher
) -> list[Trained]:
    """Train members that take equally many steps in an epoch. Steps after one has stopped are discarded."""
    stack, fits = Stack(leader, members, DeviceRows(members)), [member.job.fit for member in members]
    fuse(leader.optimizer)
    untrained = stack.score([untrained_loss_rows(member) for member in members])
    states = [FitState(member, settings, watcher, untrained[i][0][0]) for i, member in enumerate(members)]
    graphed = GraphedStep(lambda numbers: stack.gradients([(numbers, None)]), leader.device)
    while not all(state.log.finished for state in states):
        figures = _train_epoch(stack, graphed, [state.next_order() for state in states], watcher)
        test = stack.score([fit.test for fit in fits])
        stop = stack.score([fit.stop for fit in fits]) if settings.patience else None
        for place, state in enumerate(states):
            if not state.log.finished:
                scores = {"": figures[place], "val_": test[place][0]} | (
                    {"stop_": stop[place][0]} if stop else {}
                )
                state.end_epoch(scores, test[place][1], functools.partial(stack.state_of, place))
        leader.schedule.after_epoch({})
    return [state.finish() for state in states]


class Stack:
    """The stacked weights of several fits, its members.

    They replace the tensors of one more learner, the leader, so its optimiser and scheduler step them all.
    """

    def __init__(self, leader: Learner, members: Sequence[Learner], data: DeviceRows) -> None:
        self.leader, self.data, self.size = leader, data, len(members)
        self._tensors, each = tensors_of(leader.module), [tensors_of(member.module) for member in members]
        for name, tensor in self._tensors.items():
            tensor.data = torch.stack([own[name].detach() for own in each])
        self._buffers = [name for name, _ in leader.module.named_buffers()]
        self._trained = [parameter for parameter in leader.parameters if parameter in leader.trainable]

    def state_of(self, place: int) -> dict[str, Tensor]:
        """One member's parameters and buffers."""
        return {name: tensor.detach()[place] for name, tensor in self._tensors.items()}

    def forward(self, numbers: Tensor, fits: Tensor | None) -> tuple[Tensor, Tensor]:
        """The loss and outputs of each of these fits, or of all, on its own rows."""
        tensors = self._tensors if fits is None else {name: t[fits] for name, t in self._tensors.items()}
        batch = self.data.batch(numbers)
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

    def gradients(self, groups: Sequence[Group]) -> tuple[list[tuple[Tensor, Tensor]], list[Tensor | None]]:
        """Each group's losses and outputs, and the gradients of all together."""
        results = [self.forward(*group) for group in groups]
        total = torch.cat([losses for losses, _ in results]).sum()
        gradients = torch.autograd.grad(total, self._trained, allow_unused=True)
        detached = [(losses.detach(), outputs.detach()) for losses, outputs in results]
        return detached, [None if gradient is None else gradient.contiguous() for gradient in gradients]

    def step(self, gradients: Sequence[Tensor | None]) -> None:
        """Step the optimiser and the scheduler with these gradients."""
        clipped = iter(self.leader.clipping.of_stack([each for each in gradients if each is not None]))
        for parameter, gradient in zip(self._trained, gradients, strict=True):
            parameter.grad = None if gradient is None else next(clipped)
        self.leader.optimizer.step()
        self.leader.schedule.after_batch()

    def numbers(self, rows: Sequence[np.ndarray], places: Sequence[int]) -> Tensor:
        """The row numbers, as (fits, rows), for each of these members' rows."""
        return self.data.numbers(np.stack(rows) + self.data.rows * np.array(places)[:, None])

    def by_length(self, rows: Sequence[np.ndarray]) -> Iterator[tuple[list[int], Tensor, Tensor]]:
        """For each set of fits with as many rows: their places, as a list and a tensor, and row numbers."""
        sets = defaultdict(list)
        for place, own in enumerate(rows):
            sets[len(own)].append(place)
        for places in sets.values():
            yield places, self.data.numbers(np.array(places)), self.numbers([rows[p] for p in places], places)

    def score(self, rows: Sequence[np.ndarray]) -> dict[int, tuple[np.ndarray, Tensor]]:
        """Each fit's figures and outputs for its own rows."""
        scored: dict[int, tuple[np.ndarray, Tensor]] = {}
        for places, fits, numbers in self.by_length(rows):
            forward = functools.partial(self.forward, fits=fits)
            figures, outputs = score(self.leader, self.data, forward, numbers)
            scored |= zip(places, zip(figures, outputs, strict=True), strict=True)
        return scored


def _train_epoch(
    stack: Stack, graphed: GraphedStep, orders: list[np.ndarray], watcher: Watcher
) -> dict[int, np.ndarray]:
    """Train on each member's rows in its order, and return its training figures."""
    leader, totals = stack.leader, BatchTotals(stack.leader, stack.data)
    leader.set_training(True)
    shared = (leader.steps_per_epoch - 1) * leader.batch_size
    numbers = stack.numbers([order[:shared] for order in orders], range(stack.size))
    for first in range(0, shared, leader.batch_size):
        watcher.stop_if_halted()
        [(losses, outputs)], gradients = graphed(numbers[:, first : first + leader.batch_size])
        totals.add(losses.clone(), outputs.clone())
        stack.step(gradients)

    sets = list(stack.by_length(orders))
    results, gradients = stack.gradients([(numbers[:, shared:], fits) for _, fits, numbers in sets])
    stack.step(gradients)
    figures: dict[int, np.ndarray] = {}
    for (places, fits, numbers), result in zip(sets, results, strict=True):
        own = totals.only(fits)
        own.add(*result)
        figures |= zip(places, own.figures(numbers), strict=True)
    return figures
