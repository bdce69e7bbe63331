"""Training through `Model.fit`, which suits every backend, callback and custom step."""

from functools import partial
from typing import Any

import keras
import numpy as np

from foldwise.engines.history import EpochLog, check_losses
from foldwise.engines.keras.batches import Feed, chunks
from foldwise.engines.keras.callbacks import callbacks_for, is_custom
from foldwise.engines.keras.copying import Replica, Values, value_of
from foldwise.engines.keras.environment import Environment
from foldwise.engines.keras.history import ACCURACY, figures_of, start_log
from foldwise.engines.protocol import Watcher


class FitLoop:
    """Calls `fit`. The prototype is a copy whose compiled functions serve every fit, where they can."""

    def __init__(self, prototype: Replica, environment: Environment) -> None:
        self._prototype, self._environment = prototype, environment

    def train(self, replica: Replica, feed: Feed, watcher: Watcher) -> tuple[EpochLog, Values]:
        """Train the replica, and return its log and the values to keep."""
        fit = feed.job.fit
        with self._environment.seeded(fit.seed):
            replica = self._precompiled(replica, feed.settings.callbacks)
            untrained_loss = _evaluate(replica.model, feed, feed.rows_for_untrained_loss())["loss"]
            log = start_log(feed, watcher, untrained_loss)
            batches = _Batches(feed, fit.train)
            batches.start(0)
            recorder = _Recorder(replica, feed, batches, log, watcher)
            replica.model.fit(
                batches,
                validation_data=_Batches(feed, fit.stop) if len(fit.stop) else None,
                epochs=feed.settings.epochs,
                callbacks=[recorder, *(callbacks := callbacks_for(feed.job, feed.settings.callbacks))],
                shuffle=False,
                verbose=0,
            )
            # A callback may have ended the fit before the log knew that it was the last epoch.
            check_losses(fit, log.history[:, 0], untrained_loss, finished=True)
            for callback in callbacks:
                if recorder.best is None and getattr(callback, "best_weights", None) is not None:
                    log.kept_epoch = getattr(callback, "best_epoch", -1) + 1 or None
            return log, recorder.best or replica.values()

    def _precompiled(self, replica: Replica, callbacks: tuple[Any, ...]) -> Replica:
        """The replica to train, with the prototype's compiled functions if they will do.

        Compiling can take longer than training, and TensorFlow never frees all of a graph.
        """
        own, shared, backend = replica.model, self._prototype.model, keras.backend.backend()
        custom = list(filter(is_custom, callbacks))
        if backend == "jax" and own.jit_compile and not any(map(_acts_before_training, custom)):
            shared.make_train_function()
            shared.make_test_function()
            own.train_function, own.test_function = shared.train_function, shared.test_function
        elif backend == "tensorflow" and not own.run_eagerly and not custom:
            # Its functions are tied to their variables, so here the fit's values move to them.
            self._prototype.assign(replica.values())
            for ours, theirs in zip(own.optimizer.variables, shared.optimizer.variables, strict=True):
                theirs.assign(ours)
            return self._prototype
        return replica


def _acts_before_training(callback: Any) -> bool:
    """Whether the callback has a hook that could change the model before it is compiled."""
    return any(
        getattr(getattr(callback, hook), "__func__", None) is not getattr(keras.callbacks.Callback, hook)
        for hook in ("on_train_begin", "on_epoch_begin", "on_train_batch_begin", "on_batch_begin")
    )


def _evaluate(model: Any, feed: Feed, rows: np.ndarray) -> dict[str, float]:
    """The figures for these rows. The model's state is put back, so no test row leaves a trace in it."""
    before = [(variable, value_of(variable)) for variable in model.non_trainable_variables]
    if model.steps_per_execution > 1:  # Then `test_on_batch` on JAX takes the rows for as many batches.
        figures = figures_of(model.evaluate(_Batches(feed, rows), verbose=0, return_dict=True))
    else:
        figures = _test_in_passes(model, feed, rows)
    for variable, value in before:
        variable.assign(value)
    model.reset_metrics()
    return figures


def _test_in_passes(model: Any, feed: Feed, rows: np.ndarray) -> dict[str, float]:
    """The figures by `test_on_batch`. On a small fold, `evaluate` spends most of its time setting up."""
    passes = feed.passes(rows)
    figures = [figures_of(model.test_on_batch(*feed.batch(part), return_dict=True)) for part in passes]
    sizes, weights = list(map(len, passes)), feed.job.data.weights
    shares = {"loss": sizes, "accuracy": sizes if weights is None else [weights[p].sum() for p in passes]}
    return {
        name: sum(f[name] * s for f, s in zip(figures, share, strict=True) if s) / (sum(share) or 1)
        for name, share in shares.items()
    }


class _Batches(keras.utils.PyDataset):
    """Rows for `fit` or `evaluate`. They are training batches once `start` has begun an epoch."""

    def __init__(self, feed: Feed, rows: np.ndarray) -> None:
        super().__init__()
        self._feed, self._rows, self._load = feed, chunks(rows, feed.batch_size), feed.batch

    def start(self, epoch: int) -> None:
        self._rows = chunks(self._feed.order(epoch), self._feed.batch_size)
        self._load = partial(self._feed.training_batch, epoch=epoch)

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, index: int) -> tuple[Any, ...]:
        batch = self._load(self._rows[index])
        # tf.data takes no lists.
        return tuple(tuple(part) if isinstance(part, list) else part for part in batch)


class _Recorder(keras.callbacks.Callback):
    """Logs each epoch. The test fold's figures go to the log only, so no other callback can act on them."""

    def __init__(
        self, replica: Replica, feed: Feed, batches: _Batches, log: EpochLog, watcher: Watcher
    ) -> None:
        super().__init__()
        self._replica, self._feed, self._batches = replica, feed, batches
        self._log, self._watcher = log, watcher
        self.best: Values | None = None

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._batches.start(epoch)

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        self._watcher.stop_if_halted()

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        fit, model, figures = self._feed.job.fit, self.model, figures_of(logs)
        if len(fit.stop):
            figures |= figures_of(logs, "stop_", logged_as="val_")
        if len(fit.test):
            tested = _evaluate(model, self._feed, fit.test)
            figures |= {f"val_{name}": value for name, value in tested.items()}
        for name in ACCURACY, f"val_{ACCURACY}":
            logs.pop(name, None)
        if self._log.add(**figures):
            self.best = self._replica.values()
        if self._log.finished:
            model.stop_training = True
