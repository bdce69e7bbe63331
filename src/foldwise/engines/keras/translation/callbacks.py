"""Keras's stock callbacks as the compiled engine's policies."""

import functools
import os
import string
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from keras import callbacks as stock

from foldwise.engines.keras import internals
from foldwise.engines.keras.callbacks import fresh_copy
from foldwise.engines.keras.losses import Contract
from foldwise.engines.keras.translation.metrics import compiled_metrics, translate_metric
from foldwise.engines.keras.translation.options import require_defaults
from foldwise.engines.outputs import Ending
from foldwise.engines.protocol import Obstacles, Untranslatable
from foldwise.graph.policies import Checkpoint, Figure, Log, Monitor, Plateau, Policy, RateRule, Stopping

_MONITORING = {"monitor", "mode", "verbose"}
_WAITING = _MONITORING | {"min_delta", "patience"}
# For each class, exactly: the options that its translation takes into account.
_OPTIONS = {
    stock.EarlyStopping: _WAITING | {"baseline", "restore_best_weights", "start_from_epoch"},
    stock.ReduceLROnPlateau: _WAITING | {"factor", "cooldown", "min_lr"},
    stock.ModelCheckpoint: _MONITORING | {"save_best_only", "save_weights_only", "initial_value_threshold"},
    stock.CSVLogger: {"separator", "append"},
    stock.LearningRateScheduler: {"verbose"},
    stock.TerminateOnNaN: {"raise_error"},  # Every engine ends a fit whose loss is not finite.
}
_SETS_RATE = stock.ReduceLROnPlateau | stock.LearningRateScheduler


def check_callbacks(callbacks: Sequence[Any], optimizer: Any) -> None:
    """Raise Untranslatable for the callbacks that need Keras, whatever the network is."""
    with Obstacles() as obstacles:
        for callback in callbacks:
            what = f"its callback {type(callback).__name__}"
            with obstacles.noted():
                if type(callback) not in _OPTIONS:
                    raise Untranslatable(f"{what} needs Keras")
                require_defaults(callback, _OPTIONS[type(callback)], what)
                if "://" in str(getattr(callback, "filepath", "") or getattr(callback, "filename", "")):
                    raise Untranslatable(f"{what} writes to a remote file")
                if isinstance(callback, _SETS_RATE) and not hasattr(
                    internals.learning_rate(optimizer), "assign"
                ):
                    raise Untranslatable(f"{what} sets a rate that comes from a schedule")


@dataclass(eq=False)
class CallbackReader:
    """Translates a model's callbacks, which have passed `check_callbacks`."""

    model: Any
    contract: Contract
    activation: Ending
    """What the model ends in and the network does not."""
    is_validated: bool
    """Whether rows are set aside, which give the logs their `val_` figures."""
    make_writer: Callable[[bool], Any]
    """Whether only weights are saved → what writes a checkpoint."""
    _logs_rate = False

    def policies(self, callbacks: Sequence[Any]) -> tuple[Policy, ...]:
        """The policies in the callbacks' order, or raise Untranslatable."""
        policies = []
        with Obstacles() as obstacles:
            for callback in callbacks:
                self._logs_rate |= isinstance(callback, _SETS_RATE)  # For the callbacks that follow.
                with obstacles.noted():
                    policies.append(self._policy(callback))
        return tuple(filter(None, policies))

    def _policy(self, callback: Any) -> Policy | None:
        match callback:
            case stock.EarlyStopping():
                monitor, restore = self._monitor(callback), bool(callback.restore_best_weights)
                start = callback.start_from_epoch
                return Stopping(callback.patience, monitor, restore, False, callback.baseline, start)
            case stock.ReduceLROnPlateau():
                # Keras counts the last epoch of a cooldown, and waits only in epochs that do not improve.
                patience, cooldown = max(callback.patience, 1), max(callback.cooldown - 1, 0)
                return Plateau(
                    patience, self._monitor(callback), callback.factor, cooldown, (callback.min_lr,)
                )
            case stock.LearningRateScheduler():
                return RateRule(_RateFunction(callback.schedule))
            case stock.ModelCheckpoint():
                return self._checkpoint(fresh_copy(callback))
            case stock.CSVLogger():
                return self._log(callback)
        return None

    def _checkpoint(self, callback: Any) -> Checkpoint:
        path = os.fspath(callback.filepath)
        fields = {field for _, field, _, _ in string.Formatter().parse(path)} - {None, "epoch"}
        figures = {name: self._figure(name) for name in map(str, fields)}
        monitor = self._monitor(callback) if callback.save_best_only else None
        return Checkpoint(path, figures, self.make_writer(callback.save_weights_only), monitor, callback.best)

    def _log(self, callback: Any) -> Log:
        names = ["loss", *self._metrics]
        names += [f"val_{name}" for name in names if self.is_validated] + ["learning_rate"] * self._logs_rate
        figures: dict[str, Figure | None] = {name: self._figure(name) for name in sorted(names)}
        if not self.is_validated:
            figures |= {f"val_{name}": None for name in figures}
        return Log(os.fspath(callback.filename), figures, callback.sep, callback.append)

    @functools.cached_property
    def _metrics(self) -> dict[str, tuple[Any, bool]]:
        return compiled_metrics(self.model, self.contract)

    def _figure(self, logged: str) -> Figure:
        """The figure that Keras's logs have under this name."""
        name = logged.removeprefix("val_") if self.is_validated else logged
        rows: Any = "train" if name == logged else "stop"
        if name == "loss":
            return Figure("loss", rows)
        if logged == "learning_rate" and self._logs_rate:
            return Figure("rate")
        if name not in self._metrics:
            raise Untranslatable(f"a callback reads {logged!r}, which is not among the model's metrics")
        return Figure(translate_metric(*self._metrics[name], self.contract, self.activation), rows)

    def _monitor(self, callback: Any) -> Monitor:
        figure, name, mode = (
            self._figure(callback.monitor),
            callback.monitor.removeprefix("val_"),
            callback.mode,
        )
        if mode == "auto" and name != "loss":
            metric = self._metrics.get(name, [None])[0]
            if getattr(metric, "name", None) != name or internals.rises(metric) is None:
                raise Untranslatable(f"Keras cannot tell whether {callback.monitor!r} should rise or fall")
            mode = "max" if internals.rises(metric) else "min"
        return Monitor(figure, mode == "max", abs(getattr(callback, "min_delta", 0)), single=True)


@dataclass(frozen=True)
class _RateFunction:
    """A LearningRateScheduler's function, called as Keras calls it."""

    schedule: Callable[..., Any]

    def __call__(self, epoch: int, rate: float) -> float:
        try:
            new = self.schedule(epoch, float(np.float32(rate)))
        except TypeError:
            new = self.schedule(epoch)
        if not isinstance(new, float | np.floating):
            raise ValueError(f"The function of a LearningRateScheduler must return a float, not {new!r}.")
        return float(new)
