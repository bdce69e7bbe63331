"""Training on JAX: Keras's own `train_step`, compiled once for all fits, many steps to a call."""

import threading
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from foldwise.engines.history import EpochLog
from foldwise.engines.keras.batches import Feed, chunks, row_size
from foldwise.engines.keras.copying import Replica, Values
from foldwise.engines.keras.environment import Environment
from foldwise.engines.keras.history import figures_of, start_log
from foldwise.engines.protocol import Watcher

NUMBERS_PER_CALL = 1 << 22
WORK_PER_CALL = 1e10
"""Rows times weights. It keeps a call short enough for an interruption to be heard."""

State = tuple[list[Any], list[Any], list[Any], list[Any]]
"""As `train_step` takes it: the trainable, non-trainable, optimiser's and metrics' variables."""


class _Program:
    """A function that is compiled once for each shape of its data, however many threads call it."""

    def __init__(self, function: Callable[..., Any], environment: Environment) -> None:
        self.function, self._environment = jax.jit(function), environment
        self._compiled: dict[Any, Any] = {}
        self._locks: dict[Any, threading.Lock] = {}

    def trace(self, state: Any, *data: Any) -> Any:
        with self._environment.seeded(0):  # Tracing writes to the model, so threads take turns.
            return self.function.trace(state, *data)

    def __call__(self, state: Any, *data: Any) -> Any:
        key = tuple((leaf.shape, leaf.dtype) for leaf in jax.tree.leaves(data))
        with self._locks.setdefault(key, threading.Lock()):
            if key not in self._compiled:
                self._compiled[key] = self.trace(state, *data).lower().compile()
        return self._compiled[key](state, *data)


class JaxLoop:
    """Runs the steps as pure functions of a fit's state. The prototype is only ever traced."""

    def __init__(self, prototype: Replica, environment: Environment) -> None:
        self._model, self._environment = prototype.model, environment
        self._model.reset_metrics()
        self._no_metrics = [variable.value for variable in self._model.metrics_variables]
        self._step = _Program(self._model.train_step, environment)
        self._steps = _Program(self._train_steps, environment)
        self._test_step = _Program(self._model.test_step, environment)
        self._batches_per_call = 0

    def train(self, replica: Replica, feed: Feed, watcher: Watcher) -> tuple[EpochLog, Values]:
        """Train the replica, and return its log and the values to keep."""
        model, fit = replica.model, feed.job.fit
        groups = model.trainable_variables, model.non_trainable_variables, model.optimizer.variables
        state: Any = (*([variable.value for variable in group] for group in groups), self._no_metrics)
        best = None
        with self._environment.placed():
            if not self._batches_per_call:
                self._batches_per_call = self._capacity(state, feed)
            untrained = figures_of(self._evaluate(state, feed, feed.rows_for_untrained_loss()))
            log = start_log(feed, watcher, untrained["loss"])
            while not log.finished:
                logs, state = self._train_epoch(state, feed, log.epochs, watcher)
                figures = figures_of(logs)
                for prefix, rows in ("val_", fit.test), ("stop_", fit.stop):
                    if len(rows):
                        figures |= figures_of(self._evaluate(state, feed, rows), prefix)
                if log.add(**figures):
                    best = state
        with self._environment.seeded(fit.seed):
            for group, values in zip(groups, best or state, strict=False):
                for variable, value in zip(group, values, strict=True):
                    variable.assign(value)
            if best is None:  # As in `fit`, restoring the best weights overrules a moving average.
                model.optimizer.finalize_variable_values(model.trainable_weights)
            return log, replica.values()

    def _train_epoch(self, state: State, feed: Feed, epoch: int, watcher: Watcher) -> tuple[Any, State]:
        state, order, size = (*state[:3], self._no_metrics), feed.order(epoch), feed.batch_size
        capacity = self._batches_per_call
        in_whole_batches = len(order) // size * size if capacity > 1 else 0
        for rows in chunks(order[:in_whole_batches], capacity * size):
            watcher.stop_if_halted()
            batches = self._stacked(feed, rows, epoch, capacity)
            logs, state = self._steps(state, batches, np.int32(len(rows) // size))
        for rows in chunks(order[in_whole_batches:], size):
            watcher.stop_if_halted()
            logs, state = self._step(state, self._batch(feed, rows, epoch))
        return logs, state

    def _train_steps(self, state: State, batches: Any, count: Any) -> tuple[Any, State]:
        """Train on the first `count` batches. With that as an argument, all folds share one compiled loop."""

        def step(index: Any, carried: tuple[Any, State]) -> tuple[Any, State]:
            return self._step.function(carried[1], jax.tree.map(lambda part: part[index], batches))

        first = jax.tree.map(lambda part: part[0], batches)
        logs, _ = self._step.function.eval_shape(state, first)
        no_logs = jax.tree.map(lambda log: np.zeros(log.shape, log.dtype), logs)
        return jax.lax.fori_loop(0, count, step, (no_logs, state))

    def _capacity(self, state: State, feed: Feed) -> int:
        """How many batches go into a call. It depends on sizes alone, so every thread and run agrees."""
        size, rows = feed.batch_size, len(feed.targets)
        batch = feed.batch(np.arange(min(size, rows)))
        weights = sum(value.size for value in state[0] + state[1])
        limit = min(rows, NUMBERS_PER_CALL // row_size(batch[0]), int(WORK_PER_CALL // weights))
        # On a CPU, XLA runs a convolution inside a loop several times slower than outside.
        if self._environment.on_cpu and "conv_general_dilated" in str(self._step.trace(state, batch).jaxpr):
            return 1
        return max(limit // size, 1)

    def _batch(self, feed: Feed, rows: np.ndarray, epoch: int) -> Any:
        if feed.settings.augment is None:
            return feed.batch(rows)
        with self._environment.seeded(hash((feed.job.fit.seed, epoch, int(rows[0]))) % (1 << 31)):
            return feed.training_batch(rows, epoch)

    def _stacked(self, feed: Feed, rows: np.ndarray, epoch: int, capacity: int) -> Any:
        """The rows as exactly `capacity` batches. Those that only fill it up are never trained on."""
        size = feed.batch_size
        if feed.settings.augment is None:
            joined = feed.batch(np.resize(rows, capacity * size))
            return jax.tree.map(lambda part: part.reshape(capacity, size, *part.shape[1:]), joined)
        batches = [self._batch(feed, part, epoch) for part in chunks(rows, size)]
        batches += batches[:1] * (capacity - len(batches))
        return jax.tree.map(lambda *parts: np.stack(parts), *batches)

    def _evaluate(self, state: State, feed: Feed, rows: np.ndarray) -> Any:
        """Keras's logs for these rows. The steps' new state is dropped, so no test row leaves a trace."""
        tested = (*state[:2], self._no_metrics)
        for part in feed.passes(rows):
            logs, tested = self._test_step(tested, feed.batch(part))
        return logs
