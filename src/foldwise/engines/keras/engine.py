"""Training any Keras model in Keras."""

import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import keras
import numpy as np

from foldwise.engines.history import check_weights
from foldwise.engines.keras import identity, internals
from foldwise.engines.keras.adaptation import adapted_to, notes_on
from foldwise.engines.keras.batches import DEFAULT_BATCH_SIZE, Feed, arrays_of, dtypes_of
from foldwise.engines.keras.callbacks import notes_on_callbacks, wants_validation
from foldwise.engines.keras.copying import Replica, Template, Values, make_template
from foldwise.engines.keras.environment import Environment, shortens_training
from foldwise.engines.keras.fit_loop import FitLoop
from foldwise.engines.keras.graph import is_stock
from foldwise.engines.keras.history import add_accuracy
from foldwise.engines.keras.losses import (
    PAIRED_ROWS,
    Contract,
    contract_for,
    evident_ending,
    is_row_mean,
    observed_ending,
    with_target_shape,
)
from foldwise.engines.keras.model import ModelFactory, model_for, output_shape, shares_weights, wrong_input
from foldwise.engines.keras.predictor import KerasPredictor, Runner
from foldwise.engines.keras.pretrained import PROBED_ROWS, refuse_trained_model
from foldwise.engines.protocol import Job, ModelInfo, Settings, Trained, Watcher
from foldwise.engines.source import ModelSource
from foldwise.errors import InputError
from foldwise.graph.description import describe_duration
from foldwise.graph.policies import STOPPING_SHARE

NOISE_SCALE = 5.0


@dataclass(frozen=True, eq=False)
class _Architecture:
    """What the fits of one template share, so that it is compiled once."""

    runner: Runner
    contract: Contract
    loop: Any


class KerasEngine:
    """Trains a copy of the model for each fit, with `JaxLoop` where it can and otherwise with `FitLoop`."""

    fits_at_once = 1
    _latest: _Architecture | None

    def __init__(self, source: ModelSource, sample: Job, settings: Settings) -> None:
        assert settings.epochs is not None
        self._settings = settings
        self._batch_size = settings.batch_size or DEFAULT_BATCH_SIZE
        self._environment = environment = Environment.of(settings)
        self._needs_fit = bool(settings.callbacks) or shortens_training()
        model = model_for(source, sample, settings, environment)
        self._start = make_template(model)
        self._make_model = ModelFactory(source.builder, self._start, settings, environment)
        self.model_bytes = sum(value.nbytes for value in self._start[1])
        self._lock, self._latest = threading.Lock(), None
        contract = self._architecture(*self._start, sample, refuse_trained=not settings.pretrained).contract

        with environment.seeded(settings.seed):
            self._adapted = adapted_to(sample, model, settings)[1]

        is_validated = settings.patience or any(map(wants_validation, settings.callbacks))
        self.stopping_share = STOPPING_SHARE if is_validated else 0.0
        self.concurrency = self._concurrency(model)
        confidence: Any = "probabilities" if contract.gives_probabilities else "decision values"
        notes = [f"on the {keras.backend.backend()} backend", *notes_on(self._adapted)]
        notes += notes_on_callbacks(settings.callbacks, self.stopping_share)
        duration = describe_duration(settings.epochs, self._batch_size, settings.patience)
        self.model_info = ModelInfo(
            "keras",
            identity.describe_model(model),
            f"{identity.describe_objective(model)}, {duration}",
            shared_weights=shares_weights(source, model),
            confidence=confidence if sample.data.target.task.is_discrete else None,
            epochs=settings.epochs,
            notes=tuple(notes),
            doubt=contract.doubt,
        )

    def identity(self) -> dict[str, Any]:
        template, values = self._start
        with self._environment.seeded(self._settings.seed):
            named = identity.identity_of(template.instantiate(values).model)
        return named | {"keras.config": self._environment.config, "adapted layers": ", ".join(self._adapted)}

    def train(self, jobs: Sequence[Job], watcher: Watcher) -> Iterator[Trained]:
        return (self._train(job, watcher) for job in jobs)

    def _train(self, job: Job, watcher: Watcher) -> Trained:
        fit, data = job.fit, job.data
        template, values = self._start_of(job)
        shared = self._architecture(template, values, job)
        values = template.reseeded(values, fit.seed)
        with self._environment.seeded(fit.seed):
            replica = template.instantiate(values)
            if self._suits_jax_loop(replica.model):
                replica.model.optimizer.build(replica.model.trainable_variables)
            else:
                self._prepare(replica.model, shared.contract, job)
            feed = self._feed(replica.model, shared.contract, job)
        trainable = replica.places(replica.model.trainable_weights)
        log, trained = shared.loop.train(replica, feed, watcher)
        check_weights(fit, log.epochs, _largest(values, trainable), _largest(trained, trainable))
        trained = self._deduplicated(trained)
        model = KerasPredictor(shared.runner, trained, data.target.task, shared.contract.output_kind)
        prediction = model.predict(data.inputs, fit.test)
        if shared is not self._latest:
            shared.runner.release()
        return Trained(model, prediction, log.history.copy(), log.kept_epoch)

    def _start_of(self, job: Job) -> tuple[Template, Values]:
        if self._make_model.builder is None and not self._adapted:
            return self._start
        with self._environment.seeded(job.fit.seed):
            return make_template(self._make_model(job))

    def _architecture(
        self, template: Template, values: Values, job: Job, refuse_trained: bool = False
    ) -> _Architecture:
        """What is compiled for this template. It is made anew only if a builder's models differ."""
        with self._lock, self._environment.seeded(self._settings.seed):
            if self._latest is not None:
                if self._latest.runner.template.matches(template):
                    return self._latest
                self._latest.runner.release()
            runner = Runner(template, self._batch_size, self._environment.device)
            prototype = template.instantiate(values)
            contract = _find_contract(runner, prototype, values, job)
            if refuse_trained:
                refuse_trained_model(runner, prototype, values, contract, job)
            x = arrays_of(job.data.inputs.take(np.resize(job.fit.train, PAIRED_ROWS)))
            contract = with_target_shape(contract, prototype.model, x, job.data.target)
            self._prepare(prototype.model, contract, job)
            loop: Any = FitLoop
            if self._suits_jax_loop(prototype.model):
                from foldwise.engines.keras.jax_loop import JaxLoop as loop
            self._latest = _Architecture(runner, contract, loop(prototype, self._environment))
            return self._latest

    def _feed(self, model: Any, contract: Contract, job: Job) -> Feed:
        targets = contract.targets(job.data.target)
        return Feed(job, self._settings, targets, keras.config.floatx(), is_row_mean(model))

    def _prepare(self, model: Any, contract: Contract, job: Job) -> None:
        """Add the accuracy, and make the variables that training needs."""
        add_accuracy(model, job.data.target.task, contract)
        batch = self._feed(model, contract, job).batch(np.resize(job.fit.train, 2))
        try:
            internals.build_for_training(model, batch)
        except Exception as error:
            raise InputError(
                f"The model's loss or metrics cannot take targets of shape {batch[1].shape[1:]} for each row "
                f"with outputs of shape {contract.shape}. Compile it with ones that can. Keras says: {error}"
            ) from error

    def _suits_jax_loop(self, model: Any) -> bool:
        """Whether the steps can run without `fit` around them."""
        is_plain_fit = is_stock(model.fit) and is_stock(model.make_train_function)
        is_compiled = keras.backend.backend() == "jax" and model.jit_compile and not model.run_eagerly
        return is_compiled and is_plain_fit and not self._needs_fit

    def _concurrency(self, model: Any) -> Literal["threads", "processes", "none"]:
        if self._suits_jax_loop(model):
            return "threads"
        # Callbacks stay where their effects can be seen, and processes would crowd a GPU.
        return "processes" if self._environment.on_cpu and not self._settings.callbacks else "none"

    def _deduplicated(self, trained: Values) -> Values:
        """The values, sharing those that training left unchanged, so that frozen weights are held once."""
        initial = self._start[1]
        if len(initial) != len(trained):
            return trained
        return [old if np.array_equal(old, new) else new for old, new in zip(initial, trained, strict=True)]

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_lock": None, "_latest": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=threading.Lock())


def _find_contract(runner: Runner, replica: Replica, values: Values, job: Job) -> Contract:
    """What the outputs mean and the loss takes. Where the graph does not show it, the outputs do."""
    model, inputs, rows = replica.model, job.data.inputs, job.fit.train[:PROBED_ROWS]
    shape = output_shape(model, inputs.shape, dtypes_of(inputs))
    try:
        outputs = [runner.outputs(values, inputs, rows)]
    except Exception as error:
        raise wrong_input(inputs.shape, str(error)) from error
    if (ending := evident_ending(model)) is None:
        # Untrained scores may lie between 0 and 1 by chance, but not with the weights pushed both ways.
        rng, places = np.random.default_rng(0), sorted(replica.places(model.trainable_weights))
        noise = {place: rng.normal(0, NOISE_SCALE, values[place].shape) for place in places}
        for sign in 1, -1:
            pushed = [
                (v + sign * noise[i]).astype(v.dtype) if i in noise else v for i, v in enumerate(values)
            ]
            outputs.append(runner.outputs(pushed, inputs, rows))
        ending = observed_ending(np.concatenate(outputs))
    return contract_for(model, shape, ending, job.data.target)


def _largest(values: Values, places: list[int]) -> float:
    return float(np.max([np.abs(values[place]).max(initial=0) for place in places]))
