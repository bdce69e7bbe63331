"""Any loss that is written in `keras.ops` as a network."""

import contextlib
import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import keras
import numpy as np

from foldwise.data.preprocessing.preparation import FitData
from foldwise.engines.keras import internals
from foldwise.engines.keras.losses import PAIRED_ROWS, Contract, loss_of, with_target_shape
from foldwise.engines.keras.translation.tracing import Tracer
from foldwise.engines.losses import TracedLoss, loss_network
from foldwise.engines.protocol import Untranslatable
from foldwise.engines.verification import contents
from foldwise.graph import functions as F
from foldwise.graph.builder import Builder, Symbol
from foldwise.graph.shapes import ShapeError
from foldwise.graph.totals import Total
from foldwise.graph.training import Loss

MANY_ROWS = 33


class LossTranslator:
    """Translates the losses of one model's fits. One that is like the last needs only one trace."""

    def __init__(self) -> None:
        self._last: tuple[Any, Contract, TracedLoss] | None = None

    def __call__(
        self, model: Any, loss: Loss, contract: Contract, data: FitData, batch_size: int
    ) -> tuple[Loss, Contract]:
        """The loss with its network, and the contract with its targets' shape. Or raise Untranslatable."""

        def traced(form: Contract, *rows: int, sizes: Sequence[int] = ()) -> TracedLoss:
            value = partial(
                _value,
                loss_of(model),
                loss.summed,
                form.shape,
                form.targets(data.target).shape[1:],
                data.weights is not None,
            )
            return loss_network(
                lambda sums: [value(n, sums, sizes if n == rows[0] else ()) for n in rows],
                data.weights is None,
            )

        def facts(form: Contract) -> Any:
            return contract, loss, batch_size, contents(traced(form, MANY_ROWS).network)

        last = None
        with contextlib.suppress(Untranslatable):  # It may take another form of targets.
            last = known if (known := self._last) and known[0] == facts(known[1]) else None
        if last is None:
            form = with_target_shape(contract, model, np.zeros((PAIRED_ROWS, 1), np.float32), data.target)
            found = traced(form, 2, 3, MANY_ROWS, sizes=(1, batch_size))
            self._last = last = facts(form), form, found
        network, is_summed, is_of_batch = last[2]
        options: dict[str, Any] = {
            "summed": is_summed,
            "batchwise": is_summed or is_of_batch,
            "takes_codes": contract.as_codes,
        }
        return replace(loss, network=network, output_kind=contract.output_kind, **options), last[1]


def _value(
    loss: Any,
    is_summed: bool,
    output_shape: tuple[int, ...],
    target_shape: tuple[int, ...],
    has_weights: bool,
    rows: int,
    sums_batches: bool,
    sizes: Sequence[int],
) -> Any:
    """The loss of a batch of so many rows. Its code must do the same on batches of the other `sizes`."""
    builder = Builder(rows, [(math.prod(output_shape),)], sums_batches)
    targets, outputs = builder.targets(target_shape), builder.inputs[0].reshape(rows, *output_shape)
    function, options, matches_ranks = internals.loss_function(loss)
    if matches_ranks and targets.ndim == 1 and outputs.shape[1:] == (1,):
        targets = targets[:, None]
    tracer = Tracer(builder, _no_weights, sizes)
    try:
        with tracer.obstacles:
            values = tracer.apply(function, targets, outputs, **options)
    except Untranslatable as obstacle:
        raise Untranslatable(*(f"in its loss, {reason}" for reason in obstacle.args)) from None
    except ShapeError as error:
        raise Untranslatable(f"in its loss, {str(error)[:-1].lower()}") from error
    except Exception as error:  # The user's code can raise anything, and Keras will then say it better.
        raise Untranslatable("its loss does more than keras.ops can trace") from error
    if not isinstance(values, Symbol | Total):
        raise Untranslatable("its loss does not give one tensor")
    if isinstance(values, Total) and has_weights:
        raise Untranslatable("its loss gives one number for a batch, and the rows have weights")
    if isinstance(values, Total) or not values.ndim:
        return values
    return F.reduce(values, "sum" if is_summed else "mean", range(values.ndim))


def _no_weights(variable: keras.Variable, value: None = None) -> Symbol:
    raise Untranslatable(f"it reads the variable {variable.path!r}")
