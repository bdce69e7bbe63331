"""scikit-learn's dense networks on the compiled engine, alone or at the end of a Pipeline."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import Pipeline
from sklearn.utils import check_random_state

from foldwise.data.features import is_numeric, is_sparse, refuse_non_finite
from foldwise.data.preprocessing.inputs import Inputs, Preprocessor, SharedRows
from foldwise.data.preprocessing.transformers import has_own_code, transform_all
from foldwise.engines.compiled import CompiledEngine
from foldwise.engines.protocol import (
    Engine,
    EngineWrapper,
    Job,
    Prediction,
    Predictor,
    Settings,
    Trained,
    Untranslatable,
    Watcher,
)
from foldwise.engines.seeding import seeded
from foldwise.engines.sklearn.copying import fresh_copy
from foldwise.engines.sklearn.engine import estimator_identity
from foldwise.engines.sklearn.model import describe
from foldwise.engines.sklearn.verification import verify
from foldwise.engines.source import ModelSource
from foldwise.errors import InputError
from foldwise.graph import network as net
from foldwise.graph.policies import Figure, Monitor, Stopping
from foldwise.graph.training import Loss, ModelSpec, Optimizer, Training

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


def compiled_engine(source: ModelSource, sample: Job, settings: Settings) -> Engine:
    """The compiled engine for this estimator, or raise Untranslatable."""
    network = _network_of(source.example)
    _check_translatable(network)
    if network is not source.example:
        return PipelineEngine(source, sample)
    if is_sparse(sample.data.inputs.source.features) and settings.engine != "compiled":
        raise Untranslatable("its input is a sparse matrix")
    return _network_engine(source, sample)


def _network_of(model: Any) -> Any:
    return model[-1] if type(model) is Pipeline and len(model) > 1 else model


def _network_engine(source: ModelSource, sample: Job) -> Engine:
    def make_spec(job: Job) -> ModelSpec:
        model = fresh_copy(_network_of(source.for_job(job)), job.fit.seed)
        spec = translate(model, job)
        verify(model, spec, job)
        return spec

    network = _network_of(source.example)
    is_seeded = network.random_state is not None
    return CompiledEngine(make_spec, sample, type(network).__name__, shared_weights=is_seeded)


@dataclass(frozen=True, eq=False)
class PipelinePredictor:
    """A Pipeline's fitted steps, and the compiled network that follows them."""

    transformer: Any
    network: Predictor

    def predict(self, inputs: Inputs, rows: np.ndarray) -> Prediction:
        transformed = Preprocessor(transformer=self.transformer).inputs(SharedRows(inputs.take(rows)))
        return self.network.predict(transformed, np.arange(len(rows)))


class PipelineEngine(EngineWrapper):
    """Fits a Pipeline's earlier steps in scikit-learn, and its network on the compiled engine."""

    def __init__(self, source: ModelSource, sample: Job) -> None:
        self._source, steps = source, source.example[:-1]
        _, transformed = self._transformed(sample)
        if is_sparse(transformed.data.inputs.source.features):
            raise Untranslatable("its Pipeline gives the network a sparse matrix")
        super().__init__(_network_engine(source, transformed))
        self.fits_at_once = 1
        before = ", ".join(describe(step) for _, step in steps.steps)
        self.model_info = replace(self.model_info, model=f"{before}, then {self.model_info.model}")

    def identity(self) -> dict[str, Any]:
        return estimator_identity(self._source.example)

    def train(self, jobs: Sequence[Job], watcher: Watcher) -> Iterator[Trained]:
        for transformer, job in map(self._transformed, jobs):
            for trained in self._engine.train([job], watcher):
                yield replace(trained, model=PipelinePredictor(transformer, trained.model))

    def _transformed(self, job: Job) -> tuple[Any, Job]:
        transformer, inputs = fresh_copy(self._source.for_job(job)[:-1], job.fit.seed), job.data.inputs
        train, y = job.fit.train, job.data.target.as_given(job.fit.train)
        with seeded(job.fit.seed) if has_own_code(transformer) else contextlib.nullcontext():
            features = transform_all(transformer, inputs.source.features, y, train)
        if not is_numeric(features):
            raise InputError("The Pipeline gives its network columns that are not numbers. Encode them.")
        refuse_non_finite(features, None, allow_nan=False)
        return transformer, Job(job.fit, replace(job.data, inputs=Inputs(SharedRows(features))))


def _check_translatable(model: Any) -> None:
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


def translate(model: Any, job: Job) -> ModelSpec:
    """The network and its training, from the initial weights that the model's `random_state` gives."""
    _check_translatable(model)
    shape, target = job.data.inputs.shape, job.data.target
    if len(shape) != 1:
        raise InputError(f"{type(model).__name__} takes flat rows, but these have shape {shape}. Reshape X.")
    outputs = 1 if target.is_binary else target.n_outputs
    name = "sigmoid" if target.is_binary else target.task.default_loss
    # Its gradients sum over the outputs, and its squared error is halved.
    scale = {"softmax": 1, "sigmoid": outputs, "squared": outputs / 2}[name]
    loss = Loss(name, scale, divide_by_weights=True, divide_penalty=True)
    batch_size = 200 if model.batch_size == "auto" else model.batch_size
    is_scaled = model.solver == "sgd" and model.learning_rate == "invscaling"
    schedule = InverseScaling(model.power_t, len(job.fit.train)) if is_scaled else None
    optimizer, stopping = _optimizer(model), _stopping(model, job)
    policies, share = (stopping,) if stopping else (), model.validation_fraction * model.early_stopping
    training = Training(
        loss, optimizer, model.max_iter, batch_size, schedule, policies, model.shuffle, stopping_share=share
    )
    return ModelSpec(_network(model, shape[0], outputs), training)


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
    if not target.task.is_discrete and target.n_outputs > 1:
        raise Untranslatable("its stopping rule weighs several targets differently from its gradient")
    # It waits one epoch longer than its setting says, and a gain of exactly `tol` counts.
    patience, gain = int(min(model.n_iter_no_change, model.max_iter)) + 1, model.tol - 1e-12
    if not model.early_stopping:
        if job.data.weights is not None:
            raise Untranslatable("its stopping rule averages weighted losses in a way of its own")
        return Stopping(patience, Monitor(Figure("loss", "train"), min_gain=gain), restore_best=False)
    if target.task.is_discrete:
        return Stopping(patience, Monitor(Figure("accuracy"), maximize=True, min_gain=gain))
    # It watches R², which is 1 − 2·loss/variance on the stopping rows.
    rows = job.fit.stop if len(job.fit.stop) else job.fit.train
    weights = None if job.data.weights is None else job.data.weights[rows]
    variance = float(np.cov(target.values[rows, 0], aweights=weights, ddof=0))
    return Stopping(patience, Monitor(min_gain=gain * variance / 2))


@dataclass(frozen=True)
class InverseScaling:
    """After each epoch the rate falls with a power of the rows seen so far."""

    power: float
    rows: int
    __name__ = "invscaling"

    def __call__(self, steps: np.ndarray, per_epoch: int, epochs: int) -> np.ndarray:
        return (steps // per_epoch * self.rows + 1.0) ** -self.power
