"""Running a Keras model on symbols, with the rules by which Keras hands on masks and `training`."""

from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
from keras import tree

from foldwise.engines.keras import internals
from foldwise.engines.keras.graph import (
    calls_of,
    graph_of,
    is_stock,
    keeps_training_argument,
    keywords_of,
    overridden,
    training_outlasts_call,
)
from foldwise.engines.keras.translation import code, operations
from foldwise.engines.keras.translation.batch_sizes import check_sizes
from foldwise.engines.keras.translation.layers import MOVES, READERS
from foldwise.engines.keras.translation.options import require_defaults, require_plain
from foldwise.engines.keras.translation.trace import Trace
from foldwise.engines.protocol import Untranslatable
from foldwise.graph.builder import Builder, Symbol
from foldwise.graph.shapes import ShapeError

_MAKE_MASKS = keras.layers.Embedding, keras.layers.Masking, keras.layers.Lambda


class Tracer(Trace):
    """Applies layers, operations and functions in `keras.ops` to a builder's symbols."""

    def __init__(
        self, builder: Builder, weight: Callable[..., Symbol], sizes: Sequence[int] = (), **mode: bool
    ) -> None:
        """The user's own code must do the same on batches of the other `sizes`."""
        super().__init__(builder, weight, **mode)
        self._sizes, self._calls = sizes, list[tuple[Any, Any]]()

    def apply(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        if isinstance(function, keras.Layer):
            return self.call(function, *args, **kwargs)
        self.may_vary, start = True, len(self._calls)
        outputs = code.run_copy(self, function, args, kwargs)
        if self._sizes and not self.obstacles.reasons:
            check_sizes(self, function, (args, kwargs), self._calls[start:], self._sizes)
        return outputs

    def call(self, operation: Any, *args: Any, **kwargs: Any) -> Any:
        is_layer = isinstance(operation, keras.Layer)
        try:
            if is_layer:
                outputs = self._call_layer(operation, *tree.map_structure(self.symbol, (args, kwargs)))
                self._calls.append((operation, outputs))
                return outputs
            return operations.apply(self, operation, args, kwargs)
        except Untranslatable:
            raise
        except Exception as error:  # The user's code can raise anything, and Keras will then say it better.
            what = f"layer {operation.name!r}" if is_layer else f"operation {type(operation).__name__}"
            if isinstance(error, ShapeError):
                detail = str(error)
                raise Untranslatable(f"in its {what}, {detail[:1].lower()}{detail[1:-1]}") from error
            raise Untranslatable(f"its {what} does more than keras.ops can trace") from error

    def call_node(self, node: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> list[Any]:
        with self.obstacles.noted():
            outputs = tree.flatten(self.call(node.operation, *args, **kwargs))
            if isinstance(node.operation, keras.Layer):
                return outputs
            return operations.typed_outputs(self, node, args, outputs)
        row = self.builder.inputs[0]
        shapes = [tensor.shape[1:] for tensor in node.outputs]
        if any(None in shape for shape in shapes):
            raise Untranslatable(*self.obstacles.reasons)
        return [row.like(np.full((1, *shape), row.names.flat[0])) for shape in shapes]

    def _call_layer(self, layer: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        require_plain(layer)
        signature, before = internals.call_signature(layer), self._training
        told = {"training": kwargs.pop("training")} if "training" in kwargs else {}
        given = signature.bind_partial(*args, **kwargs).arguments
        self._training = (given | told).get("training", before)
        self.may_vary |= bool((given | told).get("training"))
        if self.masks:
            kwargs |= self._mask_arguments(given, signature.parameters)
        first = next(iter(given.values()))
        masks = kwargs.get("mask")
        masks = tree.map_structure(self._mask_of, first) if masks is None else masks
        if "training" in signature.parameters and "training" not in given and type(layer) not in READERS:
            kwargs |= told if self._training is None else {"training": self._training}
        outputs = self._read_layer(layer, args, kwargs)
        if self._training is not before and not training_outlasts_call():
            self._training = before
        if layer.supports_masking and (self.masks or isinstance(layer, _MAKE_MASKS) or not is_stock(layer)):
            self._set_masks(layer, first, outputs, masks)
        return outputs

    def _mask_of(self, x: Any) -> Symbol | None:
        return self.masks.get(x) if isinstance(x, Symbol) else None

    def _mask_arguments(self, given: dict[str, Any], parameters: Any) -> dict[str, Any]:
        """The masks that Keras adds to a call: `mask` for a single tensor argument, or else one for each."""
        tensors = [name for name, v in given.items() if any(isinstance(x, Symbol) for x in tree.flatten(v))]
        names = {name: "mask" if len(tensors) == 1 else f"{name}_mask" for name in tensors}
        return {
            name: tree.map_structure(self._mask_of, given[tensor])
            for tensor, name in names.items()
            if name in parameters and given.get(name) is None
        }

    def _set_masks(self, layer: Any, inputs: Any, outputs: Any, masks: Any) -> None:
        flat = tree.flatten(outputs)
        if all(x in self.masks for x in flat):
            return
        if type(layer).compute_mask is not keras.Layer.compute_mask:
            is_own = isinstance(layer, keras.layers.Lambda) or not is_stock(layer)
            masks = (code.run_copy if is_own else code.run)(self, layer.compute_mask, (inputs, masks), {})
        for x, mask in zip(flat, tree.flatten(masks), strict=False):
            if mask is not None:
                self.masks.setdefault(x, self.symbol(mask))

    def _read_layer(self, layer: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if method := overridden(layer) or code.replaced_method(layer):
            raise Untranslatable(f"{layer.name!r} has its own {method}")
        if type(layer) in READERS:
            reader, options = READERS[type(layer)]
            require_defaults(layer, options, f"its layer {layer.name!r}")
            kwargs = {name: v for name, v in kwargs.items() if any(x is not None for x in tree.flatten(v))}
            outputs = reader(self, layer, *args, **kwargs)
            if reader in MOVES:
                (dtype, *others) = {self.dtype(x) for x in tree.flatten(args)}
                return self.typed(outputs, "float32" if others else dtype)
            return outputs
        is_functional = type(layer).call is internals.Functional.call
        if (graph := layer if is_functional else graph_of(layer)) is not None:
            return self._call_graph(graph, *args, **kwargs)
        if is_stock(layer) and not isinstance(layer, keras.layers.Lambda | keras.Sequential):
            raise Untranslatable(f"it has a {type(layer).__name__} layer")
        return self.apply(layer.call, *args, **kwargs)

    def _call_graph(self, graph: Any, inputs: Any, training: bool | None = None, mask: Any = None) -> Any:
        symbols = {}
        for tensor, x in zip(graph.inputs, _in_order(graph, inputs), strict=True):
            if tensor.sparse:
                raise Untranslatable("its input is sparse")
            symbols[id(tensor)] = self._as_input(tensor, x)
        for x, each in zip(symbols.values(), tree.flatten(mask), strict=False):
            self.masks |= {} if each is None else {x: each}
        for node in calls_of(graph):
            args, kwargs = node.arguments.fill_in(symbols)
            if "training" in kwargs and "training" not in keywords_of(node):
                del kwargs["training"]
            if self._training is not training and not keeps_training_argument():
                self._training = training
            symbols |= zip(map(id, node.outputs), self.call_node(node, args, kwargs), strict=True)
        outputs = [symbols[id(tensor)] for tensor in graph.outputs]
        structure = internals.output_structure(graph)
        is_single = len(outputs) == 1 and not isinstance(structure, dict)
        return outputs[0] if is_single else tree.pack_sequence_as(structure, outputs)

    def _as_input(self, tensor: Any, x: Symbol) -> Symbol:
        """Keras converts to an input's type, and adds or drops a last axis of one."""
        mask, x = self._mask_of(x), self.cast(x, tensor.dtype)
        if x.ndim != tensor.ndim:
            x = self.typed(x[..., None] if x.ndim < tensor.ndim else x.reshape(*x.shape[:-1]), tensor.dtype)
        if any(ours not in (None, size) for ours, size in zip(tensor.shape[1:], x.shape[1:], strict=True)):
            raise ShapeError(f"Rows of shape {x.shape[1:]} do not fit the input {tensor.name!r}.")
        self.masks |= {} if mask is None else {x: mask}
        return x


def _in_order(graph: Any, inputs: Any) -> list[Symbol]:
    """The symbols for a graph's inputs. A dict goes by the graph's own keys, or else by the inputs' names."""
    structure = internals.input_structure(graph)
    if not isinstance(inputs, dict):
        if isinstance(structure, dict) and list(structure) != sorted(structure):
            raise ShapeError("The inputs have keys, and X has none.")
        return tree.flatten(inputs)
    keys = {id(tensor): key for key, tensor in structure.items()} if isinstance(structure, dict) else {}
    wanted = [keys.get(id(tensor), tensor.name) for tensor in graph.inputs]
    if missing := [key for key in wanted if key not in inputs]:
        raise ShapeError(f"The input {missing[0]!r} is missing.")
    return [inputs[key] for key in wanted]
