"""A Keras model's layers and weights as a `Network`."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import keras
import numpy as np
from keras import regularizers, tree

from foldwise.data.features import map_parts, parts_of
from foldwise.data.preprocessing.inputs import Inputs, SharedRows
from foldwise.engines.keras import internals
from foldwise.engines.keras.batches import DEFAULT_BATCH_SIZE, dtypes_of
from foldwise.engines.keras.copying import Template, make_template, value_of
from foldwise.engines.keras.graph import overridden
from foldwise.engines.keras.translation.tracing import Tracer
from foldwise.engines.keras.translation.training import translate_constraint, weight_decay
from foldwise.engines.outputs import Ending
from foldwise.engines.protocol import Untranslatable
from foldwise.engines.verification import contents, require_exact_integers
from foldwise.graph import network as net
from foldwise.graph.builder import FIRST_ELEMENT, Builder, Symbol
from foldwise.graph.shapes import ShapeError

_REGULARIZERS = (regularizers.L1, regularizers.L2, regularizers.L1L2)
_ENDINGS: dict[str, Any] = {
    "softmax": (net.Softmax(),),
    "sigmoid": (net.Activation("sigmoid"),),
    "scores": (),
}
FEW_LAYERS, FEW_WEIGHTS = 12, 50_000


@dataclass(frozen=True, eq=False)
class Translation:
    """A model's network. If it has an `ending`, that is its last layer."""

    network: net.Network
    ending: Ending
    output_shape: tuple[int, ...]
    has_own_code: bool


def variables_of(network: net.Network, model: Any) -> dict[net.Parameter, Any]:
    """The variable that each parameter came from. Its origin names a place among the model's weights."""
    weights = model.weights
    return {p: weights[int(p.origin.name)] for p in network.parameters() if p.origin}


def as_tensor(parameter: net.Parameter, value: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Values in a parameter's order, in that of its variable."""
    assert parameter.origin
    return _resized(parameter.origin.restore(value), tuple(shape))


def as_parameter(parameter: net.Parameter, tensor: np.ndarray) -> np.ndarray:
    """The inverse of `as_tensor`."""
    assert parameter.origin
    return parameter.origin.take(_resized(tensor, parameter.origin.shape))


def _resized(values: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    # A Normalization over all axes has one figure where the network has one for each channel.
    return values if values.shape == shape else np.resize(values, shape)


def translate_network(
    model: Any,
    shape: Any,
    dtypes: list[str],
    decay_of: Callable[[Any], float] = lambda variable: 0.0,
    inputs: Inputs | None = None,
    batch_size: int = DEFAULT_BATCH_SIZE,
) -> Translation:
    """The network for rows of this shape and these types, or raise Untranslatable.

    `decay_of` gives the optimiser's weight decay for a variable. `inputs` may show a step to be needless.
    """
    run = partial(_Call, model, shape, dtypes, decay_of, inputs, set())
    call = run(sizes=(1, batch_size))
    translation = call.translation()
    used = set(map(id, variables_of(translation.network, model).values()))
    if unused := [variable for variable in model.trainable_weights if id(variable) not in used]:
        raise Untranslatable(f"its output does not depend on its weight {unused[0].path!r}")
    if call.tracer.uses_integers and inputs is not None:
        require_exact_integers(inputs)
    if call.tracer.stored and run().contents() != call.contents():
        raise Untranslatable("its own code reads a tensor that an earlier call stored")
    if call.tracer.may_vary:
        # Dropout and BatchNormalization aside, the network must be the same in training and afterwards.
        if call.tracer.trained_layers:
            call = run(is_training=False)
        predicting = run(rows=3, sizes=(1, batch_size), training=False, is_training=False)
        if names := predicting.tracer.trained_layers:
            raise Untranslatable(f"its layer {names[0]!r} is called with training=True even to predict")
        if predicting.contents() != call.contents():
            raise Untranslatable("its own code depends on training, on the batch size or on earlier calls")
    return translation


class Translator:
    """Translates models' networks. For a model that is surely like the first, it only reads the weights."""

    def __init__(self, expects_more: bool, batch_size: int) -> None:
        self._expects_more, self._batch_size = expects_more, batch_size
        self._first: tuple[Template, Any, Translation] | None = None

    def __call__(self, model: Any, inputs: Inputs) -> Translation:
        rows = inputs.shape, dtypes_of(inputs)
        if self._first is not None:
            template, first_rows, first = self._first
            if repr(rows) == repr(first_rows) and template.matches(make_template(model)[0]):
                return replace(first, network=_refilled(first.network, model))
        found = translate_network(
            model, *rows, partial(weight_decay, model.optimizer), inputs, self._batch_size
        )
        if self._expects_more and self._first is None and _is_worth_keeping(found, model):
            self._first = make_template(model)[0], rows, found
        return found

    def __reduce__(self) -> tuple[Any, ...]:
        return Translator, (self._expects_more, self._batch_size)


def _is_worth_keeping(found: Translation, model: Any) -> bool:
    """A small chain is as quick to translate as to compare. Normalization's constants follow its weights."""
    network = found.network
    is_small = not found.has_own_code and (
        len(network.layers) <= FEW_LAYERS and sum(p.value.size for p in network.parameters()) <= FEW_WEIGHTS
    )
    return not is_small and not any(
        isinstance(x, keras.layers.Normalization) for x in internals.all_layers(model)
    )


def _refilled(network: net.Network, model: Any) -> net.Network:
    """The network with the weights of another model, whose layers and settings are the same."""
    variables = variables_of(network, model)

    def value(parameter: net.Parameter) -> np.ndarray:
        if parameter not in variables:
            return parameter.value
        _check_l1(variables[parameter], parameter.l1, tensor := value_of(variables[parameter]))
        return as_parameter(parameter, tensor)

    return network.with_values(value)


def _check_l1(variable: Any, l1: float, value: np.ndarray) -> None:
    if l1 and keras.backend.backend() == "jax" and not value.all():
        # The kernels, like the other backends, take that slope to be 0.
        raise Untranslatable(f"{variable.path!r} has L1 on weights of exactly 0, where JAX's slope is 1")


def _may_be_negative(rows: SharedRows, x: Symbol) -> bool:
    """False only if these are columns of the rows, and those hold no negative number."""
    columns = x.names.ravel() - FIRST_ELEMENT
    if columns.min() < 0 or columns.max() >= rows.matrix.shape[1]:
        return True
    if "lowest" not in rows.memo:
        rows.memo["lowest"] = rows.matrix.min(axis=0)
    return bool(rows.memo["lowest"][columns].min() < 0)


class _Call:
    """One call of a model on symbols."""

    def __init__(
        self,
        model: Any,
        shape: Any,
        dtypes: list[str],
        decay_of: Callable[[Any], float],
        data: Inputs | None,
        stored: set[tuple[int, str]],
        rows: int = 2,
        **mode: Any,
    ) -> None:
        self._decay_of = decay_of
        self._places = {id(variable): place for place, variable in enumerate(model.weights)}
        self._trainable = set(map(id, model.trainable_variables))
        self._weights: dict[tuple[int, tuple[int, ...]], Symbol] = {}
        self._builder = Builder(rows, parts_of(shape))
        self.tracer = tracer = Tracer(self._builder, self._weight, **mode)
        tracer.stored = stored
        if data is not None and data.encoding is None:
            tracer.may_be_negative = partial(_may_be_negative, data.source)
        inputs = map(tracer.typed, self._builder.inputs, dtypes)
        with tracer.obstacles:
            outputs = tree.flatten(tracer.call(model, map_parts(lambda _: next(inputs), shape)))
            if len(outputs) != 1 or not isinstance(outputs[0], Symbol):
                raise Untranslatable("it has several outputs")
            if outputs[0] in tracer.masks:
                raise Untranslatable("its output has a mask, which weights the loss")
        self._output: Symbol = outputs[0]

    def _weight(self, variable: Any, value: np.ndarray | None = None) -> Symbol:
        """`value` is for statistics that a layer holds apart from their variable."""
        key = id(variable), tuple((variable if value is None else value).shape)
        if key not in self._weights:
            if id(variable) not in self._places or variable.dtype != "float32":
                raise Untranslatable(f"it reads {variable.path!r}, which is not one of its float32 weights")
            parameter = net.Parameter(value_of(variable) if value is None else value, trainable=False)
            if id(variable) in self._trainable:
                with self.tracer.obstacles.noted():
                    parameter = self._trained(variable, parameter.value)
            self._weights[key] = self._builder.weight(str(self._places[id(variable)]), parameter)
        return self._weights[key]

    def _trained(self, variable: Any, value: np.ndarray) -> net.Parameter:
        penalty = variable.regularizer
        if variable.overwrite_with_gradient:
            raise Untranslatable(f"its weight {variable.path!r} is overwritten with its gradient")
        if penalty is not None and (type(penalty) not in _REGULARIZERS or overridden(penalty)):
            raise Untranslatable(f"its weight {variable.path!r} has a regulariser other than L1 and L2")
        l1, l2 = (float(getattr(penalty, name, 0.0)) for name in ("l1", "l2"))
        _check_l1(variable, l1, value)
        return net.Parameter(
            value, l1, l2, self._decay_of(variable), constraint=translate_constraint(variable)
        )

    def translation(self) -> Translation:
        ending, logits = self._ending()
        try:
            network = self._builder.network(logits)
        except ShapeError as error:
            raise Untranslatable("its output has no row of its own for each row of the batch") from error
        network = network.followed_by(net.Network((), _ENDINGS[ending]))
        return Translation(network, ending, self._output.shape[1:], self.tracer.may_vary)

    def _ending(self) -> tuple[Any, Symbol]:
        """The softmax or sigmoid that gives the output, and its logits."""
        output = self._output
        for function, logits, y in reversed(self.tracer.logits):
            # Once they are reshaped, TensorFlow no longer finds the logits behind the probabilities.
            is_found = y.shape == output.shape or keras.backend.backend() != "tensorflow"
            is_whole = y.axis == 0 and (function == "sigmoid" or y.shape[-1] == y.names.size)
            if is_found and is_whole and np.array_equal(y.names.ravel(), output.names.ravel()):
                return function, output.like(logits.names.reshape(output.names.shape))
        return "scores", output

    def contents(self) -> Any:
        """What is equal for two traces only if they compute the same."""
        return contents(self.translation().network)
