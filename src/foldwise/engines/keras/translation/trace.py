"""What is known of a Keras model's tensors while it runs on symbols."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np

from foldwise.engines.protocol import Obstacles
from foldwise.graph import functions as F
from foldwise.graph.builder import Builder, Symbol
from foldwise.graph.shapes import ShapeError
from foldwise.graph.totals import Total

DTYPES = "float32", "int32", "int64", "bool"


class Trace(ABC):
    """The symbols' masks and types, and the mode. The readers of layers and operations work on this.

    `weight(variable, value=None)` gives a variable's symbol. `training` is what the model is told. Without
    `is_training`, Dropout and BatchNormalization are read as they predict, whatever they are told.
    """

    def __init__(
        self, builder: Builder, weight: Callable[..., Symbol], training: bool = True, is_training: bool = True
    ) -> None:
        self.builder, self.weight, self.obstacles = builder, weight, Obstacles()
        self.masks: dict[Symbol, Symbol] = {}
        self.dtypes: dict[Symbol, str] = {}
        """Of the symbols that are not float32 to Keras."""
        self.logits: list[tuple[str, Symbol, Symbol]] = []
        """Each softmax over the last axis and each sigmoid, with what it took and what it gave."""
        self.trained_layers: list[str] = []
        """The names of the layers that were told to drop values or to learn statistics."""
        self.may_vary = False
        """Whether another mode, batch size or call might give another network."""
        self.uses_integers = False
        """Whether an operation has taken whole numbers."""
        self.stored: set[tuple[int, str]] = set()
        """The attributes in which the user's code has stored tensors, after the ids of their layers."""
        self.may_be_negative: Callable[[Symbol], bool] = lambda x: True
        self._training: bool | None = training
        self._is_training = is_training

    def trains(self, layer: Any) -> bool:
        """Whether to read this layer, which is being called, as it trains."""
        self.trained_layers += [layer.name] if self._training else []
        return bool(self._training) and self._is_training

    def symbol(self, value: Any) -> Any:
        """A variable, tensor or array as a symbol, or without axes as a number. All else stays as it is."""
        if isinstance(value, keras.Variable):
            return self.weight(value)
        if isinstance(value, Symbol) or not hasattr(value, "__array__"):
            return value
        array = np.asarray(keras.ops.convert_to_numpy(value) if keras.ops.is_tensor(value) else value)
        return self.typed(self.builder.constant(array), array.dtype.name) if array.ndim else array.item()

    def dtype(self, x: Any) -> str:
        return self.dtypes.get(x, "float32")

    def typed(self, x: Symbol, dtype: str) -> Symbol:
        """A new symbol for the same elements, with this type and no mask."""
        if isinstance(x, Total):
            return x
        x = x.like(x.names)
        if dtype not in ("float32", "float64"):
            self.dtypes[x] = dtype
        return x

    def cast(self, x: Symbol, dtype: str) -> Symbol:
        """The symbol in another type. Whole numbers and truth values travel as floats."""
        given = self.dtype(x)
        if dtype == given:
            return x
        if dtype not in DTYPES:
            raise ShapeError(f"It converts {given} to {dtype}.")
        if dtype == "bool":
            x = F.compare("!=", x, 0)
        elif dtype != "float32" and given == "float32":
            x = F.unary(x, "truncate")
        return self.typed(x, dtype)

    def noted(self, function: str, x: Symbol, y: Symbol) -> Symbol:
        """Return `y`, after noting that it came from `x` if the loss could take this function over."""
        self.logits += [(function, x, y)] if function in ("softmax", "sigmoid") else []
        return y

    @abstractmethod
    def apply(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """What a layer, or any function that is written in `keras.ops`, gives for these symbols."""

    @abstractmethod
    def call(self, operation: Any, *args: Any, **kwargs: Any) -> Any:
        """What a layer, model or operation gives. Raises Untranslatable, or adds to `obstacles`."""

    @abstractmethod
    def call_node(self, node: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> list[Any]:
        """The outputs of one call in a graph. After an obstacle they only have the right shapes."""
