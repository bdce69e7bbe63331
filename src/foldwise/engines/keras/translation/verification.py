"""Keras's side of `engines.verification`, on each of its backends."""

import contextlib
from collections.abc import Callable, Hashable, Iterator
from typing import Any

import keras
import numpy as np

from foldwise.engines import verification
from foldwise.engines.keras import internals
from foldwise.engines.keras.batches import arrays_of
from foldwise.engines.keras.copying import copy_of
from foldwise.engines.keras.environment import Environment
from foldwise.engines.keras.graph import calls_of, graph_of, is_stock
from foldwise.engines.keras.losses import loss_of
from foldwise.engines.keras.translation.network import as_parameter, as_tensor
from foldwise.engines.keras.translation.spec import TranslatedModel
from foldwise.engines.outputs import interpret
from foldwise.engines.protocol import Job, Untranslatable
from foldwise.engines.verification import Step, Values

_VERIFIED: set[Hashable] = set()
"""The outlines that have passed in this process. A check takes longer than a small run."""

# MultiHeadAttention's own rate stays: it only picks a way to compute, and its Dropout layer does the rest.
_RATES = ("rate", "dropout", "recurrent_dropout", "stddev")
_INCIDENTAL = {*_RATES, "_dropout", "seed", "name", "_path", "_parent_path", "_called"}
# The program runs once, so this has XLA compile it a tenth as long.
_QUICK_COMPILATION = {
    "xla_backend_optimization_level": 0,
    "xla_llvm_disable_expensive_passes": True,
    "xla_cpu_use_fusion_emitters": False,
    "xla_cpu_parallel_codegen_split_count": 1,
}


def verify(translated: TranslatedModel, job: Job) -> None:
    """Raise Untranslatable unless the spec trains as the model does. The model is left as it is."""
    model = translated.model
    parts = [*internals.all_layers(model), loss_of(model)]
    if (graph := graph_of(model)) is not None:
        parts += [call.operation for call in calls_of(graph) if not isinstance(call.operation, keras.Layer)]
    source = repr(job.data.inputs.shape), *map(_outline, parts)

    def compare(options: dict[str, Any]) -> None:
        verification.verify(
            translated.spec, job, lambda: _Reference(translated, job, options), _VERIFIED, source
        )

    try:
        compare(_QUICK_COMPILATION)
    except Untranslatable:
        if keras.backend.backend() != "jax":
            raise
        # Unoptimised, a value that XLA computes twice may round in two ways, and so miss its own maximum.
        compare(_QUICK_COMPILATION | {"xla_backend_optimization_level": 1})


def _outline(part: Any) -> tuple[Any, ...]:
    """A layer's or loss's class and plain settings."""
    settings = (
        (name, value)
        for name, value in getattr(part, "__dict__", {}).items()
        if name not in _INCIDENTAL and (isinstance(value, int | float | str) or hasattr(value, "__code__"))
    )
    # A function or class counts by its code, since a builder may make its own anew for each model.
    kind = type(part) if is_stock(part) else getattr(getattr(part, "call", part), "__code__", type(part))
    kind = getattr(part, "__code__", kind)
    return kind, *((name, getattr(value, "__code__", value)) for name, value in settings)


class _Reference:
    """Takes steps with a copy of the model that has no dropout."""

    def __init__(self, translated: TranslatedModel, job: Job, options: dict[str, Any]) -> None:
        with _in_full_precision():
            self._model = model = copy_of(translated.model)
        for layer in filter(is_stock, internals.all_layers(model)):
            for name in _RATES:
                if isinstance(vars(layer).get(name), int | float):
                    setattr(layer, name, 0.0)
        copies = dict(zip(map(id, translated.model.weights), model.weights, strict=True))
        variables = {p: copies[id(variable)] for p, variable in translated.variables.items()}
        self._trainable = {p: variable for p, variable in variables.items() if p.trainable}
        self._others = {p: variable for p, variable in variables.items() if not p.trainable}
        self._data, self._contract = job.data, translated.contract
        self._step = _jitted(self._stepped, options) if keras.backend.backend() == "jax" else self._stepped

    def __call__(self, rows: np.ndarray, values: Values) -> Step:
        data, weights = self._data, self._data.weights
        start = [as_tensor(p, values[p], variable.shape) for p, variable in self._trainable.items()]
        x, y = arrays_of(data.inputs.take(rows)), self._contract.targets(data.target)[rows]
        with _in_full_precision():
            try:
                results = self._step(
                    start, x, y, None if weights is None else weights[rows].astype(np.float32)
                )
            except Exception as error:  # Keras's own engine will meet it too, and say what is wrong.
                raise Untranslatable("Keras could not take a step to compare with") from error
            outputs, loss, *stepped = map(keras.ops.convert_to_numpy, results)
        pairs = zip([*self._trainable, *self._others], stepped, strict=True)
        after = {parameter: as_parameter(parameter, value) for parameter, value in pairs}
        return Step(interpret(outputs, data.target.task, self._contract.output_kind), float(loss), after)

    def _stepped(self, start: list[Any], *batch: Any) -> list[Any]:
        """The outputs, the loss, and the values of the trainable variables and then of the others."""
        model, variables = self._model, list(self._trainable.values())
        start = list(map(keras.ops.convert_to_tensor, start))
        x, y, weights = keras.tree.map_structure(
            lambda part: None if part is None else keras.ops.convert_to_tensor(part), batch
        )

        def forward(values: list[Any]) -> tuple[Any, list[Any]]:
            with keras.StatelessScope(list(zip(variables, values, strict=True)), collect_losses=True):
                loss = model.compute_loss(x, y, model(x, training=True), weights)
                return loss, [variable.value for variable in self._others.values()]

        with keras.StatelessScope(list(zip(variables, start, strict=True))):
            (outputs,) = keras.tree.flatten(model(x, training=False))
        loss, others, gradients = _differentiate(forward, start)
        stepped = [
            value if gradient is None else value - keras.ops.convert_to_tensor(gradient, sparse=False)
            for value, gradient in zip(start, gradients, strict=True)
        ]
        pairs = zip(variables, stepped, strict=True)
        return [outputs, loss, *(v.constraint(new) if v.constraint else new for v, new in pairs), *others]


@contextlib.contextmanager
def _in_full_precision() -> Iterator[None]:
    """Compute in full float32, which a GPU's products are not. JAX may have been denied the CPU."""
    if keras.backend.backend() == "jax":
        import jax

        with Environment().seeded(0), jax.default_matmul_precision("highest"):
            yield
    else:
        with Environment("cpu").seeded(0):
            yield


def _differentiate(
    forward: Callable[[list[Any]], tuple[Any, Any]], values: list[Any]
) -> tuple[Any, Any, Any]:
    """What `forward` returns, and the gradients of the first of that."""
    if keras.backend.backend() == "jax":
        import jax

        (loss, rest), gradients = jax.value_and_grad(forward, has_aux=True)(values)
        return loss, rest, gradients
    if keras.backend.backend() == "tensorflow":
        import tensorflow as tf

        with tf.GradientTape() as tape:
            tape.watch(values)
            loss, rest = forward(values)
        return loss, rest, tape.gradient(loss, values)
    import torch

    with torch.enable_grad():
        values = [value.detach().requires_grad_() for value in values]
        loss, rest = forward(values)
        return loss, rest, torch.autograd.grad(loss, values, allow_unused=True)


def _jitted(function: Callable[..., Any], options: dict[str, Any]) -> Callable[..., Any]:
    """The function as one JAX program. Run eagerly, each of its operations would be compiled apart."""
    import jax

    programs: list[Any] = []

    def run(*arguments: Any) -> Any:
        if not programs:
            lowered = jax.jit(function).lower(*arguments)
            try:
                programs.append(lowered.compile(options))
            except (RuntimeError, ValueError):  # This version of XLA lacks one of the options.
                programs.append(lowered.compile())
        return programs[0](*arguments)

    return run
