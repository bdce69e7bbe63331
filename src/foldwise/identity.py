"""What must be the same for stored fits to stand in for new ones."""

import dataclasses
import weakref
from numbers import Real
from typing import Any

from foldwise.data.preparation import Preparation
from foldwise.engines.fingerprints import fingerprint
from foldwise.study import Study

# A search's candidates share their features, which may be gigabytes.
_known_features: weakref.WeakKeyDictionary[Preparation, str] = weakref.WeakKeyDictionary()


def identity_of(study: Study) -> dict[str, str]:
    """By name, so that a difference can be named. Metrics, refit and the machinery change no fit."""
    plan, preparation, engine = study.trial.plan, study.trial.preparation, study.trial.engine
    target, settings = plan.target, study.options.settings
    if preparation not in _known_features:
        _known_features[preparation] = fingerprint(preparation.source.features)
    data = {
        "rows": len(target.values),
        "features": _known_features[preparation],
        "columns": study.setup.reader.columns,
        "task": target.task,
        "targets": (target.values, target.labels, study.setup.positions),
        "groups": plan.groups,
        "time": plan.time,
        "gap": plan.gap,
        "fits": len(plan),
        "splits": (plan.fingerprint, [(split.repeat, split.fold) for split in plan.splits]),
        "preprocess": study.options.preprocess,
        "categories": study.setup.reader.schema and study.setup.reader.schema.categories,
        "sample_weight": preparation.weights,
        "class_weight": preparation.class_weight,
    }
    training = {field.name: getattr(settings, field.name) for field in dataclasses.fields(settings)}
    del training["pretrained"]
    training |= {"engine": engine.recipe.engine, "model": engine.recipe.model}
    model = {f"model's {name}": text for name, text in engine.identity().items()}
    return {name: _spelled(value) for name, value in (data | training).items()} | model


def _spelled(value: Any) -> str:
    if isinstance(value, tuple) and not value:
        return "None"
    return str(value) if value is None or isinstance(value, str | Real) else fingerprint(value)
