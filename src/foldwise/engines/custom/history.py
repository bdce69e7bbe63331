"""The figures that the user's own training reports, as a fit's history."""

import re
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

from foldwise.data.features import as_array
from foldwise.engines.history import check_losses
from foldwise.engines.protocol import HISTORY, Watcher
from foldwise.errors import InputError
from foldwise.splits import Fit

_NAME = re.compile(
    r"(?:train(?:ing)?[_/]|(?P<stop>(?:stop|val|valid|validation|eval)[_/]))?"
    r"(?:(?P<loss>loss)|acc|accuracy)(?:_epoch)?"
)


def column_of(name: str) -> str | None:
    """The column of the history for a figure. What training code validates on are the stopping rows."""
    if (match := _NAME.fullmatch(name.lower())) is None:
        return None
    return ("stop_" if match["stop"] else "") + ("loss" if match["loss"] else "accuracy")


class Log:
    """Call it once for each epoch, with a dict or keywords."""

    def __init__(self, fit: Fit, watcher: Watcher) -> None:
        self._fit, self._watcher, self._rows = fit, watcher, list[np.ndarray]()
        self.kept_epoch: int | None = None

    def __call__(self, figures: Mapping[str, Any] = {}, /, **more: Any) -> None:
        self.stop_if_halted()
        if not isinstance(figures, Mapping):
            raise InputError("log takes an epoch's figures by name, as in log(loss=0.3, stop_loss=0.4).")
        row = np.full(len(HISTORY), np.nan)
        for name, value in {**figures, **more}.items():
            if column := column_of(name):
                row[HISTORY.index(column)] = number = _number(name, value)
                if column == "loss" and not np.isfinite(number):
                    row[0] = np.inf  # NaN would mean that there is no figure.
            elif name != "epoch":
                warnings.warn(
                    f"The history has no place for {name}. It keeps loss, accuracy, stop_loss and "
                    "stop_accuracy.",
                    stacklevel=2,
                )
        self._rows.append(row)
        self._watcher.epochs_done(self._fit, self.history(finished=False))

    def stop_if_halted(self) -> None:
        """Raise Halted if the run is ending."""
        self._watcher.stop_if_halted()

    def history(self, finished: bool = True) -> np.ndarray:
        """A row of `HISTORY` for each epoch. Raises DivergenceError if the loss has blown up."""
        history = np.array(self._rows).reshape(-1, len(HISTORY))
        if len(known := history[~np.isnan(history[:, 0]), 0]):
            first = known[0] if np.isfinite(known[0]) else 1.0
            check_losses(self._fit, np.nan_to_num(history[:, 0], posinf=np.inf), first, finished)
        return history


def _number(name: str, value: Any) -> float:
    array = as_array(value.float() if hasattr(value, "detach") else value)
    if array.size != 1 or array.dtype.kind not in "iuf":
        raise InputError(f"log needs one number for {name}, not {value!r}. Call it once for each epoch.")
    return float(array.item())
