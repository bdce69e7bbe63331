"""The frameworks that foldwise knows, and what the package for each must offer."""

import functools
import importlib
from typing import Any, Protocol

import numpy as np

from foldwise.data.preprocessing.preparation import InputSpec
from foldwise.data.task import Predicts
from foldwise.data.torch_datasets import is_torch_dataset
from foldwise.engines.frozen import Body
from foldwise.engines.protocol import Engine, Job, Prediction, Predictor, Settings
from foldwise.engines.source import ModelSource

# Going by the names of a model's base classes spares importing frameworks that are not in use.
_FRAMEWORKS = {
    "foldwise.models.builtin.BuiltIn": "builtin",
    "keras.src.models.model.Model": "keras",  # On the torch backend it is a torch module too.
    "foldwise.models.custom.Custom": "custom",
    "foldwise.models.lightning.Lightning": "lightning",
    "lightning.pytorch.core.module.LightningModule": "lightning",
    "pytorch_lightning.core.module.LightningModule": "lightning",
    "foldwise.models.torch.Torch": "torch",
    "torch.nn.modules.module.Module": "torch",
    "sklearn.base.BaseEstimator": "sklearn",
}


class Framework(Protocol):
    """A module of `foldwise.engines` that knows one family of models."""

    def input_spec(self, model: Any) -> InputSpec:
        """The form in which the model takes its rows."""

    def predicts(self, model: Any) -> Predicts:
        """What the model's loss or type says about the task."""

    def check(self, source: ModelSource, sample: Job, settings: Settings) -> None:
        """Raise InputError for whatever is wrong whichever engine runs it."""

    def split_frozen(
        self, source: ModelSource, sample: Job, settings: Settings
    ) -> tuple[Body, ModelSource] | None:
        """The model's frozen beginning, if it has one, and the rest as a model of the same family."""

    def compiled_engine(self, source: ModelSource, sample: Job, settings: Settings) -> Engine:
        """The compiled engine for the model. Raises Untranslatable if it would train differently."""

    def own_engine(self, source: ModelSource, sample: Job, settings: Settings) -> Engine:
        """The engine that trains the model in its framework. The built-in models have none."""

    def export(self, model: Any, trained: Predictor) -> Any:
        """A copy of the user's `model`, holding the weights that a fit ended with on any engine."""


class TensorFramework(Framework, Protocol):
    """What Keras and torch offer besides, because a hash of plain attributes cannot identify their models."""

    def parts(self, value: Any) -> Any:
        """The values that stand for one of the framework's objects in a hash, or None for its attributes."""

    def untrained_prediction(
        self, source: ModelSource, job: Job, settings: Settings, rows: np.ndarray
    ) -> Prediction:
        """What the job's model gives for these rows before any training."""


def family_of(kind: type) -> str | None:
    """The name of the package for models of this class, or None if they are no models."""
    bases = {f"{base.__module__}.{base.__qualname__}" for base in kind.__mro__}
    return next((name for base, name in _FRAMEWORKS.items() if base in bases), None)


def takes_rows_as_given(model: Any, X: Any) -> bool:
    """Whether the model, or what this class builds, reads X itself."""
    model = getattr(model, "func", model) if isinstance(model, functools.partial) else model
    family = family_of(model if isinstance(model, type) else type(model))
    return family == "custom" or (family == "lightning" and is_torch_dataset(X))


def framework_of(model: Any) -> Framework | None:
    """The module for the model's family, or None if it is not a model."""
    name = family_of(type(model))
    return None if name is None else importlib.import_module(f"foldwise.engines.{name}")
