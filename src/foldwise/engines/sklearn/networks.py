"""`MLPClassifier` and `MLPRegressor` as blueprints."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.utils import check_random_state

from foldwise.engines.choosing import Untranslatable
from foldwise.engines.protocol import Job
from foldwise.errors import InputError
from foldwise.models import network as net
from foldwise.models.training import Blueprint, Loss, Optimizer, Stopping, Training

_ACTIVATIONS: dict[str, net.ActivationName | None] = {
    "identity": None,
    "logistic": "sigmoid",
    "tanh": "tanh",
    "relu": "relu",
}
_KNOWN_SETTINGS = frozenset(
    "hidden_layer_sizes activation solver alpha batch_size learning_rate learning_rate_init power_t max_iter "  # noqa: SIM905
    "shuffle random_state tol verbose warm_start momentum nesterovs_momentum early_stopping "
    "validation_fraction beta_1 beta_2 epsilon n_iter_no_change max_fun loss".split()
)


def check_translatable(model: Any) -> None:
    if type(model) not in (MLPClassifier, MLPRegressor):
        raise Untranslatable(f"{type(model).__name__} is not one of scikit-learn's dense networks")
    try:
        model._validate_params()
    except ValueError as error:
        raise InputError(str(error)) from error
    if unknown := model.get_params().keys() - _KNOWN_SETTINGS:
        raise Untranslatable(f"it has the unknown setting {min(unknown)}")
    if model.solver not in ("adam", "sgd"):
        raise Untranslatable(f"its solver is {model.solver}")
    if model.solver == "sgd" and model.learning_rate == "adaptive":
        raise Untranslatable("its learning rate is adaptive")
    if model.loss not in ("log_loss", "squared_error"):
        raise Untranslatable(f"its loss is {model.loss}")


def blueprint_of(model: Any, job: Job) -> Blueprint:
    """`model` has the fit's `random_state`, and the blueprint starts from the weights that it would."""
    check_translatable(model)
    shape, target = job.data.inputs.shape, job.data.target
    if len(shape) != 1:
        raise InputError(f"{type(model).__name__} takes flat rows, but these have shape {shape}. Reshape X.")
    is_multiclass = target.task == "classification" and target.n_outputs > 2
    outputs = 1 if target.task == "classification" and not is_multiclass else target.n_outputs
    name: Any = "softmax" if is_multiclass else "squared" if target.task == "regression" else "sigmoid"
    # Its gradients sum over the outputs, and its squared error is halved.
    scale = 1 if is_multiclass else outputs / 2 if name == "squared" else outputs
    training = Training(
        Loss(name, scale, divide_by_weights=True, divide_penalty=True),
        _optimizer(model),
        model.max_iter,
        200 if model.batch_size == "auto" else model.batch_size,
        InverseScaling(model.power_t, len(job.fit.train))
        if model.solver == "sgd" and model.learning_rate == "invscaling"
        else None,
        _stopping(model, job),
        model.shuffle,
    )
    return Blueprint(_network(model, shape[0], outputs), training)


def _network(model: Any, inputs: int, outputs: int) -> net.Network:
    hidden = np.atleast_1d(model.hidden_layer_sizes).astype(int).tolist()
    if min(hidden, default=1) < 1:
        raise InputError(f"hidden_layer_sizes must all be at least 1, not {hidden}.")
    random_state, activation = check_random_state(model.random_state), _ACTIVATIONS[model.activation]
    layers: list[net.Layer] = []
    for fan_in, fan_out in pairwise([inputs, *hidden, outputs]):
        if layers and activation:
            layers.append(net.Activation(activation))
        bound = np.sqrt((2 if activation == "sigmoid" else 6) / (fan_in + fan_out))
        weights = random_state.uniform(-bound, bound, (fan_in, fan_out)).astype(np.float32)
        bias = random_state.uniform(-bound, bound, fan_out).astype(np.float32)
        layers.append(net.Dense(net.Parameter(weights, l2=model.alpha / 2), net.Parameter(bias)))
    return net.Network((inputs,), tuple(layers))


def _optimizer(model: Any) -> Optimizer:
    rate = model.learning_rate_init
    if model.solver == "adam":
        return Optimizer("adam", rate, model.beta_1, model.beta_2, model.epsilon, early_epsilon=True)
    return Optimizer("sgd", rate, model.momentum, nesterov=model.nesterovs_momentum, rate_in_momentum=True)


def _stopping(model: Any, job: Job) -> Stopping | None:
    target = job.data.target
    if not model.early_stopping and model.n_iter_no_change >= model.max_iter:
        return None
    if target.task == "regression" and target.n_outputs > 1:
        raise Untranslatable("its stopping rule weighs several targets differently from its gradient")
    # It waits one epoch longer than its setting says, and a gain of exactly `tol` counts.
    patience, gain = int(min(model.n_iter_no_change, model.max_iter)) + 1, model.tol - 1e-12
    if not model.early_stopping:
        if job.data.weights is not None:
            raise Untranslatable("its stopping rule averages weighted losses in a way of its own")
        return Stopping(patience, "loss", gain, restore_best=False)
    if target.task != "regression":
        return Stopping(patience, "stop_accuracy", gain, share=model.validation_fraction)
    # It watches R², which is 1 − 2·loss/variance on the stopping rows.
    rows = job.fit.stop if len(job.fit.stop) else job.fit.train
    weights = None if job.data.weights is None else job.data.weights[rows]
    variance = float(np.cov(target.values[rows, 0], aweights=weights, ddof=0))
    return Stopping(patience, "stop_loss", gain * variance / 2, share=model.validation_fraction)


@dataclass(frozen=True)
class InverseScaling:
    """After each epoch the rate falls with a power of the rows seen so far."""

    power: float
    rows: int
    __name__ = "invscaling"

    def __call__(self, steps: np.ndarray, per_epoch: int, epochs: int) -> np.ndarray:
        return (steps // per_epoch * self.rows + 1.0) ** -self.power
