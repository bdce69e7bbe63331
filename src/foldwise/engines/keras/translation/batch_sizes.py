"""Checking that the user's own code does the same on batches of other sizes.

A large batch of symbols is slow and a single row is ambiguous, so the code runs on bare shapes.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from keras import tree

from foldwise.engines.keras.translation import code
from foldwise.engines.keras.translation.trace import Trace
from foldwise.engines.verification import differ_only_in_rows
from foldwise.graph.builder import Symbol
from foldwise.graph.shapes import ShapeError

ROWS = 7
"""The size that the others are compared with. A constant is unlikely to be in proportion to it by chance."""

Calls = Sequence[tuple[Any, Any]]
"""Layers that were called, each with what it gave."""


def check_sizes(
    trace: Trace, function: Callable[..., Any], given: Any, calls: Calls, sizes: Sequence[int]
) -> None:
    """Raise ShapeError if a function, which made these `calls` in the trace, depends on the batch's size.

    `given` holds its arguments and keywords.
    """
    usual = _Recorder(trace, calls, ROWS).record(function, given)
    for size in sizes:
        try:
            other = _Recorder(trace, calls, size).record(function, given)
        except Exception:
            if size > 1:
                raise
            continue  # As after a `squeeze`. Keras then trains no other model, but fails.
        if not differ_only_in_rows(usual, other, size / ROWS):
            raise ShapeError("Its own code depends on the batch size.")


class _Recorder(Trace):
    """Lists the operations of one function on `rows` rows. Its symbols have only a shape and a label."""

    def __init__(self, traced: Trace, calls: Calls, rows: int) -> None:
        super().__init__(traced.builder, self._variable)
        self.stored = traced.stored
        self._traced, self._calls, self._rows = traced, iter(calls), rows
        self._labels: dict[Symbol, str] = {}
        self._record: list[Any] = []

    def record(self, function: Callable[..., Any], given: Any) -> list[Any]:
        self._note(code.run_copy(self, function, *tree.map_structure(self._resized, given)))
        return self._record

    def call(self, operation: Any, *args: Any, **kwargs: Any) -> Any:
        self._note([str(id(operation)), args, kwargs])
        return tree.map_structure(self._resized, next(y for layer, y in self._calls if layer is operation))

    def apply(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError  # Only readers apply functions, and none runs here.

    def call_node(self, node: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> list[Any]:
        options = {name: v for name, v in vars(node.operation).items() if name != "name" and name[0] != "_"}
        self._note([type(node.operation).__name__, options, args, kwargs])
        return [self._new(tensor.shape, tensor.dtype) for tensor in node.outputs]

    def _new(self, shape: Sequence[int], dtype: str, label: str = "") -> Symbol:
        x = self.typed(Symbol(self.builder, np.broadcast_to(np.int64(0), shape)), dtype)
        self._labels[x] = label or f"value {len(self._labels)}"
        return x

    def _variable(self, variable: Any) -> Symbol:
        return self._new(variable.shape, variable.dtype, str(id(variable)))

    def _resized(self, x: Any) -> Any:
        if not isinstance(x, Symbol):
            return x
        shape = [n * self._rows if axis == x.axis else n for axis, n in enumerate(x.names.shape)]
        y = self._new(shape, self._traced.dtype(x))
        self.masks |= {y: self._resized(self._traced.masks[x])} if x in self._traced.masks else {}
        return y

    def _note(self, values: Any) -> None:
        for value in map(self.symbol, tree.flatten(values)):
            if isinstance(value, slice):
                self._record += value.start, value.stop, value.step
            elif isinstance(value, Symbol):  # A constant may be repeated for each row.
                self._record += (
                    [self._labels[value]]
                    if value in self._labels
                    else np.unique(np.asarray(value.constants)).tolist()
                )
            elif value is None or isinstance(value, int | float | str):
                self._record.append(value)
