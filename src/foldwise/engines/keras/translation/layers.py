"""Keras layers as the compiled engine's layers."""

from collections.abc import Callable
from typing import Any

import keras
import numpy as np
from keras import activations, layers, regularizers

from foldwise.engines.keras.copying import value_of
from foldwise.engines.keras.graph import graph_of, overridden
from foldwise.engines.keras.translation.chain import chain_of, require_defaults, require_plain
from foldwise.engines.keras.translation.training import translate_constraint
from foldwise.engines.protocol import Untranslatable
from foldwise.graph import network as net
from foldwise.graph.shapes import Shape, ShapeError, same_window, shape_after

_ACTIVATIONS = {
    activations.relu: net.Activation("relu"),
    activations.leaky_relu: net.Activation("leaky_relu", 0.2),
    activations.elu: net.Activation("elu", 1.0),
    activations.selu: net.Activation("selu"),
    activations.gelu: net.Activation("gelu"),
    activations.silu: net.Activation("silu"),
    activations.mish: net.Activation("mish"),
    activations.tanh: net.Activation("tanh"),
    activations.sigmoid: net.Activation("sigmoid"),
    activations.softplus: net.Activation("softplus"),
}
_REGULARIZERS = (regularizers.L1, regularizers.L2, regularizers.L1L2)
_WEIGHTED = {"activation", "use_bias", "kernel_regularizer", "bias_regularizer"}
_WINDOWED = {"pool_size", "strides", "padding", "data_format"}
_NORMALISING = {"axis", "momentum", "epsilon", "center", "scale", "beta_regularizer", "gamma_regularizer"}


class Translation:
    """A Keras model as a `Network`, with the variable that each parameter came from.

    `decay_of` gives the optimiser's weight decay for a variable.
    """

    def __init__(self, model: Any, decay_of: Callable[[Any], float] = lambda variable: 0.0) -> None:
        chain = chain_of(model)
        self.variables: dict[net.Parameter, Any] = {}
        self.ends_in_softmax = False
        self._layers: list[net.Layer] = []
        self._unused: list[Any] = []
        self._trainable, self._decay_of = set(map(id, model.trainable_variables)), decay_of
        self._shape = input_shape = tuple(graph_of(model).inputs[0].shape[1:])  # type: ignore[union-attr]
        if None in input_shape or not 1 <= len(input_shape) <= 3:
            raise Untranslatable(f"its input has the shape {input_shape}")
        for layer in chain:
            self._read(layer)
        if set(map(id, model.weights)) != set(map(id, [*self.variables.values(), *self._unused])):
            raise Untranslatable("it has weights that its layers do not account for")
        self.network = net.Network(input_shape, tuple(self._layers))
        self.output_shape = self._shape

    def _read(self, layer: Any) -> None:
        if type(layer) not in _READERS:
            raise Untranslatable(f"it has a {type(layer).__name__} layer")
        if self.ends_in_softmax:
            raise Untranslatable("it has a softmax before its last layer")
        reader, options = _READERS[type(layer)]
        require_plain(layer)
        require_defaults(layer, options, f"its layer {layer.name!r}")
        if getattr(layer, "data_format", "channels_last") != "channels_last":
            raise Untranslatable(f"its layer {layer.name!r} takes channels first")
        reader(self, layer)

    def _add(self, layer: net.Layer) -> None:
        rank = 1 if isinstance(layer, net.Flatten) else len(self._shape)
        try:
            self._shape = shape_after([layer], self._shape)[-rank:]
        except ShapeError as error:
            raise Untranslatable(f"a {type(layer).__name__} layer cannot take {self._shape}") from error
        self._layers.append(layer)

    def _parameter(self, variable: Any) -> net.Parameter:
        penalty, is_trainable = variable.regularizer, id(variable) in self._trainable
        if variable.overwrite_with_gradient:
            raise Untranslatable(f"its weight {variable.path!r} is overwritten with its gradient")
        constraint = translate_constraint(variable) if is_trainable else None
        if penalty is not None and (type(penalty) not in _REGULARIZERS or overridden(penalty)):
            raise Untranslatable(f"its weight {variable.path!r} has a regulariser other than L1 and L2")
        l1, l2 = (float(getattr(penalty, name, 0.0)) * is_trainable for name in ("l1", "l2"))
        decay = self._decay_of(variable) if is_trainable else 0.0
        value = value_of(variable)
        if l1 and keras.backend.backend() == "jax" and not value.all():
            # The kernels, like the other backends, take that slope to be 0.
            raise Untranslatable(f"{variable.path!r} has L1 on weights of exactly 0, where JAX's slope is 1")
        # A sequence is an image of height one.
        parameter = net.Parameter(
            value[None] if value.ndim == 3 else value, l1, l2, decay, is_trainable, constraint=constraint
        )
        self.variables[parameter] = variable
        return parameter

    def _bias(self, layer: Any) -> net.Parameter | None:
        return None if layer.bias is None else self._parameter(layer.bias)

    def _dense(self, layer: Any) -> None:
        if len(self._shape) != 1:
            raise Untranslatable(f"its Dense layer {layer.name!r} is applied along a sequence or image")
        self._add(net.Dense(self._parameter(layer._kernel), self._bias(layer)))
        self._activation(layer)

    def _conv(self, layer: Any) -> None:
        window = self._window(layer.kernel_size, layer.strides, layer.padding)
        self._add(net.Conv(self._parameter(layer._kernel), self._bias(layer), window))
        self._activation(layer)

    def _window(self, size: Any, stride: Any, padding: str) -> net.Window:
        # A sequence is an image of height one.
        sizes, strides = (((1, *each)[-2], each[-1]) for each in (size, stride))
        if padding == "same":
            return same_window(sizes, strides, Shape.of(self._shape))
        return net.Window(sizes, strides, (sizes[0] - 1, sizes[1] - 1) if padding == "causal" else (0, 0))

    def _pool(self, layer: Any) -> None:
        window = self._window(layer.pool_size, layer.strides, layer.padding)
        if layer.pool_mode == "average" and any(window.pad_after) and keras.backend.backend() == "torch":
            raise Untranslatable(f"the torch backend pads {layer.name!r} in a way of its own")
        self._add(net.Pool(layer.pool_mode, window))

    def _global_pool(self, layer: Any) -> None:
        is_max = isinstance(layer, layers.GlobalMaxPooling1D | layers.GlobalMaxPooling2D)
        window = self._window(self._shape[:-1], (1, 1), "valid")
        self._add(net.Pool("max" if is_max else "average", window))
        self._add(net.Flatten())

    def _flatten(self, layer: Any) -> None:
        if len(self._shape) > 1:
            self._add(net.Flatten())

    def _dropout(self, layer: Any) -> None:
        if layer.rate >= 1:
            raise Untranslatable(f"its layer {layer.name!r} drops everything")
        if layer.rate:
            self._add(net.Dropout(float(layer.rate)))

    def _batch_norm(self, layer: Any) -> None:
        if layer.axis not in (-1, len(self._shape)):
            raise Untranslatable(f"its layer {layer.name!r} normalises along an axis other than the last")

        def learned(variable: Any, neutral: float) -> net.Parameter:
            constant = net.Parameter(np.full(self._shape[-1], neutral, np.float32), trainable=False)
            return constant if variable is None else self._parameter(variable)

        scale, shift = learned(layer.gamma, 1), learned(layer.beta, 0)
        mean, variance = self._parameter(layer.moving_mean), self._parameter(layer.moving_variance)
        if mean.trainable or variance.trainable:
            raise Untranslatable(f"its layer {layer.name!r} has trainable statistics")
        frozen = not layer.trainable
        self._add(net.BatchNorm(scale, shift, mean, variance, layer.momentum, layer.epsilon, frozen=frozen))

    def _normalization(self, layer: Any) -> None:
        """A batch normalisation that never learns."""
        if layer.axis not in ((), (-1,), (len(self._shape),)):
            raise Untranslatable(f"its layer {layer.name!r} normalises along an axis other than the last")

        def constant(value: Any) -> net.Parameter:
            channels = np.broadcast_to(np.ravel(keras.ops.convert_to_numpy(value)), self._shape[-1])
            return net.Parameter(channels.astype(np.float32), trainable=False)

        mean, variance = constant(layer.mean), constant(layer.variance)
        if layer.input_mean is None:
            if any(id(weight) in self._trainable for weight in layer.weights):
                raise Untranslatable(f"its layer {layer.name!r} has trainable statistics")
            self.variables |= {mean: layer.adapt_mean, variance: layer.adapt_variance}
            self._unused.append(layer.count)
        # Keras puts a floor under the deviation where batch normalisation adds to the variance.
        floor, deviation = keras.config.epsilon(), np.sqrt(variance.value.astype(np.float64))
        scale = constant((np.hypot(deviation, floor) / np.maximum(deviation, floor)).astype(np.float32))
        shift = constant(np.float32(0))
        self._add(net.BatchNorm(scale, shift, mean, variance, 1.0, floor**2, frozen=True))

    def _activation(self, layer: Any) -> None:
        function = layer.activation
        if function is activations.softmax:
            self._softmax(layer)
        elif known := next((ours for theirs, ours in _ACTIVATIONS.items() if theirs is function), None):
            self._add(known)
        elif function is not activations.linear:
            name = getattr(function, "__name__", type(function).__name__)
            raise Untranslatable(f"its layer {layer.name!r} has the activation {name}")

    def _softmax(self, layer: Any) -> None:
        self.ends_in_softmax = True

    def _rectifier(self, layer: Any) -> None:
        slope = float(layer.negative_slope)
        self._add(net.Activation("leaky_relu", slope) if slope else net.Activation("relu"))

    def _elu(self, layer: Any) -> None:
        self._add(net.Activation("elu", float(layer.alpha)))


_POOLS = (layers.MaxPooling1D, layers.MaxPooling2D, layers.AveragePooling1D, layers.AveragePooling2D)
_GLOBAL_POOLS = (
    layers.GlobalMaxPooling1D,
    layers.GlobalMaxPooling2D,
    layers.GlobalAveragePooling1D,
    layers.GlobalAveragePooling2D,
)
# For each class, exactly: how it is read, and the options which that reading takes into account.
_READERS: dict[type, tuple[Callable[[Translation, Any], None], set[str]]] = {
    layers.Dense: (Translation._dense, _WEIGHTED),
    layers.Conv1D: (Translation._conv, _WEIGHTED | _WINDOWED),
    layers.Conv2D: (Translation._conv, _WEIGHTED | _WINDOWED),
    layers.BatchNormalization: (Translation._batch_norm, _NORMALISING),
    layers.Normalization: (Translation._normalization, {"axis", "mean", "variance"}),
    layers.Dropout: (Translation._dropout, {"seed"}),
    layers.Flatten: (Translation._flatten, {"data_format"}),
    layers.Activation: (Translation._activation, set()),
    layers.ReLU: (Translation._rectifier, {"negative_slope"}),
    layers.LeakyReLU: (Translation._rectifier, {"negative_slope"}),
    layers.ELU: (Translation._elu, {"alpha"}),
    layers.Softmax: (Translation._softmax, set()),
    **dict.fromkeys(_POOLS, (Translation._pool, _WINDOWED)),
    **dict.fromkeys(_GLOBAL_POOLS, (Translation._global_pool, {"data_format"})),
}
