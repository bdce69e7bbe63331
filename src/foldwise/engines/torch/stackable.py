"""Whether fits can be stacked, and how many."""

import numpy as np
import torch
from torch import Tensor, nn, optim

from foldwise.engines.torch.feed import SHARE_FOR_DATA, Feed
from foldwise.engines.torch.learner import FEW_ROWS, Learner, few_rows
from foldwise.engines.torch.machine import free_bytes
from foldwise.engines.torch.references import reaches
from foldwise.engines.torch.stacking import Stack
from foldwise.engines.torch.transparency import find_hidden_state, find_hook, python_state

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


def count_stackable(learner: Learner) -> int:
    """How many fits like this one to train at once. The learner is of no use afterwards."""
    room, loss = free_bytes(learner.device) * (1 - SHARE_FOR_DATA), learner.objective.loss
    if not room or type(learner.optimizer) not in _ELEMENTWISE or learner.optimizer.state:
        return 1
    if learner.pace.watches or find_hook(learner) or find_hidden_state(learner.module):
        return 1
    if isinstance(loss, nn.Module) and (list(loss.parameters()) or find_hidden_state(loss)):
        return 1
    if reaches(loss, learner.module):
        return 1
    state, size = python_state(learner.module), _bytes_of_fit(learner)
    if size > MOST_BYTES or python_state(learner.module) != state:
        return 1
    feed = Feed([learner])
    try:
        stack = Stack(learner, [learner, learner], feed)
        stack.gradients([(feed.numbers(np.tile(few_rows(learner.job), (2, 1))), None)])
    except (RuntimeError, ValueError, NotImplementedError):  # vmap has no rule for LSTM, `.item()` and more.
        return 1
    return max(1, min(MOST_FITS, int(room / size)))


def _bytes_of_fit(learner: Learner) -> float:
    saved: list[int] = []

    def note(tensor: Tensor) -> Tensor:
        saved.append(tensor.nbytes if tensor.shape[:1] == (FEW_ROWS,) else 0)
        return tensor

    learner.set_training(True)
    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        learner.convention.call(learner.module, learner.convention.tensors(learner.features, learner.device))
    weights = sum(parameter.nbytes for parameter in learner.parameters)
    return COPIES_OF_WEIGHTS * weights + COPIES_OF_ACTIVATIONS * sum(saved) * learner.batch_size / FEW_ROWS
