"""Refusing an estimator that would bring earlier training through `clone` into the fits."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

from foldwise.data.dataset import Dataset
from foldwise.data.features import as_array
from foldwise.data.preprocessing.inputs import Inputs, Preprocessor, SharedRows
from foldwise.data.preprocessing.preparation import FitData
from foldwise.engines.outputs import are_probabilities, interpret
from foldwise.engines.pretrained import REMEDY, refuse_if_trained
from foldwise.engines.protocol import Job, Prediction, Settings
from foldwise.engines.seeding import seeded
from foldwise.engines.sklearn.copying import fitted_steps, fresh_copy, is_prefit
from foldwise.engines.sklearn.model import (
    Steps,
    all_parts,
    has_base,
    is_estimator,
    is_keras_wrapper,
    is_skorch_net,
    placed_parts,
    refuse_pairwise,
)
from foldwise.engines.sklearn.wrappers import TensorForm
from foldwise.errors import InputError
from foldwise.splits import Fit

MOST_NETWORKS, ROWS_AT_ONCE = 4, 128
_NOT_LEARNED = {"n_features_in_", "feature_names_in_"}


def checked_transformer(preprocess: Any, dataset: Dataset, settings: Settings) -> Any:
    """The `preprocess` argument, as the fits should clone it."""
    if not is_estimator(preprocess):
        return preprocess
    refuse_pairwise(preprocess)
    rows = np.arange(len(dataset))
    data = FitData(Inputs(SharedRows(dataset.features)), dataset.target, None, Preprocessor())
    refuse_earlier_training(preprocess, Job(Fit(0, 0, 0, 0, rows, rows[:0], rows[:0]), data), settings)
    return fresh_copy(preprocess, None)


def refuse_earlier_training(model: Any, sample: Job, settings: Settings) -> None:
    """Refuse parts that stay fitted, and networks that predict too well to be new or hold statistics of X."""
    if not settings.pretrained:
        _refuse_fitted_parts(model)
    for part, before in placed_parts(model):
        if is_keras_wrapper(part) or (is_estimator(part) and not settings.pretrained and _has_network(part)):
            # If it cannot run at all, its fit will say why.
            with seeded(sample.fit.seed), contextlib.suppress(_CannotRun):
                _check_networks(fresh_copy(part, 0), before, sample, settings)


def _refuse_fitted_parts(model: Any) -> None:
    for part in all_parts(model):
        if reason := _keeps_training(part):
            raise InputError(f"{reason}. {REMEDY}")
    for part in all_parts(fresh_copy(model, None), through_code=True):
        if is_estimator(part) and _is_fitted(part):
            raise InputError(
                f"The model holds or uses a fitted {type(part).__name__}, which is frozen: cloning does not "
                f"reset it, as with a FrozenEstimator. {REMEDY}"
            )


def _keeps_training(part: Any) -> str | None:
    """Why this part would bring earlier training into the fits, if it would."""
    if is_prefit(part):
        return f"{type(part).__name__} is set to prefit, so its estimators stay frozen as they were fitted"
    if has_base(part, "skorch.LoadInitState"):
        return "LoadInitState starts each fit from a checkpoint's weights"
    if is_skorch_net(part) and part.history and vars(part).get("module_") is part.module:
        return "The skorch net has been fitted, which trained the module that it was given"
    is_warm = is_keras_wrapper(part) and part.warm_start
    if is_warm and int(getattr(getattr(part.model, "optimizer", None), "iterations", 0)):
        return "The Keras wrapper has a warm start, and its model's optimiser has already taken steps"
    return None


def _is_fitted(part: Any) -> bool:
    """Whether it has learned something. `check_is_fitted` also counts those with nothing to learn."""
    learned = {name for name in vars(part) if name.endswith("_") and not name.startswith("_")} - _NOT_LEARNED
    return bool(learned and learned - vars(BaseEstimator.__sklearn_clone__(part)).keys())


def refuse_shared_networks(model: Any) -> None:
    """Refuse a wrapper's builder that takes a network from outside, which all fits would then train."""
    for part in all_parts(model):
        builder = part.module if is_skorch_net(part) else part.model if is_keras_wrapper(part) else None
        if builder is None or _is_network(builder):
            continue
        for network in filter(_is_network, all_parts(builder, through_code=True)):
            if any(map(_is_trainable, _weights(network))):
                raise InputError(
                    f"The network of {type(part).__name__} is built from a {type(network).__name__} that was "
                    "made outside, so each fit would go on with the training of the last. Make it inside."
                )


def _has_network(part: Any) -> bool:
    return is_skorch_net(part) or bool(_networks_of(part))


def _networks_of(part: Any) -> list[Any]:
    """The networks in an estimator's settings, or that its code reaches, less those of inner estimators."""
    networks = list(filter(_is_network, all_parts(part, through_code=True)))
    inner = networks and all_parts(list(filter(is_estimator, all_parts(part)[1:])), through_code=True)
    return [network for network in networks if not any(network is each for each in inner)]


class _CannotRun(Exception):
    """The network does not run on these rows."""


@contextlib.contextmanager
def _trying() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise _CannotRun from error


@contextlib.contextmanager
def _evaluating(network: Any) -> Iterator[None]:
    """In training mode, a torch module would take statistics from the trial runs."""
    with contextlib.ExitStack() as restore:
        for module in () if has_base(network, "keras.Layer") else network.modules():
            restore.callback(setattr, module, "training", module.training)
            module.training = False
        yield


def _check_networks(part: Any, before: Steps, sample: Job, settings: Settings) -> None:
    """Check the networks that a part starts from, on the rows as they reach it."""
    with _trying():
        inputs = sample.data.inputs
        job = _with_inputs(sample, fitted_steps(before, sample)(inputs.take(np.arange(len(inputs)))))
        networks = _starting_networks(part, job)
    for network in networks:
        with contextlib.suppress(_CannotRun), _evaluating(network):
            _check_network(part, network, job, Settings(pretrained=settings.pretrained))


def _with_inputs(job: Job, X: Any) -> Job:
    return replace(job, data=replace(job.data, inputs=Inputs(SharedRows(X))))


def _starting_networks(part: Any, job: Job) -> list[Any]:
    if is_skorch_net(part):
        return [part.set_params(iterator_valid__batch_size=ROWS_AT_ONCE).initialize().module_]
    if not is_keras_wrapper(part):
        networks = _networks_of(part)
        return sorted(networks, key=lambda network: -len(_weights(network)))[:MOST_NETWORKS]
    if _is_network(part.model):  # Without a warm start it draws new weights.
        return [part.model] if part.warm_start else []
    # With the targets shuffled, a builder that trains on what it is given learns nothing.
    target, rows = job.data.target, job.fit.train
    y = np.random.permutation(target.values[rows])
    y = np.eye(target.n_outputs)[y] if target.task.is_exclusive else y
    return [part.model(X=as_array(job.data.inputs.take(rows)), y=y, **part.model_kwargs or {})]


def _check_network(part: Any, network: Any, job: Job, settings: Settings) -> None:
    """Check the outputs that the network leads to, and then those of its inner layers."""
    inputs, is_keras = job.data.inputs, has_base(network, "keras.Layer")

    def direct(X: Any) -> Any:
        if is_keras:
            return network.predict_on_batch(as_array(X))
        if is_skorch_net(part):
            return part.predict_proba(TensorForm.of(part, X[:2], True).features(X))
        return network(_weights(network)[0].new_tensor(as_array(X)))

    def run(rows: np.ndarray) -> Any:
        with _trying():
            # An unfitted step may work, and it knows best what its network takes.
            with contextlib.suppress(Exception):
                return part.transform(inputs.take(rows))
            return direct(inputs.take(rows))

    run(job.fit.train[:2])
    if not settings.pretrained:
        _check_outputs(run, _weights(network), job)
    if is_keras:
        from foldwise.engines.keras.pretrained import refuse_outside_statistics, refuse_trained_submodels

        with _trying():
            direct(inputs.take(job.fit.train[:2]))
            job = _with_inputs(job, as_array(inputs.source.features))
        if not settings.pretrained:
            refuse_trained_submodels(network, job, settings)
        if is_keras_wrapper(part):
            refuse_outside_statistics(network, job, settings)
    else:
        from foldwise.engines.torch.pretrained import check_models_called

        check_models_called(run, job, ROWS_AT_ONCE)


def _check_outputs(run: Callable[[np.ndarray], Any], weights: list[Any], job: Job) -> None:
    target, matrices = job.data.target, [matrix for matrix in weights if len(matrix.shape) > 1] or weights
    with _trying():
        width = as_array(run(job.fit.train[:2])).astype(float)[0].size
        originals = [as_array(matrix).copy() for matrix in matrices]

    def predict(rows: np.ndarray, drawn: dict[int, np.ndarray]) -> Prediction:
        try:
            for place, values in drawn.items():
                _assign(matrices[place], values)
            outputs = as_array(run(rows))
        finally:  # A network that code reaches is the user's own.
            for place in drawn:
                _assign(matrices[place], originals[place])
        return interpret(outputs, target.task, "probabilities" if are_probabilities(outputs) else "logits")

    if width == target.n_outputs or (width, target.n_outputs) == (1, 2):
        refuse_if_trained(predict, originals, job)


def _is_network(part: Any) -> bool:
    return has_base(part, "torch.Module", "keras.Layer")


def _weights(network: Any) -> list[Any]:
    return list(network.weights if has_base(network, "keras.Layer") else network.parameters())


def _is_trainable(weights: Any) -> bool:
    return weights.trainable if has_base(weights, "keras.Variable") else weights.requires_grad


def _assign(weights: Any, values: np.ndarray) -> None:
    if has_base(weights, "keras.Variable"):
        weights.assign(values)
    else:
        weights.data = weights.data.new_tensor(values)
