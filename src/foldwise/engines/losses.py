"""A framework's traced loss as a network."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from foldwise.engines.protocol import Untranslatable
from foldwise.engines.verification import contents
from foldwise.graph.builder import MixesRows, Symbol
from foldwise.graph.network import Network
from foldwise.graph.totals import Total


class TracedLoss(NamedTuple):
    """A network that gives each row's loss, and how those make a batch's."""

    network: Network
    is_summed: bool = False
    """Whether a batch's loss is their sum, and not their mean."""
    is_of_batch: bool = False
    """Whether each row is given the loss of its whole batch, as for a root of the mean."""


def loss_network(values: Callable[[bool], Sequence[Any]], may_mix_rows: bool) -> TracedLoss:
    """The loss as a network, or raise Untranslatable.

    `values(sums_batches)` gives the losses of batches of several sizes, on builders with that option. They
    show by agreeing that the network suits every size.
    """
    try:
        return _of_rows(values(False))
    except Untranslatable:
        if not may_mix_rows:
            raise
    scalars = values(True)
    if all(isinstance(x, Symbol) and not x.ndim for x in scalars):
        rows = [x.builder.broadcast(x, x.builder.inputs[0][:, 0])[0] for x in scalars]
        if network := _shared_network(rows):
            return TracedLoss(network, is_of_batch=True)
    raise Untranslatable("the loss depends on the size of the batch, other than by its means")


def _of_rows(totals: Sequence[Any]) -> TracedLoss:
    for is_mean in (True, False) if all(isinstance(total, Total) for total in totals) else ():
        if network := _shared_network([total.per_row(is_mean) for total in totals]):
            return TracedLoss(network, is_summed=not is_mean)
    raise Untranslatable("the loss of a batch is not the mean or sum of its rows' losses")


def _shared_network(outputs: Sequence[Symbol]) -> Network | None:
    try:
        first, *others = (x.builder.network(x) for x in outputs)
    except MixesRows:
        return None
    return first if all(contents(other) == contents(first) for other in others) else None
