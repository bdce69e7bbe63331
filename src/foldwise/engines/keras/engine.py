"""Training any Keras model in Keras."""

import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import keras
import numpy as np

from foldwise.engines.history import EpochLog, check_losses, check_weights
from foldwise.engines.keras import identity
from foldwise.engines.keras.adaptation import adapted_to, notes_on
from foldwise.engines.keras.batches import DEFAULT_BATCH_SIZE, Feed, arrays_of
from foldwise.engines.keras.callbacks import wants_validation
from foldwise.engines.keras.copying import Replica, Template, Values, make_template
from foldwise.engines.keras.environment import Environment, device_name, shortens_training
from foldwise.engines.keras.fit_loop import FitLoop
from foldwise.engines.keras.graph import is_stock
from foldwise.engines.keras.history import add_accuracy
from foldwise.engines.keras.losses import PAIRED_ROWS, Contract, is_row_mean, with_target_shape
from foldwise.engines.keras.model import model_for, same_weights
from foldwise.engines.keras.predictor import KerasPredictor, Runner
from foldwise.engines.keras.pretrained import find_contract, refuse_trained_model
from foldwise.engines.protocol import Job, ModelInfo, Settings, Trained, Watcher
from foldwise.engines.source import ModelSource
from foldwise.errors import InputError
from foldwise.graph.description import describe_duration
from foldwise.graph.training import Stopping


@dataclass(frozen=True, eq=False)
class _Architecture:
    """What the fits of one mould share, so that it is compiled once."""

    runner: Runner
    contract: Contract
    loop: Any


class KerasEngine:
    fits_at_once = 1
    _latest: _Architecture | None

    def __init__(self, source: ModelSource, sample: Job, settings: Settings) -> None:
        assert settings.epochs is not None
        self._settings, self._epochs = settings, settings.epochs
        self._batch_size = settings.batch_size or DEFAULT_BATCH_SIZE
        self._environment = environment = Environment(device_name(settings.device))
        self._needs_fit = bool(settings.callbacks) or shortens_training()
        model = model_for(source, sample, settings, environment)
        self._builder, self._start = source.builder, make_template(model)
        self._identity = self._identify(model)
        self.model_bytes = sum(value.nbytes for value in self._start[1])
        self._forget_compiled()
        contract = self._architecture(*self._start, sample, look_for_skill=not settings.pretrained).contract

        with environment.seeded(settings.seed):
            self._adapted = adapted_to(sample, model, settings)[1]
        if self._adapted:
            self._identity["adapted layers"] = ", ".join(self._adapted)

        is_validated = settings.patience or any(map(wants_validation, settings.callbacks))
        self.stopping_share = Stopping.share if is_validated else 0.0
        self.concurrency = self._concurrency(model)
        confidence: Any = "probabilities" if contract.gives_probabilities else "decision values"
        notes = [f"on the {keras.backend.backend()} backend", *notes_on(self._adapted)]
        if settings.callbacks and is_validated:
            notes.append(
                f"callbacks see {Stopping.share:.0%} of the training rows, set aside, as validation data"
            )
        duration = describe_duration(self._epochs, self._batch_size, settings.patience)
        self.model_info = ModelInfo(
            "keras",
            identity.describe_model(model),
            f"{identity.describe_objective(model)}, {duration}",
            shared_weights=source.builder is None or same_weights(model, source.example),
            confidence=confidence if sample.data.target.task.is_discrete else None,
            epochs=self._epochs,
            notes=tuple(notes),
        )

    def identity(self) -> dict[str, str]:
        return self._identity

    def train(self, jobs: Sequence[Job], watcher: Watcher) -> Iterator[Trained]:
        return (self._train(job, watcher) for job in jobs)

    def _train(self, job: Job, watcher: Watcher) -> Trained:
        fit, data, settings = job.fit, job.data, self._settings
        template, values = self._start_of(job)
        shared = self._architecture(template, values, job)
        values = template.reseeded(values, fit.seed)
        replica = self._ready_replica(template, values, shared.contract, job)
        trainable = set(map(id, replica.model.trainable_weights))
        untrained_losses = []

        def start_log(untrained_loss: float) -> EpochLog:
            untrained_losses.append(untrained_loss)
            return EpochLog(fit, watcher, untrained_loss, self._epochs, settings.patience)

        def largest_weight(values: Values) -> float:
            pairs = zip(replica.variables, values, strict=True)
            return float(np.max([np.abs(value).max(initial=0) for v, value in pairs if id(v) in trainable]))

        feed = self._feed(replica.model, shared.contract, job)
        log, trained = shared.loop.train(replica, feed, watcher, start_log)
        # A callback may have ended the fit before the log knew that it was the last epoch.
        check_losses(fit, log.history[:, 0], untrained_losses[0], finished=True)
        check_weights(fit, log.epochs, largest_weight(values), largest_weight(trained))
        model = KerasPredictor(
            shared.runner, self._deduplicated(trained), data.target.task, shared.contract.output_kind
        )
        prediction = model.predict(data.inputs, fit.test)
        if shared is not self._latest:
            shared.runner.release()
        return Trained(model, prediction, log.history.copy(), log.kept_epoch)

    def _start_of(self, job: Job) -> tuple[Template, Values]:
        if self._builder is None and not self._adapted:
            return self._start
        with self._environment.seeded(job.fit.seed):
            if self._builder is None:
                model = self._start[0].instantiate(self._start[1]).model
            else:
                model = model_for(ModelSource(None, self._builder), job, self._settings, self._environment)
            return make_template(adapted_to(job, model, self._settings)[0])

    def _architecture(
        self, template: Template, values: Values, job: Job, look_for_skill: bool = False
    ) -> _Architecture:
        """The latest one if it will do, as it does for a model and for nearly every function."""
        with self._lock, self._environment.seeded(self._settings.seed):
            if self._latest is not None:
                if self._latest.runner.template.matches(template):
                    return self._latest
                self._latest.runner.release()
            runner = Runner(template, self._batch_size, self._environment.device)
            prototype = template.instantiate(values)
            contract = find_contract(runner, prototype, values, job)
            if look_for_skill:
                refuse_trained_model(runner, prototype, values, contract, job)
            x = arrays_of(job.data.inputs.take(np.resize(job.fit.train, PAIRED_ROWS)))
            contract = with_target_shape(contract, prototype.model, x, job.data.target)
            self._prepare(prototype.model, contract, job)
            loop: Any = FitLoop
            if self._drives_steps(prototype.model):
                from foldwise.engines.keras.jax_loop import JaxLoop as loop
            self._latest = _Architecture(runner, contract, loop(prototype, self._environment))
            return self._latest

    def _ready_replica(self, template: Template, values: Values, contract: Contract, job: Job) -> Replica:
        with self._environment.seeded(job.fit.seed):
            replica = template.instantiate(values)
            if self._drives_steps(replica.model):
                replica.model.optimizer.build(replica.model.trainable_variables)
            else:
                self._prepare(replica.model, contract, job)
            return replica

    def _feed(self, model: Any, contract: Contract, job: Job) -> Feed:
        with self._environment.seeded(job.fit.seed):
            targets = contract.targets(job.data.target)
            return Feed(job, self._settings, targets, keras.config.floatx(), is_row_mean(model))

    def _prepare(self, model: Any, contract: Contract, job: Job) -> None:
        """Make the variables of the optimiser, loss and metrics, as `fit` does before its first step."""
        add_accuracy(model, job.data.target.task, contract)
        batch = self._feed(model, contract, job).batch(np.resize(job.fit.train, 2))
        try:
            model._symbolic_build(data_batch=batch)
        except Exception as error:
            raise InputError(
                f"The model's loss or metrics cannot take targets of shape {batch[1].shape[1:]} for each row "
                f"with outputs of shape {contract.shape}. Compile it with ones that can. Keras says: {error}"
            ) from error

    def _drives_steps(self, model: Any) -> bool:
        """Whether the steps can run without `fit` around them."""
        is_plain_fit = is_stock(model.fit) and is_stock(model.make_train_function)
        is_compiled = keras.backend.backend() == "jax" and model.jit_compile and not model.run_eagerly
        return is_compiled and is_plain_fit and not self._needs_fit

    def _concurrency(self, model: Any) -> Literal["threads", "processes", "none"]:
        if self._drives_steps(model):
            return "threads"
        # Callbacks stay where their effects can be seen, and processes would crowd a GPU.
        return "processes" if self._environment.on_cpu and not self._settings.callbacks else "none"

    def _deduplicated(self, trained: Values) -> Values:
        """Frozen weights are held once for all fits."""
        initial = self._start[1]
        if len(initial) != len(trained):
            return trained
        return [old if np.array_equal(old, new) else new for old, new in zip(initial, trained, strict=True)]

    def _identify(self, model: Any) -> dict[str, str]:
        return {
            "backend": keras.backend.backend(),
            "keras.config": repr(self._environment.config),
            "layers": identity.layers_digest(model),
            "initial weights": identity.weights_digest(model),
            "loss or optimiser": identity.objective_digest(model),
        }

    def _forget_compiled(self) -> None:
        self._lock = threading.Lock()
        self._latest = None

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("_lock", "_latest")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._forget_compiled()
