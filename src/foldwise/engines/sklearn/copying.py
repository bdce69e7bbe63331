"""Each fit's untrained copy of an estimator. `clone` alone loses some settings and shares others."""

import copy
from collections.abc import Callable
from typing import Any

from sklearn import get_config
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import make_pipeline

from foldwise.data.preprocessing.transformers import seed_open_states
from foldwise.engines.protocol import Job
from foldwise.engines.sklearn.model import Steps, all_parts, has_base, is_estimator, is_keras_wrapper


def fresh_copy(model: Any, seed: int | None) -> Any:
    """An untrained copy, with the fit's seed wherever the user left `random_state` open."""
    fresh = clone(model)
    originals = {"": model, **model.get_params()}
    for name, part in {"": fresh, **fresh.get_params()}.items():
        if is_estimator(part) and part is not originals[name]:
            _restore(part, originals[name])
    seed_open_states(fresh, seed)
    if (container := get_config()["transform_output"]) != "default":
        _keep_output_container(fresh, container)
    return fresh


def fitted_steps(steps: Steps, sample: Job) -> Callable[[Any], Any]:
    """What these steps of a Pipeline do to new rows after the sample's fit."""
    rows, target = sample.fit.train, sample.data.target
    kept = [step for _, step in steps if is_estimator(step) and not hasattr(step, "fit_resample")]
    if not kept:
        return lambda X: X
    pipeline = fresh_copy(make_pipeline(*kept), 0)
    return pipeline.fit(sample.data.inputs.take(rows), target.decode(target.values[rows])).transform


def is_prefit(part: Any) -> bool:
    """Whether it expects the estimators in its settings to be fitted already."""
    settings = vars(part) if is_estimator(part) else {}
    return settings.get("prefit") is True or (isinstance(cv := settings.get("cv"), str) and cv == "prefit")


def _restore(part: Any, original: Any) -> None:
    """Give a cloned part what `clone` lost or shared of the original."""
    if is_prefit(part):
        if "estimators" in vars(part):
            part.estimators = [(name, _frozen(inner)) for name, inner in original.estimators]
        else:
            part.estimator = _frozen(original.estimator)
    elif is_keras_wrapper(part):
        # Its clone forgets `fit_kwargs`, and with a warm start would train the user's own model.
        part.fit_kwargs = copy.deepcopy(original.fit_kwargs)
        if part.warm_start and has_base(part.model, "keras.Model"):
            part.model = copy.deepcopy(part.model)


def _frozen(estimator: Any) -> Any:
    return estimator if isinstance(estimator, str | FrozenEstimator) else FrozenEstimator(estimator)


def _keep_output_container(model: Any, container: Any) -> None:
    """Write the caller's setting into each transformer, so that it still works once that has ended."""
    parts = [part for part in all_parts(model) if is_estimator(part)]
    frozen = {id(inner) for part in parts if isinstance(part, FrozenEstimator) for inner in all_parts(part)}
    for part in parts:
        if id(part) not in frozen and hasattr(part, "set_output"):
            # Unlike `set_output`, this leaves alone what the user chose for a step.
            vars(part).setdefault("_sklearn_output_config", {}).setdefault("transform", container)
