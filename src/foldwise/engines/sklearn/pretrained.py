"""Refusing an estimator that would bring earlier training through `clone` into the fits."""

import contextlib
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

from foldwise.data.features import as_array
from foldwise.engines.outputs import OutputKind, are_probabilities, interpret
from foldwise.engines.pretrained import REMEDY, refuse_if_trained
from foldwise.engines.protocol import Job, Prediction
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
)
from foldwise.engines.sklearn.wrappers import TensorForm
from foldwise.errors import InputError

_NOT_LEARNED = {"n_features_in_", "feature_names_in_"}


def checked_transformer(preprocess: Any, pretrained: bool) -> Any:
    """The `preprocess` argument, as the fits should clone it."""
    if not is_estimator(preprocess):
        return preprocess
    if not pretrained:
        _refuse_fitted_parts(preprocess)
    return fresh_copy(preprocess, None)


def refuse_earlier_training(model: Any, sample: Job) -> None:
    """Refuse parts that stay fitted, and networks that predict too well to be new."""
    _refuse_fitted_parts(model)
    for part, before in placed_parts(model):
        if is_estimator(part) and _starts_from_a_network(part):
            # It may get only some of the columns. If it cannot run at all, its fit will say why.
            with seeded(sample.fit.seed), contextlib.suppress(_CannotRun):
                _refuse_trained_network(fresh_copy(part, 0), before, sample)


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
    if _continues_keras_model(part) and int(getattr(part.model.optimizer, "iterations", 0)):
        return "The Keras wrapper has a warm start, and its model's optimiser has already taken steps"
    return None


def _continues_keras_model(part: Any) -> bool:
    return is_keras_wrapper(part) and part.warm_start and _is_network(part.model) and part.model.compiled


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
            if _trainable_weights(network):
                raise InputError(
                    f"The network of {type(part).__name__} is built from a {type(network).__name__} that was "
                    "made outside, so each fit would go on with the training of the last. Make it inside."
                )


def _starts_from_a_network(part: Any) -> bool:
    if is_keras_wrapper(part):  # Otherwise it draws new weights.
        return _continues_keras_model(part)
    return any(map(_is_network, part.get_params(deep=False).values()))


class _CannotRun(Exception):
    """The network does not run on these rows, or its outputs are not shaped like the targets."""


def _refuse_trained_network(wrapper: Any, before: Steps, sample: Job) -> None:
    target = sample.data.target
    try:
        steps = fitted_steps(before, sample)
        settings = [wrapper.initialize().module_] if is_skorch_net(wrapper) else vars(wrapper).values()
    except Exception as error:
        raise _CannotRun from error
    network = max(filter(_is_network, settings), key=lambda network: len(_trainable_weights(network)))
    weights = _trainable_weights(network)
    matrices = [matrix for matrix in weights if len(matrix.shape) > 1] or weights
    originals = [as_array(matrix).copy() for matrix in matrices]

    def predict(rows: np.ndarray, drawn: dict[int, np.ndarray]) -> Prediction:
        for place, matrix in enumerate(matrices):
            _assign(matrix, drawn.get(place, originals[place]))
        try:
            X = steps(sample.data.inputs.take(rows))
            if is_skorch_net(wrapper):
                outputs = wrapper.predict_proba(TensorForm.of(wrapper, X[:2], True).features(X))
            elif has_base(network, "keras.Model"):
                outputs = network.predict_on_batch(as_array(X))
            else:
                outputs = as_array(network.eval()(matrices[0].new_tensor(as_array(X))))
        except Exception as error:
            raise _CannotRun from error
        if outputs[0].size != target.n_outputs and (outputs[0].size, target.n_outputs) != (1, 2):
            raise _CannotRun
        kind: OutputKind = "probabilities" if are_probabilities(outputs) else "logits"
        return interpret(outputs, target.task, kind)

    if matrices:
        refuse_if_trained(predict, originals, sample)


def _is_network(part: Any) -> bool:
    return has_base(part, "torch.Module", "keras.Layer")


def _trainable_weights(network: Any) -> list[Any]:
    if has_base(network, "keras.Layer"):
        return list(network.trainable_weights)
    return [weights for weights in network.parameters() if weights.requires_grad]


def _assign(weights: Any, values: np.ndarray) -> None:
    if has_base(weights, "keras.Variable"):
        weights.assign(values)
    else:
        weights.data = weights.data.new_tensor(values)
