"""Any loss that is written in `keras.ops` as a network."""

import math
from dataclasses import replace
from typing import Any

import keras
import numpy as np

from foldwise.data.target import Target
from foldwise.engines.keras import internals
from foldwise.engines.keras.losses import PAIRED_ROWS, Contract, loss_of, with_target_shape
from foldwise.engines.keras.translation.tracing import Tracer
from foldwise.engines.losses import loss_network
from foldwise.engines.protocol import Untranslatable
from foldwise.graph import functions as F
from foldwise.graph.builder import Builder, Symbol
from foldwise.graph.shapes import ShapeError
from foldwise.graph.totals import Total
from foldwise.graph.training import Loss


def traced_loss(
    model: Any, loss: Loss, contract: Contract, target: Target, has_weights: bool
) -> tuple[Loss, Contract]:
    """The loss with its network, and the contract with the shape of its targets. Or raise Untranslatable."""
    contract = with_target_shape(contract, model, np.zeros((PAIRED_ROWS, 1), np.float32), target)
    shape = contract.targets(target).shape[1:]
    values = [_values(loss_of(model), contract.shape, shape, rows) for rows in (2, 3, 33)]
    if not isinstance(values[0], Total):
        try:
            values = [F.reduce(x, "sum" if loss.summed else "mean", range(x.ndim)) for x in values]
        except ShapeError as error:
            raise Untranslatable("its loss is the same for every row") from error
    elif has_weights:
        raise Untranslatable("its loss gives one number for a batch, and the rows have weights")
    network, is_summed = loss_network(values)
    options: dict[str, Any] = {"summed": is_summed, "batchwise": is_summed, "takes_codes": contract.as_codes}
    return replace(loss, network=network, output_kind=contract.output_kind, **options), contract


def _values(loss: Any, output_shape: tuple[int, ...], target_shape: tuple[int, ...], rows: int) -> Any:
    """What the loss gives before Keras reduces it."""
    builder = Builder(rows, [(math.prod(output_shape),)])
    targets, outputs = builder.targets(target_shape), builder.inputs[0].reshape(rows, *output_shape)
    function, options, matches_ranks = internals.loss_function(loss)
    if matches_ranks and targets.ndim == 1 and outputs.shape[1:] == (1,):
        targets = targets[:, None]
    tracer = Tracer(builder, _no_weights)
    try:
        with tracer.obstacles:
            values = tracer.apply(function, targets, outputs, **options)
    except Untranslatable as obstacle:
        raise Untranslatable(*(f"in its loss, {reason}" for reason in obstacle.args)) from None
    except Exception as error:  # The user's code can raise anything, and Keras will then say it better.
        raise Untranslatable("its loss does more than keras.ops can trace") from error
    if not isinstance(values, Symbol | Total):
        raise Untranslatable("its loss does not give one tensor")
    return values


def _no_weights(variable: keras.Variable, value: None = None) -> Symbol:
    raise Untranslatable(f"it reads the variable {variable.path!r}")
