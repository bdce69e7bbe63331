"""The callback that turns logged metrics into a fit's history, and stops early for `patience`."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np
from torch import Tensor

from foldwise.engines.custom.history import Log, column_of
from foldwise.engines.protocol import Job
from foldwise.errors import InputError


def make_recorder(package: Any, job: Job, log: Log, patience: int | None) -> Any:
    """A `Recorder` that is a Callback of this package."""
    return type("Recorder", (Recorder, package.Callback), {})(package, job, log, patience)


class Recorder:
    """Averages what the module logs for each step or, failing that, the losses that its steps return."""

    def __init__(self, package: Any, job: Job, log: Log, patience: int | None) -> None:
        self._package, self._job, self._log, self._patience = package, job, log, patience
        self._steps: dict[str, list[Any]] = defaultdict(list)
        self._earlier: dict[str, Any] = {}
        self._epochs, self._logged, self._waited, self._best = 0, 0, 0, np.inf
        self._kept: dict[str, Tensor] = {}

    def setup(self, trainer: Any, module: Any, stage: str) -> None:
        # Only now are those of `configure_callbacks` known too.
        for callback in trainer.checkpoint_callbacks:
            if path := getattr(callback, "dirpath", None):
                callback.dirpath = self._job.own_path(str(path), is_folder=True)

    def on_train_epoch_start(self, trainer: Any, module: Any) -> None:
        self._record(trainer)  # The module's own hook for the end of an epoch comes after a callback's.
        self._steps.clear()
        self._earlier = dict(trainer.callback_metrics)

    def on_train_batch_end(self, trainer: Any, module: Any, outputs: Any, batch: Any, index: int) -> None:
        self._log.stop_if_halted()
        if (loss := _loss_in(outputs)) is not None:
            self._steps["returned"].append(loss * trainer.accumulate_grad_batches)
        for name, value in self._new_metrics(trainer).items():
            if column_of(name) in ("loss", "accuracy"):
                self._steps[name].append(value)

    def on_validation_batch_end(self, trainer: Any, module: Any, outputs: Any, *_: Any, **__: Any) -> None:
        if not trainer.sanity_checking and (loss := _loss_in(outputs)) is not None:
            self._steps["returned in validation"].append(loss)

    def on_train_epoch_end(self, trainer: Any, module: Any) -> None:
        self._epochs += 1
        if self._patience is None or (loss := self._figures(trainer).get("stop_loss")) is None:
            return
        self._waited += 1
        if loss < self._best:
            self._best, self._waited, self._log.kept_epoch = loss, 0, self._epochs
            self._kept = {
                name: each.detach().cpu().clone()
                for name, each in module.state_dict().items()
                if isinstance(each, Tensor)
            }
        trainer.should_stop |= self._waited >= self._patience

    def on_validation_end(self, trainer: Any, module: Any) -> None:
        if self._patience and not trainer.sanity_checking and "stop_loss" not in self._figures(trainer):
            raise InputError(
                'patience watches the validation loss. Log it as "val_loss" in validation_step, or return it.'
            )

    def on_train_end(self, trainer: Any, module: Any) -> None:
        self._record(trainer)

    def restore_best(self, module: Any) -> None:
        """Go back to the weights of the epoch that `patience` chose, if it chose one."""
        if self._kept:
            module.load_state_dict(self._kept, strict=False)

    def _record(self, trainer: Any) -> None:
        if self._logged < self._epochs:
            self._logged += 1
            self._log(self._figures(trainer))

    def _new_metrics(self, trainer: Any) -> dict[str, Any]:
        """The Trainer goes on showing a metric's last value in epochs that do not log it."""
        return {name: v for name, v in trainer.callback_metrics.items() if v is not self._earlier.get(name)}

    def _figures(self, trainer: Any) -> dict[str, float]:
        means = {name: float(sum(values) / len(values)) for name, values in self._steps.items()}
        figures = {"loss": means.get("returned"), "stop_loss": means.get("returned in validation")}
        for name, value in sorted(self._new_metrics(trainer).items()):  # So a name with "_epoch" comes last.
            if column := column_of(name):
                figures[column] = means.get(name, float(value))
        return {name: value for name, value in figures.items() if value is not None}


def _loss_in(outputs: Any) -> Tensor | None:
    loss = outputs.get("loss", outputs.get("val_loss")) if isinstance(outputs, Mapping) else outputs
    return loss.detach().float() if isinstance(loss, Tensor) and loss.ndim == 0 else None
