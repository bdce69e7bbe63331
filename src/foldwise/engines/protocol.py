"""What an engine is given, and what it gives back."""

import contextlib
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

import numpy as np

from foldwise.data.preprocessing.inputs import Inputs
from foldwise.data.preprocessing.preparation import FitData
from foldwise.data.target import Target
from foldwise.errors import DivergenceError
from foldwise.metrics.out_of_fold import OutOfFold
from foldwise.metrics.thresholds import Threshold
from foldwise.splits import Fit

HISTORY = ("loss", "accuracy", "val_loss", "val_accuracy", "stop_loss", "stop_accuracy")
"""The columns of a fit's history: on its training, test and stopping rows. NaN where there is no figure."""


@dataclass(frozen=True)
class Settings:
    """The arguments of `cross_validate` that concern training. None means that the user left it out."""

    epochs: int | None = None
    batch_size: int | None = None
    patience: int | None = None
    shuffle: bool = True
    callbacks: tuple[Any, ...] = ()
    augment: Callable[..., Any] | None = None
    pretrained: bool = False
    engine: str = "auto"
    device: str | None = None
    seed: int = 0


@dataclass(frozen=True, eq=False)
class Job:
    """A fit with its prepared data."""

    fit: Fit
    data: FitData
    label: str = field(default="", kw_only=True)
    """A relative path that tells the fit's experiment from the others of the same call."""
    remake: "Callable[[Fit], Job] | None" = field(default=None, kw_only=True, repr=False)
    """Makes the job of another fit on the same data, with preprocessing of its own."""

    def own_path(self, path: str, is_folder: bool = False) -> str:
        """Where this fit writes what the user sent to `path`: in a folder named after it and its label."""
        parent, file = (path, "") if is_folder else os.path.split(path)
        folder = f"{self.label}/repeat-{self.fit.repeat}-fold-{self.fit.fold}".lstrip("/")
        return "/".join(filter(None, [parent.rstrip("/") or parent, folder, file]))


@dataclass(frozen=True, eq=False)
class Prediction:
    """A model's answers for some rows."""

    predicted: np.ndarray
    """In the form of `Target.values`."""
    confidence: np.ndarray | None = None
    """(rows, classes or labels): probabilities, or else decision values."""
    threshold: Threshold | None = None
    """What decided `predicted`, if the model's own rule did not."""

    def at(self, threshold: Threshold | None) -> "Prediction":
        """The answers that the probabilities come to at this threshold, if there is one."""
        if threshold is None or self.confidence is None:
            return self
        return Prediction(threshold.decide(self.confidence), self.confidence, threshold)

    def as_one_fit(self, target: Target, rows: np.ndarray, is_probability: bool) -> OutOfFold:
        """The answers, which are for these rows of the target, in the form that metrics take."""
        return OutOfFold(
            task=target.task,
            truth=target.values,
            labels=target.labels,
            rows=rows,
            predicted=self.predicted,
            confidence=self.confidence,
            is_probability=is_probability,
            bounds=np.array([0, len(rows)]),
            repeats=np.zeros(1, int),
            train_sizes=np.zeros(1, int),
            positive=target.positive,
        )

    def require_finite(self, fit: Fit, epochs: int) -> None:
        """Raise DivergenceError for NaN or infinity."""
        if not np.isfinite(self.predicted if self.confidence is None else self.confidence).all():
            when = f" after epoch {epochs}" if epochs else ""
            raise DivergenceError(
                f"The fit for {fit} predicts NaN or infinity{when}. Lower the learning rate or scale X."
            )


class Predictor(Protocol):
    """A trained model. It can be pickled."""

    def predict(self, inputs: Inputs, rows: np.ndarray) -> Prediction:
        """The answers for these rows of the inputs."""
        ...


@dataclass(frozen=True, eq=False)
class Trained:
    """What training one job gives."""

    model: Predictor
    prediction: Prediction
    """For the fit's test rows."""
    history: np.ndarray
    """A row of `HISTORY` for each epoch."""
    kept_epoch: int | None = None
    """The epoch, counted from 1, whose weights early stopping went back to."""


@dataclass(frozen=True)
class ModelInfo:
    """What an engine trains and how, in words and flags for the result to show."""

    engine: Literal["compiled", "keras", "torch", "sklearn", "lightning", "custom"]
    model: str
    training: str
    shared_weights: bool = False
    """Whether every fit starts from the same weights."""
    is_linear: bool = False
    """Whether it has hidden layers but no activations."""
    confidence: Literal["probabilities", "decision values"] | None = "probabilities"
    epochs: int | None = None
    """The most that a fit trains for."""
    notes: tuple[str, ...] = ()
    doubt: str | None = None
    """Why its loss may not be the one that the user meant, as a finding's message."""


class Halted(Exception):
    """A fit gave up because the run is ending."""


class Watcher:
    """Receives progress, on the training threads, and can halt training."""

    def __init__(self) -> None:
        self.halt = np.zeros(1, bool)  # An array, so that compiled code can watch it too.

    def epochs_done(self, fit: Fit, history: np.ndarray) -> None:
        """Takes the fit's history so far. Engines call it after an epoch, or after several quick ones."""

    def silenced(self) -> "Watcher":
        """One for inner fits, which halts with this one and shows no progress."""
        silent = Watcher()
        silent.halt = self.halt
        return silent

    def stop_if_halted(self) -> None:
        """Raise Halted if the run is ending."""
        if self.halt[0]:
            raise Halted


class Engine(Protocol):
    """Trains jobs. It holds a model and settings, and can be sent to another process with cloudpickle."""

    model_info: ModelInfo
    stopping_share: float
    """The part of each fit's training rows that it wants set aside for early stopping."""
    concurrency: Literal["threads", "processes", "none"]
    """How fits can run side by side on one machine."""
    fits_at_once: int
    """How many jobs `train` would like to be given together."""
    model_bytes: int
    """The size of one trained model, or zero if that cannot be known beforehand."""

    def train(self, jobs: Sequence[Job], watcher: Watcher) -> Iterator[Trained]:
        """Train these fits, and yield what came of each, in order."""
        ...

    def identity(self) -> Mapping[str, Any]:
        """Named values that change if the model, its initial weights or its training do."""
        ...


class EngineWrapper:
    """An engine that trains with another, and is like it in whatever a subclass does not change."""

    def __init__(self, engine: Engine) -> None:
        self._engine, self.model_info, self.model_bytes = engine, engine.model_info, engine.model_bytes
        self.concurrency, self.fits_at_once = engine.concurrency, engine.fits_at_once
        self.stopping_share = engine.stopping_share

    def identity(self) -> Mapping[str, Any]:
        """The wrapped engine's."""
        return self._engine.identity()

    @property
    def wrapped(self) -> Engine:
        return self._engine


class Untranslatable(Exception):
    """The compiled engine cannot train exactly this model. Each argument completes "..., because"."""

    def __str__(self) -> str:
        return "; ".join(self.args)


class Obstacles:
    """Gathers the reasons why a model cannot be translated, and raises them together at the end of a block.

    with Obstacles() as obstacles:
        with obstacles.noted():
            loss = translate_loss(model)
        with obstacles.noted():
            optimizer = translate_optimizer(model)
    """

    def __init__(self) -> None:
        self.reasons: list[str] = []

    def add(self, *reasons: str) -> None:
        """Note these reasons, each once."""
        self.reasons = list(dict.fromkeys([*self.reasons, *reasons]))

    @contextlib.contextmanager
    def noted(self) -> Iterator[None]:
        """Note the reasons of an Untranslatable that ends the block, and go on after it."""
        try:
            yield
        except Untranslatable as obstacle:
            self.add(*obstacle.args)

    def __enter__(self) -> "Obstacles":
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, Untranslatable):
            self.add(*error.args)
        elif error is not None:
            return
        if self.reasons:
            raise Untranslatable(*self.reasons) from None
