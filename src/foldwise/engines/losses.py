"""A framework's traced loss as a network."""

from collections.abc import Sequence
from typing import Any

from foldwise.engines.protocol import Untranslatable
from foldwise.engines.verification import contents
from foldwise.graph.builder import MixesRows
from foldwise.graph.network import Network
from foldwise.graph.totals import Total


def loss_network(totals: Sequence[Any]) -> tuple[Network, bool]:
    """A row's loss as a network, and whether a batch's is their sum and not their mean.

    `totals` are the loss of batches of several sizes, which show by agreeing which of the two it is.
    """
    for is_mean in (True, False) if all(isinstance(total, Total) for total in totals) else ():
        try:
            first, *others = (x.builder.network(x) for x in [total.per_row(is_mean) for total in totals])
        except MixesRows:
            break
        if all(contents(other) == contents(first) for other in others):
            return first, not is_mean
    raise Untranslatable("the loss of a batch is not the mean or sum of its rows' losses")
