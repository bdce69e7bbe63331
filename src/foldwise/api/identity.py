"""What must be the same for stored fits to stand in for new ones."""

import dataclasses
import weakref
from typing import Any

import numpy as np

from foldwise.api.experiment import Experiment
from foldwise.data.preprocessing.preparation import Preparation
from foldwise.engines.frameworks import framework_of
from foldwise.engines.hashing import fingerprint
from foldwise.engines.jobs import make_job
from foldwise.engines.pretrained import raw_outputs
from foldwise.execution.library_settings import LibrarySettings

PROBED_ROWS, PROBED_OUTPUTS = 8, 16
LONGEST_LITERAL = 60

# A search's candidates share their features, which may be gigabytes.
_known_features: weakref.WeakKeyDictionary[Preparation, str] = weakref.WeakKeyDictionary()

_TORCH_SETTINGS = "dtype", "matmul precision", "autocast"
_SKLEARN_SETTINGS = "transform_output", "enable_metadata_routing", "array_api_dispatch"


def identity_of(experiment: Experiment) -> dict[str, str]:
    """All that decides the fits, as named literals and hashes. Metrics, refit and n_jobs change no fit."""
    values = (
        _data(experiment)
        | _training(experiment)
        | {f"model's {name}": v for name, v in _model(experiment).items()}
    )
    return {name: _spelled(value) for name, value in values.items()}


def probe_of(experiment: Experiment) -> list[float]:
    """A few outputs of the first fit's untrained model, which show edits that no hash of its code can.

    There are none where the hashes cover every number that is trained, or the outputs are random.
    """
    trainer, framework = experiment.trainer, framework_of(experiment.source.example)
    predict = getattr(framework, "untrained_prediction", None)
    if predict is None or (trainer.engine.model_info.engine == "compiled" and trainer.body is None):
        return []
    job = make_job(trainer.preparation, trainer.plan.fit(0))
    rows = job.fit.train[np.linspace(0, len(job.fit.train) - 1, PROBED_ROWS, dtype=int)]
    once, again = (
        raw_outputs(predict(experiment.source, job, experiment.config.settings, rows), job.data.target)
        for _ in "12"
    )
    return once[:, :PROBED_OUTPUTS].ravel().tolist() if np.allclose(once, again, 1e-3, 1e-6) else []


def _data(experiment: Experiment) -> dict[str, Any]:
    plan, preparation, reader = (
        experiment.trainer.plan,
        experiment.trainer.preparation,
        experiment.metadata.reader,
    )
    if preparation not in _known_features:
        _known_features[preparation] = fingerprint(preparation.source.features)
    return {
        "rows": len(plan.target.values),
        "features": [_known_features[preparation]],
        "columns": reader.columns,
        "task": plan.target.task.name,
        "targets": [
            _fields(plan.target, "task", "name", "positive", "is_ordered"),
            experiment.metadata.positions,
        ],
        "groups": plan.groups,
        "time": plan.time,
        "gap": plan.gap,
        "fits": len(plan),
        "splits": [plan.splits, plan.seed, plan.clusters, *([] if plan.order is None else [plan.order])],
        "preprocess": _as_fits_get_it(experiment.config.preprocess),
        "categories": reader.schema and reader.schema.categories,
        "sample_weight": preparation.weights,
        "class_weight": preparation.class_weight,
    }


def _training(experiment: Experiment) -> dict[str, Any]:
    engine = experiment.trainer.engine.model_info.engine
    values = _fields(experiment.config.settings, "pretrained") | {"engine": engine}
    for library in {"foldwise", engine} & experiment.metadata.versions.keys():
        values[f"{library}'s version"] = experiment.metadata.versions[library].partition("+")[0]
    return values | _library_settings(_framework_name(experiment))


def _library_settings(framework: str) -> dict[str, Any]:
    """The global settings that change what is trained."""
    current = LibrarySettings.of_this_thread().values
    settings = {name: value for name, value in current.get("config", {}).items() if name in _SKLEARN_SETTINGS}
    if framework == "keras":
        from foldwise.engines.keras.environment import current_config

        settings |= current_config()
    elif framework == "torch":
        settings |= {name: value for name, value in current.items() if name.startswith(_TORCH_SETTINGS)}
    return settings


def _model(experiment: Experiment) -> dict[str, Any]:
    """What the engine trains in the first fit, and what the user gave, which decides the other fits."""
    model = experiment.source.example
    if not experiment.config.pretrained:
        model = _as_fits_get_it(model)
    is_declared = dataclasses.is_dataclass(model) and type(model).__module__.startswith("foldwise.")
    given = _fields(model) if is_declared else {"definition": model}
    return {**experiment.trainer.engine.identity(), **given, "builder": experiment.source.builder}


def _framework_name(experiment: Experiment) -> str:
    return getattr(framework_of(experiment.source.example), "__name__", "").rpartition(".")[2]


def _as_fits_get_it(value: Any) -> Any:
    """The value, or an estimator's clone, since what it has learned reaches no fit."""
    if not hasattr(value, "get_params"):
        return value
    from sklearn.base import clone

    return clone(value)


def _fields(record: Any, *left_out: str) -> dict[str, Any]:
    return {f.name: getattr(record, f.name) for f in dataclasses.fields(record) if f.name not in left_out}


def _spelled(value: Any) -> str:
    """A short literal as itself, so that a message can show it, and anything else as its hash."""
    given = value if type(value) is tuple else (value,)
    items = [item.item() if isinstance(item, np.number) else item for item in given]
    if all(item is None or type(item) in (str, int, float, bool) for item in items):
        text = str(tuple(items) if type(value) is tuple else items[0])
        if len(text) <= LONGEST_LITERAL:
            return text
    return fingerprint(value)
