"""scikit-learn's side of `engines.verification`."""

import warnings
from collections.abc import Hashable
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import clone

from foldwise.data.features import as_matrix
from foldwise.engines import verification
from foldwise.engines.protocol import Job, Prediction
from foldwise.engines.verification import Step, Values
from foldwise.graph.network import Parameter
from foldwise.graph.training import ModelSpec

_VERIFIED: set[Hashable] = set()
_ONE_STEP = {
    "solver": "sgd",
    "learning_rate": "constant",
    "learning_rate_init": 1.0,
    "momentum": 0.0,
    "batch_size": verification.ROWS,
    "early_stopping": False,
    "random_state": 0,
    "verbose": False,
}


def verify(model: Any, spec: ModelSpec, job: Job) -> None:
    """Raise Untranslatable unless the spec trains as this MLPClassifier or MLPRegressor does."""
    step = partial(_step, model, list(spec.network.parameters()), job)
    verification.verify(spec, job, lambda: step, _VERIFIED, model.activation)


def _step(model: Any, parameters: list[Parameter], job: Job, rows: np.ndarray, values: Values) -> Step:
    target, weights = job.data.target, job.data.weights
    X, y = as_matrix(job.data.inputs.take(rows)).astype(np.float64), target.values[rows]
    options: dict[str, Any] = {} if weights is None else {"sample_weight": weights[rows]}
    if target.task.is_discrete:
        options["classes"] = np.arange(len(target.labels))
    model = clone(model).set_params(**_ONE_STEP)
    with warnings.catch_warnings(action="ignore"):
        model.partial_fit(X, y, **options)  # This makes its arrays.
        arrays = [array for pair in zip(model.coefs_, model.intercepts_, strict=True) for array in pair]
        for parameter, array in zip(parameters, arrays, strict=True):
            array[:] = values[parameter]
        outputs = model.predict_proba(X) if target.task.is_discrete else model.predict(X)
        model.partial_fit(X, y, **options)
    # For several targets it reports their mean error, but follows the gradient of their sum.
    loss = model.loss_ if target.task.is_discrete or target.n_outputs == 1 else None
    return Step(Prediction(outputs.reshape(len(X), -1)), loss, dict(zip(parameters, arrays, strict=True)))
