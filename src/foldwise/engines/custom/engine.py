"""Training that the user's own code does: a function, or a library's trainer."""

import contextlib
import copy
import sys
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np

from foldwise.data.items import targets_like
from foldwise.engines.custom import environment
from foldwise.engines.custom.answers import Answers, column_order
from foldwise.engines.custom.checks import given_settings
from foldwise.engines.custom.history import Log
from foldwise.engines.custom.model import asked_for, describe
from foldwise.engines.custom.outside import OutsideState
from foldwise.engines.custom.predictor import CustomPredictor
from foldwise.engines.protocol import Job, ModelInfo, Prediction, Predictor, Settings, Trained, Watcher
from foldwise.engines.source import ModelSource, builder_arguments
from foldwise.graph.policies import STOPPING_SHARE


class OwnLoopEngine(ABC):
    """Runs other code for each fit, with its own seed, folder and log. See `engines.protocol.Engine`."""

    fits_at_once = 1
    model_bytes = 0

    def __init__(self, source: ModelSource, settings: Settings, device: str | None) -> None:
        self._source, self._settings, self._device = source, settings, device
        # Fits would compete for a GPU's memory.
        self.concurrency: Literal["threads", "processes", "none"] = (
            "processes" if device in (None, "cpu") else "none"
        )

    def identity(self) -> dict[str, Any]:
        """Nothing beyond the user's model, whose code and closures count for every engine."""
        return {}

    def train(self, jobs: Sequence[Job], watcher: Watcher) -> Iterator[Trained]:
        for job in jobs:
            watcher.stop_if_halted()
            with environment.own_folder(self._source.out, job) as folder:
                trained = self._train(job, folder, watcher)
            yield trained

    def _train(self, job: Job, folder: Path, watcher: Watcher) -> Trained:
        log = Log(job.fit, watcher)
        with environment.isolated(job.fit.seed, self._device):
            model = self._fit(job, folder, log)
        history = log.history()
        return Trained(model, self._predict(model, job), history, log.kept_epoch)

    def _predict(self, model: Any, job: Job) -> Prediction:
        return model.predict(job.data.inputs, job.fit.test)

    @abstractmethod
    def _fit(self, job: Job, folder: Path, log: Log) -> Predictor:
        """Train on the job's training rows."""


class CustomEngine(OwnLoopEngine):
    """Calls a training function for each job."""

    def __init__(self, source: ModelSource, sample: Job, settings: Settings) -> None:
        train = source.example.train
        self._frameworks = environment.frameworks_used(train)
        environment.load(self._frameworks)
        self._keras: Any = None
        if "keras" in self._frameworks and "keras" in sys.modules:
            from foldwise.engines.keras.environment import Environment

            self._keras = Environment()
        super().__init__(
            source, settings, str(settings.device) if settings.device else self._default_device()
        )
        self.stopping_share = STOPPING_SHARE if asked_for(train) & {"X_stop", "y_stop"} else 0.0
        words = [
            f"{name} {getattr(settings, name)}"
            for name in ("epochs", "batch_size", "patience")
            if getattr(settings, name)
        ]
        words += [f"{STOPPING_SHARE:.0%} of the training rows set aside for stopping"] * bool(
            self.stopping_share
        )
        self.model_info = ModelInfo(
            "custom",
            describe(train),
            ", ".join(words),
            confidence="probabilities" if sample.data.target.task.is_discrete else None,
            epochs=settings.epochs,
        )

    def _default_device(self) -> str | None:
        if (
            "torch" in self._frameworks
            and "torch" in sys.modules
            and sys.modules["torch"].cuda.is_available()
        ):
            return "cuda"
        return "gpu" if self._keras and not self._keras.on_cpu else None

    def _train(self, job: Job, folder: Path, watcher: Watcher) -> Trained:
        environment.load(self._frameworks)
        was_seeded = "torch" in sys.modules
        with self._keras.seeded(job.fit.seed) if self._keras else contextlib.nullcontext():
            trained = super()._train(job, folder, watcher)
            if "torch" in sys.modules and not was_seeded:  # A library loaded it, too late for the seed.
                trained = super()._train(job, folder, watcher.silenced())
        model: Any = trained.model
        if job.fit.index == 0:
            model.check_order(job.data.inputs, job.fit.test)
        return trained

    def _fit(self, job: Job, folder: Path, log: Log) -> Predictor:
        train, fit, data, target = self._source.for_job(job).train, job.fit, job.data, job.data.target
        is_one_hot = target.task.is_exclusive and np.shape(data.given_y)[1:] == (target.n_outputs,)
        order, asked = column_order(target, is_one_hot), asked_for(train)

        def features(rows: np.ndarray, training: bool) -> Any:
            items = data.inputs.items
            return data.inputs.take(rows) if items is None else items[rows].given(True, training)

        def targets(rows: np.ndarray) -> Any:
            values = target.as_given(rows)
            if target.soft is not None:
                values = target.soft[rows] if np.shape(data.given_y)[1:] > (1,) else target.soft[rows, -1]
            elif is_one_hot:
                values = target.as_columns(target.values[rows]).astype(np.int64)
            return targets_like(
                data.given_y, values, None if data.positions is None else data.positions[rows]
            )

        offered = {
            **builder_arguments(data.inputs.shape, target),
            "shuffle": True,
            "callbacks": (),
            **given_settings(self._settings),
            "seed": fit.seed,
            "fold": fit.fold,
            "repeat": fit.repeat,
            "folder": folder,
            "log": log,
            "classes": target.labels[order],
            "rows": None if data.positions is None else data.positions[fit.train],
            "sample_weight": None if data.weights is None else data.weights[fit.train],
        }
        if offered["callbacks"]:
            offered["callbacks"] = copy.deepcopy(list(offered["callbacks"]))
        if self.stopping_share:
            offered |= {"X_stop": features(fit.stop, training=False), "y_stop": targets(fit.stop)}
        outside = OutsideState(train)
        returned = train(
            features(fit.train, training=True),
            targets(fit.train),
            **{name: value for name, value in offered.items() if name in asked},
        )
        outside.check(returned, self._settings.pretrained)
        seen = order[np.isin(order, target.values[fit.train])] if target.task.is_exclusive else order
        answers = Answers(target.task, target.labels, order, seen, target.positive)
        return CustomPredictor(outside.pinned(returned), answers, fit.seed)
