"""Giving each fit callbacks of its own."""

import copy
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import keras

from foldwise.engines.keras import internals
from foldwise.engines.keras.copying import part_reached
from foldwise.engines.keras.graph import is_stock
from foldwise.engines.protocol import Job
from foldwise.errors import InputError

_FILES, _FOLDERS = ("filepath", "filename"), ("log_dir", "backup_dir")


def check_callbacks(callbacks: Sequence[Any], model: Any) -> None:
    """Refuse callbacks that cannot be copied, or that would act on the user's model and not on a fit's."""
    for callback in callbacks:
        if not isinstance(callback, keras.callbacks.Callback):
            raise InputError(f"callbacks must be Keras callbacks, not {type(callback).__name__}.")
        try:
            fresh_copy(callback)
        except Exception as error:
            raise InputError(
                f"Each fit needs its own copy of the callback {type(callback).__name__}, but copying it "
                f"failed ({error}). Have it open files and connections in on_train_begin."
            ) from error
        held = [value for name, value in vars(callback).items() if name != "_model"]
        if is_custom(callback) and (part := part_reached([type(callback), *held], model)) is not None:
            raise InputError(
                f"The callback {type(callback).__name__} holds or names the model's {type(part).__name__} "
                f"{part.name!r}, but each fit trains a copy of that. Have a subclass of Callback reach it "
                "through self.model."
            )


def is_custom(callback: Any) -> bool:
    """Whether the callback runs the user's own code."""
    return not is_stock(callback) or isinstance(callback, keras.callbacks.LambdaCallback)


def wants_validation(callback: Any) -> bool:
    """Whether it may read `val_` figures, for which training rows must then be set aside."""
    if is_custom(callback) or "{val_" in str(getattr(callback, "filepath", "")):
        return True
    monitor = str(getattr(callback, "monitor", ""))
    return monitor.startswith("val_") and getattr(callback, "save_best_only", True)


def notes_on_callbacks(callbacks: Sequence[Any], share: float) -> list[str]:
    """What the result says of callbacks, for which this share of the training rows is set aside."""
    note = f"callbacks see {share:.0%} of the training rows, set aside, as validation data"
    return [note] if callbacks and share else []


def callbacks_for(job: Job, callbacks: Sequence[Any]) -> list[Any]:
    """Copies for one fit, whose files go to a folder named after the experiment and the fit."""
    copies = list(map(fresh_copy, callbacks))
    for callback in copies:
        for name in _FILES + _FOLDERS:
            if isinstance(path := vars(callback).get(name), str | os.PathLike):
                old = os.fspath(path)
                new = job.own_path(old, is_folder=name in _FOLDERS)
                folder = new if name in _FOLDERS else new.rpartition("/")[0]
                if "://" not in old and "{" not in folder:
                    Path(folder).mkdir(parents=True, exist_ok=True)
                _redirect(callback, old, new)
                setattr(callback, name, new if isinstance(path, str) else Path(new))
        if isinstance(callback, keras.callbacks.BackupAndRestore):
            _remove_backup(callback)
    return copies


def _redirect(callback: Any, old: str, new: str) -> None:
    """Move the paths that BackupAndRestore worked out from its folder when it was made."""
    for name, value in vars(callback).items():
        if name.endswith("_path") and isinstance(value, str) and value.startswith(old):
            setattr(callback, name, f"{new}/{value.removeprefix(old).lstrip('/')}")


def _remove_backup(callback: Any) -> None:
    """Delete a backup that an earlier call left, which may be of another model or of other rows."""
    for name, path in vars(callback).items():
        if name.endswith(("weights_path", "metadata_path")) and internals.exists(path):
            internals.remove(path)


def fresh_copy(callback: Any) -> Any:
    """A copy without the model and the best figure that a callback holds from an earlier use."""
    if (model := getattr(callback, "_model", None)) is None:
        return copy.deepcopy(callback)
    fresh = copy.deepcopy(callback, {id(model): None})
    if isinstance(fresh, keras.callbacks.EarlyStopping | keras.callbacks.ModelCheckpoint):
        fresh.best = None
    return fresh
