"""The networks that foldwise offers ready-made."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, fields, replace
from typing import Any, Literal, get_args

import numpy as np

from foldwise.data.preprocessing.preparation import pixel_axes
from foldwise.errors import InputError, require_choice, require_count, require_number
from foldwise.graph import network as net
from foldwise.graph.schedules import SCHEDULES
from foldwise.graph.shapes import Shape, same_window, shape_after
from foldwise.graph.training import Loss, ModelSpec, Training
from foldwise.models.defaults import OPTIMIZERS, Choices, Problem, plain_choices, tuned_choices

MOST_WEIGHTS = 500_000_000
LONGEST_SIDE = 32
"""Image files are shrunk to this for the built-in models, unless the user gives a size."""


@dataclass(frozen=True, kw_only=True, repr=False)
class BuiltIn:
    """The options that `MLP` and `CNN` share. Those left at None are the optimiser's to choose."""

    activation: str | None = None
    dropout: float | None = None
    batch_norm: bool = False
    optimizer: str = "auto"
    """The default is a whole tuned recipe. Naming an optimiser gives plain training with it."""
    learning_rate: float | None = None
    momentum: float | None = None
    nesterov: bool = False
    schedule: str | None = None
    weight_decay: float | None = None
    l1: float = 0.0
    l2: float | None = None
    loss: Literal["squared", "absolute", "huber"] | None = None
    """For regression."""
    same_init: bool = False
    """Whether every fit starts from the same weights."""

    def __post_init__(self) -> None:
        if self.activation is not None:
            require_choice("activation", self.activation, ("linear", *get_args(net.ActivationName)))
        require_choice("optimizer", self.optimizer, ("auto", *OPTIMIZERS))
        for name in "dropout", "momentum", "learning_rate", "weight_decay", "l1", "l2":
            if (value := getattr(self, name)) is not None:
                require_number(name, value, 0, 1.0 if name in ("dropout", "momentum") else math.inf)
        if self.schedule is not None:
            require_choice("schedule", self.schedule, SCHEDULES)
        if self.loss is not None:
            require_choice("loss", self.loss, ("squared", "absolute", "huber"))
        if self.nesterov and not (self.optimizer == "sgd" and self.momentum):
            raise InputError('nesterov needs optimizer="sgd" and a momentum.')

    def __repr__(self) -> str:
        """With only what differs from the defaults, the widths first."""
        changed = [field for field in fields(self) if getattr(self, field.name) != field.default]
        changed.sort(key=lambda field: bool(field.kw_only))
        settings = ", ".join(f"{field.name}={getattr(self, field.name)!r}" for field in changed)
        return f"{type(self).__name__}({settings})"

    @property
    def leaves_regularisation_open(self) -> bool:
        """Whether a fit may try how strongly to regularise."""
        chosen = (self.dropout, self.l2, self.weight_decay)
        return isinstance(self, MLP) and self.optimizer == "auto" and chosen == (None, None, None)

    def design(
        self,
        problem: Problem,
        epochs: int | None,
        batch_size: int | None,
        patience: int | None,
        rng: np.random.Generator,
        strong: bool,
    ) -> ModelSpec:
        """One fit's network, with weights drawn from `rng`, and its training. See `tuned_choices`."""
        if self.loss is not None and problem.task.is_discrete:
            raise InputError(f"loss={self.loss!r} is for regression, but the task is {problem.task}.")
        if self.optimizer == "auto":
            choices = tuned_choices(problem, epochs, batch_size, isinstance(self, CNN), strong)
        else:
            choices = plain_choices(self.optimizer, epochs, batch_size)
        if self.batch_norm and choices.batch_size == 1:
            raise InputError("batch_norm needs batches of two or more rows.")
        choices = _override(
            choices,
            activation=self.activation,
            l2=self.l2,
            dropout=self.dropout,
            input_dropout=None if self.dropout is None else 0.0,
            weight_decay=self.weight_decay,
            schedule=self.schedule,
            patience=patience,
        )
        given = {"learning_rate": self.learning_rate, "momentum": self.momentum, "nesterov": self.nesterov}
        training = Training(
            Loss(self.loss or problem.task.default_loss),
            _override(choices.optimizer, **given),
            choices.epochs,
            choices.batch_size,
            SCHEDULES[choices.schedule],
            join_last_row=self.batch_norm,
        ).with_patience(choices.patience)
        return ModelSpec(self._network(problem, _LayerMaker(self, choices, rng)), training)

    def _network(self, problem: Problem, maker: "_LayerMaker") -> net.Network:
        raise NotImplementedError

    def _set_widths(self, name: str) -> None:
        widths = getattr(self, name)
        widths = tuple(widths) if isinstance(widths, Sequence | np.ndarray) else (widths,)
        for width in widths:
            require_count(f"Each width in {name}", width)
        object.__setattr__(self, name, tuple(map(int, widths)))


@dataclass(frozen=True, repr=False)
class MLP(BuiltIn):
    """A dense network with a hidden layer for each width in `hidden`."""

    hidden: Sequence[int] = (128, 64)

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set_widths("hidden")

    def _network(self, problem: Problem, maker: "_LayerMaker") -> net.Network:
        inputs = problem.width
        noise = [net.Dropout(maker.choices.input_dropout)] if maker.choices.input_dropout else []
        return net.Network((inputs,), (*noise, *maker.dense_stack(inputs, self.hidden, problem.n_outputs)))


@dataclass(frozen=True, repr=False)
class CNN(BuiltIn):
    """For each of `channels`, a 3×3 convolution, the activation and 2×2 max-pooling; then dense layers."""

    channels: Sequence[int] = (16, 32)
    _: KW_ONLY
    hidden: Sequence[int] = ()
    """The widths of the dense hidden layers."""
    dimensions: Literal[1, 2] = 2
    """1 convolves along sequences of shape (length, channels) or (length,)."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set_widths("channels")
        self._set_widths("hidden")
        require_number("dimensions", self.dimensions, 1, 3)

    def _network(self, problem: Problem, maker: "_LayerMaker") -> net.Network:
        shape = problem.input_shape
        if not isinstance(shape, tuple) or len(shape) - self.dimensions not in (0, 1):
            raise InputError(
                f"fw.CNN needs rows that are images, (height, width) with or without channels, "
                f"but these have shape {shape}. Reshape X, or use dimensions=1 for sequences."
            )
        channels_first = len(shape) == 3 and pixel_axes(shape, sequences=False) == (1, 2)
        shape = (*shape[1:], shape[0]) if channels_first else (*shape, 1)[: self.dimensions + 1]
        x, layers = Shape.of(shape), list[net.Layer]()
        for channels in self.channels:
            window = same_window((3, 3) if self.dimensions == 2 else (1, 3), (1, 1), x)
            conv = net.Conv(maker.weights(*window.size, x.channels, channels), maker.bias(channels), window)
            size = min(x.height, 2), min(x.width, 2)
            layers += [conv, *maker.after_layer(channels), net.Pool("max", net.Window(size, stride=size))]
            x = shape_after(layers, shape)
        layers += [net.Flatten(), *maker.dropout()]
        layers += maker.dense_stack(math.prod(x), self.hidden, problem.n_outputs)
        return net.Network(shape, tuple(layers), channels_first)


@dataclass(frozen=True)
class _LayerMaker:
    """Makes the layers of one fit's network."""

    model: BuiltIn
    choices: Choices
    rng: np.random.Generator

    def weights(self, *shape: int) -> net.Parameter:
        """A matrix drawn from Glorot's uniform distribution."""
        if math.prod(shape) > MOST_WEIGHTS:
            raise InputError(
                f"A layer of shape {shape} has over {MOST_WEIGHTS:,} weights. Make it or its input smaller."
            )
        limit = math.sqrt(6 / (math.prod(shape[:-2]) * (shape[-2] + shape[-1])))
        value = self.rng.random(shape, np.float32) * (2 * limit) - limit
        return net.Parameter(value, self.model.l1, self.choices.l2, self.choices.weight_decay)

    def bias(self, units: int) -> net.Parameter:
        return net.Parameter(np.zeros(units, np.float32))

    def dropout(self) -> list[net.Layer]:
        return [net.Dropout(self.choices.dropout)] if self.choices.dropout else []

    def after_layer(self, units: int) -> Iterator[net.Layer]:
        if self.model.batch_norm:
            zeros, ones = np.zeros(units, np.float32), np.ones(units, np.float32)
            mean, variance = net.Parameter(zeros, trainable=False), net.Parameter(ones, trainable=False)
            scale, shift = net.Parameter(ones), net.Parameter(zeros)
            yield net.BatchNorm(scale, shift, mean, variance, momentum=0.9, epsilon=1e-5)
        name: Any = self.choices.activation
        if name != "linear":
            yield net.Activation(name, {"leaky_relu": 0.2, "elu": 1.0}.get(name, 0.0))

    def dense_stack(self, inputs: int, hidden: Sequence[int], outputs: int) -> Iterator[net.Layer]:
        for units in hidden:
            yield net.Dense(self.weights(inputs, units), self.bias(units))
            yield from self.after_layer(units)
            yield from self.dropout()
            inputs = units
        yield net.Dense(self.weights(inputs, outputs), self.bias(outputs))


def _override(defaults: Any, **given: Any) -> Any:
    return replace(defaults, **{name: value for name, value in given.items() if value is not None})
