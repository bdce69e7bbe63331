"""Exact copies of Keras objects, custom ones included.

Keras copies a model by saving and loading it, which needs every custom class to be registered and to have
a complete `get_config`. This copies the objects' attributes instead, and so knows some of Keras's insides.
"""

import copyreg
import io
import pickle
import types
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import cloudpickle
import keras
import numpy as np

from foldwise.engines.closures import enclosed, globals_used, reached_from, rebound
from foldwise.engines.keras import internals
from foldwise.errors import InputError

# Wrappers that are bound to the original, and leftovers of running it.
_LEFT_OUT = {"build", "quantize", "history", "_jax_state", "_eval_epoch_iterator", "_distribution_strategy"}
_EMPTIED: dict[str, Any] = {
    **dict.fromkeys(("_outbound_nodes", "_losses", "_losses_override"), list),
    **dict.fromkeys(("train_function", "test_function", "predict_function"), type(None)),
    **dict.fromkeys(("_distribute_strategy", "_initial_epoch"), type(None)),
    "_loss_ids": set,
}
_PLAIN = {str, int, float, bool, bytes, type(None), list, dict, tuple, set}
_TENSORFLOW_WRAPPERS = {"ListWrapper": list, "_DictWrapper": dict, "_TupleWrapper": tuple}


Values = list[np.ndarray]
"""What each variable of a `Template` holds."""


@dataclass(frozen=True, eq=False)
class Replica:
    """A copy that can be trained without changing the original, with its variables in a fixed order."""

    model: Any
    variables: list[Any]

    def values(self) -> Values:
        return [value_of(variable) for variable in self.variables]

    def places(self, variables: Sequence[Any]) -> list[int]:
        """Where each of these variables is among the values."""
        place_of = {id(variable): place for place, variable in enumerate(self.variables)}
        return [place_of[id(variable)] for variable in variables]

    def assign(self, values: Values) -> None:
        for variable, value in zip(self.variables, values, strict=True):
            variable.assign(value)


@dataclass(frozen=True, eq=False)
class Template:
    """A model without the values of its variables, and with its optimiser as it was before any step."""

    structure: bytes
    shared: tuple[Any, ...]
    """Classes, functions and constants, which copies refer to as they are."""
    seeds: tuple[tuple[int, int | None], ...]
    """The place of each random generator among the variables, and its seed if the user gave one."""

    def instantiate(self, values: Values) -> Replica:
        """A new copy whose variables hold these values."""
        reader = _Reader(self)
        root = reader.read()
        variables = list(filter(_is_variable, reader.linked))
        for variable, value in zip(variables, values, strict=True):
            # A copy, because torch would train the array itself.
            variable._initialize(variable._convert_to_tensor(np.array(value), variable.dtype))
        _restore_links(reader.linked)
        return Replica(root, variables)

    def reseeded(self, values: Values, seed: int) -> Values:
        """The values with each random layer, such as Dropout, at the start of a stream from this seed."""
        values, rng = list(values), np.random.default_rng(seed)
        for place, own_seed in self.seeds:
            start = rng.integers(1 << 30) if own_seed is None else own_seed
            values[place] = np.array([start, 0]).astype(values[place].dtype)
        return values

    def matches(self, other: "Template") -> bool:
        """True only if both compute the same from the same values."""
        return self is other or (
            self.structure == other.structure and all(map(_same, self.shared, other.shared))
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpack, (keras.backend.backend(), self.structure, cloudpickle.dumps(self.shared), self.seeds)


def make_template(root: Any, detached: Sequence[Any] = ()) -> tuple[Template, Values]:
    """A template of a model or a container of Keras objects, and its present values.

    The `detached` layers forget where they were called.
    """
    writer = _written(root, detached, file := io.BytesIO())
    _refuse_ties_to_original(writer)

    variables = list(filter(_is_variable, writer.linked))
    place = {id(variable): index for index, variable in enumerate(variables)}
    values = [value_of(variable) for variable in variables]
    for optimizer in writer.linked:
        if isinstance(optimizer, keras.Optimizer):
            steps = place[id(optimizer._iterations)]
            values[steps] = np.zeros_like(values[steps])
    seeds = tuple((place[id(generator.state)], generator._initial_seed) for generator in writer.generators)
    return Template(file.getvalue(), tuple(writer.shared), seeds), values


def copy_of(root: Any, detached: Sequence[Any] = ()) -> Any:
    """An exact copy, but for its optimiser, which has taken no step."""
    template, values = make_template(root, detached)
    return template.instantiate(values).model


def skeleton_of(root: Any) -> tuple[Any, list[tuple[Any, Any]], list[Any]]:
    """A copy whose variables hold no values, its Keras objects after their originals, and what is shared."""
    writer = _written(root, None, file := io.BytesIO())
    _refuse_ties_to_original(writer)
    reader = _Reader(Template(file.getvalue(), tuple(writer.shared), ()))
    return reader.read(), list(zip(writer.linked, reader.linked, strict=True)), writer.shared


def value_of(variable: Any) -> np.ndarray:
    """A snapshot of a variable. JAX's arrays never change, so theirs costs no memory."""
    return np.asarray(variable.value) if keras.backend.backend() == "jax" else np.array(variable.numpy())


def part_reached(things: Sequence[Any], model: Any) -> Any | None:
    """A layer, variable or optimiser of the model that these objects hold, or that their code names."""
    writer = _Writer(io.BytesIO())
    writer.dump(things)
    parts = set(map(id, _written(model, (), io.BytesIO()).linked))
    reached = (*writer.linked, *reached_from(writer.shared))
    stateful = (keras.Layer, keras.Optimizer, keras.Variable)
    return next((part for part in reached if id(part) in parts and isinstance(part, stateful)), None)


def _written(root: Any, detached: Sequence[Any] | None, file: io.BytesIO) -> "_Writer":
    """With None, all layers are detached."""
    writer = _Writer(file)
    writer.dump(root)
    cut_off = set(map(id, detached or ()))
    layers = [part for part in keras.tree.flatten(root) if isinstance(part, keras.Layer)]
    weights = [weight for layer in layers for weight in layer.weights]
    for part in writer.linked:  # It grows on the way. Recursion would overflow on a deep network.
        attributes = _attributes_of(part, weights)
        is_cut_off = isinstance(part, keras.Operation) if detached is None else id(part) in cut_off
        writer.dump((part, attributes | {"_inbound_nodes": []} if is_cut_off else attributes))
    writer.dump(None)
    return writer


def _refuse_ties_to_original(writer: "_Writer") -> None:
    """Refuse code that the copies share, if it would go on reading the original's weights."""
    copied = set(map(id, writer.linked))
    for value in reached_from(writer.shared):
        if id(value) in copied and any(w.trainable for w in getattr(value, "weights", ())):
            raise InputError(
                f"A method or helper function reaches {value.name!r} through a variable outside the model, "
                "so it would not see the copy that a fit trains. Keep it in an attribute of the object that "
                "uses it or, for a penalty on the weights, give the layers a kernel_regularizer."
            )


def _attributes_of(part: Any, weights: list[Any]) -> dict[str, Any]:
    """The attributes that a copy of a linked object gets."""
    if isinstance(part, keras.layers.TorchModuleWrapper):
        raise InputError(
            f"The layer {part.name!r} wraps a torch module, whose state Keras does not track in full. "
            "Pass the whole model as a torch module, or write that part with Keras layers."
        )
    # TensorFlow rebuilds its checkpoint bookkeeping, which starts with _self_, when it is needed.
    attributes = {
        name: _EMPTIED[name]() if name in _EMPTIED else value
        for name, value in vars(part).items()
        if name not in _LEFT_OUT and not name.startswith("_self_")
    }
    if isinstance(part, keras.Variable):
        attributes["_value"] = attributes["_initializer"] = None
    elif isinstance(part, internals.Tracker):
        del attributes["stored_ids"]
    elif isinstance(part, keras.Optimizer):
        attributes |= _before_first_step(part, weights)
    if isinstance(part, keras.Function):
        del attributes["_nodes"]
    if "_modules" in attributes:
        attributes["_modules"] = {k: v for k, v in part._modules.items() if k != "_torch_params"}
    return attributes


def _before_first_step(optimizer: Any, weights: list[Any]) -> dict[str, Any]:
    """The changes that take away an optimiser's slots, which it makes anew when it is built."""
    changes: dict[str, Any] = {}
    if optimizer.built:
        for name, value in vars(optimizer).items():
            if isinstance(value, list) and any(map(_is_variable, value)):
                changes[name] = []
        changes["_variables"] = list(filter(_is_variable, (optimizer._iterations, optimizer._learning_rate)))
        changes |= {"built": False, "_trainable_variables_indices": {}, "_weight_decay_by_var_key": {}}
    excluded = [weight for weight in weights if internals.is_excluded_from_decay(optimizer, weight)]
    if hasattr(optimizer, "_exclude_from_weight_decay_cache"):  # Keras 3.13 keeps one, by address.
        changes["_exclude_from_weight_decay_cache"] = {}
    return changes | {"_tracker": None, "_exclude_from_weight_decay": excluded}


def _restore_links(parts: list[Any]) -> None:
    """Rebuild the records that Keras keeps by objects' addresses, which are new in a copy."""
    for part in parts:
        attributes = vars(part)
        if isinstance(part, internals.Tracker):
            part.stored_ids = {name: set(map(id, store)) for name, (_, store) in part.config.items()}
        elif isinstance(part, keras.Function):
            nodes = [node for level in part._nodes_by_depth.values() for node in level]
            places = ((node.operation, node.operation._inbound_nodes.index(node)) for node in nodes)
            attributes["_nodes"] = {internals.make_node_key(*place) for place in places}
            for tensor in part._inputs:  # Keras 3.13 makes no model from an input that leads nowhere.
                users = [node for node in nodes if any(used is tensor for used in node.input_tensors)]
                tensor._keras_history.operation._outbound_nodes.extend(users)
        elif isinstance(part, keras.Optimizer):
            attributes["_tracker"] = internals.Tracker({"variables": (_is_variable, part._variables)})
            part._tracker.stored_ids["variables"].update(map(id, part._variables))
            attributes["_exclude_from_weight_decay"] = {*map(part._var_key, part._exclude_from_weight_decay)}
            if keras.backend.backend() == "tensorflow":
                import tensorflow as tf

                attributes["_distribution_strategy"] = tf.distribute.get_strategy()
    if keras.backend.backend() == "torch":
        for part in parts:
            if isinstance(part, keras.Layer) and part.built:
                part._track_variables()


def _is_variable(value: Any) -> bool:
    return isinstance(value, keras.Variable)


class _Writer(pickle.Pickler):
    """Pickles references to linked and shared objects, and lists those objects as it meets them."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self.linked: list[Any] = []
        self.shared: list[Any] = []
        self.generators: list[Any] = []
        self._names: dict[int, tuple[Any, ...]] = {}

    def persistent_id(self, value: Any) -> Any:
        if type(value) in _PLAIN:
            return None
        if id(value) not in self._names:
            if _is_linked(value):
                self._names[id(value)] = (len(self.linked), self._share(type(value)))
                self.linked.append(value)
            elif _is_shared(value):
                self._share(value)
        return self._names.get(id(value))

    def _share(self, value: Any) -> int:
        if id(value) not in self._names:
            self._names[id(value)] = (None, len(self.shared))
            self.shared.append(value)
        return self._names[id(value)][1]

    def reducer_override(self, value: Any) -> Any:
        if plain := _TENSORFLOW_WRAPPERS.get(type(value).__name__):
            return plain, (plain(value),)
        if isinstance(value, keras.random.SeedGenerator):
            self.generators.append(value)
        elif type(value).__name__ == "DynamicBackend":  # Preprocessing layers hold one. It does not unpickle.
            return type(value), (value._backend,)
        elif isinstance(value, internals.TrackedList):
            return internals.TrackedList, (), vars(value), iter(value)
        elif isinstance(value, internals.TrackedDict):
            return internals.TrackedDict, (), vars(value), None, iter(value.items())
        elif isinstance(value, types.MethodType):
            return types.MethodType, (value.__func__, value.__self__)
        elif isinstance(value, types.FunctionType):
            self._share(prototype := rebound(value, dict.fromkeys(_keras_objects(value))))
            return rebound, (prototype, _keras_objects(value))
        return NotImplemented


class _Reader(pickle.Unpickler):
    """Makes an empty object for each linked one, and hands out the shared ones as they are."""

    def __init__(self, template: Template) -> None:
        super().__init__(io.BytesIO(template.structure))
        self.linked: list[Any] = []
        self._shared = template.shared

    def read(self) -> Any:
        """The root, with the attributes of all linked objects filled in."""
        root = self.load()
        while (state := self.load()) is not None:
            owner, attributes = state
            vars(owner).update(attributes)
        return root

    def persistent_load(self, name: tuple[int | None, int]) -> Any:
        index, shared = name[0], self._shared[name[1]]
        if index is None:
            return shared
        if index == len(self.linked):
            # A layer's own __new__ wraps its build method, which a layer that is not yet built needs.
            self.linked.append((keras.Layer if issubclass(shared, keras.Layer) else object).__new__(shared))
        return self.linked[index]


def _is_linked(value: Any) -> bool:
    """Whether it is one of the objects that refer to each other, and are copied attribute by attribute."""
    public = keras.Operation, keras.Variable, keras.KerasTensor
    return isinstance(value, (*public, internals.KerasSaveable, internals.Node, internals.Tracker))


def _is_shared(value: Any) -> bool:
    if type(value).__name__ in _TENSORFLOW_WRAPPERS:
        return False
    if isinstance(value, types.FunctionType):
        return not _keras_objects(value)
    if isinstance(value, type | types.ModuleType) or _is_stock_initializer(value):
        return True
    if type(value).__module__.partition(".")[0] in ("jax", "jaxlib", "tensorflow"):
        return True
    try:
        if type(value) not in copyreg.dispatch_table:
            value.__reduce_ex__(pickle.HIGHEST_PROTOCOL)
    except TypeError:  # A lock, an open file or the like.
        return True
    return False


def _is_stock_initializer(value: Any) -> bool:
    return isinstance(value, keras.Initializer) and type(value).__module__.startswith("keras.")


def _keras_objects(function: types.FunctionType) -> dict[int | str, Any]:
    """The layers and variables that a function takes from outside. In a copy it must take their copies."""
    return {
        place: value
        for place, value in (enclosed(function) | globals_used(function)).items()
        if _is_linked(value) or (isinstance(value, list) and value and _is_linked(value[0]))
    }


def _same(one: Any, other: Any) -> bool:
    if one is other:
        return True
    if type(one) is not type(other):
        return False
    if isinstance(one, types.FunctionType):
        ours, theirs = ((f.__defaults__, f.__kwdefaults__, *enclosed(f).values()) for f in (one, other))
        return one.__code__ is other.__code__ and all(
            a is b or (type(a) in (int, float, str) and type(a) is type(b) and a == b)
            for a, b in zip(ours, theirs, strict=True)
        )
    # An initialiser's seed has done its work once the variables have values.
    return _is_stock_initializer(one) and repr(one.get_config()) == repr(other.get_config())


def _unpack(backend: str, structure: bytes, shared: bytes, seeds: Any) -> Template:
    if backend != keras.backend.backend():
        raise InputError(
            f"This model was made on Keras's {backend} backend, but {keras.backend.backend()} is in use. "
            f"Set the environment variable KERAS_BACKEND={backend}."
        )
    return Template(structure, pickle.loads(shared), seeds)
